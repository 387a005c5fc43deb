// A dense X of any strides and several number types. Rows and columns are picked, centred and scaled as they are read,
// so X is never copied, not even for a fold.
#pragma once

#include "columns.hpp"

using Matrix = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;

struct Dense {
    Matrix x;
    std::vector<Index> rows;
    Columns map;
    bool column_major, unbroken = true;

    Dense(Matrix matrix, Indices picked, Indices source, Vector centre, Vector factor)
        : x(matrix),
          rows(picked.size()),
          map{source, centre, factor},
          column_major(std::abs(x.stride(0)) <= std::abs(x.stride(1))) {
        for (Index i = 0; i < length(picked); ++i) {
            rows[i] = picked(i) * x.stride(0);
            unbroken = unbroken && rows[i] == rows[0] + i;
        }
    }

    template <class Body>
    void with_values(Body body) const {
        const auto as = [&](auto zero) {
            const bool match = x.dtype() == nb::dtype<decltype(zero)>();
            if (match) body(static_cast<const decltype(zero)*>(x.data()));
            return match;
        };
        as(0.0) || as(0.0f) || as(std::int64_t{}) || as(std::int32_t{}) || as(std::int16_t{}) || as(std::int8_t{}) ||
            as(std::uint8_t{});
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
          staged(d.x.dtype() != nb::dtype<double>() && d.x.dtype() != nb::dtype<float>()) {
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
