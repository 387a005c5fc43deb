// The penalized quadratic by block coordinate descent with Anderson extrapolation. The Hessian H is either a matrix,
// or implicit in the design's columns. Either keeps a `state` that is linear in the distance moved from the anchor.
#include "groups.hpp"
#include "penalty.hpp"

namespace {

struct Explicit : Bounds {
    Strided hessian;

    Explicit(Strided h, const Table& table) : Bounds(length(h)), hessian(h) {
        const Terms terms(table);
        for (Index first = 0, count; first < terms.size; first += count) {
            count = terms.group_size(first);
            for (Index j = first; j < first + count; ++j)
                for (Index k = first; k < first + count; ++k) bound[j] += std::abs(h(j, k));
            rotate(first, count, [&](Index j, Index k) { return h(j, k); });
        }
    }
    Index state_size() const { return length(hessian); }
    double slope(Index j, const double* state) const { return state[j]; }
    void move(Index j, double by, double* state) const { add_scaled(state, &hessian(j, 0), by, state_size()); }
};

// H = X' (diag(weight) - coupling coupling') X - low_rank low_rank', where coefficient j has column `column[j]` and
// output `output[j]`. Without `places` the columns are dense.
struct Implicit : Bounds {
    Vector values;
    Array<const std::int32_t, 1> places;
    Indices starts, column, output;
    Vector factor;
    Table weight, coupling, low_rank;
    Index n, rank;
    bool coupled;

    Implicit(Vector v, Array<const std::int32_t, 1> p, Indices s, Indices c, Indices o, Vector f, Table w, Table k,
             Table u, const Table& table)
        : Bounds(length(c)),
          values(v),
          places(p),
          starts(s),
          column(c),
          output(o),
          factor(f),
          weight(w),
          coupling(k),
          low_rank(u),
          n(length(w, 1)),
          rank(length(u, 1)),
          coupled(k.size() > 0) {
        const Terms terms(table);
        std::vector<double> row_sums(weight.size()), moved(state_size());
        for (Index first = 0, count; first < terms.size; first += count) {
            count = terms.group_size(first);
            const auto each = [&](auto body) {
                for (Index j = first; j < first + count; ++j)
                    for_each_entry(j, [&](Index i, double x) { body(j, output(j) * n + i, std::abs(x * factor(j))); });
            };
            if (count == 1) {
                each([&](Index j, Index at, double x) { bound[j] += x * x * own_weight(at); });
                bound[first] = std::max(bound[first] - dot(&u(first, 0), &u(first, 0), rank), 1e-10 * bound[first]);
                continue;
            }
            const auto entry = [&](Index j, Index k) {
                if (k == j) std::fill(moved.begin(), moved.end(), 0.0), move(j, 1, moved.data());
                return slope(k, moved.data());
            };
            if (places.size() == 0 && rotate(first, count, entry)) continue;
            // Gershgorin's bound, which is exact for a factor's indicators.
            each([&](Index, Index at, double x) { row_sums[at] += x; });
            each([&](Index j, Index at, double x) {
                bound[j] += x * row_sums[at] * std::min(w.data()[at], 2 * own_weight(at));
            });
            each([&](Index, Index at, double) { row_sums[at] = 0; });
        }
    }

    double own_weight(Index at) const {
        return weight.data()[at] - (coupled ? coupling.data()[at] * coupling.data()[at] : 0);
    }

    template <class Body>
    void for_each_entry(Index j, Body body) const {
        const Index first = starts(column(j)), count = starts(column(j) + 1) - first;
        const double* x = values.data() + first;
        if (places.size() == 0) {
#pragma omp simd
            for (Index i = 0; i < count; ++i) body(i, x[i]);
        } else {
            const std::int32_t* place = places.data() + first;
            for (Index e = 0; e < count; ++e) body(place[e], x[e]);
        }
    }

    // The state is: weight * X delta for each output; low_rank' delta; and, if coupled, the sum of coupling * X delta.
    Index state_size() const { return weight.size() + rank + (coupled ? n : 0); }

    double slope(Index j, const double* state) const {
        const double *own = state + output(j) * n, *shared = state + weight.size() + rank;
        const Index first = starts(column(j)), count = starts(column(j) + 1) - first;
        const double *x = values.data() + first, *c = coupled ? &coupling(output(j), 0) : nullptr;
        double sum = 0;
        if (places.size() == 0) {
            sum = dot(x, own, n);
            if (coupled) {
#pragma omp simd reduction(+ : sum)
                for (Index i = 0; i < n; ++i) sum -= x[i] * c[i] * shared[i];
            }
        } else {
            const std::int32_t* place = places.data() + first;
            double sums[4] = {};
            Index e = 0;
            for (; e + 4 <= count; e += 4)
                for (int k = 0; k < 4; ++k) sums[k] += x[e + k] * own[place[e + k]];
            for (; e < count; ++e) sum += x[e] * own[place[e]];
            sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
            if (coupled)
                for (e = 0; e < count; ++e) sum -= x[e] * c[place[e]] * shared[place[e]];
        }
        sum *= factor(j);
        for (Index r = 0; r < rank; ++r) sum -= low_rank(j, r) * state[weight.size() + r];
        return sum;
    }

