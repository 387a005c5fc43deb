// A pass over rows in memory: the two products with the design around a family's derivative, a tile at a time.
#pragma once

#include <optional>

#include "losses/losses.hpp"
#include "products/products.hpp"
#include "support/pulse.hpp"

// Each point's loss, and its gradient as a table of (coordinates, points).
struct Evaluation {
    Vector loss;
    Table gradient;
};

// On some coordinates. It refers to the design and the loss.
struct Pass {
    const Products& design;
    const RowLoss& loss;
    std::optional<Table> offset;
    Indices columns;
    std::optional<Indices> places;  // of the coordinates in the table of (columns, outputs), unless they are all of it

    Range all_rows() const { return {0, loss.n_rows()}; }
    Evaluation evaluate(const Table& beta, Range rows, Pulse& pulse) const;
};
