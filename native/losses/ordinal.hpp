// The cumulative logit loss (McCullagh, 1980), with its thresholds profiled out.
#pragma once

#include <optional>

#include "support/arrays.hpp"

// The rows of an ordinal response, sorted by class. Every class has a positive weight.
struct OrdinalRows {
    Indices order;   // The rows of eta, in order of class.
    Indices starts;  // Class k has the sorted rows from starts[k] to starts[k + 1].
    Vector weights;  // These are in the sorted order.
};

// For some points (columns) of eta, finds the thresholds that minimize the loss, and writes them to rows of
// `thresholds`. If `loss` is given, it sets that too, and overwrites eta with the loss's derivative. Where no minimum
// is found, as when eta is not finite, all three are NaN.
void profile_thresholds(const OrdinalRows& rows, const MatrixOut& eta, Index first_point, Index end_point,
                        const MatrixOut& thresholds, const std::optional<VectorOut>& loss);
