// Copies of a dense design's panels, and its columns' sums.
#include "products/dense.hpp"

namespace {

// Entries ahead that are fetched while a line is read, about a page of doubles.
constexpr Index lead = 512;
// Lines that are turned at a time: they stay in the nearest cache, and fill whole cache lines of the copy.
constexpr Index turned_lines = 32;
// Reading a pack for fewer entries than this, on average, is slower than reading them one by one.
constexpr double shortest_useful_run = 1.8;

// How to read the positions of an axis from each line of X. A fold's rows are mostly neighbours, so a whole pack is
// read at the start of each run, and the next one overwrites what it took too much.
struct Runs {
    Axis axis;
    std::vector<Index> starts;
    Index rest = 0;  // from here on, entries are read singly

    // A line has `extent` entries, `stride` apart, and a pack has `size`.
    Runs(Axis positions, Index extent, Index stride, Index size) : axis(positions) {
        if (stride != 1) return;
        starts.reserve(axis.size);
        while (rest + size <= axis.size && axis.offset[rest] + size <= extent) {
            const Index start = rest++;
            while (rest - start < size && axis.offset[rest] == axis.offset[rest - 1] + 1) ++rest;
            starts.push_back(start);
        }
        if (rest < shortest_useful_run * starts.size()) {
            starts.clear();
            rest = 0;
        }
    }

    // Never reads an entry that is not wanted, and so none twice.
    explicit Runs(Axis positions) : axis(positions) {}

    // Calls take(entries, k) in increasing k, with a pack or a double, and fetches the line `upcoming` meanwhile.
    template <class T, class Take>
    INLINED void read(const T* line, const T* upcoming, Take take) const {
        const Index* offset = axis.offset;
        const Index n = axis.size;
        Index done = rest;
        const auto take_pack = [&](Index k, Index place) {
            prefetch(upcoming + place);
            take(at(Pack{}, line + place), k);
        };
        if (axis.unbroken) {
            for (const Index first = offset[0]; done + lanes <= n; done += lanes) take_pack(done, first + done);
        }
        for (Index k : starts) take_pack(k, offset[k]);
        for (; done < n; ++done) take(at(0.0, line + offset[done]), done);
    }
};

Runs runs_in(const Dense& d, Axis along, Index size) {
    const int axis = d.column_major ? 0 : 1;
    return {along, d.x.shape[axis], d.x.stride(axis), size};
}

Runs pack_runs(const Dense& d, Axis along) { return along.unbroken ? Runs(along) : runs_in(d, along, lanes); }

// In both copies, standardize(a)(entries, k) gives the design's values for X's, from entry k of line a on.
template <class T, class Standardize>
KERNEL OUTLINED void copy_with_grain(const T* x, Axis lines, Range wanted, const Runs& runs, Standardize standardize,
                                     Panel out) {
    const Index ahead = 1 + lead / (lanes + runs.axis.size);
    for (Index a = 0; a < wanted.size; ++a) {
        const T* line = x + lines.offset[wanted.first + a];
        const T* upcoming = x + lines.offset[std::min(wanted.first + a + ahead, lines.size - 1)];
        runs.read(line, upcoming, [of_line = standardize(a), to = out.data + a * out.stride](auto v, Index k) {
            write(to + k, of_line(v, k));
        });
    }
}

template <class T, class Standardize>
KERNEL OUTLINED void copy_turned(const T* x, Axis lines, Range wanted, const Runs& runs, Standardize standardize,
                                 Panel out) {
    const Index *line = lines.offset + wanted.first, *offset = runs.axis.offset;
    for (Index top = 0; top < wanted.size; top += turned_lines) {
        const Index end = std::min(top + turned_lines, wanted.size);
        const Index ahead = std::min(turned_lines, lines.size - wanted.first - end);
        const Index squared = top + (end - top) / square_side * square_side;
        for (Index k : runs.starts) {
            const T* entries = x + offset[k];
            for (Index a = top; a < squared; a += square_side) {
                Side square[square_side];
                UNROLLED for (int q = 0; q < square_side; ++q) {
                    prefetch(entries + line[a + q + ahead]);
                    square[q] = standardize(a + q)(at(Side{}, entries + line[a + q]), k);
                }
                transpose(square);
                UNROLLED for (int q = 0; q < square_side; ++q) write(out.data + (k + q) * out.stride + a, square[q]);
            }
        }

        for (Index k = 0; k < runs.axis.size; ++k)
            for (Index a = k < runs.rest ? squared : top; a < end; ++a)
                out.data[k * out.stride + a] = standardize(a)(at(0.0, x + line[a] + offset[k]), k);
    }
}

// The sums of `summarize` for one column.
struct PowerSums {
    double first = 0, second = 0, probed = 0;

