// The losses that are sums over rows, with their derivatives, vectorized across points.
#include "losses/losses.hpp"
#include "simd/loops.hpp"
#include "simd/math.hpp"

namespace {

// A running loss, equal to `plain` plus a common weight times log(1 + excess). A sum of logarithms is thus taken as one
// logarithm of a product. `excess` is that product minus 1, so that tiny terms are not rounded away.
template <class V>
struct LossSum {
    V plain, excess;

    ALWAYS_INLINE void add_log1p(V x) { excess = multiply_add(excess, x + 1, x); }
};

// A product of this many numbers no larger than 2 cannot overflow.
constexpr Index max_product_terms = 960;

// Adds running losses to `loss` at a segment's points.
template <class S, class V>
ALWAYS_INLINE void add_to_loss(S segment, const LossSum<V> (&loss_sums)[S::n_packs], double log_weight, double* loss) {
    ValuesOf<S> sums;
    for (int k = 0; k < S::n_packs; ++k) {
        double logs[lanes_of<V>];
        write(logs, loss_sums[k].excess);
        for (double& x : logs) x = x == 0 ? 0 : log_weight * std::log1p(x);
        sums[k] = loss_sums[k].plain + load_as(V{}, logs);
    }
    segment.add_to(loss, sums);
}

bool all_equal(const double* values, Index n) { return n == 0 || std::equal(values + 1, values + n, values); }

template <class V>
ALWAYS_INLINE V exp_of(V x) {
    V power[] = {x};
    exponentiate(power);
    return power[0];
}

// Each formula below is given one exponential for each entry. `exponent` returns the x of that e^x. `derivative` is
// given eta and e^x, returns the weighted derivative, and adds to the running loss. of_row(vector) returns a per-row
// vector's entry for each lane.
struct PoissonFormula {
    const double *count, *log_count, *weight;

    template <class V, class OfRow>
    ALWAYS_INLINE V exponent(V eta, OfRow) const {
        return eta;
    }

    template <class V, class OfRow>
    ALWAYS_INLINE V derivative(V eta, V mean, OfRow of_row, LossSum<V>& loss_sums) const {
        const V residual = mean - of_row(count);
        loss_sums.plain = multiply_add(of_row(weight), multiply_add(of_row(count), of_row(log_count) - eta, residual),
                                       loss_sums.plain);
        return of_row(weight) * residual;
    }
};

struct GammaFormula {
    const double *log_amount, *weight;

    template <class V, class OfRow>
    ALWAYS_INLINE V exponent(V eta, OfRow of_row) const {
        return of_row(log_amount) - eta;
    }

    template <class V, class OfRow>
    ALWAYS_INLINE V derivative(V eta, V ratio, OfRow of_row, LossSum<V>& loss_sums) const {
        const V residual = ratio - 1;
        loss_sums.plain = multiply_add(of_row(weight), residual - exponent(eta, of_row), loss_sums.plain);
        return -of_row(weight) * residual;
    }
};

struct TweedieFormula {
    const double *amount, *minimum, *weight;
    double up, down;  // 2 - power and power - 1

    template <class V, class OfRow>
    ALWAYS_INLINE V exponent(V eta, OfRow) const {
        return eta * up;
    }

    template <class V, class OfRow>
    ALWAYS_INLINE V derivative(V eta, V rising, OfRow of_row, LossSum<V>& loss_sums) const {
        const V falling = of_row(amount) * exp_of(eta * -down);
        const V loss = multiply_add(rising, V(1 / up), multiply_add(falling, V(1 / down), -of_row(minimum)));
        loss_sums.plain = multiply_add(of_row(weight), loss, loss_sums.plain);
        return of_row(weight) * (rising - falling);
    }
};

struct SoftplusFormula {
    const double *centre, *rising, *falling, *minimum, *weight;
    double steepness;  // 1 / width

    template <class V, class OfRow>
    ALWAYS_INLINE V exponent(V eta, OfRow of_row) const {
        return abs_of(eta - of_row(centre)) * -steepness;
    }

