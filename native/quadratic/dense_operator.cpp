// Coordinate descent on dense columns, one cluster of correlated columns at a time. See operators.hpp.
#include <numeric>

#include "quadratic/descent.hpp"

namespace {

constexpr Index tile_packs = RoundedColumns::tile_packs, tile_rows = RoundedColumns::tile_rows;
constexpr Index max_block_size = 64;
// The blocks' Gram matrices are formed again once the row weights, scaled to sum to 1, have moved this far in total.
constexpr double max_weight_change = 0.25;
// A step still descends if its true curvature is under twice what its block assumed. Above this ratio, the block is
// made stiffer, so that the ratio would have been `corrected_curvature_ratio`.
constexpr double max_curvature_ratio = 1.6, corrected_curvature_ratio = 1.2;
// Another visit to an open block costs as much as its two products do on this many rows and points.
constexpr double entries_per_visit = 1200;
constexpr double spare_share = 0.3;         // Further visits may cost this share of the products.
constexpr float min_weight_share = 1e-12f;  // This floor, relative to the largest weight, keeps floats within range.

// Calls body(tile) for each tile of rows, on as many threads as `entries` for each row make worthwhile.
template <class Body>
void for_each_tile(const RoundedColumns& columns, ThreadPool& threads, Index entries, Body body) {
    threads.parallel_for({0, columns.n_tiles()}, 1, entries * tile_rows / 8, [&](Range tiles) {
        for (Index tile = tiles.first; tile < tiles.end(); ++tile) body(tile);
    });
}

double sum_of(const FloatPack* values, Index n_packs) {
    double sum = 0;
    for (Index i = 0; i < n_packs; ++i) sum += sum_lanes(values[i]);
    return sum;
}

}  // namespace

// The image is X d, with a separate vector for each point, so that converged points can be skipped. While a block is
// open, its steps are only recorded, and its gradients are corrected through its Gram matrix.
class DenseOperator::Displacement {
public:
    static constexpr bool has_factors = false;
    using Image = std::vector<FloatPack>;

private:
    DenseOperator& op;
    const RoundedColumns& columns;
    ThreadPool& threads;
    const Index n;
    const Batch unit, per_unit;  // This scaling keeps the image within the range of a float.
    Image current;
    std::vector<int> active_points;
    std::vector<Batch> stiffness;  // A block's Hessian is taken to be its Gram matrix times this.

    // The open block. Its steps and gradients are those of its unit columns, in the order of its members.
    Index block = no_block;
    const std::vector<Index>* members = nullptr;
    std::vector<float> loose_gram;
    const float* gram = nullptr;
    std::vector<Index> position;
    std::vector<FloatBatch> steps;
    std::vector<Batch> gradients, exact_steps;
    Batch open_stiffness;
    std::vector<double> tile_sums;
    Moves moves;
    RoundedColumns::Coefficients coefficients;

    Index n_active() const { return static_cast<Index>(active_points.size()); }
    Index n_members() const { return static_cast<Index>(members->size()); }
    double size_of(Index j) const { return columns.norm(j) * std::sqrt(op.weight_unit); }

    void round_moves(const Moves& listed) {
        std::vector<float> values;
        for (Index c = 0; c < listed.size(); ++c) {
            const Batch scaled = listed.steps[c] * per_unit * size_of(listed.indices[c]);
            for (int l : active_points) values.push_back(static_cast<float>(scaled.at(l)));
        }
        columns.round_coefficients(listed.indices, values.data(), n_active(), coefficients);
    }

    // Returns a member's row of the Gram matrix times the block's steps.
    ALWAYS_INLINE FloatBatch gram_times_steps(Index member) const {
        const Index size = n_members();
        const float* row = gram + member * size;
        const FloatBatch* step = steps.data();
        FloatBatch sums[4] = {};
        Index k = 0;
        for (; k + 4 <= size; k += 4)
            UNROLL for (int a = 0; a < 4; ++a) sums[a] = multiply_add(step[k + a], row[k + a], sums[a]);
        for (; k < size; ++k) sums[0] = multiply_add(step[k], row[k], sums[0]);
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }

    void set_stiffness(Index id, const Batch& value) {
        stiffness[id] = value;
        for (Index j : op.blocks[id]) op.bounds.diagonal[j] = op.gram_bounds.diagonal[j] * value * op.weight_unit;
    }

