#include "quadratic/elimination.hpp"

#include <numeric>

#include "quadratic/active_set.hpp"

namespace {

constexpr Index tile_entries = 4096;  // of B, which stay in the nearest cache between its two products
constexpr Index panel_height = 64;    // columns of B that are added to its outer product at a time
constexpr int most_steps = 60;        // of Newton's method, and of a search; a few are the rule
constexpr double level_enough = 0.1;  // of the slope at a step's start: a search may end where it has fallen to this
constexpr double shrinkage = 0.1;     // a step that is far too long is cut by this at a time
constexpr double damping = 1e-10;     // of C's diagonal: where all levels are free, the intercept has no curvature
constexpr double most_rescaling = 4;  // of a level's curvature, beyond which a straight line says little
constexpr double inner_share = 0.3;   // of the tolerance, for the few coefficients

// The share of a step at which a rising `slope` has become small against its value at the start, which is negative.
template <class Slope>
double search(double at_start, double at_end, Slope slope) {
    double low = 0, high = 1, at_low = at_start, at_high = at_end;
    for (int tries = 0; tries < most_steps; ++tries) {
        // The secant is exact between kinks. Every other try halves the bracket, or finds its size.
        const double secant = low + (high - low) * at_low / (at_low - at_high);
        const double share = tries % 2 == 0 ? secant : low == 0 ? shrinkage * high : std::sqrt(low * high);
        const double found = slope(share);
        if (std::abs(found) <= level_enough * -at_start) return share;
        (found < 0 ? low : high) = share;
        (found < 0 ? at_low : at_high) = found;
    }
    return low;
}

}  // namespace

Separable::Separable(const Table& coupling, const Vector* curvatures, const Terms& own)
    : n_unknowns(length(coupling)), size(own.size()), border(coupling), ridged(own.ridged), own_curvature(curvatures) {
    for (auto* numbers : {&anchor, &gradient, &beta, &diagonal, &l1, &l2, &lower, &upper, &kept, &tried})
        numbers->resize(size);
    for (Index j = 0; j < size; ++j) {
        diagonal[j] = curvatures ? (*curvatures)(j) : 0;
        l1[j] = own[j].l1;
        l2[j] = own[j].l2;
        lower[j] = own[j].lower;
        upper[j] = own[j].upper;
    }
}

void Separable::begin(double at) {
    lambda = at;
    std::fill(kept.begin(), kept.end(), 0.0);
}

template <class V>
INLINED V Separable::minimum(Index j, V curvature, V slope) const {
    const V zero{};
    const auto of = [=](const std::vector<double>& numbers) { return at(zero, numbers.data() + j); };
    const V pull = curvature * of(anchor) - slope;
    const V kink = of(l1) * lambda, bend = curvature + of(l2) * lambda;
    const V shrunk = (greater(pull - kink, zero) + lesser(pull + kink, zero)) / bend;
    return if_less(zero, bend, lesser(greater(shrunk, of(lower)), of(upper)), of(anchor));
}

template <class V>
INLINED V Separable::minimum_after(V v, Index j, double share) const {
    return minimum(j, at(v, &diagonal[j]), at(v, &gradient[j]) + at(v, &kept[j]) + at(v, &tried[j]) * share);
}

// B is read once, a tile at a time. Without a `step`, the last one stands.
KERNEL void Separable::settle(const double* step, double share, double* pull) {
    const Index width = std::max<Index>(tile_entries / (n_unknowns + 1) / lanes, 8) * lanes;
    std::vector<double> moves(width);
    std::fill_n(pull, n_unknowns, 0.0);
    for (Index first = 0; first < size; first += width) {
        const Index count = std::min(width, size - first);
        if (step) std::fill_n(&tried[first], count, 0.0);
        for (Index k = 0; k < n_unknowns && step; ++k)
            if (step[k] != 0) add_scaled(&tried[first], &border(k, first), step[k], count);
        for_each_vector(count, [&](auto v, Index j) {
            const auto value = minimum_after(v, first + j, share);
            write(&beta[first + j], value);
            write(&moves[j], value - at(v, &anchor[first + j]));
        });
        for (Index k = 0; k < n_unknowns; ++k) pull[k] += dot(&border(k, first), moves.data(), count);
    }
}

void Separable::try_step(const double* step, double* pull) { settle(step, 1, pull); }

