#include "simd/strips.hpp"

KERNEL void fill_rows(double* table, Index n_rows, Index width, const double* row) {
    if (width == 1) return std::fill(table, table + n_rows, *row);
    for_each_strip(width, [=](auto zero) {
        const auto strip = zero.loaded(row);
        for (Index i = 0; i < n_rows; ++i) strip.store(table + i * width);
    });
}

KERNEL void add_rows(const double* table, Index n_rows, Index width, double* to) {
    if (width == 1) {
        Pack sums{};
        Index i = 0;
        for (; i + lanes <= n_rows; i += lanes) sums += at(sums, table + i);
        *to += total(sums);
        for (; i < n_rows; ++i) *to += table[i];
        return;
    }
    for_each_strip(width, [=](auto sum) {
        for (Index i = 0; i < n_rows; ++i) sum.add(sum.loaded(table + i * width));
        sum.add_to(to);
    });
}
