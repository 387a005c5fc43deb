// A row of class k has the chance expit(t[k] - eta) - expit(t[k - 1] - eta), which factors into
//
//     expit(t[k] - eta) * expit(eta - t[k - 1]) * (1 - e^-(t[k] - t[k - 1])).
//
// So the loss is a logistic loss for each threshold, on the two classes beside it, plus a barrier on the width of each
// inner class. It is convex (Pratt, 1981), its Hessian in the thresholds is tridiagonal, and Newton's method minimizes
// it in time that is linear in the rows and the classes.
#include "losses/ordinal.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "simd/loops.hpp"
#include "simd/math.hpp"

namespace {

using Doubles = std::vector<double>;

constexpr Index points_per_block = 8;  // These fill a cache line of a row of eta.
constexpr int max_iterations = 1000;
constexpr double min_share = 1e-18;  // A step is not halved beyond this.
constexpr double not_found = std::numeric_limits<double>::quiet_NaN(), epsilon = std::numeric_limits<double>::epsilon();
// A step's size is its largest change in a threshold, or relative change in a width.
constexpr double last_step = 1e-5;  // What is left after this step is about its cube.
constexpr double safe_step = 0.3;   // The curvature changes too little over this step for the loss to rise.
constexpr double flat_slope = 1e-14, min_curvature = 1e-20;  // These are shares of the total weight.
// The mean of expit(x) over a normal x with variance v is about expit(mean / sqrt(1 + attenuation * v)).
constexpr double attenuation = 0.346;

template <class V>
struct Sums {
    V loss{}, slope{}, curvature{}, third{};
};

// Adds N packs of rows, from row i on, to the sums of weight * log(1 + e^z) and its derivatives in z, where z is
// sign * (eta - threshold). Only if Full does it sum the loss, and add the derivative in eta to `residuals`.
template <bool Full, int N, class V>
ALWAYS_INLINE void add_packs(const double* eta, const double* weights, double* residuals, Index i, double threshold,
                             double sign, Sums<V>& sums) {
    const V zero = 0;
    V z[N], tail[N];
    UNROLL for (int k = 0; k < N; ++k) {
        z[k] = (load_as(zero, eta + i + k * lanes_of<V>) - threshold) * sign;
        tail[k] = -abs_of(z[k]);
    }
    exponentiate(tail);
    UNROLL for (int k = 0; k < N; ++k) {
        const Index at = i + k * lanes_of<V>;
        const V weight = load_as(zero, weights + at), larger = V(1) / (tail[k] + 1), smaller = tail[k] * larger;
        const V slope = weight * if_less(zero, z[k], larger, smaller);
        sums.slope += slope;
        const V curvature = weight * larger * smaller;
        sums.curvature += curvature;
        sums.third = multiply_add(curvature, if_less(zero, z[k], smaller - larger, larger - smaller), sums.third);
        if constexpr (Full) {
            sums.loss = multiply_add(weight, max_of(z[k], zero) + log1p_on_unit_interval(tail[k]), sums.loss);
            write(residuals + at, multiply_add(slope, V(sign), load_as(zero, residuals + at)));
        }
    }
}

template <bool Full>
FLATTEN NOINLINE Sums<double> logistic_sums(const double* eta, const double* weights, double* residuals, Index i,
                                            Index end, double threshold, double sign) {
    constexpr Index step = exp_interleave * lanes;
    Sums<Pack> packs;
    for (; i + step <= end; i += step)
        add_packs<Full, exp_interleave>(eta, weights, residuals, i, threshold, sign, packs);
    for (; i + lanes <= end; i += lanes) add_packs<Full, 1>(eta, weights, residuals, i, threshold, sign, packs);
    Sums<double> sums{sum_lanes(packs.loss), sum_lanes(packs.slope), sum_lanes(packs.curvature),
                      sum_lanes(packs.third)};
    for (; i < end; ++i) add_packs<Full, 1>(eta, weights, residuals, i, threshold, sign, sums);
    return sums;
}

// Finds the thresholds of one point after another. Neighbouring points are alike, so each starts from the last.
class Profiler {
public:
    Doubles thresholds;

