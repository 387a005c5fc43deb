// The penalized quadratic, solved exactly: take the Newton step on the present signs, stop at the first coefficient
// to reach zero or a limit, drop it or add violators, and repeat.
#include "quadratic/active_set.hpp"

#include <stdexcept>

#include "quadratic/penalty.hpp"

namespace {

// gradient += H moved, on the rows in `wanted`, by whichever of rows and columns is less work.
KERNEL void apply_moves(const double* hessian, Index stride, const std::vector<double>& moved,
                        const std::vector<int>& wanted, double* gradient) {
    const Index m = moved.size(), moves = m - std::count(moved.begin(), moved.end(), 0.0);
    if (moves < static_cast<Index>(wanted.size())) {
        for (Index j = 0; j < m; ++j)
            if (moved[j] != 0) add_scaled(gradient, hessian + j * stride, moved[j], m);
    } else {
        for (Index j : wanted) gradient[j] += dot(hessian + j * stride, moved.data(), m);
    }
}

class Walk {
    ActiveSet& set;
    std::vector<int>& members;
    const Terms terms;
    const double* hessian;
    const Index stride, m, *priority;
    Pulse& pulse;
    bool ridged = false;
    int clips_left = 0;
    double lambda = 0, tolerance = 0, largest = 0;
    // For members, `residual` is the truth and `gradient` lags behind by `moved`.
    std::vector<double> gradient, moved, residual, sign, step, border, corner;
    std::vector<char> is_member;
    std::vector<int> wanted;

public:
    std::vector<double> beta;

    Walk(ActiveSet& state, const Strided& h, const Table& table, const Indices& order, Pulse& beat)
        : set(state),
          members(state.members),
          terms(table),
          hessian(h.data()),
          stride(h.stride(0)),
          m(terms.size),
          priority(order.data()),
          pulse(beat),
          gradient(m),
          moved(m),
          residual(m),
          sign(m),
          is_member(m),
          beta(m) {
        for (int j : members) is_member[j] = true;
        for (Index j = 0; j < m; ++j) ridged = ridged || terms[j].l2 > 0;
    }

    // Takes the model whose gradient at `anchor` is given, and starts from `starts` or where the walk stands.
    void take_model(const Strided& anchors, const Strided& gradients, const Strided& starts, Index point, bool stay) {
        for (Index j = 0; j < m; ++j) {
            if (!stay) beta[j] = starts(j, point);
            moved[j] = beta[j] - anchors(j, point), gradient[j] = gradients(j, point);
        }
        catch_up(true);
    }

    void solve(double at, double within) {
        lambda = at, tolerance = within, clips_left = 8;
        match_support();
        for (Index steps = 0; steps < 200 + 20 * m; ++steps) {
            pulse(10.0 * m * m);
            // A factor costs about size / 12 steps: renew it once a stale shift has wasted as many.
            if (ridged && set.shift != lambda && ++set.refinements > set.factor.size() / 12 - 2) refactor();
            if (!newton_step()) continue;
            catch_up(false);
            if (!admit_violators()) break;
        }
        for (int j : members)  // rounding must not leave a coefficient alive at its threshold
            if (terms[j].l1 > 0 && std::abs(beta[j]) * (entry(j, j) + lambda * terms[j].l2) <
                                       1e-5 * std::min(allowed(j), 1e-4 * lambda * terms[j].l1))
                beta[j] = 0;
    }

private:
    double entry(Index i, Index j) const { return hessian[i * stride + j]; }
    double allowed(int j) const { return tolerance * terms[j].divisor(lambda, largest); }
    double penalty_slope(int j) const { return lambda * (terms[j].l1 * sign[j] + terms[j].l2 * beta[j]); }
    bool kinked(int j) const { return lambda * terms[j].l1 > 0; }
    bool is_free(int j) const { return beta[j] != 0 && beta[j] > terms[j].lower && beta[j] < terms[j].upper; }

    // Where member j must stop when it moves in this direction.
    double stop(int j, double direction) const {
        if (kinked(j) && sign[j] * direction < 0) return 0;
        return direction > 0 ? terms[j].upper : terms[j].lower;
    }

