// The Gram matrix of a dense design. Unlike a copy followed by BLAS, it moves each entry only once.
#include "dense.hpp"

namespace {

constexpr Index breadth = 12, height = 256;  // of a packed panel, which fits in the first-level cache

// out[a] += the sum over rows of left[a] * right, for four neighbouring columns a of a panel.
template <int N>
void add_block(const double* left, const double* right, Index rows, double* out) {
    Strip<Pack, N> sum[4] = {}, row;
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
        UNROLLED for (int k = 0; k < breadth; k += 4) {
            const auto entry = [&](int j) { return static_cast<double>(line[offset[k + j]]); };
            const Pack v{entry(0), entry(1), entry(2), entry(3)};
            write(to + k, ((v - at(v, centre + k)) * at(v, factor + k) + at(v, base + k)) * w[i]);
        }
    }
}

// Adds V'V to `blocks`, where V is [the design's columns, `extra`] on the rows from `first` on, each times its scale.
// `blocks` is the lower triangle in squares of `breadth`, by rows. Those on the diagonal are only whole below it.
DISPATCHED void add_gram(const Dense& d, const Indices& columns, Index first, const Vector& scale, const Table& extra,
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
            if (from < m) d.with_values([&](auto x) { pack(x, &d.rows[first + top], rows, used, from, w, panel); });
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

// Only where BLAS has no wider instructions than ours.
bool rivals_blas() {
#ifdef HAS_AVX2_CLONES
    return __builtin_cpu_supports("avx2") && !__builtin_cpu_supports("avx512f");
#else
    return false;
#endif
}

}  // namespace

void bind_gram(nb::module_& m) {
    m.attr("GRAM_BLOCK") = breadth;
    m.attr("GRAM_RIVALS_BLAS") = rivals_blas();
    m.def("add_gram", add_gram, "x"_a, "columns"_a, "first"_a, "scale"_a, "extra"_a, "blocks"_a.noconvert(),
          WithoutGil());
    m.def("unpack_gram", unpack_gram, "blocks"_a, "out"_a.noconvert(), WithoutGil());
}
