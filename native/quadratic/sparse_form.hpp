// For descent: the Hessian X' W X of columns as they are stored, where each point has row weights W of its own.
#pragma once

#include "quadratic/descent.hpp"
#include "quadratic/stored_columns.hpp"

class SparseForm {
public:
    static constexpr double precision = 1e-4, energy_precision = 1e-6;
    class Position;
    Bounds bounds;
    // A rare column's curvature can change many times over within one step, which then overshoots for it alone. So
    // where a coefficient would move a row's predictor by more than this, the rest counts only by its logarithm.
    double trusted_move = INFINITY;

    // With `coupled` outputs, a row's block of W is diag(w) - w w' / sum(w), as for several classes. Without, it is
    // diag(w). `centred` says that a constant can be added to any column, as an intercept would make up for it.
    SparseForm(const StoredColumns& given, Index rows, Index outputs, bool coupled, bool centred);

    // Takes w for each point of the next batch, as (outputs, rows). The last also serves any further points.
    void weigh(const std::vector<Table>& weights, const Terms& terms);

    std::vector<Batch> block(const std::vector<Index>& which) const;
    Effort minimize(const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
                    const TableOut& out, Checkpoint checkpoint);

private:
    // A design's column is `size` times (its entries times `scale`, less `mean`), plus `offset`.
    struct Column : StoredColumns::Entries {
        Index output;
        double scale, size, constant;  // `constant` is the part of the offset that does not depend on the weights
    };
    // All that is needed of one row and output lies in one cache line.
    struct Cell {
        FloatBatch weight, eta;
    };

    StoredColumns source;
    Index n_rows, n_outputs;
    bool is_coupled, is_centred;
    std::vector<std::vector<double>> copies;  // of the columns that are centred outright
    std::vector<Column> columns;
    std::vector<Index> intercepts;  // each output's coefficient, or -1
    std::vector<Batch> means, total_weights;
    double weight_unit = 1;
    mutable std::vector<Cell> cells;    // (outputs, rows). A position borrows their eta
    std::vector<float> per_row_weight;  // 1 / sum(w), if coupled

    Cell* cells_of(const Column& column) const { return &cells[column.output * n_rows]; }
    Batch offset(Index j) const { return means[j] * columns[j].size + columns[j].constant; }
    void bound_lone(Index j);
    void bound_group(Index first, Index count);
};
