// Gram matrices of indicators. The rows' weights are summed by the combinations of two bundles at a time.
#include "products/levels.hpp"

namespace {

// A table of two bundles' combinations is quicker to clear and read than the rows, up to this many cells for each.
constexpr Index most_cells_per_row = 4;
constexpr double flops_per_row = 64;  // roughly, for the pulse

enum class Pairs { once, both_ways };

class LevelGram {
    const Levels& levels;
    const double* weight;
    const TableOut& out;

    Index size_of(const Chosen& side) const { return levels.bundles[side.bundle].size; }
    const Levels::Code* codes_of(const Chosen& side) const { return levels.bundles[side.bundle].codes.data(); }

    void add_within(const Chosen& left, const Chosen& right, Pairs pairs) const {
        if (left.factors.size() == 1 && left.factors == right.factors) return;
        std::vector<double> sums(size_of(left));
        const Levels::Code* code = codes_of(left);
        for (Index i = 0; i < levels.n_rows; ++i) sums[code[i]] += weight[i];
        for (size_t f = 0; f < left.factors.size(); ++f)
            for (size_t g = pairs == Pairs::once ? f : 0; g < right.factors.size(); ++g) {
                if (left.factors[f] == right.factors[g]) continue;
                for (Index k = 0; k < size_of(left); ++k) {
                    const Index a = left.by_factor[f][k], b = right.by_factor[g][k];
                    if (a >= 0 && b >= 0) out(a, b) += sums[k];
                }
            }
    }

    void add_row_by_row(const Chosen& left, const Chosen& right) const {
        const Levels::Code *left_code = codes_of(left), *right_code = codes_of(right);
        for (const auto& down : left.by_factor)
            for (const auto& across : right.by_factor)
                for (Index i = 0; i < levels.n_rows; ++i) {
                    const Index a = down[left_code[i]], b = across[right_code[i]];
                    if (a >= 0 && b >= 0) out(a, b) += weight[i];
                }
    }

    void add_by_cells(const Chosen& left, const Chosen& right) const {
        const Index height = size_of(left), width = size_of(right);
        const Scratch cells(height * width);
        const Levels::Code *left_code = codes_of(left), *right_code = codes_of(right);
        const Index n = levels.n_rows;
        const double* w = weight;
        double* cell = cells.data;
        for (Index i = 0; i < n; ++i) cell[left_code[i] * width + right_code[i]] += w[i];

        std::vector<double> of_level(width);
        for (size_t f = 0; f < left.factors.size(); ++f) {
            const Levels::Member& member = levels.factors[left.factors[f]];
            for (Index level = 0; level < member.n_levels; ++level) {
                const Index a = left.by_factor[f][level * member.step];
                if (a < 0) continue;
                std::fill(of_level.begin(), of_level.end(), 0.0);
                levels.for_each_combination(member, level,
                                            [&](Index k) { add_scaled(of_level.data(), cell + k * width, 1, width); });
                for (const auto& across : right.by_factor)
                    for (Index k = 0; k < width; ++k)
                        if (across[k] >= 0) out(a, across[k]) += of_level[k];
            }
        }
    }

public:
    LevelGram(const Levels& all, const Vector& weights, const TableOut& table)
        : levels(all), weight(weights.data()), out(table) {}

    void add(const std::vector<Chosen>& lefts, const std::vector<Chosen>& rights, Pairs pairs, Pulse pulse) const {
        for (const Chosen& left : lefts)
            for (const Chosen& right : rights) {
                if (pairs == Pairs::once && left.bundle > right.bundle) continue;
                if (left.bundle == right.bundle)
                    add_within(left, right, pairs);
                else if (size_of(left) * size_of(right) <= most_cells_per_row * levels.n_rows)
                    add_by_cells(left, right);
                else
                    add_row_by_row(left, right);
                pulse(flops_per_row * levels.n_rows);
            }
    }
};

}  // namespace

void add_level_gram(const Levels& levels, const Indices& columns, const Vector& weights, const TableOut& out,
                    Checkpoint checkpoint) {
    const std::vector<Chosen> side = choose(levels, columns);
    LevelGram(levels, weights, out).add(side, side, Pairs::once, Pulse(checkpoint));
}

void add_level_cross(const Levels& levels, const Indices& left, const Indices& right, const Vector& weights,
                     const TableOut& out, Checkpoint checkpoint) {
    LevelGram(levels, weights, out)
        .add(choose(levels, left), choose(levels, right), Pairs::both_ways, Pulse(checkpoint));
}
