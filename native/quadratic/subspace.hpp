// Acceleration of coordinate descent by subspace minimization (Narkiss and Zibulevsky, 2005). After each sweep, the
// objective is minimized over the span of the last few steps, with the zeros and the signs held fixed. That gains about
// as much as conjugate gradients would. Unlike Anderson acceleration, it still works if the order changes in each
// sweep.
//
// It takes no product with X, because a Displacement provides these operations on images:
// - `save` copies the current image, and `add_moves` changes the current image or a copy;
// - `subtract_current` subtracts the current image from a copy, and `clear` makes it zero;
// - `step_products` gives the products, through H, of the steps between the copies and the current image;
// - `add_steps` adds a combination of those steps to the current image.
#pragma once

#include "quadratic/operators.hpp"

constexpr int subspace_depth = 3;  // This many steps span the subspace. More gained little in trials.

// Step 0 leads from the latest copy to the current iterate, step 1 leads to that copy, and so on.
template <class V>
struct StepProducts {
    V between[subspace_depth][subspace_depth] = {};  // Only the lower triangle is set.
    V with_current[subspace_depth] = {};
};

// Returns the products of the steps between images of n entries. Entry i of the current image is image(0, i), and that
// of the k-th latest copy is image(k, i). The product of images a and b is the sum of weight(i) a[i] b[i]. Floats are
// summed only a few at a time, and then converted by `widen`.
template <class Image, class Weight, class Widen>
ALWAYS_INLINE auto weighted_step_products(Range entries, Image image, Weight weight, Widen widen) {
    using V = decltype(weight(0));
    constexpr Index max_float_terms = 256;
    StepProducts<decltype(widen(V{}))> total;
    for (Index first = entries.first; first < entries.end(); first += max_float_terms) {
        StepProducts<V> sums;
        for (Index i = first; i < std::min(first + max_float_terms, entries.end()); ++i) {
            V steps[subspace_depth];
            UNROLL for (int a = 0; a < subspace_depth; ++a) {
                steps[a] = image(a, i) - image(a + 1, i);
                const V weighted = steps[a] * weight(i);
                sums.with_current[a] = multiply_add(weighted, image(0, i), sums.with_current[a]);
                UNROLL for (int b = 0; b <= a; ++b) sums.between[a][b] =
                    multiply_add(weighted, steps[b], sums.between[a][b]);
            }
        }
        UNROLL for (int a = 0; a < subspace_depth; ++a) {
            total.with_current[a] += widen(sums.with_current[a]);
            UNROLL for (int b = 0; b <= a; ++b) total.between[a][b] += widen(sums.between[a][b]);
        }
    }
    return total;
}

// Returns entry i of the current image plus a combination of the steps.
template <class V, class Image>
ALWAYS_INLINE V with_steps(const V* multiples, Image image, Index i) {
    V sum = image(0, i);
    UNROLL for (int a = 0; a < subspace_depth; ++a) sum =
        multiply_add(image(a, i) - image(a + 1, i), multiples[a], sum);
    return sum;
}

template <class V>
void subtract(std::vector<V>& from, const std::vector<V>& values) {
    for (size_t i = 0; i < from.size(); ++i) from[i] -= values[i];
}

// Sets each sum of `total` to combine(that sum, the same sum of `part`).
template <class V, class Part, class Combine>
ALWAYS_INLINE void merge(StepProducts<V>& total, const StepProducts<Part>& part, Combine combine) {
    for (int a = 0; a < subspace_depth; ++a) {
        total.with_current[a] = combine(total.with_current[a], part.with_current[a]);
        for (int b = 0; b <= a; ++b) total.between[a][b] = combine(total.between[a][b], part.between[a][b]);
    }
}

// The quadratic models of up to eight points, one in each SIMD lane. Unused lanes repeat the last, and count as
// converged.
struct ModelBatch {
    Index first, count;
    Batch lambda, tolerance;
    std::vector<Batch> expansion_point, gradient, beta;

    ModelBatch(const Models& models, const Penalty& penalty, Index first_point, Index n_points);
    void write_beta(const MatrixOut& out) const;

    // Returns 1 at the points where the penalty is smooth in group j, which is nonzero and within its bounds.
    ALWAYS_INLINE Batch is_free(const PenaltyTerm& term, Index j) const {
        const Batch zero{};
        Batch magnitude = term.l1 > 0 ? 0 : 1;
        for (Index k = j; k < j + term.size; ++k) magnitude += abs_of(beta[k]);
        const Batch is_inside = if_less(term.lower, beta[j], if_less(beta[j], term.upper, 1, zero), zero);
        return if_less(zero, magnitude, is_inside, zero);
    }

