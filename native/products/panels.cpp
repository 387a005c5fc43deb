// Copies of a dense design's panels, and its columns' sums.
#include "products/dense.hpp"

namespace {

// Entries ahead that are fetched while a line is read, about a page of doubles.
constexpr Index lead = 512;
// A panel that is turned on its way: small enough for the nearest cache.
constexpr Index turned_length = 128, turned_lines = 16;
// Reading a pack for fewer entries than this, on average, is slower than reading them one by one.
constexpr double shortest_useful_run = 1.8;

// How to read the positions of an axis from each line of X. A fold's rows are mostly neighbours, so a whole pack is
// read at the start of each run, and the next one overwrites what it took too much.
class Runs {
    Axis axis;
    std::vector<Index> starts;
    Index rest = 0;  // from here on, entries are read singly

public:
    // A line has `extent` entries, `stride` apart.
    Runs(Axis positions, Index extent, Index stride) : axis(positions) {
        if (axis.unbroken || stride != 1) return;
        starts.reserve(axis.size);
        while (rest + lanes <= axis.size && axis.offset[rest] + lanes <= extent) {
            const Index start = rest++;
            while (rest - start < lanes && axis.offset[rest] == axis.offset[rest - 1] + 1) ++rest;
            starts.push_back(start);
        }
        if (rest < shortest_useful_run * starts.size()) {
            starts.clear();
            rest = 0;
        }
    }

    // Calls take(entries, k) in increasing k, with a pack or a double, and fetches the line `upcoming` meanwhile.
    template <class T, class Take>
    INLINED void read(const T* line, const T* upcoming, Take take) const {
        const Index* offset = axis.offset;
        const Index n = axis.size;
        Index done = 0;
        if (axis.unbroken) {
            line += offset[0];
            upcoming += offset[0];
            if constexpr (std::is_floating_point_v<T>) {
                for (; done + lanes <= n; done += lanes) {
                    prefetch(upcoming + done);
                    take(at(Pack{}, line + done), done);
                }
            } else {
                for (Index k = 0; k < n; k += cache_line / sizeof(T)) prefetch(upcoming + k);
            }
#pragma omp simd
            for (Index k = done; k < n; ++k) take(at(0.0, line + k), k);
            return;
        }
        if constexpr (std::is_floating_point_v<T>) {
            for (Index k : starts) {
                prefetch(upcoming + offset[k]);
                take(at(Pack{}, line + offset[k]), k);
            }
            done = rest;
        }
#pragma omp simd
        for (Index k = done; k < n; ++k) take(at(0.0, line + offset[k]), k);
    }
};

Runs runs_in(const Dense& d, const Selection& used, Range rows, Range columns) {
    if (d.column_major) return {d.rows().part(rows), d.x.shape[0], d.x.stride(0)};
    return {used.columns().part(columns), d.x.shape[1], d.x.stride(1)};
}

// Copies a panel to lines that run the way that X is stored.
KERNEL OUTLINED void copy_with_grain(const Dense& d, const Selection& used, const Runs& runs, Range rows, Range columns,
                                     const double* scale, double* out, Index stride) {
    const double *centre = &used.centre[columns.first], *multiplier = &used.multiplier[columns.first];
    const double* base = &used.base[columns.first];
    const Axis lines = d.column_major ? used.columns() : d.rows();
    const Range wanted = d.column_major ? columns : rows;
    const Index ahead = 1 + lead / (lanes + (d.column_major ? rows.size : columns.size));
    d.x.with_values([&](auto x) {
        for (Index a = 0; a < wanted.size; ++a) {
            const auto* line = x + lines.offset[wanted.first + a];
            const auto* upcoming = x + lines.offset[std::min(wanted.first + a + ahead, lines.size - 1)];
            double* to = out + a * stride;
            if (d.column_major) {
                runs.read(line, upcoming,
                          [=, mean = centre[a], times = multiplier[a], plus = base[a]](auto v, Index i) {
                              write(to + i, multiply_add(v - mean, times, plus) * at(v, scale + i));
                          });
            } else {
                runs.read(line, upcoming, [=, times = scale[a]](auto v, Index c) {
                    write(to + c, multiply_add(v - at(v, centre + c), at(v, multiplier + c), at(v, base + c)) * times);
                });
            }
        }
    });
}

// The sums of `summarize` for one column.
struct PowerSums {
    double first = 0, second = 0;

