#include "quadratic/cholesky.hpp"

namespace {

// A pivot is what remains of a variable after its regression on the others. If it is this small against the squares
// that were cancelled in that, it is rounding error: the variable depends on the others.
constexpr double dependent_pivot = 5e-13;
// Above this share of its diagonal entry, a pivot is real however much was cancelled.
constexpr double sound_pivot = 1e-4;
// Where no penalty keeps coefficients small, a poor basis would make them huge, and later columns may give a better
// one.
constexpr double poor_pivot = 1e-6;
// One that is forced in gets at least this, which makes the step along its null direction long but finite.
constexpr double least_pivot = 5e-15;
// Up to this many offered variables are solved for one by one, since they would leave most of a register idle.
constexpr Index few_offered = lanes / 4 + 1;
// Threads solve in stages of this many columns. One takes the small triangle, and they share the rectangle below it.
constexpr Index shared_stage = 128;

Index stage_length(Index size, const Team& team) { return team.size > 1 ? shared_stage : size; }

// Calls body(stage, the rows below it, if any) from `first` on.
template <class Body>
void in_stages(Index first, Index end, const Team& team, Body body) {
    for (const Index length = stage_length(end, team); first < end; first += length) {
        const Range stage{first, std::min(length, end - first)};
        body(stage, Range{stage.end(), end - stage.end()});
    }
}

// A plane rotation that moves entry j of the spike into the column's.
KERNEL void fold(double* column, double* spike, Index j, Index end) {
    const double norm = std::sqrt(column[j] * column[j] + spike[j] * spike[j]), inverse = 1 / norm;
    const double cosine = column[j] * inverse, sine = spike[j] * inverse;
    const double diagonal = norm;
    // Whole registers, from the one that holds entry j. What they do above the diagonal is never read.
    for (Index i = j / lanes * lanes; i < end; i += lanes) {
        const Pack a = at(Pack{}, column + i), b = at(Pack{}, spike + i);
        write(column + i, multiply_add(a, cosine, b * sine));
        write(spike + i, multiply_add(b, cosine, a * -sine));
    }
    column[j] = diagonal;
}

}  // namespace

void Cholesky::Offer::reset(Index n_offered, Index n_present) {
    count = n_offered;
    width = (count + lanes - 1) / lanes * lanes;
    storage.assign((n_present + block + 1) * width + block, 0.0);
    rows = next_cache_line(storage.data());
}

void Cholesky::reserve(Index needed) {
    if (needed + block <= capacity) return;
    // An odd number of cache lines, so that neighbouring columns do not compete for the same places in the cache.
    const Index wider = (needed + needed / 2 + 4 * block) / (2 * block) * (2 * block) + block;
    std::unique_ptr<double[]> grown(new double[wider * wider + block]);
    double* const moved = next_cache_line(grown.get());
    for (Index j = 0; j < count; ++j) {
        const Index top = j / block * block;
        std::copy(column(j) + top, column(j) + padded_size(), moved + j * wider + top);
    }
    storage = std::move(grown);
    lower = moved;
    capacity = wider;
    inverse.resize(capacity);
    variances.resize(capacity);
}

// Zeroes the last block's spare rows and columns.
void Cholesky::pad() {
    const Index end = padded_size();
    for (Index j = 0; j < count && count < end; ++j) std::fill(column(j) + count, column(j) + end, 0.0);
    for (Index j = count; j < end; ++j) {
        std::fill(column(j) + end - block, column(j) + end, 0.0);
        inverse[j] = 0;
    }
}

// Solves L x = v, where v is zero before `first`.
void Cholesky::forward(Index first, double* v, Team& team) const {
    const Triangle triangle{lower, capacity, inverse.data()};
    in_stages(first / block * block, padded_size(), team, [&](Range stage, Range below) {
        triangle.forward(stage, v);
        team.share(below, block, stage.size, [&](Range rows) { triangle.subtract_columns(stage, rows, v); });
    });
}

