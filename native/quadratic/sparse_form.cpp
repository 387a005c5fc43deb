#include "quadratic/sparse_form.hpp"

#include <map>

namespace {

// A column with this share of the rows is centred outright. Centred after its products it would lose digits; and
// with coupled outputs, where that cannot be done cheaply, it would be too like the intercept.
constexpr double full_share = 0.5, coupled_full_share = 0.25;
constexpr float least_weight = 1e-20f;               // of the largest, so that products stay within a float's range
constexpr double least_curvature = 1e-6;             // of the sum that it was cancelled from, in single precision
constexpr Index run = 256;                           // entries that are summed in single precision
constexpr Index lookahead = 2, most_prefetched = 8;  // a short column's rows are fetched this many columns ahead

// Calls body(row, value) for each entry.
template <class Column, class Body>
INLINED void for_each_entry(const Column& column, Body body) {
    const double *values = column.values, scale = column.scale;
    const std::int32_t* rows = column.rows;
    const Index count = column.count;
    if (rows)
        for (Index e = 0; e < count; ++e) body(Index{rows[e]}, static_cast<float>(values[e] * scale));
    else
        for (Index e = 0; e < count; ++e) body(e, static_cast<float>(values[e] * scale));
}

// The sum of term(row, value) over a column's entries.
template <class Column, class Body>
INLINED Batch sum_entries(const Column& column, Body term) {
    const auto sum_with = [&](auto row_of) {
        const auto add = [&](FloatBatch& to, Index e) {
            to += term(row_of(e), static_cast<float>(column.values[e] * column.scale));
        };
        Batch sum{};
        for (Index first = 0; first < column.count; first += run) {
            const Index end = std::min(first + run, column.count);
            FloatBatch parts[4] = {};  // one would wait on the latency of each addition
            Index e = first;
            for (; e + 4 <= end; e += 4) UNROLLED for (int k = 0; k < 4; ++k) add(parts[k], e + k);
            for (; e < end; ++e) add(parts[0], e);
            sum += widened((parts[0] + parts[1]) + (parts[2] + parts[3]));
        }
        return sum;
    };
    if (column.rows) return sum_with([rows = column.rows](Index e) { return Index{rows[e]}; });
    return sum_with([](Index e) { return e; });
}

// The sum of term(row) over all rows.
template <class Body>
INLINED Batch sum_rows(Index n_rows, Body term) {
    Batch sum{};
    for (Index first = 0; first < n_rows; first += run / 8) {
        FloatBatch part{};
        for (Index i = first; i < std::min(first + run / 8, n_rows); ++i) part += term(i);
        sum += widened(part);
    }
    return sum;
}

}  // namespace

// Keeps eta = X d, without the columns' means. Uncoupled intercepts are orthogonal to all else, and kept apart.
class SparseForm::Position {
    const SparseForm& form;
    const Batch unit, per_unit;         // keep eta within the range of a float
    std::vector<FloatBatch> row_means;  // of eta over the outputs, if they are coupled
    std::vector<Batch> totals, levels;  // each output's weighted sum of eta, and its intercept's move

    void fetch_ahead(Index j) const {
        if (j + lookahead >= static_cast<Index>(form.columns.size())) return;
        const Column& next = form.columns[j + lookahead];
        for (Index e = 0; e < std::min(next.count, most_prefetched) && next.rows; ++e)
            prefetch(form.cells_of(next) + next.rows[e]);
    }

    INLINED Batch slope(Index j) const {
        const Column& column = form.columns[j];
        const Cell* cells = form.cells_of(column);
        const FloatBatch* shared = row_means.data();
        fetch_ahead(j);
        if (form.is_coupled)
            return sum_entries(column,
                               [=](Index i, float x) { return cells[i].weight * x * (cells[i].eta - shared[i]); });
        if (!column.values) return levels[column.output] * form.total_weights[column.output];
        const Batch sum = sum_entries(column, [=](Index i, float x) { return cells[i].weight * x * cells[i].eta; });
        return sum - form.means[j] * totals[column.output];
    }

