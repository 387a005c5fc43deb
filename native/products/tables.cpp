#include "products/tables.hpp"

#include "products/multiply.hpp"

namespace {

std::vector<Index> offsets_along(const Strided& table, int axis) {
    std::vector<Index> offsets(length(table, axis));
    for (Index k = 0; k < length(table, axis); ++k) offsets[k] = k * table.stride(axis);
    return offsets;
}

// to[a, b] = from[a, b], for a table whose rows are contiguous.
void copy_table(const Strided& from, double* to, Index to_stride) {
    const Index n_rows = length(from), width = length(from, 1);
    if (from.stride(0) == 1) return copy_transposed(from.data(), from.stride(1), width, n_rows, to, to_stride);
    for (Index a = 0; a < n_rows; ++a)
        for (Index b = 0; b < width; ++b) to[a * to_stride + b] = from(a, b);
}

// Vigna's SplitMix64, as a number from 0 to 1.
double mixed(std::uint64_t k) {
    k *= 0x9e3779b97f4a7c15;
    k = (k ^ (k >> 30)) * 0xbf58476d1ce4e5b9;
    k = (k ^ (k >> 27)) * 0x94d049bb133111eb;
    return static_cast<std::int64_t>((k ^ (k >> 31)) >> 11) * 0x1p-53;
}

}  // namespace

Table table_product(const Strided& left, const Table& right) {
    const TableOut out = zero_table(length(left), length(right, 1));
    const std::vector<Index> rows = offsets_along(left, 0), columns = offsets_along(left, 1);
    const Axis outer{rows.data(), length(left), left.stride(0) == 1};
    const Axis inner{columns.data(), length(left, 1), left.stride(1) == 1};
    // Of a few long lines, a block at a time stays in cache whichever way they are stored.
    const bool with_grain = inner.unbroken || outer.size <= longest_strip * lanes * 2;
    multiply(left.data(), outer, inner, with_grain ? Grain::inner : Grain::outer, right.data(), length(right, 1),
             out.data());
    return out;
}

void pick(const Strided& table, const Indices& rows, const Indices& columns, const TableOut& out) {
    for (Index a = 0; a < length(rows); ++a) {
        const double* row = &table(rows(a), 0);
        double* to = &out(a, 0);
        for (Index b = 0; b < length(columns); ++b) to[b] = row[columns(b) * table.stride(1)];
    }
}

void write_border(const Strided& border, const StridedOut& square) {
    const Index added = length(border), old = length(square) - added;
    copy_table(border, &square(old, 0), square.stride(0));
    copy_table({border.data(), {old, added}, {border.stride(1), border.stride(0)}, {}}, &square(0, old),
               square.stride(0));
}

Vector irregular(Index count) {
    constexpr double variance = 1.0 / 12;  // of a uniform number
    const VectorOut out = unset_vector(count);
    for (Index k = 0; k < count; ++k) out(k) = mixed(k + 1);
    double sum = 0;
    add_rows(out.data(), count, 1, &sum);
    const double mean = sum / count, unit = 1 / std::sqrt(variance * count);
    for (Index k = 0; k < count; ++k) out(k) = (out(k) - mean) * unit;
    return out;
}
