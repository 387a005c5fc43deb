#include "rounds/points.hpp"

#include <numeric>

namespace {

template <class A>
A columns_of(A table, Index first, Index count) {
    table.first += first * table.stride(1);
    table.shape[1] = count;
    return table;
}

template <class Member>
KERNEL TableOut side_by_side(const std::vector<Points>& parts, Member member, const Indices& rows) {
    Index width = 0;
    for (const Points& part : parts) width += part.size();
    const TableOut out = unset_table(length(rows), width);
    Index first = 0;
    for (const Points& part : parts) {
        const auto& table = part.*member;
        const Index count = part.size();
        for (Index c = 0; c < length(rows); ++c) {
            const double* from = &table(rows(c), 0);
            double* to = &out(c, first);
            if (table.stride(1) == 1)
                for_each_vector(count, [&](auto v, Index l) { write(to + l, at(v, from + l)); });
            else
                for (Index l = 0; l < count; ++l) to[l] = from[l * table.stride(1)];
        }
        first += count;
    }
    return out;
}

bool is_zero_row(const Strided& table, Index j) {
    if (table.stride(1) == 1) return all_zero(&table(j, 0), length(table, 1));
    for (Index l = 0; l < length(table, 1); ++l)
        if (table(j, l) != 0) return false;
    return true;
}

}  // namespace

Points Points::part(Index first, Index count) const {
    return {columns_of(facts, first, count), columns_of(beta, first, count), columns_of(gradient, first, count)};
}

Points joined(const std::vector<Points>& parts) { return joined(parts, all_places(length(parts[0].beta))); }

Points joined(const std::vector<Points>& parts, const Indices& places) {
    return {side_by_side(parts, &Points::facts, all_places(N_FACTS)), side_by_side(parts, &Points::beta, places),
            side_by_side(parts, &Points::gradient, places)};
}

KERNEL Indices support_of(const std::vector<Points>& parts) {
    const Index size = length(parts[0].beta);
    Array<Index, 1> places = unset_vector<Index>(size);
    Index count = 0;
    for (Index j = 0; j < size; ++j) {
        const auto is_zero = [j](const Points& part) { return is_zero_row(part.beta, j); };
        // The last points are the likeliest to have a coefficient.
        if (!std::all_of(parts.rbegin(), parts.rend(), is_zero)) places(count++) = j;
    }
    places.shape[0] = count;
    return places;
}

Indices all_places(Index count) {
    const Array<Index, 1> places = unset_vector<Index>(count);
    std::iota(places.data(), places.data() + count, 0);
    return places;
}

Index count_nonzero(const Strided& table, Index point) {
    Index count = 0;
    for (Index j = 0; j < length(table); ++j) count += table(j, point) != 0;
    return count;
}