// Solves L' x = v.
void Cholesky::backward(double* v, Team& team) const {
    const Triangle triangle{lower, capacity, inverse.data()};
    const Index end = padded_size(), length = stage_length(end, team);
    for (Index last = end; last > 0; last -= length) {
        const Range stage{std::max<Index>(last - length, 0), std::min(length, last)}, below{last, end - last};
        if (below.size)
            team.share(stage, block, below.size, [&](Range columns) { triangle.subtract_rows(columns, below, v); });
        triangle.backward(stage, v);
    }
}

void Cholesky::solve(double* v, Team& team) const {
    // When only the newest variables have a residual, the forward solve is theirs alone.
    const Index first = std::find_if(v, v + count, [](double x) { return x != 0; }) - v;
    if (first == count) return;
    forward(first, v, team);
    backward(v, team);
}

// Solves L X = B, where each row of B fills some registers.
template <int Packs>
void Cholesky::forward_many(double* rows, Team& team) const {
    const Triangle triangle{lower, capacity, inverse.data()};
    in_stages(0, count, team, [&](Range stage, Range below) {
        triangle.forward_many<Packs>(stage, rows);
        team.share(below, block, stage.size, [&](Range own) { triangle.subtract_many<Packs>(stage, own, rows); });
    });
}

// Takes from the corner what the present variables explain.
template <int Packs>
KERNEL void Cholesky::subtract_squares(Offer& offer) const {
    constexpr Index width = Packs * lanes;
    constexpr int height = std::min(lanes, 4);
    for (Index first = 0; first < offer.count; first += height) {
        Pack sums[height][Packs] = {};
        for (const double* row = offer.rows; row < offer.rows + count * width; row += width) {
            UNROLLED for (int k = 0; k < height; ++k) {
                UNROLLED for (int p = 0; p < Packs; ++p) {
                    sums[k][p] = multiply_add(at(Pack{}, row + p * lanes), row[first + k], sums[k][p]);
                }
            }
        }
        double explained[height][width];
        UNROLLED for (int k = 0; k < height; ++k) {
            UNROLLED for (int p = 0; p < Packs; ++p) write(explained[k] + p * lanes, sums[k][p]);
        }
        for (Index k = first; k < std::min(first + height, offer.count); ++k)
            for (Index later = k; later < offer.count; ++later) offer.square[k][later] -= explained[k - first][later];
    }
}

// Regresses offered variable k on the present ones and on those taken so far, and sums the squares of the fit's terms.
// They can be huge although every pivot is moderate.
double Cholesky::squares_of_fit(Offer& offer, const std::vector<int>& taken, int k, Team& team) const {
    std::vector<double> on_present(padded_size()), on_taken(taken.size());
    for (Index i = 0; i < count; ++i) on_present[i] = offer.border(i, k);
    double squares = 0;
    for (size_t t = taken.size(); t-- > 0;) {
        const double* row = offer.square[taken[t]];
        double left = row[k];
        for (size_t later = t + 1; later < taken.size(); ++later) left -= row[taken[later]] * on_taken[later];
        on_taken[t] = left / row[taken[t]];
        squares += on_taken[t] * on_taken[t] * variances[count + t];
        for (Index i = 0; i < count; ++i) on_present[i] -= offer.border(i, taken[t]) * on_taken[t];
    }
    backward(on_present.data(), team);
    for (Index i = 0; i < count; ++i) squares += on_present[i] * on_present[i] * variances[i];
    return squares;
}