    template <class T>
    INLINED void add(const T* line, const T* upcoming, double pivot, const double* weight, const double* probe,
                     Index n) {
        constexpr int chains = 2;
        Pack firsts[chains] = {}, seconds[chains] = {}, probes[chains] = {};
        Index i = 0;
        for (; i + chains * lanes <= n; i += chains * lanes) {
            UNROLLED for (int k = 0; k < chains; ++k) {
                prefetch(upcoming + i + k * lanes);
                const Pack gap = at(Pack{}, line + i + k * lanes) - pivot,
                           weighted = gap * at(gap, weight + i + k * lanes);
                firsts[k] += weighted;
                seconds[k] = multiply_add(weighted, gap, seconds[k]);
                probes[k] = multiply_add(at(gap, probe + i + k * lanes), gap, probes[k]);
            }
        }
        first += total(firsts[0] + firsts[1]);
        second += total(seconds[0] + seconds[1]);
        probed += total(probes[0] + probes[1]);
        for_each_vector(n - i, [&](auto v, Index k) {
            const auto gap = at(v, line + i + k) - pivot, weighted = gap * at(v, weight + i + k);
            first += total(weighted);
            second += total(weighted * gap);
            probed += total(gap * at(v, probe + i + k));
        });
    }
};

// Of a summary, the lengths of line that keep their weights, or their sums, in cache.
constexpr Index summed_length = 2048;

template <class T>
KERNEL void sum_columns(const T* x, const Dense& d, const Selection& used, const double* weight, const double* probe,
                        Index pivot, const StridedOut& out) {
    const Index n = d.rows().size, m = used.size();
    const Unset<double> copy(std::min(n, summed_length));
    for (Index top = 0; top < n; top += summed_length) {
        const Range rows{top, std::min(summed_length, n - top)};
        const Runs runs = pack_runs(d, d.rows().part(rows));
        const Index ahead = 1 + lead / (lanes + rows.size), start = d.row_offsets[top];
        for (Index c = 0; c < m; ++c) {
            const T *line = x + used.offset[c], *upcoming = x + used.offset[std::min(c + ahead, m - 1)];
            const double own_pivot = out(0, c) = at(0.0, line + d.row_offsets[pivot]);
            PowerSums sums;
            if (d.rows_unbroken) {
                sums.add(line + start, upcoming + start, own_pivot, weight + top, probe + top, rows.size);
            } else {
                runs.read(line, upcoming, [to = copy.data](auto v, Index i) { write(to + i, v); });
                sums.add<double>(copy.data, copy.data, own_pivot, weight + top, probe + top, rows.size);
            }
            out(1, c) += sums.first;
            out(2, c) += sums.second;
            out(3, c) += sums.probed;
        }
    }
}

template <class T>
KERNEL void sum_rows(const T* x, const Dense& d, const Selection& used, const double* weight, const double* probe,
                     Index pivot, const StridedOut& out) {
    const Index n = d.rows().size, m = used.size(), *row = d.row_offsets.data();
    for (Index c = 0; c < m; ++c) out(0, c) = at(0.0, x + row[pivot] + used.offset[c]);
    for (Index left = 0; left < m; left += summed_length) {
        const Range columns{left, std::min(summed_length, m - left)};
        const Runs runs(used.columns().part(columns));
        const Index ahead = 1 + lead / (lanes + columns.size);
        double *pivots = &out(0, left), *firsts = &out(1, left), *seconds = &out(2, left), *probes = &out(3, left);
        for (Index i = 0; i < n; ++i) {
            runs.read(x + row[i], x + row[std::min(i + ahead, n - 1)],
                      [=, w = weight[i], own = probe[i]](auto v, Index c) {
                          const auto gap = v - at(v, pivots + c), weighted = gap * w;
                          write(firsts + c, at(v, firsts + c) + weighted);
                          write(seconds + c, multiply_add(weighted, gap, at(v, seconds + c)));
                          write(probes + c, multiply_add(gap, decltype(v)(own), at(v, probes + c)));
                      });
        }
    }
}

}  // namespace

void copy_panel(const Dense& d, const Selection& used, Range rows, Range columns, const double* scale, Panel out) {
    if (rows.size == 0 || columns.size == 0) return;
    const double* centre = used.centre.data() + columns.first;
    const double* multiplier = used.multiplier.data() + columns.first;
    const double* base = used.base.data() + columns.first;
    const auto of_column = [=](Index c) {
        return [scale, mean = centre[c], times = multiplier[c], plus = base[c]](auto v, Index i) {
            return multiply_add(v - mean, times, plus) * at(v, scale + i);
        };
    };
    const auto of_row = [=](Index i) {
        return [=, times = scale[i]](auto v, Index c) {
            return multiply_add(v - at(v, centre + c), at(v, multiplier + c), at(v, base + c)) * times;
        };
    };
    const auto copy = [&](Axis lines, Range wanted, Axis along, auto standardize) {
        d.x.with_values([&](auto x) {
            if (out.by_column == d.column_major)
                copy_with_grain(x, lines, wanted, pack_runs(d, along), standardize, out);
            else
                copy_turned(x, lines, wanted, runs_in(d, along, square_side), standardize, out);
        });
    };
    if (d.column_major)
        copy(used.columns(), columns, d.rows().part(rows), of_column);
    else
        copy(d.rows(), rows, used.columns().part(columns), of_row);
}

void copy_tile(const Dense& d, const Indices& columns, Index first, const Vector& scale, const StridedOut& out) {
    const Selection used(d, columns.data(), length(columns));
    const bool by_column = out.stride(0) == 1 && length(out) > 1;
    copy_panel(d, used, {first, length(out)}, {0, used.size()}, scale.data(),
               {out.data(), out.stride(by_column ? 1 : 0), by_column});
}

void summarize(const Dense& d, const Indices& columns, const Vector& weights, const Vector& probe, Index pivot,
               const StridedOut& out) {
    const Selection used(d, columns.data(), length(columns));
    d.x.with_values([&](auto x) {
        if (d.column_major)
            sum_columns(x, d, used, weights.data(), probe.data(), pivot, out);
        else
            sum_rows(x, d, used, weights.data(), probe.data(), pivot, out);
    });
}
