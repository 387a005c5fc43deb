// Vectorized exp and log, and the losses whose passes they would otherwise dominate.
#include "common.hpp"

namespace {

constexpr double ln2_high = 0.693147180369123816490, ln2_low = 1.90821492927058770002e-10;

// The formulas below are written once, for V a double or a Pack of them.
#ifdef __GNUC__
typedef std::uint64_t PackBits __attribute__((vector_size(32)));
inline Pack two_to_low_bits(const Pack& x) { return (Pack)(((PackBits)x + 1023) << 52); }
#endif

inline double two_to_low_bits(double x) {
    std::uint64_t bits;
    std::memcpy(&bits, &x, sizeof x);
    bits = (bits + 1023) << 52;
    std::memcpy(&x, &bits, sizeof x);
    return x;
}

// e^x = 2^k e^r with |r| <= ln(2) / 2, where the series to r^12 is good to an ulp or two. It saturates above 709.
template <class V>
V fast_exp(const V& x) {
    const V zero{}, top = zero + 709, bottom = zero - 709.08;  // there k = -1023, whose bits make an exact 0
    const V capped = top < x ? top : x, clamped = bottom > capped ? bottom : capped;
    const double rounder = 6755399441055744.0;  // 1.5 * 2^52: adding it leaves k in the low bits
    const V shifted = clamped * 1.4426950408889634 + rounder, k = shifted - rounder;
    const V r = (clamped - k * ln2_high) - k * ln2_low, r2 = r * r, r4 = r2 * r2;
    const V low = (1. / 2 + r * (1. / 6)) + r2 * (1. / 24 + r * (1. / 120));
    const V middle = (1. / 720 + r * (1. / 5040)) + r2 * (1. / 40320 + r * (1. / 362880));
    const V high = (1. / 3628800 + r * (1. / 39916800)) + r2 * (1. / 479001600);
    return (1 + (r + r2 * (low + r4 * (middle + r4 * high)))) * two_to_low_bits(shifted);
}

// log(1 + e) for e in [0, 1], as twice the atanh of an s with |s| < 0.172.
template <class V>
V log1p_of_unit(const V& e) {
    const V zero{}, halved = e > 0.41421356237309503 ? zero + 1 : zero;
    const V s = (e - halved) / (e + 2 + halved), z = s * s, z2 = z * z, z4 = z2 * z2;
    const V low = (2. + z * (2. / 3)) + z2 * (2. / 5 + z * (2. / 7));
    const V middle = (2. / 9 + z * (2. / 11)) + z2 * (2. / 13 + z * (2. / 15));
    return halved * (ln2_high + ln2_low) + s * (low + z4 * (middle + z4 * (2. / 17 + z * (2. / 19))));
}

DISPATCHED void exponentiate(double* x, Index n) {
    for_each_vector(n, [=](auto v, Index e) { write(x + e, fast_exp(at(v, x + e))); });
}

// Each loss below replaces eta (rows, points) by the weighted derivative, and adds to each point's loss. The costly
// functions run in flat loops over a chunk that stays in cache, where their long chains of operations overlap.
constexpr Index chunk_entries = 768;

// Adds body(V{}, row, entry) over a chunk's rows to each point's total.
template <class Body>
void sum_by_point(Index rows, Index width, double* total, Body body) {
    for_each_vector(width, [=](auto sum, Index l) {
        for (Index i = 0; i < rows; ++i) sum += body(sum, i, i * width + l);
        write(total + l, at(sum, total + l) + sum);
    });
}

// The loss log(1 + e^eta) - y eta.
DISPATCHED void logistic(const Vector& y, const Vector& weights, const TableOut& eta, const VectorOut& loss) {
    const Index width = length(eta, 1), step = chunk_entries / width + 1;
    std::vector<double> tails(step * width), logs(step * width);
    double *tail = tails.data(), *log = logs.data();
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top);
        double* x = eta.data() + top * width;
        const double *w = weights.data() + top, *yes = y.data() + top;
        for_each_vector(rows * width, [=](auto v, Index e) {
            const auto value = at(v, x + e);
            write(tail + e, fast_exp(value < -value ? value : -value));
        });
        for_each_vector(rows * width, [=](auto v, Index e) { write(log + e, log1p_of_unit(at(v, tail + e))); });
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) {
            const decltype(v) zero{}, value = at(v, x + e), small = at(v, tail + e) / (1 + at(v, tail + e));
            const auto gap = (value > 0 ? zero + 1 : zero) - yes[i];
            write(x + e, w[i] * (gap + (value > 0 ? -small : small)));
            return w[i] * (at(v, log + e) + gap * value);
        });
    }
}

