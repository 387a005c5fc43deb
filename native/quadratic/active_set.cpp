// The active-set method with Cholesky updates. See active_set.hpp.
#include "quadratic/active_set.hpp"

#include <numeric>
#include <stdexcept>
#include <vector>

#include "simd/loops.hpp"
#include "support/thread_pool.hpp"

// Adds factors[j] * row j to `to`, for each listed row j and on a range of its entries.
FLATTEN inline void add_rows(const StridedMatrix& matrix, const std::vector<int>& rows, Range entries,
                             const double* factors, double* to) {
    to += entries.first;
    constexpr int rows_at_once = 8;  // This saves loads and stores of `to`.
    for (size_t first = 0; first < rows.size(); first += rows_at_once)
        with_constant<rows_at_once>(rows.size() - first, [&](auto count) {
            const double* row[count.value];
            double scale[count.value];
            UNROLL for (int k = 0; k < count.value; ++k) {
                row[k] = &matrix(rows[first + k], entries.first);
                scale[k] = factors[rows[first + k]];
            }
            for_each_vector(entries.size, [&](auto v, Index i) {
                auto sum = load_as(v, to + i);
                UNROLL for (int k = 0; k < count.value; ++k) sum = multiply_add(load_as(v, row[k] + i), scale[k], sum);
                write(to + i, sum);
            });
        });
}

// Sets to[j] = from[j] + dot(row j, vector), for a part of the listed rows.
FLATTEN inline void multiply_rows(const StridedMatrix& matrix, const std::vector<int>& rows, Range part,
                                  const double* vector, const double* from, double* to) {
    constexpr int rows_at_once = 4;  // This saves loads of the vector.
    const Index n = length(matrix), whole = n / lanes * lanes;
    for (Index first = part.first; first < part.end(); first += rows_at_once)
        with_constant<rows_at_once>(part.end() - first, [&](auto count) {
            const double* row[count.value];
            Pack sums[count.value] = {};
            UNROLL for (int k = 0; k < count.value; ++k) row[k] = &matrix(rows[first + k], 0);
            for (Index i = 0; i < whole; i += lanes) {
                const Pack x = load_as(Pack{}, vector + i);
                UNROLL for (int k = 0; k < count.value; ++k) sums[k] =
                    multiply_add(load_as(Pack{}, row[k] + i), x, sums[k]);
            }
            UNROLL for (int k = 0; k < count.value; ++k) {
                const int j = rows[first + k];
                to[j] = from[j] + sum_lanes(sums[k]) + dot(row[k] + whole, vector + whole, n - whole);
            }
        });
}

// These overloads split the two products above among threads.
inline void add_rows(const StridedMatrix& matrix, const std::vector<int>& rows, const double* factors, double* to,
                     ThreadPool& threads) {
    threads.parallel_for({0, length(matrix)}, lanes, rows.size(),
                         [&](Range part) { add_rows(matrix, rows, part, factors, to); });
}

inline void multiply_rows(const StridedMatrix& matrix, const std::vector<int>& rows, const double* vector,
                          const double* from, double* to, ThreadPool& threads) {
    threads.parallel_for({0, static_cast<Index>(rows.size())}, 1, length(matrix),
                         [&](Range part) { multiply_rows(matrix, rows, part, vector, from, to); });
}

