// The storage that sparse.cpp multiplies.
#pragma once

#include "products/columns.hpp"

using Places = Array<const std::int32_t, 1>;

// Plain pointers, which a kernel can keep in registers.
struct Lines {
    const double* values;
    const std::int32_t* places;
    const Index* starts;

    template <class Body>
    void for_each_entry(Index line, Body body) const {
        Index e = starts[line], ahead[4];
        const Index end = starts[line + 1];
        for (; e + 4 <= end; e += 4) {
            UNROLLED for (int k = 0; k < 4; ++k) ahead[k] = places[e + k];
            UNROLLED for (int k = 0; k < 4; ++k) body(ahead[k], values[e + k]);
        }
        for (; e < end; ++e) body(Index{places[e]}, values[e]);
    }

    // sum += the line's entries times their rows of the table.
    template <class S>
    void gather(Index line, const double* table, Index width, S& sum) const {
        for_each_entry(line, [&](Index place, double value) {
            S row;
            row.load(table + place * width), sum.add(row, value);
        });
    }

    // Adds `row`, times each of the line's entries, to that entry's row of the table.
    template <class S>
    void scatter(Index line, const S& row, double* table, Index width) const {
        for_each_entry(line, [&](Index place, double value) {
            S sum;
            sum.load(table + place * width), sum.add(row, value), sum.store(table + place * width);
        });
    }
};

struct Sparse {
    Vector values;
    Places places;
    Indices starts;
    bool by_row;
    Index n_columns;
    Columns map;

    Sparse(Vector v, Places p, Indices s, bool rows, Index columns, Indices source, Vector centre, Vector factor)
        : values(v), places(p), starts(s), by_row(rows), n_columns(columns), map{source, centre, factor} {}
    Lines lines() const { return {values.data(), places.data(), starts.data()}; }

    // Calls body(row, column, value), in increasing order along each row and each column.
    template <class Body>
    void for_each_entry(Body body) const {
        const Lines all = lines();
        for (Index line = 0, count = length(starts) - 1; line < count; ++line)
            if (by_row)
                all.for_each_entry(line, [&](Index j, double value) { body(line, j, value); });
            else
                all.for_each_entry(line, [&](Index i, double value) { body(i, line, value); });
    }
};

void product(const Sparse& s, const Indices& columns, const Table& beta, Index first, const TableOut& eta);

void add_transposed(const Sparse& s, const Indices& columns, const Table& r, Index first, const TableOut& out);

// Adds X[:, left]' diag(w) X[:, right] of some rows to `out`. `left` and `right` give each column's place in `out`.
// An unwanted column has -1 on the left, and on the right a spare place, which is cheaper than a branch. With `half`,
// both sides are the same columns, and only one of each pair of mirrored entries is added.
void add_sparse_gram(const Sparse& s, const Indices& left, const Indices& right, bool half, Index first,
                     const Vector& weights, const TableOut& out);

// For each column of X, sums over its stored entries: of 1, w, w (x - about) and w (x - about)^2.
void power_sums(const Sparse& s, const Vector& weights, const Vector& about, const TableOut& out);

// Raises each column's `rival` to the last earlier column that shares a row with it, and clears `indicator` where
// it holds anything but ones. The other columns count as rivals, which only splits a factor that they interrupt.
void find_rivals(const Sparse& s, Index n_rows, const Array<Index, 1>& rivals, const Array<bool, 1>& indicators);

// Adds each entry's step to its row's code at its place. A column whose step is 0 goes to that place in `dense`.
void write_codes(const Sparse& s, const Indices& places, const Indices& steps, const Array<std::uint16_t, 2>& codes,
                 const TableOut& dense);