void Separable::shorten(double share, double* pull) {
    for (double& slope : tried) slope *= share;
    settle(nullptr, 1, pull);
}

KERNEL double Separable::pull_along(double share) const {
    Pack sum{};
    const auto term = [&](auto v, Index j) {
        return at(v, &tried[j]) * (minimum_after(v, j, share) - at(v, &anchor[j]));
    };
    Index j = 0;
    for (; j + lanes <= size; j += lanes) sum += term(Pack{}, j);
    double rest = 0;
    for (; j < size; ++j) rest += term(0.0, j);
    return total(sum) + rest;
}

void Separable::keep_step() { add_scaled(kept.data(), tried.data(), 1, size); }

KERNEL void Separable::follow(const Vector& usual_gradient, const Vector& rate) {
    for_each_vector(size, [&](auto v, Index j) {
        using V = decltype(v);
        const V own = at(v, &diagonal[j]), slope = at(v, &gradient[j]);
        const V growth = at(v, &rate(j)) * (slope - at(v, &usual_gradient(j))) / own;
        const V scale = if_less(v, own, lesser(greater(growth + 1, V(1 / most_rescaling)), V(most_rescaling)), V(1));
        const V curvature = own * scale, pushed = scale * at(v, &kept[j]);
        const V straight = minimum(j, curvature, slope + pushed);
        // Curvature that grows with the gradient makes that exponential. This is Pade's log(1 + x) / x - 1.
        const V move = straight - at(v, &anchor[j]) + pushed / curvature;
        const V x = lesser(greater(at(v, &rate(j)) * move, V(1 / most_rescaling - 1)), V(most_rescaling - 1));
        const V loss_share = curvature / multiply_add(at(v, &l2[j]), lambda, curvature);
        const V bent = straight - move * loss_share * x * 3 / multiply_add(x, 4.0, V(6));
        const V within = lesser(greater(bent, at(v, &lower[j])), at(v, &upper[j]));
        const V is_free = lesser(lesser(straight - at(v, &lower[j]), at(v, &upper[j]) - straight), own);
        write(&beta[j], if_less(v, lesser(is_free, straight * bent), within, straight));
    });
}

// Adds the coefficients that are now counted, and takes away those that no longer are.
KERNEL void Separable::add_outer(const std::vector<Index>& which) {
    constexpr int rows = 4;
    const Index r = n_unknowns, padded = (r + rows - 1) / rows * rows;
    const Scratch plain(padded * panel_height), weighted(padded * panel_height);
    for (size_t first = 0; first < which.size(); first += panel_height) {
        const Index count = std::min<Index>(panel_height, which.size() - first), *own = &which[first];
        const Index used = (count + lanes - 1) / lanes * lanes;
        double weights[panel_height] = {};
        for (Index c = 0; c < count; ++c)
            weights[c] = (counted[own[c]] ? 1 : -1) / (diagonal[own[c]] + response_lambda * l2[own[c]]);
        for (Index k = 0; k < r; ++k) {
            double* row = plain.data + k * panel_height;
            for (Index c = 0; c < count; ++c) row[c] = border(k, own[c]);
            for (Index c = 0; c < used; ++c) weighted.data[k * panel_height + c] = row[c] * weights[c];
        }
        for (Index a = 0; a < r; a += rows) {
            for (Index b = 0; b <= a; b += rows) {
                Pack sums[rows][rows] = {};
                for (Index c = 0; c < used; c += lanes) UNROLLED for (int i = 0; i < rows; ++i) {
                        const Pack left = at(Pack{}, weighted.data + (a + i) * panel_height + c);
                        UNROLLED for (int k = 0; k < rows; ++k) {
                            sums[i][k] =
                                multiply_add(left, at(Pack{}, plain.data + (b + k) * panel_height + c), sums[i][k]);
                        }
                    }
                UNROLLED for (int i = 0; i < rows; ++i) {
                    UNROLLED for (int k = 0; k < rows; ++k) {
                        if (a + i < r && b + k <= a + i) outer[(a + i) * r + b + k] += total(sums[i][k]);
                    }
                }
            }
        }
    }
    for (Index a = 0; a < r; ++a)
        for (Index b = 0; b < a; ++b) outer[b * r + a] = outer[a * r + b];
}