    template <class V, class OfRow>
    ALWAYS_INLINE V derivative(V eta, V exp_minus_abs, OfRow of_row, LossSum<V>& loss_sums) const {
        const V zero = 0, z = (eta - of_row(centre)) * steepness, total = of_row(rising) + of_row(falling);
        const V asymptote = if_less(zero, z, of_row(rising), -of_row(falling));
        const V loss =
            multiply_add(total, log1p_on_unit_interval(exp_minus_abs), multiply_add(asymptote, z, -of_row(minimum)));
        loss_sums.plain = multiply_add(of_row(weight), loss, loss_sums.plain);
        const V shortfall = total * exp_minus_abs / (exp_minus_abs + 1);
        return of_row(weight) * steepness * (asymptote + if_less(zero, z, -shortfall, shortfall));
    }
};

// This one uses no exponential, and the compiler drops it.
struct HuberFormula {
    const double *response, *weight;
    double threshold;

    template <class V, class OfRow>
    ALWAYS_INLINE V exponent(V, OfRow) const {
        return V(0);
    }

    template <class V, class OfRow>
    ALWAYS_INLINE V derivative(V eta, V, OfRow of_row, LossSum<V>& loss_sums) const {
        const V difference = eta - of_row(response), slope = max_of(V(-threshold), min_of(V(threshold), difference));
        const V weighted = of_row(weight) * slope;
        loss_sums.plain = multiply_add(weighted, multiply_add(slope, V(-0.5), difference), loss_sums.plain);
        return weighted;
    }
};

template <bool EqualWeights>
struct LogisticFormula {
    const double *proportion, *weight;

    template <class V, class OfRow>
    ALWAYS_INLINE V exponent(V eta, OfRow) const {
        return -abs_of(eta);
    }

