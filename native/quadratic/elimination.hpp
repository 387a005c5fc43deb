// The penalized quadratic where, given a few unknowns z, the many coefficients no longer interact, and each has a
// closed form. What is left is a convex, piecewise quadratic function of z, which Newton's method minimizes.
//
// With a Hessian [C B; B' D] whose D is diagonal, z is the move of the coefficients of C.
// With a Hessian B' B and a ridge term on every coefficient, z is B times the move: a dual variable.
#pragma once

#include "quadratic/models.hpp"

// The many coefficients. Coefficient j has its own curvature diagonal[j], and z adds (B' z)[j] to its slope.
class Separable {
public:
    const Index n_unknowns, size;
    std::vector<double> anchor, gradient, beta;  // of the present point

    // `own` are the coefficients' terms. With no `curvatures`, they are zero.
    Separable(const Table& coupling, const Vector* curvatures, const Terms& own);

    void begin(double at);

    // Sets beta for z + step, where z is what has been kept so far. Writes B (beta - anchor) to `pull`.
    void try_step(const double* step, double* pull);

    // The same for only this share of the last step tried.
    void shorten(double share, double* pull);

    // step' B (beta - anchor), if this share of the last step tried were taken.
    double pull_along(double share) const;

    void keep_step();

    // Sets beta anew, as if each coefficient's curvature and column of B had followed its gradient. What a free one
    // leaves for z to do does not depend on that, so z stands.
    void follow(const Vector& usual_gradient, const Vector& rate);

    // B W B', where W has the inverse curvature of each coefficient that is neither zero nor at a limit.
    const std::vector<double>& response();

    Largest<double> largest() const;

private:
    Table border;
    bool ridged, own_curvature;
    double lambda = 0, response_lambda = -1;
    std::vector<double> diagonal, l1, l2, lower, upper;
    std::vector<double> kept, tried;  // B' z and B' step
    std::vector<double> outer, rescaled;
    std::vector<char> counted;  // whether a coefficient is in `outer`

    template <class V>
    V minimum(Index j, V curvature, V slope) const;
    template <class V>
    V minimum_after(V, Index j, double share) const;  // this share of the last step tried
    void settle(const double* step, double share, double* pull);
    void add_outer(const std::vector<Index>& which);
};

// A level's curvature changes by `rate` for each unit that its gradient differs from this one.
struct LevelTrend {
    Vector gradient, rate;
};

// For a factor's levels, which share no row, and a few other coefficients.
class Arrow {
    Indices level_places, other_places;
    Vector shift;
    LevelTrend trend;
    Table corner;
    Terms level_terms, other_terms;
    Separable levels;

    void solve(double lambda, double tolerance, const std::vector<double>& anchor, const std::vector<double>& gradient,
               std::vector<double>& beta, Pulse& pulse);

public:
    // A level's column is its uncentred one, to which `diagonal` and `border` refer, plus `shift` times the first of
    // the others, which is then the intercept.
    Arrow(const Terms& terms, const Indices& level_places, const Indices& other_places, const Vector& diagonal,
          const Table& border, const Table& corner, const Vector& shift, const LevelTrend& trend);

    void minimize(const Models& models, const TableOut& out, Checkpoint checkpoint);
};

// For many coefficients with a ridge term, whose columns span few dimensions.
class LowRank {
    Terms terms;
    Separable coefficients;
    std::vector<double> lengths;  // of the columns

    bool within(double lambda, double tolerance, double error) const;

public:
    // `columns` is (dimensions, coefficients).
    LowRank(const Terms& own, const Table& columns);

    void minimize(const Models& models, const TableOut& out, Checkpoint checkpoint);
};
