// Block coordinate descent for the penalized quadratic (Tseng, 2001; Friedman, Hastie and Tibshirani, 2010), for
// several values of lambda (points) at once, on any Hessian operator of operators.hpp. subspace.hpp accelerates it.
//
// These heuristics are ours. Zero groups far below their threshold are skipped for a while. A block of correlated
// columns is solved before the sweep moves on, and exactly if it is slow. The order is shuffled only if progress
// stalls.
#pragma once

#include <random>

#include "quadratic/active_set.hpp"
#include "quadratic/subspace.hpp"

template <class Op>
class Descent {
    // A group whose KKT violation is below this share of the target is not updated.
    static constexpr double negligible_share = 0.02;
    // A sweep that cuts the violation to this share is fast. It needs neither acceleration nor a confirming sweep.
    static constexpr double fast_ratio = 0.3;
    static constexpr double prediction_margin = 1.2;  // Each sweep tends to gain a little less than the one before.
    // After a failed confirmation, the target shrinks by the factor by which it missed, and by this one too.
    static constexpr double retry_share = 0.7;
    static constexpr double slow_ratio = 0.5;  // A sweep that leaves more than this share of the violation is slow.
    // A block is visited again until its violation is this share of what it was, or of the target.
    static constexpr double block_ratio = 0.15;
    // If a visit leaves more than this share, the block is solved exactly, which costs about this many visits.
    static constexpr double slow_visit_ratio = 0.8, visits_per_solve = 30;
    // A coefficient whose `excess_violation` is above this may belong to a collinear cluster.
    static constexpr double cluster_share = 0.2;
    static constexpr size_t max_cluster_size = 64;
    static constexpr Index updates_between_cluster_solves = 3000;
    // If the violation does not halve in this many sweeps, each later sweep takes the blocks in a new random order.
    // Near the tolerance, flat valleys are the likelier cause, so it must also be far away, or many sweeps have passed.
    static constexpr Index sweeps_per_stall_check = 6, many_sweeps = 60;
    static constexpr double far_factor = 100;
    // Within this factor of the target, too few sweeps are left for rounding in the image to build up.
    static constexpr double last_stretch = 3;
    // Groups outside the operator's blocks are shuffled in about this many runs, so that prefetching still works.
    static constexpr Index n_runs = 256;

    struct Group {
        Index first, size;
        double excess_violation = 0;  // The last visit's violation / target - negligible_share, summed where positive.
        double skip_until = 0;        // A group far below its threshold is skipped until `drift` reaches this.
    };
    struct Block {
        Index id;  // Its position among the operator's blocks, or `no_block`.
        Range groups;
        double credit = 0;  // It may take this many more visits, or spend them on an exact solution.
    };

    Op& op;
    const Penalty& penalty;
    ModelBatch& batch;
    std::vector<Batch>& beta;
    const Index m;
    InterruptCheck& check_interrupt;
    typename Op::Displacement displacement;
    SubspaceSearch<Op> subspace;
    std::vector<Group> groups;
    std::vector<Block> blocks;
    std::vector<Group*> listed;  // The groups of the open block that are not skipped.
    std::vector<Index> listed_indices;
    MaxCoefficients<Batch> maxima;
    Batch target;       // A point counts as converged when a sweep's worst violation is below this.
    Batch unconverged;  // This is 1 for the points that have not converged, and 0 for the others.
    double drift = 0;   // The sum of the sweeps' worst violations, which estimates how far any gradient has moved.
    std::vector<Batch> group_gradient, rotated;

    // Returns a scale for the steps. It is max |gradient[j]| / sqrt(H[j, j]), or 1 if that is 0.
    static Batch step_unit(const Op& op, const ModelBatch& batch) {
        Batch max_square{};
        for (size_t j = 0; j < batch.gradient.size(); ++j) {
            const Batch bound = op.bounds.diagonal[j], square = batch.gradient[j] / bound * batch.gradient[j];
            max_square = max_of(if_less(Batch{}, bound, square, Batch{}), max_square);
        }
        return if_less(Batch{}, max_square, sqrt_of(max_square), Batch(1));
    }