namespace {

// These limits on a point's steps are reached only by cycling.
constexpr Index max_steps = 200, max_steps_per_coefficient = 20;
constexpr Index size_per_solve = 16;  // Factoring a free set of k coefficients costs about k / size_per_solve solves.
// A factorization of more than `max_unshifted_size` coefficients must serve several lambdas, so its ridge term is taken
// at `shift_ratio` times the current one.
constexpr Index max_unshifted_size = 60;
constexpr double shift_ratio = 0.85;
// A breakpoint is a value, zero or a bound, at which a free coefficient must stop. Stopping at each of many costs a
// solve apiece, so a large free set takes a few projected steps that clip them all at once. It takes only a few, since
// such a step may raise the objective, and none along a flat direction, where it would overshoot hugely.
constexpr Index max_unclipped_size = 30, max_clips = 8;
constexpr double max_overshoot = 1e3;
// At most max(min_candidates, free coefficients / free_per_candidate) violators are tried at once. Correlated violators
// can replace one another, so more would mostly add work.
constexpr Index min_candidates = 6, free_per_candidate = 8;
// Between full checks, a held coefficient is checked only if its gradient is within this share of its threshold.
constexpr double watched_slack_share = 0.15;
// With a taper, violators compete to stay, so the worst enter nearly one at a time, as they would on a continuous path.
constexpr Index free_per_tapered_candidate = 16;
// A coefficient is rounded to zero if that changes its gradient by less than this share of both the tolerance and the
// default tolerance.
constexpr double zeroing_share = 1e-5, default_tolerance = 1e-4;

// The work of one call. A coefficient is either free, and in the factorization, or held fixed: at zero, at a bound, or
// because it is linearly dependent on the free ones.
class ActiveSetSearch {
    ActiveSetState& state;
    std::vector<int>& free;
    std::vector<double>& sqrt_diagonal;
    const StridedMatrix& hessian;
    const Penalty& penalty;
    const Indices& rank;
    InterruptCheck& check_interrupt;
    ThreadPool& threads;
    const Index m;
    double lambda = 0, tolerance = 0;
    Index clips_left = 0;
    MaxCoefficients<double> maxima;
    // For a free coefficient, `residual` is minus the objective's derivative, and is always current. For a held one,
    // `gradient` is updated lazily. It omits the moves in `moved`, whose length in the Hessian's norm is at most
    // `drift`. `current` is scratch space.
    std::vector<double> residual, gradient, moved, current;
    double drift = 0;
    std::vector<double> sign, lowest, highest;  // A free coefficient's sign, and the interval that it may move in.
    std::vector<double> step;
    std::vector<char> is_free;
    std::vector<int> rows, violators;
    Cholesky::Candidates pending_block;
    // The conjugate gradients of `tapered_step` keep these, in the order of `free`. `product` is the last step times
    // the factored matrix. Setting `last_rate` to 0 restarts them.
    std::vector<double> last_step, last_residual, product;
    double last_rate = 0;

public:
    std::vector<double> beta;

    ActiveSetSearch(ActiveSetState& state, const StridedMatrix& h, const Penalty& penalty, const Indices& order,
                    InterruptCheck& check_interrupt, ThreadPool& threads)
        : state(state),
          free(state.free),
          sqrt_diagonal(state.sqrt_diagonal),
          hessian(h),
          penalty(penalty),
          rank(order),
          check_interrupt(check_interrupt),
          threads(threads),
          m(penalty.size()) {
        for (auto* vector : {&residual, &gradient, &moved, &current, &sign, &lowest, &highest, &beta})
            vector->resize(m);
        is_free.resize(m);
        for (int j : free) is_free[j] = true;
        for (Index j = sqrt_diagonal.size(); j < m; ++j) sqrt_diagonal.push_back(std::sqrt(std::abs(hessian(j, j))));
    }

    // Loads a point's model. With `warm_start` the search goes on from its last solution, and otherwise from the
    // model's start.
    void take_model(const Models& models, Index point, bool warm_start) {
        for (Index j = 0; j < m; ++j) {
            if (!warm_start) beta[j] = models.starts(j, point);
            moved[j] = beta[j] - models.expansion_points(j, point);
            gradient[j] = models.gradients(j, point);
        }
        apply_moves_to_all();
    }

    // Keeps the last model, to solve it at another lambda.
    void keep_model() { update_gradients(); }

