// For descent: a Hessian that has been formed.
#pragma once

#include "quadratic/descent.hpp"

struct GramForm {
    static constexpr double precision = 1e-13, energy_precision = 1e-15;
    class Position;
    Strided hessian;  // with contiguous rows
    Bounds bounds;

    GramForm(const Strided& h, const Terms& terms);
    std::vector<Batch> block(const std::vector<Index>& which) const;
    Effort minimize(const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
                    const TableOut& out, Checkpoint checkpoint) const;
};
