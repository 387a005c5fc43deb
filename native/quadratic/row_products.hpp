// Products with some rows of a formed Hessian.
#pragma once

#include <vector>

#include "simd/loops.hpp"
#include "support/team.hpp"

// to += the sum of times[j] * row j, over some rows and on some of their entries.
KERNEL inline void add_rows(const Strided& table, const std::vector<int>& rows, Range entries, const double* times,
                            double* to) {
    to += entries.first;
    constexpr int together = 8;  // so that `to` is read and written that much less often
    for (size_t first = 0; first < rows.size(); first += together)
        with_count<together>(rows.size() - first, [&](auto count) {
            const double* row[count.value];
            double scale[count.value];
            UNROLLED for (int k = 0; k < count.value; ++k) {
                row[k] = &table(rows[first + k], entries.first);
                scale[k] = times[rows[first + k]];
            }
            for_each_vector(entries.size, [&](auto v, Index i) {
                auto sum = at(v, to + i);
                UNROLLED for (int k = 0; k < count.value; ++k) sum = multiply_add(at(v, row[k] + i), scale[k], sum);
                write(to + i, sum);
            });
        });
}

// to[j] = from[j] + row j times the vector, for a part of a list of rows.
KERNEL inline void multiply_rows(const Strided& table, const std::vector<int>& rows, Range part, const double* vector,
                                 const double* from, double* to) {
    constexpr int together = 4;  // so that the vector is read that much less often
    const Index n = length(table), whole = n / lanes * lanes;
    for (Index first = part.first; first < part.end(); first += together)
        with_count<together>(part.end() - first, [&](auto count) {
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

// The same two, whole, shared among threads.
inline void add_rows(const Strided& table, const std::vector<int>& rows, const double* times, double* to, Team& team) {
    team.share({0, length(table)}, lanes, rows.size(), [&](Range own) { add_rows(table, rows, own, times, to); });
}

inline void multiply_rows(const Strided& table, const std::vector<int>& rows, const double* vector, const double* from,
                          double* to, Team& team) {
    team.share({0, static_cast<Index>(rows.size())}, 1, length(table),
               [&](Range own) { multiply_rows(table, rows, own, vector, from, to); });
}
