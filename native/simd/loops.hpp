// Loops over vectors and over the rows of tables, for any number of lanes. Every kernel includes this.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "simd/pack.hpp"
#include "support/scratch.hpp"

// Calls body with the lesser of `count` and N as a constant, so that its loops unroll.
template <int N, class Body>
INLINED void with_count(Index count, Body body) {
    if constexpr (N > 0) {
        if (count >= N)
            body(std::integral_constant<int, N>{});
        else
            with_count<N - 1>(count, body);
    }
}

// Calls body(V{}, k) to cover entries 0 to n, where V is a pack, half a wide one, or a double.
template <class Body>
INLINED void for_each_vector(Index n, Body body) {
    Index k = 0;
    for (; k + lanes <= n; k += lanes) body(Pack{}, k);
    if constexpr (lanes == 8) {
        if (k + lanes / 2 <= n) {
            body(PackOf<lanes / 2>{}, k);
            k += lanes / 2;
        }
    }
    for (; k < n; ++k) body(0.0, k);
}

INLINED double dot(const double* a, const double* b, Index n) {
    constexpr int chains = 4;  // one would wait on the latency of each addition
    Index i = 0;
    double sum = 0;
    if (n >= lanes) {
        Pack sums[chains] = {};
        const auto add = [&](Pack& to, Index k) { to = multiply_add(at(Pack{}, a + k), at(Pack{}, b + k), to); };
        for (; i + chains * lanes <= n; i += chains * lanes) {
            UNROLLED for (int k = 0; k < chains; ++k) add(sums[k], i + k * lanes);
        }
        for (; i + lanes <= n; i += lanes) add(sums[0], i);
        sum = total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for_each_vector(n - i, [&](auto v, Index k) { sum += total(at(v, a + i + k) * at(v, b + i + k)); });
    return sum;
}

INLINED void add_scaled(double* to, const double* from, double times, Index n) {
    for_each_vector(n, [=](auto v, Index i) { write(to + i, multiply_add(at(v, from + i), times, at(v, to + i))); });
}

// A NaN is not zero.
INLINED bool all_zero(const double* row, Index width) {
    if (width < lanes) return std::all_of(row, row + width, [](double value) { return value == 0; });
    Pack sizes = size_of(at(Pack{}, row + width - lanes));
    for (Index k = 0; k + lanes < width; k += lanes) sizes += size_of(at(Pack{}, row + k));
    return total(sizes) == 0;
}
