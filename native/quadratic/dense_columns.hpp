// A Hessian A' A for block descent, as in hessians.hpp, whose dense columns can be added to. Reading them is a sweep's
// whole cost, so they are kept in single precision. It is still a Gram matrix, of columns within 1e-7 of the true ones.
#pragma once

#include "quadratic/groups.hpp"
#include "quadratic/penalty.hpp"

inline FloatPack floats_at(const float* from) { return at(FloatPack{}, from); }

struct DenseColumns : Bounds {
    class Cursor;
    static constexpr Index lanes = float_lanes;
    Index n = 0;  // padded to whole vectors
    std::vector<std::vector<float>> values;
    std::vector<double> factor;

    void extend(const Table& columns, const Table& table) {
        const Terms terms(table);
        const Index old = factor.size(), rows = length(columns, 1);
        n = (rows + 2 * lanes - 1) / (2 * lanes) * 2 * lanes, resize(old + terms.size);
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
};

// Works in single precision, and adds its moves to the state when it ends, so that rounding cannot build up.
class DenseColumns::Cursor {
    const DenseColumns& h;
    double *state, unit = 0;
    std::vector<float> start, moved;

    template <class Body>
    void in_batches(Index first, Index count, Body body) const {
        for (Index k = 0; k < count; k += 6)
            with_count<6>(count - k, [&](auto size) {
                const float* x[size.value];
                UNROLLED for (int c = 0; c < size.value; ++c) x[c] = h.values[first + k + c].data();
                body(x, k, size);
            });
    }

public:
    static constexpr double precision = 1e-5;

    // The anchor's gradient gives the scale that keeps the state within a float's range.
    Cursor(const DenseColumns& hessian, double* numbers, const double* gradient)
        : h(hessian), state(numbers), start(h.n), moved(h.n) {
        for (size_t j = 0; j < h.factor.size(); ++j)
            if (std::abs(gradient[j]) > unit * h.factor[j] && h.factor[j] > 0)
                unit = std::abs(gradient[j]) / h.factor[j];
        unit = unit > 0 ? unit : 1;
        for (Index i = 0; i < h.n; ++i) start[i] = static_cast<float>(state[i] * (1 / unit));
    }
    ~Cursor() {
        for (Index i = 0; i < h.n; ++i) state[i] += moved[i] * unit;
    }

    void slopes(Index first, Index count, double* out) const {
        in_batches(first, count,
                   [&, n = h.n, a = start.data(), b = moved.data()](const float* const* x, Index k, auto size) {
                       FloatPack sums[size.value][2] = {};
                       for (Index i = 0; i < n; i += 2 * lanes) UNROLLED for (int half = 0; half < 2; ++half) {
                               const FloatPack now = floats_at(a + i + half * lanes) + floats_at(b + i + half * lanes);
                               UNROLLED for (int c = 0; c < size.value; ++c) sums[c][half] =
                                   sums[c][half] + floats_at(x[c] + i + half * lanes) * now;
                           }
                       UNROLLED for (int c = 0; c < size.value; ++c) {
                           out[k + c] = total(sums[c][0] + sums[c][1]) * h.factor[first + k + c] * unit;
                       }
                   });
    }

    void moves(Index first, Index count, const double* by) {
        in_batches(first, count, [&, n = h.n, to = moved.data()](const float* const* x, Index k, auto size) {
            float times[size.value];
            UNROLLED for (int c = 0; c < size.value; ++c) times[c] =
                static_cast<float>(by[k + c] * h.factor[first + k + c] / unit);
            // The columns that come next are fetched meanwhile: these are in cache, and the bus would be idle.
            const float* next[size.value];
            UNROLLED for (int c = 0; c < size.value; ++c) next[c] =
                h.values[std::min<size_t>(first + count + k + c, h.values.size() - 1)].data();
            for (Index i = 0; i < n; i += lanes) {
                FloatPack sum{};
                UNROLLED for (int c = 0; c < size.value; ++c) {
                    prefetch(next[c] + i);
                    sum = multiply_add(floats_at(x[c] + i), times[c], sum);
                }
                write(to + i, floats_at(to + i) + sum);
            }
        });
    }
};