    explicit Profiler(const OrdinalRows& sorted)
        : thresholds(length(sorted.starts) - 2), rows(sorted), n(length(sorted.order)), count(thresholds.size()) {
        for (Doubles* vector :
             {&logits, &guess, &correction, &gradient, &diagonal, &coupling, &third, &radii, &bend, &step})
            vector->resize(count);
        const double* weights = rows.weights.data();
        for (Index k = 0; k <= count; ++k)
            class_weights.push_back(std::accumulate(weights + rows.starts(k), weights + rows.starts(k + 1), 0.0));
        for (Index k = 0; k < count; ++k) logits[k] = total += class_weights[k];
        total += class_weights[count];
        double above = 0;
        for (Index k = count - 1; k >= 0; --k) logits[k] = std::log(logits[k] / (above += class_weights[k + 1]));
    }

    // Sets `thresholds` for a sorted eta, to NaN if there is no minimum. The residuals are only a work space.
    void minimize(const double* sorted_eta, double* sorted_residuals) {
        eta = sorted_eta;
        residuals = sorted_residuals;
        if (count == 0) return;
        bool is_sound = start();
        for (int iteration = 0; iteration < max_iterations && is_sound; ++iteration) {
            evaluate<false>();
            const double size = newton_step();
            if (size > last_step && is_flat()) return;
            if (size <= safe_step)
                take_step();
            else
                is_sound = take_damped_step();
            if (size <= last_step) {
                for (Index k = 0; k < count; ++k) correction[k] = thresholds[k] - guess[k];
                return;
            }
        }
        std::fill(correction.begin(), correction.end(), 0.0);
        std::fill(thresholds.begin(), thresholds.end(), not_found);
    }

    // Sets the residuals at the thresholds that were last found, and returns the loss.
    double loss() { return evaluate<true>(); }

private:
    const OrdinalRows& rows;
    const Index n, count;
    const double* eta = nullptr;
    double *residuals = nullptr, total = 0;
    Doubles class_weights, logits;      // `logits` are the thresholds where eta is 0.
    Doubles guess, correction;          // The last point's thresholds were its guess plus the correction.
    Doubles gradient, diagonal, third;  // `diagonal` and `third` are derivatives of the logistic losses alone.
    Doubles radii;                      // A long step moves no threshold much farther than this.
    Doubles coupling;                   // Entry k is the curvature of the barrier below threshold k.
    Doubles step, bend;                 // These are the first and second orders of the move to the minimum.

    // Guesses the thresholds from eta's mean and variance. Returns whether those are finite.
    bool start() {
        const double* weights = rows.weights.data();
        const double mean = dot(eta, weights, n) / total;
        Pack packs{};
        double squares = 0;
        for_each_vector(n, [&](auto v, Index i) {
            const auto distance = load_as(v, eta + i) - mean, square = load_as(v, weights + i) * distance * distance;
            if constexpr (std::is_same_v<decltype(v), Pack>)
                packs += square;
            else
                squares += sum_lanes(square);
        });
        const double spread = std::sqrt(1 + attenuation * (squares + sum_lanes(packs)) / total);
        for (Index k = 0; k < count; ++k) thresholds[k] = (guess[k] = mean + spread * logits[k]) + correction[k];
        if (!is_increasing()) thresholds = guess;
        std::fill(radii.begin(), radii.end(), 4 * spread);
        return std::isfinite(spread);
    }

    bool is_increasing() const {
        return std::adjacent_find(thresholds.begin(), thresholds.end(), std::greater_equal<>()) == thresholds.end();
    }

    // A threshold's last digits cannot hold a smaller change than this.
    double resolution(Index k) const { return 4 * epsilon * std::abs(thresholds[k]); }

    // Returns whether the slopes in the first threshold and in each width are only rounding. Between separated classes
    // there is hardly any curvature, and Newton's steps would follow that rounding for ever.
    bool is_flat() const {
        double slope = 0;
        for (Index k = count - 1; k >= 0; --k)
            if (!(std::abs(slope += gradient[k]) <= flat_slope * total + coupling[k] * resolution(k))) return false;
        return true;
    }

    // Computes the derivatives in the thresholds. If Full, it also sets `residuals` and returns the loss.
    template <bool Full>
    double evaluate() {
        if (Full) std::fill_n(residuals, n, 0.0);
        double loss = 0;
        for (Index k = 0; k < count; ++k) {
            const auto sums_of = [&](Index c, double sign) {
                return logistic_sums<Full>(eta, rows.weights.data(), residuals, rows.starts(c), rows.starts(c + 1),
                                           thresholds[k], sign);
            };
            const Sums<double> below = sums_of(k, 1), above = sums_of(k + 1, -1);
            loss += below.loss + above.loss;
            gradient[k] = above.slope - below.slope;
            diagonal[k] = below.curvature + above.curvature + min_curvature * total;
            third[k] = above.third - below.third;
            if (k == 0) continue;
            const double width = thresholds[k] - thresholds[k - 1], odds = 1 / std::expm1(width);
            loss += class_weights[k] * std::log1p(odds);
            gradient[k] -= class_weights[k] * odds;
            gradient[k - 1] += class_weights[k] * odds;
            coupling[k] = class_weights[k] * odds * (1 + odds);
        }
        return loss;
    }

