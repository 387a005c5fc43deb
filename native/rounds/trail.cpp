#include "rounds/trail.hpp"

namespace {

constexpr double longest_leap = 0.1;  // the least ratio of lambda that a parabola is trusted over
// Times the gaps between a parabola's nodes, in the root of lambda, beyond which it would amplify their kinks.
constexpr double most_steps_ahead = 16;
constexpr double distinct = 1.001;      // the least ratio of those roots
constexpr double longest_forecast = 4;  // times the range of lambda that a straight line was drawn over

}  // namespace

void Trail::advance(const Points& latest, Index n_done) {
    const auto arrays = std::make_shared<Arrays>(Arrays{latest.beta, latest.gradient});
    const Index first = size() - n_open, count = latest.size();
    points.resize(std::max(size(), first + count));
    for (Index l = 0; l < count; ++l) {
        Point& point = points[first + l];
        for (int fact = 0; fact < N_FACTS; ++fact) point.facts[fact] = latest.facts(fact, l);
        point.before = l < n_done ? Column() : point;
        point.arrays = arrays;
        point.column = l;
    }
    n_open = std::max(n_open, count) - n_done;
    while (size() > trail_memory + n_open) points.pop_front();
}

KERNEL Guess Trail::guess(const Vector& lambdas, const Indices& places, bool may_extrapolate) const {
    const Index width = length(lambdas), n_places = length(places);
    const auto table = [&] { return unset_table(n_places, width); };
    const Guess guess{unset_table(N_FACTS, width), table(), table(), table()};
    const TableOut& facts = guess.facts;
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
        const auto copy = [&](const Strided& source, const TableOut& to) {
            for (Index c = 0; c < n_places; ++c) {
                const double* from = &source(places(c), point.column);
                for_each_vector(count, [&](auto v, Index l) {
                    write(&to(c, first + l), fresh ? decltype(v)(*from) : at(v, from + l));
                });
            }
        };
        copy(point.arrays->beta, guess.starts);
        copy(point.arrays->gradient, guess.gradients);
    }
    std::copy_n(guess.starts.data(), guess.starts.size(), guess.anchors.data());
    if (may_extrapolate && n_open < width && has_parabola(lambdas(width - 1))) extrapolate(places, guess);
    return guess;
}

Steps Trail::last_steps(Index width, const Indices& places) const {
    const Steps steps{zero_table(length(places), width), zero_table(length(places), width)};
    for (Index l = 0; l < std::min(n_open, width); ++l) {
        const Point& point = start(l);
        if (!point.before.arrays) continue;
        const auto subtract = [&](const Strided& now, const Strided& then, const TableOut& out) {
            const double *to = &now(0, point.column), *from = &then(0, point.before.column);
            for (Index c = 0; c < length(places); ++c)
                out(c, l) = to[places(c) * now.stride(0)] - from[places(c) * then.stride(0)];
        };
        subtract(point.arrays->beta, point.before.arrays->beta, steps.beta);
        subtract(point.arrays->gradient, point.before.arrays->gradient, steps.gradient);
    }
    return steps;
}

Guess Trail::first_start(double lambda) const {
    return guess({&lambda, {1}, {1}, {}}, all_places(n_coordinates()), false);
}

// Whether one through the last three points can be trusted as far as this lambda.
bool Trail::has_parabola(double end) const {
    const auto root = [&](Index steps) { return std::sqrt(back(steps).facts[LAMBDA]); };
    const double a = root(0), b = root(1), c = root(2);
    if (end < longest_leap * a * a || !(distinct * a < b && b < c / distinct)) return false;
    return a - std::sqrt(end) < most_steps_ahead * std::min(b - a, c - b);
}

// The same mix of betas and of gradients is a consistent pair to third order, so it can anchor a model.
KERNEL void Trail::extrapolate(const Indices& places, const Guess& guess) const {
    const TableOut& facts = guess.facts;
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
        mix(a->beta(j), b->beta(j), c->beta(j), &guess.anchors(k, 0));
        mix(a->gradient(j), b->gradient(j), c->gradient(j), &guess.gradients(k, 0));
    }
}

void Trail::compare(const Terms& terms, const Points& window, double noise) const {
    const StridedOut& facts = window.facts;
    const Strided &beta = window.beta, &gradient = window.gradient;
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

Vector Trail::forecast(double lambda) const {
    const Point &last = back(0), &earlier = back(trail_memory - 1);
    const double reach = forecast_reach(earlier.facts[LAMBDA], last.facts[LAMBDA], lambda);
    const VectorOut out = unset_vector(n_coordinates());
    for (Index j = 0; j < length(out); ++j) out(j) = last.gradient(j) * (1 + reach) - earlier.gradient(j) * reach;
    return out;
}

double forecast_reach(double earlier, double last, double lambda) {
    return earlier > last ? std::min((last - lambda) / (earlier - last), longest_forecast) : 0;
}
