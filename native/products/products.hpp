// The two products with a design Z, whatever its storage. Both go a tile of rows at a time, so each is an object that
// does once what all tiles share.
#pragma once

#include <memory>

#include "simd/strips.hpp"

constexpr Index tile_entries = 1 << 15;  // of the linear predictor
constexpr Index shortest_tile = 256;     // rows; fewer would not repay starting on each column

// Z[:, columns] beta, where beta has a row for each column.
struct Forward {
    virtual ~Forward() = default;
    virtual void write_rows(Range rows, double* eta) const = 0;
};

// Adds Z[:, columns]' r to a table that has a row for each column. It is complete only after `finish`.
struct Backward {
    virtual ~Backward() = default;
    virtual void add_rows(Range rows, const double* r) = 0;
    virtual void finish() {}
};

// Design column j is (x - centre[j]) * multiplier[j], for some stored column x. Column 0 is the intercept's: nothing
// is stored for it, so x is 0, and its centre is -1.
struct Standardizing {
    Vector centre, multiplier;
    double shift(Index j) const { return -centre(j) * multiplier(j); }
};

// The objects that it makes refer to it.
struct Products {
    Standardizing map;

    explicit Products(Standardizing standardizing) : map(std::move(standardizing)) {}
    virtual ~Products() = default;
    virtual std::unique_ptr<Forward> forward(const Indices& columns, const Table& beta) const = 0;
    virtual std::unique_ptr<Backward> backward(const Indices& columns, const TableOut& out) const = 0;

    // The most rows of a tile, so that what the two products share stays in cache between them.
    virtual Index tile_height(Index width) const { return std::max(tile_entries / width, shortest_tile); }
};

// One side of a Gram matrix that is centred after it is summed.
struct GramSide {
    Indices columns;
    Vector sums;  // of each design column, weighted
};

// Turns the weighted products of stored columns into those of the design's.
void centre_products(const Standardizing& map, double total_weight, const GramSide& left, const GramSide& right,
                     const TableOut& products);

// out[a, b] += left[a] * right[b]. Its rows must be contiguous.
void add_outer(const Vector& left, const Vector& right, const StridedOut& out);

// Adds the transpose to a square table, except on its diagonal.
void add_transpose(const TableOut& square);

// Copies a square table's lower triangle over its upper one.
void mirror_lower(const TableOut& square);

// to[c * to_stride + r] = from[r * from_stride + c].
void copy_transposed(const double* from, Index from_stride, Index n_rows, Index n_columns, double* to, Index to_stride);