    void arrange_blocks() {
        std::vector<char> is_in_block(m);
        const auto add_group = [&](Index j) {
            if (!penalty[j].is_fixed()) groups.push_back({j, penalty[j].size});
            group_gradient.resize(std::max<size_t>(group_gradient.size(), penalty[j].size));
        };
        const auto n_groups = [&] { return static_cast<Index>(groups.size()); };
        groups.reserve(m);
        for (size_t id = 0; id < op.blocks.size(); ++id) {
            const std::vector<Index>& members = op.blocks[id];
            const Index first = n_groups();
            for (size_t k = 0; k < members.size(); k += penalty[members[k]].size) add_group(members[k]);
            for (Index j : members) is_in_block[j] = true;
            blocks.push_back({static_cast<Index>(id), {first, n_groups() - first}});
        }
        const Index first_loose = n_groups(), run_length = 1 + m / n_runs;
        for (Index j = 0; j < m; j += penalty[j].size)
            if (!is_in_block[j]) add_group(j);
        for (Index first = first_loose; first < n_groups(); first += run_length)
            blocks.push_back({Op::no_block, {first, std::min(run_length, n_groups() - first)}});
        rotated.resize(group_gradient.size());
    }

    // Replaces z, the group's gradient, by the group's minimizer when all other coefficients are held fixed.
    void minimize_group(Index j, Index count, Batch* z) {
        const PenaltyTerm& term = penalty[j];
        const Batch threshold = batch.lambda * term.l1, ridge = batch.lambda * term.l2, zero{};
        const Batch *current = &beta[j], *bound = &op.bounds.diagonal[j];
        if (count == 1) {
            *z = term.coordinate_minimum(batch.lambda, *bound, *bound * *current - *z);
            return;
        }
        const double* axes = op.bounds.axes(j);
        Batch squares{};
        for (Index k = 0; k < count; ++k) {
            Batch along = axes ? zero : current[k], slope = axes ? zero : z[k];
            for (Index c = 0; c < count && axes; ++c) {
                along = multiply_add(current[c], axes[k * count + c], along);
                slope = multiply_add(z[c], axes[k * count + c], slope);
            }
            rotated[k] = bound[k] * along - slope;
            if (term.member_l1 > 0) rotated[k] = soft_threshold(rotated[k], batch.lambda * term.member_l1);
            squares = multiply_add(current[k], current[k], squares);
        }
        minimize_group_block(rotated.data(), bound, count, threshold, ridge, sqrt_of(squares));
        for (Index c = 0; c < count; ++c) {
            z[c] = axes ? zero : rotated[c];
            for (Index k = 0; k < count && axes; ++k) z[c] = multiply_add(rotated[k], axes[k * count + c], z[c]);
        }
    }

    // Visits the listed groups, and updates them if `updates` is set. Returns each point's worst relative violation.
    FLATTEN NOINLINE Batch visit(bool updates) {
        const Batch zero{}, per_target = unconverged / target;
        Batch worst{}, *z = group_gradient.data();
        for (Group* group : listed) {
            const Index j = group->first, count = group->size;
            const PenaltyTerm& term = penalty[j];
            const Batch* current = &beta[j];
            displacement.gradient_change(j, count, z);
            for (Index k = 0; k < count; ++k) z[k] += batch.gradient[j + k];
            const auto beta_at = [=](Index k) { return current[k]; };
            const auto gradient_at = [=](Index k) { return z[k]; };
            const Batch violation_scale = term.violation_scale(batch.lambda, maxima);
            const Batch violation = count == 1 ? abs_of(term.signed_violation(batch.lambda, *current, *z))
                                               : term.group_violation(batch.lambda, beta_at, gradient_at);
            const Batch relative = violation / violation_scale;
            worst = max_of(relative, worst);
            if (!updates) continue;
            group->excess_violation = sum_lanes(max_of(multiply_add(relative, per_target, -negligible_share), zero));
            if (group->excess_violation > 0) {
                minimize_group(j, count, z);
                for (Index k = 0; k < count; ++k) {
                    const Batch value = if_less(zero, unconverged, z[k], current[k]);
                    z[k] = value - current[k];
                    beta[j + k] = value;
                }
                displacement.move(j, count, z);
            } else if (sum_lanes(abs_of(*current)) == 0) {
                const Batch norm = term.gradient_norm(batch.lambda, gradient_at);
                const Batch margin = (norm - batch.lambda * term.l1) / violation_scale;
                group->skip_until = drift - max_over_points(if_less(zero, unconverged, margin, -INFINITY)) / 2;
            }
        }
        return worst * unconverged;
    }

