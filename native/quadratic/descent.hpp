// The penalized quadratic by block coordinate descent.
#pragma once

#include "quadratic/band.hpp"
#include "quadratic/dense_columns.hpp"
#include "support/pulse.hpp"

// Improves `beta` in place on the model whose gradient at `anchor` is given. Returns the sweeps used, which is
// `most_sweeps` if the tolerance was not reached.
template <class H>
Index descend(const H& h, const Table& table, double lambda, double tolerance, const Vector& anchor,
              const Vector& gradient, const VectorOut& beta, Index most_sweeps, Checkpoint checkpoint);

void extend(DenseColumns& h, const Table& columns, const Table& table);
