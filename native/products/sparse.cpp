// Products with a sparse X, stored by row or by column. Centring is implicit, and each entry is read once for a
// whole strip of path points.
#include "products/sparse.hpp"

KERNEL void product(const Sparse& s, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
    const Index width = length(beta, 1), n = length(eta);
    const Lines lines = s.lines();
    std::vector<Index> used;
    const Scratch table(s.by_row ? s.n_columns * width : 0);
    const std::vector<double> constant = s.map.spread(columns, beta, s.by_row ? table.data : nullptr);
    for (Index c = 0; c < length(columns) && !s.by_row; ++c)
        if (columns(c) && !all_zero(beta.data() + c * width, width)) used.push_back(c);
    double* out = eta.data();
    if (!s.by_row) fill_rows(out, n, width, constant.data());
    for_each_strip(width, [&, width](auto start, Index at) {
        using S = decltype(start);
        start.load(&constant[at]);
        for (Index i = 0, rows = s.by_row ? n : 0; i < rows; ++i) {
            S sum = start;
            lines.gather(first + i, table.data + at, width, sum), sum.store(out + i * width + at);
        }
        for (Index c : used) {
            S row, scaled{};
            row.load(beta.data() + c * width + at), scaled.add(row, s.map.factor(columns(c)));
            lines.scatter(s.map.source(columns(c)), scaled, out + at, width);
        }
    });
}

KERNEL void add_transposed(const Sparse& s, const Indices& columns, const Table& r, Index first, const TableOut& out) {
    const Index width = length(r, 1), n = length(r);
    const Lines lines = s.lines();
    const Scratch table(s.by_row ? s.n_columns * width : 0);
    const Index *column = columns.data(), *source = s.map.source.data();
    const double *centre = s.map.centre.data(), *factor = s.map.factor.data();
    for_each_strip(width, [&, width](auto total, Index at) {
        using S = decltype(total);
        const double* rows = r.data() + at;
        for (Index i = 0; i < n; ++i) {
            S row;
            row.load(rows + i * width), total.add(row, 1.0);
            if (s.by_row) lines.scatter(first + i, row, table.data + at, width);
        }
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = column[c];
            S sum{}, result;
            if (j && s.by_row)
                sum.load(table.data + source[j] * width + at);
            else if (j)
                lines.gather(source[j], rows, width, sum);
            sum.add(total, j ? -centre[j] : 1.0);
            double* to = out.data() + c * width + at;
            result.load(to), result.add(sum, j ? factor[j] : 1.0), result.store(to);
        }
    });
}

KERNEL void add_sparse_gram(const Sparse& s, const Indices& left, const Indices& right, bool half, Index first,
                            const Vector& weights, const TableOut& out) {
    const auto [values, places, starts] = s.lines();
    const Index width = length(out, 1), *down = left.data(), *across = right.data();
    const double* w = weights.data();
    double* gram = out.data();
    for (Index i = 0; i < length(weights); ++i)
        for (Index a = starts[first + i], end = starts[first + i + 1]; a < end; ++a) {
            if (down[places[a]] < 0) continue;
            double* row = gram + down[places[a]] * width;
            const double weighted = w[i] * values[a];
            Index b = half ? a : starts[first + i], ahead[4];
            for (; b + 4 <= end; b += 4) {
                UNROLLED for (int k = 0; k < 4; ++k) ahead[k] = across[places[b + k]];
                UNROLLED for (int k = 0; k < 4; ++k) row[ahead[k]] += weighted * values[b + k];
            }
            for (; b < end; ++b) row[across[places[b]]] += weighted * values[b];
        }
}

KERNEL void power_sums(const Sparse& s, const Vector& weights, const Vector& about, const TableOut& out) {
    const Lines lines = s.lines();
    const double *weight = weights.data(), *pivot = about.data();
    double* table = out.data();
    for (Index line = 0; line + 1 < length(s.starts); ++line) {
        double sums[4] = {};
        const auto add = [=](double* to, Index i, Index j, double value) {
            const double w = weight[i], x = value - pivot[j], terms[] = {1, w, w * x, w * x * x};
            for (int k = 0; k < 4; ++k) to[k] += terms[k];
        };
        if (s.by_row) {
            lines.for_each_entry(line, [&](Index j, double value) { add(table + 4 * j, line, j, value); });
        } else {
            lines.for_each_entry(line, [&](Index i, double value) { add(sums, i, line, value); });
            std::copy_n(sums, 4, table + 4 * line);
        }
    }
}

void find_rivals(const Sparse& s, Index n_rows, const Array<Index, 1>& rivals, const Array<bool, 1>& indicators) {
    std::vector<std::int32_t> latest(n_rows, -1);
    s.for_each_entry(
        [rival = rivals.data(), indicator = indicators.data(), last = latest.data()](Index i, Index j, double value) {
            if (value == 0) return;
            if (value != 1) indicator[j] = false;
            if (last[i] > rival[j]) rival[j] = last[i];
            last[i] = static_cast<std::int32_t>(j);
        });
}

void write_codes(const Sparse& s, const Indices& places, const Indices& steps, const Array<std::uint16_t, 2>& codes,
                 const TableOut& dense) {
    const Index *place = places.data(), *step = steps.data(), count = length(codes, 1), width = length(dense, 1);
    s.for_each_entry([=, code = codes.data(), values = dense.data()](Index i, Index j, double value) {
        if (step[j] == 0)
            values[i * width + place[j]] = value;
        else if (value != 0)
            code[i * count + place[j]] += static_cast<std::uint16_t>(step[j]);
    });
}