std::vector<int> Cholesky::append(Offer& offer, Taking taking, Team& team) {
    const Index offered = offer.count;
    const Index old = count;
    reserve(count + offered);
    pad();
    double diagonal[most_offered];
    for (Index k = 0; k < offered; ++k) diagonal[k] = offer.square[k][k];
    if (offered <= few_offered) {
        std::vector<double> v(padded_size());
        for (Index k = 0; k < offered; ++k) {
            for (Index i = 0; i < old; ++i) v[i] = offer.border(i, k);
            forward(0, v.data(), team);
            for (Index i = 0; i < old; ++i) offer.border(i, k) = v[i];
        }
    }
    with_count<3>(offer.width / lanes, [&](auto packs) {
        if (offered > few_offered) forward_many<packs.value>(offer.rows, team);
        subtract_squares<packs.value>(offer);
    });

    std::vector<int> taken;
    for (int k = 0; k < offered; ++k) {
        double* own = offer.square[k];
        if (!(diagonal[k] > 0 && std::isfinite(own[k]))) continue;
        const bool sound = own[k] > sound_pivot * diagonal[k] && taking != Taking::well_conditioned;
        const double cancelled = diagonal[k] + (sound ? 0 : squares_of_fit(offer, taken, k, team));
        const double needed = taking == Taking::well_conditioned ? poor_pivot : dependent_pivot;
        if (!(own[k] > needed * cancelled || taking == Taking::all)) continue;
        own[k] = std::sqrt(std::max(own[k], least_pivot * cancelled));
        variances[old + taken.size()] = diagonal[k];
        const double scale = inverse[old + taken.size()] = 1 / own[k];
        for (Index i = k + 1; i < offered; ++i) own[i] *= scale;
        for (Index i = k + 1; i < offered; ++i) add_scaled(offer.square[i] + i, own + i, -own[i], offered - i);
        taken.push_back(k);
    }
    const Index added = static_cast<Index>(taken.size());
    for (Index j = 0; j < old; ++j) {
        if (added == offered)
            std::copy_n(&offer.border(j, 0), added, column(j) + old);
        else
            for (Index r = 0; r < added; ++r) column(j)[old + r] = offer.border(j, taken[r]);
    }
    for (Index c = 0; c < added; ++c) {
        std::fill(column(old + c) + (old + c) / block * block, column(old + c) + old + c, 0.0);
        for (Index r = c; r < added; ++r) column(old + c)[old + r] = offer.square[taken[c]][taken[r]];
    }
    count += added;
    pad();
    return taken;
}

// Copies column j of the `old` ones without the rows at these positions, of which the first `gone` are above it.
void Cholesky::drop_rows(Index j, const std::vector<int>& positions, Index gone, Index old, double* to) const {
    const Index leaving = static_cast<Index>(positions.size());
    const double* from = column(j);
    Index top = j;
    for (Index k = gone; k <= leaving; ++k) {  // the rows that stay, a run at a time
        const Index bottom = k < leaving ? positions[k] : old;
        if (bottom > top && (k > 0 || to != from)) std::copy(from + top, from + bottom, to + top - k);
        top = bottom + 1;
    }
    std::fill(to + count, to + padded_size(), 0.0);
}

// Each column that leaves becomes a spike, which is folded into the later ones. One pass over L serves all.
void Cholesky::remove(const std::vector<int>& positions, Team& team) {
    if (positions.empty()) return;
    const Index leaving = static_cast<Index>(positions.size()), old = count, first = positions[0];
    count -= leaving;
    const Index end = padded_size();
    team.share({0, first}, 1, old - first, [&](Range own) {
        for (Index j = own.first; j < own.end(); ++j) drop_rows(j, positions, 0, old, column(j));
    });
    const Scratch spikes(leaving * end);
    Index gone = 0;
    for (Index j = first; j < old; ++j) {
        if (gone < leaving && positions[gone] == j) {
            drop_rows(j, positions, gone, old, spikes.data + gone * end);
            ++gone;
            continue;
        }
        const Index diagonal = j - gone;
        double* to = column(diagonal);
        std::fill(to + diagonal / block * block, to + diagonal, 0.0);
        drop_rows(j, positions, gone, old, to);
        for (Index k = 0; k < gone; ++k) fold(to, spikes.data + k * end, diagonal, end);
        inverse[diagonal] = 1 / to[diagonal];
        variances[diagonal] = variances[j];
    }
    pad();
}
