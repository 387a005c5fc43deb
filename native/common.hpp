// Array types, vector instructions and interruption, shared by every kernel.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

namespace nb = nanobind;
using namespace nb::literals;

using Index = std::int64_t;
template <class T, int N>
using Array = nb::ndarray<T, nb::ndim<N>, nb::c_contig, nb::device::cpu>;
using Vector = Array<const double, 1>;
using Table = Array<const double, 2>;
using Indices = Array<const Index, 1>;
using VectorOut = Array<double, 1>;
using TableOut = Array<double, 2>;
using Strided = nb::ndarray<const double, nb::ndim<2>, nb::device::cpu>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class A>
Index length(const A& array, int axis = 0) {
    return static_cast<Index>(array.shape(axis));
}

// A DISPATCHED function is compiled once per instruction set, with all that it calls inlined, and the loader picks
// one. It must not throw: GCC 12 cannot unwind through the dispatcher.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define DISPATCHED __attribute__((target_clones("default", "arch=x86-64-v3"), flatten))
#define HAS_AVX2_CLONES
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define DISPATCHED __attribute__((target_clones("default", "fma"), flatten))
#else
#define DISPATCHED
#endif

#ifdef __GNUC__
#define UNROLLED _Pragma("GCC unroll 16")  // early enough for small arrays to become registers
typedef double Pack __attribute__((vector_size(32)));
typedef double LoosePack __attribute__((vector_size(32), aligned(8)));
inline void read(Pack& to, const double* from) { to = *reinterpret_cast<const LoosePack*>(from); }
inline void write(double* to, const Pack& from) { *reinterpret_cast<LoosePack*>(to) = from; }
inline void prefetch(const void* address) { __builtin_prefetch(address); }
// A read that follows a write may wait for that write's address, so scattered writes have all theirs read first.
inline void reads_before_writes() { asm volatile("" ::: "memory"); }
#else
#define UNROLLED
struct Pack {
    double lane[4];
    double operator[](int k) const { return lane[k]; }
    Pack operator*(const Pack& x) const { return {{lane[0] * x[0], lane[1] * x[1], lane[2] * x[2], lane[3] * x[3]}}; }
    Pack operator+(const Pack& x) const { return {{lane[0] + x[0], lane[1] + x[1], lane[2] + x[2], lane[3] + x[3]}}; }
    Pack operator-(const Pack& x) const { return *this + x * -1.0; }
    Pack operator*(double x) const { return *this * Pack{{x, x, x, x}}; }
    void operator+=(const Pack& x) {
        for (int k = 0; k < 4; ++k) lane[k] += x[k];
    }
};
inline void read(Pack& to, const double* from) { std::memcpy(&to, from, sizeof to); }
inline void write(double* to, const Pack& from) { std::memcpy(to, &from, sizeof from); }
inline void prefetch(const void*) {}
inline void reads_before_writes() {}
#endif
inline void read(double& to, const double* from) { to = *from; }
inline void write(double* to, double from) { *to = from; }

// N registers of type V that hold neighbouring entries of a table's row: one entry for each point of the path.
template <class V, int N>
struct Strip {
    static constexpr int lanes = sizeof(V) / sizeof(double);
    V part[N];
    void load(const double* from) { UNROLLED for (int k = 0; k < N; ++k) read(part[k], from + k * lanes); }
    void store(double* to) const { UNROLLED for (int k = 0; k < N; ++k) write(to + k * lanes, part[k]); }
    void add(const Strip& x, double times) { UNROLLED for (int k = 0; k < N; ++k) part[k] += x.part[k] * times; }
};

// Covers a table's width with the widest strips that fit, calling body(strip type, first entry).
template <class Body>
void for_each_strip(Index width, Body body) {
    Index at = 0;
    for (; width - at >= 12 && width - at != 16; at += 12) body(Strip<Pack, 3>{}, at);
    for (; width - at >= 8; at += 8) body(Strip<Pack, 2>{}, at);
    for (; width - at >= 4; at += 4) body(Strip<Pack, 1>{}, at);
    for (; at < width; ++at) body(Strip<double, 1>{}, at);
}

// Calls body with the lesser of `count` and N as a constant, so that its loops unroll.
template <int N, class Body>
void with_count(Index count, Body body) {
    if constexpr (N > 0) count >= N ? body(std::integral_constant<int, N>{}) : with_count<N - 1>(count, body);
}

// Calls body(V{}, k) to cover entries 0 to n.
template <class Body>
void for_each_vector(Index n, Body body) {
    Index k = 0;
#ifdef __GNUC__
    for (; k + 4 <= n; k += 4) body(Pack{}, k);
#endif
    for (; k < n; ++k) body(0.0, k);
}

template <class V>
V at(const V&, const double* from) {
    V value;
    read(value, from);
    return value;
}

inline double total(const Pack& x) { return (x[0] + x[1]) + (x[2] + x[3]); }

inline double dot(const double* a, const double* b, Index n) {
    // Four chains, because one would wait on the latency of each addition.
    Pack sums[4] = {}, x, y;
    Index i = 0;
    for (; i + 16 <= n; i += 16)
        UNROLLED for (int k = 0; k < 4; ++k) read(x, a + i + 4 * k), read(y, b + i + 4 * k), sums[k] += x * y;
    for (; i + 4 <= n; i += 4) read(x, a + i), read(y, b + i), sums[0] += x * y;
    sums[0] += sums[1], sums[2] += sums[3], sums[0] += sums[2];
    double sum = total(sums[0]);
    for (; i < n; ++i) sum += a[i] * b[i];
    return sum;
}

inline void add_scaled(double* to, const double* from, double times, Index n) {
#pragma omp simd
    for (Index i = 0; i < n; ++i) to[i] += times * from[i];
}

inline bool all_zero(const double* row, Index width) {
    return std::all_of(row, row + width, [](double value) { return value == 0; });
}

// Zeros that start on a cache line, so that no vector straddles two.
class Scratch {
    std::vector<double> storage;

public:
    double* const data;
    explicit Scratch(Index size)
        : storage(size + 8), data(storage.data() + (0 - reinterpret_cast<std::uintptr_t>(storage.data())) % 64 / 8) {}
};

// Calls back into Python ten times a second, so that Ctrl-C and cancellation reach a long kernel.
class Pulse {
    using Clock = std::chrono::steady_clock;
    nb::handle checkpoint;
    Clock::time_point last = Clock::now();
    double work = 0;

public:
    explicit Pulse(nb::handle callable) : checkpoint(callable) {}
    void operator()(double flops = 1e6) {
        if ((work += flops) < 1e6) return;
        work = 0;
        if (Clock::now() - last < std::chrono::milliseconds(100)) return;
        nb::gil_scoped_acquire held;
        checkpoint();
        last = Clock::now();
    }
};
