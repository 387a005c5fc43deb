#include "quadratic/trail.hpp"

void Trail::advance(const Strided& facts, const Strided& beta, const Strided& gradient, Index n_done) {
    const auto arrays = std::make_shared<Arrays>(Arrays{beta, gradient});
    const Index first = size() - n_open, count = length(facts, 1);
    points.resize(std::max(size(), first + count));
    for (Index l = 0; l < count; ++l) {
        Point& point = points[first + l];
        for (int fact = 0; fact < N_FACTS; ++fact) point.facts[fact] = facts(fact, l);
        point.arrays = arrays;
        point.column = l;
    }
    n_open = std::max(n_open, count) - n_done;
    while (size() > memory + n_open) points.pop_front();
}

KERNEL void Trail::pose(const Vector& lambdas, const Indices& places, bool on_parabola, const TableOut& facts,
                        const TableOut& anchors, const TableOut& gradients, const TableOut& starts) const {
    const Index width = length(lambdas), n_places = length(places);
    for (Index l = 0; l < width; ++l) {
        const Point& point = start(l);
        for (int fact = 0; fact < N_FACTS; ++fact) facts(fact, l) = point.facts[fact];
        facts(LAMBDA, l) = lambdas(l);
        facts(ROUNDS, l) = l < n_open ? point.facts[ROUNDS] + 1 : 1;
        facts(KKT_BEFORE, l) = l < n_open ? point.facts[KKT] : INFINITY;
    }
    // Open points come in runs that lie side by side in one array. The fresh ones all repeat the last.
    for (Index first = 0, count; first < width; first += count) {
        const Point& point = start(first);
        const bool fresh = first >= n_open;
        count = fresh ? width - first : 1;
        while (first + count < std::min(n_open, width) && start(first + count).follows(point, count)) ++count;
        const auto copy = [&](const Strided& table, const TableOut& to) {
            for (Index c = 0; c < n_places; ++c) {
                const double* from = &table(places(c), point.column);
                for_each_vector(count, [&](auto v, Index l) {
                    write(&to(c, first + l), fresh ? decltype(v)(*from) : at(v, from + l));
                });
            }
        };
        copy(point.arrays->beta, starts);
        copy(point.arrays->gradient, gradients);
    }
    std::copy_n(starts.data(), starts.size(), anchors.data());
    if (on_parabola && n_open < width) extrapolate(places, facts, anchors, gradients);
}

// The same mix of betas and of gradients is a consistent pair to third order, so it can anchor a model.
KERNEL void Trail::extrapolate(const Indices& places, const TableOut& facts, const TableOut& anchors,
                               const TableOut& gradients) const {
    const Point *a = &back(0), *b = &back(1), *c = &back(2);
    const Index count = length(facts, 1) - n_open;
    const auto lagrange = [&](const Point* own, const Point* p, const Point* q) {
        std::vector<double> weights(count);
        const double node = own->facts[LAMBDA], first = p->facts[LAMBDA], second = q->facts[LAMBDA];
        for (Index l = 0; l < count; ++l) {
            const double lambda = facts(LAMBDA, n_open + l);
            weights[l] = (lambda - first) / (node - first) * ((lambda - second) / (node - second));
        }
        return weights;
    };
    // In differences from the last point, so that what has not moved stays exactly where it is.
    const std::vector<double> of_b = lagrange(b, a, c), of_c = lagrange(c, a, b);
    const auto mix = [&](double at_a, double at_b, double at_c, double* to) {
        for_each_vector(count, [&](auto v, Index l) {
            write(to + n_open + l, at(v, &of_b[l]) * (at_b - at_a) + at(v, &of_c[l]) * (at_c - at_a) + at_a);
        });
    };
    mix(a->facts[LOSS], b->facts[LOSS], c->facts[LOSS], &facts(LOSS, 0));
    for (Index k = 0; k < length(places); ++k) {
        const Index j = places(k);
        mix(a->beta(j), b->beta(j), c->beta(j), &anchors(k, 0));
        mix(a->gradient(j), b->gradient(j), c->gradient(j), &gradients(k, 0));
    }
}

void Trail::compare(const Terms& terms, const StridedOut& facts, const Strided& beta, const Strided& gradient,
                    double noise) const {
    for (Index l = 0; l < length(facts, 1); ++l) {
        const Point& before = start(l);
        const double lambda = facts(LAMBDA, l);
        const double change =
            facts(LOSS, l) - before.facts[LOSS] + lambda * (facts(PENALTY, l) - before.facts[PENALTY]);
        facts(CHANGE, l) = std::isfinite(change) && std::isfinite(facts(KKT, l)) ? change : INFINITY;
        const bool gained = change <= 0 && facts(KKT, l) < facts(KKT_BEFORE, l) / 2;
        // Rounding cannot double the objective, but over so wild a step it can be all that the slopes below show.
        const bool soared = change > std::abs(before.facts[LOSS]) + lambda * before.facts[PENALTY] + noise;
        if (gained || soared || facts(CHANGE, l) == INFINITY) continue;
        // Gradients keep their digits where losses do not. By convexity, the change lies between what the slopes at the
        // step's two ends would give. Over a step too short for the loss to measure, it is very nearly their mean.
        double least = 0, most = 0;
        for (Index j = 0; j < terms.size(); j += terms[j].size) {
            const auto from = [&](Index k) { return before.beta(j + k); };
            const auto to = [&](Index k) { return beta(j + k, l); };
            double at_start = lambda * terms[j].change(from, to), at_end = at_start;
            for (Index k = 0; k < terms[j].size; ++k) {
                at_start += (to(k) - from(k)) * before.gradient(j + k);
                at_end += (to(k) - from(k)) * gradient(j + k, l);
            }
            least += at_start;
            most += at_end;
        }
        if (change > most || change < least || most - least <= noise) facts(CHANGE, l) = (least + most) / 2;
    }
}

void Trail::forecast(Index steps, double reach, const VectorOut& out) const {
    const Point &last = back(0), &earlier = back(steps);
    for (Index j = 0; j < length(out); ++j) out(j) = last.gradient(j) * (1 + reach) - earlier.gradient(j) * reach;
}

Index list_nonzero_rows(const Strided& table, const Array<Index, 1>& out) {
    Index count = 0;
    for (Index j = 0; j < length(table); ++j) {
        Index l = length(table, 1);  // the last point is the likeliest to have a coefficient
        while (l > 0 && table(j, l - 1) == 0) --l;
        if (l > 0) out(count++) = j;
    }
    return count;
}
