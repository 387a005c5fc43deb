// A dense X of any strides and several number types. Rows and columns are picked, centred and scaled as they are read,
// so X is never copied, not even for a fold.
#pragma once

#include "products/multiply.hpp"

struct Dense : Products {
    AnyMatrix x;
    Indices source;  // each design column's column of X
    std::vector<Index> row_offsets;
    std::vector<char> is_far;  // the columns whose centre is so large that centring after a product would lose digits
    bool column_major, rows_unbroken = true;

    Dense(AnyMatrix values, const Indices& rows, Indices source, Standardizing map);
    std::unique_ptr<Forward> forward(const Indices& columns, const Table& beta) const override;
    std::unique_ptr<Backward> backward(const Indices& columns, const TableOut& out) const override;

    Axis rows() const { return {row_offsets.data(), static_cast<Index>(row_offsets.size()), rows_unbroken}; }
};

// Some of a design's columns, laid out for a kernel. An entry is (x - centre) * multiplier + base: the intercept reads
// any column, with multiplier 0 and base 1.
struct Selection {
    std::vector<Index> offset;
    std::vector<double> centre, multiplier, base;
    bool unbroken = true;
    bool in_place;  // whether a product can read X itself, and centre afterwards

    Selection(const Dense& d, const Index* columns, Index count);
    Index size() const { return static_cast<Index>(offset.size()); }
    Axis columns() const { return {offset.data(), size(), unbroken}; }
};

// Where a panel of the design is copied to: its lines, rows or columns, lie `stride` apart.
struct Panel {
    double* data;
    Index stride;
    bool by_column;
};

// Copies rows and selected columns of the design, each row times its entry of `scale`.
void copy_panel(const Dense& d, const Selection& used, Range rows, Range columns, const double* scale, Panel out);

// The same for Python, from row `first` on. `out` has rows or columns without gaps.
void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale, const StridedOut& out);

// For each of X's columns, `out` gets four rows: the entry of row `pivot`, the weighted sums of the differences from it
// and of their squares, and their product with `probe`. The design must hold X's columns as they are.
void summarize(const Dense& d, const Indices& columns, const Vector& weights, const Vector& probe, Index pivot,
               const StridedOut& out);
