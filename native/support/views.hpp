// Views of arrays, which is all that a kernel knows of Python. Kernels trust their callers for shapes.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <type_traits>

using Index = std::int64_t;

enum class Layout { packed, strided };  // `packed` is C's order, without gaps

// A copy of a view keeps the array alive, so an object may store one. Indexing is unchecked.
template <class T, int N, Layout L = Layout::packed>
struct Array {
    T* first = nullptr;
    std::array<Index, N> shape{}, strides{};  // strides count entries
    std::shared_ptr<void> owner;

    // To a view that promises less: it is const, or strided.
    template <class U, Layout M,
              class = std::enable_if_t<std::is_convertible_v<T*, U*> && (M == L || M == Layout::strided)>>
    operator Array<U, N, M>() const {
        return {first, shape, strides, owner};
    }

    T* data() const { return first; }
    Index stride(int axis) const { return strides[axis]; }
    Index size() const {
        Index entries = 1;
        for (Index extent : shape) entries *= extent;
        return entries;
    }
    T& operator()(Index i) const { return first[L == Layout::packed && N == 1 ? i : i * strides[0]]; }
    T& operator()(Index i, Index j) const {
        return first[i * strides[0] + (L == Layout::packed && N == 2 ? j : j * strides[1])];
    }
};

using Vector = Array<const double, 1>;
using Table = Array<const double, 2>;
using Indices = Array<const Index, 1>;
using Strided = Array<const double, 2, Layout::strided>;
using VectorOut = Array<double, 1>;
using TableOut = Array<double, 2>;
using StridedOut = Array<double, 2, Layout::strided>;

struct Range {
    Index first, size;
    Index end() const { return first + size; }
};

template <class A>
Index length(const A& array, int axis = 0) {
    return array.shape[axis];
}

enum class Number { other, boolean, uint8, uint16, int8, int16, int32, int64, float32, float64 };

// A matrix whose type of number is known only at run time.
struct AnyMatrix {
    const void* first = nullptr;
    Number number = Number::other;
    std::array<Index, 2> shape{}, strides{};
    std::shared_ptr<void> owner;

    Index stride(int axis) const { return strides[axis]; }

    // Calls body with a pointer of the right type.
    template <class Body>
    void with_values(Body body) const {
        switch (number) {
            case Number::float64:
                return body(static_cast<const double*>(first));
            case Number::float32:
                return body(static_cast<const float*>(first));
            case Number::int64:
                return body(static_cast<const std::int64_t*>(first));
            case Number::int32:
                return body(static_cast<const std::int32_t*>(first));
            case Number::int16:
                return body(static_cast<const std::int16_t*>(first));
            case Number::int8:
                return body(static_cast<const std::int8_t*>(first));
            default:
                return body(static_cast<const std::uint8_t*>(first));
        }
    }
};
