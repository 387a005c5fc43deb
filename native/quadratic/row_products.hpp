// Products with some rows of a formed Hessian.
#pragma once

#include <vector>

#include "simd/loops.hpp"

// to += the sum of times[j] * row j, over some rows.
KERNEL inline void add_rows(const Strided& table, const std::vector<int>& rows, const double* times, double* to) {
    constexpr int together = 8;  // so that `to` is read and written that much less often
    for (size_t first = 0; first < rows.size(); first += together)
        with_count<together>(rows.size() - first, [&](auto count) {
            const double* row[count.value];
            double scale[count.value];
            UNROLLED for (int k = 0; k < count.value; ++k) {
                row[k] = &table(rows[first + k], 0);
                scale[k] = times[rows[first + k]];
            }
            for_each_vector(length(table), [&](auto v, Index i) {
                auto sum = at(v, to + i);
                UNROLLED for (int k = 0; k < count.value; ++k) sum = multiply_add(at(v, row[k] + i), scale[k], sum);
                write(to + i, sum);
            });
        });
}

// to[j] = from[j] + row j times the vector, for some rows.
KERNEL inline void multiply_rows(const Strided& table, const std::vector<int>& rows, const double* vector,
                                 const double* from, double* to) {
    constexpr int together = 4;  // so that the vector is read that much less often
    const Index n = length(table), whole = n / lanes * lanes;
    for (size_t first = 0; first < rows.size(); first += together)
        with_count<together>(rows.size() - first, [&](auto count) {
            const double* row[count.value];
            Pack sums[count.value] = {};
            UNROLLED for (int k = 0; k < count.value; ++k) row[k] = &table(rows[first + k], 0);
            for (Index i = 0; i < whole; i += lanes) {
                const Pack x = at(Pack{}, vector + i);
                UNROLLED for (int k = 0; k < count.value; ++k) sums[k] =
                    multiply_add(at(Pack{}, row[k] + i), x, sums[k]);
            }
            UNROLLED for (int k = 0; k < count.value; ++k) {
                const int j = rows[first + k];
                to[j] = from[j] + total(sums[k]) + dot(row[k] + whole, vector + whole, n - whole);
            }
        });
}
