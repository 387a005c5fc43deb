// The latest points of a path, and the guesses that they give for the next.
#pragma once

#include <deque>

#include "rounds/points.hpp"

constexpr Index trail_memory = 5;  // finished points that a guess may look back over

// For each lambda of a window: a point that anchors its model, and the coefficients to start from.
struct Guess {
    TableOut facts, anchors, gradients, starts;

    Points points() const { return {facts, anchors, gradients}; }
};

// For each point of a window, a change in its coefficients and the change in the gradient that goes with it.
struct Steps {
    TableOut beta, gradient;
};

// Finished points, followed by the open ones. It refers to the tables that they came in, and copies none.
class Trail {
    struct Arrays {
        Strided beta, gradient;
    };
    struct Column {
        std::shared_ptr<Arrays> arrays;
        Index column = 0;

        bool follows(const Column& other, Index steps) const {
            const bool packed = arrays->beta.stride(1) == 1 && arrays->gradient.stride(1) == 1;
            return packed && arrays == other.arrays && column == other.column + steps;
        }
        double beta(Index j) const { return arrays->beta(j, column); }
        double gradient(Index j) const { return arrays->gradient(j, column); }
    };
    struct Point : Column {
        std::array<double, N_FACTS> facts{};
        Column before;  // where it was a round earlier, if it was open then and still is
    };
    std::deque<Point> points;

    Index size() const { return static_cast<Index>(points.size()); }
    Index n_coordinates() const { return length(points[0].arrays->beta); }
    // Where the window's point l starts: from itself if it is open, and otherwise from the last.
    const Point& start(Index l) const { return points[std::min(size() - n_open + l, size() - 1)]; }
    // The point this many steps before the last, or the first if there are not so many.
    const Point& back(Index steps) const { return points[std::max<Index>(size() - 1 - steps, 0)]; }
    bool has_parabola(double end) const;
    void extrapolate(const Indices& places, const Guess& guess) const;

public:
    Index n_open = 0;  // the last points, which have been evaluated but are not finished

    Trail() = default;
    Trail(const Points& latest, Index open) { advance(latest, latest.size() - open); }

    // These points replace the first open ones, or follow the last. The first `n_done` of them are finished.
    void advance(const Points& latest, Index n_done);

    // Whether it has points beyond these, from an earlier and longer window.
    bool outreaches(const Points& some) const { return back(0).facts[LAMBDA] < some(LAMBDA, some.size() - 1); }

    // On the coefficients at `places`. An open point is its own anchor and start. A fresh one starts from the last
    // point, and is anchored there too, or else on a parabola in lambda through the last three.
    Guess guess(const Vector& lambdas, const Indices& places, bool may_extrapolate) const;

    // The last step of each of a window's points, on the coefficients at `places`; zero if it has taken none.
    Steps last_steps(Index width, const Indices& places) const;

    // A copy of where a window's first point starts, on all coefficients.
    Guess first_start(double lambda) const;

    // Writes the CHANGE of a window's objectives from its starts. `noise` is what rounding may do to the loss.
    void compare(const Terms& terms, const Points& window, double noise) const;

    // The gradient at a distant lambda.
    Vector forecast(double lambda) const;
};

// How far to continue the straight line between two points. Over many kinks a parabola would only add noise.
double forecast_reach(double earlier, double last, double lambda);