    INLINED void move_one(Index j, const Batch& by) {
        const Column& column = form.columns[j];
        const Batch scaled = by * per_unit * column.size;
        const FloatBatch step = narrowed(scaled);
        Cell* cells = form.cells_of(column);
        if (form.is_coupled) {
            for_each_entry(column, [=, shared = row_means.data(), per = form.per_row_weight.data()](Index i, float x) {
                cells[i].eta = multiply_add(step, x, cells[i].eta);
                shared[i] = multiply_add(step * (x * per[i]), cells[i].weight, shared[i]);
            });
        } else if (column.values) {
            for_each_entry(column, [=](Index i, float x) { cells[i].eta = multiply_add(step, x, cells[i].eta); });
            totals[column.output] += scaled * form.means[j] * form.total_weights[column.output];
        } else {
            levels[column.output] += scaled;
        }
    }

public:
    Position(const SparseForm& hessian, const Batch& step)
        : form(hessian),
          unit(step / std::sqrt(form.weight_unit)),
          per_unit(Batch(1) / unit),
          row_means(form.is_coupled ? form.n_rows : 0),
          totals(form.n_outputs),
          levels(form.n_outputs) {}

    void follow(const Batch&) {}

    KERNEL void slopes(Index first, Index count, Batch* out) const {
        for (Index k = 0; k < count; ++k)
            out[k] = slope(first + k) * unit * (form.columns[first + k].size * form.weight_unit);
    }

    KERNEL void move(Index first, Index count, const Batch* by) {
        for (Index k = 0; k < count; ++k) move_one(first + k, by[k]);
    }

    KERNEL void move_all(Batch* by) {
        for (size_t j = 0; j < form.columns.size(); ++j) {
            if (total(size_of(by[j])) == 0) continue;
            fetch_ahead(j);
            move_one(j, by[j]);
        }
    }

    KERNEL Batch energy() const {
        Batch sum{};
        for (Index k = 0; k < form.n_outputs; ++k) {
            const Cell* cells = &form.cells[k * form.n_rows];
            sum += sum_rows(form.n_rows, [&](Index i) {
                const FloatBatch eta = form.is_coupled ? cells[i].eta - row_means[i] : cells[i].eta;
                return cells[i].weight * eta * eta;
            });
            sum += levels[k] * levels[k] * form.total_weights[k] - totals[k] * totals[k] / form.total_weights[k];
        }
        return sum * unit * unit * (form.weight_unit / 2);
    }
};

SparseForm::SparseForm(const StoredColumns& given, Index rows, Index outputs, bool coupled, bool centred)
    : source(given),
      n_rows(rows),
      n_outputs(outputs),
      is_coupled(coupled),
      is_centred(centred),
      intercepts(outputs, -1),
      means(given.size()),
      total_weights(outputs),
      cells(outputs * rows) {
    const double* ones = copies.emplace_back(coupled ? n_rows : 0, 1.0).data();
    struct Prepared {
        StoredColumns::Entries entries;
        double largest, centre;
    };
    const auto prepare = [&](StoredColumns::Entries entries) {
        double sum = 0, largest = 0;
        for (Index e = 0; e < entries.count; ++e) {
            sum += entries.values[e];
            largest = std::max(largest, std::abs(entries.values[e]));
        }
        if (!(centred && entries.rows && entries.count > (coupled ? coupled_full_share : full_share) * n_rows))
            return Prepared{entries, largest, 0};
        double* copy = copies.emplace_back(n_rows, -sum / n_rows).data();
        for (Index e = 0; e < entries.count; ++e) copy[entries.rows[e]] += entries.values[e];
        return Prepared{{copy, nullptr, n_rows}, largest, sum / n_rows};
    };
    std::map<Index, Prepared> shared;  // between the outputs
    for (Index j = 0; j < given.size(); ++j) {
        const Index output = given.output(j), stored = given.stored(j);
        if (given.factor(j) == 0) {
            intercepts[output] = j;
            columns.push_back({{coupled ? ones : nullptr, nullptr, coupled ? n_rows : 0}, output, 1, 1, 0});
            continue;
        }
        if (outputs > 1 && !shared.count(stored)) shared[stored] = prepare(given.entries(j));
        const Prepared own = outputs > 1 ? shared[stored] : prepare(given.entries(j));
        const double largest = own.largest > 0 ? own.largest : 1, factor = given.factor(j);
        columns.push_back({own.entries, output, 1 / largest, largest * factor, given.shift(j) + own.centre * factor});
    }
    bounds.resize(given.size());
}