    template <class T>
    INLINED void add(const T* line, const T* upcoming, double pivot, const double* weight, Index n) {
        constexpr int chains = 2;
        Pack firsts[chains] = {}, seconds[chains] = {};
        Index i = 0;
        for (; i + chains * lanes <= n; i += chains * lanes) {
            UNROLLED for (int k = 0; k < chains; ++k) {
                prefetch(upcoming + i + k * lanes);
                const Pack gap = at(Pack{}, line + i + k * lanes) - pivot,
                           weighted = gap * at(gap, weight + i + k * lanes);
                firsts[k] += weighted;
                seconds[k] = multiply_add(weighted, gap, seconds[k]);
            }
        }
        first += total(firsts[0] + firsts[1]);
        second += total(seconds[0] + seconds[1]);
        for_each_vector(n - i, [&](auto v, Index k) {
            const auto gap = at(v, line + i + k) - pivot, weighted = gap * at(v, weight + i + k);
            first += total(weighted);
            second += total(weighted * gap);
        });
    }
};

// Of a summary, the lengths of line that keep their weights, or their sums, in cache.
constexpr Index summed_length = 4096;

template <class T>
KERNEL void sum_columns(const T* x, const Dense& d, const Selection& used, const double* weight, Index pivot,
                        const StridedOut& out) {
    const Index n = d.rows().size, m = used.size();
    const Unset<double> copy(std::min(n, summed_length));
    for (Index top = 0; top < n; top += summed_length) {
        const Range rows{top, std::min(summed_length, n - top)};
        const Runs runs = runs_in(d, used, rows, {0, m});
        const Index ahead = 1 + lead / (lanes + rows.size), start = d.row_offsets[top];
        for (Index c = 0; c < m; ++c) {
            const T *line = x + used.offset[c], *upcoming = x + used.offset[std::min(c + ahead, m - 1)];
            const double own_pivot = out(0, c) = at(0.0, line + d.row_offsets[pivot]);
            PowerSums sums;
            if (std::is_floating_point_v<T> && d.rows_unbroken) {
                if constexpr (std::is_floating_point_v<T>)
                    sums.add(line + start, upcoming + start, own_pivot, weight + top, rows.size);
            } else {
                runs.read(line, upcoming, [to = copy.data](auto v, Index i) { write(to + i, v); });
                sums.add<double>(copy.data, copy.data, own_pivot, weight + top, rows.size);
            }
            out(1, c) += sums.first;
            out(2, c) += sums.second;
        }
    }
}

template <class T>
KERNEL void sum_rows(const T* x, const Dense& d, const Selection& used, const double* weight, Index pivot,
                     const StridedOut& out) {
    const Index n = d.rows().size, m = used.size(), *row = d.row_offsets.data();
    for (Index c = 0; c < m; ++c) out(0, c) = at(0.0, x + row[pivot] + used.offset[c]);
    for (Index left = 0; left < m; left += summed_length) {
        const Range columns{left, std::min(summed_length, m - left)};
        const Runs runs(used.columns().part(columns), 0, 0);  // an entry must not be read twice
        const Index ahead = 1 + lead / (lanes + columns.size);
        double *pivots = &out(0, left), *firsts = &out(1, left), *seconds = &out(2, left);
        for (Index i = 0; i < n; ++i) {
            runs.read(x + row[i], x + row[std::min(i + ahead, n - 1)], [=, w = weight[i]](auto v, Index c) {
                const auto gap = v - at(v, pivots + c), weighted = gap * w;
                write(firsts + c, at(v, firsts + c) + weighted);
                write(seconds + c, multiply_add(weighted, gap, at(v, seconds + c)));
            });
        }
    }
}

}  // namespace

void copy_panel(const Dense& d, const Selection& used, Range rows, Range columns, const double* scale, Panel out) {
    if (rows.size == 0 || columns.size == 0) return;
    if (out.by_column == d.column_major)
        return copy_with_grain(d, used, runs_in(d, used, rows, columns), rows, columns, scale, out.data, out.stride);
    alignas(cache_line) double turned[turned_length * turned_lines];
    const Index n = d.column_major ? rows.size : columns.size, n_lines = d.column_major ? columns.size : rows.size;
    for (Index entry = 0; entry < n; entry += turned_length) {
        const Index size = std::min(turned_length, n - entry);
        const Runs runs = runs_in(d, used, {rows.first + entry, size}, {columns.first + entry, size});
        for (Index line = 0; line < n_lines; line += turned_lines) {
            const Index count = std::min(turned_lines, n_lines - line);
            if (d.column_major)
                copy_with_grain(d, used, runs, {rows.first + entry, size}, {columns.first + line, count}, scale + entry,
                                turned, turned_length);
            else
                copy_with_grain(d, used, runs, {rows.first + line, count}, {columns.first + entry, size}, scale + line,
                                turned, turned_length);
            copy_transposed(turned, turned_length, count, size, out.data + entry * out.stride + line, out.stride);
        }
    }
}

void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale, const StridedOut& out) {
    const Selection used(d, columns.data(), length(columns));
    const bool by_column = out.stride(0) == 1 && length(out) > 1;
    copy_panel(d, used, {first, length(out)}, {0, used.size()}, scale.data(),
               {out.data(), out.stride(by_column ? 1 : 0), by_column});
}

void summarize(const Dense& d, const Indices& columns, const Vector& weights, Index pivot, const StridedOut& out) {
    const Selection used(d, columns.data(), length(columns));
    d.x.with_values([&](auto x) {
        if (d.column_major)
            sum_columns(x, d, used, weights.data(), pivot, out);
        else
            sum_rows(x, d, used, weights.data(), pivot, out);
    });
}
