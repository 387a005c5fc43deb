// The latest points of a path, from which the next are guessed.
#pragma once

#include <deque>

#include "quadratic/terms.hpp"

// It refers to the arrays that the points came in, and copies none.
class Trail {
    struct Arrays {
        Strided beta, gradient;
    };
    struct Point {
        std::array<double, N_FACTS> facts;
        std::shared_ptr<Arrays> arrays;
        Index column;

        bool follows(const Point& other, Index steps) const {
            const bool packed = arrays->beta.stride(1) == 1 && arrays->gradient.stride(1) == 1;
            return packed && arrays == other.arrays && column == other.column + steps;
        }
        double beta(Index j) const { return arrays->beta(j, column); }
        double gradient(Index j) const { return arrays->gradient(j, column); }
    };
    std::deque<Point> points;
    Index memory;

    // Where the window's point l starts: from itself if it is open, and otherwise from the last.
    const Point& start(Index l) const { return points[std::min(size() - n_open + l, size() - 1)]; }
    const Point& back(Index steps) const { return points[std::max<Index>(size() - 1 - steps, 0)]; }
    void extrapolate(const Indices& places, const TableOut& facts, const TableOut& anchors,
                     const TableOut& gradients) const;

public:
    Index n_open = 0;  // the last points, which have been evaluated but are not finished

    // It keeps this many points, besides those that are open.
    explicit Trail(Index most) : memory(most) {}
    Index size() const { return static_cast<Index>(points.size()); }

    // These points replace the first open ones, or follow the last. The first `n_done` of them are finished.
    void advance(const Strided& facts, const Strided& beta, const Strided& gradient, Index n_done);

    // The lambda of the point this many steps before the last, or of the first if there are not so many.
    double lambda_back(Index steps) const { return back(steps).facts[LAMBDA]; }

    // Fills in a window's facts and its models on the coefficients at `places`. `on_parabola` anchors fresh
    // points on a parabola in lambda through the last three.
    void pose(const Vector& lambdas, const Indices& places, bool on_parabola, const TableOut& facts,
              const TableOut& anchors, const TableOut& gradients, const TableOut& starts) const;

    // Writes the CHANGE of a window's objectives from its starts. `noise` is what rounding may do to the loss.
    void compare(const Terms& terms, const StridedOut& facts, const Strided& beta, const Strided& gradient,
                 double noise) const;

    // The last point's gradient, plus `reach` times its change over the last `steps`.
    void forecast(Index steps, double reach, const VectorOut& out) const;
};

// Writes the places of the rows that are not all zeros, and returns how many there are.
Index list_nonzero_rows(const Strided& table, const Array<Index, 1>& out);