    template <class V, class OfRow>
    ALWAYS_INLINE V derivative(V eta, V exp_minus_abs, OfRow of_row, LossSum<V>& loss_sums) const {
        const V zero = 0, w = of_row(weight), smaller_probability = exp_minus_abs / (exp_minus_abs + 1);
        const V difference = if_less(zero, eta, V(1), zero) - of_row(proportion);
        if constexpr (EqualWeights) {
            loss_sums.add_log1p(exp_minus_abs);
            loss_sums.plain = multiply_add(w, difference * eta, loss_sums.plain);
        } else {
            loss_sums.plain =
                multiply_add(w, multiply_add(difference, eta, log1p_on_unit_interval(exp_minus_abs)), loss_sums.plain);
        }
        return w * (difference + if_less(zero, eta, -smaller_probability, smaller_probability));
    }
};

// Applies the formula to one segment of `Rows` rows, from row i on.
template <int Rows, class Formula, class S, class V>
ALWAYS_INLINE void apply_to_rows(const Formula& formula, S segment, Index i, double* eta, Index width,
                                 LossSum<V> (&loss_sums)[S::n_packs]) {
    constexpr int packs = S::n_packs;
    const auto of_row = [i](int r) { return [row = i + r](const double* vector) { return V(vector[row]); }; };
    V power[Rows * packs];
    UNROLL for (int k = 0; k < Rows * packs; ++k) power[k] =
        formula.exponent(load_as(V{}, eta + (i + k / packs) * width + segment.offset(k % packs)), of_row(k / packs));
    exponentiate(power);
    UNROLL for (int r = 0; r < Rows; ++r) {
        ValuesOf<S> x;
        segment.load(x, eta + (i + r) * width);
        UNROLL for (int k = 0; k < packs; ++k) x[k] =
            formula.derivative(x[k], power[r * packs + k], of_row(r), loss_sums[k]);
        segment.store(eta + (i + r) * width, x);
    }
}

template <class Formula, class V, int Packs>
FLATTEN NOINLINE void apply_to_segment(Formula formula, RowSegment<V, Packs> segment, Index n, double* eta, Index width,
                                       double* loss) {
    constexpr int rows = exp_interleave / Packs;
    for (Index i = 0; i < n;) {
        const Index end = std::min(i + max_product_terms, n);
        LossSum<V> loss_sums[Packs] = {};
        for (; i + rows <= end; i += rows) apply_to_rows<rows>(formula, segment, i, eta, width, loss_sums);
        for (; i < end; ++i) apply_to_rows<1>(formula, segment, i, eta, width, loss_sums);
        add_to_loss(segment, loss_sums, *formula.weight, loss);
    }
}

// With a single point, a pack holds neighbouring rows instead. Returns the number of rows that were covered.
template <class Formula>
FLATTEN NOINLINE Index apply_to_point(Formula formula, Index n, double* eta, double* loss) {
    constexpr Index step = exp_interleave * lanes;
    Index i = 0;
    while (i + step <= n) {
        LossSum<Pack> loss_sums[1] = {};
        for (const Index end = std::min(i + max_product_terms * lanes, n); i + step <= end; i += step) {
            const auto of_row = [i](int k) {
                return [first = i + k * lanes](const double* vector) { return load_as(Pack{}, vector + first); };
            };
            Pack power[exp_interleave];
            UNROLL for (int k = 0; k < exp_interleave; ++k) power[k] = formula.exponent(of_row(k)(eta), of_row(k));
            exponentiate(power);
            UNROLL for (int k = 0; k < exp_interleave; ++k)
                write(eta + i + k * lanes, formula.derivative(of_row(k)(eta), power[k], of_row(k), loss_sums[0]));
        }
        double by_lane[lanes] = {};
        add_to_loss(RowSegment<Pack, 1>::standalone(), loss_sums, *formula.weight, by_lane);
        *loss += sum_lanes(load_as(Pack{}, by_lane));
    }
    return i;
}

// formula_from(i) must return the formula for the rows from i on.
template <class FormulaFrom>
void apply(FormulaFrom formula_from, Range rows, Index width, double* eta, double* loss) {
    const Index done = width == 1 ? apply_to_point(formula_from(rows.first), rows.size, eta, loss) : 0;
    if (done == rows.size) return;
    for_each_segment(width, [&](auto segment) {
        apply_to_segment(formula_from(rows.first + done), segment, rows.size - done, eta + done, width, loss);
    });
}

// Replaces each x of `values`, which is (n, width) from row `row` on, by formula(x, of_row).
template <class Formula>
FLATTEN void transform_rows(double* values, Index row, Index n, Index width, Formula formula) {
    const auto along_rows = [=](auto v, Index i) {
        write(values + i, formula(load_as(v, values + i), [=](const double* x) { return load_as(v, x + row + i); }));
    };
    if (width == 1) return for_each_vector(n, along_rows);
    for (Index i = 0; i < n; ++i)
        for_each_vector(width, [=, entries = values + i * width](auto v, Index l) {
            write(entries + l,
                  formula(load_as(v, entries + l), [=](const double* x) { return decltype(v)(x[row + i]); }));
        });
}

// Replaces each eta by its row's weight times second_derivative(eta, of_row). A NaN becomes 0.
template <class SecondDerivative>
void write_curvatures(const Vector& weights, Index first_row, const MatrixOut& eta,
                      SecondDerivative second_derivative) {
    transform_rows(eta.data(), first_row, length(eta), length(eta, 1),
                   [=, weight = weights.data()](auto x, auto of_row) {
                       return max_of(second_derivative(x, of_row), decltype(x){}) * of_row(weight);
                   });
}

// The same for a second derivative that is a function of just e^exponent(eta, of_row), which is faster.
template <class Exponent, class SecondDerivative>
void write_curvatures(const Vector& weights, Index first_row, const MatrixOut& eta, Exponent exponent,
                      SecondDerivative second_derivative) {
    const Index width = length(eta, 1), step = 1 + 2048 / width;  // The three loops share a block in the L1 cache.
    for (Index top = 0; top < length(eta); top += step) {
        const Index n = std::min(step, length(eta) - top), row = first_row + top;
        double* const values = &eta(top, 0);
        transform_rows(values, row, n, width, exponent);
        exponentiate_all(values, n * width);
        transform_rows(values, row, n, width, [=, weight = weights.data()](auto power, auto of_row) {
            return max_of(second_derivative(power), decltype(power){}) * of_row(weight);
        });
    }
}

// The softmax works on blocks of about this many entries, which stay in the L1 cache. A block also has few enough rows
// that the product of their sums, each at most the number of classes, cannot overflow.
constexpr Index softmax_entries = 3072, max_softmax_rows = 40;

// A block of rows of eta, which is (rows, classes, points), with their labels and weights.
struct ClassRows {
    double* eta;
    const Index* label;
    const double* weight;
    Index n, n_classes, width;

