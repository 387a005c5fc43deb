// Products with a dense X, and copies of its tiles.
#include "products/dense.hpp"

namespace {

// Calls body(entry), where entry(k) is the line's k-th value. Unbroken lines get a loop that vectorizes.
template <class T, class Body>
void along(const T* line, const Index* offset, bool unbroken, Body body) {
    if (unbroken)
        body([start = line + offset[0]](Index k) -> double { return start[k]; });
    else
        body([=](Index k) -> double { return line[offset[k]]; });
}

KERNEL void copy_columns(const Dense& d, const Selection& used, Range rows, Range columns, const double* w, double* out,
                         Index stride) {
    // Across the grain, a few rows and columns at a time, so that each cache line is used whole.
    const Index height = d.column_major ? rows.size : 64, breadth = 16;
    d.x.with_values([&](auto x) {
        for (Index left = 0; left < columns.size; left += breadth)
            for (Index top = 0; top < rows.size; top += height)
                for (Index c = left; c < std::min(left + breadth, columns.size); ++c) {
                    const Index j = columns.first + c, n = std::min(height, rows.size - top);
                    along(x + used.offset[j], &d.rows[rows.first + top], d.unbroken, [&](auto entry) {
                        double* to = out + c * stride + top;
                        const double mean = used.centre[j], times = used.factor[j], plus = used.base[j],
                                     *scale = w + top;
#pragma omp simd
                        for (Index i = 0; i < n; ++i) to[i] = ((entry(i) - mean) * times + plus) * scale[i];
                    });
                }
    });
}

// The same for row-major X, with the rows `stride` apart.
KERNEL void copy_rows(const Dense& d, const Selection& used, Range rows, Range columns, const double* w, double* out,
                      Index stride) {
    const Index m = columns.size, *row = d.rows.data() + rows.first, *column = &used.offset[columns.first];
    const double *centre = &used.centre[columns.first], *factor = &used.factor[columns.first];
    const double* base = &used.base[columns.first];
    const Index lead = base[0] != 0;  // a leading intercept need not break the run
    d.x.with_values([&](auto x) {
        for (Index i = 0; i < rows.size; ++i) {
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
    const auto run = [&](const auto* x, Axis down, Axis across, Index i, Index c) {
        if (transposed)
            multiply(x, across, down, d.column_major, table + i * width, width, out + c * width);
        else
            multiply(x, down, across, !d.column_major, table + c * width, width, out + i * width);
    };
    const auto in_place = [&](const auto* x) {
        run(x, {&d.rows[rows.first], rows.size}, {used.offset.data(), used.size()}, 0, 0);
    };
    if (!used.staged && d.x.number == Number::float32) return in_place(static_cast<const float*>(d.x.first));
    if (!used.staged) return in_place(static_cast<const double*>(d.x.first));
    constexpr Index run_length = 520, lines = 32;
    const Index height = d.column_major ? run_length : lines, breadth = d.column_major ? lines : run_length;
    std::vector<Index> down(height), across(breadth);
    for (Index i = 0; i < height; ++i) down[i] = d.column_major ? i : i * run_length;
    for (Index c = 0; c < breadth; ++c) across[c] = d.column_major ? c * run_length : c;
    const std::vector<double> ones(height, 1.0);
    const Scratch panel(run_length * lines);
    const auto stage = [&](Index i, Index c) {
        const Index n = std::min(height, rows.size - i), m = std::min(breadth, used.size() - c);
        (d.column_major ? copy_columns : copy_rows)(d, used, {rows.first + i, n}, {c, m}, ones.data(), panel.data,
                                                    run_length);
        run(panel.data, {down.data(), n}, {across.data(), m}, i, c);
    };
    for (Index line = 0; line < (d.column_major ? used.size() : rows.size); line += lines)
        for (Index at = 0; at < (d.column_major ? rows.size : used.size()); at += run_length)
            d.column_major ? stage(at, line) : stage(line, at);
}

void sum_rows(const double* table, Index rows, Index width, double* total) {
    for_each_strip(width, [&](auto sum, Index at) {
        decltype(sum) row;
        for (Index i = 0; i < rows; ++i) row.load(table + i * width + at), sum.add(row, 1.0);
        sum.store(total + at);
    });
}

}  // namespace

void copy_by_column(const Dense& d, const Selection& used, Range rows, Range columns, const double* w, double* out,
                    Index stride) {
    copy_columns(d, used, rows, columns, w, out, stride);
}

KERNEL void product(const Dense& d, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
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

KERNEL void add_transposed(const Dense& d, const Indices& columns, const Table& r, Index first, const TableOut& out) {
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

void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale, const StridedOut& out) {
    if (out.size() == 0) return;
    const Selection used(d, columns.data(), length(columns));
    const bool by_column = d.column_major || (out.stride(0) == 1 && length(out) > 1);
    (by_column ? copy_columns : copy_rows)(d, used, {first, length(out)}, {0, used.size()}, scale.data(), out.data(),
                                           out.stride(by_column));
}

KERNEL void power_sums(const Dense& d, const Indices& columns, const Vector& weights, const TableOut& out) {
    const Selection used(d, columns.data(), length(columns));
    const Index n = length(weights), m = used.size();
    const double *w = weights.data(), *centre = used.centre.data();
    double *firsts = out.data(), *seconds = firsts + m;
    std::fill(firsts, firsts + 2 * m, 0.0);
    d.x.with_values([&](auto x) {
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
