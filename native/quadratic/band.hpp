// Newton's step for sparse columns that each overlap only a few others, as in a convolution. Such neighbours are so
// alike that descent crawls, but in the order of their first rows their Hessian has a thin band, and a cheap factor.
#pragma once

#include <numeric>

#include "quadratic/hessians.hpp"

class Band {
    const Implicit& h;
    std::vector<Index> top, bottom, order;  // each column's first and last row, and the columns by `top`
    // The free coefficients. Row a of their Hessian holds entries first[a] to a, and entry (a, b) is at base[a] + b.
    std::vector<Index> free, first, base;
    std::vector<double> gram, lower, spread, residual, centring, step, shift;
    std::vector<char> stopped;

    // Factors row a of the run that starts at `from`. One that is stopped, or depends on the others, does not move.
    void factor_row(Index from, Index a) {
        double *row = lower.data() + base[a], pivot = gram[base[a] + a], u = centring[a];
        for (Index left = std::max(first[a], from), b = left; b < a; ++b) {
            const double* above = lower.data() + base[b];
            double entry = stopped[a] ? 0 : gram[base[a] + b];
            for (Index c = left; c < b && above[b] != 0 && !stopped[a]; ++c) entry -= row[c] * above[c];
            row[b] = entry *= above[b];
            pivot -= entry * entry, u -= entry * shift[b];
        }
        row[a] = !stopped[a] && pivot > 1e-11 * gram[base[a] + a] ? 1 / std::sqrt(pivot) : 0;  // kept inverted
        shift[a] = u * row[a];
    }

    // Solves the run [from, end) for `step`, factoring anew from row `changed` on. Returns u' G^-1 u for the
    // centring's vector u.
    double solve(Index from, Index end, Index changed) {
        for (Index a = from; a < end; ++a) {
            if (a >= changed) factor_row(from, a);
            const double* row = lower.data() + base[a];
            double x = residual[a];
            for (Index b = std::max(first[a], from); b < a && row[a] != 0; ++b) x -= row[b] * step[b];
            step[a] = x * row[a];
        }
        for (Index a = end - 1; a >= from; --a) {
            const double *row = lower.data() + base[a], x = step[a] *= row[a];
            for (Index b = std::max(first[a], from); b < a && x != 0; ++b) step[b] -= row[b] * x;
        }
        return dot(&shift[from], &shift[from], end - from);
    }

    // Steps these rows towards their minimum, stopping each at zero or a limit as it gets there. Returns as `solve`.
    double settle(const Terms& terms, Index from, Index end, Index changed, double* beta) {
        for (int tries = 0;; ++tries) {
            const double overlap = solve(from, end, changed);
            if (tries == 50) return overlap;
            double reach = 1, at = 0;
            Index blocker = -1;
            for (Index a = from; a < end; ++a) {
                const Term& term = terms[free[a]];
                const double b = beta[free[a]], stop = term.l1 > 0 && b * step[a] < 0 ? 0
                                                       : step[a] > 0                  ? term.upper
                                                                                      : term.lower;
                if (step[a] != 0 && (stop - b) / step[a] < reach) reach = (stop - b) / step[a], blocker = a, at = stop;
            }
            for (Index a = from; a < end; ++a) beta[free[a]] += reach * step[a], residual[a] *= 1 - reach;
            if (blocker < 0) return overlap;
            beta[free[blocker]] = at, stopped[blocker] = true, changed = blocker;
        }
    }

    // Each stop costs a solve of the whole run, so most are first found in short pieces of it, with the rest held.
    void settle_pieces(const Terms& terms, Index from, Index end, double* beta) {
        const Index piece = 96;
        for (Index start = from; end - from > 2 * piece && start < end; start += piece / 2) {
            const Index stop = std::min(start + piece, end);
            double moved[piece];
            for (Index a = start; a < stop; ++a) moved[a - start] = -beta[free[a]];
            settle(terms, start, stop, start, beta);
            for (Index a = start; a < stop; ++a) {
                const double by = moved[a - start] + beta[free[a]];
                for (Index b = first[a]; b < start; ++b) residual[b] -= gram[base[a] + b] * by;
                for (Index b = stop; b < end && first[b] <= a; ++b) residual[b] -= gram[base[b] + a] * by;
            }
        }
    }

