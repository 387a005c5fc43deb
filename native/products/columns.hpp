// How a design's columns come from X: column 0 is the intercept's ones, and column j is
// (X[:, source[j]] - centre[j]) * factor[j].
#pragma once

#include "simd/loops.hpp"

struct Columns {
    Indices source;
    Vector centre, factor;

    // Puts the design's coefficients in a zeroed table by X's columns, if one is given. Returns the constant term.
    std::vector<double> spread(const Indices& columns, const Table& beta, double* table) const {
        const Index width = length(beta, 1);
        std::vector<double> constant(width);
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            const double* row = beta.data() + c * width;
            if (all_zero(row, width)) continue;
            add_scaled(constant.data(), row, j ? -centre(j) * factor(j) : 1, width);
            if (j && table) add_scaled(table + source(j) * width, row, factor(j), width);
        }
        return constant;
    }

    // The transpose of `spread`: adds to `out` the design's products, from those of X's columns and of the ones.
    void collect(const Indices& columns, const double* table, const double* total, const TableOut& out) const {
        const Index width = length(out, 1);
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            add_scaled(out.data() + c * width, total, j ? -centre(j) * factor(j) : 1, width);
            if (j) add_scaled(out.data() + c * width, table + source(j) * width, factor(j), width);
        }
    }
};

// The lines of X along one axis, as offsets into its storage.
struct Axis {
    const Index* offset;
    Index size;
};

// out[a] += sum over b of x[outer a + inner b] * table[b], where `out` and `table` have rows of this width.
template <class T>
void multiply(const T* x, Axis outer, Axis inner, bool inner_contiguous, const double* table, Index width, double* out);

inline void fill_rows(double* table, Index rows, Index width, const double* row) {
    for_each_strip(width, [&](auto strip, Index at) {
        strip.load(row + at);
        for (Index i = 0; i < rows; ++i) strip.store(table + i * width + at);
    });
}