KERNEL void SparseForm::weigh(const std::vector<Table>& weights, const Terms& terms) {
    const double* from[batch_size];
    for (size_t l = 0; l < batch_size; ++l) from[l] = weights[std::min(l, weights.size() - 1)].data();
    const Index size = n_outputs * n_rows;
    weight_unit = *std::max_element(from[0], from[0] + size);
    if (!(weight_unit > 0)) weight_unit = 1;
    for (Index i = 0; i < size; ++i) {
        const Batch weight = batch_of([&](int l) { return from[l][i]; }) * (1 / weight_unit);
        cells[i] = {greater(narrowed(weight), least_weight), FloatBatch{}};
    }
    per_row_weight.assign(is_coupled ? n_rows : 0, 0.0f);
    for (Index k = 0; k < n_outputs; ++k) {
        const Cell* own = &cells[k * n_rows];
        total_weights[k] = sum_rows(n_rows, [=](Index i) { return own[i].weight; });
        for (Index i = 0; i < n_rows && is_coupled; ++i) per_row_weight[i] += own[i].weight.points()[0];
    }
    for (float& sum : per_row_weight) sum = 1 / sum;
    for (Index j = 0; j < terms.size(); j += terms[j].size) {
        for (Index k = j; k < j + terms[j].size; ++k) bound_lone(k);
        if (terms[j].size > 1) bound_group(j, terms[j].size);
    }
}

// Finds the column's mean too.
void SparseForm::bound_lone(Index j) {
    const Column& column = columns[j];
    const Cell* own = cells_of(column);
    const Batch all = total_weights[column.output];
    const Batch squares =
        column.values ? sum_entries(column, [=](Index i, float x) { return own[i].weight * (x * x); }) : all;
    Batch explained{};
    if (is_coupled) {
        explained = sum_entries(
            column, [&](Index i, float x) { return own[i].weight * own[i].weight * (x * x * per_row_weight[i]); });
    } else if (is_centred) {
        means[j] = sum_entries(column, [=](Index i, float x) { return own[i].weight * x; }) / all;
        explained = means[j] * means[j] * all;
    }
    bounds.diagonal[j] =
        greater(squares - explained, squares * least_curvature) * (column.size * column.size * weight_unit);
}

// Gershgorin's bound, in units of each coefficient's own curvature. It is exact for a factor's uncentred indicators,
// and for one column's uncoupled outputs. The cells' eta is borrowed for the rows' sums.
void SparseForm::bound_group(Index first, Index count) {
    const auto per_root = [&](Index j) {
        const Batch root = root_of(bounds.diagonal[j] / weight_unit) / columns[j].size;
        return narrowed(if_less(Batch{}, root, Batch(1) / root, Batch{}));
    };
    for (Index j = first; j < first + count; ++j) {
        Cell* own = cells_of(columns[j]);
        for_each_entry(columns[j], [=, scale = per_root(j)](Index i, float x) { own[i].eta += scale * std::abs(x); });
    }
    for (Index j = first; j < first + count; ++j) {
        const Cell* own = cells_of(columns[j]);
        const Batch sum = sum_entries(columns[j], [&](Index i, float x) {
            FloatBatch weight = own[i].weight;
            // A coupled row's block is at most diag(w), and at most twice its own diagonal.
            if (is_coupled) weight = weight * lesser(FloatBatch(2 + 1e-6f) - weight * (2 * per_row_weight[i]), 1.0f);
            return weight * own[i].eta * std::abs(x);
        });
        bounds.diagonal[j] = bounds.diagonal[j] * greater(sum * widened(per_root(j)), 1.0);
    }
    for (Index j = first; j < first + count; ++j)
        for_each_entry(columns[j], [own = cells_of(columns[j])](Index i, float) { own[i].eta = FloatBatch{}; });
}

