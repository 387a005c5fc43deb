// Products with a sparse X, stored by row or by column. Centring is implicit, and each entry is read once for a
// whole strip of path points.
#include "columns.hpp"

namespace {

using Places = Array<const std::int32_t, 1>;

// Plain pointers, which a kernel can keep in registers.
struct Lines {
    const double* values;
    const std::int32_t* places;
    const Index* starts;

    template <class Body>
    void for_each_entry(Index line, Body body) const {
        Index e = starts[line], ahead[4];
        const Index end = starts[line + 1];
        for (; e + 4 <= end; e += 4) {
            UNROLLED for (int k = 0; k < 4; ++k) ahead[k] = places[e + k];
            UNROLLED for (int k = 0; k < 4; ++k) body(ahead[k], values[e + k]);
        }
        for (; e < end; ++e) body(Index{places[e]}, values[e]);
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
    void scatter(Index line, const S& row, double* table, Index width) const {
        for_each_entry(line, [&](Index place, double value) {
            S sum;
            sum.load(table + place * width), sum.add(row, value), sum.store(table + place * width);
        });
    }
};

struct Sparse {
    Vector values;
    Places places;
    Indices starts;
    bool by_row;
    Index n_columns;
    Columns map;

    Sparse(Vector v, Places p, Indices s, bool rows, Index columns, Indices source, Vector centre, Vector factor)
        : values(v), places(p), starts(s), by_row(rows), n_columns(columns), map{source, centre, factor} {}
    Lines lines() const { return {values.data(), places.data(), starts.data()}; }

    // Calls body(row, column, value), in increasing order along each row and each column.
    template <class Body>
    void for_each_entry(Body body) const {
        const Lines all = lines();
        for (Index line = 0, count = length(starts) - 1; line < count; ++line)
            if (by_row)
                all.for_each_entry(line, [&](Index j, double value) { body(line, j, value); });
            else
                all.for_each_entry(line, [&](Index i, double value) { body(i, line, value); });
    }
};

DISPATCHED void product(const Sparse& s, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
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

DISPATCHED void add_transposed(const Sparse& s, const Indices& columns, const Table& r, Index first,
                               const TableOut& out) {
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

// Adds X[:, left]' diag(w) X[:, right] of some rows to `out`. `left` and `right` give each column's place in `out`.
// An unwanted column has -1 on the left, and on the right a spare place, which is cheaper than a branch. With `half`,
// both sides are the same columns, and only one of each pair of mirrored entries is added.
DISPATCHED void add_gram(const Sparse& s, const Indices& left, const Indices& right, bool half, Index first,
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

// For each column of X, sums over its stored entries: of 1, w, w (x - about) and w (x - about)^2.
DISPATCHED void power_sums(const Sparse& s, const Vector& weights, const Vector& about, const TableOut& out) {
    const Lines lines = s.lines();
    const double *weight = weights.data(), *pivot = about.data();
    double* table = out.data();
    const auto terms = [=](Index i, Index j, double value) {
        const double w = weight[i], x = value - pivot[j];
        return Pack{1, w, w * x, w * x * x};
    };
    for (Index line = 0; line + 1 < length(s.starts); ++line) {
        Pack even{}, odd{};
        if (s.by_row)
            lines.for_each_entry(line, [&](Index j, double value) {
                write(table + 4 * j, at(even, table + 4 * j) + terms(line, j, value));
            });
        else
            lines.for_each_entry(line,
                                 [&](Index i, double value) { even += terms(i, line, value), std::swap(even, odd); }),
                write(table + 4 * line, even + odd);
    }
}

// Raises each column's `rival` to the last earlier column that shares a row with it, and clears `indicator` where
// it holds anything but ones. The other columns count as rivals, which only splits a factor that they interrupt.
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

// Adds each entry's step to its row's code at its place. A column whose step is 0 goes to that place in `dense`.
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

}  // namespace

void bind_sparse(nb::module_& m) {
    nb::class_<Sparse>(m, "Sparse")
        .def(nb::init<Vector, Places, Indices, bool, Index, Indices, Vector, Vector>())
        .def("product", product, "columns"_a, "beta"_a, "first"_a, "eta"_a.noconvert(), WithoutGil())
        .def("add_transposed", add_transposed, "columns"_a, "r"_a, "first"_a, "out"_a.noconvert(), WithoutGil())
        .def("add_gram", add_gram, "left"_a, "right"_a, "half"_a, "first"_a, "weights"_a, "out"_a.noconvert(),
             WithoutGil())
        .def("find_rivals", find_rivals, "n_rows"_a, "rival"_a.noconvert(), "indicator"_a.noconvert(), WithoutGil())
        .def("write_codes", write_codes, "place"_a, "step"_a, "codes"_a.noconvert(), "dense"_a.noconvert(),
             WithoutGil())
        .def("power_sums", power_sums, "weights"_a, "about"_a, "out"_a.noconvert(), WithoutGil());
}
