// A register of numbers, as wide as the target of this build has. Every operation also exists for a plain double, so
// that a formula is written once for both.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "simd/compiler.hpp"

// `lesser` and `greater` return y if either is NaN.
INLINED double lesser(double x, double y) { return x < y ? x : y; }
INLINED double greater(double x, double y) { return x > y ? x : y; }
INLINED double size_of(double x) { return std::abs(x); }
INLINED double root_of(double x) { return std::sqrt(x); }
INLINED double multiply_add(double x, double y, double z) { return x * y + z; }
INLINED double if_less(double x, double y, double yes, double no) { return x < y ? yes : no; }
INLINED double total(double x) { return x; }
INLINED void write(double* to, double x) { *to = x; }
template <class From>
INLINED double at(double, const From* from) {
    return static_cast<double>(*from);
}

// The number whose exponent field is the lowest bits of x.
INLINED double two_to_low_bits(double x) {
    std::uint64_t bits;
    std::memcpy(&bits, &x, sizeof x);
    bits <<= 52;
    std::memcpy(&x, &bits, sizeof x);
    return x;
}

// The instructions for one type and width.
template <class T, int Lanes>
struct Register;

// The instructions that multiply a register of 16-bit integers into 32-bit sums. `to_doubles` keeps only the sums'
// total, and `store_nearest` rounds two packs.
struct Integers;

#if defined(LAMBDAPATH_PORTABLE)
#include "simd/portable.hpp"
#elif defined(__aarch64__) || defined(_M_ARM64)
#include "simd/neon.hpp"
#elif defined(__x86_64__) || defined(_M_X64)
#include "simd/x86.hpp"
#else
#include "simd/portable.hpp"
#endif

// `Simd{}` is zeros, and a number stands for itself in every lane.
template <class T, int Lanes>
struct Simd {
    using R = Register<T, Lanes>;
    typename R::Raw raw;

    Simd() = default;
    INLINED Simd(T x) : raw(R::repeat(x)) {}
    INLINED Simd(typename R::Raw x) : raw(x) {}

    // Reads from any address. The first argument only gives the type. Floats and integers become doubles.
    template <class From>
    friend INLINED Simd at(const Simd&, const From* from) {
        return R::load(from);
    }
    friend INLINED void write(T* to, Simd x) { R::store(to, x.raw); }
    friend INLINED Simd operator+(Simd x, Simd y) { return R::add(x.raw, y.raw); }
    friend INLINED Simd operator-(Simd x, Simd y) { return R::subtract(x.raw, y.raw); }
    friend INLINED Simd operator*(Simd x, Simd y) { return R::multiply(x.raw, y.raw); }
    friend INLINED Simd operator/(Simd x, Simd y) { return R::divide(x.raw, y.raw); }
    friend INLINED Simd operator-(Simd x) { return Simd{} - x; }
    friend INLINED void operator+=(Simd& x, Simd y) { x = x + y; }
    friend INLINED void operator-=(Simd& x, Simd y) { x = x - y; }
    friend INLINED Simd multiply_add(Simd x, Simd y, Simd z) { return R::multiply_add(x.raw, y.raw, z.raw); }
    friend INLINED Simd lesser(Simd x, Simd y) { return R::lesser(x.raw, y.raw); }
    friend INLINED Simd greater(Simd x, Simd y) { return R::greater(x.raw, y.raw); }
    friend INLINED Simd size_of(Simd x) { return R::size(x.raw); }
    friend INLINED Simd root_of(Simd x) { return R::root(x.raw); }
    friend INLINED Simd if_less(Simd x, Simd y, Simd yes, Simd no) { return R::if_less(x.raw, y.raw, yes.raw, no.raw); }
    friend INLINED Simd two_to_low_bits(Simd x) { return R::two_to_low_bits(x.raw); }
    friend INLINED T total(Simd x) { return R::total(x.raw); }
};

constexpr int lanes = register_bytes / sizeof(double), float_lanes = register_bytes / sizeof(float);
using Pack = Simd<double, lanes>;
using FloatPack = Simd<float, float_lanes>;

// A power of two of doubles, up to `lanes`.
template <int Lanes>
using PackOf = std::conditional_t<Lanes == 1, double, Simd<double, Lanes>>;

template <class V>
constexpr int lanes_of = sizeof(V) / sizeof(double);

// A pack of up to four doubles: a square of these is cheap to transpose on every target.
constexpr int square_side = lanes < 4 ? lanes : 4;
using Side = Simd<double, square_side>;

INLINED void transpose(Side (&square)[square_side]) {
    Side::R::Raw raw[square_side];
    UNROLLED for (int k = 0; k < square_side; ++k) raw[k] = square[k].raw;
    Side::R::transpose(raw);
    UNROLLED for (int k = 0; k < square_side; ++k) square[k] = raw[k];
}

// Lane k is the total of packs[k].
template <class V>
INLINED Side totals(const V* packs) {
    Side square[square_side];
    UNROLLED for (int k = 0; k < square_side; ++k) {
        if constexpr (lanes_of < V >> square_side)
            square[k] = V::R::folded(packs[k].raw);
        else
            square[k] = packs[k];
    }
    transpose(square);
    UNROLLED for (int k = 1; k < square_side; ++k) square[0] += square[k];
    return square[0];
}

// Has x read once, into a register. GCC would read it again for each use.
template <class V>
INLINED V in_register(V x) {
#if defined(__GNUC__) && defined(__AVX2__) && !defined(LAMBDAPATH_PORTABLE)
    __asm__("" : "+v"(x.raw));
#endif
    return x;
}

// Has x computed before anything further is read. Clang would read a whole block first, and run out of registers.
template <class V>
INLINED void settle([[maybe_unused]] V& x) {
#if defined(__clang__) && defined(__AVX2__) && !defined(LAMBDAPATH_PORTABLE)
    if constexpr (lanes_of < V >> 1) __asm__ volatile("" : "+v"(x.raw) : : "memory");
#endif
}
