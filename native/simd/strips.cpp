#include "simd/strips.hpp"

KERNEL void fill_rows(double* table, Index n_rows, Index width, const double* row) {
    if (width == 1) return std::fill(table, table + n_rows, *row);
    for_each_strip(width, [=](auto strip) {
        ValuesOf<decltype(strip)> x;
        strip.load(x, row);
        for (Index i = 0; i < n_rows; ++i) strip.store(table + i * width, x);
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
    for_each_strip(width, [=](auto strip) {
        ValuesOf<decltype(strip)> even = {}, odd = {};
        Index i = 0;
        for (; i + 2 <= n_rows; i += 2) {
            strip.add_from(even, table + i * width);
            strip.add_from(odd, table + (i + 1) * width);
        }
        if (i < n_rows) strip.add_from(even, table + i * width);
        strip.add_to(to, even);
        strip.add_to(to, odd);
    });
}