    void solve(double new_lambda, double new_tolerance) {
        lambda = new_lambda;
        tolerance = new_tolerance;
        clips_left = max_clips;
        match_support();
        for (Index steps = 0; steps < max_steps + max_steps_per_coefficient * m; ++steps) {
            check_interrupt(10.0 * m * m);
            if (state.refinements > state.cholesky.size() / size_per_solve) refactor();
            if ((penalty.taper ? tapered_step() : newton_step()) && !free_violators()) break;
        }
        for (int j : free) {  // Rounding must not leave a coefficient nonzero at its threshold.
            const double slope = std::abs(beta[j]) * (sqrt_diagonal[j] * sqrt_diagonal[j] + lambda * penalty[j].l2);
            const double threshold = lambda * penalty[j].l1;
            if (slope < zeroing_share * default_tolerance * threshold && slope < zeroing_share * allowed_violation(j))
                beta[j] = 0;
        }
    }

private:
    double allowed_violation(int j) const { return tolerance * penalty[j].violation_scale(lambda, maxima); }
    double slope_share(int j) const {
        return penalty.taper ? penalty.taper->share(std::abs(beta[j]), penalty[j].l1) : 1;
    }
    double penalty_slope(int j) const {
        return lambda * (penalty[j].l1 * slope_share(j) * sign[j] + penalty[j].l2 * beta[j]);
    }
    bool has_threshold(int j) const { return lambda * penalty[j].l1 > 0; }
    bool can_move(int j) const { return beta[j] != 0 && beta[j] > penalty[j].lower && beta[j] < penalty[j].upper; }
    double breakpoint(int j, double direction) const { return direction > 0 ? highest[j] : lowest[j]; }

    void set_sign(int j, double direction) {
        sign[j] = direction > 0 ? 1 : -1;
        lowest[j] = has_threshold(j) && direction > 0 ? 0 : penalty[j].lower;
        highest[j] = has_threshold(j) && !(direction > 0) ? 0 : penalty[j].upper;
    }

    template <class Wanted>
    void list_rows(Wanted wanted) {
        rows.resize(m);
        size_t count = 0;
        for (int j = 0; j < m; ++j) {
            rows[count] = j;
            count += wanted(j);  // A branch here would be unpredictable.
        }
        rows.resize(count);
    }

    void apply_moves_to_all() {
        list_rows([&](int j) { return moved[j] != 0; });
        add_rows(hessian, rows, moved.data(), gradient.data(), threads);
        std::fill(moved.begin(), moved.end(), 0.0);
        drift = 0;
    }

    // Brings every gradient up to date, by rows or by columns of the Hessian, whichever is less work.
    void update_gradients() {
        if (drift > 0 && 2 * static_cast<Index>(free.size()) <= m) {
            apply_moves_to_all();
        } else if (drift > 0) {
            list_rows([&](int j) { return !is_free[j]; });
            multiply_rows(hessian, rows, moved.data(), gradient.data(), gradient.data(), threads);
            std::fill(moved.begin(), moved.end(), 0.0);
            drift = 0;
        }
        for (int j : free) gradient[j] = -residual[j] - penalty_slope(j);
    }

    // Removes from the free set the coefficients whose positions in it satisfy should_drop(position).
    template <class ShouldDrop>
    void drop(ShouldDrop should_drop) {
        std::vector<int> positions;
        for (int i = 0; i < state.cholesky.size(); ++i) {
            if (!should_drop(i)) continue;
            positions.push_back(i);
            is_free[free[i]] = false;
        }
        if (positions.empty()) return;
        last_rate = 0;
        free.erase(std::remove_if(free.begin(), free.end(), [&](int j) { return !is_free[j]; }), free.end());
        state.cholesky.remove(positions, threads);
    }