    // Returns where coefficient j ends after a step, if it must stop at zero and at its bounds.
    ALWAYS_INLINE Batch clipped(const PenaltyTerm& term, Index j, const Batch& step) const {
        const Batch value = min_of(max_of(beta[j] + step, term.lower), term.upper);
        return term.l1 > 0 ? if_less(Batch{}, value * beta[j], value, Batch{}) : value;
    }
};

// A step along which the objective would fall by `gain` if no coefficient had to stop at zero or a bound.
struct ClippedStep {
    Batch length;  // The best multiple of the step to take.
    Batch loss;    // The estimated part of the gain that is lost to clipping at that length.
};

// Finds the best length for a step, where clipping a coefficient by c costs about diagonal c^2 / 2. The gain is then
// concave and piecewise quadratic in the length, so a few Newton steps find its maximum. `moves` lists the ungrouped
// coefficients that the whole step would clip.
ClippedStep best_length(const ModelBatch& batch, const Penalty& penalty, const std::vector<Batch>& diagonal,
                        const Moves& moves, const Batch& gain);

// Returns the multiples of the steps that minimize a quadratic with these curvatures and slopes. The diagonal is raised
// by the share `damping`.
std::array<Batch, subspace_depth> minimize_on_steps(const StepProducts<Batch>& quadratic, double damping);

// Along a flat valley the search gathers speed, which keeps the violation high even if the valley's own slope is within
// the tolerance. So a point whose violation has stopped falling rests from it, for twice as long each time.
class Rests {
    static constexpr double patience = 3;  // A rest begins after this many sweeps without a new low.
    static constexpr double new_low_ratio = 0.9;
    static constexpr double near_factor = 30;  // No point rests while its violation is this far above the tolerance.
    Batch lowest = INFINITY, n_since_lowest{}, n_left{}, rest_length = subspace_depth;

public:
    // Records a sweep's violations, and returns 1 at the points that are not resting.
    Batch record(const Batch& violation, const Batch& tolerance) {
        const Batch zero{}, needed = lowest * new_low_ratio;
        n_since_lowest = if_less(violation, needed, zero, n_since_lowest + 1);
        n_since_lowest = if_less(violation, tolerance * near_factor, n_since_lowest, zero);
        n_left = if_less(n_since_lowest, patience, n_left - 1, rest_length);
        rest_length = if_less(n_left, rest_length, rest_length, rest_length * 2);
        lowest = if_less(zero, n_left, violation, if_less(violation, needed, violation, lowest));
        n_since_lowest = if_less(zero, n_left, zero, n_since_lowest);
        return if_less(zero, n_left, zero, 1);
    }
};

template <class Op>
class SubspaceSearch {
    using Displacement = typename Op::Displacement;
    using Image = typename Displacement::Image;
    // If clipping is estimated to lose more than this share of the gain, the true objective is checked.
    static constexpr double doubtful_share = 0.05;
    // The steps carry rounding error, so none is extended by more than this multiple, and a sweep that moved the
    // coefficients by less than this share of their size is not extended at all.
    static constexpr double max_multiple = 100, min_relative_step = 1e-12;
    // Each extension also multiplies the error in the earlier steps' images. Past this factor, the steps are forgotten.
    static constexpr double max_error_growth = 1e4;
    static constexpr double min_curvature_share = std::max(Op::energy_precision, 1e-11);

    struct Iterate {
        std::vector<Batch> beta;
        Image image;
    };

    const Op& op;
    const Penalty& penalty;
    ModelBatch& batch;
    Displacement& displacement;
    std::vector<Iterate> iterates;  // The starts of the latest sweeps, latest first.
    std::vector<Batch> step;
    Batch is_extensible;
    std::array<Batch, subspace_depth> error_growth{};  // For each step, as a multiple of one sweep's rounding error.
    Rests rests;
    Moves moves, earlier_moves[subspace_depth];

    // Until there are enough copies, the oldest is repeated, which makes the missing steps zero.
    const Iterate& iterate(size_t k) const { return iterates[std::min(k, iterates.size() - 1)]; }

