#include "rounds/points.hpp"

namespace {

template <class A>
A columns_of(A table, Index first, Index count) {
    table.first += first * table.stride(1);
    table.shape[1] = count;
    return table;
}

template <class Member>
TableOut side_by_side(const std::vector<Points>& parts, Member member) {
    Index width = 0;
    for (const Points& part : parts) width += part.size();
    const TableOut out = unset_table(length(parts[0].*member), width);
    for (Index j = 0; j < length(out); ++j) {
        double* to = &out(j, 0);
        for (const Points& part : parts)
            for (Index l = 0; l < part.size(); ++l) *to++ = (part.*member)(j, l);
    }
    return out;
}

}  // namespace

Points Points::part(Index first, Index count) const {
    return {columns_of(facts, first, count), columns_of(beta, first, count), columns_of(gradient, first, count)};
}

Points joined(const std::vector<Points>& parts) {
    return {side_by_side(parts, &Points::facts), side_by_side(parts, &Points::beta),
            side_by_side(parts, &Points::gradient)};
}

Index count_nonzero(const Strided& table, Index point) {
    Index count = 0;
    for (Index j = 0; j < length(table); ++j) count += table(j, point) != 0;
    return count;
}

KERNEL Index list_nonzero_rows(const Strided& table, const Array<Index, 1>& out) {
    const Index width = length(table, 1);
    Index count = 0;
    for (Index j = 0; j < length(table); ++j) {
        bool is_zero = true;
        if (table.stride(1) == 1)
            is_zero = all_zero(&table(j, 0), width);
        else
            for (Index l = 0; l < width; ++l) is_zero = is_zero && table(j, l) == 0;
        if (!is_zero) out(count++) = j;
    }
    return count;
}
