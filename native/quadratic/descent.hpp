// The penalized quadratic by block coordinate descent, for a batch of points at once.
//
// It works on any form of the Hessian H. A form has `bounds`, the lower half of any small `block`, and a `Position`,
// which follows the distance d that has been moved from the anchors: its `slopes` are entries of H d, and its `energy`
// is d' H d / 2.
#pragma once

#include <random>

#include "quadratic/active_set.hpp"
#include "quadratic/anderson.hpp"
#include "quadratic/groups.hpp"
#include "quadratic/models.hpp"

// Up to eight of a window's models. Spare places repeat the last, and count as finished.
struct ModelBatch {
    Index first, count;
    Batch lambda, tolerance;
    std::vector<Batch> anchor, gradient, beta;

    ModelBatch(const Models& models, const Terms& terms, Index first_point, Index n_points);
    void write_beta(const TableOut& out) const;
};

// How one batch ended.
struct Effort {
    Index sweeps;
    std::vector<Index> unfinished;  // the points that it gave up on
};

template <class Form>
class Descent {
    static constexpr double idle = 0.02;  // of the tolerance: a group that violates by less is not worth moving
    static constexpr double swift = 0.3;  // a sweep that cut the violation to this share needs no confirming
    static constexpr double retry = 0.7;  // of the target that would just have done, after a confirmation fails
    static constexpr double crawl = 0.5;  // and one that leaves more than this crawls
    // Of the tolerance: a coefficient that violates by more may be part of a tangle.
    static constexpr double tangled = 0.2;
    static constexpr size_t most_tangled = 64;
    static constexpr Index untangling_cost = 3000;  // in visits to a coefficient
    static constexpr Index plain_sweeps = 2;        // before mixing starts, since many problems need no more
    static constexpr Index patience = 12;  // sweeps in which the violation should halve, or the order is changed

    struct Group {
        Index first, size;
        double trouble = 0;       // how far it was from finished in the last sweep, summed over the points
        double asleep_until = 0;  // a group far below its threshold is passed over until the drift reaches this
    };

    const Form& form;
    const Terms& terms;
    ModelBatch& batch;
    std::vector<Batch>& beta;
    const Index m;
    const Batch unit;  // the size of a long step, in the Hessian's norm
    typename Form::Position position;
    std::vector<Group> groups;
    Largest<Batch> largest;
    Batch target;      // the violation at which a sweep calls a point finished
    Batch open;        // 1 for the points that are not finished, and 0 for the others
    double drift = 0;  // the sweeps' worst violations so far, added up: a measure of how far any slope has moved
    std::vector<Batch> slopes, turned, before, trial, scale;
    Anderson anderson;

    static Batch step_size(const Form& form, const ModelBatch& batch) {
        Batch squares{};
        for (size_t j = 0; j < batch.gradient.size(); ++j) {
            const Batch bound = form.bounds.diagonal[j], size = size_of(batch.gradient[j]) / root_of(bound);
            squares = greater(if_less(Batch{}, bound, size, Batch{}), squares);
        }
        return if_less(Batch{}, squares, squares, Batch(1));
    }

    // Overwrites the group's slopes with its coefficients' minimum, given all others.
    void minimize_group(Index j, Index count, Batch* z) {
        const Term& term = terms[j];
        const Batch kink = batch.lambda * term.l1, ridge = batch.lambda * term.l2, zero{};
        const Batch *own = &beta[j], *bound = &form.bounds.diagonal[j];
        if (count == 1) {
            *z = term.minimum(batch.lambda, *bound, *bound * *own - *z);
            return;
        }
        const double* axes = form.bounds.axes(j);
        Batch squares{};
        for (Index k = 0; k < count; ++k) {
            Batch along = axes ? zero : own[k], slope = axes ? zero : z[k];
            for (Index c = 0; c < count && axes; ++c) {
                along = multiply_add(own[c], axes[k * count + c], along);
                slope = multiply_add(z[c], axes[k * count + c], slope);
            }
            turned[k] = bound[k] * along - slope;
            squares = multiply_add(own[k], own[k], squares);
        }
        shrink_group(turned.data(), bound, count, kink, ridge, root_of(squares));
        for (Index c = 0; c < count; ++c) {
            z[c] = axes ? zero : turned[c];
            for (Index k = 0; k < count && axes; ++k) z[c] = multiply_add(turned[k], axes[k * count + c], z[c]);
        }
    }

