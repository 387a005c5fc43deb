// Products with an X whose indicator columns are stored as one code for each row and factor, beside a few dense
// columns. Every row then has the same work, in loops of a fixed length.
#include "products/factors.hpp"

KERNEL void product(const Factors& x, const Indices& columns, const Table& beta, Index first, const TableOut& eta) {
    const Index width = length(beta, 1), n = length(eta), stride = length(x.bundles, 1);
    const Scratch table(x.table_rows() * width), combined(length(x.combinations) * width);
    const std::vector<double> constant = x.map.spread(columns, beta, table.data);
    x.combine<false>(table.data, combined.data, width);
    x.by_blocks(width, [&, n, width, stride](auto sum, Index at, auto size, Index f) {
        const Code* code = x.bundles.data() + first * stride + f;
        double* out = eta.data() + at;
        const double *levels = combined.data + at, *start = f ? out : &constant[at];
        for (Index i = 0, step = f ? width : 0; i < n; ++i, code += stride, out += width, start += step) {
            decltype(sum) row;
            sum.load(start);
            UNROLLED for (int k = 0; k < size.value; ++k) row.load(levels + code[k] * width), sum.add(row, 1.0);
            sum.store(out);
        }
    });
    x.multiply_dense(first, n, false, table.data + x.n_levels * width, width, eta.data());
}

KERNEL void add_transposed(const Factors& x, const Indices& columns, const Table& r, Index first, const TableOut& out) {
    const Index width = length(r, 1), n = length(r), stride = length(x.bundles, 1);
    const Scratch table(x.table_rows() * width), combined(length(x.combinations) * width), total(width);
    x.by_blocks(width, [&, n, width, stride](auto all, Index at, auto size, Index f) {
        const Code* code = x.bundles.data() + first * stride + f;
        const double* from = r.data() + at;
        double* levels = combined.data + at;
        for (Index i = 0; i < n; ++i, code += stride, from += width) {
            decltype(all) row, sum;
            double* to[size.value];
            row.load(from), all.add(row, 1.0);
            UNROLLED for (int k = 0; k < size.value; ++k) to[k] = levels + code[k] * width;
            reads_before_writes();
            UNROLLED for (int k = 0; k < size.value; ++k) sum.load(to[k]), sum.add(row, 1.0), sum.store(to[k]);
        }
        all.store(total.data + at);
    });
    x.combine<true>(table.data, combined.data, width);
    x.multiply_dense(first, n, true, r.data(), width, table.data + x.n_levels * width);
    x.map.collect(columns, table.data, total.data, out);
}

KERNEL void add_pairs(const Factors& x, const Indices& left, const Indices& right, bool half, Index first,
                      const Vector& weights, const TableOut& out) {
    const Index count = length(x.codes, 1), width = length(out, 1), *down = left.data(), *across = right.data();
    double* gram = out.data();
    for (Index top = 0; top < length(weights); top += 4096) {
        const Index n = std::min<Index>(4096, length(weights) - top);
        const Code* codes = x.codes.data() + (first + top) * count;
        const double* weight = weights.data() + top;
        // Calls body(weight, codes, places on the right) for each row and block of the factors in [from, end).
        const auto by_rows = [=](Index from, Index end, auto body) {
            for (Index f = from; f < end; f += block)
                with_count<block>(end - f, [=](auto size) {
                    for (Index i = 0; i < n; ++i) {
                        Index place[size.value];
                        UNROLLED for (int k = 0; k < size.value; ++k) place[k] = across[codes[i * count + f + k]];
                        body(weight[i], codes + i * count, place, size);
                    }
                });
        };
        if (half)
            by_rows(0, count, [=](double w, const Code*, const Index* place, auto size) {
                reads_before_writes();
                UNROLLED for (int a = 0; a < size.value; ++a) UNROLLED for (int b = 0; b < a; ++b)
                    gram[place[a] * width + place[b]] += w;
            });
        for (Index a = 0; a < count; ++a)
            for (auto [from, end] : {std::pair{Index{}, half ? a / block * block : a}, {a + 1, half ? 0 : count}})
                by_rows(from, end, [=](double w, const Code* code, const Index* place, auto size) {
                    double* row = gram + down[code[a]] * width;
                    reads_before_writes();
                    UNROLLED for (int b = 0; b < size.value; ++b) row[place[b]] += w;
                });
    }
}