// Only coefficients that have come or gone are visited, unless lambda has changed their weights out of proportion.
const std::vector<double>& Separable::response() {
    if (outer.empty() || (ridged && own_curvature && response_lambda != lambda)) {
        outer.assign(n_unknowns * n_unknowns, 0.0);
        counted.assign(size, false);
        response_lambda = lambda;
    }
    std::vector<Index> changed;
    for (Index j = 0; j < size; ++j) {
        // As numbers, since branches here could not be predicted.
        const int unheld = int{beta[j] != 0} | int{lambda * l1[j] == 0}, curved = diagonal[j] + lambda * l2[j] > 0;
        const bool free = unheld & curved & int{beta[j] > lower[j]} & int{beta[j] < upper[j]};
        if (free == static_cast<bool>(counted[j])) continue;
        counted[j] = free;
        changed.push_back(j);
    }
    add_outer(changed);
    if (own_curvature) return outer;
    rescaled = outer;
    for (double& entry : rescaled) entry *= response_lambda / lambda;
    return rescaled;
}

Largest<double> Separable::largest() const {
    Largest<double> found;
    for (Index j = 0; j < size && ridged; ++j)
        if (l2[j] > 0) found.include(l2[j], beta[j]);
    return found;
}

Arrow::Arrow(const Terms& terms, const Indices& of_levels, const Indices& of_others, const Vector& diagonal,
             const Table& border, const Table& square, const Vector& shifts, const LevelTrend& level_trend)
    : level_places(of_levels),
      other_places(of_others),
      shift(shifts),
      trend(level_trend),
      corner(square),
      level_terms(terms.take(of_levels)),
      other_terms(terms.take(of_others)),
      levels(border, &diagonal, level_terms) {}

// Proximal Newton steps on the other coefficients, from `beta`.
void Arrow::solve(double lambda, double tolerance, const std::vector<double>& anchor,
                  const std::vector<double>& gradient, std::vector<double>& beta, Pulse& pulse) {
    const Index r = levels.n_unknowns;
    std::vector<double> own = gradient, pull(r), slopes(r), step(r), bent(r), target, schur(r * r);
    const auto take = [&](double share) {
        add_scaled(own.data(), bent.data(), share, r);
        levels.keep_step();
    };
    const auto try_step = [&] {
        for (Index k = 0; k < r; ++k) bent[k] = dot(&corner(k, 0), step.data(), r);
        levels.try_step(step.data(), pull.data());
    };
    levels.begin(lambda);
    for (Index k = 0; k < r; ++k) step[k] = beta[k] - anchor[k];
    try_step();
    take(1);

    for (int steps = 0; steps < most_steps; ++steps) {
        pulse(4.0 * r * levels.size);
        Largest<double> largest = levels.largest();
        for (Index k = 0; k < r; ++k)
            if (other_terms[k].penalized()) largest.include(other_terms[k].l2, beta[k]);
        bool settled = true;
        for (Index k = 0; k < r; ++k) {
            const Term& term = other_terms[k];
            slopes[k] = own[k] + pull[k];
            const double allowed = 2 * inner_share * tolerance * term.divisor(lambda, largest);
            settled = settled && std::abs(term.descent(lambda, beta[k], slopes[k])) <= allowed;
        }
        if (settled) return;

        const std::vector<double>& response = levels.response();
        for (Index k = 0; k < r * r; ++k) schur[k] = corner.data()[k] - response[k];
        for (Index k = 0; k < r; ++k) schur[k * r + k] = std::max(schur[k * r + k], 0.0) + damping * corner(k, k);
        target = minimize_small(schur, other_terms, lambda, inner_share * tolerance, beta, slopes, pulse);

        // By convexity the penalty stays under its chord, which the search follows in its place.
        double chord = 0;
        for (Index k = 0; k < r; ++k) {
            step[k] = target[k] - beta[k];
            chord += lambda * other_terms[k].change([&](Index) { return beta[k]; }, [&](Index) { return target[k]; });
        }
        const double at_start = dot(step.data(), slopes.data(), r) + chord;
        if (!(at_start < 0)) return;
        try_step();
        const double base = dot(step.data(), own.data(), r) + chord, bend = dot(step.data(), bent.data(), r);
        const double at_end = base + bend + dot(step.data(), pull.data(), r);
        if (at_end <= level_enough * -at_start) {
            beta = target;
            take(1);
            continue;
        }
        const double share = search(at_start, at_end, [&](double t) { return base + t * bend + levels.pull_along(t); });
        levels.shorten(share, pull.data());
        add_scaled(beta.data(), step.data(), share, r);
        take(share);
        if (share == 0) return;
    }
}

