// The update of one group in block coordinate descent for the group lasso (Yuan and Lin, 2006). The group's block of
// the Hessian is diagonalized once. Each update is then nearly exact, and needs only Newton's method on the group's
// norm, as in Qin, Scheinberg and Goldfarb (2013).
#pragma once

#include "quadratic/batch.hpp"
#include "quadratic/penalty.hpp"

// Nearly diagonalizes the symmetric k x k matrix `a` in place, by Jacobi rotations. `axes` must start as the identity,
// and its rows become the new basis. The test for convergence uses correlations, so the columns' units do not matter.
inline void diagonalize(double* a, double* axes, Index k) {
    constexpr double negligible_correlation = 1e-3;  // A smaller correlation hardly loosens the bound.
    constexpr int max_sweeps = 12;  // Convergence is quadratic, so only rounding in a singular block needs more.
    bool rotated = true;
    for (int sweep = 0; sweep < max_sweeps && rotated; ++sweep) {
        rotated = false;
        for (Index i = 0; i < k; ++i) {
            for (Index j = i + 1; j < k; ++j) {
                const double off = a[i * k + j], first = a[i * k + i], second = a[j * k + j];
                if (!(off * off > negligible_correlation * negligible_correlation * std::abs(first * second))) continue;
                const double half_difference = (second - first) / 2;
                const double tangent =
                    off / (half_difference +
                           std::copysign(std::sqrt(half_difference * half_difference + off * off), half_difference));
                const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = tangent * cosine;
                const auto rotate = [=](double& x, double& y) {
                    const double old = x;
                    x = cosine * x - sine * y;
                    y = sine * old + cosine * y;
                };
                for (Index r = 0; r < k; ++r) rotate(a[r * k + i], a[r * k + j]);
                for (Index r = 0; r < k; ++r) rotate(a[i * k + r], a[j * k + r]);
                for (Index r = 0; r < k; ++r) rotate(axes[i * k + r], axes[j * k + r]);
                rotated = true;
            }
        }
    }
}

// For each group, a diagonal matrix that majorizes the group's block of the Hessian in some orthonormal basis.
class DiagonalBounds {
    static constexpr Index max_rotated_size = 48;    // Rotating a larger group costs more than reading its columns.
    static constexpr double rounding_share = 1e-11;  // Rounding may have hidden this share of a direction's curvature.
    // Each group's basis, at the index of its first coefficient. It is empty if that is the standard basis.
    std::vector<std::vector<double>> bases;

public:
    std::vector<Batch> diagonal;

    const double* axes(Index first) const { return bases[first].empty() ? nullptr : bases[first].data(); }

    void resize(Index size) {
        diagonal.resize(size);
        bases.resize(size);
    }

    // Bounds a group's block, whose entries are entry(a, b). A group's norm is the same in any orthonormal basis, and
    // in the block's eigenvectors Gershgorin's bound is almost exact. A sparse group must keep the standard basis.
    template <class Entry>
    void fit(Index first, const PenaltyTerm& term, Entry entry) {
        const Index k = term.size;
        bases[first].clear();
        if (k == 1) {
            diagonal[first] = entry(0, 0);
            return;
        }
        std::vector<double> block(k * k), variances(k), roots(k);
        for (Index i = 0; i < k; ++i) {
            for (Index j = i; j < k; ++j) block[i * k + j] = block[j * k + i] = entry(i, j);
            variances[i] = block[i * k + i];
        }
        std::vector<double>& basis = bases[first];
        if (k <= max_rotated_size && term.member_l1 == 0) {
            basis.resize(k * k);
            for (Index i = 0; i < k; ++i) basis[i * k + i] = 1;
            diagonalize(block.data(), basis.data(), k);
        }
        for (Index i = 0; i < k; ++i) {
            double uncancelled = 0;
            for (Index j = 0; j < k && !basis.empty(); ++j) uncancelled += std::pow(basis[i * k + j], 2) * variances[j];
            roots[i] = std::sqrt(std::abs(block[i * k + i]) + rounding_share * uncancelled);
        }
        for (Index i = 0; i < k; ++i) {
            double sum = roots[i];
            for (Index j = 0; j < k; ++j)
                if (j != i && roots[j] > 0) sum += std::abs(block[i * k + j]) / roots[j];
            diagonal[first + i] = roots[i] * sum;
        }
    }
};

// Overwrites z with the b that minimizes sum (e b^2 / 2 - z b) + threshold |b|, where e = bound + ridge. It solves the
// secular equation for the norm |b|, starting from `guess`.
ALWAYS_INLINE void minimize_group_block(Batch* z, const Batch* bound, Index count, Batch threshold, Batch ridge,
                                        Batch guess) {
    constexpr int max_steps = 60;            // This is enough for bounds that span many powers of ten.
    constexpr double step_tolerance = 1e-5;  // A last step of this relative size leaves an error of its square.
    const Batch zero{};
    Batch squares{}, max_curvature{};
    for (Index k = 0; k < count; ++k) {
        squares = multiply_add(z[k], z[k], squares);
        max_curvature = max_of(bound[k] + ridge, max_curvature);
    }
    // Newton's first step lands below the root, and later steps rise to it monotonically.
    const Batch lower_bound =
        if_less(zero, max_curvature, max_of((sqrt_of(squares) - threshold) / max_curvature, zero), zero);
    Batch norm = if_less(zero, lower_bound, max_of(guess, lower_bound), zero);
    for (int steps = 0; steps < max_steps; ++steps) {
        Batch sum{}, slope{};
        for (Index k = 0; k < count; ++k) {
            const Batch e = bound[k] + ridge, inverse = Batch(1) / multiply_add(e, norm, threshold),
                        ratio = z[k] * inverse;
            sum = multiply_add(ratio, ratio, sum);
            slope = multiply_add(ratio * ratio, e * inverse, slope);
        }
        const Batch step = sum * (sqrt_of(sum) - 1) / slope;
        const Batch change =
            if_less(zero, min_of(lower_bound, threshold), if_less(abs_of(step), INFINITY, step, zero), zero);
        norm = max_of(norm + change, lower_bound);
        if (!any_less(norm * step_tolerance, abs_of(change))) break;
    }
    for (Index k = 0; k < count; ++k) {
        const Batch denominator = multiply_add(bound[k] + ridge, norm, threshold);
        z[k] = if_less(zero, denominator, z[k] * norm / denominator, zero);
    }
}
