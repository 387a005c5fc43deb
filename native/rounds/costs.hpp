// What a round costs, in the units of _support/prices.py.
#pragma once

#include <algorithm>

#include "support/views.hpp"

// These two are the records of the same names in solver/costs.py.
struct PoolCost {
    double round, bookkeeping, pass_fixed, pass_per_point, set_up, hessian;
    bool is_tall;
};

struct MethodCost {
    double renewal = 0, solve = 0;
    Index batch = 1;
};

// Of a round on one pool, with one method.
struct RoundCost {
    static constexpr Index window_entries = 1 << 18;  // of coefficients by points: more would not stay in cache
    static constexpr Index least_most_points = 8;
    double overhead, fixed, solve, per_point, renewal;
    Index batch, most_points;
    bool foresees;  // whether it must foresee what will enter the working set

    RoundCost(const PoolCost& pool, Index pool_size, const MethodCost& method, double calling, bool must_foresee)
        : overhead(pool.round + calling),
          fixed(overhead + pool.pass_fixed + pool.bookkeeping),
          solve(method.solve),
          per_point(pool.pass_per_point + method.solve),
          renewal(pool.set_up + method.renewal),
          batch(method.batch),
          most_points(std::max(window_entries / (pool_size + 1), least_most_points)),
          foresees(must_foresee) {}

    double of_round(Index n_points) const { return fixed + n_points * per_point; }
};
