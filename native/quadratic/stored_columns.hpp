// The columns of some coefficients, as X stores them.
#pragma once

#include "support/views.hpp"

// As in solver/interfaces.py: coefficient j acts on `output[j]`, through factor[j] times column `stored[j]`, plus
// shift[j]. An intercept has a factor of 0. Without `rows`, each column has a value for every row.
struct StoredColumns {
    Vector values;
    Array<const std::int32_t, 1> rows;
    Indices starts, stored, output;
    Vector factor, shift;

    struct Entries {
        const double* values;
        const std::int32_t* rows;  // null if they are all the rows, in order
        Index count;
    };

    Index size() const { return length(stored); }

    Entries entries(Index j) const {
        if (factor(j) == 0) return {nullptr, nullptr, 0};
        const Index first = starts(stored(j));
        return {values.data() + first, length(rows) ? rows.data() + first : nullptr, starts(stored(j) + 1) - first};
    }
};