    auto entries_of(const Image* const* copies, int point) const {
        std::array<const FloatPack*, subspace_depth + 1> all{&current[point * n]};
        for (int a = 0; a < subspace_depth; ++a) all[a + 1] = copies[a]->data() + point * n;
        return [all](int k, Index i) { return all[k][i]; };
    }

    template <class Body>
    void for_each_active(Body body) const {
        threads.parallel_for({0, n_active()}, 1, n * float_lanes, [&](Range part) {
            for (Index v = part.first; v < part.end(); ++v) body(active_points[v]);
        });
    }

public:
    Displacement(DenseOperator& hessian, const Batch& step, ThreadPool& pool)
        : op(hessian),
          columns(op.columns),
          threads(pool),
          n(columns.n_packs),
          unit(step),
          per_unit(Batch(1) / step),
          current(batch_size * n),
          stiffness(op.blocks.size(), op.total_weights()),
          position(columns.size()) {}

    void set_unconverged(const Batch& flags) {
        active_points.clear();
        for (int l = 0; l < batch_size; ++l)
            if (flags.at(l) > 0) active_points.push_back(l);
    }

    // Computes the gradients of the listed members. Without a block, the listed coefficients are made into one.
    void open(Index id, const std::vector<Index>& listed) {
        block = id;
        members = id == no_block ? &listed : &op.blocks[id];
        if (id == no_block) loose_gram = op.gram_of(listed);
        gram = (id == no_block ? loose_gram : op.grams[id]).data();
        open_stiffness = id == no_block ? op.total_weights() : stiffness[id];
        for (Index k = 0; k < n_members(); ++k) position[(*members)[k]] = k;
        steps.assign(n_members(), FloatBatch{});
        exact_steps.assign(n_members(), Batch{});
        gradients.resize(n_members());

        // Each tile has its own sums, so that the result does not depend on the number of threads.
        const Index count = static_cast<Index>(listed.size()), width = n_active(), size = count * width;
        tile_sums.resize(columns.n_tiles() * size);
        for_each_tile(columns, threads, size, [&](Index tile) FLATTEN {
            const Range packs = columns.packs_of(tile);
            RoundedColumns::Tile residuals[batch_size];
            for (Index v = 0; v < width; ++v) {
                FloatPack weighted[tile_packs];
                const FloatPack *eta = &current[active_points[v] * n + packs.first],
                                *weight = op.weights_of(active_points[v]) + packs.first;
                for (Index i = 0; i < packs.size; ++i) weighted[i] = eta[i] * weight[i];
                columns.round_tile(tile, weighted, residuals[v]);
            }
            std::fill_n(&tile_sums[tile * size], size, 0.0);
            columns.add_dots(listed.data(), count, tile, residuals, width, &tile_sums[tile * size], width);
        });
        for (Index tile = 1; tile < columns.n_tiles(); ++tile)
            add_scaled(tile_sums.data(), &tile_sums[tile * size], 1, size);
        for (Index c = 0; c < count; ++c) {
            double by_point[batch_size] = {};
            for (Index v = 0; v < width; ++v) by_point[active_points[v]] = tile_sums[c * width + v];
            gradients[position[listed[c]]] = Batch::load(by_point);
        }
    }

    double plain_sweeps() const { return 0; }
    double spare_visits() const { return spare_share * columns.n_rows * n_active() / entries_per_visit; }

    ALWAYS_INLINE void gradient_change(Index first, Index count, Batch* out) const {
        for (Index k = 0; k < count; ++k) {
            const Index member = position[first + k];
            out[k] = multiply_add(to_double(gram_times_steps(member)), open_stiffness, gradients[member]) * unit *
                     size_of(first + k);
        }
    }

    ALWAYS_INLINE void move(Index first, Index count, const Batch* changes) {
        for (Index k = 0; k < count; ++k) {
            const Index member = position[first + k];
            exact_steps[member] += changes[k];
            steps[member] = to_float(exact_steps[member] * per_unit * size_of(first + k));
        }
    }