    // Tries the candidates in order, and frees those that are linearly independent of the free ones.
    void try_to_free(const std::vector<int>& candidates, bool force = false) {
        const Index count = static_cast<Index>(candidates.size());
        last_rate = 0;
        const auto is_unpenalized = [&](int j) { return lambda == 0 || !penalty[j].is_penalized(); };
        Cholesky::Acceptance acceptance = force ? Cholesky::Acceptance::all : Cholesky::Acceptance::independent;
        if (!force && std::all_of(candidates.begin(), candidates.end(), is_unpenalized))
            acceptance = Cholesky::Acceptance::well_conditioned;
        if (free.empty()) state.shift = count > max_unshifted_size ? shift_ratio * lambda : lambda;
        for (Index first = 0; first < count; first += Cholesky::max_candidates) {
            const int* batch = &candidates[first];
            const Index k = std::min(Cholesky::max_candidates, count - first), n_free = state.cholesky.size();
            check_interrupt(1.0 * k * n_free * n_free);
            pending_block.reset(k, n_free);
            for (Index c = 0; c < k; ++c) {
                const double* row = &hessian(batch[c], 0);
                for (Index i = 0; i < n_free; ++i) pending_block.border(i, c) = row[free[i]];
                for (Index later = c; later < k; ++later) pending_block.corner(c, later) = row[batch[later]];
                const double ridge = state.shift * penalty[batch[c]].l2;
                pending_block.corner(c, c) += ridge;
                pending_block.variance(c) = sqrt_diagonal[batch[c]] * sqrt_diagonal[batch[c]] + ridge;
            }
            for (int c : state.cholesky.append(pending_block, acceptance, threads)) {
                free.push_back(batch[c]);
                is_free[batch[c]] = true;
            }
        }
    }

    void sort_by_rank(std::vector<int>& subset) const {
        std::sort(subset.begin(), subset.end(), [&](int a, int b) { return rank(a) < rank(b); });
    }

    void forget_factorization() {
        free.clear();
        std::fill(is_free.begin(), is_free.end(), false);
        state.cholesky.clear();
        state.refinements = 0;
    }

    // Factors from scratch. Dropping a variable is cheapest near the end of the factorization, so those far from zero
    // go first. But if some are dependent, `rank` must decide which are kept.
    void factor(std::vector<int> subset) {
        std::vector<double>& distance_from_zero = current;
        for (int j : subset) distance_from_zero[j] = has_threshold(j) ? std::abs(beta[j]) * sqrt_diagonal[j] : INFINITY;
        forget_factorization();
        std::sort(subset.begin(), subset.end(),
                  [&](int a, int b) { return distance_from_zero[a] > distance_from_zero[b]; });
        try_to_free(subset);
        if (free.size() == subset.size()) return;
        forget_factorization();
        sort_by_rank(subset);
        try_to_free(subset);
    }

    void refactor() {
        update_gradients();
        factor(free);
    }

    // Makes the free set match the coefficients that can move. One that depends on the free ones is set to zero.
    void match_support() {
        drop([&](int i) { return !can_move(free[i]); });
        std::vector<int> missing;
        for (int j = 0; j < m; ++j)
            if (!is_free[j] && can_move(j)) missing.push_back(j);
        sort_by_rank(missing);
        if (free.empty())
            factor(missing);
        else
            try_to_free(missing);
        bool zeroed = false;
        for (int j : missing) {
            if (is_free[j] || !has_threshold(j)) continue;
            moved[j] = -beta[j];
            beta[j] = 0;
            zeroed = true;
        }
        if (zeroed) apply_moves_to_all();
        for (int j : free) {
            set_sign(j, beta[j]);
            residual[j] = -gradient[j] - penalty_slope(j);
        }
    }

    double distance_to_breakpoint(int i) const {
        return step[i] == 0 ? INFINITY : (breakpoint(free[i], step[i]) - beta[free[i]]) / step[i];
    }

    // Drops the coefficients that the step would take past a breakpoint at once, such as new ones that head the wrong
    // way.
    void drop_blocked() {
        drop([&](int i) { return distance_to_breakpoint(i) <= 0; });
    }

    // Returns the first minimum along the step of a tapered objective, or `limit` if that comes sooner. The slope is
    // piecewise linear: the curvature is lower by a constant for each coefficient that lies within its taper.
    double first_minimum(double slope, double curvature, double limit) const {
        const auto [start, end] = *penalty.taper;
        const double concavity = lambda / (end - start);
        for (double length = 0; length < limit;) {
            double kink = limit, net_curvature = curvature;
            for (size_t i = 0; i < free.size(); ++i) {
                const int j = free[i];
                if (!has_threshold(j) || step[i] == 0) continue;
                const double rate = sign[j] * step[i], inverse = 1 / rate;
                const auto [enters, leaves] = std::minmax({(start * penalty[j].l1 - std::abs(beta[j])) * inverse,
                                                           (end * penalty[j].l1 - std::abs(beta[j])) * inverse});
                net_curvature -= enters <= length && length < leaves ? concavity * rate * rate : 0;
                kink = std::min(kink, enters > length ? enters : leaves > length ? leaves : limit);
            }
            if (net_curvature > 0 && slope + net_curvature * (kink - length) >= 0)
                return std::min(length - slope / net_curvature, kink);
            slope += net_curvature * (kink - length);
            length = kink;
        }
        return limit;
    }

