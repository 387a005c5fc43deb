#include "products/levels.hpp"

#include <numeric>

namespace {

// A few bundles' tables stay in the nearest cache, and are short beside the rows that read them.
constexpr Index most_combinations = 128, least_rows_per_combination = 50;

}  // namespace

void count_slots(const Codes& codes, const Array<Index, 1>& out) {
    codes.for_each_row([counts = out.data()](Index, Index slot) { ++counts[slot]; });
}

void weigh_slots(const Codes& codes, const Vector& weights, const VectorOut& out) {
    codes.for_each_row([sums = out.data(), weight = weights.data()](Index i, Index slot) { sums[slot] += weight[i]; });
}

Levels::Levels(const std::vector<DesignFactor>& given, Index rows, Index n_columns)
    : n_rows(rows), factors(given.size()), places(n_columns) {
    const auto n_levels = [&](Index f) { return length(given[f].column_of_level); };
    std::vector<Index> order(given.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Index f, Index g) { return n_levels(f) > n_levels(g); });
    const Index most = std::min(most_combinations, n_rows / least_rows_per_combination);
    for (Index f : order) {
        const auto has_room = [&](const Bundle& bundle) { return bundle.size * n_levels(f) <= most; };
        const Index b = std::find_if(bundles.begin(), bundles.end(), has_room) - bundles.begin();
        if (b == static_cast<Index>(bundles.size())) bundles.push_back({1, std::vector<Code>(n_rows)});
        factors[f] = {b, bundles[b].size, n_levels(f)};
        given[f].codes.for_each_row(
            [code = bundles[b].codes.data(), level = given[f].level_of_slot.data(), step = bundles[b].size](
                Index i, Index slot) { code[i] += static_cast<Code>(level[slot] * step); });
        bundles[b].size *= n_levels(f);
        for (Index k = 0; k < n_levels(f); ++k) {
            const Index j = given[f].column_of_level(k);
            if (j != 0) places[j] = {static_cast<std::int32_t>(f), static_cast<std::int32_t>(k)};
        }
    }
}

std::vector<Chosen> choose(const Levels& levels, const Indices& columns) {
    std::vector<Chosen> all(levels.bundles.size());
    std::vector<Index> place_in_bundle(levels.factors.size(), -1);
    for (Index c = 0; c < length(columns); ++c) {
        const Index f = levels.places[columns(c)].factor;
        if (f < 0) continue;
        Chosen& chosen = all[levels.factors[f].bundle];
        if (place_in_bundle[f] < 0) {
            place_in_bundle[f] = chosen.by_factor.size();
            chosen.bundle = levels.factors[f].bundle;
            chosen.factors.push_back(f);
            chosen.by_factor.emplace_back(levels.bundles[chosen.bundle].size, -1);
        }
        std::int32_t* position_of = chosen.by_factor[place_in_bundle[f]].data();
        levels.for_each_combination(columns(c), [&](Index k) { position_of[k] = static_cast<std::int32_t>(c); });
    }
    all.erase(std::remove_if(all.begin(), all.end(), [](const Chosen& chosen) { return chosen.factors.empty(); }),
              all.end());
    return all;
}

void list_rows(const Levels& levels, const Indices& columns, const Indices& starts,
               const Array<std::int32_t, 1>& rows) {
    std::vector<Index> next(starts.data(), starts.data() + length(columns));
    for (const Chosen& chosen : choose(levels, columns))
        for (const auto& position_of : chosen.by_factor) {
            const Levels::Code* code = levels.bundles[chosen.bundle].codes.data();
            for (Index i = 0; i < levels.n_rows; ++i) {
                const Index c = position_of[code[i]];
                if (c >= 0) rows(next[c]++) = static_cast<std::int32_t>(i);
            }
        }
}
