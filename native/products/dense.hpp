// A dense X of any strides and several number types. Rows and columns are picked, centred and scaled as they are read,
// so X is never copied, not even for a fold.
#pragma once

#include "products/columns.hpp"

struct Dense {
    AnyMatrix x;
    std::vector<Index> rows;
    Columns map;
    bool column_major, unbroken = true;

    Dense(AnyMatrix matrix, Indices picked, Indices source, Vector centre, Vector factor)
        : x(matrix),
          rows(picked.size()),
          map{source, centre, factor},
          column_major(std::abs(x.stride(0)) <= std::abs(x.stride(1))) {
        for (Index i = 0; i < length(picked); ++i) {
            rows[i] = picked(i) * x.stride(0);
            unbroken = unbroken && rows[i] == rows[0] + i;
        }
    }
};

// Some of a design's columns, ready for a kernel. The intercept reads any column, with factor 0 and `base` 1.
struct Selection {
    std::vector<Index> offset;
    std::vector<double> centre, factor, base;
    bool unbroken = true;
    // Whether panels must be copied out first: to widen them, or because centring after a product would lose digits.
    bool staged;

    Selection(const Dense& d, const Index* columns, Index m)
        : offset(m),
          centre(m),
          factor(m),
          base(m),
          staged(d.x.number != Number::float64 && d.x.number != Number::float32) {
        const Index *source = d.map.source.data(), stride = d.x.stride(1);
        const double *centres = d.map.centre.data(), *factors = d.map.factor.data();
        for (Index c = 0; c < m; ++c) {
            const Index j = columns[c];
            offset[c] = source[j] * stride, centre[c] = centres[j], factor[c] = j ? factors[j] : 0, base[c] = j == 0;
            unbroken = unbroken && (c == 0 || (c == 1 && base[0]) || (j && offset[c] == offset[c - 1] + 1));
            staged = staged || std::abs(centre[c] * factor[c]) > 16;
        }
    }
    Index size() const { return static_cast<Index>(offset.size()); }
};

struct Range {
    Index first, size;
};

// Copies a panel of the design to `out`, with its columns `stride` apart. Rows are scaled by `w`.
void copy_by_column(const Dense& d, const Selection& used, Range rows, Range columns, const double* w, double* out,
                    Index stride);

void product(const Dense& d, const Indices& columns, const Table& beta, Index first, const TableOut& eta);

void add_transposed(const Dense& d, const Indices& columns, const Table& r, Index first, const TableOut& out);

// Copies rows of the design, each times its scale, into `out`, which is column-major or has X's orientation.
void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale, const StridedOut& out);

// The weighted sums of each centred column and of its square.
void power_sums(const Dense& d, const Indices& columns, const Vector& weights, const TableOut& out);

constexpr Index gram_block = 12;

// Adds V'V to `blocks`, where V is [the design's columns, `extra`] on the rows from `first` on, each times its scale.
// `blocks` is the lower triangle in squares of `breadth`, by rows. Those on the diagonal are only whole below it.
void add_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const Table& extra,
              const Array<double, 3>& blocks);

void unpack_gram(const Array<const double, 3>& blocks, const TableOut& out);

using Short = std::int16_t;
constexpr double line_length = 32000;
constexpr Index line_lanes = 16;

// Rounds the design's columns on the rows from `first` on, each row times its scale, to lines[c] * steps[c].
void round_lines(const Dense& d, const Indices& columns, Index first, const Vector& scale, const Array<Short, 2>& lines,
                 const VectorOut& steps);

// out[a, b] += the product of left line a and right line b. With `half`, those above the diagonal may be left out.
void add_rounded(const Array<const Short, 2>& left, const Vector& left_steps, const Array<const Short, 2>& right,
                 const Vector& right_steps, bool half, const TableOut& out);
