// The losses whose rows are independent.
#include "losses/losses.hpp"
#include "simd/functions.hpp"
#include "simd/strips.hpp"

namespace {

// A loss is `plain`, plus a common weight times log(1 + excess). That is a sum of logarithms taken as one logarithm of
// a product, which is kept less 1 so that tiny terms count.
template <class V>
struct Totals {
    V plain, excess;

    INLINED void add_log1p(V x) { excess = multiply_add(excess, x + 1, x); }
};

// A product of this many numbers up to 2 cannot overflow.
constexpr Index longest_product = 960;

// Adds totals to the losses of a strip's points.
template <class S, class V>
INLINED void add_totals(S strip, const Totals<V> (&totals)[S::n_packs], double log_weight, double* loss) {
    ValuesOf<S> sums;
    for (int k = 0; k < S::n_packs; ++k) {
        double logs[lanes_of<V>];
        write(logs, totals[k].excess);
        for (double& x : logs) x = x == 0 ? 0 : log_weight * std::log1p(x);
        sums[k] = totals[k].plain + at(V{}, logs);
    }
    strip.add_to(loss, sums);
}

bool all_equal(const double* values, Index n) { return n == 0 || std::equal(values + 1, values + n, values); }

// A formula has `exponent(eta, of_row)`, and `derivative(eta, e^exponent, of_row, totals)`, which also adds the loss.
// of_row(vector) gives that vector's entry for each lane's row.
struct Poisson {
    const double *count, *log_count, *weight;

    template <class V, class OfRow>
    INLINED V exponent(V eta, OfRow) const {
        return eta;
    }

    template <class V, class OfRow>
    INLINED V derivative(V eta, V mean, OfRow of_row, Totals<V>& totals) const {
        const V excess = mean - of_row(count);
        totals.plain =
            multiply_add(of_row(weight), multiply_add(of_row(count), of_row(log_count) - eta, excess), totals.plain);
        return of_row(weight) * excess;
    }
};

struct Gamma {
    const double *log_amount, *weight;

    template <class V, class OfRow>
    INLINED V exponent(V eta, OfRow of_row) const {
        return of_row(log_amount) - eta;
    }

    template <class V, class OfRow>
    INLINED V derivative(V eta, V ratio, OfRow of_row, Totals<V>& totals) const {
        const V excess = ratio - 1;
        totals.plain = multiply_add(of_row(weight), excess - exponent(eta, of_row), totals.plain);
        return -of_row(weight) * excess;
    }
};

template <bool EqualWeights>
struct Logistic {
    const double *share, *weight;

    template <class V, class OfRow>
    INLINED V exponent(V eta, OfRow) const {
        return -size_of(eta);
    }

