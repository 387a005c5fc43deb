// A round's arithmetic on its window of points.
#pragma once

#include "simd/loops.hpp"

// Copies the trail's last `visited` points and then repeats its last, each at its lambda and one round further on.
void fill_window(const Strided& trail, Index visited, const Vector& lambdas, const TableOut& window);

// Moves the points from `fresh` on to a parabola in lambda through the trail's last three.
void extrapolate(const Strided& trail, Index fresh, const TableOut& points);

// How many points lead that converged, or whose objective rose by no more than `noise`; and for the visited among
// those, the mean log of the factor by which the violation fell.
std::pair<Index, double> compare(const Table& before, const Table& after, Index visited, double noise, double tol);