    double* row(Index i, Index k) const { return eta + (i * n_classes + k) * width; }
};

// Subtracts each row's maximum from all its classes, and adds the term -eta[label] to the loss.
template <class S>
FLATTEN NOINLINE void subtract_maximum(ClassRows rows, S segment, double* loss) {
    ValuesOf<S> label_terms = {}, maximum, x;
    for (Index i = 0; i < rows.n; ++i) {
        segment.load(maximum, rows.row(i, 0));
        for (Index k = 1; k < rows.n_classes; ++k) {
            segment.load(x, rows.row(i, k));
            UNROLL for (int p = 0; p < S::n_packs; ++p) maximum[p] = max_of(x[p], maximum[p]);
        }
        for (Index k = 0; k < rows.n_classes; ++k) segment.add_to(rows.row(i, k), maximum, -1);
        segment.add_from(label_terms, rows.row(i, rows.label[i]), -rows.weight[i]);
    }
    segment.add_to(loss, label_terms);
}

// Turns the exponentials into derivatives, and adds the logarithms of their row sums to the loss.
template <class V, int Packs>
FLATTEN NOINLINE void normalize(ClassRows rows, RowSegment<V, Packs> segment, double* loss) {
    const bool equal_weights = all_equal(rows.weight, rows.n);
    LossSum<V> loss_sums[Packs] = {};
    for (Index i = 0; i < rows.n; ++i) {
        V sum[Packs] = {}, x[Packs];
        for (Index k = 0; k < rows.n_classes; ++k) segment.add_from(sum, rows.row(i, k));
        UNROLL for (int p = 0; p < Packs; ++p) {
            if (equal_weights)
                loss_sums[p].add_log1p(sum[p] - 1);
            else
                loss_sums[p].plain += rows.weight[i] * log_above_one(sum[p]);
            sum[p] = rows.weight[i] / sum[p];
        }
        for (Index k = 0; k < rows.n_classes; ++k) {
            segment.load(x, rows.row(i, k));
            UNROLL for (int p = 0; p < Packs; ++p) x[p] = x[p] * sum[p];
            segment.store(rows.row(i, k), x);
        }
        UNROLL for (int p = 0; p < Packs; ++p) x[p] = -rows.weight[i];
        segment.add_to(rows.row(i, rows.label[i]), x);
    }
    add_to_loss(segment, loss_sums, *rows.weight, loss);
}

// Does the whole softmax for a single point, with several classes in a register. There must be at least `lanes`.
FLATTEN NOINLINE void softmax_across_classes(ClassRows rows, double* loss) {
    const Index n_classes = rows.n_classes;
    double maxima[lanes], plain = 0;
    for (Index i = 0; i < rows.n; ++i) {
        double* const eta = rows.row(i, 0);
        Pack highest = load_as(Pack{}, eta + n_classes - lanes);
        for (Index k = 0; k + lanes < n_classes; k += lanes) highest = max_of(load_as(Pack{}, eta + k), highest);
        write(maxima, highest);
        double maximum = maxima[0];
        UNROLL for (int k = 1; k < lanes; ++k) maximum = max_of(maxima[k], maximum);
        plain += rows.weight[i] * (maximum - eta[rows.label[i]]);
        for_each_vector(n_classes, [&](auto v, Index k) { write(eta + k, load_as(v, eta + k) - maximum); });
    }
    exponentiate_all(rows.eta, rows.n * n_classes);
    double sums[max_softmax_rows];
    for (Index i = 0; i < rows.n; ++i) {
        Pack packs{};
        double rest = 0;
        for_each_vector(n_classes, [&](auto v, Index k) {
            if constexpr (std::is_same_v<decltype(v), Pack>)
                packs += load_as(v, rows.row(i, k));
            else
                rest += sum_lanes(load_as(v, rows.row(i, k)));
        });
        sums[i] = sum_lanes(packs) + rest;
    }
    for_each_vector(rows.n, [&](auto v, Index i) {
        plain += sum_lanes(load_as(v, rows.weight + i) * log_above_one(load_as(v, sums + i)));
        write(sums + i, load_as(v, rows.weight + i) / load_as(v, sums + i));
    });
    for (Index i = 0; i < rows.n; ++i) {
        double* const eta = rows.row(i, 0);
        for_each_vector(n_classes,
                        [&, factor = sums[i]](auto v, Index k) { write(eta + k, load_as(v, eta + k) * factor); });
        eta[rows.label[i]] -= rows.weight[i];
    }
    *loss += plain;
}

template <class S>
FLATTEN NOINLINE void add_squares(S segment, const SquaredLoss& family, Range rows, Index output, double* eta,
                                  Index stride, double* loss) {
    const double* weight = &family.weights(rows.first);
    ValuesOf<S> squares = {}, x;
    for (Index i = 0; i < rows.size; ++i) {
        segment.load(x, eta + i * stride);
        UNROLL for (int k = 0; k < S::n_packs; ++k) {
            const auto difference = x[k] - family.y(rows.first + i, output);
            x[k] = difference * weight[i];
            squares[k] = multiply_add(x[k], difference, squares[k]);
        }
        segment.store(eta + i * stride, x);
    }
    segment.add_to(loss, squares, 0.5);
}

}  // namespace

