#include "quadratic/band.hpp"

#include <numeric>

namespace {

constexpr Index widest_band = 200;      // on average; its factorization costs the square of this for each column
constexpr Index columns_per_width = 4;  // a band that is not this much longer than wide is no better than a full matrix
constexpr double dependent_pivot = 1e-11;  // of its diagonal entry: such a column does not move
constexpr int most_stops = 50;             // in one run, after which a sweep should have its turn
constexpr Index piece = 96;                // rows in which most stops can be found on their own
constexpr int intercept_passes = 2;        // Newton's steps on the intercept, which is nearly always enough
constexpr Index most_sweeps = 300;

struct Spans {
    std::vector<Index> order, first;  // by first row; and for each of those, the earliest that it overlaps
};

Spans find_spans(const StoredColumns& columns) {
    const Index m = columns.size();
    std::vector<Index> top(m), bottom(m);
    for (Index j = 0; j < m; ++j) {
        const auto entries = columns.entries(j);
        top[j] = entries.count ? entries.rows[0] : 0;
        bottom[j] = entries.count ? entries.rows[entries.count - 1] : 0;
    }
    Spans spans{std::vector<Index>(m), std::vector<Index>(m)};
    std::iota(spans.order.begin(), spans.order.end(), 0);
    std::stable_sort(spans.order.begin(), spans.order.end(), [&](Index a, Index b) { return top[a] < top[b]; });
    for (Index a = 0, from = 0; a < m; ++a) {
        while (from < a && bottom[spans.order[from]] < top[spans.order[a]]) ++from;
        spans.first[a] = from;
    }
    return spans;
}

}  // namespace

void Envelope::clear() {
    first.clear();
    base.clear();
    entries.clear();
}

void Envelope::add_row(Index from) {
    base.push_back(static_cast<Index>(entries.size()) - from);
    entries.resize(entries.size() + size() + 1 - from);
    first.push_back(from);
}

// One point's work. Coefficients are numbered in the band's order, and the free ones again among themselves.
class Band::Search {
    const Band& band;
    const Terms& terms;
    const Index m;
    const double lambda, tolerance;
    std::vector<double> gradient;  // less the centring's part, which is u times `level`
    double level = 0;
    std::vector<Index> free;
    Envelope hessian, lower;  // of the free; `lower` keeps its diagonal inverted
    std::vector<double> trial, residual, step, solved_centring;
    std::vector<char> stopped;

    const Term& term(Index a) const { return terms[band.order[a]]; }
    double slope(Index a) const { return gradient[a] - band.centring[a] * level; }

    // Factors row a of the run that starts at `from`. One that is stopped, or depends on the others, does not move.
    void factor_row(Index from, Index a) {
        const double* given = hessian.row(a);
        double *row = lower.row(a), pivot = given[a], u = band.centring[free[a]];
        const Index left = std::max(hessian.first[a], from);
        for (Index b = left; b < a; ++b) {
            const double* above = lower.row(b);
            double entry = stopped[a] ? 0 : given[b];
            for (Index c = left; c < b && above[b] != 0 && !stopped[a]; ++c) entry -= row[c] * above[c];
            row[b] = entry * above[b];
            pivot -= row[b] * row[b];
            u -= row[b] * solved_centring[b];
        }
        row[a] = !stopped[a] && pivot > dependent_pivot * given[a] ? 1 / std::sqrt(pivot) : 0;
        solved_centring[a] = u * row[a];
    }

    // Solves the run [from, end) for `step`, factoring anew from row `changed` on.
    void solve(Index from, Index end, Index changed) {
        for (Index a = from; a < end; ++a) {
            if (a >= changed) factor_row(from, a);
            const double* row = lower.row(a);
            double x = residual[a];
            for (Index b = std::max(hessian.first[a], from); b < a && row[a] != 0; ++b) x -= row[b] * step[b];
            step[a] = x * row[a];
        }
        for (Index a = end - 1; a >= from; --a) {
            const double* row = lower.row(a);
            step[a] *= row[a];
            for (Index b = std::max(hessian.first[a], from); b < a && step[a] != 0; ++b) step[b] -= row[b] * step[a];
        }
    }