    // Takes a step of nonlinear conjugate gradients (Polak and Ribiere, 1969) on a tapered objective. The factorization
    // leaves out the concave term, so the first direction is that of a reweighted lasso (Zou and Li, 2008). A step
    // never climbs over a ridge of the objective. Returns whether the free coefficients are stationary.
    bool tapered_step() {
        update_maxima();
        if (!has_unconverged()) return true;
        if (state.shift != lambda && penalty.has_ridge) ++state.refinements;
        const int n_free = static_cast<int>(free.size());
        step.assign(state.cholesky.padded_size(), 0.0);
        for (int i = 0; i < n_free; ++i) step[i] = residual[free[i]];
        state.cholesky.solve(step.data(), threads);

        for (auto* vector : {&last_step, &last_residual, &product}) vector->resize(n_free);
        double rate = 0, overlap = 0;
        for (int i = 0; i < n_free; ++i) {
            rate += residual[free[i]] * step[i];
            overlap += last_residual[i] * step[i];
        }
        const double momentum = last_rate > 0 ? std::max((rate - overlap) / last_rate, 0.0) : 0;
        const double shift_error = penalty.has_ridge ? state.shift - lambda : 0;
        double slope = 0, norm_squared = 0, curvature = 0, limit = INFINITY;
        for (int i = 0; i < n_free; ++i) {
            last_residual[i] = residual[free[i]];
            last_step[i] = step[i] += momentum * last_step[i];
            product[i] = last_residual[i] + momentum * product[i];
            slope -= last_residual[i] * step[i];
            norm_squared += product[i] * step[i];
            curvature += (product[i] - shift_error * penalty[free[i]].l2 * step[i]) * step[i];
            limit = std::min(distance_to_breakpoint(i), limit);
        }
        last_rate = rate;
        if (limit <= 0) {
            drop_blocked();
            return false;
        }
        const double length = first_minimum(slope, curvature, limit);
        if (!(length > 0 && length < INFINITY)) return true;  // Rounding has hidden the next step.

        drift += length * std::sqrt(std::abs(norm_squared));
        for (int i = 0; i < n_free; ++i) {
            const int j = free[i];
            const double before = beta[j], share_before = slope_share(j);
            beta[j] = distance_to_breakpoint(i) <= length ? breakpoint(j, step[i]) : before + length * step[i];
            moved[j] += beta[j] - before;
            residual[j] -= length * (product[i] - shift_error * penalty[j].l2 * step[i]) +
                           lambda * penalty[j].l1 * sign[j] * (slope_share(j) - share_before);
        }
        if (length == limit) drop_blocked();
        return false;
    }

