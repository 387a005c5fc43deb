// Vectorized exp and log, and the two losses whose passes they would otherwise dominate.
#include "common.hpp"

namespace {

constexpr double ln2_high = 0.693147180369123816490, ln2_low = 1.90821492927058770002e-10;

template <class To, class From>
To bits_as(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// e^x = 2^k e^r with |r| <= ln(2) / 2, where the series to r^12 is good to an ulp or two. Saturates above 709.
inline double fast_exp(double x) {
    const double clamped = x > 709 ? 709 : x < -708 ? -708 : x;
    const double rounder = 6755399441055744.0;  // 1.5 * 2^52: adding it leaves k in the low bits
    const double shifted = clamped * 1.4426950408889634 + rounder, k = shifted - rounder;
    const double r = (clamped - k * ln2_high) - k * ln2_low, r2 = r * r, r4 = r2 * r2;
    const double low = (1. / 2 + r * (1. / 6)) + r2 * (1. / 24 + r * (1. / 120));
    const double middle = (1. / 720 + r * (1. / 5040)) + r2 * (1. / 40320 + r * (1. / 362880));
    const double high = (1. / 3628800 + r * (1. / 39916800)) + r2 * (1. / 479001600);
    const double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    const double result = series * bits_as<double>((bits_as<std::uint64_t>(shifted) + 1023) << 52);
    return x < -708 ? 0 : result;
}

// log(1 + e) for e in [0, 1], as twice the atanh of an s with |s| < 0.172.
inline double log1p_of_unit(double e) {
    const bool halve = e > 0.41421356237309503;
    const double s = (halve ? e - 1 : e) / (halve ? e + 3 : e + 2), z = s * s, z2 = z * z, z4 = z2 * z2;
    const double low = (2. + z * (2. / 3)) + z2 * (2. / 5 + z * (2. / 7));
    const double middle = (2. / 9 + z * (2. / 11)) + z2 * (2. / 13 + z * (2. / 15));
    return (halve ? ln2_high + ln2_low : 0) + s * (low + z4 * (middle + z4 * (2. / 17 + z * (2. / 19))));
}

DISPATCHED void exponentiate(double* x, Index n) {
#pragma omp simd
    for (Index i = 0; i < n; ++i) x[i] = fast_exp(x[i]);
}

// Each loss below replaces eta (rows, points) by the weighted derivative, and adds to each point's loss. The costly
// functions run in flat loops over a chunk that stays in cache.
constexpr Index chunk_entries = 1024;

// The loss log(1 + e^eta) - y eta.
DISPATCHED void logistic(const Vector& y, const Vector& weights, const TableOut& eta, const VectorOut& loss) {
    const Index width = length(eta, 1), step = chunk_entries / width + 1;
    std::vector<double> tails(step * width), logs(step * width);
    double *tail = tails.data(), *log = logs.data(), *total = loss.data();
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top);
        double* x = eta.data() + top * width;
#pragma omp simd
        for (Index e = 0; e < rows * width; ++e) tail[e] = fast_exp(-std::abs(x[e]));
#pragma omp simd
        for (Index e = 0; e < rows * width; ++e) log[e] = log1p_of_unit(tail[e]), tail[e] /= 1 + tail[e];
        for (Index i = 0; i < rows; ++i) {
            const double w = weights(top + i), yes = y(top + i);
#pragma omp simd
            for (Index l = 0; l < width; ++l) {
                const Index e = i * width + l;
                const double gap = (x[e] > 0 ? 1 : 0) - yes;
                total[l] += w * (log[e] + gap * x[e]);
                x[e] = w * (gap + (x[e] > 0 ? -tail[e] : tail[e]));
            }
        }
    }
}

// The loss e^eta - y - y (eta - log y).
DISPATCHED void poisson(const Vector& y, const Vector& log_y, const Vector& weights, const TableOut& eta,
                        const VectorOut& loss) {
    const Index width = length(eta, 1), step = chunk_entries / width + 1;
    std::vector<double> means(step * width);
    double *mean = means.data(), *total = loss.data();
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top);
        double* x = eta.data() + top * width;
#pragma omp simd
        for (Index e = 0; e < rows * width; ++e) mean[e] = fast_exp(x[e]);
        for (Index i = 0; i < rows; ++i) {
            const double w = weights(top + i), count = y(top + i), best = log_y(top + i);
#pragma omp simd
            for (Index l = 0; l < width; ++l) {
                const Index e = i * width + l;
                const double excess = mean[e] - count;
                total[l] += w * (excess - count * (x[e] - best));
                x[e] = w * excess;
            }
        }
    }
}

}  // namespace

void bind_losses(nb::module_& m) {
    using AnyShape = nb::ndarray<double, nb::any_contig, nb::device::cpu>;
    m.def("exponentiate", [](const AnyShape& x) { exponentiate(x.data(), x.size()); }, "x"_a.noconvert(), WithoutGil());
    m.def("logistic", logistic, "y"_a, "weights"_a, "eta"_a.noconvert(), "loss"_a.noconvert(), WithoutGil());
    m.def("poisson", poisson, "y"_a, "log_y"_a, "weights"_a, "eta"_a.noconvert(), "loss"_a.noconvert(), WithoutGil());
}