    // Adds the block's steps to the image, and compares their true curvature with what the block assumed.
    void close() {
        moves.clear();
        Batch assumed{};
        for (Index k = 0; k < n_members(); ++k) {
            moves.add_if_nonzero((*members)[k], exact_steps[k]);
            if (!op.gram_is_exact()) assumed += to_double(gram_times_steps(k) * steps[k]) * open_stiffness;
        }
        if (op.gram_is_exact() || block == no_block || !moves.size()) return add_moves(moves);
        round_moves(moves);
        tile_sums.assign(columns.n_tiles() * batch_size, 0.0);
        for_each_tile(columns, threads, moves.size() * n_active(), [&](Index tile) FLATTEN {
            const Range packs = columns.packs_of(tile);
            FloatPack changes[batch_size][tile_packs] = {}, *to[batch_size];
            for (Index v = 0; v < n_active(); ++v) to[v] = changes[v];
            columns.add_multiples(coefficients, tile, to);
            for (Index v = 0; v < n_active(); ++v) {
                const FloatPack* weight = op.weights_of(active_points[v]) + packs.first;
                FloatPack squares[2] = {}, *eta = &current[active_points[v] * n + packs.first];
                for (Index i = 0; i < packs.size; i += 2) {
                    UNROLL for (int k = 0; k < 2; ++k) {
                        eta[i + k] += changes[v][i + k];
                        squares[k] = multiply_add(changes[v][i + k] * weight[i + k], changes[v][i + k], squares[k]);
                    }
                }
                tile_sums[tile * batch_size + active_points[v]] = sum_lanes(squares[0] + squares[1]);
            }
        });
        Batch measured{};
        for (Index tile = 0; tile < columns.n_tiles(); ++tile) measured += Batch::load(&tile_sums[tile * batch_size]);
        // Along a nearly flat direction both curvatures are mostly rounding, so they are not compared there.
        for (const FloatBatch& step : steps) assumed += to_double(step * step) * open_stiffness * energy_precision;
        if (!any_less(assumed * max_curvature_ratio, measured)) return;
        const Batch factor = measured / (assumed * corrected_curvature_ratio);
        set_stiffness(block, open_stiffness * if_less(assumed * max_curvature_ratio, measured, factor, 1));
    }

    void add_moves(const Moves& listed, Image* copy = nullptr) {
        if (!listed.size()) return;
        round_moves(listed);
        FloatPack* const image = (copy ? *copy : current).data();
        for_each_tile(columns, threads, listed.size() * n_active(), [&](Index tile) {
            FloatPack* to[batch_size];
            for (Index v = 0; v < n_active(); ++v) to[v] = image + active_points[v] * n + tile * tile_packs;
            columns.add_multiples(coefficients, tile, to);
        });
    }

    std::vector<Batch> submatrix(const std::vector<Index>& indices) const {
        std::vector<Batch> entries(indices.size() * indices.size());
        for (size_t a = 0; a < indices.size(); ++a) {
            const float* row = gram + position[indices[a]] * n_members();
            const Batch scale = open_stiffness * size_of(indices[a]);
            for (size_t b = 0; b <= a; ++b)
                entries[a * indices.size() + b] = scale * (row[position[indices[b]]] * size_of(indices[b]));
        }
        return entries;
    }

    Batch quadratic_term() const {
        double by_point[batch_size] = {};
        for_each_active([&](int l) FLATTEN {
            const FloatPack *eta = &current[l * n], *weight = op.weights_of(l);
            for (Index tile = 0; tile < columns.n_tiles(); ++tile) {
                FloatPack sum{};
                for (Index i = tile * tile_packs; i < columns.packs_of(tile).end(); ++i)
                    sum = multiply_add(eta[i] * weight[i], eta[i], sum);
                by_point[l] += sum_lanes(sum) / 2;
            }
        });
        return Batch::load(by_point) * unit * unit;
    }

    void save(Image& copy) const { copy = current; }

    // The gradients of converged points have not been taken, so their images stay.
    void subtract_current(Image& copy) const {
        for (int l : active_points)
            for (Index i = l * n; i < (l + 1) * n; ++i) copy[i] -= current[i];
    }

    void clear() {
        for (int l : active_points) std::fill_n(&current[l * n], n, FloatPack{});
    }

