// The elastic-net and group-lasso penalty with bounds, and the KKT conditions whose violation certifies a solution. The
// formulas are templates, so that they serve one point, a pack of points, or a batch.
#pragma once

#include <optional>
#include <vector>

#include "simd/loops.hpp"

// Candidates whose violations differ by less than this share are admitted together, so that rounding does not choose.
constexpr double tie_tolerance = 1e-6;

// The rows of a matrix of statistics, which has a column for each point.
enum Statistic {
    LAMBDA,
    LOSS,
    PENALTY,      // The penalty at lambda = 1.
    KKT,          // The worst relative KKT violation.
    WORKING_KKT,  // The worst within the working set.
    ITERATIONS,
    KKT_BEFORE,  // The violation before the last iteration.
    CHANGE,      // The change in the objective in the last iteration.
    N_STATISTICS
};

// The maxima of |beta| and l2 |beta| over the penalized coefficients. They set the ridge part of a violation's scale.
template <class V>
struct MaxCoefficients {
    V magnitude{}, weighted{};

    ALWAYS_INLINE void include(double l2, V beta) {
        magnitude = max_of(abs_of(beta), magnitude);
        weighted = max_of(abs_of(beta) * l2, weighted);
    }
};

template <class V>
ALWAYS_INLINE V soft_threshold(V x, V amount) {
    return max_of(x - amount, V{}) + min_of(x + amount, V{});
}

// One coefficient's part of the penalty. A group's penalty is lambda (l1 |beta| + l2 |beta|^2 / 2), where |beta| is its
// Euclidean norm. A group of several coefficients has no bounds, unless it is fixed at 0. Methods that concern a whole
// group are called on its first term.
struct PenaltyTerm {
    double l1, l2, lower, upper;
    double member_l1;  // A sparse group adds lambda times this for each member's absolute value. It is 0 if size is 1.
    double slope_l1, slope_l2, floor, ceiling;  // These define `violation_scale`.
    double rounding;                            // The rounding error that is allowed in its entry of the gradient.
    std::int32_t group, size;                   // `size` is the group's size, and is set only on its first coefficient.

    bool is_penalized() const { return l1 > 0 || l2 > 0; }
    bool is_fixed() const { return lower == upper; }

    // Returns the penalty's slope, clipped to [floor, ceiling]. A violation is measured relative to this.
    template <class V>
    ALWAYS_INLINE V violation_scale(V lambda, const MaxCoefficients<V>& maxima) const {
        const V slope = lambda * (min_of(maxima.magnitude * slope_l2, maxima.weighted) + slope_l1);
        return min_of(max_of(slope, V(floor)), V(ceiling));
    }

    // Returns an ungrouped coefficient's KKT violation: the objective's steepest feasible rate of descent, with the
    // sign of its direction. It is 0 at an optimum.
    template <class V>
    ALWAYS_INLINE V signed_violation(V lambda, V beta, V gradient) const {
        const V zero{}, smooth = gradient + lambda * l2 * beta, threshold = lambda * l1;
        const V up = -smooth - if_less(beta, zero, -threshold, threshold);
        const V down = smooth + if_less(zero, beta, threshold, -threshold);
        return if_less(beta, V(upper), max_of(up, zero), zero) - if_less(V(lower), beta, max_of(down, zero), zero);
    }

    // Returns the b that minimizes curvature b^2 / 2 - linear b plus the penalty, by soft thresholding and clipping.
    template <class V>
    ALWAYS_INLINE V coordinate_minimum(V lambda, V curvature, V linear) const {
        const V zero{}, total_curvature = curvature + lambda * l2;
        const V shrunk = soft_threshold(linear, lambda * l1) / total_curvature;
        return if_less(zero, total_curvature, min_of(max_of(shrunk, V(lower)), V(upper)), zero);
    }

    // Returns the slope of member_l1 |beta|, which is taken as 0 at zero.
    template <class V>
    ALWAYS_INLINE V member_slope(V beta) const {
        return if_less(V{}, beta, V(member_l1), if_less(beta, V{}, V(-member_l1), V{}));
    }

    // Returns a group's KKT violation, which is the norm of its smallest subgradient. beta(k) and gradient(k) give the
    // group's k-th entries.
    template <class V, class Beta, class Gradient>
    ALWAYS_INLINE V group_violation(V lambda, Beta beta, Gradient gradient) const {
        const V zero{};
        if (is_fixed()) return zero;
        V squares{}, slope_squares{};
        for (Index k = 0; k < size; ++k) squares = multiply_add(beta(k), beta(k), squares);
        const V penalty_rate = lambda * (if_less(zero, squares, V(l1) / sqrt_of(squares), zero) + l2);
        for (Index k = 0; k < size; ++k) {
            V signed_slope = multiply_add(penalty_rate, beta(k), gradient(k));
            if (member_l1 > 0)
                signed_slope = if_less(zero, abs_of(beta(k)), signed_slope + lambda * member_slope(beta(k)),
                                       soft_threshold(signed_slope, lambda * member_l1));
            // this[k] is the term of the group's k-th member. Its `rounding` is subtracted because a huge column's
            // rounding error would otherwise swamp the test of the tiny columns in its group.
            const V slope = max_of(abs_of(signed_slope) - this[k].rounding, zero);
            slope_squares = multiply_add(slope, slope, slope_squares);
        }
        return max_of(sqrt_of(slope_squares) - if_less(zero, squares, zero, lambda * l1), zero);
    }

