// One coefficient's penalty, and its optimality condition. The fields are the columns of `Penalty.table`.
#pragma once

#include "simd/loops.hpp"

struct Term {
    double l1, l2, lower, upper, group, slope_l1, slope_l2, floor, ceiling;

    bool is_intercept() const { return group < 0; }

    // What a violation is measured against, where `largest` is the largest coefficient's size.
    double divisor(double lambda, double largest) const {
        const double slope = lambda * (slope_l1 + slope_l2 * largest), floored = slope > floor ? slope : floor;
        return floored < ceiling ? floored : ceiling;
    }

    // The objective's steepest allowed descent along this coefficient, with its direction as sign. 0 at an optimum.
    double descent(double lambda, double beta, double gradient) const {
        const double smooth = gradient + lambda * l2 * beta, kink = lambda * l1;
        const double up = -smooth - (beta >= 0 ? kink : -kink), down = smooth + (beta > 0 ? kink : -kink);
        return (up > 0 && beta < upper ? up : 0) - (down > 0 && beta > lower ? down : 0);
    }

    // How hard the gradient pulls a group of `size` coefficients away from zero, in the directions that are allowed.
    double pull(const double* gradient, Index size = 1) const {
        const double up = upper > 0 ? -1 : 0, down = lower < 0;
        return size == 1 ? std::max(up * *gradient, down * *gradient) : down * std::sqrt(dot(gradient, gradient, size));
    }

    // `descent` as a length, for the group of `size` coefficients that starts here.
    double group_descent(double lambda, const double* beta, const double* gradient, Index size, Index stride) const {
        if (lower == upper) return 0;  // the only limits that a group can have
        double norm = 0, sum = 0;
        for (Index k = 0; k < size; ++k) norm += beta[k * stride] * beta[k * stride];
        const double pull = lambda * (l2 + (norm > 0 ? l1 / std::sqrt(norm) : 0));
        for (Index k = 0; k < size; ++k) {
            const double slope = gradient[k * stride] + pull * beta[k * stride];
            sum += slope * slope;
        }
        return norm > 0 ? std::sqrt(sum) : std::max(std::sqrt(sum) - lambda * l1, 0.0);
    }
};

struct Terms {
    const Term* term;
    Index size;

    explicit Terms(const Table& table) : term(reinterpret_cast<const Term*>(table.data())), size(length(table)) {}
    const Term& operator[](Index j) const { return term[j]; }

    // A group's coefficients are neighbours.
    Index group_size(Index first) const {
        Index end = first + 1;
        while (end < size && term[end].group == term[first].group) ++end;
        return end - first;
    }

    double largest(const double* beta) const {
        double most = 0;
        for (Index j = 0; j < size; ++j)
            if (!term[j].is_intercept()) most = std::max(most, std::abs(beta[j]));
        return most;
    }

    // The penalty at lambda = 1.
    double value(const double* beta, Index stride = 1) const {
        double sum = 0;
        for (Index j = 0, count; j < size; j += count) {
            count = group_size(j);
            double squares = 0;
            for (Index k = j; k < j + count; ++k) squares += beta[k * stride] * beta[k * stride];
            if (squares == 0) continue;
            sum +=
                term[j].l1 * (count == 1 ? std::abs(beta[j * stride]) : std::sqrt(squares)) + term[j].l2 * squares / 2;
        }
        return sum;
    }
};

// beta and gradient are (coefficients, points). `by_point` gets three rows: each point's worst violation, its worst
// among the `working` coefficients, and its penalty. `by_term` gets each coefficient's worst, shared within a group.
void assess(const Table& table, const Vector& lambdas, const Table& beta, const Table& gradient,
            const Array<const bool, 1>& working, const TableOut& by_point, const VectorOut& by_term);

// Whether each coefficient, being zero, might violate its condition at some point, if gradient[j, l] can be off by
// sizes[j] * blur[l].
void may_enter(const Table& table, const Vector& lambdas, const Table& gradient, const Vector& sizes,
               const Vector& blur, const Array<bool, 1>& out);

// For each coefficient, the lambda below which this gradient would move it from zero. Infinite if it has no kink.
void entry_lambdas(const Table& table, const Vector& gradient, const VectorOut& out);
