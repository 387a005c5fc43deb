// The forms of a Hessian H that block descent can use. Each keeps a `state` that is linear in the distance d moved
// from the anchor. From it, `slopes` gives entries of H d, and `energy` gives d' H d / 2.
#pragma once

#include "groups.hpp"
#include "penalty.hpp"

// For the forms that gain nothing from taking a group's coefficients together.
template <class H>
struct OneByOne : Bounds {
    void slopes(Index first, Index count, const double* state, double* out) const {
        for (Index k = 0; k < count; ++k) out[k] = static_cast<const H*>(this)->slope(first + k, state);
    }
    void moves(Index first, Index count, const double* by, double* state) const {
        for (Index k = 0; k < count; ++k)
            if (by[k] != 0) static_cast<const H*>(this)->move(first + k, by[k], state);
    }
};

struct Explicit : OneByOne<Explicit> {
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

// H = X' (diag(weight) - coupling coupling') X - low_rank low_rank', where coefficient j has column `column[j]` and
// output `output[j]`. Without `places` the columns are dense.
struct Implicit : OneByOne<Implicit> {
    Vector values;
    Array<const std::int32_t, 1> places;
    Indices starts, column, output;
    Vector factor;
    Table weight, coupling, low_rank;
    Index n, rank;
    bool coupled, dense;

    Implicit(Vector v, Array<const std::int32_t, 1> p, Indices s, Indices c, Indices o, Vector f, Table w, Table k,
             Table u, const Table& table)
        : values(v),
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
          coupled(k.size() > 0), dense(p.size() == 0) {
        resize(length(c));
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

    // The first row of these stored entries, if they have no gaps; otherwise -1.
    Index unbroken_from(Index first, Index count) const {
        if (dense || count == 0) return 0;
        const std::int32_t* place = places.data() + first;
        return place[count - 1] - *place == count - 1 ? *place : -1;
    }

    template <class Body>
    void for_each_entry(Index j, Body body) const {
        const Index first = starts(column(j)), count = starts(column(j) + 1) - first;
        const double* x = values.data() + first;
        if (const Index top = unbroken_from(first, count); top >= 0) {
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
        const Index first = starts(column(j)), count = starts(column(j) + 1) - first;
        const double *x = values.data() + first, *c = coupled ? &coupling(output(j), 0) : nullptr;
        double sum = 0;
        if (const Index top = unbroken_from(first, count); top >= 0) {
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

// H = A' A for dense columns, which can be added to. Reading them is a sweep's whole cost, so they are kept in single
// precision. That H is still a Gram matrix, of columns within 1e-7 of the true ones.
struct DenseColumns : Bounds {
    static constexpr int together = 6;
    Index n = 0;  // padded to whole vectors
    std::vector<std::vector<float>> values;
    std::vector<double> factor;

    void extend(const Table& columns, const Table& table) {
        const Terms terms(table);
        const Index old = factor.size(), rows = length(columns, 1);
        n = (rows + 7) / 8 * 8, resize(old + terms.size);
        for (Index j = 0; j < terms.size; ++j) {
            const double *x = &columns(j, 0), size = std::sqrt(bound[old + j] = dot(x, x, rows));
            const double inverse = size > 0 ? 1 / size : 0;
            float* to = values.emplace_back(n).data();
            for (Index i = 0; i < rows; ++i) to[i] = static_cast<float>(x[i] * inverse);
            factor.push_back(size);
        }
        for (Index first = 0, count; first < terms.size; first += count) {
            count = terms.group_size(first);
            const auto entry = [&](Index j, Index k) { return dot(&columns(j - old, 0), &columns(k - old, 0), rows); };
            if (count == 1 || rotate(old + first, count, entry)) continue;
            for (Index j = old + first; j < old + first + count; ++j)
                for (Index k = old + first; k < j; ++k) {
                    const double off = std::abs(entry(j, k));  // Gershgorin's bound
                    bound[j] += off, bound[k] += off;
                }
        }
    }

    Index state_size() const { return n; }
    double energy(const double*, const double* state) const { return dot(state, state, n) / 2; }

    template <class Body>
    void in_batches(Index first, Index count, Body body) const {
        for (Index k = 0; k < count; k += together)
            with_count<together>(count - k, [&](auto size) {
                const float* x[size.value];
                UNROLLED for (int c = 0; c < size.value; ++c) x[c] = values[first + k + c].data();
                body(x, k, size);
            });
    }

    void slopes(Index first, Index count, const double* state, double* out) const {
        in_batches(first, count, [&, rows = n](const float* const* x, Index k, auto size) {
            Pack sums[size.value][2] = {};
            for (Index i = 0; i < rows; i += 8)
                UNROLLED for (int h = 0; h < 2; ++h)
                    UNROLLED for (int c = 0; c < size.value; ++c) sums[c][h] += widen(x[c] + i + 4 * h) * at(Pack{}, state + i + 4 * h);
            UNROLLED for (int c = 0; c < size.value; ++c) out[k + c] = total(sums[c][0] + sums[c][1]) * factor[first + k + c];
        });
    }

    void moves(Index first, Index count, const double* by, double* state) const {
        in_batches(first, count, [&, rows = n](const float* const* x, Index k, auto size) {
            double times[size.value];
            UNROLLED for (int c = 0; c < size.value; ++c) times[c] = by[k + c] * factor[first + k + c];
            for (Index i = 0; i < rows; i += 4) {
                Pack sum = at(Pack{}, state + i);
                UNROLLED for (int c = 0; c < size.value; ++c) sum += widen(x[c] + i) * times[c];
                write(state + i, sum);
            }
        });
    }
};
