// Running sums for Cox risk sets, and the concordance count.
#include "losses/losses.hpp"
#include "simd/strips.hpp"

KERNEL void spread_maximum(const Indices& tails, const Indices& heads, const TableOut& table) {
    const Index width = length(table, 1);
    for (Index e = 0; e < length(tails); ++e) {
        double *to = table.data() + heads(e) * width, *from = table.data() + tails(e) * width;
#pragma omp simd
        for (Index l = 0; l < width; ++l) to[l] = to[l] > from[l] ? to[l] : from[l];
    }
}

KERNEL void spread_sum(const Indices& tails, const Indices& heads, const Table& gains, bool backwards,
                       const TableOut& table) {
    const Index width = length(table, 1), edges = length(tails);
    const Index *sources = (backwards ? heads : tails).data(), *targets = (backwards ? tails : heads).data();
    const Index first = backwards ? edges - 1 : 0, step = backwards ? -1 : 1;
    const double* gain = gains.data();
    double* nodes = table.data();
    if (length(gains, 1) == 1)
        return for_each_strip(width, [=](auto strip) {
            for (Index k = 0, e = first; k < edges; ++k, e += step) {
                ValuesOf<decltype(strip)> row;
                strip.load(row, nodes + sources[e] * width);
                strip.add_to(nodes + targets[e] * width, row, gain[e]);
            }
        });
    for (Index k = 0, e = first; k < edges; ++k, e += step) {
        double *to = nodes + targets[e] * width, *from = nodes + sources[e] * width;
#pragma omp simd
        for (Index l = 0; l < width; ++l) to[l] += gain[e * width + l] * from[l];
    }
}

double concordant_weight(const Indices& rows, const Indices& changes, const Indices& ranks, const Vector& weights) {
    const Index n = length(ranks);
    std::vector<double> tree(n + 1);
    const auto below = [&](Index rank) {
        double sum = 0;
        for (Index k = rank; k > 0; k -= k & -k) sum += tree[k];
        return sum;
    };
    double concordant = 0;
    for (Index step = 0; step < length(rows); ++step) {
        const Index rank = ranks(rows(step));
        const double w = weights(rows(step));
        if (changes(step) == 0)
            concordant += w * (below(rank) + below(rank + 1)) / 2;
        else
            for (Index k = rank + 1; k <= n; k += k & -k) tree[k] += changes(step) * w;
    }
    return concordant;
}
