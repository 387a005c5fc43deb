// Running sums for Cox risk sets, and the concordance count.
#include "losses/losses.hpp"
#include "simd/strips.hpp"

namespace {

// The edges in the order of one direction.
struct Edges {
    const Index *sources, *targets;
    Index first, step, count;

    Edges(const Network& network, bool backwards)
        : sources((backwards ? network.heads : network.tails).data()),
          targets((backwards ? network.tails : network.heads).data()),
          first(backwards ? length(network.tails) - 1 : 0),
          step(backwards ? -1 : 1),
          count(length(network.tails)) {}
};

template <class S>
KERNEL OUTLINED void spread_strip(Edges edges, const double* gain, S strip, double* nodes, Index stride) {
    for (Index k = 0, e = edges.first; k < edges.count; ++k, e += edges.step) {
        ValuesOf<S> row;
        strip.load(row, nodes + edges.sources[e] * stride);
        strip.add_to(nodes + edges.targets[e] * stride, row, gain[e]);
    }
}

// Each strip has tables of its own, so that they are aligned, and as small as can be.
template <class V, int Packs>
KERNEL OUTLINED void partial_strip(const Network& network, const Vector& weights, const Vector& events,
                                   const Vector& term_weights, double level, Strip<V, Packs> strip, const TableOut& eta,
                                   const TableOut& sums, double* loss) {
    constexpr Index size = Strip<V, Packs>::size;
    const auto own = strip.alone();
    const Index n = length(eta);
    const Unset<double> risks(n * size), nodes(network.n_nodes * size);
    V x[Packs], at_events[Packs] = {};
    for (Index i = 0; i < n; ++i) {
        strip.load(x, &eta(i, 0));
        strip.add_from(at_events, &eta(i, 0), events(i));
        UNROLLED for (int k = 0; k < Packs; ++k) x[k] -= level;
        own.store(risks.data + i * size, x);
    }
    strip.add_to(loss, at_events, -1);
    exponentiate_all(risks.data, n * size);
    for (Index i = 0; i < n; ++i) {
        own.load(x, risks.data + i * size);
        UNROLLED for (int k = 0; k < Packs; ++k) x[k] = x[k] * weights(i);
        own.store(risks.data + i * size, x);
        own.store(nodes.data + i * size, x);
    }
    std::fill(nodes.data + n * size, nodes.data + network.n_nodes * size, 0.0);
    spread_strip(Edges(network, false), network.shares.data(), own, nodes.data, size);
    for (Index t = 0; t < length(sums); ++t) {
        own.load(x, nodes.data + network.terms(t) * size);
        strip.store(&sums(t, 0), x);
    }

    std::fill_n(nodes.data, network.n_nodes * size, 0.0);
    for (Index t = 0; t < length(sums); ++t) {
        strip.load(x, &sums(t, 0));
        UNROLLED for (int k = 0; k < Packs; ++k) x[k] = term_weights(t) / x[k];
        own.store(nodes.data + network.terms(t) * size, x);
    }
    spread_strip(Edges(network, true), network.shares.data(), own, nodes.data, size);
    for (Index i = 0; i < n; ++i) {
        V hazard[Packs];
        own.load(hazard, nodes.data + i * size);
        own.load(x, risks.data + i * size);
        UNROLLED for (int k = 0; k < Packs; ++k) x[k] = multiply_add(x[k], hazard[k], V(-events(i)));
        strip.store(&eta(i, 0), x);
    }
}

}  // namespace

void spread_maximum(const Network& network, const TableOut& table) {
    const Index width = length(table, 1);
    for (Index e = 0; e < length(network.tails); ++e) {
        double *to = &table(network.heads(e), 0), *from = &table(network.tails(e), 0);
        for_each_vector(width, [=](auto v, Index l) { write(to + l, greater(at(v, to + l), at(v, from + l))); });
    }
}

void spread_sum(const Network& network, const Table& gains, bool backwards, const TableOut& table) {
    const Index width = length(table, 1);
    const Edges edges(network, backwards);
    if (length(gains, 1) == 1)
        return for_each_strip(width,
                              [&](auto strip) { spread_strip(edges, gains.data(), strip, table.data(), width); });
    for (Index k = 0, e = edges.first; k < edges.count; ++k, e += edges.step) {
        double* to = &table(edges.targets[e], 0);
        const double *from = &table(edges.sources[e], 0), *gain = &gains(e, 0);
        for_each_vector(width, [=](auto v, Index l) {
            write(to + l, multiply_add(at(v, gain + l), at(v, from + l), at(v, to + l)));
        });
    }
}

void partial_likelihood(const Network& network, const Vector& weights, const Vector& events, const Vector& term_weights,
                        double level, const TableOut& eta, const TableOut& sums, const VectorOut& loss) {
    for_each_strip(length(eta, 1), [&](auto strip) {
        partial_strip(network, weights, events, term_weights, level, strip, eta, sums, loss.data());
    });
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