    void catch_up(bool members_too) {
        wanted.clear();
        for (int j = 0; j < m; ++j)
            if (members_too || !is_member[j]) wanted.push_back(j);
        if (!wanted.empty()) apply_moves(hessian, stride, moved, wanted, gradient.data());
        if (!members_too)
            for (int j : members) gradient[j] = -residual[j] - penalty_slope(j);
        std::fill(moved.begin(), moved.end(), 0.0);
    }

    // Drops the members at the positions for which leaves(position) is true.
    template <class Leaves>
    void drop(Leaves leaves) {
        std::vector<int> positions;
        for (int i = 0; i < set.factor.size(); ++i)
            if (leaves(i)) positions.push_back(i), is_member[members[i]] = false;
        members.erase(std::remove_if(members.begin(), members.end(), [&](int j) { return !is_member[j]; }),
                      members.end());
        set.factor.remove(positions);
    }

    // Adds all that are independent of the members. Of identical columns, the first is offered first.
    void offer(std::vector<int> candidates, bool force = false) {
        if (candidates.empty()) return;
        // A large factor has to last, so it is made for a little further down the path.
        if (members.empty()) set.shift = lambda * (candidates.size() > 150 ? 0.82 : 1);
        std::sort(candidates.begin(), candidates.end(), [&](int a, int b) { return priority[a] < priority[b]; });
        for (size_t from = 0; from < candidates.size(); from += 96) {
            pulse();
            const int* batch = &candidates[from];
            const size_t k = std::min<size_t>(96, candidates.size() - from), a = members.size();
            border.resize(k * a), corner.resize(k * k);
            for (size_t c = 0; c < k; ++c) {
                for (size_t i = 0; i < a; ++i) border[c * a + i] = entry(batch[c], members[i]);
                for (size_t i = c; i < k; ++i) corner[c * k + i] = entry(batch[c], batch[i]);
                corner[c * k + c] += set.shift * terms[batch[c]].l2;
            }
            for (int c : set.factor.append(static_cast<int>(k), border.data(), corner.data(), force))
                members.push_back(batch[c]), is_member[batch[c]] = true;
        }
    }

    void refactor() {
        catch_up(false);
        const std::vector<int> former = std::exchange(members, {});
        std::fill(is_member.begin(), is_member.end(), false);
        set.factor.clear(), set.refinements = 0;
        offer(former);
    }

    // Makes the members the coefficients that are free to move. One that depends on the others is set to zero.
    void match_support() {
        drop([&](int i) { return !is_free(members[i]); });
        std::vector<int> missing;
        for (int j = 0; j < m; ++j)
            if (!is_member[j] && is_free(j)) missing.push_back(j);
        offer(missing);
        bool zeroed = false;
        for (int j : missing)
            if (!is_member[j] && kinked(j)) moved[j] = -beta[j], beta[j] = 0, zeroed = true;
        if (zeroed) catch_up(true);
        for (int j : members) sign[j] = beta[j] > 0 ? 1 : -1, residual[j] = -gradient[j] - penalty_slope(j);
    }

