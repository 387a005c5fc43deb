// Take Newton's step on the present signs, stop at the first coefficient to reach zero or a limit, drop it or add
// violators, and repeat.
#include "quadratic/active_set.hpp"

#include <numeric>
#include <stdexcept>

#include "quadratic/row_products.hpp"

namespace {

constexpr Index most_steps = 200, most_steps_each = 20;  // for a point, and for each coefficient: only cycles get there
constexpr Index size_per_solve = 16;  // factoring a free set of this size costs one solve, and so on in proportion
// A factorization of more than `lasting_size` has to last, so it is made for a lambda further down the path.
constexpr Index lasting_size = 60;
constexpr double lasting_shift = 0.85;
// Stopping at each of many crossings costs a solve apiece, so a large set takes a few steps that clip them all. Only
// a few, since such a step may raise the objective; and none along a flat direction, where it overshoots hugely.
constexpr Index clipping_size = 30, most_clips = 8;
constexpr double most_overshoot = 1e3;
// Correlated violators stand in for one another, so offering more than these would mostly add work.
constexpr Index least_offered = 6, free_per_offered = 8;
constexpr double tie = 1e-6;   // violations that differ by less than this share are offered together
constexpr double near = 0.15;  // of its threshold: a held coefficient with less slack is watched between full checks
// A coefficient is zero if that would move its slope by less than this share of the tolerance, or of the default one.
constexpr double negligible = 1e-5, default_tolerance = 1e-4;

// One call's work. A coefficient is free, and in the factorization, or else held: at zero, at a limit, or because it
// depends on the free ones.
class Search {
    ActiveSet& set;
    std::vector<int>& free;
    std::vector<double>& root_diagonal;
    const Strided& hessian;
    const Terms& terms;
    const Indices& rank;
    Pulse& pulse;
    Team& team;
    const Index m;
    double lambda = 0, tolerance = 0;
    Index clips_left = 0;
    Largest<double> largest;
    // A free coefficient's `residual` is minus the objective's slope, and is always current. A held one's `gradient`
    // dates from before the coefficients `moved`, by at most `drift` in the Hessian's norm.
    std::vector<double> residual, gradient, moved, current;
    double drift = 0;
    std::vector<double> sign, lowest, highest;  // of a free coefficient, and where it must stop
    std::vector<double> step;
    std::vector<char> is_free;
    std::vector<int> rows, violators;
    Cholesky::Offer offered;

public:
    std::vector<double> beta;

    Search(ActiveSet& state, const Strided& h, const Terms& penalty, const Indices& order, Pulse& beat, Team& threads)
        : set(state),
          free(state.free),
          root_diagonal(state.root_diagonal),
          hessian(h),
          terms(penalty),
          rank(order),
          pulse(beat),
          team(threads),
          m(terms.size()) {
        for (auto* numbers : {&residual, &gradient, &moved, &current, &sign, &lowest, &highest, &beta})
            numbers->resize(m);
        is_free.resize(m);
        for (int j : free) is_free[j] = true;
        for (Index j = root_diagonal.size(); j < m; ++j) root_diagonal.push_back(std::sqrt(std::abs(hessian(j, j))));
    }

    // Takes a point's model, and starts from its own start or from where the search stands.
    void take_model(const Models& models, Index point, bool stay) {
        for (Index j = 0; j < m; ++j) {
            if (!stay) beta[j] = models.starts(j, point);
            moved[j] = beta[j] - models.anchors(j, point);
            gradient[j] = models.gradients(j, point);
        }
        apply_moves_to_all();
    }

    // Keeps the model, for another lambda.
    void keep_model() { catch_up(); }

    void solve(double at, double within) {
        lambda = at;
        tolerance = within;
        clips_left = most_clips;
        match_support();
        for (Index steps = 0; steps < most_steps + most_steps_each * m; ++steps) {
            pulse(10.0 * m * m);
            if (set.refinements > set.cholesky.size() / size_per_solve) refactor();
            if (newton_step() && !improvable()) break;
        }
        for (int j : free) {  // rounding must not leave a coefficient alive at its threshold
            const double slope = std::abs(beta[j]) * (root_diagonal[j] * root_diagonal[j] + lambda * terms[j].l2);
            const double kink = lambda * terms[j].l1;
            if (slope < negligible * default_tolerance * kink && slope < negligible * allowed(j)) beta[j] = 0;
        }
    }

private:
    double allowed(int j) const { return tolerance * terms[j].divisor(lambda, largest); }
    double penalty_slope(int j) const { return lambda * (terms[j].l1 * sign[j] + terms[j].l2 * beta[j]); }
    bool kinked(int j) const { return lambda * terms[j].l1 > 0; }
    bool can_move(int j) const { return beta[j] != 0 && beta[j] > terms[j].lower && beta[j] < terms[j].upper; }
    double stop(int j, double direction) const { return direction > 0 ? highest[j] : lowest[j]; }

