// How a design's columns come from X: column 0 is the intercept's ones, and column j is
// (X[:, source[j]] - centre[j]) * factor[j].
#pragma once

#include "common.hpp"

struct Columns {
    Indices source;
    Vector centre, factor;
};

inline bool all_zero(const double* row, Index width) {
    return std::all_of(row, row + width, [](double value) { return value == 0; });
}

inline void fill_rows(double* table, Index rows, Index width, const double* row) {
    for_each_strip(width, [&](auto strip, Index at) {
        strip.load(row + at);
        for (Index i = 0; i < rows; ++i) strip.store(table + i * width + at);
    });
}

inline void sum_rows(const double* table, Index rows, Index width, double* total) {
    for_each_strip(width, [&](auto sum, Index at) {
        decltype(sum) row;
        for (Index i = 0; i < rows; ++i) row.load(table + i * width + at), sum.add(row, 1);
        sum.store(total + at);
    });
}