    // Returns the norm of a group's gradient in the feasible directions, beyond its members' own thresholds. A zero
    // group enters when this exceeds lambda * l1.
    template <class V, class Gradient>
    ALWAYS_INLINE V gradient_norm(V lambda, Gradient gradient) const {
        if (size == 1) {
            if (lower < 0 && upper > 0) return abs_of(gradient(0));
            return is_fixed() ? V{} : upper > 0 ? -gradient(0) : gradient(0);
        }
        V squares{};
        for (Index k = 0; k < size && !is_fixed(); ++k) {
            const V excess = member_l1 > 0 ? soft_threshold(gradient(k), lambda * member_l1) : gradient(k);
            squares = multiply_add(excess, excess, squares);
        }
        return sqrt_of(squares);
    }

    // Returns the change in a group's penalty at lambda = 1. It works with differences, so that a tiny change is not
    // lost.
    template <class From, class To>
    ALWAYS_INLINE auto change(From from, To to) const {
        using V = decltype(from(0));
        V before{}, after{}, growth{}, members{};
        for (Index k = 0; k < size; ++k) {
            before = multiply_add(from(k), from(k), before);
            after = multiply_add(to(k), to(k), after);
            growth = multiply_add(to(k) - from(k), to(k) + from(k), growth);
            if (member_l1 > 0) members += abs_of(to(k)) - abs_of(from(k));
        }
        const V norms = sqrt_of(before) + sqrt_of(after);
        return growth * (if_less(V{}, norms, V(l1) / norms, V{}) + l2 / 2) + members * member_l1;
    }
};

// Makes the l1 term concave, as in MCP and SCAD. Its slope is whole until |beta| / l1 reaches `start`, and then falls
// linearly, to 0 at `end`. Both are for one particular lambda.
struct Taper {
    double start, end;

    // Returns the share of the slope that is left at this magnitude.
    double share(double magnitude, double l1) const {
        return l1 > 0 ? std::clamp((end - magnitude / l1) / (end - start), 0.0, 1.0) : 1;
    }

    // Returns what replaces l1 * magnitude.
    double value(double magnitude, double l1) const {
        const double capped = std::min(magnitude, end * l1), tapered = std::max(capped - start * l1, 0.0);
        return l1 * capped - tapered * tapered / (2 * (end - start));
    }
};

// An estimate of gradients, products @ combination, whose entry (j, l) is off by at most column_norms[j] * error[l]. It
// mirrors the Python record of the same name.
struct ScreeningBound {
    Matrix products, combination;
    Vector column_norms, error;
};

using Mask = Array<const bool, 1>;

// The penalty on some coefficients. The members of a group must be adjacent.
class Penalty {
    std::vector<PenaltyTerm> terms;

    Penalty() = default;
    void count_groups();

public:
    // These say whether any group has several members, and whether any l2 is positive.
    bool has_groups = false, has_ridge = false;
    std::optional<Taper> taper;  // Only the active-set method and `tangent` read this.

    Penalty(const Vector& l1, const Vector& l2, const Vector& member_l1, const Vector& lower, const Vector& upper,
            const Indices& group, const Vector& slope_l1, const Vector& slope_l2, const Vector& floor,
            const Vector& ceiling, const Vector& rounding);

    Index size() const { return static_cast<Index>(terms.size()); }
    const PenaltyTerm& operator[](Index j) const { return terms[j]; }
    Penalty take(const Indices& indices) const;

    // Returns the convex penalty that has the tapered one's slopes at beta. It measures violations on the same scale.
    Penalty tangent(const Vector& beta) const;

    // Tightens the bounds, so that no |beta[j]| exceeds limits[j].
    void confine(const Vector& limits) {
        for (Index j = 0; j < size(); ++j) {
            terms[j].lower = std::max(terms[j].lower, -limits(j));
            terms[j].upper = std::min(terms[j].upper, limits(j));
        }
    }

    // Checks the KKT conditions at many points. `beta` and `gradient` are (coefficients, points). It reads each point's
    // LAMBDA, and writes its PENALTY, KKT and WORKING_KKT. For each group outside the working set, `violations` gets
    // the worst violation over the points.
    void assess(const StridedMatrixOut& statistics, const StridedMatrix& beta, const StridedMatrix& gradient,
                const Mask& working, const VectorOut& violations) const;

    // Does the same for stationarity under a taper, whose ends are given for lambda = 1. The tapered penalty less this
    // one is smooth, so it is counted as part of the loss. PENALTY is the tapered penalty divided by lambda.
    void assess_tapered(double start, double end, const StridedMatrixOut& statistics, const StridedMatrix& beta,
                        const StridedMatrix& gradient, const Mask& working, const VectorOut& violations) const;

    // For one point without groups, writes the direction of steepest descent and returns the worst relative violation.
    double descent(double lambda, const Vector& beta, const Vector& gradient, const VectorOut& out) const;

    // Marks the coefficients that, if they are zero, might violate their KKT conditions at one of these points. The
    // bound proves that the others do not.
    void may_enter(const Vector& lambdas, const ScreeningBound& gradient, const Array<bool, 1>& out) const;

    // For each coefficient, writes the lambda below which this gradient would move it from zero. That is infinite if l1
    // is 0.
    void entry_lambdas(const Array<const double, 1, Layout::strided>& gradient, const VectorOut& out) const;
};
