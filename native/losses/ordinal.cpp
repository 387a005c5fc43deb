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
constexpr int max_iterations = 300, max_halvings = 60;
// A step's size is its largest change in a threshold, or relative change in a width.
constexpr double last_step = 1e-7;  // What is left after this step is about its square.
constexpr double safe_step = 0.4;   // The curvature changes too little over this step for the loss to rise.
constexpr double flat_slope = 1e-17, min_curvature = 1e-20;  // These are shares of the total weight.
// The mean of expit(x) over a normal x with variance v is about expit(mean / sqrt(1 + attenuation * v)).
constexpr double attenuation = 0.346;

template <class V>
struct Sums {
    V loss{}, slope{}, curvature{};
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
        sums.curvature = multiply_add(weight * larger, smaller, sums.curvature);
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
    Sums<double> sums{sum_lanes(packs.loss), sum_lanes(packs.slope), sum_lanes(packs.curvature)};
    for (; i < end; ++i) add_packs<Full, 1>(eta, weights, residuals, i, threshold, sign, sums);
    return sums;
}

// Finds the thresholds of one point after another. Neighbouring points are alike, so each starts from the last.
class Profiler {
public:
    Doubles thresholds;

    explicit Profiler(const OrdinalRows& sorted)
        : thresholds(length(sorted.starts) - 2), rows(sorted), n(length(sorted.order)), count(thresholds.size()) {
        for (Doubles* vector : {&logits, &guess, &correction, &gradient, &diagonal, &coupling, &step})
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
        const double spread = start();
        for (int iteration = 0; iteration < max_iterations && std::isfinite(spread); ++iteration) {
            evaluate<false>();
            const double size = newton_step();
            if (size <= safe_step)
                add_scaled(thresholds.data(), step.data(), 1, count);
            else if (!backtrack(spread))
                break;
            if (size <= last_step) {
                for (Index k = 0; k < count; ++k) correction[k] = thresholds[k] - guess[k];
                return;
            }
        }
        std::fill(correction.begin(), correction.end(), 0.0);
        std::fill(thresholds.begin(), thresholds.end(), std::numeric_limits<double>::quiet_NaN());
    }

    // Sets the residuals at the thresholds that were last found, and returns the loss.
    double loss() { return evaluate<true>(); }

private:
    const OrdinalRows& rows;
    const Index n, count;
    const double* eta = nullptr;
    double *residuals = nullptr, total = 0;
    Doubles class_weights, logits;               // `logits` are the thresholds where eta is 0.
    Doubles guess, correction;                   // The last point's thresholds were its guess plus the correction.
    Doubles gradient, diagonal, coupling, step;  // coupling[k] is the curvature of the barrier below threshold k.

    // Guesses the thresholds from eta's mean and variance. Returns a length for the longest step, or NaN.
    double start() {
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
        return 4 * spread;
    }

    bool is_increasing() const {
        return std::adjacent_find(thresholds.begin(), thresholds.end(), std::greater_equal<>()) == thresholds.end();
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
            if (k == 0) continue;
            const double width = thresholds[k] - thresholds[k - 1], odds = 1 / std::expm1(width);
            loss += class_weights[k] * std::log1p(odds);
            gradient[k] -= class_weights[k] * odds;
            gradient[k - 1] += class_weights[k] * odds;
            coupling[k] = class_weights[k] * odds * (1 + odds);
        }
        return loss;
    }

    // Sets `step`, and returns its size. The elimination never subtracts, so a very narrow class loses no digits.
    double newton_step() {
        const auto is_flat = [&](double slope) { return std::abs(slope) <= flat_slope * total; };
        for (Index k = 0; k < count; ++k) step[k] = 0;
        if (std::all_of(gradient.begin(), gradient.end(), is_flat)) return 0;
        for (Index k = 0; k < count; ++k) {
            const double share = k ? coupling[k] / (coupling[k] + diagonal[k - 1]) : 0;
            step[k] = -gradient[k] + (k ? share * step[k - 1] : 0);
            if (k) diagonal[k] += share * diagonal[k - 1];
        }
        double size = std::abs(step[count - 1] /= diagonal[count - 1]);
        for (Index k = count - 2; k >= 0; --k) {
            step[k] = (step[k] + coupling[k + 1] * step[k + 1]) / (coupling[k + 1] + diagonal[k]);
            // A change in the width that the thresholds' last digits cannot hold does not count.
            const double noise = 4 * std::numeric_limits<double>::epsilon() * std::abs(thresholds[k]);
            const double change = (std::abs(step[k + 1] - step[k]) - noise) / (thresholds[k + 1] - thresholds[k]);
            size = std::max({std::abs(step[k]), change, size});
        }
        return size;
    }

    // Takes as much of a long step as lowers the loss, but no more than `longest`. Returns false if none does.
    bool backtrack(double longest) {
        const Doubles from = thresholds;
        const double before = evaluate<true>();
        double share = 1;
        for (double move : step) share = std::min(share, longest / std::abs(move));
        for (int halving = 0; halving < max_halvings; ++halving, share /= 2) {
            for (Index k = 0; k < count; ++k) thresholds[k] = from[k] + share * step[k];
            if (!is_increasing()) continue;
            // By convexity, the loss has also fallen if it is still falling, though rounding may hide that.
            if (evaluate<true>() < before || dot(gradient.data(), step.data(), count) <= 0) return true;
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