FLATTEN NOINLINE void exponentiate_all(double* values, Index n) {
    Index i = 0;
    for (; i + exp_interleave * lanes <= n; i += exp_interleave * lanes) {
        Pack x[exp_interleave];
        UNROLL for (int k = 0; k < exp_interleave; ++k) x[k] = load_as(Pack{}, values + i + k * lanes);
        exponentiate(x);
        UNROLL for (int k = 0; k < exp_interleave; ++k) write(values + i + k * lanes, x[k]);
    }
    for_each_vector(n - i, [rest = values + i](auto v, Index k) { write(rest + k, exp_of(load_as(v, rest + k))); });
}

void SquaredLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    for (Index k = 0; k < n_outputs; ++k)
        for_each_segment(n_points, [&](auto segment) {
            add_squares(segment, *this, rows, k, eta + k * n_points, n_outputs * n_points, loss);
        });
}

LogisticLoss::LogisticLoss(const Vector& proportions, const Vector& w)
    : SingleOutputLoss(w), y(proportions), equal_weights(all_equal(w.data(), length(w))) {
    for (Index i = 0; i < n_rows(); ++i) {
        if (!(y(i) * (1 - y(i)) > 0)) continue;
        saturated_loss.resize(n_rows());
        saturated_loss[i] = -weights(i) * (y(i) * std::log(y(i)) + (1 - y(i)) * std::log1p(-y(i)));
    }
}

void LogisticLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    if (equal_weights)
        apply([&](Index i) { return LogisticFormula<true>{&y(i), &weights(i)}; }, rows, n_points, eta, loss);
    else
        apply([&](Index i) { return LogisticFormula<false>{&y(i), &weights(i)}; }, rows, n_points, eta, loss);
    if (saturated_loss.empty()) return;
    double constant = 0;
    add_rows(saturated_loss.data() + rows.first, rows.size, 1, &constant);
    for (Index l = 0; l < n_points; ++l) loss[l] -= constant;
}

