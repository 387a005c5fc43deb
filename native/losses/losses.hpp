// The families' loops over rows. Each loss replaces eta by the weighted derivative, and adds to each point's loss.
#pragma once

#include "support/views.hpp"

// Replaces each x by e^x.
void exponentiate_all(double* values, Index n);

// The loss (y - eta)^2 / 2, where y is (rows, outputs) and eta is (rows, outputs, points).
void squared_error(const Table& y, const Vector& weights, const Array<double, 3>& eta, const VectorOut& loss);

// The loss log(1 + e^eta) - y eta.
void logistic(const Vector& y, const Vector& weights, const TableOut& eta, const VectorOut& loss);

// The loss e^eta - y - y (eta - log y).
void poisson(const Vector& y, const Vector& log_y, const Vector& weights, const TableOut& eta, const VectorOut& loss);

// The loss log(sum of e^eta) - eta of the row's own class, where eta is (rows, classes, points).
void softmax(const Indices& classes, const Vector& weights, const Array<double, 3>& eta, const VectorOut& loss);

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