    // The levels of a factor sum to the intercept, so moving all the nonzero ones alike hardly changes the loss, and
    // single updates would take very long to do it. This minimizes along that direction.
    FLATTEN NOINLINE void shift_levels() {
        const Batch zero{};
        Moves shift, clipped;
        Batch slope{}, curvature{};
        for (const Group* group : listed) {
            const Index j = group->first;
            const PenaltyTerm& term = penalty[j];
            const Batch step = batch.is_free(term, j) * unconverged * displacement.unit_shift(j);
            Batch gradient;
            displacement.gradient_change(j, 1, &gradient);
            gradient +=
                batch.gradient[j] + batch.lambda * (beta[j] * term.l2 + if_less(beta[j], zero, -term.l1, term.l1));
            slope = multiply_add(gradient, step, slope);
            curvature += batch.lambda * term.l2 * step * step;
            shift.add_if_nonzero(j, step);
        }
        curvature += displacement.shift_curvature(shift);
        const Batch distance = if_less(zero, curvature, -slope / curvature, zero);
        for (Index c = 0; c < shift.size(); ++c) {
            const Index j = shift.indices[c];
            const Batch step = shift.steps[c] = shift.steps[c] * distance;
            clipped.add_if_nonzero(
                j, if_less(zero, abs_of(batch.clipped(penalty[j], j, step) - (beta[j] + step)), step, zero));
        }
        const Batch length = best_length(batch, penalty, op.bounds.diagonal, clipped, -slope * distance * 0.5).length;
        for (Index c = 0; c < shift.size(); ++c) {
            const Index j = shift.indices[c];
            const Batch value = batch.clipped(penalty[j], j, shift.steps[c] * length), step = value - beta[j];
            beta[j] = value;
            displacement.move(j, 1, &step);
        }
    }

    // Continues with an open block, whose first visit found this violation, for as long as its credit lasts.
    void solve_block(Block& block, const Batch& first_violation) {
        if constexpr (Op::Displacement::has_factors) {
            if (any_less(target * block_ratio, first_violation)) shift_levels();
        } else {
            const Batch goal = max_of(first_violation, target) * block_ratio;
            block.credit += displacement.spare_visits();
            Batch violation = first_violation;
            while (block.credit >= 1 && any_less(goal, violation)) {
                const Batch previous = std::exchange(violation, visit(true));
                --block.credit;
                const bool is_slow = any_less(max_of(previous * slow_visit_ratio, goal), violation);
                if (!is_slow || penalty.has_groups) continue;
                if (block.credit < visits_per_solve) return;
                block.credit -= visits_per_solve;
                return solve_exactly(listed_indices);
            }
        }
    }

    // Lists a block's groups, except those that are skipped at this drift.
    void list_groups(const Block& block, double at_drift) {
        listed.clear();
        listed_indices.clear();
        for (Index g = block.groups.first; g < block.groups.end(); ++g) {
            Group& group = groups[g];
            group.excess_violation = 0;
            if (group.skip_until > at_drift) continue;
            listed.push_back(&group);
            for (Index k = 0; k < group.size; ++k) listed_indices.push_back(group.first + k);
        }
    }

    // Visits the groups that are not skipped, block by block. Returns each point's worst relative violation.
    Batch sweep(bool updates) {
        Batch worst{};
        for (Block& block : blocks) {
            list_groups(block, drift);
            if (listed.empty()) continue;
            displacement.open(block.id, listed_indices);
            const Batch violation = visit(updates);
            if (updates && block.id != Op::no_block) solve_block(block, violation);
            displacement.close();
            worst = max_of(violation, worst);
            if (block.id != Op::no_block) check_interrupt();
        }
        return worst;
    }