    // Returns false if the band is too wide to be worth it.
    bool form(const Terms& terms, double lambda, const double* beta) {
        free.clear(), first.clear(), base.clear();
        Index entries = 0, from = 0;
        for (Index j : order) {
            if (beta[j] == 0 || beta[j] <= terms[j].lower || beta[j] >= terms[j].upper) continue;
            const Index a = free.size();
            while (from < a && bottom[free[from]] < top[j]) ++from;
            free.push_back(j), first.push_back(from), base.push_back(entries - from), entries += a + 1 - from;
        }
        if (entries > 64 * static_cast<Index>(free.size())) return false;
        gram.resize(entries), lower.resize(entries);
        for (size_t a = 0; a < free.size(); ++a) {
            h.for_each_entry(free[a],
                             [&, f = h.factor(free[a])](Index i, double x) { spread[i] = x * f * h.weight(0, i); });
            for (size_t b = first[a]; b <= a; ++b) gram[base[a] + b] = h.slope(free[b], spread.data());
            h.for_each_entry(free[a], [&](Index i, double) { spread[i] = 0; });
            gram[base[a] + a] += lambda * terms[free[a]].l2;
        }
        return true;
    }

public:
    Band(const Implicit& hessian, const Terms& terms) : h(hessian) {
        if (h.dense || length(h.weight) > 1) return;
        double cover = 0;
        for (Index j = 0; j < terms.size; ++j) {
            const Index start = h.entries[j].first, end = start + h.entries[j].count;
            if (terms.group_size(j) > 1) return;
            top.push_back(end > start ? h.places(start) : 0), bottom.push_back(end > start ? h.places(end - 1) : 0);
            cover += bottom[j] - top[j];
        }
        if (cover > std::min(500.0, terms.size / 4.0) * h.n) return;
        order.resize(terms.size), spread.resize(h.state_size());
        std::iota(order.begin(), order.end(), 0);
        std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return top[a] < top[b]; });
    }

    bool exists() const { return !order.empty(); }

    // Calls accept(trial) with a bold step from `beta`, and failing that a safe one. Returns whether it took either.
    template <class Accept>
    bool improve(const Terms& terms, double lambda, const double* beta, const double* gradient, const double* state,
                 Accept accept) {
        if (!form(terms, lambda, beta)) return false;
        const Index size = free.size();
        stopped.assign(size, false);
        for (auto* numbers : {&residual, &centring, &step, &shift}) numbers->resize(size);
        for (Index a = 0; a < size; ++a) {
            const Index j = free[a];
            residual[a] = terms[j].descent(lambda, beta[j], gradient[j] + h.slope(j, state));
            centring[a] = h.rank ? h.low_rank(j, 0) : 0;
        }
        // With the intercept held, runs of columns that share no row are separate problems. The first pass can only
        // descend. The others move the intercept by Newton's method.
        std::vector<double> trial(beta, beta + terms.size), safe;
        double intercept = 0;
        for (int pass = 0; pass < (h.rank ? 3 : 1); ++pass) {
            double overlap = 0, wanted = 0;
            const auto stops = std::count(stopped.begin(), stopped.end(), true);
            for (Index from = 0, end = 1; from < size; from = end++) {
                while (end < size && first[end] < end) ++end;
                if (!pass) settle_pieces(terms, from, end, trial.data());
                overlap += settle(terms, from, end, pass ? end : from, trial.data());
            }
            if (!pass) safe = trial;
            if (pass && std::count(stopped.begin(), stopped.end(), true) == stops) break;  // then it was exact
            for (Index a = 0; a < size; ++a) wanted += centring[a] * (trial[free[a]] - beta[free[a]]);
            const double change = (wanted - intercept) / std::max(1 - overlap, 1e-9);
            add_scaled(residual.data(), centring.data(), change, size), intercept += change;
        }
        return accept(trial) || accept(safe);
    }
};

struct MaybeBanded : Implicit {
    mutable Band band;  // only its scratch space changes

    MaybeBanded(Vector v, Array<const std::int32_t, 1> p, Indices s, Indices c, Indices o, Vector f, Table w, Table k,
                Table u, const Table& table)
        : Implicit(v, p, s, c, o, f, w, k, u, table), band(*this, Terms(table)) {}
    MaybeBanded(const MaybeBanded&) = delete;
};