// Of each pair, the longer column is written out, and the shorter is read against it.
KERNEL std::vector<Batch> SparseForm::block(const std::vector<Index>& which) const {
    const size_t k = which.size();
    std::vector<Batch> entries(k * k);
    std::vector<float> written(n_rows);
    for (size_t a = 0; a < k; ++a) {
        const Column& longer = columns[which[a]];
        const Cell* own = cells_of(longer);
        for_each_entry(longer, [&](Index i, float x) { written[i] = x; });
        for (size_t b = 0; b < k; ++b) {
            const Column& shorter = columns[which[b]];
            if (std::pair(shorter.count, b) >= std::pair(longer.count, a)) continue;
            const bool same_output = shorter.output == longer.output;
            const Cell* other = cells_of(shorter);
            Batch sum{};
            if (is_coupled) {
                sum = sum_entries(shorter, [&](Index i, float x) {
                    return own[i].weight * (FloatBatch(same_output ? 1 : 0) - other[i].weight * per_row_weight[i]) *
                           (x * written[i]);
                });
            } else if (same_output) {
                sum = sum_entries(shorter, [&](Index i, float x) { return own[i].weight * (x * written[i]); });
                sum -= means[which[a]] * means[which[b]] * total_weights[longer.output];
            }
            entries[std::max(a, b) * k + std::min(a, b)] = sum * (longer.size * shorter.size * weight_unit);
        }
        // The entries are rounded before they cancel, so this keeps a singular block from being indefinite.
        const Batch squares = sum_entries(longer, [=](Index i, float x) { return own[i].weight * (x * x); });
        entries[a * k + a] =
            bounds.diagonal[which[a]] + squares * (least_curvature * longer.size * longer.size * weight_unit);
        for_each_entry(longer, [&](Index i, float) { written[i] = 0; });
    }
    return entries;
}

// Descent sees the columns without their offsets, which are handed to the intercepts before and after.
Effort SparseForm::minimize(const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
                            const TableOut& out, Checkpoint checkpoint) {
    Pulse pulse(std::move(checkpoint));
    ModelBatch batch(models, terms, first, count);
    const auto for_each_offset = [&](auto body) {
        for (Index j = 0; j < terms.size(); ++j)
            if (const Index intercept = intercepts[columns[j].output]; intercept >= 0 && intercept != j)
                body(j, intercept);
    };
    for_each_offset([&](Index j, Index intercept) {
        batch.gradient[j] -= offset(j) * batch.gradient[intercept];
        batch.beta[intercept] += offset(j) * (batch.beta[j] - batch.anchor[j]);
    });
    const Effort effort = Descent<SparseForm>(*this, terms, batch).run(most_sweeps, pulse);
    for (Index j = 0; j < terms.size() && trusted_move < INFINITY; ++j) {
        const double radius = trusted_move / columns[j].size;
        const Batch start = batch_of([&](Index l) { return models.starts(j, first + std::min(l, count - 1)); });
        const Batch move = batch.beta[j] - start;
        if (!columns[j].rows || terms[j].size > 1 || !any_less(radius, size_of(move))) continue;
        batch.beta[j] = batch_of([&, moves = move.points()](int l) {
            if (std::abs(moves[l]) <= radius) return batch.beta[j].points()[l];
            return start.points()[l] + std::copysign(radius * (1 + std::log(std::abs(moves[l]) / radius)), moves[l]);
        });
    }
    for_each_offset(
        [&](Index j, Index intercept) { batch.beta[intercept] -= offset(j) * (batch.beta[j] - batch.anchor[j]); });
    batch.write_beta(out);
    return effort;
}