    StepProducts<Batch> step_products(const Image* const* copies) const {
        StepProducts<double> by_point[batch_size];
        for_each_active([&](int l) FLATTEN {
            by_point[l] = weighted_step_products(
                {0, n}, entries_of(copies, l), [weight = op.weights_of(l)](Index i) { return weight[i]; },
                [](FloatPack sums) { return static_cast<double>(sum_lanes(sums)); });
        });
        StepProducts<Batch> all;
        for (int l : active_points)
            merge(all, by_point[l],
                  [&](const Batch& total, double sum) { return total + one_hot(l) * unit * unit * sum; });
        return all;
    }

    void add_steps(const Image* const* copies, const Batch* multiples) {
        for_each_active([&](int l) FLATTEN {
            FloatPack narrow[subspace_depth], *eta = &current[l * n];
            for (int a = 0; a < subspace_depth; ++a) narrow[a] = static_cast<float>(multiples[a].at(l));
            const auto entries = entries_of(copies, l);
            for (Index i = 0, end = n; i < end; ++i) eta[i] = with_steps(narrow, entries, i);
        });
    }
};

DenseOperator::DenseOperator(Index n_rows) : columns(n_rows) {}

void DenseOperator::append(const Matrix& new_columns) {
    columns.append(new_columns);
    are_blocks_current = false;
}

void DenseOperator::keep(const Indices& positions) {
    ThreadPool threads(n_threads);
    InterruptCheck never({[] {}});
    clusters.update(columns, threads, never);
    columns.keep(positions);
    clusters.keep(positions);
    blocks.clear();
    are_blocks_current = false;
}

MatrixOut DenseOperator::predictor(const Matrix& beta) {
    const Index width = length(beta, 1);
    std::vector<Index> nonzero;
    double largest = 0;
    for (Index j = 0; j < length(beta); ++j) {
        if (!all_zero(&beta(j, 0), width)) nonzero.push_back(j);
        for (Index l = 0; l < width; ++l) largest = std::max(largest, std::abs(beta(j, l)) * columns.norm(j));
    }
    std::vector<float> values;
    for (Index j : nonzero)
        for (Index l = 0; l < width; ++l) values.push_back(static_cast<float>(beta(j, l) * columns.norm(j) / largest));

    // A few columns at a time are read from top to bottom, which suits the memory better than all of them tile by tile.
    constexpr size_t columns_per_step = 64;
    std::vector<FloatPack> eta(width * columns.n_packs);
    RoundedColumns::Coefficients coefficients;
    ThreadPool threads(n_threads);
    for (size_t first = 0; first < nonzero.size(); first += columns_per_step) {
        const auto begin = nonzero.begin() + first, end = begin + std::min(columns_per_step, nonzero.size() - first);
        columns.round_coefficients({begin, end}, &values[first * width], width, coefficients);
        for_each_tile(columns, threads, columns_per_step * width, [&](Index tile) {
            FloatPack* to[batch_size];
            for (Index l = 0; l < width; ++l) to[l] = &eta[l * columns.n_packs + tile * tile_packs];
            columns.add_multiples(coefficients, tile, to);
        });
    }
    const MatrixOut out = empty_matrix(columns.n_rows, width);
    for (Index l = 0; l < width; ++l) {
        const float* from = reinterpret_cast<const float*>(&eta[l * columns.n_packs]);
        for (Index i = 0; i < columns.n_rows; ++i) out(i, l) = from[i] * largest;
    }
    return out;
}

void DenseOperator::set_weights(const Matrix& new_weights) {
    n_weightings = length(new_weights, 1);
    weight_unit = *std::max_element(new_weights.data(), new_weights.data() + new_weights.size());
    if (!(weight_unit > 0)) weight_unit = 1;
    weights.assign(n_weightings * columns.n_packs, FloatPack{});
    for (Index l = 0; l < n_weightings; ++l) {
        float* to = reinterpret_cast<float*>(&weights[l * columns.n_packs]);
        for (Index i = 0; i < columns.n_rows; ++i)
            to[i] = std::max(static_cast<float>(new_weights(i, l) / weight_unit), min_weight_share);
    }
    are_weights_new = true;
}

Batch DenseOperator::total_weights() const {
    return batch_of([&](int l) { return sum_of(weights_of(l), columns.n_packs); });
}