    // Minimizes over some ungrouped coefficients of the open block, by the active-set method.
    void solve_exactly(const std::vector<Index>& indices) {
        const Index k = static_cast<Index>(indices.size());
        const Penalty cluster_penalty = penalty.take({indices.data(), {k}, {1}, {}});
        const std::vector<Batch> block = displacement.submatrix(indices);
        std::vector<Batch> slope(k), moves(k);
        for (Index a = 0; a < k; ++a) displacement.gradient_change(indices[a], 1, &slope[a]);
        std::vector<double> hessian(k * k), start(k), gradient(k);
        for (int l = 0; l < batch_size; ++l) {
            if (!unconverged.at(l)) continue;
            for (Index a = 0; a < k; ++a) {
                for (Index b = 0; b <= a; ++b) hessian[a * k + b] = hessian[b * k + a] = block[a * k + b].at(l);
                hessian[a * k + a] *= 1 + Op::energy_precision;
                start[a] = beta[indices[a]].at(l);
                gradient[a] = slope[a].at(l) + batch.gradient[indices[a]].at(l);
            }
            const auto solution = minimize_once(hessian, cluster_penalty, batch.lambda.at(l),
                                                cluster_share * target.at(l), start, gradient, check_interrupt);
            for (Index a = 0; a < k; ++a) {
                moves[a] += one_hot(l) * (solution[a] - start[a]);
                beta[indices[a]] = if_less(Batch{}, one_hot(l), solution[a], beta[indices[a]]);
            }
        }
        for (Index a = 0; a < k; ++a) displacement.move(indices[a], 1, &moves[a]);
    }

    // Nearly collinear coefficients can zigzag for hundreds of sweeps. If a few ungrouped ones account for most of the
    // violation, this solves for them exactly. Returns whether it did.
    bool solve_cluster() {
        std::vector<const Group*> slow;
        double total_excess = 0, cluster_excess = 0;
        for (const Group& group : groups) {
            total_excess += group.excess_violation > cluster_share ? group.excess_violation : 0;
            if (group.excess_violation > cluster_share && group.size == 1) slow.push_back(&group);
        }
        const auto end = slow.begin() + std::min(slow.size(), max_cluster_size);
        std::partial_sort(slow.begin(), end, slow.end(),
                          [](auto a, auto b) { return a->excess_violation > b->excess_violation; });
        std::vector<Index> indices;
        for (auto group = slow.begin(); group != end; ++group) {
            indices.push_back((*group)->first);
            cluster_excess += (*group)->excess_violation;
        }
        if (indices.size() < 2 || cluster_excess < total_excess / 2) return false;
        std::sort(indices.begin(), indices.end());
        displacement.open(Op::no_block, indices);
        solve_exactly(indices);
        displacement.close();
        return true;
    }

    void update_maxima() {
        maxima = {};
        for (Index j = 0; j < m && penalty.has_ridge; ++j)
            if (penalty[j].is_penalized()) maxima.include(penalty[j].l2, beta[j]);
    }

    // An image has few digits, so the late, small steps would be lost beside the early ones, and the subspace search
    // would chase their rounding. This adds H d to the gradient, and starts again from d = 0.
    void absorb_displacement() {
        for (const Block& block : blocks) {
            list_groups(block, INFINITY);
            if (listed.empty()) continue;
            displacement.open(block.id, listed_indices);
            for (const Group* group : listed) {
                displacement.gradient_change(group->first, group->size, group_gradient.data());
                for (Index k = 0; k < group->size; ++k) batch.gradient[group->first + k] += group_gradient[k];
            }
            displacement.close();
        }
        subspace.move_origin();
    }

