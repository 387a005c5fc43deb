// Products with a sparse X.
#include "products/sparse.hpp"

namespace {

// Adds the line's entries, times their rows of the table, to `sum`.
template <class S>
INLINED S gathered(const SparseLines& lines, Index line, const double* table, Index width, S sum) {
    lines.for_each_entry(line, [&](Index place, double value) { sum.add(sum.loaded(table + place * width), value); });
    return sum;
}

// Adds `row`, times each of the line's entries, to that entry's row of the table.
template <class S>
INLINED void scatter(const SparseLines& lines, Index line, const S& row, double* table, Index width) {
    lines.for_each_entry(line, [&](Index place, double value) { row.add_to(table + place * width, value); });
}

class SparseForward : public Forward {
    const Sparse& s;
    const Indices columns;
    const Table beta;
    const Index width;
    const Scratch constant, by_source;  // the coefficients of X's own columns, if it is read by row
    std::vector<Index> nonzero;

public:
    SparseForward(const Sparse& sparse, const Indices& given, const Table& coefficients)
        : s(sparse),
          columns(given),
          beta(coefficients),
          width(length(beta, 1)),
          constant(width),
          by_source(s.x.by_row ? s.x.n_columns * width : 0) {
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            const double* row = beta.data() + c * width;
            if (all_zero(row, width)) continue;
            add_scaled(constant.data, row, s.map.shift(j), width);
            if (j == 0) continue;
            if (s.x.by_row)
                add_scaled(by_source.data + s.source(j) * width, row, s.map.multiplier(j), width);
            else
                nonzero.push_back(c);
        }
    }

    KERNEL void write_rows(Range rows, double* eta) const override {
        const SparseLines lines = s.x.lines();
        if (!s.x.by_row) fill_rows(eta, rows.size, width, constant.data);
        for_each_strip(width, [&, width = width, table = by_source.data](auto zero) {
            if (s.x.by_row) {
                const auto start = zero.loaded(constant.data);
                for (Index i = 0; i < rows.size; ++i)
                    gathered(lines, rows.first + i, table, width, start).store(eta + i * width);
            }
            for (Index c : nonzero) {
                auto row = zero;
                row.add(zero.loaded(beta.data() + c * width), s.map.multiplier(columns(c)));
                scatter(lines, s.source(columns(c)), row, eta, width);
            }
        });
    }
};

class SparseBackward : public Backward {
    const Sparse& s;
    const Indices columns;
    const TableOut out;
    const Index width;
    const Scratch total, by_source;  // the sums of X's own columns, if it is read by row

    // Adds each design column's sums to `out`, given a function for those of a column of X.
    template <class Sums>
    INLINED void collect(Sums sums_of) const {
        for_each_strip(width, [&, width = width](auto zero) {
            const auto all = zero.loaded(total.data);
            for (Index c = 0; c < length(columns); ++c) {
                const Index j = columns(c);
                auto sum = j == 0 ? zero : sums_of(zero, s.source(j));
                sum.add(all, -s.map.centre(j));
                sum.add_to(out.data() + c * width, s.map.multiplier(j));
            }
        });
    }

public:
    SparseBackward(const Sparse& sparse, const Indices& given, const TableOut& table)
        : s(sparse),
          columns(given),
          out(table),
          width(length(out, 1)),
          total(width),
          by_source(s.x.by_row ? s.x.n_columns * width : 0) {}

    KERNEL void add_rows(Range rows, const double* r) override {
        const SparseLines lines = s.x.lines();
        ::add_rows(r, rows.size, width, total.data);
        if (s.x.by_row) {
            for_each_strip(width, [=, width = width, table = by_source.data](auto zero) {
                for (Index i = 0; i < rows.size; ++i)
                    scatter(lines, rows.first + i, zero.loaded(r + i * width), table, width);
            });
        } else {
            collect([=, width = width](auto zero, Index column) { return gathered(lines, column, r, width, zero); });
        }
    }

    KERNEL void finish() override {
        if (s.x.by_row) collect([&](auto zero, Index column) { return zero.loaded(by_source.data + column * width); });
    }
};

}  // namespace

std::unique_ptr<Forward> Sparse::forward(const Indices& columns, const Table& beta) const {
    return std::make_unique<SparseForward>(*this, columns, beta);
}

std::unique_ptr<Backward> Sparse::backward(const Indices& columns, const TableOut& out) const {
    return std::make_unique<SparseBackward>(*this, columns, out);
}

KERNEL void power_sums(const SparseArray& x, const Vector& weights, const Vector& pivots, const TableOut& out) {
    constexpr int n_sums = 4;
    const SparseLines lines = x.lines();
    const auto add = [weight = weights.data()](double* sums, Index i, double gap) {
        const double terms[n_sums] = {1, weight[i], weight[i] * gap, weight[i] * gap * gap};
        UNROLLED for (int k = 0; k < n_sums; ++k) sums[k] += terms[k];
    };
    double* table = out.data();
    const double* pivot = pivots.data();
    if (x.by_row) {
        for (Index i = 0; i < x.n_rows; ++i)
            lines.for_each_entry(i, [&](Index j, double value) { add(table + n_sums * j, i, value - pivot[j]); });
        return;
    }
    for (Index j = 0; j < x.n_columns; ++j) {
        double sums[n_sums] = {};
        lines.for_each_entry(j, [&](Index i, double value) { add(sums, i, value - pivot[j]); });
        std::copy_n(sums, n_sums, table + n_sums * j);
    }
}

Index take_rows(const SparseArray& x, const Array<const std::int32_t, 1>& positions, const VectorOut& values,
                const Array<std::int32_t, 1>& places, const Array<Index, 1>& starts) {
    const SparseLines lines = x.lines();
    const std::int32_t* position = positions.data();
    Index count = 0;
    for (Index j = 0; j < x.n_columns; ++j) {
        starts(j) = count;
        // Every entry is written, and an unwanted one overwritten by the next: a branch here would often be wrong.
        lines.for_each_entry(j,
                             [&count, position, value = values.data(), place = places.data()](Index i, double entry) {
                                 value[count] = entry;
                                 place[count] = position[i];
                                 count += position[i] >= 0;
                             });
    }
    starts(x.n_columns) = count;
    return count;
}
