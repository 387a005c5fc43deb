// Substitution with parts of a lower triangle L, which is stored by columns and padded to whole blocks.
#pragma once

#include "simd/loops.hpp"

struct Triangle {
    static constexpr Index block = 8;              // columns that a solve for one vector takes at a time
    static constexpr int depth = n_registers / 4;  // and for many, whose rows fill up to three registers
    const double* lower;
    Index stride;
    const double* inverse;  // of its diagonal

    // Solves L x = v on the square of these columns.
    KERNEL void forward(Range columns, double* v) const {
        for (Index j = columns.first; j < columns.end(); j += block) {
            const double* panel = lower + j * stride;
            double x[block];
            UNROLLED for (int k = 0; k < block; ++k) {
                x[k] = v[j + k];
                UNROLLED for (int c = 0; c < k; ++c) x[k] -= panel[c * stride + j + k] * x[c];
                x[k] *= inverse[j + k];
                v[j + k] = x[k];
            }
            subtract_block(panel, x, j + block, columns.end(), v);
        }
    }

    // v[rows] -= L[rows, columns] v[columns].
    KERNEL void subtract_columns(Range columns, Range rows, double* v) const {
        for (Index j = columns.first; j < columns.end() && rows.size; j += block) {
            double x[block];
            UNROLLED for (int k = 0; k < block; ++k) x[k] = v[j + k];
            subtract_block(lower + j * stride, x, rows.first, rows.end(), v);
        }
    }

    // Solves L' x = v on the square of these columns.
    KERNEL void backward(Range columns, double* v) const {
        const Index end = columns.end();
        for (Index j = end - block; j >= columns.first; j -= block) {
            const double* panel = lower + j * stride;
            Pack sums[block] = {};
            // The rows that were solved last come last, so that the others need not wait for them.
            add_dots(panel, v, j + 2 * block, end, sums);
            add_dots(panel, v, j + block, std::min(j + 2 * block, end), sums);
            double x[block];
            UNROLLED for (int c = block - 1; c >= 0; --c) {
                x[c] = v[j + c] - total(sums[c]);
                UNROLLED for (int k = block - 1; k > c; --k) x[c] -= panel[c * stride + j + k] * x[k];
                x[c] *= inverse[j + c];
                v[j + c] = x[c];
            }
        }
    }

    // v[columns] -= L[rows, columns]' v[rows].
    KERNEL void subtract_rows(Range columns, Range rows, double* v) const {
        for (Index j = columns.first; j < columns.end(); j += block) {
            Pack sums[block] = {};
            add_dots(lower + j * stride, v, rows.first, rows.end(), sums);
            UNROLLED for (int c = 0; c < block; ++c) v[j + c] -= total(sums[c]);
        }
    }

    // As `forward`, for a table whose rows are some packs. L is read once, and in order.
    template <int Packs>
    KERNEL void forward_many(Range columns, double* table) const {
        for (Index j = columns.first; j < columns.end(); j += depth) {
            const double* panel = lower + j * stride;
            Pack x[depth][Packs];
            UNROLLED for (int k = 0; k < depth; ++k) {
                UNROLLED for (int p = 0; p < Packs; ++p) {
                    double* entry = table + ((j + k) * Packs + p) * lanes;
                    Pack rest = -at(Pack{}, entry);
                    UNROLLED for (int c = 0; c < k; ++c) rest -= x[c][p] * panel[c * stride + j + k];
                    x[k][p] = rest * inverse[j + k];
                    write(entry, -x[k][p]);
                }
            }
            add_block(panel, x, j + depth, columns.end(), table);
        }
    }

    // As `subtract_columns`, for such a table.
    template <int Packs>
    KERNEL void subtract_many(Range columns, Range rows, double* table) const {
        for (Index j = columns.first; j < columns.end() && rows.size; j += depth) {
            Pack x[depth][Packs];
            UNROLLED for (int k = 0; k < depth; ++k) {
                UNROLLED for (int p = 0; p < Packs; ++p) x[k][p] = -at(Pack{}, table + ((j + k) * Packs + p) * lanes);
            }
            add_block(lower + j * stride, x, rows.first, rows.end(), table);
        }
    }

private:
    INLINED void subtract_block(const double* panel, const double (&x)[block], Index top, Index end, double* v) const {
        for (Index i = top, apart = stride; i < end; i += lanes) {
            Pack halves[2] = {};  // two chains, for half the latency
            UNROLLED for (int c = 0; c < block; ++c) {
                halves[c % 2] = multiply_add(at(Pack{}, panel + c * apart + i), x[c], halves[c % 2]);
            }
            write(v + i, at(Pack{}, v + i) - (halves[0] + halves[1]));
        }
    }

    INLINED void add_dots(const double* panel, const double* v, Index top, Index end, Pack (&sums)[block]) const {
        for (Index i = top; i < end; i += lanes) {
            const Pack known = at(Pack{}, v + i);
            UNROLLED for (int c = 0; c < block; ++c) {
                sums[c] = multiply_add(at(Pack{}, panel + c * stride + i), known, sums[c]);
            }
        }
    }

    // `x` is negated, so that this only adds.
    template <int Packs>
    INLINED void add_block(const double* panel, const Pack (&x)[depth][Packs], Index top, Index end,
                           double* table) const {
        for (Index i = top, apart = stride; i < end; ++i) {
            Pack rest[Packs];
            UNROLLED for (int p = 0; p < Packs; ++p) rest[p] = at(Pack{}, table + (i * Packs + p) * lanes);
            UNROLLED for (int c = 0; c < depth; ++c) {
                const Pack entry = panel[c * apart + i];
                UNROLLED for (int p = 0; p < Packs; ++p) rest[p] = multiply_add(x[c][p], entry, rest[p]);
            }
            UNROLLED for (int p = 0; p < Packs; ++p) write(table + (i * Packs + p) * lanes, rest[p]);
        }
    }
};