    // Takes Newton's step on the free set, as far as the first breakpoint. Returns whether it was a full step.
    bool newton_step() {
        const int n_free = static_cast<int>(free.size());
        step.assign(state.cholesky.padded_size(), 0.0);
        for (int i = 0; i < n_free; ++i) step[i] = residual[free[i]];
        state.cholesky.solve(step.data(), threads);

        // If the factorization's shift is not this lambda, the step is only a direction, and `best_length` is the
        // length that an exact line search gives. Along the step, the slope is -descent_rate and the curvature is
        // descent_rate - excess.
        const double shift_error = penalty.has_ridge ? state.shift - lambda : 0;
        double descent_rate = 0, excess = 0;
        for (int i = 0; i < n_free; ++i) descent_rate += residual[free[i]] * step[i];
        for (int i = 0; i < n_free && shift_error != 0; ++i)
            excess += shift_error * penalty[free[i]].l2 * step[i] * step[i];
        const double best_length = excess != 0 && descent_rate > excess ? descent_rate / (descent_rate - excess) : 1;

        double step_length = best_length, overshoot = 0;
        int blocker = -1;
        for (int i = 0; i < n_free; ++i) {
            const int j = free[i];
            const double target = beta[j] + best_length * step[i];
            if ((target > lowest[j] && target < highest[j]) || step[i] == 0) continue;
            const double distance = distance_to_breakpoint(i);
            overshoot += std::pow(sqrt_diagonal[j] * (best_length - distance) * step[i], 2);
            if (distance <= step_length) {
                step_length = distance;
                blocker = i;
            }
        }
        if (blocker >= 0 && step_length <= 0) {
            drop_blocked();
            return false;
        }
        const bool clips =
            blocker >= 0 && n_free > max_unclipped_size && overshoot < max_overshoot * descent_rate && clips_left > 0;
        if (clips) --clips_left;
        const double length = clips ? best_length : step_length;
        drift += length * std::sqrt(std::abs(descent_rate - excess));
        for (int i = 0; i < n_free; ++i) {
            const int j = free[i];
            beta[j] += length * step[i];
            moved[j] += length * step[i];
            residual[j] *= 1 - length;
            if (shift_error != 0) residual[j] += length * shift_error * penalty[j].l2 * step[i];
        }
        if (blocker < 0) return true;
        drop([&](int i) {
            const int j = free[i];
            if (i != blocker && (step[i] == 0 || (breakpoint(j, step[i]) - beta[j]) * step[i] > 0)) return false;
            const double correction = breakpoint(j, step[i]) - beta[j];
            beta[j] = breakpoint(j, step[i]);
            moved[j] += correction;
            drift += std::abs(correction) * sqrt_diagonal[j];
            const double* row = &hessian(j, 0);
            for (int k : free) residual[k] -= row[k] * correction;
            return true;
        });
        return false;
    }

    // Lists the held coefficients that violate their KKT conditions, among those whose slack (threshold minus
    // |gradient|) was at most `slack_share` of their threshold. By the Cauchy-Schwarz inequality, gradient j has
    // changed by at most sqrt_diagonal[j] * drift. Returns whether every possible violator was checked.
    bool find_violators(double slack_share) {
        Index n_unchecked = 0;
        list_rows([&](int j) {
            const double threshold = lambda * penalty[j].l1,
                         slack = beta[j] == 0 ? threshold - std::abs(gradient[j]) : 0;
            // The flags are integers because branches here would be unpredictable.
            const int held = !is_free[j], may_violate = slack <= sqrt_diagonal[j] * drift,
                      watched = slack <= slack_share * threshold;
            n_unchecked += held * may_violate * (1 - watched);
            return held * may_violate * watched;
        });
        const Index n_free = static_cast<Index>(free.size());
        if (drift > 0 && 2 * static_cast<Index>(rows.size()) > std::min(n_free, m - n_free)) {
            update_gradients();
            return find_violators(1);
        }
        if (drift > 0) multiply_rows(hessian, rows, moved.data(), gradient.data(), current.data(), threads);
        violators.clear();
        for (int j : rows) {
            const double relief = std::copysign(lambda * penalty[j].l1 * (1 - slope_share(j)), beta[j]);
            residual[j] = penalty[j].signed_violation(lambda, beta[j], (drift > 0 ? current[j] : gradient[j]) - relief);
            const bool curved = sqrt_diagonal[j] > 0 || lambda * penalty[j].l2 > 0;
            if (curved && std::abs(residual[j]) > allowed_violation(j)) violators.push_back(j);
        }
        return !n_unchecked;
    }

    void update_maxima() {
        maxima = {};
        for (Index j = 0; j < m && penalty.has_ridge; ++j)
            if (penalty[j].is_penalized()) maxima.include(penalty[j].l2, beta[j]);
    }

