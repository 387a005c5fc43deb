// How a design's columns come from X: column 0 is the intercept's ones, and column j is
// (X[:, source[j]] - centre[j]) * factor[j].
#pragma once

#include "common.hpp"

struct Columns {
    Indices source;
    Vector centre, factor;
};

// Zeros that start on a cache line, so that no vector straddles two.
class Scratch {
    std::vector<double> storage;

public:
    double* const data;
    explicit Scratch(Index size)
        : storage(size + 8), data(storage.data() + (0 - reinterpret_cast<std::uintptr_t>(storage.data())) % 64 / 8) {}
};

inline bool all_zero(const double* row, Index width) {
    return std::all_of(row, row + width, [](double value) { return value == 0; });
}

DISPATCHED static void fill_rows(double* table, Index rows, Index width, const double* row) {
    for_each_strip(width, [&](auto strip, Index at) {
        strip.load(row + at);
        for (Index i = 0; i < rows; ++i) strip.store(table + i * width + at);
    });
}
