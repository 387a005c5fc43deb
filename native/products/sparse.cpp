// Products with a sparse X.
#include "products/sparse.hpp"

namespace {

template <class S>
INLINED auto fetcher(S strip, const double* table, Index stride) {
    return [=](Index place) { strip.fetch(table + place * stride); };
}

// sum += the line's entries times their rows of the table.
template <class S>
INLINED void gather(const SparseLines& lines, Index line, S strip, const double* table, Index stride,
                    ValuesOf<S>& sum) {
    // Two sums take turns, since one would wait on the latency of each addition.
    ValuesOf<S> other = {};
    lines.for_each_entry(line, fetcher(strip, table, stride), [&](Index place, double value) {
        strip.add_from(sum, table + place * stride, value);
        UNROLLED for (int k = 0; k < S::n_packs; ++k) std::swap(sum[k], other[k]);
    });
    UNROLLED for (int k = 0; k < S::n_packs; ++k) sum[k] += other[k];
}

// Adds `row`, times each of the line's entries, to that entry's row of the table.
template <class S>
INLINED void scatter(const SparseLines& lines, Index line, S strip, const ValuesOf<S>& row, double* table,
                     Index stride) {
    lines.for_each_entry(line, fetcher(strip, table, stride),
                         [&](Index place, double value) { strip.add_to(table + place * stride, row, value); });
}

class SparseForward : public Forward {
    const Sparse& s;
    const Indices columns;
    const Table beta;
    const Index width;
    const Scratch constant;
    const SpacedTable by_source;  // the coefficients of X's own columns, if it is read by row
    std::vector<Index> nonzero;

    template <class S>
    KERNEL OUTLINED void write_by_row(S strip, Range rows, double* eta) const {
        const SparseLines lines = s.x.lines();
        for (Index i = 0; i < rows.size; ++i) {
            ValuesOf<S> sum;
            strip.load(sum, constant.data);
            gather(lines, rows.first + i, strip.spaced(), by_source.row(0), by_source.stride, sum);
            strip.store(eta + i * width, sum);
        }
    }

    template <class S>
    KERNEL OUTLINED void add_by_column(S strip, double* eta) const {
        const SparseLines lines = s.x.lines();
        for (Index c : nonzero) {
            // With many classes, most of a column's strips are zero.
            if (all_zero(beta.data() + c * width + strip.first, strip.end() - strip.first)) continue;
            ValuesOf<S> row = {};
            strip.add_from(row, beta.data() + c * width, s.map.multiplier(columns(c)));
            scatter(lines, s.source(columns(c)), strip, row, eta, width);
        }
    }

public:
    SparseForward(const Sparse& sparse, const Indices& given, const Table& coefficients)
        : s(sparse),
          columns(given),
          beta(coefficients),
          width(length(beta, 1)),
          constant(width),
          by_source(s.x.by_row ? s.x.n_columns : 0, width) {
        for (Index c = 0; c < length(columns); ++c) {
            const double* row = beta.data() + c * width;
            if (all_zero(row, width)) continue;
            add_scaled(constant.data, row, s.map.shift(columns(c)), width);
            if (columns(c) != 0) nonzero.push_back(c);
        }
        if (!s.x.by_row) return;
        for_each_strip(width, [&](auto strip) {
            for (Index c : nonzero) {
                ValuesOf<decltype(strip)> row;
                strip.load(row, beta.data() + c * width);
                strip.spaced().add_to(by_source.row(s.source(columns(c))), row, s.map.multiplier(columns(c)));
            }
        });
    }

    void write_rows(Range rows, double* eta) const override {
        if (s.x.by_row) return for_each_strip(width, [&](auto strip) { write_by_row(strip, rows, eta); });
        fill_rows(eta, rows.size, width, constant.data);
        for_each_strip(width, [&](auto strip) { add_by_column(strip, eta); });
    }
};

class SparseBackward : public Backward {
    const Sparse& s;
    const Indices columns;
    const TableOut out;
    const Index width;
    const Scratch total;
    const SpacedTable by_source;  // the sums of X's own columns, if it is read by row

    template <class S>
    KERNEL OUTLINED void add_by_row(S strip, Range rows, const double* r) const {
        const SparseLines lines = s.x.lines();
        for (Index i = 0; i < rows.size; ++i) {
            ValuesOf<S> row;
            strip.load(row, r + i * width);
            scatter(lines, rows.first + i, strip.spaced(), row, by_source.row(0), by_source.stride);
        }
    }

    // Adds each design column's sums to `out`. Those of X's columns are in `by_source`, or else are taken from r.
    template <class S>
    KERNEL OUTLINED void collect(S strip, const double* r) const {
        const SparseLines lines = s.x.lines();
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            ValuesOf<S> sum = {};
            if (j != 0 && s.x.by_row) strip.spaced().load(sum, by_source.row(s.source(j)));
            if (j != 0 && !s.x.by_row) gather(lines, s.source(j), strip, r, width, sum);
            strip.add_from(sum, total.data, -s.map.centre(j));
            strip.add_to(out.data() + c * width, sum, s.map.multiplier(j));
        }
    }

public:
    SparseBackward(const Sparse& sparse, const Indices& given, const TableOut& table)
        : s(sparse),
          columns(given),
          out(table),
          width(length(out, 1)),
          total(width),
          by_source(s.x.by_row ? s.x.n_columns : 0, width) {}

    void add_rows(Range rows, const double* r) override {
        ::add_rows(r, rows.size, width, total.data);
        for_each_strip(width, [&](auto strip) {
            if (s.x.by_row)
                add_by_row(strip, rows, r);
            else
                collect(strip, r);
        });
    }

    void finish() override {
        if (s.x.by_row) for_each_strip(width, [&](auto strip) { collect(strip, nullptr); });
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
