// The exact update of one group in block descent.
#pragma once

#include "quadratic/batch.hpp"

// Overwrites the symmetric k x k matrix `a` with one that is nearly diagonal, by Jacobi's rotations. The rows of
// `axes`, which starts as the identity, become its basis. Correlations decide, so the columns' units do not matter.
inline void diagonalize(double* a, double* axes, Index k) {
    constexpr double slight = 1e-3;  // a correlation that loosens a bound too little to matter
    constexpr int most_sweeps = 12;  // convergence is quadratic, so only rounding in a singular block needs more
    bool rotated = true;
    for (int sweep = 0; sweep < most_sweeps && rotated; ++sweep) {
        rotated = false;
        for (Index i = 0; i < k; ++i) {
            for (Index j = i + 1; j < k; ++j) {
                const double off = a[i * k + j], first = a[i * k + i], second = a[j * k + j];
                if (!(off * off > slight * slight * std::abs(first * second))) continue;
                const double gap = (second - first) / 2;
                const double tangent = off / (gap + std::copysign(std::sqrt(gap * gap + off * off), gap));
                const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = tangent * cosine;
                const auto turn = [=](double& x, double& y) {
                    const double old = x;
                    x = cosine * x - sine * y;
                    y = sine * old + cosine * y;
                };
                for (Index r = 0; r < k; ++r) turn(a[r * k + i], a[r * k + j]);
                for (Index r = 0; r < k; ++r) turn(a[i * k + r], a[j * k + r]);
                for (Index r = 0; r < k; ++r) turn(axes[i * k + r], axes[j * k + r]);
                rotated = true;
            }
        }
    }
}

// For each group, a diagonal matrix that bounds its block of the Hessian, in some basis.
class Bounds {
    static constexpr Index most_rotated = 48;  // beyond this size, turning a group costs more than reading it
    static constexpr double flattest = 1e-11;  // share of a direction's curvature that rounding may have hidden
    std::vector<std::vector<double>> bases;    // by a group's first coefficient; empty for the usual one

public:
    std::vector<Batch> diagonal;

    const double* axes(Index first) const { return bases[first].empty() ? nullptr : bases[first].data(); }

    void resize(Index size) {
        diagonal.resize(size);
        bases.resize(size);
    }

    // A group's norm is the same in any basis, and in its block's eigenvectors Gershgorin's bound is all but exact.
    template <class Entry>
    void fit(Index first, Index k, Entry entry) {
        if (k == 1) {
            diagonal[first] = entry(0, 0);
            return;
        }
        std::vector<double> block(k * k), sizes(k), roots(k);
        for (Index i = 0; i < k; ++i) {
            for (Index j = i; j < k; ++j) block[i * k + j] = block[j * k + i] = entry(i, j);
            sizes[i] = block[i * k + i];
        }
        std::vector<double>& basis = bases[first];
        if (k <= most_rotated) {
            basis.resize(k * k);
            for (Index i = 0; i < k; ++i) basis[i * k + i] = 1;
            diagonalize(block.data(), basis.data(), k);
        }
        for (Index i = 0; i < k; ++i) {
            double uncancelled = 0;
            for (Index j = 0; j < k && !basis.empty(); ++j) uncancelled += std::pow(basis[i * k + j], 2) * sizes[j];
            roots[i] = std::sqrt(std::abs(block[i * k + i]) + flattest * uncancelled);
        }
        for (Index i = 0; i < k; ++i) {
            double sum = roots[i];
            for (Index j = 0; j < k; ++j)
                if (j != i && roots[j] > 0) sum += std::abs(block[i * k + j]) / roots[j];
            diagonal[first + i] = roots[i] * sum;
        }
    }
};

// Overwrites z with the minimizer of sum (e b^2 / 2 - z b) + kink |b|, where e = bound + ridge. `guess` is at |b|.
INLINED void shrink_group(Batch* z, const Batch* bound, Index count, Batch kink, Batch ridge, Batch guess) {
    constexpr int most_steps = 60;   // enough for bounds that span many powers of ten
    constexpr double enough = 1e-5;  // a last step of this share leaves an error of its square
    const Batch zero{};
    Batch squares{}, stiffest{};
    for (Index k = 0; k < count; ++k) {
        squares = multiply_add(z[k], z[k], squares);
        stiffest = greater(bound[k] + ridge, stiffest);
    }
    // Newton's first step lands below the root, and from there it rises monotonically.
    const Batch least = if_less(zero, stiffest, greater((root_of(squares) - kink) / stiffest, zero), zero);
    Batch norm = if_less(zero, least, greater(guess, least), zero);
    for (int steps = 0; steps < most_steps; ++steps) {
        Batch sum{}, slope{};
        for (Index k = 0; k < count; ++k) {
            const Batch e = bound[k] + ridge, inverse = Batch(1) / multiply_add(e, norm, kink), ratio = z[k] * inverse;
            sum = multiply_add(ratio, ratio, sum);
            slope = multiply_add(ratio * ratio, e * inverse, slope);
        }
        const Batch step = sum * (root_of(sum) - 1) / slope;
        const Batch change = if_less(zero, lesser(least, kink), if_less(size_of(step), INFINITY, step, zero), zero);
        norm = greater(norm + change, least);
        if (!any_less(norm * enough, size_of(change))) break;
    }
    for (Index k = 0; k < count; ++k) {
        const Batch divisor = multiply_add(bound[k] + ridge, norm, kink);
        z[k] = if_less(zero, divisor, z[k] * norm / divisor, zero);
    }
}