// The loss e^eta - y - y (eta - log y).
DISPATCHED void poisson(const Vector& y, const Vector& log_y, const Vector& weights, const TableOut& eta,
                        const VectorOut& loss) {
    const Index width = length(eta, 1), step = chunk_entries / width + 1;
    std::vector<double> means(step * width);
    double* mean = means.data();
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top);
        double* x = eta.data() + top * width;
        const double *w = weights.data() + top, *count = y.data() + top, *best = log_y.data() + top;
        for_each_vector(rows * width, [=](auto v, Index e) { write(mean + e, fast_exp(at(v, x + e))); });
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) {
            const auto excess = at(v, mean + e) - count[i], own = w[i] * (excess - count[i] * (at(v, x + e) - best[i]));
            write(x + e, w[i] * excess);
            return own;
        });
    }
}

// The loss log(sum of e^eta) - eta of the row's own class, where eta is (rows, classes, points). Leaves the log to
// the caller: `totals` gets each sum, relative to the largest term, and `loss` the rest.
DISPATCHED void softmax(const Indices& classes, const Vector& weights, const Array<double, 3>& eta,
                        const TableOut& totals, const VectorOut& loss) {
    const Index outputs = length(eta, 1), width = length(eta, 2), size = outputs * width,
                step = chunk_entries / size + 1;
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top), *own = classes.data() + top;
        double *x = eta.data() + top * size, *total = totals.data() + top * width;
        const double* w = weights.data() + top;
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) {
            double* first = x + e + i * (size - width);
            auto most = at(v, first);
            for (Index k = width; k < size; k += width) most = at(v, first + k) > most ? at(v, first + k) : most;
            const auto shortfall = most - at(v, first + own[i] * width);
            for (Index k = 0; k < size; k += width) write(first + k, at(v, first + k) - most);
            return w[i] * shortfall;
        });
        for_each_vector(rows * size, [=](auto v, Index e) { write(x + e, fast_exp(at(v, x + e))); });
        for (Index i = 0; i < rows; ++i)
            for_each_vector(width, [=](auto sum, Index l) {
                double* first = x + i * size + l;
                for (Index k = 0; k < size; k += width) sum += at(sum, first + k);
                const auto share = w[i] / sum;
                for (Index k = 0; k < size; k += width) write(first + k, at(sum, first + k) * share);
                write(first + own[i] * width, at(sum, first + own[i] * width) - w[i]),
                    write(total + i * width + l, sum);
            });
    }
}

}  // namespace

void bind_losses(nb::module_& m) {
    using AnyShape = nb::ndarray<double, nb::any_contig, nb::device::cpu>;
    m.def("exponentiate", [](const AnyShape& x) { exponentiate(x.data(), x.size()); }, "x"_a.noconvert(), WithoutGil());
    m.def("logistic", logistic, "y"_a, "weights"_a, "eta"_a.noconvert(), "loss"_a.noconvert(), WithoutGil());
    m.def("poisson", poisson, "y"_a, "log_y"_a, "weights"_a, "eta"_a.noconvert(), "loss"_a.noconvert(), WithoutGil());
    m.def("softmax", softmax, "classes"_a, "weights"_a, "eta"_a.noconvert(), "totals"_a.noconvert(),
          "loss"_a.noconvert(), WithoutGil());
}