    void set_sign(int j, double direction) {
        sign[j] = direction > 0 ? 1 : -1;
        lowest[j] = kinked(j) && direction > 0 ? 0 : terms[j].lower;
        highest[j] = kinked(j) && !(direction > 0) ? 0 : terms[j].upper;
    }

    template <class Wanted>
    void list_rows(Wanted wanted) {
        rows.resize(m);
        size_t count = 0;
        for (int j = 0; j < m; ++j) {
            rows[count] = j;
            count += wanted(j);  // a branch here could not be predicted
        }
        rows.resize(count);
    }

    void apply_moves_to_all() {
        list_rows([&](int j) { return moved[j] != 0; });
        add_rows(hessian, rows, moved.data(), gradient.data(), team);
        std::fill(moved.begin(), moved.end(), 0.0);
        drift = 0;
    }

    // Brings every gradient up to date, by whichever of rows and columns is less work.
    void catch_up() {
        if (drift > 0 && 2 * static_cast<Index>(free.size()) <= m) {
            apply_moves_to_all();
        } else if (drift > 0) {
            list_rows([&](int j) { return !is_free[j]; });
            multiply_rows(hessian, rows, moved.data(), gradient.data(), gradient.data(), team);
            std::fill(moved.begin(), moved.end(), 0.0);
            drift = 0;
        }
        for (int j : free) gradient[j] = -residual[j] - penalty_slope(j);
    }

    // Drops the free coefficients at the positions for which leaves(position) is true.
    template <class Leaves>
    void drop(Leaves leaves) {
        std::vector<int> positions;
        for (int i = 0; i < set.cholesky.size(); ++i) {
            if (!leaves(i)) continue;
            positions.push_back(i);
            is_free[free[i]] = false;
        }
        if (positions.empty()) return;
        free.erase(std::remove_if(free.begin(), free.end(), [&](int j) { return !is_free[j]; }), free.end());
        set.cholesky.remove(positions, team);
    }

    // Frees those that are independent of the free ones and of each other, trying them in this order.
    void offer(const std::vector<int>& candidates, bool force = false) {
        const Index count = static_cast<Index>(candidates.size());
        const auto is_unpenalized = [&](int j) { return lambda == 0 || !terms[j].penalized(); };
        Cholesky::Taking taking = force ? Cholesky::Taking::all : Cholesky::Taking::independent;
        if (!force && std::all_of(candidates.begin(), candidates.end(), is_unpenalized))
            taking = Cholesky::Taking::well_conditioned;
        if (free.empty()) set.shift = count > lasting_size ? lasting_shift * lambda : lambda;
        for (Index first = 0; first < count; first += Cholesky::most_offered) {
            const int* batch = &candidates[first];
            const Index k = std::min(Cholesky::most_offered, count - first), a = set.cholesky.size();
            pulse(1.0 * k * a * a);
            offered.reset(k, a);
            for (Index c = 0; c < k; ++c) {
                const double* row = &hessian(batch[c], 0);
                for (Index i = 0; i < a; ++i) offered.border(i, c) = row[free[i]];
                for (Index later = c; later < k; ++later) offered.corner(c, later) = row[batch[later]];
                offered.corner(c, c) += set.shift * terms[batch[c]].l2;
            }
            for (int c : set.cholesky.append(offered, taking, team)) {
                free.push_back(batch[c]);
                is_free[batch[c]] = true;
            }
        }
    }

    void sort_by_rank(std::vector<int>& some) const {
        std::sort(some.begin(), some.end(), [&](int a, int b) { return rank(a) < rank(b); });
    }

    void forget_factorization() {
        free.clear();
        std::fill(is_free.begin(), is_free.end(), false);
        set.cholesky.clear();
        set.refinements = 0;
    }