    // Steps these rows towards their minimum, stopping each at zero or a limit as it gets there.
    void settle(Index from, Index end, Index changed) {
        for (int stops = 0;; ++stops) {
            solve(from, end, changed);
            if (stops == most_stops) return;
            double reach = 1, resting_place = 0;
            Index blocker = -1;
            for (Index a = from; a < end; ++a) {
                const Term& own = term(free[a]);
                const double limit = step[a] > 0 ? own.upper : own.lower;
                const double stop = own.l1 > 0 && trial[a] * step[a] < 0 ? 0 : limit;
                if (step[a] == 0 || !((stop - trial[a]) / step[a] < reach)) continue;
                reach = (stop - trial[a]) / step[a];
                resting_place = stop;
                blocker = a;
            }
            for (Index a = from; a < end; ++a) {
                trial[a] += reach * step[a];
                residual[a] *= 1 - reach;
            }
            if (blocker < 0) return;
            trial[blocker] = resting_place;
            stopped[blocker] = true;
            changed = blocker;
        }
    }

    // Each stop costs a solve of the whole run, so most are first found in short pieces of it, with the rest held.
    void settle_pieces(Index from, Index end) {
        for (Index start = from; end - from > 2 * piece && start < end; start += piece / 2) {
            const Index stop = std::min(start + piece, end);
            const std::vector<double> before(&trial[start], &trial[start] + (stop - start));
            settle(start, stop, start);
            for (Index a = start; a < stop; ++a) {
                const double by = trial[a] - before[a - start];
                for (Index b = hessian.first[a]; b < start; ++b) residual[b] -= hessian.row(a)[b] * by;
                for (Index b = stop; b < end && hessian.first[b] <= a; ++b) residual[b] -= hessian.row(b)[a] * by;
            }
        }
    }

    // With the intercept held, runs of columns that share no row are separate problems.
    template <class Body>
    void for_each_run(Body body) const {
        for (Index from = 0, end = 1; from < hessian.size(); from = end++) {
            while (end < hessian.size() && hessian.first[end] < end) ++end;
            body(from, end);
        }
    }

    void pose_newton_step() {
        for (auto* numbers : {&trial, &residual}) numbers->clear();
        free.clear();
        hessian.clear();
        Index from = 0;
        for (Index a = 0; a < m; ++a) {
            if (beta[a] == 0 || beta[a] <= term(a).lower || beta[a] >= term(a).upper) continue;
            const Index own = hessian.size();
            free.push_back(a);
            while (free[from] < band.gram.first[a]) ++from;
            hessian.add_row(from);
            for (Index b = from; b <= own; ++b) hessian.row(own)[b] = band.gram.row(a)[free[b]];
            hessian.row(own)[own] += lambda * term(a).l2;
            trial.push_back(beta[a]);
            residual.push_back(term(a).descent(lambda, beta[a], slope(a)));
        }
        lower = hessian;
        stopped.assign(free.size(), false);
        for (auto* numbers : {&step, &solved_centring}) numbers->resize(free.size());
    }

    // Moves the free coefficients to these values, if that lowers the objective.
    bool take_if_better(const std::vector<double>& values) {
        double rise = 0, shift = 0;
        for (Index a = 0; a < hessian.size(); ++a) {
            const Index j = free[a];
            const double by = step[a] = values[a] - beta[j], *row = hessian.row(a);
            const Index from = hessian.first[a];
            rise += by * (slope(j) + dot(row + from, &step[from], a - from) + band.gram.row(j)[j] * by / 2);
            rise += lambda * term(j).change([&](Index) { return beta[j]; }, [&](Index) { return values[a]; });
            shift += band.centring[j] * by;
        }
        if (!(rise < shift * shift / 2)) return false;
        for (Index a = 0; a < hessian.size(); ++a) set(free[a], values[a]);
        return true;
    }

public:
    std::vector<double> beta;

    Search(const Band& owner, const Terms& penalty, const Models& models, Index point)
        : band(owner),
          terms(penalty),
          m(terms.size()),
          lambda(models.lambdas(point)),
          tolerance(models.tolerances(point)) {
        for (Index j : band.order) {
            beta.push_back(models.anchors(j, point));
            gradient.push_back(models.gradients(j, point));
        }
    }

    void set(Index a, double value) {
        const double by = value - std::exchange(beta[a], value);
        if (by == 0) return;
        const Index from = band.gram.first[a];
        add_scaled(&gradient[from], band.gram.row(a) + from, by, a + 1 - from);
        for (Index b = a + 1; b <= band.last[a]; ++b) gradient[b] += band.gram.row(b)[a] * by;
        level += band.centring[a] * by;
    }

