// Arithmetic on whole tables that the storages share.
#include "products/products.hpp"

namespace {

constexpr Index block = 32;  // the side of a square that stays in the nearest cache with its transpose

// Calls body(below, above) with each pair of mirrored entries.
template <class Body>
void for_each_mirrored(const TableOut& square, Body body) {
    const Index m = length(square);
    double* entries = square.data();
    for (Index top = 0; top < m; top += block)
        for (Index left = 0; left <= top; left += block)
            for (Index a = top; a < std::min(top + block, m); ++a)
                for (Index b = left; b < std::min(left + block, a); ++b) body(entries[a * m + b], entries[b * m + a]);
}

}  // namespace

void centre_products(const Standardizing& map, double total_weight, const GramSide& left, const GramSide& right,
                     const TableOut& products) {
    const Index width = length(right.columns);
    std::vector<double> multiplier(width), shift(width);
    for (Index b = 0; b < width; ++b) {
        multiplier[b] = map.multiplier(right.columns(b));
        shift[b] = map.shift(right.columns(b));
    }
    // With z = m x + shift: z'Wz = m m' x'Wx + shift (1'Wz) + (m x'W1) shift'.
    for (Index a = 0; a < length(left.columns); ++a) {
        const double own_multiplier = map.multiplier(left.columns(a)), own_shift = map.shift(left.columns(a));
        const double own_sum = left.sums(a) - own_shift * total_weight;
        double* row = products.data() + a * width;
        for_each_vector(width, [&](auto v, Index b) {
            const auto scaled = at(v, row + b) * own_multiplier * at(v, &multiplier[b]);
            write(row + b, scaled + own_shift * at(v, right.sums.data() + b) + own_sum * at(v, &shift[b]));
        });
    }
}

void add_outer(const Vector& left, const Vector& right, const StridedOut& out) {
    for (Index a = 0; a < length(left); ++a) add_scaled(&out(a, 0), right.data(), left(a), length(right));
}

void add_transpose(const TableOut& square) {
    for_each_mirrored(square, [](double& below, double& above) {
        below += above;
        above = below;
    });
}

void mirror_lower(const TableOut& square) {
    const Index m = length(square);
    double* entries = square.data();
    for (Index top = 0; top < m; top += block) {
        const Index end = std::min(top + block, m);
        copy_transposed(entries + top * m, m, end - top, top, entries + top, m);
        for (Index a = top; a < end; ++a)
            for (Index b = top; b < a; ++b) entries[b * m + a] = entries[a * m + b];
    }
}

KERNEL void copy_transposed(const double* from, Index from_stride, Index n_rows, Index n_columns, double* to,
                            Index to_stride) {
    const Index rows = n_rows / square_side * square_side, columns = n_columns / square_side * square_side;
    for (Index top = 0; top < rows; top += block)
        for (Index c = 0; c < columns; c += square_side)
            for (Index r = top; r < std::min(top + block, rows); r += square_side) {
                Side square[square_side];
                UNROLLED for (int k = 0; k < square_side; ++k) square[k] = at(Side{}, from + (r + k) * from_stride + c);
                transpose(square);
                UNROLLED for (int k = 0; k < square_side; ++k) write(to + (c + k) * to_stride + r, square[k]);
            }
    for (Index r = 0; r < n_rows; ++r)
        for (Index c = r < rows ? columns : 0; c < n_columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
}
