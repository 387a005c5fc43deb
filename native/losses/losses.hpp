// The compiled losses of the built-in families, as functions of the linear predictor eta.
#pragma once

#include <vector>

#include "support/arrays.hpp"

// Replaces each x by e^x.
void exponentiate_all(double* values, Index n);

// A weighted loss that is a sum over independent rows.
struct CompiledLoss {
    const Vector weights;
    const Index n_outputs;

    CompiledLoss(Vector row_weights, Index outputs) : weights(std::move(row_weights)), n_outputs(outputs) {}
    virtual ~CompiledLoss() = default;
    Index n_rows() const { return length(weights); }

    // Returns whether each row's derivatives sum to zero over the outputs, as they do for the softmax.
    virtual bool derivatives_sum_to_zero() const { return false; }

    // Overwrites eta, which is (rows, outputs, points), with the weighted derivative of the loss. It also adds these
    // rows' loss to each point's entry of `loss`.
    virtual void evaluate(Range rows, Index n_points, double* eta, double* loss) const = 0;
};

struct SingleOutputLoss : CompiledLoss {
    explicit SingleOutputLoss(const Vector& w) : CompiledLoss(w, 1) {}

    // Overwrites eta, which is (rows, points) from row `first` on, with the weighted second derivative of the loss.
    virtual void to_curvatures(Index first, const MatrixOut& eta) const = 0;
};

// The Gaussian loss (y - eta)^2 / 2, where y is (rows, outputs).
struct SquaredLoss : CompiledLoss {
    const Matrix y;

    SquaredLoss(const Matrix& responses, const Vector& w) : CompiledLoss(w, length(responses, 1)), y(responses) {}
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The binomial loss log(1 + e^eta) - y eta, minus its minimum over eta.
struct LogisticLoss : SingleOutputLoss {
    const Vector y;
    bool equal_weights;
    std::vector<double> saturated_loss;  // Each row's weighted minimum. It is empty if every y is 0 or 1.

    LogisticLoss(const Vector& proportions, const Vector& w);
    void to_curvatures(Index first, const MatrixOut& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The Poisson loss e^eta - y - y (eta - log y).
struct PoissonLoss : SingleOutputLoss {
    const Vector y, log_y;

    PoissonLoss(const Vector& counts, const Vector& logs, const Vector& w)
        : SingleOutputLoss(w), y(counts), log_y(logs) {}
    void to_curvatures(Index first, const MatrixOut& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The gamma loss y e^-eta - 1 - (log y - eta).
struct GammaLoss : SingleOutputLoss {
    const Vector log_y;

    GammaLoss(const Vector& logs, const Vector& w) : SingleOutputLoss(w), log_y(logs) {}
    void to_curvatures(Index first, const MatrixOut& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The Tweedie loss e^((2 - power) eta) / (2 - power) + y e^((1 - power) eta) / (power - 1), minus its minimum.
struct TweedieLoss : SingleOutputLoss {
    const Vector y, minima;
    const double power;

    TweedieLoss(const Vector& amounts, const Vector& minima, double power, const Vector& w)
        : SingleOutputLoss(w), y(amounts), minima(minima), power(power) {}
    void to_curvatures(Index first, const MatrixOut& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The loss rising log(1 + e^z) + falling log(1 + e^-z) minus its minimum, where z = (eta - centre) / width. It is the
// negative binomial loss, and also the smoothed pinball loss. Its curvature in z is reported as at least
// floor / (1 + |z|), so that rows far from their centres still give Newton's method a direction.
struct SoftplusLoss : SingleOutputLoss {
    const Vector centres, rising, falling, minima;
    const double width, floor;

    SoftplusLoss(const Vector& centres, const Vector& rising, const Vector& falling, const Vector& minima, double width,
                 double floor, const Vector& w)
        : SingleOutputLoss(w),
          centres(centres),
          rising(rising),
          falling(falling),
          minima(minima),
          width(width),
          floor(floor) {}
    void to_curvatures(Index first, const MatrixOut& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// Huber's (1964) loss, which is (y - eta)^2 / 2 within `threshold` of y, and linear beyond. There its curvature is
// reported as floor * threshold / |y - eta|, for the same reason.
struct HuberLoss : SingleOutputLoss {
    const Vector y;
    const double threshold, floor;

    HuberLoss(const Vector& responses, double threshold, double floor, const Vector& w)
        : SingleOutputLoss(w), y(responses), threshold(threshold), floor(floor) {}
    void to_curvatures(Index first, const MatrixOut& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The multinomial loss log(sum over k of e^eta[k]) - eta[the row's class].
struct SoftmaxLoss : CompiledLoss {
    const Indices classes;

    SoftmaxLoss(const Indices& classes, Index n_classes, const Vector& w)
        : CompiledLoss(w, n_classes), classes(classes) {}
    bool derivatives_sum_to_zero() const override { return true; }
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// The risk-set sums of the Cox (1972) model, as a directed acyclic graph. Each node is a weighted sum of the nodes with
// edges into it, and the first nodes are the rows. The edges are in topological order. Running them backwards gives the
// gradient, as in reverse-mode differentiation, and neither direction needs a subtraction.
struct RiskSetGraph {
    Indices tails, heads;
    Vector edge_weights;
    Indices terms;  // The logarithms of these nodes make up the loss.
    Index n_nodes;
};

// For each edge in turn, sets matrix[head] = max(matrix[head], matrix[tail]). The matrix is (nodes, points).
void propagate_max(const RiskSetGraph& graph, const MatrixOut& matrix);

// For each edge in turn, adds gain * matrix[tail] to matrix[head]. With `backwards`, it applies the transpose of that
// map. `gains` is (edges, points), or (edges, 1) if all points share them.
void propagate_sum(const RiskSetGraph& graph, const Matrix& gains, bool backwards, const MatrixOut& matrix);

// Overwrites eta, which is (rows, points), with the derivative of the negative log partial likelihood. No eta may be
// more than about 300 below `level`, so that one scale serves all sums. It sets `sums`, which is (terms, points), to
// each term's sum of weight * e^(eta - level), and subtracts the events' weighted eta from `loss`.
void partial_likelihood(const RiskSetGraph& graph, const Vector& weights, const Vector& events,
                        const Vector& term_weights, double level, const MatrixOut& eta, const MatrixOut& sums,
                        const VectorOut& loss);

// Counts the concordant pairs of Harrell's C with a Fenwick (1994) tree of weight by rank. Step k adds row rows[k] to
// the tree if changes[k] is 1, removes it if that is -1, and compares it with all rows in the tree if that is 0.
// Returns the weight of the comparisons in which the row ranks higher, with ties counting half.
double concordant_weight(const Indices& rows, const Indices& changes, const Indices& ranks, const Vector& weights);
