// How far each round reaches, how well it solves its models, and when it renews the curvature or gives up.
#pragma once

#include <optional>

#include "rounds/costs.hpp"
#include "rounds/points.hpp"

constexpr Index usual_max_rounds = 200;  // for one lambda, unless the caller says otherwise

struct Verdict {
    Index n_done;                   // the leading points that have converged, or that never will
    std::optional<Index> renew_at;  // the point to take new curvature at
};

// What the rounds have learned of how well their models predict. It judges by the points' facts.
class Pacing {
public:
    const double tol;
    double hopeless_loss = -INFINITY;  // a point whose loss falls below this is given up
    bool trusts_guesses = true;        // unless an objective has just risen
    bool wants_exact = false;          // whether the curvature's shortcuts have been given up

    // With a `quadratic` loss, the models are exact.
    Pacing(double tolerance, Index most_rounds, bool is_quadratic);

    // Whether the first point has outlasted the usual methods, and is having its last chance.
    bool is_stuck() const { return lead.is_stuck; }

    // The first of these lambdas, for the next round. On a coarse grid they are fewer, since a model holds only so far.
    Vector window(Vector lambdas, const RoundCost& cost) const;

    // An exact model may use most of `tol`. Another is not worth solving much better than it is right.
    Vector tolerances(const Points& anchors, Index n_open, const RoundCost& cost) const;

    // How many points lead that have converged, or whose objective has not risen. The window ends there.
    Index count_acceptable(const Points& trial);

    // `n_open` of the points had been visited before. The working set `grew` in this round, or did not. A first point
    // that is given up far astray is replaced by what it was at its best.
    Verdict review(Points& trial, Index n_open, bool grew, const RoundCost& cost);

private:
    // How the first open point has fared since it became the first.
    struct Lead {
        Index misses_before = 0;  // in a row
        Index waited = 0;         // rounds
        Index failures = 0;       // rounds in a row that gained nothing
        bool is_stuck = false;
        double kkt = INFINITY;       // at its last gain
        std::optional<Points> best;  // as it was then

        void record(const Points& trial, bool revisited);
        void restore(Points& trial) const;
    };

    const Index max_rounds;
    const bool quadratic;
    Index reach;                        // shortened while the models are a poor guide
    double first_violation = INFINITY;  // lately seen on a first visit
    Lead lead;
    double total_gain = 0;  // of the rounds since the curvature was taken
    Index n_gains = 0;

    Index length_for(const RoundCost& cost) const;
    void lengthen();
    Index count_done(Points& trial, bool revisited);
    bool is_weary(double rounds) const;
    bool is_stale(const Points& trial, Index n_open, const RoundCost& cost);
};
