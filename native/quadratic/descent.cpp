// The penalized quadratic by block coordinate descent, sped up by Anderson's mixing or by banded Newton steps.
#include "quadratic/descent.hpp"

#include <deque>
#include <random>

namespace {

struct Group {
    Index first, size;
    double asleep_until = 0;  // a group far below its threshold is passed over until the drift reaches this
};

struct Iterate {
    std::vector<double> beta, state;
};

template <class H>
class Descent {
    using Cursor = typename H::Cursor;
    static constexpr size_t depth = 8;
    const H& h;
    const Terms terms;
    const double lambda, tolerance, *anchor, *gradient;
    const Index m;
    std::vector<Group> groups;
    double largest = 0, worst_before = INFINITY;
    double drift = 0;  // the sweeps' worst violations so far, added up: a measure of how far any slope has moved
    std::vector<double> slopes, turned, before;
    bool exact = false;           // whether Newton's step has just settled the others
    std::deque<Iterate> results;  // of the latest sweeps
    std::deque<std::vector<double>> steps, overlaps;

    // Overwrites the group's slopes with its coefficients' exact minimum, given all others.
    void minimize_group(Index j, Index count, double* z) {
        const Term& term = terms[j];
        const double kink = lambda * term.l1, ridge = lambda * term.l2, *beta = &now.beta[j], *bound = &h.bound[j];
        const double* axes = count > 1 && !h.axes[j].empty() ? h.axes[j].data() : nullptr;
        double* pull = axes ? turned.data() : z;
        for (Index k = 0; k < count; ++k) {
            double sum = axes ? 0 : bound[k] * beta[k] - z[k];
            for (Index c = 0; c < count && axes; ++c) sum += axes[k * count + c] * (bound[k] * beta[c] - z[c]);
            pull[k] = sum;
        }
        if (count > 1)
            shrink_group(pull, bound, count, kink, ridge, std::sqrt(dot(beta, beta, count)));
        else if (std::abs(*z) <= kink || !(*bound + ridge > 0))
            *z = 0;
        else
            *z = std::clamp((*z - std::copysign(kink, *z)) / (*bound + ridge), term.lower, term.upper);
        for (Index c = 0; c < count && axes; ++c) {
            double sum = 0;
            for (Index k = 0; k < count; ++k) sum += axes[k * count + c] * pull[k];
            z[c] = sum;
        }
    }

    // Updates the groups whose violation is above `least`, and returns the worst met. Both are shares of the tolerance.
    // If `least` is infinite it only looks, and stops at the first violator.
    double sweep(double least) {
        if (sweeps < 2 || least >= 1) largest = terms.largest(now.beta.data());
        double worst = 0, *z = slopes.data();
        Cursor cursor(h, now.state.data(), gradient);
        for (auto& [j, count, asleep_until] : groups) {
            if (asleep_until > drift) continue;
            const Term& term = terms[j];
            const double *beta = &now.beta[j], unit = 1 / (tolerance * term.divisor(lambda, largest));
            cursor.slopes(j, count, z);
            for (Index k = 0; k < count; ++k) z[k] += gradient[j + k];
            if (const double slack = all_zero(beta, count) ? lambda * term.l1 - term.pull(z, count) : 0; slack > 0) {
                asleep_until = drift + slack * unit / 2;
                continue;
            }
            const double share = unit * (count == 1 ? std::abs(term.descent(lambda, *beta, *z))
                                                    : term.group_descent(lambda, beta, z, count, 1));
            worst = std::max(worst, share);
            if (share > least) minimize_group(j, count, z), set(now, cursor, j, count, z);
            if (least == INFINITY && worst > 1) break;
        }
        drift += worst;
        return worst;
    }

    // Gives a group these coefficients, which are overwritten.
    void set(Iterate& x, Cursor& cursor, Index j, Index count, double* values) const {
        if (std::equal(values, values + count, &x.beta[j])) return;
        for (Index k = 0; k < count; ++k) values[k] -= std::exchange(x.beta[j + k], values[k]);
        cursor.moves(j, count, values);
    }

    void set_all(Iterate& x, const double* values) {
        Cursor cursor(h, x.state.data(), gradient);
        for (const Group& g : groups)
            if (!std::equal(values + g.first, values + g.first + g.size, &x.beta[g.first]))
                std::copy_n(values + g.first, g.size, slopes.data()), set(x, cursor, g.first, g.size, slopes.data());
    }

    double energy(const Iterate& x) {
        for (Index j = 0; j < m; ++j) turned[j] = x.beta[j] - anchor[j];
        return h.energy(turned.data(), x.state.data());
    }

    bool take_if_better(Iterate& trial) {
        double rise = energy(trial) - energy(now);
        for (const auto& [j, count, asleep_until] : groups) {
            if (asleep_until > drift) continue;
            const double *to = &trial.beta[j], *from = &now.beta[j];
            double squares = 0, old = 0, growth = 0;  // in differences, so that a tiny gain is not lost in rounding
            for (Index k = 0; k < count; ++k) {
                rise += gradient[j + k] * (to[k] - from[k]), growth += (to[k] - from[k]) * (to[k] + from[k]);
                squares += to[k] * to[k], old += from[k] * from[k];
            }
            if (growth != 0)
                rise += lambda * growth * (terms[j].l1 / (std::sqrt(squares) + std::sqrt(old)) + terms[j].l2 / 2);
        }
        if (rise < 0) std::swap(now, trial);
        return rise < 0;
    }

