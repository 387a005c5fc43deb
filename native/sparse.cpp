// Products with a sparse X, stored by row or by column. Centring is implicit, and each entry is read once for a
// whole strip of path points.
#include "columns.hpp"

namespace {

using Places = Array<const std::int32_t, 1>;

struct Sparse {
    Vector values;
    Places places;
    Indices starts;
    bool by_row;
    Index n_columns;
    Columns map;

    Sparse(Vector v, Places p, Indices s, bool rows, Index columns, Indices source, Vector centre, Vector factor)
        : values(v), places(p), starts(s), by_row(rows), n_columns(columns), map{source, centre, factor} {}

    template <class Body>
    void for_each_entry(Index line, Body body) const {
        const double* value = values.data();
        const std::int32_t* place = places.data();
        for (Index e = starts(line), end = starts(line + 1); e < end; ++e) body(Index{place[e]}, value[e]);
    }

    // sum += the line's entries times their rows of the table.
    template <class S>
    void gather(Index line, const double* table, Index width, S& sum) const {
        for_each_entry(line, [&](Index place, double value) {
            S row;
            row.load(table + place * width), sum.add(row, value);
        });
    }

    // Adds `row`, times each of the line's entries, to that entry's row of the table.
    template <class S>
    void scatter(Index line, const S row, double* table, Index width) const {
        for_each_entry(line, [&](Index place, double value) {
            S sum;
            sum.load(table + place * width), sum.add(row, value), sum.store(table + place * width);
        });
    }
};

DISPATCHED void product(const Sparse& s, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
    const Index width = length(beta, 1), n = length(eta), m = length(columns);
    std::vector<double> base(width), table(s.by_row ? s.n_columns * width : 0);
    for (Index c = 0; c < m; ++c) {
        const Index j = columns(c);
        const double* row = beta.data() + c * width;
        add_scaled(base.data(), row, j ? -s.map.centre(j) * s.map.factor(j) : 1, width);
        if (j && s.by_row) add_scaled(&table[s.map.source(j) * width], row, s.map.factor(j), width);
    }
    double* out = eta.data();
    if (!s.by_row) fill_rows(out, n, width, base.data());
    for_each_strip(width, [&](auto zero, Index at) {
        decltype(zero) sum, row;
        if (s.by_row)
            for (Index i = 0; i < n; ++i)
                sum.load(&base[at]), s.gather(first + i, &table[at], width, sum), sum.store(out + i * width + at);
        else
            for (Index c = 0; c < m; ++c) {
                if (columns(c) == 0 || all_zero(beta.data() + c * width, width)) continue;
                row.load(beta.data() + c * width + at), sum = zero, sum.add(row, s.map.factor(columns(c)));
                s.scatter(s.map.source(columns(c)), sum, out + at, width);
            }
    });
}

DISPATCHED void add_transposed(const Sparse& s, const Indices& columns, const Table& r, Index first,
                               const TableOut& out) {
    const Index width = length(r, 1), n = length(r);
    std::vector<double> total(width), table(s.by_row ? s.n_columns * width : 0);
    sum_rows(r.data(), n, width, total.data());
    for_each_strip(width, [&](auto zero, Index at) {
        decltype(zero) row, sum, totals;
        if (s.by_row)
            for (Index i = 0; i < n; ++i) row.load(r.data() + i * width + at), s.scatter(first + i, row, &table[at], width);
        totals.load(&total[at]);
        for (Index c = 0; c < length(columns); ++c) {
            const Index j = columns(c);
            sum = zero;
            if (j && s.by_row) sum.load(&table[s.map.source(j) * width + at]);
            else if (j) s.gather(s.map.source(j), r.data() + at, width, sum);
            sum.add(totals, j ? -s.map.centre(j) : 1);
            double* to = out.data() + c * width + at;
            row.load(to), row.add(sum, j ? s.map.factor(j) : 1), row.store(to);
        }
    });
}

// Adds X[:, left]' diag(w) X[:, right] of some rows to `out`. `left` and `right` give each column's place in `out`,
// or -1. With `half`, they are the same, and only one of each pair of mirrored entries is added.
DISPATCHED void add_gram(const Sparse& s, const Indices& left, const Indices& right, bool half, Index first,
                         const Vector& weights, const TableOut& out) {
    const Index width = length(out, 1);
    std::vector<Index> place(width);
    std::vector<double> weighted(width);
    for (Index i = 0; i < length(weights); ++i) {
        Index count = 0;
        const auto collect = [&](Index j, double value) {
            if (right(j) >= 0) place[count] = right(j), weighted[count++] = weights(i) * value;
        };
        if (!half) s.for_each_entry(first + i, collect);
        if (!half && count == 0) continue;
        s.for_each_entry(first + i, [&](Index j, double value) {
            if (half) collect(j, value);
            if (left(j) < 0) return;
            double* row = out.data() + left(j) * width;
            for (Index k = 0; k < count; ++k) row[place[k]] += value * weighted[k];
        });
    }
}

// For each column of X, sums over its stored entries: of 1, w, w (x - about) and w (x - about)^2.
void power_sums(const Sparse& s, const Vector& weights, const Vector& about, const TableOut& out) {
    for (Index line = 0; line + 1 < length(s.starts); ++line)
        s.for_each_entry(line, [&](Index place, double value) {
            const Index j = s.by_row ? place : line;
            const double w = weights(s.by_row ? line : place), x = value - about(j);
            double* sums = out.data() + 4 * j;
            sums[0] += 1, sums[1] += w, sums[2] += w * x, sums[3] += w * x * x;
        });
}

}  // namespace

void bind_sparse(nb::module_& m) {
    nb::class_<Sparse>(m, "Sparse")
        .def(nb::init<Vector, Places, Indices, bool, Index, Indices, Vector, Vector>())
        .def("product", product, "columns"_a, "beta"_a, "first"_a, "eta"_a.noconvert(), WithoutGil())
        .def("add_transposed", add_transposed, "columns"_a, "r"_a, "first"_a, "out"_a.noconvert(), WithoutGil())
        .def("add_gram", add_gram, "left"_a, "right"_a, "half"_a, "first"_a, "weights"_a, "out"_a.noconvert(),
             WithoutGil())
        .def("power_sums", power_sums, "weights"_a, "about"_a, "out"_a.noconvert(), WithoutGil());
}