    // Returns the worst violation that it met, as a share of the penalty's slope.
    KERNEL Batch sweep(bool moves) {
        const Batch zero{}, per_target = open / target;
        Batch worst{}, *z = slopes.data();
        for (auto& [j, count, trouble, asleep_until] : groups) {
            trouble = 0;
            if (asleep_until > drift) continue;
            const Term& term = terms[j];
            const Batch* own = &beta[j];
            position.slopes(j, count, z);
            for (Index k = 0; k < count; ++k) z[k] += batch.gradient[j + k];
            const auto beta_at = [=](Index k) { return own[k]; };
            const auto slope_at = [=](Index k) { return z[k]; };
            const Batch divisor = term.divisor(batch.lambda, largest);
            const Batch found = count == 1 ? size_of(term.descent(batch.lambda, *own, *z))
                                           : term.group_descent(batch.lambda, beta_at, slope_at);
            const Batch share = found / divisor;
            worst = greater(share, worst);
            if (!moves) continue;
            const double excess = total(greater(multiply_add(share, per_target, -idle), zero));
            if (excess > 0) {
                trouble = excess;
                minimize_group(j, count, z);
                for (Index k = 0; k < count; ++k) {
                    const Batch value = if_less(zero, open, z[k], own[k]);
                    z[k] = value - own[k];
                    beta[j + k] = value;
                }
                position.move(j, count, z);
            } else if (total(size_of(*own)) == 0) {
                const Batch margin = (term.pull(slope_at) - batch.lambda * term.l1) / divisor;
                asleep_until = drift - largest_of(if_less(zero, open, margin, -INFINITY)) / 2;
            }
        }
        return worst * open;
    }

    // Moves to these coefficients, and leaves the move in their place.
    KERNEL void move_to(std::vector<Batch>& values) {
        for (Index j = 0; j < m; ++j) {
            const Batch value = values[j];
            values[j] = value - beta[j];
            beta[j] = value;
        }
        position.move_all(values.data());
    }

    // Takes Anderson's mix at the points where it does not raise the objective.
    KERNEL void extrapolate() {
        const Batch zero{};
        anderson.mix(scale, trial);
        Batch rise{};
        for (const auto& [j, count, trouble, asleep_until] : groups) {
            const Term& term = terms[j];
            // What is zero stays so, and what would pass through zero stops there.
            Batch along{};
            for (Index k = j; k < j + count; ++k)
                along = multiply_add(beta[k], term.l1 > 0 ? trial[k] : beta[k], along);
            for (Index k = j; k < j + count; ++k) {
                const Batch value = if_less(zero, along, lesser(greater(trial[k], term.lower), term.upper), zero);
                trial[k] = if_less(zero, open, value, beta[k]);
                rise = multiply_add(batch.gradient[k], trial[k] - beta[k], rise);
            }
            if (asleep_until > drift) continue;
            const Batch *from = &beta[j], *to = &trial[j];
            rise += batch.lambda * term.change([=](Index k) { return from[k]; }, [=](Index k) { return to[k]; });
        }
        const Batch energy = position.energy();
        before = beta;
        move_to(trial);
        rise += position.energy() - energy * (1 + Form::energy_precision);
        if (!any_less(zero, rise)) return;
        for (Index j = 0; j < m; ++j) trial[j] = if_less(zero, rise, before[j], beta[j]);
        move_to(trial);
    }

    // A few lone coefficients that nearly stand in for one another trade places a little in each sweep, for hundreds of
    // sweeps. If so few hold up the rest, this solves for them together, exactly. Returns whether it did.
    bool untangle(Pulse& pulse) {
        std::vector<const Group*> slow;
        double all_trouble = 0, their_trouble = 0;
        for (const Group& group : groups) {
            all_trouble += group.trouble > tangled ? group.trouble : 0;
            if (group.trouble > tangled && group.size == 1) slow.push_back(&group);
        }
        const auto end = slow.begin() + std::min(slow.size(), most_tangled);
        std::partial_sort(slow.begin(), end, slow.end(), [](auto a, auto b) { return a->trouble > b->trouble; });
        std::vector<Index> which;
        for (auto group = slow.begin(); group != end; ++group) {
            which.push_back((*group)->first);
            their_trouble += (*group)->trouble;
        }
        if (which.size() < 2 || their_trouble < all_trouble / 2) return false;
        std::sort(which.begin(), which.end());

        const Index k = static_cast<Index>(which.size());
        const Terms own = terms.take({which.data(), {k}, {1}, {}});
        const std::vector<Batch> block = form.block(which);
        std::vector<Batch> slope(k), moves(k);
        for (Index a = 0; a < k; ++a) position.slopes(which[a], 1, &slope[a]);
        std::vector<double> hessian(k * k), start(k), gradient(k);
        for (int l = 0; l < batch_size; ++l) {
            if (!open.points()[l]) continue;
            for (Index a = 0; a < k; ++a) {
                for (Index b = 0; b <= a; ++b) hessian[a * k + b] = hessian[b * k + a] = block[a * k + b].points()[l];
                hessian[a * k + a] *= 1 + Form::energy_precision;
                start[a] = beta[which[a]].points()[l];
                gradient[a] = (slope[a] + batch.gradient[which[a]]).points()[l];
            }
            const auto found = minimize_small(hessian, own, batch.lambda.points()[l], tangled * target.points()[l],
                                              start, gradient, pulse);
            for (Index a = 0; a < k; ++a) {
                moves[a] += only_point(l) * (found[a] - start[a]);
                beta[which[a]] = if_less(Batch{}, only_point(l), found[a], beta[which[a]]);
            }
        }
        for (Index a = 0; a < k; ++a) position.move(which[a], 1, &moves[a]);
        return true;
    }