    // The steps must not move a coefficient that is now held at zero or a bound, so the copies get its present value.
    // This also returns the penalty's part of the quadratic, and the linear term of the loss.
    FLATTEN StepProducts<Batch> align_copies(const Batch& unconverged) {
        const Batch zero{};
        const Batch* beta[subspace_depth + 1] = {batch.beta.data()};
        for (int a = 0; a < subspace_depth; ++a) beta[a + 1] = iterate(a).beta.data();
        StepProducts<Batch> sums;
        Batch step_squares{}, beta_squares{};
        for (Index first = 0; first < penalty.size(); first += penalty[first].size) {
            const PenaltyTerm& term = penalty[first];
            const Batch is_group_held = unconverged - batch.is_free(term, first);
            Batch squares{}, radial[subspace_depth] = {};
            for (Index j = first; j < first + term.size; ++j) squares = multiply_add(beta[0][j], beta[0][j], squares);
            // The slope of lambda l1 |beta| is `rate` times beta. Its curvature is `rate` too, except along beta.
            const Batch norm = term.size == 1 ? abs_of(beta[0][first]) : sqrt_of(squares);
            const Batch rate = if_less(zero, norm, batch.lambda * term.l1 / norm, zero), ridge = batch.lambda * term.l2;
            for (Index j = first; j < first + term.size; ++j) {
                const Batch is_held =
                    term.member_l1 > 0 ? if_less(zero, abs_of(beta[0][j]), is_group_held, unconverged) : is_group_held;
                for (size_t a = 0, end = any_less(zero, is_held) ? iterates.size() : 0; a < end; ++a) {
                    Batch& earlier = iterates[a].beta[j];
                    earlier_moves[a].add_if_nonzero(j, if_less(zero, is_held, beta[0][j] - earlier, zero));
                    earlier = if_less(zero, is_held, beta[0][j], earlier);
                }
                Batch slope = multiply_add(rate + ridge, beta[0][j], batch.gradient[j]);
                if (term.member_l1 > 0) slope += batch.lambda * term.member_slope(beta[0][j]);
                // A little is added, since the curvature along a direction that leaves the loss alone is only rounding.
                const Batch curvature =
                    multiply_add(op.bounds.diagonal[j], min_curvature_share, term.size == 1 ? ridge : ridge + rate);
                Batch steps[subspace_depth];
                UNROLL for (int a = 0; a < subspace_depth; ++a) {
                    steps[a] = beta[a][j] - beta[a + 1][j];
                    sums.with_current[a] = multiply_add(steps[a], slope, sums.with_current[a]);
                    radial[a] = multiply_add(steps[a], beta[0][j], radial[a]);
                    UNROLL for (int b = 0; b <= a; ++b) sums.between[a][b] += steps[a] * steps[b] * curvature;
                }
                step_squares += steps[0] * steps[0] * op.bounds.diagonal[j];
                beta_squares += beta[0][j] * beta[0][j] * op.bounds.diagonal[j];
            }
            for (int a = 0; a < subspace_depth && term.size > 1; ++a)
                for (int b = 0; b <= a; ++b)
                    sums.between[a][b] -= if_less(zero, squares, radial[a] * radial[b] * rate / squares, zero);
        }
        for (size_t a = 0; a < iterates.size(); ++a) {
            displacement.add_moves(earlier_moves[a], &iterates[a].image);
            earlier_moves[a].clear();
        }
        is_extensible =
            if_less(beta_squares * (min_relative_step * min_relative_step), step_squares, unconverged, zero);
        return sums;
    }

    // Sets `step` to this combination of the steps, and lists the ungrouped coefficients that it would clip.
    FLATTEN void combine_steps(const Batch* multiples) {
        const Batch* beta[subspace_depth + 1] = {batch.beta.data()};
        for (int a = 0; a < subspace_depth; ++a) beta[a + 1] = iterate(a).beta.data();
        moves.clear();
        step.resize(penalty.size());
        for (Index first = 0; first < penalty.size(); first += penalty[first].size) {
            for (Index j = first; j < first + penalty[first].size; ++j) {
                Batch sum{};
                UNROLL for (int a = 0; a < subspace_depth; ++a) sum =
                    multiply_add(beta[a][j] - beta[a + 1][j], multiples[a], sum);
                step[j] = sum;
            }
            if (penalty[first].size > 1) continue;
            const Batch excess =
                abs_of(batch.clipped(penalty[first], first, step[first]) - (beta[0][first] + step[first]));
            moves.add_if_nonzero(first, if_less(Batch{}, excess, step[first], Batch{}));
        }
    }