    // The first pass holds the intercept, and so can only descend. The others move it, and are bolder.
    void newton_step() {
        pose_newton_step();
        for_each_run([&](Index from, Index end) {
            settle_pieces(from, end);
            settle(from, end, from);
        });
        const std::vector<double> safe = trial;
        double intercept = 0;
        for (int pass = 0; pass < intercept_passes; ++pass) {
            double wanted = 0;
            for (Index a = 0; a < hessian.size(); ++a) wanted += band.centring[free[a]] * (trial[a] - beta[free[a]]);
            const double explained = dot(solved_centring.data(), solved_centring.data(), hessian.size());
            const double change = (wanted - intercept) / std::max(1 - explained, dependent_pivot);
            if (change == 0) break;
            intercept += change;
            for (Index a = 0; a < hessian.size(); ++a) residual[a] += band.centring[free[a]] * change;
            const std::vector<char> stopped_before = stopped;
            for_each_run([&](Index from, Index end) { settle(from, end, end); });
            if (stopped == stopped_before) break;  // then it was exact
        }
        if (!take_if_better(trial)) take_if_better(safe);
    }

    // Updates the coefficients that violate their conditions. Returns whether there were any.
    bool sweep() {
        Largest<double> largest;
        for (Index a = 0; a < m && terms.ridged; ++a)
            if (term(a).penalized()) largest.include(term(a).l2, beta[a]);
        bool moved = false;
        for (Index a = 0; a < m; ++a) {
            const Term& own = term(a);
            if (!(std::abs(own.descent(lambda, beta[a], slope(a))) > tolerance * own.divisor(lambda, largest)))
                continue;
            const double uncentred = band.gram.row(a)[a];
            const double curvature = std::max(uncentred - std::pow(band.centring[a], 2), dependent_pivot * uncentred);
            set(a, own.minimum(lambda, curvature, curvature * beta[a] - slope(a)));
            moved = true;
        }
        return moved;
    }
};

bool Band::suits(const StoredColumns& columns) {
    if (!length(columns.rows)) return false;
    const Index m = columns.size();
    Index cover = 0, n_rows = 0;  // a quick look, which rules out nearly all that do not
    for (Index j = 0; j < m; ++j) {
        const auto own = columns.entries(j);
        if (!own.count) continue;
        cover += own.rows[own.count - 1] - own.rows[0];
        n_rows = std::max<Index>(n_rows, own.rows[own.count - 1]);
    }
    if (cover > widest_band * n_rows) return false;
    const Spans spans = find_spans(columns);
    Index entries = 0;
    for (Index a = 0; a < m; ++a) entries += a - spans.first[a];
    return entries <= std::min(widest_band, m / columns_per_width / 2) * m;
}

Band::Band(const StoredColumns& columns, const Vector& weights, bool centred) {
    const Spans spans = find_spans(columns);
    const double per_root =
        centred ? 1 / std::sqrt(std::accumulate(&weights(0), &weights(0) + length(weights), 0.0)) : 0;
    order = spans.order;
    last.resize(order.size());
    std::vector<double> weighted(length(weights));  // one column at a time
    for (Index a = 0; a < columns.size(); ++a) {
        const auto own = columns.entries(order[a]);
        double sum = 0;
        for (Index e = 0; e < own.count; ++e) {
            weighted[own.rows[e]] = own.values[e] * columns.factor(order[a]) * weights(own.rows[e]);
            sum += weighted[own.rows[e]];
        }
        centring.push_back(sum * per_root);
        gram.add_row(spans.first[a]);
        for (Index b = spans.first[a]; b <= a; ++b) {
            const auto other = columns.entries(order[b]);
            const bool unbroken = other.count && other.rows[other.count - 1] - other.rows[0] == other.count - 1;
            double product = unbroken ? dot(other.values, &weighted[other.rows[0]], other.count) : 0;
            for (Index e = 0; e < other.count && !unbroken; ++e) product += other.values[e] * weighted[other.rows[e]];
            gram.row(a)[b] = product * columns.factor(order[b]);
            last[b] = a;
        }
        for (Index e = 0; e < own.count; ++e) weighted[own.rows[e]] = 0;
    }
}

Index Band::minimize(const Terms& terms, const Models& models, const TableOut& out, Checkpoint checkpoint) const {
    Pulse pulse(std::move(checkpoint));
    Index all_sweeps = 0;
    for (Index l = 0; l < models.n_points(); ++l) {
        Search search(*this, terms, models, l);
        const bool follows = l > 0 && l >= models.n_open;
        for (Index a = 0; a < terms.size(); ++a)
            search.set(a, follows ? out(order[a], l - 1) : models.starts(order[a], l));
        Index sweeps = 0;
        do {
            pulse();
            search.newton_step();
        } while (++sweeps < most_sweeps && search.sweep());
        all_sweeps += sweeps;
        for (Index a = 0; a < terms.size(); ++a) out(order[a], l) = search.beta[a];
    }
    return all_sweeps;
}