    // Later updates in a sweep disturb earlier ones, so only a sweep without updates can confirm convergence. Returns
    // whether any of these points failed that check. Those that did get a proportionally stricter target.
    bool confirmation_fails(const Batch& unconfirmed, const Batch& floor) {
        if (sum_lanes(unconfirmed) == 0) return false;
        unconverged = unconfirmed;
        displacement.set_unconverged(unconverged);
        const Batch violation = sweep(false), allowed = max_of(batch.tolerance, floor);
        unconverged = if_less(allowed, violation, if_less(floor, target, unconverged, Batch{}), Batch{});
        target = if_less(allowed, violation, target * allowed / violation * retry_share, target);
        return sum_lanes(unconverged) > 0;
    }

public:
    Descent(Op& hessian, const Penalty& penalty, ModelBatch& models, ThreadPool& threads, InterruptCheck& interrupt)
        : op(hessian),
          penalty(penalty),
          batch(models),
          beta(models.beta),
          m(penalty.size()),
          check_interrupt(interrupt),
          displacement(op, step_unit(op, batch), threads),
          subspace(op, penalty, batch, displacement),
          target(batch.tolerance),
          unconverged(batch_of([&](int l) { return l < batch.count ? 1 : 0; })) {
        arrange_blocks();
        displacement.set_unconverged(unconverged);
        Moves to_start;
        for (Index j = 0; j < m; ++j) to_start.add_if_nonzero(j, beta[j] - batch.expansion_point[j]);
        displacement.add_moves(to_start);
    }

    DescentResult run(Index max_sweeps) {
        Batch max_worst{}, max_since_absorbed{}, last_worst{}, unconfirmed{};
        double worst_at_last_check = INFINITY;
        Index last_cluster_solve = 0;
        bool shuffles = false;
        std::minstd_rand random;
        const double plain_sweeps = displacement.plain_sweeps();
        if (plain_sweeps == 0) subspace.remember();
        for (Index sweeps = 1; sweeps <= max_sweeps; ++sweeps) {
            check_interrupt();
            update_maxima();
            // When the columns share strong common factors, any fixed order is slow.
            for (size_t k = blocks.size(); k > 1 && shuffles; --k) std::swap(blocks[k - 1], blocks[random() % k]);
            const Batch worst = sweep(true);
            drift += max_over_points(worst);
            max_worst = max_of(worst, max_worst);
            max_since_absorbed = max_of(worst, max_since_absorbed);
            // Rounding limits what one call can gain. The next Newton iteration continues from exact gradients.
            const Batch floor = max_worst * Op::precision;
            // A sweep finds the violation that the sweep before it left. If the model is only approximate, it is enough
            // that this sweep, at the same rate, has probably met the target. Otherwise a slow point needs confirming.
            const Batch rate = if_less(worst, last_worst * slow_ratio, worst / last_worst, 1);
            const Batch expected = op.is_approximate ? worst * min_of(rate * prediction_margin, 1) : worst;
            unconfirmed = if_less(last_worst * (op.is_approximate ? slow_ratio : fast_ratio), worst, unconverged,
                                  if_less(Batch{}, unconverged, Batch{}, unconfirmed));
            unconverged = if_less(max_of(target, floor), expected, unconverged, Batch{});
            const auto is_slower_than = [&](double ratio) {
                return sweeps > 1 && any_less(last_worst * ratio, worst * unconverged);
            };
            const bool is_slow = is_slower_than(slow_ratio), is_fast = !is_slower_than(fast_ratio);
            last_worst = worst;
            if (sum_lanes(unconverged) == 0 && !confirmation_fails(unconfirmed, floor)) return {sweeps, {}};
            displacement.set_unconverged(unconverged);

            const Batch has_far_to_go = if_less(max_of(target, floor) * last_stretch, worst, unconverged, Batch{});
            if (subspace.has_begun() && any_less(worst, max_since_absorbed * has_far_to_go * Op::image_range)) {
                absorb_displacement();
                max_since_absorbed = worst;
            }
            if (subspace.has_begun()) subspace.minimize(unconverged, worst);
            if (is_slow && sweeps > 2 && (sweeps - last_cluster_solve) * m >= updates_between_cluster_solves &&
                solve_cluster())
                last_cluster_solve = sweeps;
            if (subspace.has_begun() || (!is_fast && sweeps >= plain_sweeps)) subspace.remember();
            const double relative = max_over_points(worst / batch.tolerance);
            const bool has_stalled =
                sweeps % sweeps_per_stall_check == 2 && relative > std::exchange(worst_at_last_check, relative) / 2;
            shuffles |= has_stalled && (relative > far_factor || sweeps > many_sweeps);
        }
        DescentResult result{max_sweeps, {}};
        for (Index l = 0; l < batch.count; ++l)
            if (unconverged.at(l) > 0) result.unfinished.push_back(batch.first + l);
        return result;
    }
};
