#include "quadratic/dense_form.hpp"

// Keeps A d for each point as a column of its own, so that finished points cost nothing.
class DenseForm::Position {
    // A tile of columns by points whose sums, or moves, stay in registers.
    static constexpr int most_columns = n_registers == 32 ? 5 : 3, most_points = n_registers == 32 ? 4 : 3;
    const DenseForm& form;
    const Index n;
    const Batch unit, per_unit;  // keep A d within the range of a float
    std::vector<FloatPack> products;
    std::vector<int> open;
    std::vector<Index> listed;

    // Calls body(columns, their first place, their count, points, their count) for tiles that cover what is listed.
    template <class Body>
    INLINED void for_each_tile(Body body) const {
        for (size_t first = 0; first < listed.size(); first += most_columns)
            with_count<most_columns>(listed.size() - first, [&](auto width) {
                const FloatPack* x[width.value];
                UNROLLED for (int c = 0; c < width.value; ++c) x[c] = form.columns[listed[first + c]].data();
                for (size_t point = 0; point < open.size(); point += most_points)
                    with_count<most_points>(open.size() - point,
                                            [&](auto height) { body(x, first, width, &open[point], height); });
            });
    }

    void list(Index first, Index count) {
        listed.clear();
        for (Index j = first; j < first + count; ++j) listed.push_back(j);
    }

    KERNEL void move_listed(const Batch* by) {
        for_each_tile([&](const FloatPack* const* x, Index first, auto width, const int* points, auto height) {
            FloatPack times[width.value][height.value], *to[height.value];
            const FloatPack* next[width.value];
            UNROLLED for (int c = 0; c < width.value; ++c) {
                const Index j = listed[first + c];
                const auto scaled = narrowed(by[first + c] * per_unit * form.lengths[j]).points();
                UNROLLED for (int p = 0; p < height.value; ++p) times[c][p] = scaled[points[p]];
                next[c] = form.columns[std::min<size_t>(j + width.value, form.columns.size() - 1)].data();
            }
            UNROLLED for (int p = 0; p < height.value; ++p) to[p] = &products[points[p] * n];
            for (Index i = 0, end = n; i < end; ++i) {
                FloatPack column[width.value];
                UNROLLED for (int c = 0; c < width.value; ++c) {
                    column[c] = x[c][i];
                    prefetch(next[c] + i);  // these columns are in cache, so the bus would be idle
                }
                UNROLLED for (int p = 0; p < height.value; ++p) {
                    FloatPack sum = to[p][i];
                    UNROLLED for (int c = 0; c < width.value; ++c) sum = multiply_add(column[c], times[c][p], sum);
                    to[p][i] = sum;
                }
            }
        });
    }

public:
    Position(const DenseForm& hessian, const Batch& step)
        : form(hessian), n(form.n_packs), unit(step), per_unit(Batch(1) / step), products(batch_size * n) {}

    // Only the points whose flag is 1 will move from now on.
    void follow(const Batch& flags) {
        open.clear();
        for (int l = 0; l < batch_size; ++l)
            if (flags.points()[l] > 0) open.push_back(l);
    }

    KERNEL void slopes(Index first, Index count, Batch* out) {
        list(first, count);
        std::fill_n(out, count, Batch{});
        for_each_tile([&](const FloatPack* const* x, Index place, auto width, const int* points, auto height) {
            FloatPack sums[width.value][height.value] = {};
            const FloatPack* from[height.value];
            UNROLLED for (int p = 0; p < height.value; ++p) from[p] = &products[points[p] * n];
            for (Index i = 0, end = n; i < end; ++i) {
                FloatPack column[width.value];
                UNROLLED for (int c = 0; c < width.value; ++c) column[c] = x[c][i];
                UNROLLED for (int p = 0; p < height.value; ++p) {
                    const FloatPack product = from[p][i];
                    UNROLLED for (int c = 0; c < width.value; ++c) sums[c][p] =
                        multiply_add(column[c], product, sums[c][p]);
                }
            }
            UNROLLED for (int c = 0; c < width.value; ++c) {
                UNROLLED for (int p = 0; p < height.value; ++p) {
                    out[place + c] = multiply_add(only_point(points[p]), total(sums[c][p]), out[place + c]);
                }
            }
        });
        for (Index k = 0; k < count; ++k) out[k] = out[k] * unit * form.lengths[first + k];
    }

    void move(Index first, Index count, const Batch* by) {
        list(first, count);
        move_listed(by);
    }

    // `by` is used up.
    void move_all(Batch* by) {
        listed.clear();
        for (size_t j = 0; j < form.columns.size(); ++j) {
            if (total(size_of(by[j])) == 0) continue;
            by[listed.size()] = by[j];
            listed.push_back(j);
        }
        move_listed(by);
    }

    Batch energy() const {
        return unit * unit * batch_of([&](int l) {
                   const float* own = reinterpret_cast<const float*>(&products[l * n]);
                   Pack sum{};
                   for (Index i = 0; i < n * float_lanes; i += lanes) sum += at(Pack{}, own + i) * at(Pack{}, own + i);
                   return total(sum) / 2;
               });
    }
};

void DenseForm::extend(const Table& more, const Terms& terms) {
    const Index old = static_cast<Index>(columns.size()), n_rows = length(more, 1);
    n_packs = (n_rows + float_lanes - 1) / float_lanes;
    bounds.resize(terms.size());
    for (Index c = 0; c < length(more); ++c) {
        const double *x = &more(c, 0), size = std::sqrt(dot(x, x, n_rows)), inverse = size > 0 ? 1 / size : 0;
        float* to = reinterpret_cast<float*>(columns.emplace_back(n_packs).data());
        for (Index i = 0; i < n_rows; ++i) to[i] = static_cast<float>(x[i] * inverse);
        lengths.push_back(size);
    }
    for (Index j = old; j < terms.size(); j += terms[j].size)
        bounds.fit(j, terms[j].size,
                   [&](Index a, Index b) { return dot(&more(j - old + a, 0), &more(j - old + b, 0), n_rows); });
}

std::vector<Batch> DenseForm::block(const std::vector<Index>& which) const {
    std::vector<Batch> entries(which.size() * which.size());
    for (size_t a = 0; a < which.size(); ++a) {
        for (size_t b = 0; b <= a; ++b) {
            FloatPack sum{};
            for (Index i = 0; i < n_packs; ++i) sum = multiply_add(columns[which[a]][i], columns[which[b]][i], sum);
            entries[a * which.size() + b] = total(sum) * lengths[which[a]] * lengths[which[b]];
        }
    }
    return entries;
}

Effort DenseForm::minimize(const Terms& terms, const Models& models, Index first, Index count, Index most_sweeps,
                           const TableOut& out, Checkpoint checkpoint) const {
    return descend(*this, terms, models, first, count, most_sweeps, out, std::move(checkpoint));
}
