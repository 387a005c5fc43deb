// Vectorized exp and log, and the losses whose passes they would otherwise dominate.
#include "losses/losses.hpp"
#include "simd/loops.hpp"

namespace {

constexpr double ln2_high = 0.693147180369123816490, ln2_low = 1.90821492927058770002e-10;

// e^r on |r| <= ln(2) / 2 to 2e-17: its series, economized with Chebyshev's polynomials. Highest power first.
constexpr double exp_series[] = {2.5105215165649368e-08,
                                 2.7620086491464514e-07,
                                 2.75572554044176e-06,
                                 2.4801521299750923e-05,
                                 0.00019841269874817515,
                                 0.001388888891721154,
                                 0.008333333333326136,
                                 0.04166666666662413,
                                 0.1666666666666667,
                                 0.5000000000000001,
                                 1,
                                 1};

// At the lowest, k = -1023, whose bits make an exact 0. Against constants, GCC would compare and blend, at twice
// the cost of a minimum.
const volatile double highest = 709, lowest = -709.08;

// e^x = 2^k e^r, saturating above 709, for N vectors in step: one alone would wait on each multiplication.
template <int N, class V, class Prepare>
void exp_in_step(const double* from, double* to, Prepare prepare) {
    constexpr int lanes = lanes_of<V>;
    const V zero{}, top = zero + highest, bottom = zero + lowest;
    const double rounder = 6755399441055744.0 + 1023;  // 1.5 * 2^52: adding it leaves k's exponent bits at the low end
    V shifted[N], r[N], sum[N];
    UNROLLED for (int v = 0; v < N; ++v) {
        const V x = prepare(at(zero, from + v * lanes));
        const V clamped = greater(bottom, lesser(top, x));
        shifted[v] = clamped * 1.4426950408889634 + rounder;
        const V k = shifted[v] - rounder;
        r[v] = (clamped - k * ln2_high) - k * ln2_low, sum[v] = zero + exp_series[0];
    }
    UNROLLED for (int d = 1; d < 12; ++d) UNROLLED for (int v = 0; v < N; ++v) sum[v] = sum[v] * r[v] + exp_series[d];
    UNROLLED for (int v = 0; v < N; ++v) write(to + v * lanes, sum[v] * two_to_low_bits(shifted[v]));
}

// to = e^prepare(from).
template <class Prepare>
void exp_of(const double* from, double* to, Index n, Prepare prepare) {
    Index e = 0;
    for (; e + 6 * lanes <= n; e += 6 * lanes) exp_in_step<6, Pack>(from + e, to + e, prepare);
    for_each_vector(n - e, [=](auto v, Index k) { exp_in_step<1, decltype(v)>(from + e + k, to + e + k, prepare); });
}

constexpr auto itself = [](const auto& x) { return x; };

// log(1 + e) for e in [0, 1], as twice the atanh of an s with |s| < 0.172.
template <class V>
V log1p_of_unit(const V& e) {
    const V zero{}, halved = if_less(0.41421356237309503, e, 1, zero);
    const V s = (e - halved) / (e + 2 + halved), z = s * s, z2 = z * z, z4 = z2 * z2;
    const V low = (2. + z * (2. / 3)) + z2 * (2. / 5 + z * (2. / 7));
    const V middle = (2. / 9 + z * (2. / 11)) + z2 * (2. / 13 + z * (2. / 15));
    return halved * (ln2_high + ln2_low) + s * (low + z4 * (middle + z4 * (2. / 17 + z * (2. / 19))));
}

// Each loss below replaces eta (rows, points) by the weighted derivative, and adds to each point's loss. The costly
// functions run in flat loops over a chunk that stays in cache, where their long chains of operations overlap.
constexpr Index chunk_entries = 768;

// Adds body(V{}, row, entry) over a chunk's rows to each point's total.
template <class Body>
void sum_by_point(Index rows, Index width, double* total, Body body) {
    for_each_vector(width, [=](auto even, Index l) {
        auto odd = even;
        Index i = 0;
        for (; i + 2 <= rows; i += 2)
            even += body(even, i, i * width + l), odd += body(odd, i + 1, (i + 1) * width + l);
        if (i < rows) even += body(even, i, i * width + l);
        write(total + l, at(even, total + l) + (even + odd));
    });
}

// Adds weight times the sum of log(1 + tail) over a chunk's rows, with one logarithm of their product. That product
// is kept less 1, so that tiny tails count, and a chunk is too short for it to overflow.
void add_logs(const double* tail, Index rows, Index width, double weight, double* total) {
    for_each_vector(width, [=](auto product, Index l) {
        for (Index i = 0; i < rows; ++i) {
            const auto next = at(product, tail + i * width + l);
            product = product * (1 + next) + next;
        }
        double each[lanes];
        write(each, product);
        for (size_t k = 0; k < sizeof product / sizeof(double); ++k) total[l + k] += weight * std::log1p(each[k]);
    });
}

}  // namespace

