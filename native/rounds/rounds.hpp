// Newton rounds over a sliding window of lambda: exact gradients in one pass, and curvature that may be stale.
#pragma once

#include "losses/pass.hpp"
#include "quadratic/active_set.hpp"
#include "rounds/pacing.hpp"
#include "rounds/working_set.hpp"

// The record of solver/quadratic/quadratic.py. It holds until the working set or the curvature changes.
struct Plan {
    MethodCost cost;
    double calling = 0;
    bool wants_guesses = true, is_stale = false;
    double power = 0, loss_there = 0;
    std::shared_ptr<FormedQuadratic> kernel;
};

// What the rounds leave to Python: the methods of the same names in its Rounds and Quadratic.
struct Host {
    virtual ~Host() = default;
    virtual Evaluation evaluate(const Table& beta) = 0;
    virtual double hessian_cost(const Indices& coordinates) = 0;
    virtual void renew(const Points& point, bool exact) = 0;
    virtual Plan prepare(const Indices& coordinates, double lambda, bool is_stuck, Index n_active) = 0;
    virtual std::optional<Table> minimize(const Models& models) = 0;
    virtual bool is_worn() = 0;
};

// The coordinates that the rounds evaluate. Without a `pass`, the host does that.
struct Pool {
    Indices coordinates;
    std::shared_ptr<Terms> terms;
    std::shared_ptr<Pass> pass;
    PoolCost cost;
};

// Steps 2 to 5 of docs/solver.md. It keeps its working set, curvature and pacing from one pool to the next.
class Rounds {
public:
    Pacing pacing;
    WorkingSet working;

    // A change in the loss under `rounding` may be only rounding error.
    Rounds(double tol, Index max_rounds, bool quadratic, double rounding)
        : pacing(tol, max_rounds, quadratic), noise(rounding) {}

    // `start` holds the latest points, on the pool. Its last `n_open` are already at the first of the lambdas.
    void begin(Host& host, const Pool& given, const Vector& lambdas, const Points& start, Index n_open);

    Index n_left() const { return length(left); }

    // Returns the next points, in order, once there are some and this much work has been done.
    std::vector<Points> advance(Host& host, double least_work, Pulse& pulse);

private:
    const double noise;
    Pool pool{};
    Vector left;  // the lambdas that are not finished
    Trail trail;
    Plan plan;
    bool has_curvature = false, plan_holds = false, planned_stuck = false;
    Index n_active = 0;  // at the last point that was solved

    RoundCost cost() const;
    void renew(Host& host, const Points& trial, Index which);
    void prepare(Host& host, double lambda);
    Guess guess_at(const Vector& window) const;
    Table minimize(Host& host, const Guess& guess, Pulse& pulse);
    Points evaluate(Host& host, const Table& beta, const StridedOut& facts, const VectorOut& violations, Pulse& pulse);
    Points without_rises(Host& host, const Points& trial, Pulse& pulse);
    Points search(Host& host, const Points& failed, Pulse& pulse);
};
