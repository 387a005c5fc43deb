// The penalized quadratic for sparse columns that each overlap only a few others, as in a convolution. Such neighbours
// are so alike that descent crawls. But in the order of their first rows their Gram matrix is a thin band, which is
// cheap to factor, so Newton's steps settle the nonzero coefficients, and sweeps of descent only admit new ones.
#pragma once

#include "quadratic/models.hpp"
#include "quadratic/stored_columns.hpp"

// A symmetric matrix whose row a has entries from column first[a] to the diagonal.
struct Envelope {
    std::vector<Index> first, base;  // entry (a, b) is at base[a] + b
    std::vector<double> entries;

    Index size() const { return static_cast<Index>(first.size()); }
    double* row(Index a) { return entries.data() + base[a]; }
    const double* row(Index a) const { return entries.data() + base[a]; }
    void clear();
    void add_row(Index from);
};

// The Hessian is G - u u', for the band G of the uncentred columns and the `centring` u.
class Band {
    class Search;
    std::vector<Index> order;  // the coefficients, by their columns' first rows
    std::vector<Index> last;   // for each row of G, the last that reaches back to it
    std::vector<double> centring;
    Envelope gram;

public:
    // Whether these columns, of one output and in no groups, have a band that is thin enough.
    static bool suits(const StoredColumns& columns);

    // With `centred`, a constant can be added to any column.
    Band(const StoredColumns& columns, const Vector& weights, bool centred);

    // Returns the sweeps that all points took.
    Index minimize(const Terms& terms, const Models& models, const TableOut& out, Checkpoint checkpoint) const;
};