    // Dropping a variable costs least near the end of the factorization, so those far from zero go first. But if some
    // depend on others, rank must decide which are taken.
    void factor(std::vector<int> some) {
        std::vector<double>& safety = current;
        for (int j : some) safety[j] = kinked(j) ? std::abs(beta[j]) * root_diagonal[j] : INFINITY;
        forget_factorization();
        std::sort(some.begin(), some.end(), [&](int a, int b) { return safety[a] > safety[b]; });
        offer(some);
        if (free.size() == some.size()) return;
        forget_factorization();
        sort_by_rank(some);
        offer(some);
    }

    void refactor() {
        catch_up();
        factor(free);
    }

    // Frees the coefficients that can move, and holds the others. One that depends on the free ones is set to zero.
    void match_support() {
        drop([&](int i) { return !can_move(free[i]); });
        std::vector<int> missing;
        for (int j = 0; j < m; ++j)
            if (!is_free[j] && can_move(j)) missing.push_back(j);
        sort_by_rank(missing);
        if (free.empty())
            factor(missing);
        else
            offer(missing);
        bool zeroed = false;
        for (int j : missing) {
            if (is_free[j] || !kinked(j)) continue;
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

    // Returns whether the step went its whole length.
    bool newton_step() {
        const int a = static_cast<int>(free.size());
        step.assign(set.cholesky.padded_size(), 0.0);
        for (int i = 0; i < a; ++i) step[i] = residual[free[i]];
        set.cholesky.solve(step.data(), team);

        // With a stale shift the step is only a direction, along which `length` is best.
        const double stale = terms.ridged ? set.shift - lambda : 0;
        double gain = 0, excess = 0;
        for (int i = 0; i < a; ++i) gain += residual[free[i]] * step[i];
        for (int i = 0; i < a && stale != 0; ++i) excess += stale * terms[free[i]].l2 * step[i] * step[i];
        const double best = excess != 0 && gain > excess ? gain / (gain - excess) : 1;

        double reach = best, overshoot = 0;
        int blocker = -1;
        for (int i = 0; i < a; ++i) {
            const int j = free[i];
            const double target = beta[j] + best * step[i];
            if ((target > lowest[j] && target < highest[j]) || step[i] == 0) continue;
            const double room = (stop(j, step[i]) - beta[j]) / step[i];
            overshoot += std::pow(root_diagonal[j] * (best - room) * step[i], 2);
            if (room <= reach) {
                reach = room;
                blocker = i;
            }
        }
        if (blocker >= 0 && reach <= 0) {  // newcomers that head the wrong way leave together
            drop([&](int i) { return step[i] != 0 && (stop(free[i], step[i]) - beta[free[i]]) / step[i] <= 0; });
            return false;
        }
        const bool clips = blocker >= 0 && a > clipping_size && overshoot < most_overshoot * gain && clips_left > 0;
        if (clips) --clips_left;
        const double length = clips ? best : reach;
        drift += length * std::sqrt(std::abs(gain - excess));
        for (int i = 0; i < a; ++i) {
            const int j = free[i];
            beta[j] += length * step[i];
            moved[j] += length * step[i];
            residual[j] *= 1 - length;
            if (stale != 0) residual[j] += length * stale * terms[j].l2 * step[i];
        }
        if (blocker < 0) return true;
        drop([&](int i) {
            const int j = free[i];
            if (i != blocker && (step[i] == 0 || (stop(j, step[i]) - beta[j]) * step[i] > 0)) return false;
            const double back = stop(j, step[i]) - beta[j];
            beta[j] = stop(j, step[i]);
            moved[j] += back;
            drift += std::abs(back) * root_diagonal[j];
            const double* row = &hessian(j, 0);
            for (int k : free) residual[k] -= row[k] * back;
            return true;
        });
        return false;
    }

    // Lists the held coefficients that violate their conditions, among those whose slack was at most `share` of their
    // threshold. By Cauchy and Schwarz, no gradient has changed by more than its root diagonal times the drift.
    // Returns whether that covers all that could violate.
    bool find_violators(double share) {
        Index unwatched = 0;
        list_rows([&](int j) {
            const double kink = lambda * terms[j].l1, slack = beta[j] == 0 ? kink - std::abs(gradient[j]) : 0;
            // As numbers, since branches here could not be predicted.
            const int held = !is_free[j], reached = slack <= root_diagonal[j] * drift, watched = slack <= share * kink;
            unwatched += held * reached * (1 - watched);
            return held * reached * watched;
        });
        const Index n_free = static_cast<Index>(free.size());
        if (drift > 0 && 2 * static_cast<Index>(rows.size()) > std::min(n_free, m - n_free)) {
            catch_up();
            return find_violators(1);
        }
        if (drift > 0) multiply_rows(hessian, rows, moved.data(), gradient.data(), current.data(), team);
        violators.clear();
        for (int j : rows) {
            residual[j] = terms[j].descent(lambda, beta[j], drift > 0 ? current[j] : gradient[j]);
            const bool curved = root_diagonal[j] > 0 || lambda * terms[j].l2 > 0;
            if (curved && std::abs(residual[j]) > allowed(j)) violators.push_back(j);
        }
        return !unwatched;
    }

    // Frees the worst violators. Returns whether there is more to do.
    bool improvable() {
        bool unsettled = false;
        if (terms.ridged) {
            largest = {};
            for (Index j = 0; j < m; ++j)
                if (terms[j].penalized()) largest.include(terms[j].l2, beta[j]);
        }
        for (int j : free) unsettled = unsettled || (residual[j] != 0 && std::abs(residual[j]) > allowed(j));
        const bool complete = find_violators(near);
        if (violators.empty() && !complete && !unsettled) find_violators(1);
        if (violators.empty() && unsettled && set.shift != lambda) ++set.refinements;
        if (violators.empty()) return unsettled;

        keep_most_urgent(std::max<size_t>(least_offered, free.size() / free_per_offered));
        for (int j : violators) set_sign(j, beta[j] != 0 ? beta[j] : residual[j]);
        sort_by_rank(violators);
        const size_t before = free.size();
        offer(violators);
        if (free.size() > before || unsettled) return true;
        // All depend on the free ones. Forced in, one sends the step along the null direction until it displaces
        // another.
        offer({violators.front()}, true);
        return free.size() > before;
    }

    void keep_most_urgent(size_t most) {
        if (violators.size() <= most) return;
        const auto urgency = [&](int j) { return kinked(j) ? std::abs(residual[j]) / terms[j].l1 : INFINITY; };
        const auto last = violators.begin() + most - 1;
        std::nth_element(violators.begin(), last, violators.end(),
                         [&](int a, int b) { return urgency(a) > urgency(b); });
        const double least = urgency(*last) * (1 - tie);
        violators.erase(std::remove_if(last, violators.end(), [&](int j) { return urgency(j) < least; }),
                        violators.end());
    }
};

bool same_model(const Models& models, Index a, Index b) {
    for (Index j = 0; j < length(models.anchors); ++j)
        if (models.anchors(j, a) != models.anchors(j, b) || models.gradients(j, a) != models.gradients(j, b))
            return false;
    return true;
}

}  // namespace

void ActiveSet::minimize(const Strided& hessian, const Terms& terms, const Indices& rank, const Models& models,
                         const TableOut& out, Pulse& pulse, Index threads) {
    if (length(hessian) > 1 && hessian.stride(1) != 1)
        throw std::invalid_argument("the Hessian's rows must be contiguous");
    Team team(threads);
    Search search(*this, hessian, terms, rank, pulse, team);
    for (Index l = 0; l < models.n_points(); ++l) {
        const bool stay = l > 0 && l >= models.n_open;
        if (stay && same_model(models, l, l - 1))
            search.keep_model();
        else
            search.take_model(models, l, stay);
        search.solve(models.lambdas(l), models.tolerances(l));
        for (Index j = 0; j < length(out); ++j) out(j, l) = search.beta[j];
    }
}

std::vector<double> minimize_small(const std::vector<double>& hessian, const Terms& terms, double lambda,
                                   double tolerance, const std::vector<double>& beta,
                                   const std::vector<double>& gradient, Pulse& pulse) {
    const Index m = terms.size();
    const auto number = [](const double& x) { return Vector{&x, {1}, {1}, {}}; };
    const auto column = [=](const std::vector<double>& x) { return Table{x.data(), {m, 1}, {1, 1}, {}}; };
    std::vector<Index> rank(m);
    std::iota(rank.begin(), rank.end(), 0);
    std::vector<double> minimum(m);
    const Models model{number(lambda), number(tolerance), column(beta), column(gradient), column(beta), 1};
    ActiveSet().minimize({hessian.data(), {m, m}, {m, 1}, {}}, terms, {rank.data(), {m}, {1}, {}}, model,
                         {minimum.data(), {m, 1}, {1, 1}, {}}, pulse, 1);
    return minimum;
}
