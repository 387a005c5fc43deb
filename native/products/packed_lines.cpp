#include "products/packed_lines.hpp"

#include <numeric>

namespace {

constexpr int held = 3;                 // packs of X, whose sums for each point fill the registers
constexpr Index turned_entries = 2048;  // of the turned table, which then stays in the nearest cache beside X
constexpr Index open_lines = 32;        // whose multiples are summed in registers at a time
constexpr Index lead = 400;             // entries ahead that are fetched
constexpr double least_share = 0.8;     // of a cover's lanes, that must be wanted

// Some packs of a cover, and a table that is turned to match: (packs, points, lanes).
struct Turned {
    const Index *starts, *positions;
    Index n_packs, width;
    double* data;

    double* at(Index pack, Index point) const { return data + (pack * width + point) * lanes; }

    // Pairs it with a table's rows, in squares and then for any points that are left. Unwanted lanes get `spare`.
    template <class Row, class Square, class Single>
    INLINED void for_each_square(Row* table, Row* spare, Square square, Single single) const {
        for (Index lane = 0; lane < n_packs * lanes; lane += square_side) {
            Row* rows[square_side];
            UNROLLED for (int k = 0; k < square_side; ++k) rows[k] =
                positions[lane + k] == Cover::unwanted ? spare : table + positions[lane + k] * width;
            double* turned = at(lane / lanes, 0) + lane % lanes;
            Index l = 0;
            for (; l + square_side <= width; l += square_side) square(rows, l, turned + l * lanes);
            for (; l < width; ++l) {
                UNROLLED for (int k = 0; k < square_side; ++k) single(rows[k][l], turned[l * lanes + k]);
            }
        }
    }
};

KERNEL OUTLINED void read_from(const Turned& turned, const double* table, const double* zeros) {
    const auto square = [](const double* const* rows, Index l, double* to) {
        Side entries[square_side];
        UNROLLED for (int k = 0; k < square_side; ++k) entries[k] = at(Side{}, rows[k] + l);
        transpose(entries);
        UNROLLED for (int k = 0; k < square_side; ++k) write(to + k * lanes, entries[k]);
    };
    turned.for_each_square(table, zeros, square, [](double entry, double& to) { to = entry; });
}

KERNEL OUTLINED void add_to(const Turned& turned, double* table, double* rubbish) {
    const auto square = [](double* const* rows, Index l, const double* from) {
        Side entries[square_side];
        UNROLLED for (int k = 0; k < square_side; ++k) entries[k] = at(Side{}, from + k * lanes);
        transpose(entries);
        UNROLLED for (int k = 0; k < square_side; ++k) write(rows[k] + l, at(Side{}, rows[k] + l) + entries[k]);
    };
    turned.for_each_square(table, rubbish, square, [](double& to, double entry) { to += entry; });
}

// Calls body with the fewest equal parts of a cover whose turned tables stay in cache. Each has whole `held` packs.
template <class Body>
void in_parts(const Cover& cover, Index width, Body body) {
    const Index groups = (cover.size() + held - 1) / held;
    const Index most = std::max<Index>(turned_entries / (width * lanes * held), 1), count = (groups + most - 1) / most;
    const Unset<double> storage(std::min(most, groups) * held * lanes * width);
    for (Index k = 0; k < count; ++k) {
        const Index first = groups * k / count * held, end = std::min(groups * (k + 1) / count * held, cover.size());
        body(Turned{&cover.starts[first], &cover.positions[first * lanes], end - first, width, storage.data});
    }
}

// Of `held` lines, which may repeat, while the lines `upcoming` are fetched. Only `count` are added to `out`.
template <int Points, class T>
KERNEL OUTLINED void add_held_dots(const T* const* line, const T* const* upcoming, Index count, const Turned& turned,
                                   const double* wanted, double* out) {
    constexpr int padded = (Points + square_side - 1) / square_side * square_side;
    Pack sums[held][padded] = {};
    const double* table = turned.data;
    for (Index k = 0; k < turned.n_packs; ++k, table += Points * lanes) {
        const Index start = turned.starts[k];
        // An unwanted entry may be NaN, so a zero in the table is not enough.
        const Pack mask = at(Pack{}, wanted + k * lanes);
        Pack x[held];
        UNROLLED for (int a = 0; a < held; ++a) {
            prefetch(upcoming[a] + start);
            x[a] = if_less(Pack{}, mask, at(Pack{}, line[a] + start), Pack{});
        }
        UNROLLED for (int l = 0; l < Points; ++l) {
            const Pack own = in_register(at(Pack{}, table + l * lanes));
            UNROLLED for (int a = 0; a < held; ++a) {
                sums[a][l] = multiply_add(x[a], own, sums[a][l]);
                settle(sums[a][l]);
            }
        }
    }
    double found[held][padded];
    UNROLLED for (int a = 0; a < held; ++a) {
        UNROLLED for (int l = 0; l < padded; l += square_side) write(found[a] + l, totals(sums[a] + l));
    }
    for (Index a = 0; a < count; ++a) {
        UNROLLED for (int l = 0; l < Points; ++l) out[a * Points + l] += found[a][l];
    }
}

// Adds some lines' multiples to `held` packs from `pack` on, or to those that are left.
template <int Points, class T>
KERNEL OUTLINED void add_held_multiples(const T* x, Axis lines, const Index* upcoming, const double* table,
                                        const Turned& turned, Index pack) {
    Pack sums[held][Points];
    const T* entries[held];
    UNROLLED for (int k = 0; k < held; ++k) {
        entries[k] = x + turned.starts[std::min(pack + k, turned.n_packs - 1)];
        UNROLLED for (int l = 0; l < Points; ++l) sums[k][l] = at(Pack{}, turned.at(pack + k, l));
    }
    Index a = 0;
    do {
        Pack own[held];
        UNROLLED for (int k = 0; k < held; ++k) {
            prefetch(entries[k] + upcoming[a]);
            own[k] = in_register(at(Pack{}, entries[k] + lines.offset[a]));
        }
        UNROLLED for (int l = 0; l < Points; ++l) {
            const Pack times = in_register(Pack(table[l]));
            UNROLLED for (int k = 0; k < held; ++k) {
                sums[k][l] = multiply_add(own[k], times, sums[k][l]);
                settle(sums[k][l]);
            }
        }
        table += Points;
    } while (++a < lines.size);
    UNROLLED for (int k = 0; k < held; ++k) {
        UNROLLED for (int l = 0; l < Points; ++l) write(turned.at(pack + k, l), sums[k][l]);
    }
}

}  // namespace

