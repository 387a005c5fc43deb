// The dense product's inner loops.
#pragma once

#include "products/products.hpp"

// Positions along one axis of X, as offsets into its storage.
struct Axis {
    const Index* offset;
    Index size;
    bool unbroken;  // each offset is one more than the last

    Axis part(Range range) const { return {offset + range.first, range.size, unbroken}; }
};

// Which axis of a product runs the way that X is stored.
enum class Grain { outer, inner };

// out[a] += sum over b of x[outer a + inner b] * table[b], where `out` and `table` have rows of this width.
template <class T>
void multiply(const T* x, Axis outer, Axis inner, Grain grain, const double* table, Index width, double* out);