    void move(Index j, double by, double* state) const {
        const auto add = [&, scaled = by * factor(j)](double* to, const double* w) {
            for_each_entry(j, [=](Index i, double x) { to[i] += scaled * x * w[i]; });
        };
        add(state + output(j) * n, &weight(output(j), 0));
        if (coupled) add(state + weight.size() + rank, &coupling(output(j), 0));
        for (Index r = 0; r < rank; ++r) state[weight.size() + r] += by * low_rank(j, r);
    }
};

struct Problem {
    Terms terms;
    double lambda, tolerance;
    const double *anchor, *gradient;
    double* beta;
    std::vector<double> state, slopes, turned;
};

// Returns the worst violation met at the groups that start at `firsts`, as a share of the tolerance.
template <class H>
double sweep_with(const H& h, Problem& p, const std::vector<Index>& firsts, bool update) {
    const double largest = p.terms.largest(p.beta);
    double worst = 0, *z = p.slopes.data(), *state = p.state.data();
    for (Index j : firsts) {
        const Term& term = p.terms[j];
        const Index count = p.terms.group_size(j);
        double* beta = p.beta + j;
        for (Index k = 0; k < count; ++k) z[k] = p.gradient[j + k] + h.slope(j + k, state);
        const double descent =
            count == 1 ? std::abs(term.descent(p.lambda, *beta, *z)) : term.group_descent(p.lambda, beta, z, count, 1);
        const double share = descent / (p.tolerance * term.divisor(p.lambda, largest));
        if (!(share > 0.05)) continue;
        worst = std::max(worst, share);
        if (!update) continue;
        const double kink = p.lambda * term.l1, ridge = p.lambda * term.l2;
        const double* axes = count > 1 && !h.axes[j].empty() ? h.axes[j].data() : nullptr;
        double* pull = axes ? p.turned.data() : z;
        for (Index k = 0; k < count; ++k)
            pull[k] = axes ? h.bound[j + k] * dot(axes + k * count, beta, count) - dot(axes + k * count, z, count)
                           : h.bound[j + k] * beta[k] - z[k];
        if (count > 1)
            shrink_group(pull, &h.bound[j], count, kink, ridge);
        else if (std::abs(*z) <= kink || !(h.bound[j] + ridge > 0))
            *z = 0;
        else
            *z = std::clamp((*z - std::copysign(kink, *z)) / (h.bound[j] + ridge), term.lower, term.upper);
        if (axes) std::fill_n(z, count, 0.0);
        for (Index k = 0; k < count && axes; ++k) add_scaled(z, axes + k * count, pull[k], count);
        for (Index k = 0; k < count; ++k)
            if (z[k] != beta[k]) h.move(j + k, z[k] - beta[k], state), beta[k] = z[k];
    }
    return worst;
}

template <class H>
void move_with(const H& h, const double* from, const double* to, Index m, double* state) {
    for (Index j = 0; j < m; ++j)
        if (to[j] != from[j]) h.move(j, to[j] - from[j], state);
}

// The smooth part's rise from the present point to `trial`, exact because its gradient is linear in the state.
template <class H>
double rise_with(const H& h, const Problem& p, const double* trial, const double* midpoint_state) {
    double sum = 0;
    for (Index j = 0; j < p.terms.size; ++j)
        if (trial[j] != p.beta[j]) sum += (trial[j] - p.beta[j]) * (p.gradient[j] + h.slope(j, midpoint_state));
    return sum;
}

#define DISPATCH_FOR(H)                                                                      \
    DISPATCHED double sweep(const H& h, Problem& p, const std::vector<Index>& f, bool u) {   \
        return sweep_with(h, p, f, u);                                                       \
    }                                                                                        \
    DISPATCHED void move(const H& h, const double* a, const double* b, Index m, double* s) { \
        move_with(h, a, b, m, s);                                                            \
    }                                                                                        \
    DISPATCHED double rise(const H& h, const Problem& p, const double* t, const double* s) { \
        return rise_with(h, p, t, s);                                                        \
    }
DISPATCH_FOR(Explicit)
DISPATCH_FOR(Implicit)

constexpr int depth = 5;

// Moves to the mix of the last iterates whose mixed step is shortest, if that lowers the objective.
template <class H>
void extrapolate(const H& h, Problem& p, const std::vector<double>& history) {
    const Index m = p.terms.size;
    std::vector<double> steps(depth * m), trial(m), change(p.state.size());
    for (Index e = 0; e < depth * m; ++e) steps[e] = history[e + m] - history[e];
    double gram[depth][depth], mix[depth], total = 0;
    for (int a = 0; a < depth; ++a) {
        for (int b = 0; b < depth; ++b) gram[a][b] = dot(&steps[a * m], &steps[b * m], m);
        gram[a][a] *= 1 + 1e-10, mix[a] = 1;
    }
    for (int a = 0; a < depth; ++a)  // Gauss-Jordan needs no pivoting on a positive definite matrix
        for (int b = 0; b < depth; ++b) {
            if (b == a) continue;
            const double ratio = gram[b][a] / gram[a][a];
            add_scaled(gram[b], gram[a], -ratio, depth), mix[b] -= ratio * mix[a];
        }
    for (int a = 0; a < depth; ++a) total += mix[a] /= gram[a][a];
    for (int a = 0; a < depth; ++a) add_scaled(trial.data(), &history[(a + 1) * m], mix[a] / total, m);
    if (!std::isfinite(dot(trial.data(), trial.data(), m))) return;
    for (Index j = 0; j < m; ++j) {
        const bool crossed = p.terms[j].l1 > 0 && trial[j] * p.beta[j] < 0 && p.terms.group_size(j) == 1;
        trial[j] = p.beta[j] == 0 || crossed ? 0 : std::clamp(trial[j], p.terms[j].lower, p.terms[j].upper);
    }
    move(h, p.beta, trial.data(), m, change.data());
    const Index size = change.size();
    add_scaled(p.state.data(), change.data(), 0.5, size);
    const double penalty_rise = p.lambda * (p.terms.value(trial.data()) - p.terms.value(p.beta));
    const bool better = rise(h, p, trial.data(), p.state.data()) + penalty_rise < 0;
    add_scaled(p.state.data(), change.data(), better ? 0.5 : -0.5, size);
    if (better) std::copy(trial.begin(), trial.end(), p.beta);
}

// Improves `beta` in place on the model whose gradient at `anchor` is given. Returns the sweeps used, which is
// `most_sweeps` if the tolerance was not reached.
template <class H>
Index descend(const H& h, const Table& table, double lambda, double tolerance, const Vector& anchor,
              const Vector& gradient, const VectorOut& beta, Index most_sweeps, nb::handle checkpoint) {
    Pulse pulse(checkpoint);
    const Index m = length(table);
    Problem p{Terms(table),
              lambda,
              tolerance,
              anchor.data(),
              gradient.data(),
              beta.data(),
              std::vector<double>(h.state_size()),
              std::vector<double>(m),
              std::vector<double>(m)};
    move(h, p.anchor, p.beta, m, p.state.data());
    std::vector<Index> all, active;
    for (Index j = 0; j < m; j += p.terms.group_size(j)) all.push_back(j);
    std::vector<double> history;
    bool whole = true;
    for (Index sweeps = 1; sweeps < most_sweeps; ++sweeps) {
        pulse();
        const double worst = sweep(h, p, whole ? all : active, true);
        // Later updates of a sweep disturb earlier ones, so only a sweep that changes nothing can confirm.
        if (whole && worst <= 1.5 && sweep(h, p, all, false) <= 1) return sweeps;
        if (whole) {
            active.clear();
            for (Index j : all)
                if (std::any_of(p.beta + j, p.beta + j + p.terms.group_size(j), [](double b) { return b != 0; }))
                    active.push_back(j);
        }
        history.insert(history.end(), p.beta, p.beta + m);
        whole = worst <= 3 || static_cast<Index>(history.size()) > depth * m;
        if (static_cast<Index>(history.size()) > depth * m) extrapolate(h, p, history), history.clear();
    }
    return most_sweeps;
}

template <class H, class... Arguments>
void bind(nb::module_& m, const char* name) {
    nb::class_<H>(m, name)
        .def(nb::init<Arguments...>())
        .def("descend", descend<H>, "table"_a, "lam"_a, "tolerance"_a, "anchor"_a, "gradient"_a, "beta"_a.noconvert(),
             "most_sweeps"_a, "checkpoint"_a, WithoutGil());
}

}  // namespace

void bind_descent(nb::module_& m) {
    bind<Explicit, Strided, const Table&>(m, "ExplicitDescent");
    bind<Implicit, Vector, Array<const std::int32_t, 1>, Indices, Indices, Indices, Vector, Table, Table, Table,
         const Table&>(m, "ImplicitDescent");
}