std::optional<Cover> Cover::of(Axis along) {
    const Index* offset = along.offset;
    const Index n = along.size, last_start = offset[n - 1] + 1 - lanes;
    const Index most = static_cast<Index>(n / (least_share * lanes));
    if (last_start < offset[0]) return {};
    Cover cover;
    cover.starts.reserve(most);
    if (along.unbroken) {
        for (Index start = offset[0]; start < last_start; start += lanes) cover.starts.push_back(start);
        cover.starts.push_back(last_start);
        cover.positions.resize(cover.size() * lanes);
        std::iota(cover.positions.begin(), cover.positions.end(), 0);
        const Index again = cover.size() * lanes - n;
        Index* last = &cover.positions[(cover.size() - 1) * lanes];
        for (Index k = 0; k < lanes; ++k) last[k] = k < again ? unwanted : last[k] - again;
        return cover;
    }
    if (!std::is_sorted(offset, offset + n, std::less_equal<>())) return {};
    cover.positions.resize(most * lanes, unwanted);
    for (Index b = 0; b < n;) {
        if (cover.size() == most) return {};
        const Index start = std::min(offset[b], last_start);
        Index* position = &cover.positions[cover.size() * lanes];
        for (; b < n && offset[b] < start + lanes; ++b) position[offset[b] - start] = b;
        cover.starts.push_back(start);
    }
    return cover;
}

template <class T>
void add_dots(const T* x, Axis lines, const Cover& entries, const double* table, Index width, double* out) {
    const Scratch zeros(width);
    std::vector<double> wanted;
    in_parts(entries, width, [&](const Turned& turned) {
        read_from(turned, table, zeros.data);
        wanted.resize(turned.n_packs * lanes);
        for (size_t lane = 0; lane < wanted.size(); ++lane) wanted[lane] = turned.positions[lane] != Cover::unwanted;
        const Index ahead = held * (1 + lead / (held * turned.n_packs * lanes));
        for (Index first = 0; first < lines.size; first += held) {
            const T *line[held], *upcoming[held];
            for (int a = 0; a < held; ++a) {
                line[a] = x + lines.offset[std::min(first + a, lines.size - 1)];
                upcoming[a] = x + lines.offset[std::min(first + a + ahead, lines.size - 1)];
            }
            with_count<lanes>(width, [&](auto points) {
                add_held_dots<points.value>(line, upcoming, std::min<Index>(held, lines.size - first), turned,
                                            wanted.data(), out + first * width);
            });
        }
    });
}

template <class T>
void add_multiples(const T* x, Axis lines, const Cover& entries, const double* table, Index width, double* out) {
    const Scratch rubbish(width);
    const Index blocks = (lines.size + open_lines - 1) / open_lines;
    in_parts(entries, width, [&](const Turned& turned) {
        std::fill(turned.data, turned.at((turned.n_packs + held - 1) / held * held, 0), 0.0);
        for (Index k = 0; k < blocks; ++k) {
            const Index first = lines.size * k / blocks, count = lines.size * (k + 1) / blocks - first;
            const Index* upcoming = lines.offset + std::min(first + count, lines.size - count);
            with_count<lanes>(width, [&](auto points) {
                for (Index pack = 0; pack < turned.n_packs; pack += held)
                    add_held_multiples<points.value>(x, lines.part({first, count}), upcoming, table + first * width,
                                                     turned, pack);
            });
        }
        add_to(turned, out, rubbish.data);
    });
}

template void add_dots(const double*, Axis, const Cover&, const double*, Index, double*);
template void add_dots(const float*, Axis, const Cover&, const double*, Index, double*);
template void add_multiples(const double*, Axis, const Cover&, const double*, Index, double*);
template void add_multiples(const float*, Axis, const Cover&, const double*, Index, double*);
