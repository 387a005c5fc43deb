#include "products/levels.hpp"

#include <numeric>

namespace {

// A bundle's table stays in the second cache, and is short beside the rows that read it.
constexpr Index most_combinations = 600, least_rows_per_combination = 50;

// Rows whose positions are looked up at once, and stay in cache for all pairs of factors.
constexpr Index paired_rows = 1024;

constexpr double flops_per_pair = 32;  // roughly, for the pulse

class Pairs {
    const Levels& levels;
    const double* weight;
    double* out;
    const Index width;

public:
    Pairs(const Levels& all, const Vector& weights, const TableOut& table)
        : levels(all), weight(weights.data()), out(table.data()), width(length(table, 1)) {}

    Index bundle_of(const Positions& side) const { return levels.factors[side.factor].bundle; }

    // Two factors of one bundle need only the weight of each combination.
    void add_within(const std::vector<double>& combination_weights, const Positions& left,
                    const Positions& right) const {
        for (size_t c = 0; c < combination_weights.size(); ++c) {
            const Index a = left.of_combination[c], b = right.of_combination[c];
            if (a >= 0 && b >= 0) out[a * width + b] += combination_weights[c];
        }
    }

    std::vector<double> weigh_combinations(Index bundle) const {
        std::vector<double> sums(levels.bundles[bundle].size);
        const Levels::Code* code = levels.bundles[bundle].codes.data();
        for (Index i = 0; i < levels.n_rows; ++i) sums[code[i]] += weight[i];
        return sums;
    }

    // Adds one left factor's pairs with a few right ones.
    template <int Count>
    KERNEL OUTLINED void add_across(Range rows, const Positions& left, const Positions* const* right) const {
        const Levels::Code *left_code = levels.bundles[bundle_of(left)].codes.data(), *code[Count];
        const std::int32_t *down = left.of_combination.data(), *across[Count];
        UNROLLED for (int k = 0; k < Count; ++k) {
            code[k] = levels.bundles[bundle_of(*right[k])].codes.data();
            across[k] = right[k]->of_combination.data();
        }
        // The rows that have a left level are listed first, and a missing right level goes to a spare cell: branches on
        // either would often be wrong.
        std::int32_t listed[paired_rows + 1];
        Index count = 0;
        for (Index i = 0; i < rows.size; ++i) {
            listed[count] = static_cast<std::int32_t>(i);
            count += down[left_code[rows.first + i]] >= 0;
        }
        double spare[paired_rows];
        std::fill_n(spare, count, 0.0);
        for (Index e = 0; e < count; ++e) {
            const Index i = rows.first + listed[e];
            double *row = out + down[left_code[i]] * width, *cell[Count];
            UNROLLED for (int k = 0; k < Count; ++k) {
                const Index b = across[k][code[k][i]];
                cell[k] = b >= 0 ? row + b : spare + e;
            }
            const double w = weight[i];
            reads_before_writes();
            UNROLLED for (int k = 0; k < Count; ++k) * cell[k] += w;
        }
    }

    // Adds each pair of a left and a right factor that wanted(left, right) accepts.
    template <class Wanted>
    void add(const std::vector<Positions>& lefts, const std::vector<Positions>& rights, Wanted wanted,
             Pulse pulse) const {
        constexpr int at_once = 4;
        std::vector<std::vector<double>> combination_weights(levels.bundles.size());
        for (const Positions& left : lefts) {
            std::vector<const Positions*> others;
            for (const Positions& right : rights) {
                if (!wanted(left, right)) continue;
                const Index bundle = bundle_of(left);
                if (bundle != bundle_of(right)) {
                    others.push_back(&right);
                    continue;
                }
                if (combination_weights[bundle].empty()) combination_weights[bundle] = weigh_combinations(bundle);
                add_within(combination_weights[bundle], left, right);
            }
            const Index n_others = others.size();
            for (Index top = 0; top < levels.n_rows; top += paired_rows) {
                const Range rows{top, std::min(paired_rows, levels.n_rows - top)};
                for (Index k = 0; k < n_others; k += at_once)
                    with_count<at_once>(n_others - k,
                                        [&](auto count) { add_across<count.value>(rows, left, &others[k]); });
                pulse(flops_per_pair * rows.size * n_others);
            }
        }
    }
};

}  // namespace

void tally(const Codes& codes, const Vector& weights, const TableOut& out) {
    codes.for_each_row([sums = out.data(), weight = weights.data()](Index i, Index slot) {
        const double row[] = {1, weight[i]};
        write(sums + 2 * slot, at(PackOf<2>{}, sums + 2 * slot) + at(PackOf<2>{}, row));
    });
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

std::vector<Positions> positions_of(const Levels& levels, const Indices& columns) {
    std::vector<Positions> all(levels.factors.size());
    for (Index c = 0; c < length(columns); ++c) {
        const Index f = levels.places[columns(c)].factor;
        if (f < 0) continue;
        std::vector<std::int32_t>& positions = all[f].of_combination;
        all[f].factor = f;
        positions.resize(levels.bundles[levels.factors[f].bundle].size, -1);
        levels.for_each_combination(columns(c),
                                    [&](Index combination) { positions[combination] = static_cast<std::int32_t>(c); });
    }
    all.erase(std::remove_if(all.begin(), all.end(), [](const Positions& p) { return p.of_combination.empty(); }),
              all.end());
    return all;
}

void add_level_gram(const Levels& levels, const Indices& columns, const Vector& weights, const TableOut& out,
                    Checkpoint checkpoint) {
    const std::vector<Positions> sides = positions_of(levels, columns);
    const auto once = [](const Positions& left, const Positions& right) { return left.factor < right.factor; };
    Pairs(levels, weights, out).add(sides, sides, once, Pulse(checkpoint));
}

void add_level_cross(const Levels& levels, const Indices& left, const Indices& right, const Vector& weights,
                     const TableOut& out, Checkpoint checkpoint) {
    const auto differ = [](const Positions& a, const Positions& b) { return a.factor != b.factor; };
    Pairs(levels, weights, out).add(positions_of(levels, left), positions_of(levels, right), differ, Pulse(checkpoint));
}

void list_rows(const Levels& levels, const Indices& columns, const Indices& starts,
               const Array<std::int32_t, 1>& rows) {
    std::vector<Index> next(starts.data(), starts.data() + length(columns));
    for (const Positions& side : positions_of(levels, columns)) {
        const Levels::Code* code = levels.bundles[levels.factors[side.factor].bundle].codes.data();
        for (Index i = 0; i < levels.n_rows; ++i) {
            const Index c = side.of_combination[code[i]];
            if (c >= 0) rows(next[c]++) = static_cast<std::int32_t>(i);
        }
    }
}
