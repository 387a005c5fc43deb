// The Gram matrix of a dense design. Unlike a copy followed by BLAS, it moves each entry only once.
#include "products/dense.hpp"

namespace {

constexpr Index breadth = gram_block, height = 256;  // of a packed panel, which fits in the first-level cache

// out[a] += the sum over rows of left[a] * right, for four neighbouring columns a of a panel.
template <int N>
void add_block(const double* left, const double* right, Index rows, double* out) {
    Strip<4 * N> sum[4] = {}, row;
    for (Index i = 0; i < rows * breadth; i += breadth) {
        row.load(right + i);
        UNROLLED for (int a = 0; a < 4; ++a) sum[a].add(row, left[i + a]);
    }
    UNROLLED for (int a = 0; a < 4; ++a) row.load(out + a * breadth), row.add(sum[a], 1.0),
        row.store(out + a * breadth);
}

template <class T>
void pack(const T* x, const Index* row, Index rows, const Selection& used, Index first, const double* w, double* to) {
    const Index count = std::min(breadth, used.size() - first);
    Index offset[breadth] = {};
    double centre[breadth] = {}, factor[breadth] = {}, base[breadth] = {};
    for (Index k = 0; k < breadth; ++k) {
        const Index c = first + std::min(k, count - 1);
        offset[k] = used.offset[c], centre[k] = used.centre[c], factor[k] = used.factor[c], base[k] = used.base[c];
    }
    for (Index i = 0; i < rows; ++i, to += breadth) {
        const T* line = x + row[i];
        for (int k = 0; k < breadth; ++k) to[k] = ((line[offset[k]] - centre[k]) * factor[k] + base[k]) * w[i];
    }
}

}  // namespace

KERNEL void add_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const Table& extra,
                     const Array<double, 3>& blocks) {
    const Selection used(d, columns.data(), length(columns));
    const Index m = used.size(), all = m + length(extra, 1), panels = (all + breadth - 1) / breadth;
    const Index size = breadth * std::min(height, length(scale));
    const Scratch packed(panels * size);
    for (Index top = 0; top < length(scale); top += height) {
        const Index rows = std::min(height, length(scale) - top);
        const double* w = scale.data() + top;
        double* out = blocks.data();
        for (Index p = 0; p < panels; ++p) {
            double* panel = packed.data + p * size;
            const Index from = p * breadth, end = from + breadth;
            if (from < m) d.x.with_values([&](auto x) { pack(x, &d.rows[first + top], rows, used, from, w, panel); });
            for (Index c = std::max(m, from); c < std::min(all, end); ++c)
                for (Index i = 0; i < rows; ++i) panel[i * breadth + c - from] = extra(top + i, c - m) * w[i];
            for (Index q = 0; q <= p; ++q, out += breadth * breadth)
                for (Index a = 0; a < breadth && p * breadth + a < all; a += 4) {
                    const Index add = q < p ? 3 : a / 4 + 1;
                    const double *left = packed.data + p * size + a, *right = packed.data + q * size;
                    if (add == 3) add_block<3>(left, right, rows, out + a * breadth);
                    if (add == 2) add_block<2>(left, right, rows, out + a * breadth);
                    if (add == 1) add_block<1>(left, right, rows, out + a * breadth);
                }
        }
    }
}

void unpack_gram(const Array<const double, 3>& blocks, const TableOut& out) {
    const Index m = length(out);
    const double* block = blocks.data();
    double* gram = out.data();
    for (Index p = 0; p < m; p += breadth)
        for (Index q = 0; q <= p; q += breadth, block += breadth * breadth)
            for (Index a = p; a < std::min(p + breadth, m); ++a)
                for (Index b = q; b < std::min(q + breadth, a + 1); ++b)
                    gram[a * m + b] = gram[b * m + a] = block[(a - p) * breadth + b - q];
}
