// The penalty, coefficient by coefficient, and the optimality conditions that the certificate measures.
#pragma once

#include <vector>

#include "simd/loops.hpp"

// What is known of each point besides its coefficients and gradient. A table of facts has these rows.
enum Fact {
    LAMBDA,
    LOSS,
    PENALTY,      // at lambda = 1
    KKT,          // the worst violation
    WORKING_KKT,  // the worst within the working set
    ROUNDS,
    KKT_BEFORE,  // at the point that the last round started from
    CHANGE,      // of the objective in that round
    N_FACTS
};

// The penalized coefficients' max |beta| and max l2 |beta|, which size the ridge part of the certificate's divisor.
template <class V>
struct Largest {
    V size{}, ridged{};

    INLINED void include(double l2, V beta) {
        size = greater(size_of(beta), size);
        ridged = greater(size_of(beta) * l2, ridged);
    }
};

// A group is charged lambda (l1 |beta| + l2 |beta|^2 / 2). A group of several has no limits, unless it is pinned at 0.
struct Term {
    double l1, l2, lower, upper;
    double slope_l1, slope_l2, floor, ceiling;  // of the divisor
    double rounding;                            // of its entry of the gradient
    std::int32_t group, size;                   // `size` is the group's, and is set on its first coefficient

    bool penalized() const { return l1 > 0 || l2 > 0; }
    bool pinned() const { return lower == upper; }

    // What a violation is measured against.
    template <class V>
    INLINED V divisor(V lambda, const Largest<V>& largest) const {
        const V slope = lambda * (lesser(largest.size * slope_l2, largest.ridged) + slope_l1);
        return lesser(greater(slope, V(floor)), V(ceiling));
    }

    // The objective's steepest allowed descent along a lone coefficient, with its direction as sign. 0 at an optimum.
    template <class V>
    INLINED V descent(V lambda, V beta, V gradient) const {
        const V zero{}, smooth = gradient + lambda * l2 * beta, kink = lambda * l1;
        const V up = -smooth - if_less(beta, zero, -kink, kink);
        const V down = smooth + if_less(zero, beta, kink, -kink);
        return if_less(beta, V(upper), greater(up, zero), zero) - if_less(V(lower), beta, greater(down, zero), zero);
    }

    // Where a lone coefficient minimizes curvature b^2 / 2 - pull b, with its penalty and within its limits.
    template <class V>
    INLINED V minimum(V lambda, V curvature, V pull) const {
        const V zero{}, kink = lambda * l1, bend = curvature + lambda * l2;
        const V shrunk = (greater(pull - kink, zero) + lesser(pull + kink, zero)) / bend;
        return if_less(zero, bend, lesser(greater(shrunk, V(lower)), V(upper)), zero);
    }

    // The length of the steepest descent for the group that starts here, whose k-th entries are beta(k) and
    // gradient(k).
    template <class V, class Beta, class Gradient>
    INLINED V group_descent(V lambda, Beta beta, Gradient gradient) const {
        const V zero{};
        if (pinned()) return zero;
        V squares{}, slopes{};
        for (Index k = 0; k < size; ++k) squares = multiply_add(beta(k), beta(k), squares);
        const V bend = lambda * (if_less(zero, squares, V(l1) / root_of(squares), zero) + l2);
        for (Index k = 0; k < size; ++k) {
            // A huge column's rounding would otherwise swamp the test of the tiny ones in its group.
            const V slope = greater(size_of(multiply_add(bend, beta(k), gradient(k))) - this[k].rounding, zero);
            slopes = multiply_add(slope, slope, slopes);
        }
        return greater(root_of(slopes) - if_less(zero, squares, zero, lambda * l1), zero);
    }

    // How hard the gradient pulls the group that starts here away from zero, in the directions that are allowed.
    template <class Gradient>
    INLINED auto pull(Gradient gradient) const {
        using V = decltype(gradient(0));
        if (size == 1) {
            if (lower < 0 && upper > 0) return size_of(gradient(0));
            return pinned() ? V{} : upper > 0 ? -gradient(0) : gradient(0);
        }
        V squares{};
        for (Index k = 0; k < size && !pinned(); ++k) squares = multiply_add(gradient(k), gradient(k), squares);
        return root_of(squares);
    }

    // The change in the group's penalty at lambda = 1. It is written in differences, so that a tiny one is not lost.
    template <class From, class To>
    INLINED auto change(From from, To to) const {
        using V = decltype(from(0));
        V before{}, after{}, growth{};
        for (Index k = 0; k < size; ++k) {
            before = multiply_add(from(k), from(k), before);
            after = multiply_add(to(k), to(k), after);
            growth = multiply_add(to(k) - from(k), to(k) + from(k), growth);
        }
        const V norms = root_of(before) + root_of(after);
        return growth * (if_less(V{}, norms, V(l1) / norms, V{}) + l2 / 2);
    }
};

// The product of `parts` and `mix`, whose entry (j, l) is off by no more than sizes[j] * blur[l].
struct Survey {
    Table parts, mix;
    Vector sizes, blur;
};

using Flags = Array<const bool, 1>;

// The terms of some coefficients. Those of a group are neighbours.
class Terms {
    std::vector<Term> terms;

    Terms() = default;
    void count_groups();

public:
    bool grouped = false, ridged = false;  // whether any group has several coefficients, and any an l2

    Terms(const Vector& l1, const Vector& l2, const Vector& lower, const Vector& upper, const Indices& group,
          const Vector& slope_l1, const Vector& slope_l2, const Vector& floor, const Vector& ceiling,
          const Vector& rounding);

    Index size() const { return static_cast<Index>(terms.size()); }
    const Term& operator[](Index j) const { return terms[j]; }
    Terms take(const Indices& places) const;

    // Measures many points at once: `beta` and `gradient` are (coefficients, points). Reads each point's LAMBDA, and
    // writes its PENALTY, KKT and WORKING_KKT. `violations` gets the worst of each group that is not working.
    void assess(const StridedOut& facts, const Strided& beta, const Strided& gradient, const Flags& working,
                const VectorOut& violations) const;

    // Whether each coefficient, being zero, might violate its condition at one of these points.
    void may_enter(const Vector& lambdas, const Survey& gradient, const Array<bool, 1>& out) const;

    // For each coefficient, the lambda below which this gradient would move it from zero. Infinite if it has no kink.
    void entry_lambdas(const Array<const double, 1, Layout::strided>& gradient, const VectorOut& out) const;
};
