// One number for each of eight points of the path. Descent solves that many models at once, so that each entry of X
// that it fetches serves all of them, and its arithmetic on single coefficients still fills the registers.
#pragma once

#include "simd/loops.hpp"

constexpr int batch_size = 8;

template <class T>
struct alignas(batch_size * sizeof(T)) BatchOf {
    static constexpr int part_lanes = std::min<int>(batch_size, register_bytes / sizeof(T));
    static constexpr int n_parts = batch_size / part_lanes;
    using Part = Simd<T, part_lanes>;
    Part parts[n_parts];

    BatchOf() = default;
    INLINED BatchOf(T x) { UNROLLED for (int k = 0; k < n_parts; ++k) parts[k] = x; }

    template <class From>
    static INLINED BatchOf load(const From* from) {
        return each([&](int k) { return at(Part{}, from + k * part_lanes); });
    }
    INLINED std::array<T, batch_size> points() const {
        std::array<T, batch_size> all;
        UNROLLED for (int k = 0; k < n_parts; ++k) write(all.data() + k * part_lanes, parts[k]);
        return all;
    }
    template <class Body>
    static INLINED BatchOf each(Body body) {
        BatchOf x;
        UNROLLED for (int k = 0; k < n_parts; ++k) x.parts[k] = body(k);
        return x;
    }

#define PART_BY_PART(signature, formula)             \
    friend INLINED BatchOf signature {               \
        return each([&](int k) { return formula; }); \
    }
    using In = const BatchOf&;
    PART_BY_PART(operator+(In x, In y), x.parts[k] + y.parts[k])
    PART_BY_PART(operator-(In x, In y), x.parts[k] - y.parts[k])
    PART_BY_PART(operator*(In x, In y), x.parts[k] * y.parts[k])
    PART_BY_PART(operator/(In x, In y), x.parts[k] / y.parts[k])
    PART_BY_PART(operator-(In x), -x.parts[k])
    PART_BY_PART(multiply_add(In x, In y, In z), multiply_add(x.parts[k], y.parts[k], z.parts[k]))
    PART_BY_PART(lesser(In x, In y), lesser(x.parts[k], y.parts[k]))
    PART_BY_PART(greater(In x, In y), greater(x.parts[k], y.parts[k]))
    PART_BY_PART(size_of(In x), size_of(x.parts[k]))
    PART_BY_PART(root_of(In x), root_of(x.parts[k]))
    PART_BY_PART(if_less(In x, In y, In yes, In no), if_less(x.parts[k], y.parts[k], yes.parts[k], no.parts[k]))
#undef PART_BY_PART

    friend INLINED void operator+=(BatchOf& x, In y) { x = x + y; }
    friend INLINED void operator-=(BatchOf& x, In y) { x = x - y; }
    friend INLINED T total(In x) {
        Part sum = x.parts[0];
        UNROLLED for (int k = 1; k < n_parts; ++k) sum += x.parts[k];
        return total(sum);
    }
};

using Batch = BatchOf<double>;
using FloatBatch = BatchOf<float>;

INLINED Batch widened(const FloatBatch& x) { return Batch::load(x.points().data()); }

INLINED FloatBatch narrowed(const Batch& x) {
    const auto wide = x.points();
    float narrow[batch_size];
    for (int l = 0; l < batch_size; ++l) narrow[l] = static_cast<float>(wide[l]);
    return FloatBatch::load(narrow);
}

// The batch whose point l has value(l).
template <class Value>
INLINED Batch batch_of(Value value) {
    double values[batch_size];
    for (int l = 0; l < batch_size; ++l) values[l] = value(l);
    return Batch::load(values);
}

INLINED bool any_less(const Batch& x, const Batch& y) { return total(if_less(x, y, Batch(1), Batch{})) > 0; }

INLINED double largest_of(const Batch& x) {
    const auto all = x.points();
    return *std::max_element(all.begin(), all.end());
}

// 1 at this point, and 0 at the others.
INLINED Batch only_point(int point) {
    static constexpr double window[2 * batch_size] = {0, 0, 0, 0, 0, 0, 0, 0, 1};
    return Batch::load(window + batch_size - point);
}
