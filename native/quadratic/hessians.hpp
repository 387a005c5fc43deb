// The forms of a Hessian H that block descent can use. Each keeps a `state` that is linear in the distance d moved
// from the anchor. From it, `slopes` gives entries of H d, and `energy` gives d' H d / 2.
#pragma once

#include "quadratic/groups.hpp"
#include "quadratic/penalty.hpp"

// The usual way to work on a state: in place, a coefficient at a time. `DenseColumns` has its own.
template <class H>
struct InPlace {
    const H& h;
    double* state;
    static constexpr double precision = 0;  // the share of a violation that rounding may leave

    InPlace(const H& hessian, double* numbers, const double*) : h(hessian), state(numbers) {}
    void slopes(Index first, Index count, double* out) const {
        for (Index k = 0; k < count; ++k) out[k] = h.slope(first + k, state);
    }
    void moves(Index first, Index count, const double* by) {
        for (Index k = 0; k < count; ++k)
            if (by[k] != 0) h.move(first + k, by[k], state);
    }
};

struct Explicit : Bounds {
    using Cursor = InPlace<Explicit>;
    Strided hessian;

    Explicit(Strided h, const Table& table) : hessian(h) {
        resize(length(h));
        const Terms terms(table);
        for (Index first = 0, count; first < terms.size; first += count) {
            count = terms.group_size(first);
            for (Index j = first; j < first + count; ++j)
                for (Index k = first; k < first + count; ++k) bound[j] += std::abs(h(j, k));
            rotate(first, count, [&](Index j, Index k) { return h(j, k); });
        }
    }
    Index state_size() const { return length(hessian); }
    double energy(const double* moved, const double* state) const { return dot(moved, state, state_size()) / 2; }
    double slope(Index j, const double* state) const { return state[j]; }
    void move(Index j, double by, double* state) const { add_scaled(state, &hessian(j, 0), by, state_size()); }
};

// H = X' (diag(weight) - coupling coupling') X - low_rank low_rank', where coefficient j has column `c[j]` and
// output `output[j]`. Without `places` the columns are dense.
struct Implicit : Bounds {
    using Cursor = InPlace<Implicit>;
    struct Entries {
        Index first, count, top;  // `top` is their first row if they have no gaps, and otherwise -1
    };
    std::vector<Entries> entries;
    Vector values;
    Array<const std::int32_t, 1> places;
    Indices output;
    Vector factor;
    Table weight, coupling, low_rank;
    Index n, rank;
    bool coupled, dense;

    Implicit(Vector v, Array<const std::int32_t, 1> p, Indices s, Indices c, Indices o, Vector f, Table w, Table k,
             Table u, const Table& table)
        : values(v),
          places(p),
          output(o),
          factor(f),
          weight(w),
          coupling(k),
          low_rank(u),
          n(length(w, 1)),
          rank(length(u, 1)),
          coupled(k.size() > 0),
          dense(p.size() == 0) {
        resize(length(c));
        for (Index j = 0; j < length(c); ++j) {
            const Index first = s(c(j)), count = s(c(j) + 1) - first;
            const Index top = dense || !count ? 0 : p(first + count - 1) - p(first) == count - 1 ? p(first) : -1;
            entries.push_back({first, count, top});
        }
        const Terms terms(table);
        std::vector<double> row_sums, moved;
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
            row_sums.resize(weight.size()), moved.resize(state_size());
            const auto entry = [&](Index j, Index k) {
                if (k == j) std::fill(moved.begin(), moved.end(), 0.0), move(j, 1, moved.data());
                return slope(k, moved.data());
            };
            if (dense && rotate(first, count, entry)) continue;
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
        const Index first = entries[j].first, count = entries[j].count, top = entries[j].top;
        const double* x = values.data() + first;
        if (top >= 0) {
#pragma omp simd
            for (Index i = 0; i < count; ++i) body(top + i, x[i]);
        } else {
            const std::int32_t* place = places.data() + first;
            Index e = 0, ahead[4];
            for (; e + 4 <= count; e += 4) {
                UNROLLED for (int k = 0; k < 4; ++k) ahead[k] = place[e + k];
                UNROLLED for (int k = 0; k < 4; ++k) body(ahead[k], x[e + k]);
            }
            for (; e < count; ++e) body(place[e], x[e]);
        }
    }

    // The state is: weight * X delta for each output; low_rank' delta; and, if coupled, the sum of coupling * X delta.
    Index state_size() const { return weight.size() + rank + (coupled ? n : 0); }

    double energy(const double*, const double* state) const {
        const Index size = weight.size();
        const double* w = weight.data();
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (Index i = 0; i < size; ++i) sum += state[i] * state[i] / (w[i] > 0 ? w[i] : 1);
        return (sum - dot(state + size, state + size, state_size() - size)) / 2;
    }

    double slope(Index j, const double* state) const {
        const double *own = state + output(j) * n, *shared = state + weight.size() + rank;
        const Index first = entries[j].first, count = entries[j].count, top = entries[j].top;
        const double *x = values.data() + first, *c = coupled ? &coupling(output(j), 0) : nullptr;
        double sum = 0;
        if (top >= 0) {
            sum = dot(x, own + top, count);
            if (coupled) {
#pragma omp simd reduction(+ : sum)
                for (Index i = 0; i < count; ++i) sum -= x[i] * c[top + i] * shared[top + i];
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