FLATTEN std::vector<float> DenseOperator::gram_of(const std::vector<Index>& block) const {
    constexpr Index rows_per_step = 12;
    const Index size = static_cast<Index>(block.size());
    std::vector<double> lower(size * size);
    for (Index tile = 0; tile < columns.n_tiles(); ++tile) {
        const Range packs = columns.packs_of(tile);
        for (Index first = 0; first < size; first += rows_per_step) {
            const Index count = std::min(rows_per_step, size - first);
            RoundedColumns::Tile weighted[rows_per_step];
            for (Index v = 0; v < count; ++v) {
                FloatPack values[tile_packs];
                columns.copy_tile(block[first + v], tile, values);
                for (Index i = 0; i < packs.size; ++i) values[i] = values[i] * gram_weights[packs.first + i];
                columns.round_tile(tile, values, weighted[v]);
            }
            columns.add_dots(&block[first], size - first, tile, weighted, count, &lower[first * size + first], size);
        }
    }
    std::vector<float> gram(size * size);
    for (Index a = 0; a < size; ++a)
        for (Index b = 0; b <= a; ++b)
            gram[a * size + b] = gram[b * size + a] = static_cast<float>(lower[a * size + b]);
    return gram;
}

// Forms the blocks if columns have changed, and their Gram matrices if those or this point's weights have.
void DenseOperator::update_grams(const Penalty& penalty, Index point, ThreadPool& threads,
                                 InterruptCheck& check_interrupt) {
    const Index n = columns.n_packs;
    const FloatPack* weight = weights_of(point);
    const FloatPack scale = static_cast<float>(1 / sum_of(weight, n));
    double change = gram_weights.empty() ? INFINITY : 0;
    for (size_t i = 0; i < gram_weights.size(); ++i) change += sum_lanes(abs_of(weight[i] * scale - gram_weights[i]));
    if (change <= max_weight_change && are_blocks_current) return;

    std::map<std::vector<Index>, std::vector<float>> known;  // A few new columns leave most blocks as they were.
    if (change <= max_weight_change) {
        for (size_t id = 0; id < blocks.size(); ++id) known[blocks[id]] = std::move(grams[id]);
    } else {
        gram_weights.resize(n);
        for (Index i = 0; i < n; ++i) gram_weights[i] = weight[i] * scale;
        are_weights_new = false;
    }
    if (!are_blocks_current) {
        std::vector<Index> leaders(penalty.size());
        for (Index j = 0; j < penalty.size(); j += penalty[j].size) std::fill_n(&leaders[j], penalty[j].size, j);
        clusters.update(columns, threads, check_interrupt);
        blocks = clusters.blocks(leaders, max_block_size);
        are_blocks_current = true;
    }
    const Index n_blocks = static_cast<Index>(blocks.size()), step = 8 * threads.size;
    grams.resize(n_blocks);
    gram_bounds.resize(penalty.size());
    for (Index first = 0; first < n_blocks; first += step) {
        threads.parallel_for(
            {first, std::min(step, n_blocks - first)}, 1, columns.n_rows * max_block_size, [&](Range part) {
                for (Index id = part.first; id < part.end(); ++id) {
                    const std::vector<Index>& block = blocks[id];
                    const Index size = static_cast<Index>(block.size());
                    const auto found = known.find(block);
                    grams[id] = found == known.end() ? gram_of(block) : std::move(found->second);
                    for (Index k = 0; k < size; k += penalty[block[k]].size)
                        gram_bounds.fit(block[k], penalty[block[k]], [&](Index a, Index b) {
                            const double entry =
                                grams[id][(k + a) * size + k + b] * (a == b ? 1 + energy_precision : 1);
                            return entry * columns.norm(block[k + a]) * columns.norm(block[k + b]);
                        });
                }
            });
        check_interrupt();
    }
}

DescentResult DenseOperator::minimize(const Penalty& penalty, const Models& models, Index first, Index count,
                                      Index max_sweeps, const MatrixOut& out, InterruptCallback callback) {
    InterruptCheck check_interrupt(std::move(callback));
    ThreadPool threads(n_threads);
    update_grams(penalty, count / 2, threads, check_interrupt);
    bounds = gram_bounds;
    const Batch scale = total_weights() * weight_unit;
    for (Batch& bound : bounds.diagonal) bound = bound * scale;
    ModelBatch batch(models, penalty, first, count);
    const DescentResult result = Descent(*this, penalty, batch, threads, check_interrupt).run(max_sweeps);
    batch.write_beta(out);
    return result;
}