    // Moves the coefficients by a multiple of `step`, which is overwritten by their old values. `moves` gets what
    // clipping has changed. A group stops at zero if it would turn by a right angle.
    FLATTEN void take_step(const Batch& length) {
        moves.clear();
        for (Index first = 0; first < penalty.size(); first += penalty[first].size) {
            const PenaltyTerm& term = penalty[first];
            Batch alignment = term.l1 > 0 ? 0 : 1;
            for (Index j = first; j < first + term.size && term.size > 1 && term.l1 > 0; ++j)
                alignment = multiply_add(batch.beta[j], multiply_add(step[j], length, batch.beta[j]), alignment);
            for (Index j = first; j < first + term.size; ++j) {
                const Batch scaled = step[j] * length, unclipped = batch.beta[j] + scaled;
                const Batch value = term.size == 1 || term.member_l1 > 0
                                        ? batch.clipped(term, j, scaled)
                                        : if_less(Batch{}, alignment, unclipped, Batch{});
                moves.add_if_nonzero(j, value - unclipped);
                step[j] = std::exchange(batch.beta[j], value);
            }
        }
    }

    // Goes back to the old values in `step` at the points where the objective has risen.
    FLATTEN void undo_increases(const Batch& old_quadratic_term) {
        Batch increase = displacement.quadratic_term() - old_quadratic_term * (1 + Op::energy_precision);
        for (Index first = 0; first < penalty.size(); first += penalty[first].size) {
            const Batch *from = &step[first], *to = &batch.beta[first];
            increase +=
                batch.lambda * penalty[first].change([=](Index k) { return from[k]; }, [=](Index k) { return to[k]; });
            for (Index k = 0; k < penalty[first].size; ++k)
                increase = multiply_add(batch.gradient[first + k], to[k] - from[k], increase);
        }
        if (!any_less(Batch{}, increase)) return;
        moves.clear();
        for (Index j = 0; j < penalty.size(); ++j) {
            const Batch value = if_less(Batch{}, increase, step[j], batch.beta[j]);
            moves.add_if_nonzero(j, value - std::exchange(batch.beta[j], value));
        }
        displacement.add_moves(moves);
    }

public:
    SubspaceSearch(const Op& hessian, const Penalty& penalty, ModelBatch& models, Displacement& displacement)
        : op(hessian), penalty(penalty), batch(models), displacement(displacement) {}

    bool has_begun() const { return !iterates.empty(); }

    // Copies the iterate that a sweep is about to start from.
    void remember() {
        if (any_less(max_error_growth, abs_of(error_growth[0]))) {
            iterates.clear();
            error_growth = {};
        }
        std::rotate(error_growth.begin(), error_growth.end() - 1, error_growth.end());
        error_growth[0] = 1;
        if (iterates.size() < subspace_depth) iterates.emplace_back();
        std::rotate(iterates.begin(), iterates.end() - 1, iterates.end());
        iterates[0].beta = batch.beta;
        displacement.save(iterates[0].image);
    }

    // Makes the current image zero, and keeps the steps between the images.
    void move_origin() {
        for (Iterate& earlier : iterates) displacement.subtract_current(earlier.image);
        displacement.clear();
    }

    // `violation` is the worst that the last sweep found.
    void minimize(const Batch& unconverged, const Batch& violation) {
        StepProducts<Batch> quadratic = align_copies(unconverged);
        const Image* images[subspace_depth];
        for (int a = 0; a < subspace_depth; ++a) images[a] = &iterate(a).image;
        merge(quadratic, displacement.step_products(images), std::plus<>());
        std::array<Batch, subspace_depth> multiples = minimize_on_steps(quadratic, Op::energy_precision);
        Batch gain{}, largest{};
        for (int a = 0; a < subspace_depth; ++a) {
            gain -= multiples[a] * quadratic.with_current[a] * 0.5;
            largest = max_of(abs_of(multiples[a]), largest);
        }
        const Batch share = min_of(Batch(max_multiple) / largest, 1);
        gain =
            if_less(gain, INFINITY,
                    max_of(gain * share * is_extensible * rests.record(violation, batch.tolerance), Batch{}), Batch{});
        for (Batch& multiple : multiples) multiple = if_less(Batch{}, gain, multiple * share, Batch{});

        combine_steps(multiples.data());
        const auto [length, loss] = best_length(batch, penalty, op.bounds.diagonal, moves, gain);
        const bool is_doubtful = penalty.has_groups || any_less(gain * length * doubtful_share, loss);
        const Batch quadratic_term = is_doubtful ? displacement.quadratic_term() : Batch{};
        for (Batch& multiple : multiples) multiple = multiple * length;
        error_growth[0] = error_growth[0] * (multiples[0] + 1);
        for (int a = 1; a < subspace_depth; ++a) error_growth[0] += multiples[a] * error_growth[a];
        take_step(length);
        displacement.add_steps(images, multiples.data());
        displacement.add_moves(moves);
        if (is_doubtful) undo_increases(quadratic_term);
    }
};
