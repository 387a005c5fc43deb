// The penalized quadratic, solved exactly.
#pragma once

#include "quadratic/cholesky.hpp"
#include "support/pulse.hpp"

// What lasts from one call to the next. The factor is of H + shift * diag(l2) on `members`.
struct ActiveSet {
    Cholesky factor;
    std::vector<int> members;
    double shift = 0;
    int refinements = 0;  // steps spent because `shift` is not the present lambda
};

// Solves each point's model in turn. Those from `fresh` on start where the one before them ended.
void walk(ActiveSet& set, const Strided& hessian, const Table& table, const Indices& priority, const Vector& lambdas,
          const Strided& anchors, const Strided& gradients, const Strided& starts, Index fresh,
          const Vector& tolerances, const TableOut& out, Checkpoint checkpoint);
