// A Cholesky factor L L' that gains and loses variables.
#pragma once

#include <memory>

#include "simd/loops.hpp"

class Cholesky {
    std::unique_ptr<double[]> lower;  // column-major
    int capacity = 0, count = 0;

    double* column(Index j) const { return lower.get() + j * capacity; }
    void reserve(int needed);

public:
    int size() const { return count; }
    void clear() { count = 0; }

    // Overwrites v with the solution of L L' x = v.
    void solve(double* v) const;

    // Offers k variables. `border` holds each one's entries against the present variables, and `corner` their k x k
    // matrix; both are overwritten. Returns those taken: all but the linearly dependent, unless `force` is set.
    std::vector<int> append(int k, double* border, double* corner, bool force);

    // The positions are in increasing order.
    void remove(const std::vector<int>& positions);
};
