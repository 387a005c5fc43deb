// For descent: a Hessian A' A, to whose dense columns more can be added. Reading them is most of a sweep's cost, so
// they are kept in single precision. It is still a Gram matrix, of columns within 1e-7 of the true ones.
#pragma once

#include "quadratic/descent.hpp"

struct DenseForm {
    static constexpr double precision = 1e-5, energy_precision = 3e-7;
    class Position;
    Index n_packs = 0;                            // in a column
    std::vector<std::vector<FloatPack>> columns;  // each of length 1
    std::vector<double> lengths;
    Bounds bounds;

    // `more` has a row for each new column. `terms` are those of all, old and new.
    void extend(const Table& more, const Terms& terms);
    std::vector<Batch> block(const std::vector<Index>& which) const;
    Effort minimize(const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
                    const TableOut& out, Checkpoint checkpoint) const;
};
