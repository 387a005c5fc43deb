// Products with a dense X of any strides and several number types. Rows and columns are picked, centred and scaled as
// they are read, so X is never copied, not even for a fold.
#include "columns.hpp"

namespace {

using Matrix = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
using StridedOut = nb::ndarray<double, nb::ndim<2>, nb::device::cpu>;

// The lines of X along one axis, as offsets into its storage.
struct Axis {
    const Index* offset;
    Index size;
};

// out[a] += sum over b of x[outer a + inner b] * table[b], for `Lines` values of a. Meanwhile it fetches the
// `upcoming` lines, since the hardware does not see such short runs coming.
template <class S, int Lines>
void multiply_lines(const double* x, const Index* outer, Axis inner, const double* table, Index width, double* out,
                    const Index* upcoming) {
    S sum[Lines], row;
    const double* line[Lines];
    UNROLLED for (int a = 0; a < Lines; ++a) sum[a].load(out + a * width), line[a] = x + outer[a];
    for (Index b = 0; b < inner.size; ++b, table += width) {
        row.load(table);
        const Index at = inner.offset[b];
        prefetch(x + upcoming[b & (Lines - 1)] + at);
        UNROLLED for (int a = 0; a < Lines; ++a) sum[a].add(row, line[a][at]);
    }
    UNROLLED for (int a = 0; a < Lines; ++a) sum[a].store(out + a * width);
}

DISPATCHED void multiply(const double* x, Axis outer, Axis inner, bool inner_contiguous, const double* table,
                         Index width, double* out) {
    // Across the grain, only a few lines are open at once, so that each cache line is used whole.
    const Index depth = inner_contiguous ? 1024 : 32, span = inner_contiguous ? 32 : 4096;
    const Index lead = inner_contiguous ? 4 : 32, parts = (inner.size + depth - 1) / depth;
    for (Index top = 0; top < outer.size; top += span)
        for (Index k = 0; k < parts; ++k)
            for_each_strip(width, [&](auto strip, Index at) {
                using S = decltype(strip);
                const Index b = inner.size * k / parts, end = std::min(top + span, outer.size);
                const Axis part{inner.offset + b, inner.size * (k + 1) / parts - b};
                const double* rows = table + b * width + at;
                Index a = top;
                for (; a + 4 <= end; a += 4)
                    multiply_lines<S, 4>(x, outer.offset + a, part, rows, width, out + a * width + at,
                                         outer.offset + std::min(a + lead, outer.size - 4));
                for (; a < end; ++a)
                    multiply_lines<S, 1>(x, outer.offset + a, part, rows, width, out + a * width + at,
                                         outer.offset + a);
            });
}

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
        : offset(m), centre(m), factor(m), base(m), staged(d.x.dtype() != nb::dtype<double>()) {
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

// Calls body(entry), where entry(k) is the line's k-th value. Unbroken lines get a loop that vectorizes.
template <class T, class Body>
void along(const T* line, const Index* offset, bool unbroken, Body body) {
    if (unbroken)
        body([start = line + offset[0]](Index k) -> double { return start[k]; });
    else
        body([=](Index k) -> double { return line[offset[k]]; });
}

// Copies a panel of the design to `out`, with X's own orientation and lines `stride` apart. Rows are scaled by `w`.
DISPATCHED void copy_panel(const Dense& d, const Selection& used, Range rows, Range columns, const double* w,
                           double* out, Index stride) {
    const Index n = rows.size, m = columns.size, *row = d.rows.data() + rows.first,
                *column = &used.offset[columns.first];
    const double *centre = &used.centre[columns.first], *factor = &used.factor[columns.first];
    const double* base = &used.base[columns.first];
    d.with_values([&](auto x) {
        for (Index c = 0; c < m && d.column_major; ++c)
            along(x + column[c], row, d.unbroken, [&](auto entry) {
                double* to = out + c * stride;
                const double mean = centre[c], times = factor[c], plus = base[c];
#pragma omp simd
                for (Index i = 0; i < n; ++i) to[i] = ((entry(i) - mean) * times + plus) * w[i];
            });
        const Index lead = base[0] != 0;  // a leading intercept need not break the run
        for (Index i = 0; i < n && !d.column_major; ++i) {
            double* to = out + i * stride;
            const double scale = to[0] = w[i];
            if (m > lead)
                along(x + row[i], column + lead, used.unbroken, [&](auto entry) {
#pragma omp simd
                    for (Index c = lead; c < m; ++c)
                        to[c] = ((entry(c - lead) - centre[c]) * factor[c] + base[c]) * scale;
                });
        }
    });
}

// out += Z table, or Z' table if `transposed`. Z is the design if `used.staged`, and X's bare columns if not.
void multiply_selection(const Dense& d, const Selection& used, Range rows, bool transposed, const double* table,
                        Index width, double* out) {
    const auto run = [&](const double* x, Axis down, Axis across, Index i, Index c) {
        if (transposed)
            multiply(x, across, down, d.column_major, table + i * width, width, out + c * width);
        else
            multiply(x, down, across, !d.column_major, table + c * width, width, out + i * width);
    };
    if (!used.staged)
        return run(static_cast<const double*>(d.x.data()), {&d.rows[rows.first], rows.size},
                   {used.offset.data(), used.size()}, 0, 0);
    constexpr Index run_length = 520, lines = 32;
    const Index height = d.column_major ? run_length : lines, breadth = d.column_major ? lines : run_length;
    std::vector<Index> down(height), across(breadth);
    for (Index i = 0; i < height; ++i) down[i] = d.column_major ? i : i * run_length;
    for (Index c = 0; c < breadth; ++c) across[c] = d.column_major ? c * run_length : c;
    const std::vector<double> ones(height, 1.0);
    const Scratch panel(run_length * lines);
    const auto stage = [&](Index i, Index c) {
        const Index n = std::min(height, rows.size - i), m = std::min(breadth, used.size() - c);
        copy_panel(d, used, {rows.first + i, n}, {c, m}, ones.data(), panel.data, run_length);
        run(panel.data, {down.data(), n}, {across.data(), m}, i, c);
    };
    for (Index line = 0; line < (d.column_major ? used.size() : rows.size); line += lines)
        for (Index at = 0; at < (d.column_major ? rows.size : used.size()); at += run_length)
            d.column_major ? stage(at, line) : stage(line, at);
}

void product(const Dense& d, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
    const Index width = length(beta, 1), n = length(eta);
    std::vector<Index> places, nonzero;
    std::vector<double> constant(width);
    for (Index c = 0; c < length(columns); ++c) {
        const double* row = beta.data() + c * width;
        if (columns(c) == 0)
            constant.assign(row, row + width);
        else if (!all_zero(row, width))
            places.push_back(c), nonzero.push_back(columns(c));
    }
    const Selection used(d, nonzero.data(), nonzero.size());
    const Scratch table(used.size() * width);
    for (Index c = 0; c < used.size(); ++c) {
        add_scaled(table.data + c * width, beta.data() + places[c] * width, used.staged ? 1 : used.factor[c], width);
        if (!used.staged) add_scaled(constant.data(), table.data + c * width, -used.centre[c], width);
    }
    fill_rows(eta.data(), n, width, constant.data());
    if (n) multiply_selection(d, used, {first, n}, false, table.data, width, eta.data());
}

DISPATCHED void sum_rows(const double* table, Index rows, Index width, double* total) {
    for_each_strip(width, [&](auto sum, Index at) {
        decltype(sum) row;
        for (Index i = 0; i < rows; ++i) row.load(table + i * width + at), sum.add(row, 1.0);
        sum.store(total + at);
    });
}

void add_transposed(const Dense& d, const Indices& columns, const Table& r, Index first, const TableOut& out) {
    const Index width = length(r, 1), n = length(r), batch = 1024;
    std::vector<double> total(width);
    sum_rows(r.data(), n, width, total.data());
    for (Index from = 0; from < length(columns); from += batch) {
        const Selection used(d, columns.data() + from, std::min(batch, length(columns) - from));
        const Scratch sums(used.staged ? 0 : used.size() * width);
        double* to = out.data() + from * width;
        multiply_selection(d, used, {first, n}, true, r.data(), width, used.staged ? to : sums.data);
        for (Index c = 0; c < used.size() && !used.staged; ++c) {
            const double factor = used.factor[c], shift = used.base[c] - used.centre[c] * factor;
#pragma omp simd
            for (Index l = 0; l < width; ++l) to[c * width + l] += factor * sums.data[c * width + l] + shift * total[l];
        }
    }
}

// Copies rows of the design, each times its scale, into `out`, which must have X's orientation.
void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale, const StridedOut& out) {
    if (out.size() == 0) return;
    const Selection used(d, columns.data(), length(columns));
    copy_panel(d, used, {first, length(out)}, {0, used.size()}, scale.data(), out.data(), out.stride(d.column_major));
}

// The weighted sums of each centred column and of its square.
DISPATCHED void power_sums(const Dense& d, const Indices& columns, const Vector& weights, const TableOut& out) {
    const Selection used(d, columns.data(), length(columns));
    const Index n = length(weights), m = used.size();
    const double *w = weights.data(), *centre = used.centre.data();
    double *firsts = out.data(), *seconds = firsts + m;
    std::fill(firsts, firsts + 2 * m, 0.0);
    d.with_values([&](auto x) {
        if (d.column_major)
            for (Index c = 0; c < m; ++c)
                along(x + used.offset[c], d.rows.data(), d.unbroken, [&](auto entry) {
                    double one = 0, two = 0;
#pragma omp simd reduction(+ : one, two)
                    for (Index i = 0; i < n; ++i) {
                        const double value = entry(i) - centre[c];
                        one += w[i] * value, two += w[i] * value * value;
                    }
                    firsts[c] = one, seconds[c] = two;
                });
        else
            for (Index i = 0; i < n; ++i)
                along(x + d.rows[i], used.offset.data(), used.unbroken, [&](auto entry) {
#pragma omp simd
                    for (Index c = 0; c < m; ++c) {
                        const double value = entry(c) - centre[c];
                        firsts[c] += w[i] * value, seconds[c] += w[i] * value * value;
                    }
                });
    });
}

}  // namespace

void bind_dense(nb::module_& m) {
    nb::class_<Dense>(m, "Dense")
        .def(nb::init<Matrix, Indices, Indices, Vector, Vector>())
        .def_ro("column_major", &Dense::column_major)
        .def("product", product, "columns"_a, "beta"_a, "first"_a, "eta"_a.noconvert(), WithoutGil())
        .def("add_transposed", add_transposed, "columns"_a, "r"_a, "first"_a, "out"_a.noconvert(), WithoutGil())
        .def("copy_tile", copy_tile, "columns"_a, "first"_a, "scale"_a, "out"_a.noconvert(), WithoutGil())
        .def("power_sums", power_sums, "columns"_a, "weights"_a, "out"_a.noconvert(), WithoutGil());
}
