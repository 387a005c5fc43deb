// What every method for the quadratic is given.
#pragma once

#include "quadratic/terms.hpp"
#include "support/pulse.hpp"

// A quadratic model for each lambda of a window, as in solver/quadratic/method.py. Tables are (coefficients, points).
struct Models {
    Vector lambdas, tolerances;
    Table anchors, gradients, starts;
    Index n_open;  // the points after these are fresh: their `starts` only repeat the last point that was evaluated

    Index n_points() const { return length(lambdas); }
};