    // Returns whether the step went its whole length.
    bool newton_step() {
        const int a = set.factor.size();
        step.resize(a);
        for (int i = 0; i < a; ++i) step[i] = residual[members[i]];
        set.factor.solve(step.data());
        const double stale = set.shift - lambda;
        double gain = 0, excess = 0, overshoot = 0, reach = INFINITY;
        int blocker = -1;
        for (int i = 0; i < a; ++i) {
            if (step[i] == 0) continue;
            const int j = members[i];
            gain += residual[j] * step[i], excess += stale * terms[j].l2 * step[i] * step[i];
            const double room = (stop(j, step[i]) - beta[j]) / step[i];
            if (room < reach) reach = room, blocker = i;
            if (room < 1) overshoot += entry(j, j) * (1 - room) * step[i] * (1 - room) * step[i];
        }
        if (reach <= 0) {  // newcomers that head the wrong way leave together
            drop([&](int i) { return step[i] != 0 && (stop(members[i], step[i]) - beta[members[i]]) / step[i] <= 0; });
            return false;
        }
        const double best = excess != 0 && gain > excess ? gain / (gain - excess) : 1;
        // Stopping at each of many crossings would cost a solve apiece, so a few steps clip them all. Only a few:
        // such a step may raise the objective. Along a flat direction the step is huge, and clipping would wreck it.
        const bool clip = reach < best && a > 100 && overshoot < 1e3 * gain && clips_left-- > 0;
        const double t = clip ? best : std::min(best, reach);
        for (int i = 0; i < a; ++i) {
            const int j = members[i];
            beta[j] += t * step[i], moved[j] += t * step[i];
            residual[j] = (1 - t) * residual[j] + t * stale * terms[j].l2 * step[i];
        }
        if (best < reach) return true;
        drop([&](int i) {
            const int j = members[i];
            const double back = step[i] == 0 ? 0 : stop(j, step[i]) - beta[j];
            if (i != blocker && !(clip && back * step[i] < 0)) return false;
            beta[j] = stop(j, step[i]), moved[j] += back;
            for (int k : members) residual[k] -= entry(j, k) * back;
            return true;
        });
        return false;
    }

    // Returns whether there is more to do.
    bool admit_violators() {
        largest = terms.largest(beta.data());
        bool unsettled = false;
        std::vector<int> violators;
        std::vector<double> sizes;
        for (int j = 0; j < m; ++j) {
            if (!is_member[j]) residual[j] = terms[j].descent(lambda, beta[j], gradient[j]);
            if (!(std::abs(residual[j]) > allowed(j))) continue;
            if (is_member[j])
                unsettled = true;
            else if (entry(j, j) + lambda * terms[j].l2 > 0)
                violators.push_back(j), sizes.push_back(urgency(j));
        }
        if (violators.empty()) return unsettled;
        // Correlated violators stand in for one another, so offering all would mostly add work.
        const size_t most = std::max<size_t>(6, members.size() / 8);
        if (violators.size() > most) {
            std::nth_element(sizes.begin(), sizes.begin() + most - 1, sizes.end(), std::greater<>());
            const auto minor = [&](int j) { return urgency(j) < sizes[most - 1] * (1 - 1e-6); };
            violators.erase(std::remove_if(violators.begin(), violators.end(), minor), violators.end());
        }
        for (int j : violators) sign[j] = (beta[j] != 0 ? beta[j] : residual[j]) > 0 ? 1 : -1;
        const size_t before = members.size();
        offer(violators);
        if (members.size() > before || unsettled) return true;
        // All depend on the members. Forced in, one sends the step along the null direction until it displaces another.
        offer({*std::min_element(violators.begin(), violators.end(),
                                 [&](int a, int b) { return priority[a] < priority[b]; })},
              true);
        return members.size() > before;
    }

    double urgency(int j) const { return kinked(j) ? std::abs(residual[j]) / terms[j].l1 : INFINITY; }
};

bool same_column(const Strided& table, Index a, Index b) {
    for (Index j = 0; j < length(table); ++j)
        if (table(j, a) != table(j, b)) return false;
    return true;
}

}  // namespace

void walk(ActiveSet& set, const Strided& hessian, const Table& table, const Indices& priority, const Vector& lambdas,
          const Strided& anchors, const Strided& gradients, const Strided& starts, Index fresh,
          const Vector& tolerances, const TableOut& out, Checkpoint checkpoint) {
    if (length(hessian) > 1 && hessian.stride(1) != 1)
        throw std::invalid_argument("the Hessian's rows must be contiguous");
    Pulse pulse(checkpoint);
    Walk walk(set, hessian, table, priority, pulse);
    for (Index l = 0; l < length(lambdas); ++l) {
        const bool stay = l > 0 && l >= fresh;
        if (!stay || !same_column(anchors, l, l - 1) || !same_column(gradients, l, l - 1))
            walk.take_model(anchors, gradients, starts, l, stay);
        walk.solve(lambdas(l), tolerances(l));
        for (Index j = 0; j < length(out); ++j) out(j, l) = walk.beta[j];
    }
}