    template <class V, class OfRow>
    INLINED V derivative(V eta, V tail, OfRow of_row, Totals<V>& totals) const {
        const V zero = 0, w = of_row(weight), unlikely = tail / (tail + 1);
        const V gap = if_less(zero, eta, V(1), zero) - of_row(share);
        if constexpr (EqualWeights) {
            totals.add_log1p(tail);
            totals.plain = multiply_add(w, gap * eta, totals.plain);
        } else {
            totals.plain = multiply_add(w, multiply_add(gap, eta, log1p_of_unit(tail)), totals.plain);
        }
        return w * (gap + if_less(zero, eta, -unlikely, unlikely));
    }
};

// Applies the formula to a strip of `Rows` rows from row i on.
template <int Rows, class Formula, class S, class V>
INLINED void apply_to_rows(const Formula& formula, S strip, Index i, double* eta, Index width,
                           Totals<V> (&totals)[S::n_packs]) {
    constexpr int packs = S::n_packs;
    const auto of_row = [i](int r) { return [row = i + r](const double* vector) { return V(vector[row]); }; };
    V power[Rows * packs];
    UNROLLED for (int k = 0; k < Rows * packs; ++k) power[k] =
        formula.exponent(at(V{}, eta + (i + k / packs) * width + strip.offset(k % packs)), of_row(k / packs));
    exponentiate(power);
    UNROLLED for (int r = 0; r < Rows; ++r) {
        ValuesOf<S> x;
        strip.load(x, eta + (i + r) * width);
        UNROLLED for (int k = 0; k < packs; ++k) x[k] =
            formula.derivative(x[k], power[r * packs + k], of_row(r), totals[k]);
        strip.store(eta + (i + r) * width, x);
    }
}

template <class Formula, class V, int Packs>
KERNEL OUTLINED void apply_to_strip(Formula formula, Strip<V, Packs> strip, Index n, double* eta, Index width,
                                    double* loss) {
    constexpr int rows = in_step / Packs;
    for (Index i = 0; i < n;) {
        const Index end = std::min(i + longest_product, n);
        Totals<V> totals[Packs] = {};
        for (; i + rows <= end; i += rows) apply_to_rows<rows>(formula, strip, i, eta, width, totals);
        for (; i < end; ++i) apply_to_rows<1>(formula, strip, i, eta, width, totals);
        add_totals(strip, totals, *formula.weight, loss);
    }
}

// For one point, a pack holds neighbouring rows instead. Returns how many it covered.
template <class Formula>
KERNEL OUTLINED Index apply_to_point(Formula formula, Index n, double* eta, double* loss) {
    constexpr Index step = in_step * lanes;
    Index i = 0;
    while (i + step <= n) {
        Totals<Pack> totals[1] = {};
        for (const Index end = std::min(i + longest_product * lanes, n); i + step <= end; i += step) {
            const auto of_row = [i](int k) {
                return [first = i + k * lanes](const double* vector) { return at(Pack{}, vector + first); };
            };
            Pack power[in_step];
            UNROLLED for (int k = 0; k < in_step; ++k) power[k] = formula.exponent(of_row(k)(eta), of_row(k));
            exponentiate(power);
            UNROLLED for (int k = 0; k < in_step; ++k)
                write(eta + i + k * lanes, formula.derivative(of_row(k)(eta), power[k], of_row(k), totals[0]));
        }
        double by_lane[lanes] = {};
        add_totals(Strip<Pack, 1>::alone(), totals, *formula.weight, by_lane);
        *loss += total(at(Pack{}, by_lane));
    }
    return i;
}

// formula_from(i) makes the formula for the rows from i on.
template <class FormulaFrom>
void apply(FormulaFrom formula_from, Range rows, Index width, double* eta, double* loss) {
    const Index done = width == 1 ? apply_to_point(formula_from(rows.first), rows.size, eta, loss) : 0;
    if (done == rows.size) return;
    for_each_strip(width, [&](auto strip) {
        apply_to_strip(formula_from(rows.first + done), strip, rows.size - done, eta + done, width, loss);
    });
}

// Each row's weight times second(e^exponent(row)). What is not a number counts as no curvature.
template <class Exponent, class Second>
KERNEL Vector curvatures(const Vector& weights, Exponent exponent, Second second) {
    const Index n = length(weights);
    const VectorOut out = unset_vector(n);
    double* values = out.data();
    for_each_vector(n, [&](auto v, Index i) { write(values + i, exponent(v, i)); });
    exponentiate_all(values, n);
    for_each_vector(
        n, [&](auto v, Index i) { write(values + i, greater(second(at(v, values + i)), v) * at(v, &weights(i))); });
    return out;
}

// Of a softmax, the entries that are worked on at a time and stay in the nearest cache. Its rows are also few enough
// that the product of their sums, none above the number of classes, cannot overflow.
constexpr Index softmax_entries = 3072, most_softmax_rows = 40;

// Some rows of eta, which is (rows, classes, points).
struct ClassRows {
    double* eta;
    const Index* own;
    const double* weight;
    Index n, n_classes, width;

    double* at(Index i, Index k) const { return eta + (i * n_classes + k) * width; }
};

// Takes each row's largest from all its classes, and adds to the loss what its own class then lacks.
template <class S>
KERNEL OUTLINED void subtract_largest(ClassRows rows, S strip, double* loss) {
    ValuesOf<S> shortfall = {}, largest, x;
    for (Index i = 0; i < rows.n; ++i) {
        strip.load(largest, rows.at(i, 0));
        for (Index k = 1; k < rows.n_classes; ++k) {
            strip.load(x, rows.at(i, k));
            UNROLLED for (int p = 0; p < S::n_packs; ++p) largest[p] = greater(x[p], largest[p]);
        }
        for (Index k = 0; k < rows.n_classes; ++k) strip.add_to(rows.at(i, k), largest, -1);
        strip.add_from(shortfall, rows.at(i, rows.own[i]), -rows.weight[i]);
    }
    strip.add_to(loss, shortfall);
}

// Turns the exponentials into derivatives, and adds the logarithms of their sums to the loss.
template <class V, int Packs>
KERNEL OUTLINED void normalize(ClassRows rows, Strip<V, Packs> strip, double* loss) {
    const bool equal_weights = all_equal(rows.weight, rows.n);
    Totals<V> totals[Packs] = {};
    for (Index i = 0; i < rows.n; ++i) {
        V sum[Packs] = {}, x[Packs];
        for (Index k = 0; k < rows.n_classes; ++k) strip.add_from(sum, rows.at(i, k));
        UNROLLED for (int p = 0; p < Packs; ++p) {
            if (equal_weights)
                totals[p].add_log1p(sum[p] - 1);
            else
                totals[p].plain += rows.weight[i] * log_from_one(sum[p]);
            sum[p] = rows.weight[i] / sum[p];
        }
        for (Index k = 0; k < rows.n_classes; ++k) {
            strip.load(x, rows.at(i, k));
            UNROLLED for (int p = 0; p < Packs; ++p) x[p] = x[p] * sum[p];
            strip.store(rows.at(i, k), x);
        }
        UNROLLED for (int p = 0; p < Packs; ++p) x[p] = -rows.weight[i];
        strip.add_to(rows.at(i, rows.own[i]), x);
    }
    add_totals(strip, totals, *rows.weight, loss);
}

template <class S>
KERNEL OUTLINED void add_squares(S strip, const SquaredLoss& of, Range rows, Index output, double* eta, Index stride,
                                 double* loss) {
    const double* weight = &of.weights(rows.first);
    ValuesOf<S> squares = {}, x;
    for (Index i = 0; i < rows.size; ++i) {
        strip.load(x, eta + i * stride);
        UNROLLED for (int k = 0; k < S::n_packs; ++k) {
            const auto gap = x[k] - of.y(rows.first + i, output);
            x[k] = gap * weight[i];
            squares[k] = multiply_add(x[k], gap, squares[k]);
        }
        strip.store(eta + i * stride, x);
    }
    strip.add_to(loss, squares, 0.5);
}

}  // namespace

