// Points of a path, as in solver/points.py.
#pragma once

#include "quadratic/terms.hpp"

// Each table has a column for each point. A copy shares the tables.
struct Points {
    StridedOut facts;
    Strided beta, gradient;

    Index size() const { return length(facts, 1); }
    double& operator()(Fact fact, Index point) const { return facts(fact, point); }
    double objective(Index point) const { return facts(LOSS, point) + facts(LAMBDA, point) * facts(PENALTY, point); }

    Points part(Index first, Index count) const;
    Points last(Index count) const { return part(size() - count, count); }
};

// A copy of points on the same coordinates, side by side; or of just the coordinates at some places.
Points joined(const std::vector<Points>& parts);
Points joined(const std::vector<Points>& parts, const Indices& places);

// The places of the coordinates that are nonzero at some point.
Indices support_of(const std::vector<Points>& parts);

// From 0 to one less than `count`.
Indices all_places(Index count);

Index count_nonzero(const Strided& table, Index point);
