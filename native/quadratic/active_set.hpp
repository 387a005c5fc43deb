// The penalized quadratic without groups, solved exactly on an updated Cholesky factorization.
#pragma once

#include "quadratic/cholesky.hpp"
#include "quadratic/models.hpp"

// What lasts from one call to the next, while the Hessian stays the same or only gains coefficients.
struct ActiveSet {
    Cholesky cholesky;                  // of H + shift * diag(l2), on the free coefficients
    std::vector<int> free;              // in the order of the factorization
    std::vector<double> root_diagonal;  // of H
    double shift = 0;
    Index refinements = 0;  // steps spent because `shift` is not the present lambda

    // Solves each point's model in turn. A fresh point starts where the one before it ended. Of coefficients that
    // could stand in for each other, the one of lowest `rank` is taken.
    void minimize(const Strided& hessian, const Terms& terms, const Indices& rank, const Models& models,
                  const TableOut& out, Pulse& pulse, Index threads);
};

// An active set with the Hessian and terms that it is now for. It refers to all three.
struct FormedQuadratic {
    ActiveSet& set;
    Strided hessian;
    const Terms& terms;
    Indices rank;
    Index threads;

    Table minimize(const Models& models, Pulse& pulse) const {
        const TableOut beta = unset_table(terms.size(), models.n_points());
        set.minimize(hessian, terms, rank, models, beta, pulse, threads);
        return beta;
    }
};

// The minimum of one model, whose gradient at `beta` is given, for a Hessian that will not be needed again.
std::vector<double> minimize_small(const std::vector<double>& hessian, const Terms& terms, double lambda,
                                   double tolerance, const std::vector<double>& beta,
                                   const std::vector<double>& gradient, Pulse& pulse);
