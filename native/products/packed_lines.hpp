// Dense products in which a register holds neighbouring entries of X. They are for no more points than a register has
// lanes, where a strip of points would use each entry that it reads only once.
#pragma once

#include <optional>

#include "products/multiply.hpp"

// The packs that cover the positions of an axis in each line of X. They may also hold entries that are not wanted, such
// as a fold's held-out rows.
struct Cover {
    static constexpr Index unwanted = -1;
    std::vector<Index> starts;     // each pack's offset
    std::vector<Index> positions;  // each lane's place on the axis

    // None unless the offsets increase, and the packs would be nearly full.
    static std::optional<Cover> of(Axis along);
    Index size() const { return static_cast<Index>(starts.size()); }
};

// out[a] += sum over b of x[line a + entry b] * table[b], where `out` and `table` have rows of this width.
template <class T>
void add_dots(const T* x, Axis lines, const Cover& entries, const double* table, Index width, double* out);

// out[b] += sum over a of x[line a + entry b] * table[a].
template <class T>
void add_multiples(const T* x, Axis lines, const Cover& entries, const double* table, Index width, double* out);
