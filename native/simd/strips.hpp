// A table has a column for each point of the path. A strip is a part of one row that a kernel keeps in registers.
#pragma once

#include "simd/loops.hpp"

// Where N packs of type V lie in a row. If the width is no multiple of the lanes, the last pack overlaps the one before
// it. Both then hold the same numbers there, so any width needs neither masks nor padding.
template <class V, int N>
struct Strip {
    static constexpr int n_packs = N, size = N * lanes_of<V>;
    using Values = V[N];
    Index first, last;

    INLINED Index end() const { return last + lanes_of<V>; }
    INLINED Index offset(int k) const { return k + 1 < N ? first + k * lanes_of<V> : last; }

    // The same packs, in a row that has room for them without overlap: see `spaced_width`.
    INLINED Strip spaced() const { return {first, first + size - lanes_of<V>}; }

    // The same packs, in a row of their own.
    static INLINED Strip alone() { return {0, size - lanes_of<V>}; }

    INLINED void load(Values& x, const double* row) const {
        UNROLLED for (int k = 0; k < N; ++k) x[k] = at(V{}, row + offset(k));
    }
    INLINED void store(double* row, const Values& x) const {
        UNROLLED for (int k = 0; k < N; ++k) write(row + offset(k), x[k]);
    }
    INLINED void fetch(const double* row) const { UNROLLED for (int k = 0; k < N; ++k) prefetch(row + offset(k)); }

    // x += row, or row * times.
    INLINED void add_from(Values& x, const double* row) const {
        UNROLLED for (int k = 0; k < N; ++k) x[k] += at(V{}, row + offset(k));
    }
    INLINED void add_from(Values& x, const double* row, double times) const {
        UNROLLED for (int k = 0; k < N; ++k) x[k] = multiply_add(at(V{}, row + offset(k)), V(times), x[k]);
    }

    // row += x, or x * times. All is read before any is written, because of the overlap.
    INLINED void add_to(double* row, const Values& x) const {
        Values sum;
        UNROLLED for (int k = 0; k < N; ++k) sum[k] = x[k] + at(V{}, row + offset(k));
        store(row, sum);
    }
    INLINED void add_to(double* row, const Values& x, double times) const {
        Values sum;
        UNROLLED for (int k = 0; k < N; ++k) sum[k] = multiply_add(x[k], V(times), at(V{}, row + offset(k)));
        store(row, sum);
    }
};

template <class S>
using ValuesOf = typename S::Values;

// The width of a row in which each pack of `for_each_strip` has its own aligned place.
inline Index spaced_width(Index width) {
    const Index unit = width == 1 ? 1 : std::min(width < 8 ? 4 : 8, lanes);
    return (width + unit - 1) / unit * unit;
}

// A kernel's own table of zeros, for `spaced` strips.
struct SpacedTable {
    const Index stride;
    const Scratch entries;

    SpacedTable(Index n_rows, Index width) : stride(spaced_width(width)), entries(n_rows * stride) {}
    double* row(Index k) const { return entries.data + k * stride; }
};

// The most packs in a strip. Three, times the lines that a product takes at once, nearly fill the registers.
constexpr int longest_strip = 3;

// Covers a table's width with as few strips as it can, and calls body with each.
template <class Body>
INLINED void for_each_strip(Index width, Body body) {
    const auto cover = [&](auto zero, auto count, Index first, Index end) {
        using V = decltype(zero);
        body(Strip<V, count.value>{first, end - lanes_of<V>});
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
                return with_count<2>((width + 3) / 4, [&](auto count) { cover(PackOf<lanes / 2>{}, count, 0, width); });
        }
        if constexpr (lanes > 2)
            with_count<2>((width + 1) / 2, [&](auto count) { cover(PackOf<2>{}, count, 0, width); });
    }
}

// Sets each row of a table to `row`.
void fill_rows(double* table, Index n_rows, Index width, const double* row);

// Adds each row of a table to the row `to`.
void add_rows(const double* table, Index n_rows, Index width, double* to);
