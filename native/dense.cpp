// Products with a dense X of either precision and any strides. Rows and columns are picked, centred and scaled as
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

// out[a] += sum over b of (x[outer a + inner b] - centre) * table[b], for `Lines` values of a.
template <class S, int Lines, bool CentreOuter, class T>
void multiply_lines(const T* x, const Index* outer, Axis inner, const double* centre, const double* table,
                    Index width, double* out, Index ahead) {
    S sum[Lines], row;
    const T* line[Lines];
    const Index* next = outer + ahead;
    UNROLLED for (int a = 0; a < Lines; ++a) sum[a].load(out + a * width), line[a] = x + outer[a];
    for (Index b = 0; b < inner.size; ++b) {
        row.load(table + b * width);
        const Index at = inner.offset[b];
        prefetch(x + next[b & (Lines - 1)] + at);
        UNROLLED for (int a = 0; a < Lines; ++a) sum[a].add(row, line[a][at] - centre[CentreOuter ? a : b]);
    }
    UNROLLED for (int a = 0; a < Lines; ++a) sum[a].store(out + a * width);
}

template <bool CentreOuter, class T>
void multiply(const T* x, Axis outer, Axis inner, bool inner_contiguous, const double* centre, const double* table,
              Index width, double* out) {
    // Across the grain, only a few lines are open at once, so that each cache line is used whole.
    const Index depth = inner_contiguous ? 1024 : 24, span = inner_contiguous ? 32 : 1024;
    const Index lead = inner_contiguous ? 4 : 32;
    for (Index top = 0; top < outer.size; top += span)
        for (Index b = 0; b < inner.size; b += depth)
            for_each_strip(width, [&](auto strip, Index at) {
                using S = decltype(strip);
                const Axis part{inner.offset + b, std::min(depth, inner.size - b)};
                const Index end = std::min(top + span, outer.size);
                const double* rows = table + b * width + at;
                Index a = top;
                for (; a + 4 <= end; a += 4)
                    multiply_lines<S, 4, CentreOuter>(x, outer.offset + a, part, centre + (CentreOuter ? a : b), rows,
                                                      width, out + a * width + at, std::min(lead, outer.size - a - 4));
                for (; a < end; ++a)
                    multiply_lines<S, 1, CentreOuter>(x, outer.offset + a, part, centre + (CentreOuter ? a : b), rows,
                                                      width, out + a * width + at, 0);
            });
}

struct Dense {
    Matrix x;
    std::vector<Index> rows;
    Columns map;
    bool column_major, unbroken = true;

    Dense(Matrix matrix, Indices picked, Indices source, Vector centre, Vector factor)
        : x(matrix), rows(picked.size()), map{source, centre, factor},
          column_major(std::abs(x.stride(0)) <= std::abs(x.stride(1))) {
        for (Index i = 0; i < length(picked); ++i) {
            rows[i] = picked(i) * x.stride(0);
            unbroken = unbroken && rows[i] == rows[0] + i;
        }
    }

    template <class Body>
    void with_values(Body body) const {
        if (x.itemsize() == sizeof(float)) body(static_cast<const float*>(x.data()));
        else body(static_cast<const double*>(x.data()));
    }
};

// Some of a design's columns, ready for a kernel. The intercept reads any column, with factor 0 and `base` 1.
struct Selection {
    std::vector<Index> offset;
    std::vector<double> centre, factor, base;
    bool unbroken = true;

    void add(const Dense& d, Index j) {
        offset.push_back(j ? d.map.source(j) * d.x.stride(1) : 0);
        centre.push_back(d.map.centre(j)), factor.push_back(j ? d.map.factor(j) : 0), base.push_back(j == 0);
        unbroken = unbroken && offset.back() == offset[0] + size() - 1;
    }
    Index size() const { return static_cast<Index>(offset.size()); }
    Axis axis() const { return {offset.data(), size()}; }
};

Selection select(const Dense& d, const Indices& columns, Index from = 0, Index most = INT64_MAX) {
    Selection picked;
    for (Index c = from; c < length(columns) && c - from < most; ++c) picked.add(d, columns(c));
    return picked;
}

DISPATCHED void product(const Dense& d, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
    const Index width = length(beta, 1), n = length(eta);
    Selection used;
    std::vector<double> table, intercept(width);
    for (Index c = 0; c < length(columns); ++c) {
        const double* row = beta.data() + c * width;
        if (columns(c) == 0) intercept.assign(row, row + width);
        if (columns(c) == 0 || all_zero(row, width)) continue;
        used.add(d, columns(c));
        table.resize(table.size() + width);
        add_scaled(&table[table.size() - width], row, used.factor.back(), width);
    }
    fill_rows(eta.data(), n, width, intercept.data());
    d.with_values([&](auto x) {
        multiply<false>(x, {d.rows.data() + first, n}, used.axis(), !d.column_major, used.centre.data(), table.data(),
                        width, eta.data());
    });
}

DISPATCHED void add_transposed(const Dense& d, const Indices& columns, const Table& r, Index first,
                               const TableOut& out) {
    const Index width = length(r, 1), n = length(r), batch = 1024;
    std::vector<double> sums, total(width);
    sum_rows(r.data(), n, width, total.data());
    for (Index from = 0; from < length(columns); from += batch) {
        const Selection used = select(d, columns, from, batch);
        sums.assign(used.size() * width, 0);
        d.with_values([&](auto x) {
            multiply<true>(x, used.axis(), {d.rows.data() + first, n}, d.column_major, used.centre.data(), r.data(),
                           width, sums.data());
        });
        for (Index c = 0; c < used.size(); ++c) {
            double* to = out.data() + (from + c) * width;
            if (used.base[c]) add_scaled(to, total.data(), 1, width);
            else add_scaled(to, &sums[c * width], used.factor[c], width);
        }
    }
}

// Calls body(entry), where entry(k) is entry k of a line. Unbroken lines get a loop that vectorizes.
template <class T, class Body>
void along(const T* line, const Index* offset, bool unbroken, Body body) {
    if (unbroken) body([start = line + offset[0]](Index k) -> double { return start[k]; });
    else body([=](Index k) -> double { return line[offset[k]]; });
}

// Copies a tile of the design into `out`, each row times its scale.
DISPATCHED void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale,
                          const StridedOut& out) {
    const Selection used = select(d, columns);
    const Index n = length(out), m = used.size(), *rows = d.rows.data() + first;
    const double *w = scale.data(), *centre = used.centre.data(), *factor = used.factor.data(), *base = used.base.data();
    if (n == 0 || m == 0) return;
    d.with_values([&](auto x) {
        if (out.stride(0) == 1)
            for (Index c = 0; c < m; ++c)
                along(x + used.offset[c], rows, d.unbroken, [&](auto entry) {
                    double* to = out.data() + c * out.stride(1);
#pragma omp simd
                    for (Index i = 0; i < n; ++i) to[i] = ((entry(i) - centre[c]) * factor[c] + base[c]) * w[i];
                });
        else
            for (Index i = 0; i < n; ++i)
                along(x + rows[i], used.offset.data(), used.unbroken, [&](auto entry) {
                    double* to = out.data() + i * out.stride(0);
#pragma omp simd
                    for (Index c = 0; c < m; ++c) to[c] = ((entry(c) - centre[c]) * factor[c] + base[c]) * w[i];
                });
    });
}

// The weighted sums of each centred column and of its square.
DISPATCHED void power_sums(const Dense& d, const Indices& columns, const Vector& weights, const TableOut& out) {
    const Selection used = select(d, columns);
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
