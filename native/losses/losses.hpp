// The families' loops over rows.
#pragma once

#include <vector>

#include "support/views.hpp"

// Replaces each x by e^x.
void exponentiate_all(double* values, Index n);

// A weighted loss whose rows are independent.
struct RowLoss {
    const Vector weights;
    const Index n_outputs;

    RowLoss(Vector row_weights, Index outputs) : weights(std::move(row_weights)), n_outputs(outputs) {}
    virtual ~RowLoss() = default;
    Index n_rows() const { return length(weights); }

    // Whether each row's derivatives add up to zero over the outputs.
    virtual bool is_balanced() const { return false; }

    // Replaces eta, which is (rows, outputs, points), by the derivative, and adds to each point's loss.
    virtual void evaluate(Range rows, Index n_points, double* eta, double* loss) const = 0;
};

// One with a single output.
struct CurvedLoss : RowLoss {
    explicit CurvedLoss(const Vector& w) : RowLoss(w, 1) {}

    // Each row's weighted second derivative, at one point.
    virtual Vector curvature(const Vector& eta) const = 0;
};

// (y - eta)^2 / 2, where y is (rows, outputs).
struct SquaredLoss : RowLoss {
    const Table y;

    SquaredLoss(const Table& responses, const Vector& w) : RowLoss(w, length(responses, 1)), y(responses) {}
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// log(1 + e^eta) - y eta, less its least value.
struct LogisticLoss : CurvedLoss {
    const Vector y;
    bool equal_weights;
    std::vector<double> least;  // of each row, weighted; empty if each y is 0 or 1

    LogisticLoss(const Vector& shares, const Vector& w);
    Vector curvature(const Vector& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// e^eta - y - y (eta - log y).
struct PoissonLoss : CurvedLoss {
    const Vector y, log_y;

    PoissonLoss(const Vector& counts, const Vector& logs, const Vector& w) : CurvedLoss(w), y(counts), log_y(logs) {}
    Vector curvature(const Vector& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// y e^-eta - 1 - (log y - eta).
struct GammaLoss : CurvedLoss {
    const Vector log_y;

    GammaLoss(const Vector& logs, const Vector& w) : CurvedLoss(w), log_y(logs) {}
    Vector curvature(const Vector& eta) const override;
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// log(sum of e^eta) - eta of the row's own class.
struct SoftmaxLoss : RowLoss {
    const Indices classes;

    SoftmaxLoss(const Indices& own, Index n_classes, const Vector& w) : RowLoss(w, n_classes), classes(own) {}
    bool is_balanced() const override { return true; }
    void evaluate(Range rows, Index n_points, double* eta, double* loss) const override;
};

// Cox's risk sets as a network of sums, whose first nodes are the rows. Edges are in the order they must be run.
struct Network {
    Indices tails, heads;
    Vector shares;  // of each edge
    Indices terms;  // the nodes whose logarithms make the loss
    Index n_nodes;
};

// A table has a row for each node. Along each edge in turn: table[head] = max(table[head], table[tail]).
void spread_maximum(const Network& network, const TableOut& table);

// Along each edge in turn: table[head] += gain * table[tail]. Backwards, it is that map's transpose.
// `gains` has a column for each of the table's, or one for all.
void spread_sum(const Network& network, const Table& gains, bool backwards, const TableOut& table);

// The derivative of the partial likelihood, where one scale serves all: no eta is more than about 300 below `level`.
// Sets `sums` to each term's sum of weight * e^(eta - level), and takes events' eta from each point's loss.
void partial_likelihood(const Network& network, const Vector& weights, const Vector& events, const Vector& term_weights,
                        double level, const TableOut& eta, const TableOut& sums, const VectorOut& loss);

// Plays a script on a Fenwick tree of weight by rank. A step with change +1 or -1 adds or removes its row; one with
// 0 compares its row with all that are in. Returns the weight of pairs in which it ranks higher, ties counting half.
double concordant_weight(const Indices& rows, const Indices& changes, const Indices& ranks, const Vector& weights);