    // Records the last sweep, and returns the weights of the latest whose mixed step is shortest.
    std::vector<double> mixing_weights() {
        if (results.size() == depth) results.pop_front(), steps.pop_front(), overlaps.pop_front();
        for (Index j = 0; j < m; ++j) before[j] = (now.beta[j] - before[j]) * std::sqrt(h.bound[j]);
        results.push_back(now), steps.push_back(before), overlaps.emplace_back();
        for (const auto& step : steps) overlaps.back().push_back(dot(step.data(), before.data(), m));
        const size_t count = steps.size();
        double gram[depth][depth], total = 0;
        std::vector<double> mix(count, 1.0);
        for (size_t a = 0; a < count; ++a) {
            for (size_t b = 0; b <= a; ++b) gram[a][b] = gram[b][a] = overlaps[a].rbegin()[a - b];
            gram[a][a] *= 1 + 1e-10;
        }
        for (size_t a = 0; a < count; ++a)  // Gauss-Jordan needs no pivoting on a positive definite matrix
            for (size_t b = 0; b < count; ++b) {
                const double ratio = b == a ? 0 : gram[b][a] / gram[a][a];
                add_scaled(gram[b], gram[a], -ratio, b == a ? 0 : count), mix[b] -= ratio * mix[a];
            }
        for (size_t a = 0; a < count; ++a) total += mix[a] /= gram[a][a];
        for (double& weight : mix) weight /= total;
        return mix;
    }

    void extrapolate() {
        const std::vector<double> mix = mixing_weights();
        if (mix.size() < 2 || !std::isfinite(dot(mix.data(), mix.data(), mix.size()))) return;
        Iterate trial{std::vector<double>(m), std::vector<double>(h.state_size())};
        for (size_t a = 0; a < mix.size(); ++a) {
            add_scaled(trial.beta.data(), results[a].beta.data(), mix[a], m);
            add_scaled(trial.state.data(), results[a].state.data(), mix[a], h.state_size());
        }
        before = trial.beta;
        // What is zero stays so, and what would pass through zero stops there.
        for (const auto& [j, count, _] : groups) {
            double along = 0;
            for (Index k = j; k < j + count; ++k) along += now.beta[k] * (terms[j].l1 > 0 ? before[k] : now.beta[k]);
            for (Index k = j; k < j + count; ++k)
                before[k] = along > 0 ? std::clamp(before[k], terms[j].lower, terms[j].upper) : 0;
        }
        set_all(trial, before.data());
        take_if_better(trial);
    }

    // On columns that share a strong factor, any one order crawls, and a change of order now and then does not.
    void reorder() {
        std::shuffle(groups.begin(), groups.end(), std::minstd_rand(static_cast<unsigned>(sweeps)));
        results.clear(), steps.clear(), overlaps.clear();
    }

    bool newton_step() {
        if constexpr (std::is_same_v<H, MaybeBanded>)
            return h.band.exists() &&
                   h.band.improve(terms, lambda, now.beta.data(), gradient, now.state.data(), [&](const auto& beta) {
                       Iterate trial = now;
                       set_all(trial, beta.data());
                       return take_if_better(trial);
                   });
        return false;
    }

public:
    Iterate now;
    Index sweeps = 0;

    Descent(const H& hessian, const Table& table, double at, double within, const Vector& centre, const Vector& slope)
        : h(hessian),
          terms(table),
          lambda(at),
          tolerance(within),
          anchor(centre.data()),
          gradient(slope.data()),
          m(terms.size),
          slopes(m),
          turned(m),
          now{{anchor, anchor + m}, std::vector<double>(h.state_size())} {
        groups.reserve(m);
        for (Index j = 0; j < m; j += groups.back().size) groups.push_back({j, terms.group_size(j)});
    }

    void start_from(const double* beta) { set_all(now, beta), exact = newton_step(); }

    // One sweep and what follows from it. Returns whether the tolerance, or the limit of rounding, has been reached.
    bool advance() {
        before = now.beta;
        const double worst = sweep(exact ? 1 : 0.02);
        // Later updates of a sweep disturb earlier ones, so only a sweep that changes nothing can confirm.
        ++sweeps;
        if ((exact && worst <= 1) || (worst <= 1.2 && sweep(INFINITY) <= 1)) return true;
        if (worst < Cursor::precision * drift) return true;
        exact = newton_step();
        if (sweeps > 1 && !exact) extrapolate();
        if (sweeps % 12 == 2 && worst > 0.5 * std::exchange(worst_before, worst)) reorder();
        return false;
    }
};

#define DISPATCH_FOR(H)                                                                      \
    KERNEL void start(Descent<H>& descent, const double* beta) { descent.start_from(beta); } \
    KERNEL bool advance(Descent<H>& descent) { return descent.advance(); }
DISPATCH_FOR(Explicit)
DISPATCH_FOR(MaybeBanded)
DISPATCH_FOR(DenseColumns)

}  // namespace

template <class H>
Index descend(const H& h, const Table& table, double lambda, double tolerance, const Vector& anchor,
              const Vector& gradient, const VectorOut& beta, Index most_sweeps, Checkpoint checkpoint) {
    Pulse pulse(checkpoint);
    Descent<H> descent(h, table, lambda, tolerance, anchor, gradient);
    start(descent, beta.data());
    while (!advance(descent) && descent.sweeps < most_sweeps) pulse();
    std::copy(descent.now.beta.begin(), descent.now.beta.end(), beta.data());
    return descent.sweeps;
}

KERNEL void extend(DenseColumns& h, const Table& columns, const Table& table) { h.extend(columns, table); }

template Index descend(const Explicit&, const Table&, double, double, const Vector&, const Vector&, const VectorOut&,
                       Index, Checkpoint);
template Index descend(const MaybeBanded&, const Table&, double, double, const Vector&, const Vector&, const VectorOut&,
                       Index, Checkpoint);
template Index descend(const DenseColumns&, const Table&, double, double, const Vector&, const Vector&,
                       const VectorOut&, Index, Checkpoint);