KERNEL OUTLINED void exponentiate_all(double* values, Index n) {
    Index i = 0;
    for (; i + in_step * lanes <= n; i += in_step * lanes) {
        Pack x[in_step];
        UNROLLED for (int k = 0; k < in_step; ++k) x[k] = at(Pack{}, values + i + k * lanes);
        exponentiate(x);
        UNROLLED for (int k = 0; k < in_step; ++k) write(values + i + k * lanes, x[k]);
    }
    for_each_vector(n - i, [rest = values + i](auto v, Index k) {
        decltype(v) x[] = {at(v, rest + k)};
        exponentiate(x);
        write(rest + k, x[0]);
    });
}

void SquaredLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    for (Index k = 0; k < n_outputs; ++k)
        for_each_strip(n_points, [&](auto strip) {
            add_squares(strip, *this, rows, k, eta + k * n_points, n_outputs * n_points, loss);
        });
}

LogisticLoss::LogisticLoss(const Vector& shares, const Vector& w)
    : CurvedLoss(w), y(shares), equal_weights(all_equal(w.data(), length(w))) {
    for (Index i = 0; i < n_rows(); ++i) {
        if (!(y(i) * (1 - y(i)) > 0)) continue;
        least.resize(n_rows());
        least[i] = -weights(i) * (y(i) * std::log(y(i)) + (1 - y(i)) * std::log1p(-y(i)));
    }
}

void LogisticLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    if (equal_weights)
        apply([&](Index i) { return Logistic<true>{&y(i), &weights(i)}; }, rows, n_points, eta, loss);
    else
        apply([&](Index i) { return Logistic<false>{&y(i), &weights(i)}; }, rows, n_points, eta, loss);
    if (least.empty()) return;
    double constant = 0;
    add_rows(least.data() + rows.first, rows.size, 1, &constant);
    for (Index l = 0; l < n_points; ++l) loss[l] -= constant;
}

Vector LogisticLoss::curvature(const Vector& eta) const {
    return curvatures(
        weights, [&](auto v, Index i) { return -size_of(at(v, &eta(i))); },
        [](auto tail) { return tail / ((tail + 1) * (tail + 1)); });
}

Vector PoissonLoss::curvature(const Vector& eta) const {
    return curvatures(weights, [&](auto v, Index i) { return at(v, &eta(i)); }, [](auto mean) { return mean; });
}

Vector GammaLoss::curvature(const Vector& eta) const {
    return curvatures(
        weights, [&](auto v, Index i) { return at(v, &log_y(i)) - at(v, &eta(i)); }, [](auto ratio) { return ratio; });
}

void PoissonLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    apply([&](Index i) { return Poisson{&y(i), &log_y(i), &weights(i)}; }, rows, n_points, eta, loss);
}

void GammaLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    apply([&](Index i) { return Gamma{&log_y(i), &weights(i)}; }, rows, n_points, eta, loss);
}

void SoftmaxLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    const Index size = n_outputs * n_points;
    const Index step = std::clamp<Index>(softmax_entries / std::max<Index>(size, 1), 1, most_softmax_rows);
    for (Index top = 0; top < rows.size; top += step) {
        const Index first = rows.first + top, count = std::min(step, rows.size - top);
        const ClassRows part{eta + top * size, &classes(first), &weights(first), count, n_outputs, n_points};
        for_each_strip(n_points, [&](auto strip) { subtract_largest(part, strip, loss); });
        exponentiate_all(part.eta, count * size);
        for_each_strip(n_points, [&](auto strip) { normalize(part, strip, loss); });
    }
}