    void measure_largest() {
        largest = {};
        for (Index j = 0; j < m && terms.ridged; ++j)
            if (terms[j].penalized()) largest.include(terms[j].l2, beta[j]);
    }

    // Later updates of a sweep disturb earlier ones, so only a sweep that changes nothing can confirm these points.
    // Returns whether any failed. Those must do better by as much.
    bool reopen(const Batch& doubted, const Batch& reachable) {
        if (total(doubted) == 0) return false;
        open = doubted;
        position.follow(open);
        const Batch found = sweep(false), allowed = greater(batch.tolerance, reachable);
        open = if_less(allowed, found, if_less(reachable, target, open, Batch{}), Batch{});
        target = if_less(allowed, found, target * allowed / found * retry, target);
        anderson.forget();
        return total(open) > 0;
    }

    void begin_mixing() {
        scale.resize(m);
        for (Index j = 0; j < m; ++j) scale[j] = root_of(form.bounds.diagonal[j] + batch.lambda * terms[j].l2) / unit;
    }

public:
    Descent(const Form& hessian, const Terms& penalty, ModelBatch& models)
        : form(hessian),
          terms(penalty),
          batch(models),
          beta(models.beta),
          m(terms.size()),
          unit(step_size(form, batch)),
          position(form, unit),
          target(batch.tolerance),
          open(batch_of([&](int l) { return l < batch.count ? 1 : 0; })) {
        Index widest = 0;
        for (Index j = 0; j < m; j += terms[j].size) {
            if (!terms[j].pinned()) groups.push_back({j, terms[j].size});
            widest = std::max<Index>(widest, terms[j].size);
        }
        slopes.resize(widest);
        turned.resize(widest);
        position.follow(open);
        trial = std::exchange(beta, batch.anchor);
        move_to(trial);
    }

    Effort run(Index most_sweeps, Pulse& pulse) {
        Batch first_worst{}, last_worst{}, doubted{};
        double worst_before = INFINITY;
        Index last_untangled = 0;
        for (Index sweeps = 1; sweeps <= most_sweeps; ++sweeps) {
            pulse();
            measure_largest();
            if (sweeps >= plain_sweeps) before = beta;
            const Batch worst = sweep(true);
            drift += largest_of(worst);
            first_worst = greater(worst, first_worst);
            // Rounding limits what one call can gain. The next round goes on from exact gradients.
            const Batch reachable = first_worst * Form::precision;
            doubted = if_less(last_worst * swift, worst, open, if_less(Batch{}, open, Batch{}, doubted));
            const bool crawls = any_less(last_worst * crawl, worst * open);
            last_worst = worst;
            open = if_less(greater(target, reachable), worst, open, Batch{});
            if (total(open) == 0 && !reopen(doubted, reachable)) return {sweeps, {}};
            position.follow(open);

            if (sweeps == plain_sweeps) begin_mixing();
            if (sweeps >= plain_sweeps) anderson.record(before, beta, scale);
            if (anderson.can_mix()) extrapolate();
            if (crawls && sweeps > plain_sweeps && (sweeps - last_untangled) * m >= untangling_cost && untangle(pulse))
                last_untangled = sweeps;
            // On columns that share a strong factor any one order crawls, and a change of order now and then does not.
            const double share = largest_of(worst / batch.tolerance);
            if (sweeps % patience == plain_sweeps && share > std::exchange(worst_before, share) / 2) {
                std::shuffle(groups.begin(), groups.end(), std::minstd_rand(static_cast<unsigned>(sweeps)));
                anderson.forget();
            }
        }
        Effort effort{most_sweeps, {}};
        for (Index l = 0; l < batch.count; ++l)
            if (open.points()[l] > 0) effort.unfinished.push_back(batch.first + l);
        return effort;
    }
};

// Solves the `count` models from `first` on, which are at most a batch, and writes their columns of `out`.
template <class Form>
Effort descend(const Form& form, const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
               const TableOut& out, Checkpoint checkpoint) {
    Pulse pulse(std::move(checkpoint));
    ModelBatch batch(models, terms, first, count);
    const Effort effort = Descent<Form>(form, terms, batch).run(most_sweeps, pulse);
    batch.write_beta(out);
    return effort;
}
