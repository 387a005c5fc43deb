// The hints that compilers spell differently.
#pragma once

// INLINED marks a function that must vanish into its caller, and OUTLINED one that wants all registers to itself. A
// KERNEL has all that it calls inlined, lambdas too, so that their sums stay in registers. UNROLLED unrolls a loop
// early enough for small arrays to become registers.
#if defined(__clang__)
#define INLINED inline __attribute__((always_inline))
#define OUTLINED __attribute__((noinline))
#define KERNEL __attribute__((flatten))
#define UNROLLED _Pragma("unroll")
#elif defined(__GNUC__)
#define INLINED inline __attribute__((always_inline))
#define OUTLINED __attribute__((noinline))
#define KERNEL __attribute__((flatten))
#define UNROLLED _Pragma("GCC unroll 32")
#else
#define INLINED __forceinline
#define OUTLINED __declspec(noinline)
#define KERNEL
#define UNROLLED
#endif

#ifdef LAMBDAPATH_UNFLATTENED
#undef KERNEL
#define KERNEL
#endif

#if defined(__GNUC__) || defined(__clang__)
INLINED void prefetch(const void* address) { __builtin_prefetch(address); }
#else
#include <intrin.h>
#ifdef _M_ARM64
INLINED void prefetch(const void* address) { __prefetch(address); }
#else
INLINED void prefetch(const void* address) { _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T0); }
#endif
#endif