void LogisticLoss::to_curvatures(Index first, const MatrixOut& eta) const {
    write_curvatures(
        weights, first, eta, [](auto x, auto) { return -abs_of(x); },
        [](auto exp_minus_abs) { return exp_minus_abs / ((exp_minus_abs + 1) * (exp_minus_abs + 1)); });
}

void PoissonLoss::to_curvatures(Index first, const MatrixOut& eta) const {
    write_curvatures(weights, first, eta, [](auto x, auto) { return x; }, [](auto mean) { return mean; });
}

void GammaLoss::to_curvatures(Index first, const MatrixOut& eta) const {
    write_curvatures(
        weights, first, eta, [logs = log_y.data()](auto x, auto of_row) { return of_row(logs) - x; },
        [](auto ratio) { return ratio; });
}

void PoissonLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    apply([&](Index i) { return PoissonFormula{&y(i), &log_y(i), &weights(i)}; }, rows, n_points, eta, loss);
}

void GammaLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    apply([&](Index i) { return GammaFormula{&log_y(i), &weights(i)}; }, rows, n_points, eta, loss);
}

void TweedieLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    const auto formula_from = [&](Index i) {
        return TweedieFormula{&y(i), &minima(i), &weights(i), 2 - power, power - 1};
    };
    apply(formula_from, rows, n_points, eta, loss);
}

void TweedieLoss::to_curvatures(Index first, const MatrixOut& eta) const {
    write_curvatures(weights, first, eta, [amount = y.data(), up = 2 - power, down = power - 1](auto x, auto of_row) {
        return exp_of(x * up) * up + of_row(amount) * exp_of(x * -down) * down;
    });
}

void SoftplusLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    const auto formula_from = [&](Index i) {
        return SoftplusFormula{&centres(i), &rising(i), &falling(i), &minima(i), &weights(i), 1 / width};
    };
    apply(formula_from, rows, n_points, eta, loss);
}

void SoftplusLoss::to_curvatures(Index first, const MatrixOut& eta) const {
    const double *centre = centres.data(), *up = rising.data(), *down = falling.data();
    write_curvatures(weights, first, eta, [=, steepness = 1 / width, least = floor](auto x, auto of_row) {
        const auto distance = abs_of(x - of_row(centre)) * steepness, tail = exp_of(-distance);
        const auto in_z = (of_row(up) + of_row(down)) * tail / ((tail + 1) * (tail + 1));
        return max_of(decltype(x)(least) / (distance + 1), in_z) * steepness * steepness;
    });
}

void HuberLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    apply([&](Index i) { return HuberFormula{&y(i), &weights(i), threshold}; }, rows, n_points, eta, loss);
}

void HuberLoss::to_curvatures(Index first, const MatrixOut& eta) const {
    write_curvatures(weights, first, eta, [response = y.data(), limit = threshold, least = floor](auto x, auto of_row) {
        using V = decltype(x);
        const V distance = abs_of(x - of_row(response));
        return if_less(V(limit), distance, V(least * limit) / distance, V(1));
    });
}

void SoftmaxLoss::evaluate(Range rows, Index n_points, double* eta, double* loss) const {
    const Index size = n_outputs * n_points;
    const Index step = std::clamp<Index>(softmax_entries / std::max<Index>(size, 1), 1, max_softmax_rows);
    for (Index top = 0; top < rows.size; top += step) {
        const Index first = rows.first + top, count = std::min(step, rows.size - top);
        const ClassRows part{eta + top * size, &classes(first), &weights(first), count, n_outputs, n_points};
        if (n_points == 1 && n_outputs >= lanes) {
            softmax_across_classes(part, loss);
            continue;
        }
        for_each_segment(n_points, [&](auto segment) { subtract_maximum(part, segment, loss); });
        exponentiate_all(part.eta, count * size);
        for_each_segment(n_points, [&](auto segment) { normalize(part, segment, loss); });
    }
}
