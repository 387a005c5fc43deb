// Gram matrices of a dense design, exact or from columns rounded to 16-bit integers. Those take an eighth of the time
// or less, and a quarter of the bytes.
#pragma once

#include "products/dense.hpp"
#include "support/pulse.hpp"

using Short = std::int16_t;

// A block of products in registers is `held` left lines, which stay in the nearest cache, by `passing` right lines.
constexpr int held = n_registers >= 32 ? 6 : 3, passing = 4;
// Rows of an exact panel: few enough for the held lines to fit, and enough to repay adding up the lanes.
constexpr Index exact_height = 512;

// A rounded line is scaled to this length, so by Cauchy and Schwarz no sum of products leaves 32 bits.
constexpr double line_length = 32000;
// The most rows that share a scale. A typical entry then keeps three to four digits.
constexpr Index rounded_height = 1024;
// A rounded line is padded with zeros to a multiple of this.
constexpr Index short_lanes = register_bytes / sizeof(Short);

// Line c stands for integers[c] * steps[c], to within half a step.
struct RoundedLines {
    Array<Short, 2> integers;
    VectorOut steps;
};

// Adds V'V to the lower triangle of `out`, and leaves rubbish above it. V is the design's columns and then those of
// `extra`, on the rows from `first` on, each row times its scale. `out` may be only a band of
// the rows, from `top` on.
void add_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const Table& extra, Index top,
              const TableOut& out, Checkpoint checkpoint);

// The same without `extra` or bands, as the exact Gram matrix of rounded columns, so that it is never indefinite.
void add_rounded_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const TableOut& out,
                      Checkpoint checkpoint);

// Rounds the design's columns on at most `rounded_height` rows.
void round_columns(const Dense& d, const Indices& columns, Index first, Index n_rows, const RoundedLines& out);

// Rounds the columns of r, and adds their products with the lines to `out`, which has a row for each line.
void add_rounded_product(const RoundedLines& lines, const Table& r, const TableOut& out);
