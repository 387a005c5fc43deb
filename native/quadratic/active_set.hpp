// An active-set method for the penalized quadratic without groups, like that of Osborne, Presnell and Turlach (2000)
// for the lasso, extended to a ridge term and to bounds. It takes Newton's step on the free coefficients with their
// signs fixed, stops at the first that reaches zero or a bound, drops it or adds KKT violators, and repeats. The
// Cholesky factorization is updated as coefficients enter and leave, so the result is exact and correlation costs
// nothing extra.
//
// If the penalty has a taper, the objective is not convex, and the same factorization preconditions a local descent.
#pragma once

#include "quadratic/cholesky.hpp"
#include "quadratic/models.hpp"

// The state that is kept between calls, for as long as the Hessian H stays the same or only gains coefficients.
struct ActiveSetState {
    Cholesky cholesky;      // The factor of H + shift * diag(l2) on the free coefficients.
    std::vector<int> free;  // The free coefficients, in the order of the factorization.
    // The square roots of H's diagonal. If H is a Schur complement, the caller sets those of the original matrix, since
    // they decide which pivots are only rounding error.
    std::vector<double> sqrt_diagonal;
    double shift = 0;
    Index refinements = 0;  // The number of extra steps taken because `shift` is not the current lambda.

    // Solves each point's model in turn. A new point starts where the one before it ended. Among linearly dependent
    // coefficients, the one of lowest `rank` is preferred.
    void minimize(const StridedMatrix& hessian, const Penalty& penalty, const Indices& rank, const Models& models,
                  const MatrixOut& out, InterruptCheck& check_interrupt, Index n_threads);
};

// Binds a state to the current Hessian and penalty. The state and the penalty must outlive it.
struct ActiveSetSolver {
    ActiveSetState& state;
    StridedMatrix hessian;
    const Penalty& penalty;
    Indices rank;
    Index n_threads;

    Matrix minimize(const Models& models, InterruptCheck& check_interrupt) const {
        const MatrixOut beta = empty_matrix(penalty.size(), models.n_points());
        state.minimize(hessian, penalty, rank, models, beta, check_interrupt, n_threads);
        return beta;
    }
};

// Minimizes one model, whose gradient at `beta` is given, without keeping the factorization.
std::vector<double> minimize_once(const std::vector<double>& hessian, const Penalty& penalty, double lambda,
                                  double tolerance, const std::vector<double>& beta,
                                  const std::vector<double>& gradient, InterruptCheck& check_interrupt);
