// The storage that factors.cpp multiplies.
#pragma once

#include "products/columns.hpp"

using Code = std::uint16_t;
constexpr Index block = 8;  // factors at a time, whose codes stay in registers

// The arrays are those of `Coded`. A table has a row for each level, and then one for each dense column. `map.source`
// points into it.
struct Factors {
    Array<const Code, 2> codes, bundles;
    Array<const Index, 2> combinations;
    Table dense;
    Index n_levels;
    Columns map;

    Factors(Array<const Code, 2> c, Array<const Code, 2> b, Array<const Index, 2> k, Table d, Index levels,
            Indices source, Vector centre, Vector factor)
        : codes(c), bundles(b), combinations(k), dense(d), n_levels(levels), map{source, centre, factor} {}
    Index table_rows() const { return n_levels + length(dense, 1); }

    // out += the dense columns' rows from `first` on, or their transpose, times the table.
    void multiply_dense(Index first, Index n, bool transposed, const double* table, Index width, double* out) const {
        const Index m = length(dense, 1);
        if (!m || !n) return;
        std::vector<Index> down(n), across(m);
        for (Index i = 0; i < n; ++i) down[i] = (first + i) * m;
        for (Index c = 0; c < m; ++c) across[c] = c;
        const Axis rows{down.data(), n}, columns{across.data(), m};
        multiply(dense.data(), transposed ? columns : rows, transposed ? rows : columns, !transposed, table, width,
                 out);
    }

    // Adds each level's row to those of its combinations, or the other way round.
    template <bool Transposed>
    void combine(double* by_level, double* by_combination, Index width) const {
        const Index count = length(combinations), depth = length(combinations, 1), *levels = combinations.data();
        for_each_strip(width, [=](auto row, Index at) {
            for (Index c = 0; c < count; ++c) {
                decltype(row) sum{}, part;
                if (Transposed) row.load(by_combination + c * width + at);
                for (Index k = c * depth; k < (c + 1) * depth; ++k) {
                    double* level = by_level + levels[k] * width + at;
                    if (levels[k] == 0) continue;
                    part.load(level);
                    Transposed ? (part.add(row, 1.0), part.store(level)) : sum.add(part, 1.0);
                }
                if (!Transposed) sum.store(by_combination + c * width + at);
            }
        });
    }

    // Calls body(strip type, first entry, number of codes, first bundle) to cover all bundles and the width.
    template <class Body>
    void by_blocks(Index width, Body body) const {
        for (Index f = 0, count = length(bundles, 1); f < count; f += block)
            with_count<block>(count - f, [&](auto size) {
                for_each_strip(width, [&](auto strip, Index at) { body(strip, at, size, f); });
            });
    }
};

void product(const Factors& x, const Indices& columns, const Table& beta, Index first, const TableOut& eta);

void add_transposed(const Factors& x, const Indices& columns, const Table& r, Index first, const TableOut& out);

// Adds each row's weight to out[left[a], right[b]], for its codes a and b of two different factors. With `half`, both
// sides are the same, and only one of two mirrored entries is added.
void add_pairs(const Factors& x, const Indices& left, const Indices& right, bool half, Index first,
               const Vector& weights, const TableOut& out);
