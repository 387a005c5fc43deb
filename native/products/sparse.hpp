// A sparse X, stored by row or by column.
#pragma once

#include "products/products.hpp"
#include "support/pulse.hpp"

// The lines of a compressed matrix, as plain pointers that a kernel can keep in registers.
struct SparseLines {
    const double* values;
    const std::int32_t* places;
    const Index* starts;
    Index n_entries;

    // Calls body(place, value). Places are read a few at a time, ahead of any write that the body makes.
    template <class Body>
    INLINED void for_each_entry(Index line, Body body) const {
        constexpr int ahead = 4;
        Index e = starts[line];
        const Index end = starts[line + 1];
        for (; e + ahead <= end; e += ahead) {
            Index place[ahead];
            UNROLLED for (int k = 0; k < ahead; ++k) place[k] = places[e + k];
            UNROLLED for (int k = 0; k < ahead; ++k) body(place[k], values[e + k]);
        }
        for (; e < end; ++e) body(Index{places[e]}, values[e]);
    }

    // The same, calling fetch(place) some entries ahead, in the next lines too. The processor would not look past the
    // end of a line, which it cannot predict.
    template <class Fetch, class Body>
    INLINED void for_each_entry(Index line, Fetch fetch, Body body) const {
        constexpr Index lead = 24, stream_lead = 256;
        const Index end = starts[line + 1];
        if (end + stream_lead > n_entries) return for_each_entry(line, body);
        Index e = starts[line];
        for (; e + 2 <= end; e += 2) {
            prefetch(values + e + stream_lead);
            fetch(places[e + lead]);
            fetch(places[e + lead + 1]);
            const Index first = places[e], second = places[e + 1];
            body(first, values[e]);
            body(second, values[e + 1]);
        }
        if (e == end) return;
        fetch(places[e + lead]);
        body(Index{places[e]}, values[e]);
    }
};

// SciPy's CSR or CSC arrays, with sorted places and no duplicates.
struct SparseArray {
    Vector values;
    Array<const std::int32_t, 1> places;
    Indices starts;
    bool by_row;
    Index n_rows, n_columns;

    SparseLines lines() const { return {values.data(), places.data(), starts.data(), length(places)}; }

    // Calls body(row, column, value), in increasing order along each row and each column.
    template <class Body>
    void for_each_entry(Body body) const {
        const SparseLines all = lines();
        if (by_row) {
            for (Index i = 0; i < n_rows; ++i) all.for_each_entry(i, [&](Index j, double x) { body(i, j, x); });
        } else {
            for (Index j = 0; j < n_columns; ++j) all.for_each_entry(j, [&](Index i, double x) { body(i, j, x); });
        }
    }
};

// Centring is implicit, and each entry is read once for a whole strip of path points. Stored by column, X has only
// one tile: all its rows.
struct Sparse : Products {
    SparseArray x;
    Indices source;  // each design column's column of X

    Sparse(SparseArray array, Indices sources, Standardizing map)
        : Products(std::move(map)), x(std::move(array)), source(std::move(sources)) {}
    std::unique_ptr<Forward> forward(const Indices& columns, const Table& beta) const override;
    std::unique_ptr<Backward> backward(const Indices& columns, const TableOut& out) const override;
    Index tile_height(Index width) const override { return x.by_row ? Products::tile_height(width) : x.n_rows; }
};

// Adds the weighted products of these columns, as stored, to `out`. Of two mirrored entries, the sum is right.
void add_stored_gram(const Sparse& s, const Indices& columns, const Vector& weights, const TableOut& out,
                     Checkpoint checkpoint);

// Adds the weighted products of the left columns with the right ones, as stored, to `out`.
void add_stored_cross(const Sparse& s, const Indices& left, const Indices& right, const Vector& weights,
                      const TableOut& out, Checkpoint checkpoint);

// `out` gets a row for each of these columns of X, with sums over its stored entries: of 1, w, w (x - pivot) and
// w (x - pivot)^2. There is a pivot for each column of X.
void power_sums(const SparseArray& x, const Vector& weights, const Vector& pivots, const TableOut& out);

// Copies the entries of a CSC array whose rows have a position of 0 or more, and gives them that row. Returns how many.
Index take_rows(const SparseArray& x, const Array<const std::int32_t, 1>& positions, const VectorOut& values,
                const Array<std::int32_t, 1>& places, const Array<Index, 1>& starts);

// Cuts the columns into parts, each a single column of numbers or a longest run of indicators that share no row.
// Marks each part's first column, and the indicators. Returns false, perhaps early, if there are more than `most`.
bool find_factors(const SparseArray& x, Index most, const Array<bool, 1>& opens, const Array<bool, 1>& indicator);

// Writes the parts out. An indicator j sets its rows of codes[part[j]] to level[j]. A column whose level is negative
// is copied to column part[j] of `numbers`.
void write_table(const SparseArray& x, const Indices& part, const Indices& level, const Array<std::int32_t, 2>& codes,
                 const TableOut& numbers);
