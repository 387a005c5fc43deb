// A table has a column for each point of the path. A strip is a part of one row that a kernel keeps in registers.
#pragma once

#include "simd/loops.hpp"

// N packs of type V, at offsets from a row's start. Where the width is no multiple of the lanes, the last pack
// overlaps the one before it. Both then hold the same numbers there, so any width needs neither masks nor padding.
template <class V, int N>
struct Strip {
    static constexpr int n_packs = N, size = N * lanes_of<V>;
    V pack[N];
    Index first, last;

    INLINED Index offset(int k) const { return k + 1 < N ? first + k * lanes_of<V> : last; }
    INLINED Strip loaded(const double* row) const {
        Strip x = *this;
        UNROLLED for (int k = 0; k < N; ++k) x.pack[k] = at(V{}, row + offset(k));
        return x;
    }
    INLINED void store(double* row) const { UNROLLED for (int k = 0; k < N; ++k) write(row + offset(k), pack[k]); }
    INLINED void fetch(const double* row) const { UNROLLED for (int k = 0; k < N; ++k) prefetch(row + offset(k)); }
    INLINED void add(const Strip& x) { UNROLLED for (int k = 0; k < N; ++k) pack[k] += x.pack[k]; }
    INLINED void add(const Strip& x, double times) {
        UNROLLED for (int k = 0; k < N; ++k) pack[k] = multiply_add(x.pack[k], V(times), pack[k]);
    }
    INLINED void add_to(double* row) const {
        Strip sum = loaded(row);
        sum.add(*this);
        sum.store(row);
    }
    INLINED void add_to(double* row, double times) const {
        Strip sum = loaded(row);
        sum.add(*this, times);
        sum.store(row);
    }

    // The same numbers, for a row of its own that has `size` entries.
    INLINED Strip alone() const {
        Strip x = *this;
        x.first = 0;
        x.last = size - lanes_of<V>;
        return x;
    }
};

// The most packs in a strip. Three, times the lines that a product takes at once, nearly fill the registers.
constexpr int longest_strip = 3;

// Covers a table's width with as few strips as it can, and calls body with each one, zeroed.
template <class Body>
INLINED void for_each_strip(Index width, Body body) {
    const auto cover = [&](auto zero, auto count, Index first, Index end) {
        using V = decltype(zero);
        body(Strip<V, count.value>{{}, first, end - lanes_of<V>});
    };
    if (width >= lanes) {
        const Index packs = (width + lanes - 1) / lanes, strips = (packs + longest_strip - 1) / longest_strip;
        for (Index s = 0, from = 0, to; s < strips; ++s, from = to) {
            to = s + 1 == strips ? packs : from + (packs - from) / (strips - s);
            with_count<longest_strip>(
                to - from, [&](auto count) { cover(Pack{}, count, from * lanes, std::min(to * lanes, width)); });
        }
    } else if (width == 1) {
        cover(0.0, std::integral_constant<int, 1>{}, 0, 1);
    } else if (width > 1) {
        if constexpr (lanes > 4) {
            if (width >= 4)
                return with_count<2>((width + 3) / 4, [&](auto count) { cover(PackOf<4>{}, count, 0, width); });
        }
        if constexpr (lanes > 2) cover(PackOf<2>{}, std::integral_constant<int, 2>{}, 0, width);
    }
}

// Sets each row of a table to `row`.
void fill_rows(double* table, Index n_rows, Index width, const double* row);

// Adds each row of a table to the row `to`.
void add_rows(const double* table, Index n_rows, Index width, double* to);