    // Replaces x by minus the inverse Hessian times x, once `newton_step` has left the pivots in `diagonal`.
    void solve(Doubles& x) const {
        for (Index k = 1; k < count; ++k) x[k] += x[k - 1] * coupling[k] / (coupling[k] + diagonal[k - 1]);
        x[count - 1] /= -diagonal[count - 1];
        for (Index k = count - 2; k >= 0; --k)
            x[k] = (coupling[k + 1] * x[k + 1] - x[k]) / (coupling[k + 1] + diagonal[k]);
    }

    // Sets `step`, and returns its size. The elimination never subtracts, so a very narrow class loses no digits.
    double newton_step() {
        for (Index k = 1; k < count; ++k)
            diagonal[k] += diagonal[k - 1] * coupling[k] / (coupling[k] + diagonal[k - 1]);
        solve(step = gradient);
        double size = std::abs(step[0]);
        for (Index k = 1; k < count; ++k) {
            const double change =
                (std::abs(step[k] - step[k - 1]) - resolution(k)) / (thresholds[k] - thresholds[k - 1]);
            size = std::max({size, std::abs(step[k]), change});
        }
        return size;
    }

    // Takes a short step with Chebyshev's correction, which uses third derivatives and so saves a pass over the rows.
    void take_step() {
        for (Index k = 0; k < count; ++k) {
            bend[k] = third[k] * step[k] * step[k] / 2;
            if (k == 0) continue;
            const double widening = step[k] - step[k - 1], width = thresholds[k] - thresholds[k - 1];
            const double of_barrier = coupling[k] / std::tanh(width / 2) * widening * widening / 2;
            bend[k] -= of_barrier;
            bend[k - 1] += of_barrier;
        }
        solve(bend);
        for (Index k = 0; k < count; ++k) thresholds[k] += step[k] + bend[k];
    }

    // Takes a long step, which is damped by the radii and then halved until the loss falls. Returns whether it does.
    bool take_damped_step() {
        const Doubles from = thresholds;
        const double before = evaluate<true>();
        for (Index k = 0; k < count; ++k) diagonal[k] += std::abs(gradient[k]) / radii[k];
        newton_step();
        for (double share = 1; share > min_share; share /= 2) {
            for (Index k = 0; k < count; ++k) thresholds[k] = from[k] + share * step[k];
            if (!is_increasing()) continue;
            // By convexity, the loss has also fallen if it is still falling, though rounding may hide that.
            if (!(evaluate<true>() < before || dot(gradient.data(), step.data(), count) <= 0)) continue;
            for (Index k = 0; k < count; ++k) {
                const double moved = share * std::abs(step[k]);
                radii[k] = std::max(gradient[k] * step[k] > 0 ? moved / 2 : std::max(2 * moved, radii[k]), 1.0);
            }
            return true;
        }
        return false;
    }
};

}  // namespace

void profile_thresholds(const OrdinalRows& rows, const MatrixOut& eta, Index first_point, Index end_point,
                        const MatrixOut& thresholds, const std::optional<VectorOut>& loss) {
    const Index n = length(rows.order);
    const AlignedBuffer<double> columns(n * (1 + std::min(points_per_block, end_point - first_point)));
    Profiler profiler(rows);
    for (Index first = first_point; first < end_point; first += points_per_block) {
        // Each point's residuals replace the point before it, so the block needs only one spare column.
        const Index width = std::min(points_per_block, end_point - first);
        for (Index i = 0; i < n; ++i) {
            const double* row = &eta(rows.order(i), first);
            for (Index j = 0; j < width; ++j) columns.data[(j + 1) * n + i] = row[j];
        }
        for (Index j = 0; j < width; ++j) {
            profiler.minimize(columns.data + (j + 1) * n, columns.data + j * n);
            if (loss) (*loss)(first + j) = profiler.loss();
            std::copy(profiler.thresholds.begin(), profiler.thresholds.end(), &thresholds(first + j, 0));
        }
        for (Index i = 0; loss && i < n; ++i) {
            double* row = &eta(rows.order(i), first);
            for (Index j = 0; j < width; ++j) row[j] = columns.data[j * n + i];
        }
    }
}