KERNEL void exponentiate(const VectorOut& x) { exp_of(x.data(), x.data(), x.size(), itself); }

KERNEL void squared_error(const Table& y, const Vector& weights, const Array<double, 3>& eta, const VectorOut& loss) {
    const Index outputs = length(eta, 1), width = length(eta, 2);
    for (Index k = 0; k < outputs; ++k) {
        const double *w = weights.data(), *target = y.data() + k;
        sum_by_point(length(eta), width, loss.data(), [=, x = eta.data()](auto v, Index i, Index e) {
            double* entry = x + e + (i * (outputs - 1) + k) * width;
            const auto gap = at(v, entry) - target[i * outputs];
            write(entry, gap * w[i]);
            return gap * gap * (w[i] / 2);
        });
    }
}

KERNEL void logistic(const Vector& y, const Vector& weights, const TableOut& eta, const VectorOut& loss) {
    const Index width = length(eta, 1), step = std::max<Index>(chunk_entries / width, 96);
    const Scratch tails(step * width);
    double* tail = tails.data;
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top);
        double* x = eta.data() + top * width;
        const double *w = weights.data() + top, *yes = y.data() + top;
        exp_of(x, tail, rows * width, [](const auto& value) { return -size_of(value); });
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) {
            const decltype(v) zero{}, value = at(v, x + e), small = at(v, tail + e) / (1 + at(v, tail + e));
            const auto gap = if_less(zero, value, 1, zero) - yes[i];
            write(x + e, w[i] * (gap + if_less(zero, value, -small, small)));
            return w[i] * gap * value;
        });
        if (std::equal(w + 1, w + rows, w)) {
            add_logs(tail, rows, width, *w, loss.data());
            continue;
        }
        for_each_vector(rows * width, [=](auto v, Index e) { write(tail + e, log1p_of_unit(at(v, tail + e))); });
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) { return w[i] * at(v, tail + e); });
    }
}

KERNEL void poisson(const Vector& y, const Vector& log_y, const Vector& weights, const TableOut& eta,
                    const VectorOut& loss) {
    const Index width = length(eta, 1), step = (chunk_entries / width + 5) / 6 * 6 + 6;
    const Scratch means(step * width);
    double* mean = means.data;
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top);
        double* x = eta.data() + top * width;
        const double *w = weights.data() + top, *count = y.data() + top, *best = log_y.data() + top;
        exp_of(x, mean, rows * width, itself);
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) {
            const auto excess = at(v, mean + e) - count[i], own = w[i] * (excess - count[i] * (at(v, x + e) - best[i]));
            write(x + e, w[i] * excess);
            return own;
        });
    }
}

KERNEL void softmax(const Indices& classes, const Vector& weights, const Array<double, 3>& eta, const VectorOut& loss) {
    const Index outputs = length(eta, 1), width = length(eta, 2), size = outputs * width,
                step = std::min<Index>(4 * chunk_entries / size + 1, 32);
    const Scratch rests(step * width);  // each sum, relative to its largest term, less 1
    for (Index top = 0; top < length(eta); top += step) {
        const Index rows = std::min(step, length(eta) - top), *own = classes.data() + top;
        double *x = eta.data() + top * size, *rest = rests.data;
        const double* w = weights.data() + top;
        sum_by_point(rows, width, loss.data(), [=](auto v, Index i, Index e) {
            double* first = x + e + i * (size - width);
            auto most = at(v, first);
            for (Index k = width; k < size; k += width) most = greater(at(v, first + k), most);
            const auto shortfall = most - at(v, first + own[i] * width);
            for (Index k = 0; k < size; k += width) write(first + k, at(v, first + k) - most);
            return w[i] * shortfall;
        });
        exp_of(x, x, rows * size, itself);
        for (Index i = 0; i < rows; ++i)
            for_each_vector(width, [=](auto sum, Index l) {
                double* first = x + i * size + l;
                for (Index k = 0; k < size; k += width) sum += at(sum, first + k);
                const auto share = w[i] / sum;
                for (Index k = 0; k < size; k += width) write(first + k, at(sum, first + k) * share);
                write(first + own[i] * width, at(sum, first + own[i] * width) - w[i]),
                    write(rest + i * width + l, sum - 1);
            });
        if (std::equal(w + 1, w + rows, w))
            add_logs(rest, rows, width, *w, loss.data());
        else
            for (Index i = 0; i < rows; ++i)
                for (Index l = 0; l < width; ++l) loss(l) += w[i] * std::log(1 + rest[i * width + l]);
    }
}