    bool has_unconverged() const {
        return std::any_of(free.begin(), free.end(),
                           [&](int j) { return residual[j] != 0 && std::abs(residual[j]) > allowed_violation(j); });
    }

    // Frees the worst violators. Returns whether another step is needed.
    bool free_violators() {
        update_maxima();
        const bool unconverged = has_unconverged();
        const bool complete = find_violators(watched_slack_share);
        if (violators.empty() && !complete && !unconverged) find_violators(1);
        if (violators.empty() && unconverged && state.shift != lambda) ++state.refinements;
        if (violators.empty()) return unconverged;

        keep_worst_violators(penalty.taper ? 1 + free.size() / free_per_tapered_candidate
                                           : std::max<size_t>(min_candidates, free.size() / free_per_candidate));
        for (int j : violators) set_sign(j, beta[j] != 0 ? beta[j] : residual[j]);
        sort_by_rank(violators);
        const size_t before = free.size();
        try_to_free(violators);
        if (free.size() > before || unconverged) return true;
        // All violators depend on the free coefficients. Forcing one in sends the step along the null direction, until
        // it displaces another.
        try_to_free({violators.front()}, true);
        return free.size() > before;
    }

    void keep_worst_violators(size_t max_count) {
        if (violators.size() <= max_count) return;
        const auto severity = [&](int j) {
            return has_threshold(j) ? std::abs(residual[j]) / penalty[j].l1 : INFINITY;
        };
        const auto last = violators.begin() + max_count - 1;
        std::nth_element(violators.begin(), last, violators.end(),
                         [&](int a, int b) { return severity(a) > severity(b); });
        const double cutoff = severity(*last) * (1 - tie_tolerance);
        violators.erase(std::remove_if(last, violators.end(), [&](int j) { return severity(j) < cutoff; }),
                        violators.end());
    }
};

bool same_model(const Models& models, Index a, Index b) {
    for (Index j = 0; j < length(models.expansion_points); ++j)
        if (models.expansion_points(j, a) != models.expansion_points(j, b) ||
            models.gradients(j, a) != models.gradients(j, b))
            return false;
    return true;
}

}  // namespace

void ActiveSetState::minimize(const StridedMatrix& hessian, const Penalty& penalty, const Indices& rank,
                              const Models& models, const MatrixOut& out, InterruptCheck& check_interrupt,
                              Index n_threads) {
    if (length(hessian) > 1 && hessian.stride(1) != 1)
        throw std::invalid_argument("the Hessian's rows must be contiguous");
    ThreadPool threads(n_threads);
    ActiveSetSearch search(*this, hessian, penalty, rank, check_interrupt, threads);
    for (Index l = 0; l < models.n_points(); ++l) {
        const bool warm_start = l > 0 && l >= models.n_pending;
        if (warm_start && same_model(models, l, l - 1))
            search.keep_model();
        else
            search.take_model(models, l, warm_start);
        search.solve(models.lambdas(l), models.tolerances(l));
        for (Index j = 0; j < length(out); ++j) out(j, l) = search.beta[j];
    }
}

std::vector<double> minimize_once(const std::vector<double>& hessian, const Penalty& penalty, double lambda,
                                  double tolerance, const std::vector<double>& beta,
                                  const std::vector<double>& gradient, InterruptCheck& check_interrupt) {
    const Index m = penalty.size();
    const auto number = [](const double& x) { return Vector{&x, {1}, {1}, {}}; };
    const auto column = [=](const std::vector<double>& x) { return Matrix{x.data(), {m, 1}, {1, 1}, {}}; };
    std::vector<Index> rank(m);
    std::iota(rank.begin(), rank.end(), 0);
    std::vector<double> minimum(m);
    const Models model{number(lambda), number(tolerance), column(beta), column(gradient), column(beta), 1};
    ActiveSetState().minimize({hessian.data(), {m, m}, {m, 1}, {}}, penalty, {rank.data(), {m}, {1}, {}}, model,
                              {minimum.data(), {m, 1}, {1, 1}, {}}, check_interrupt, 1);
    return minimum;
}
