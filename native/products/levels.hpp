// The indicators of factors, stored as one code for each row and factor.
#pragma once

#include "products/products.hpp"
#include "support/pulse.hpp"

// The codes of one factor, on some of its rows. Code k has slot k + 1, and any code out of range has slot 0.
struct Codes {
    AnyMatrix values;  // one column
    Indices rows;
    Index n_codes;

    // Calls body(position among the rows, slot).
    template <class Body>
    void for_each_row(Body body) const {
        values.with_values(
            [=, row = rows.data(), n = length(rows), stride = values.stride(0), count = n_codes](auto codes) {
                if constexpr (std::is_integral_v<std::remove_pointer_t<decltype(codes)>>) {
                    for (Index i = 0; i < n; ++i) {
                        const Index code = codes[row[i] * stride];
                        body(i, static_cast<std::uint64_t>(code) < static_cast<std::uint64_t>(count) ? code + 1 : 0);
                    }
                }
            });
    }
};

// These add each slot's rows, and their weight, to `out`.
void count_slots(const Codes& codes, const Array<Index, 1>& out);
void weigh_slots(const Codes& codes, const Vector& weights, const VectorOut& out);

// A factor as a design sees it. Its levels are numbered from 0, and each is a design column, or 0 for none.
struct DesignFactor {
    Codes codes;
    Indices level_of_slot, column_of_level;
};

// The factors of one design. Small factors are bundled: one code stands for a combination of their levels, so that a
// product reads and adds less. The bundles' codes are the only copy that is made of the table.
class Levels {
public:
    using Code = std::uint32_t;

    struct Bundle {
        Index size = 1;  // combinations
        std::vector<Code> codes;
    };

    // Level k of a factor is in the combinations c with c / step % n_levels == k.
    struct Member {
        Index bundle, step, n_levels;
    };

    struct Place {
        std::int32_t factor = -1, level = 0;
    };

    Index n_rows;
    std::vector<Bundle> bundles;
    std::vector<Member> factors;
    std::vector<Place> places;  // of each design column; the factor is -1 for a column that is no level

    Levels(const std::vector<DesignFactor>& factors, Index n_rows, Index n_columns);

    // Calls body with each combination of its bundle that holds this level.
    template <class Body>
    void for_each_combination(const Member& member, Index level, Body body) const {
        const Index size = bundles[member.bundle].size;
        for (Index first = level * member.step; first < size; first += member.step * member.n_levels)
            for (Index c = first; c < first + member.step; ++c) body(c);
    }

    // The same for design column j.
    template <class Body>
    void for_each_combination(Index j, Body body) const {
        for_each_combination(factors[places[j].factor], places[j].level, body);
    }
};

// The levels that some design columns have in one bundle.
struct Chosen {
    Index bundle;
    std::vector<Index> factors;
    std::vector<std::vector<std::int32_t>> by_factor;  // each combination's position among the columns, or -1
};

// One for each bundle that has any.
std::vector<Chosen> choose(const Levels& levels, const Indices& columns);

// Adds each row's weight to `out` for each pair of its levels in two different factors. Of two mirrored entries, the
// sum is right.
void add_level_gram(const Levels& levels, const Indices& columns, const Vector& weights, const TableOut& out,
                    Checkpoint checkpoint);

// The same for a level among the left columns, and one among the right ones.
void add_level_cross(const Levels& levels, const Indices& left, const Indices& right, const Vector& weights,
                     const TableOut& out, Checkpoint checkpoint);

// Lists the rows of each level among these columns, from its start on.
void list_rows(const Levels& levels, const Indices& columns, const Indices& starts, const Array<std::int32_t, 1>& rows);