void Arrow::minimize(const Models& models, const TableOut& out, Checkpoint checkpoint) {
    Pulse pulse(std::move(checkpoint));
    const Index r = levels.n_unknowns;
    std::vector<double> anchor(r), gradient(r), beta(r);
    for (Index l = 0; l < models.n_points(); ++l) {
        for (Index k = 0; k < r; ++k) {
            const Term& term = other_terms[k];
            anchor[k] = models.anchors(other_places(k), l);
            gradient[k] = models.gradients(other_places(k), l);
            const bool crossed = term.l1 > 0 && !(anchor[k] * models.starts(other_places(k), l) > 0);
            beta[k] = crossed ? 0 : std::clamp(anchor[k], term.lower, term.upper);
        }
        for (Index j = 0; j < levels.size; ++j) {
            levels.anchor[j] = models.anchors(level_places(j), l);
            levels.gradient[j] = models.gradients(level_places(j), l) - shift(j) * gradient[0];
        }
        solve(models.lambdas(l), models.tolerances(l), anchor, gradient, beta, pulse);
        levels.follow(trend.gradient, trend.rate);
        for (Index j = 0; j < levels.size; ++j) {
            out(level_places(j), l) = levels.beta[j];
            beta[0] -= shift(j) * (levels.beta[j] - levels.anchor[j]);
        }
        for (Index k = 0; k < r; ++k) out(other_places(k), l) = beta[k];
    }
}

LowRank::LowRank(const Terms& own, const Table& columns)
    : terms(own), coefficients(columns, nullptr, terms), lengths(terms.size()) {
    for (Index k = 0; k < length(columns); ++k)
        for (Index j = 0; j < terms.size(); ++j) lengths[j] += columns(k, j) * columns(k, j);
    for (double& squares : lengths) squares = std::sqrt(squares);
}

// By Cauchy and Schwarz, an error of this length in z puts a slope off by at most that times its column's length.
bool LowRank::within(double lambda, double tolerance, double error) const {
    const Largest<double> largest = coefficients.largest();
    for (Index j = 0; j < terms.size(); ++j)
        if (!(error * lengths[j] <= tolerance * terms[j].divisor(lambda, largest))) return false;
    return true;
}

void LowRank::minimize(const Models& models, const TableOut& out, Checkpoint checkpoint) {
    Pulse pulse(std::move(checkpoint));
    const Index r = coefficients.n_unknowns;
    Cholesky cholesky;
    Team alone;
    for (Index l = 0; l < models.n_points(); ++l) {
        const double lambda = models.lambdas(l);
        for (Index j = 0; j < terms.size(); ++j) {
            coefficients.anchor[j] = models.anchors(j, l);
            coefficients.gradient[j] = models.gradients(j, l);
        }
        std::vector<double> z(r), pull(r), step(r + Cholesky::block);
        coefficients.begin(lambda);
        coefficients.try_step(z.data(), pull.data());
        for (int steps = 0; steps < most_steps; ++steps) {
            pulse(4.0 * r * terms.size());
            for (Index k = 0; k < r; ++k) step[k] = pull[k] - z[k];
            if (within(lambda, models.tolerances(l), std::sqrt(dot(step.data(), step.data(), r)))) break;
            const std::vector<double>& response = coefficients.response();
            if (!cholesky.factor(r, [&](Index a, Index b) { return response[a * r + b] + (a == b ? 1 : 0); })) break;
            cholesky.solve(step.data(), alone);

            const double base = dot(step.data(), z.data(), r), bend = dot(step.data(), step.data(), r);
            const double at_start = base - dot(step.data(), pull.data(), r);
            if (!(at_start < 0)) break;
            coefficients.try_step(step.data(), pull.data());
            const double at_end = base + bend - dot(step.data(), pull.data(), r);
            double share = 1;
            if (at_end > level_enough * -at_start) {
                share =
                    search(at_start, at_end, [&](double t) { return base + t * bend - coefficients.pull_along(t); });
                coefficients.shorten(share, pull.data());
            }
            coefficients.keep_step();
            add_scaled(z.data(), step.data(), share, r);
            if (share == 0) break;
        }
        for (Index j = 0; j < terms.size(); ++j) out(j, l) = coefficients.beta[j];
    }
}
