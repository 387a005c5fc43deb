// The exact update of one group in block descent.
#pragma once

#include "simd/loops.hpp"

// Overwrites the symmetric k x k matrix `a` with its eigenvalues on the diagonal, by Jacobi's rotations. The rows of
// `q`, which starts as zeros, become the eigenvectors.
inline void diagonalize(double* a, double* q, Index k) {
    for (Index i = 0; i < k; ++i) q[i * k + i] = 1;
    for (int sweep = 0, rotated = 1; sweep < 30 && std::exchange(rotated, 0); ++sweep)
        for (Index i = 0; i < k; ++i)
            for (Index j = i + 1; j < k; ++j) {
                const double off = a[i * k + j], first = a[i * k + i], second = a[j * k + j];
                if (!(std::abs(off) > 1e-4 * (std::abs(first) + std::abs(second)))) continue;
                const double gap = (second - first) / 2,
                             t = off / (gap + std::copysign(std::sqrt(gap * gap + off * off), gap));
                const double c = 1 / std::sqrt(1 + t * t), s = t * c;
                const auto turn = [=](double& x, double& y) {
                    const double old = x;
                    x = c * x - s * y, y = s * old + c * y;
                };
                for (Index r = 0; r < k; ++r) turn(a[r * k + i], a[r * k + j]);
                for (Index r = 0; r < k; ++r) turn(a[i * k + r], a[j * k + r]), turn(q[i * k + r], q[j * k + r]);
                rotated = 1;
            }
}

// For each group, a diagonal that bounds its block of the Hessian.
struct Bounds {
    std::vector<double> bound;
    std::vector<std::vector<double>> axes;  // by a group's first coefficient: the bound's basis, if not the usual one

    void resize(Index size) { bound.resize(size), axes.resize(size); }

    // A group's norm is the same in any basis, and in its block's eigenvectors the bound is all but exact.
    // `entry` is asked for the upper triangle, row by row. Returns false where the size rules this out.
    template <class Entry>
    bool rotate(Index first, Index k, Entry entry) {
        if (k < 2 || k > 32) return false;
        std::vector<double> block(k * k);
        for (Index i = 0; i < k; ++i)
            for (Index j = i; j < k; ++j) block[i * k + j] = block[j * k + i] = entry(first + i, first + j);
        axes[first].resize(k * k);
        diagonalize(block.data(), axes[first].data(), k);
        double trace = 0;
        for (Index i = 0; i < k; ++i) trace += std::abs(block[i * k + i]);
        for (Index i = 0; i < k; ++i) {
            bound[first + i] = 1e-12 * trace;
            for (Index j = 0; j < k; ++j) bound[first + i] += std::abs(block[i * k + j]);
        }
        return true;
    }
};

// Overwrites z with the minimizer of sum (e b^2 / 2 - z b) + kink |b|, where e = bound + ridge. `guess` is at |b|.
inline void shrink_group(double* z, const double* bound, Index count, double kink, double ridge, double guess) {
    const double pull = std::sqrt(dot(z, z, count)), most = *std::max_element(bound, bound + count) + ridge;
    if (pull <= kink || most <= 0) return std::fill(z, z + count, 0.0);
    // Newton's first step lands below the root, and from there it rises monotonically.
    const double least = (pull - kink) / most;
    double norm = kink > 0 ? std::max(least, guess) : least;
    for (int steps = 0; steps < 50 && kink > 0; ++steps) {
        double sum = 0, slope = 0;
        for (Index k = 0; k < count; ++k) {
            const double e = bound[k] + ridge, inverse = 1 / (e * norm + kink), share = z[k] * z[k] * inverse * inverse;
            sum += share, slope += share * e * inverse;
        }
        const double change = sum * (std::sqrt(sum) - 1) / slope;
        if (!std::isfinite(change)) break;
        norm = std::max(norm + change, least);
        if (std::abs(change) < 1e-7 * norm) break;  // what is left is its square
    }
    for (Index k = 0; k < count; ++k) z[k] = z[k] == 0 ? 0 : z[k] * norm / ((bound[k] + ridge) * norm + kink);
}
