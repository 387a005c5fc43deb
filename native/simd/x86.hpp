// The registers of SSE2, AVX2 with FMA, and AVX-512. Only pack.hpp includes this.
#pragma once

// GCC 12 warns of the lanes that its own header leaves undefined on purpose.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int register_bytes = 64, n_registers = 32;
#elif defined(__AVX2__)
constexpr int register_bytes = 32, n_registers = 16;
#else
constexpr int register_bytes = 16, n_registers = 16;
#endif

// Intel names an instruction by a prefix for the register's width and a suffix for the number's type.
#define ARITHMETIC(T, Native, prefix, suffix)                                            \
    using Raw = Native;                                                                  \
    static INLINED Raw load(const T* from) { return prefix##_loadu_##suffix(from); }     \
    static INLINED void store(T* to, Raw x) { prefix##_storeu_##suffix(to, x); }         \
    static INLINED Raw repeat(T x) { return prefix##_set1_##suffix(x); }                 \
    static INLINED Raw add(Raw x, Raw y) { return prefix##_add_##suffix(x, y); }         \
    static INLINED Raw subtract(Raw x, Raw y) { return prefix##_sub_##suffix(x, y); }    \
    static INLINED Raw multiply(Raw x, Raw y) { return prefix##_mul_##suffix(x, y); }    \
    static INLINED Raw divide(Raw x, Raw y) { return prefix##_div_##suffix(x, y); }      \
    static INLINED Raw lesser(Raw x, Raw y) { return prefix##_min_##suffix(x, y); }      \
    static INLINED Raw greater(Raw x, Raw y) { return prefix##_max_##suffix(x, y); }     \
    static INLINED Raw root(Raw x) { return prefix##_sqrt_##suffix(x); }                 \
    static INLINED Raw size(Raw x) { return prefix##_andnot_##suffix(repeat(-T{}), x); } \
    MULTIPLY_ADD(prefix, suffix)                                                         \
    IF_LESS(prefix, suffix)

#ifdef __AVX2__
#define MULTIPLY_ADD(prefix, suffix) \
    static INLINED Raw multiply_add(Raw x, Raw y, Raw z) { return prefix##_fmadd_##suffix(x, y, z); }
#else
#define MULTIPLY_ADD(prefix, suffix) \
    static INLINED Raw multiply_add(Raw x, Raw y, Raw z) { return add(multiply(x, y), z); }
#endif

#if defined(__AVX512F__)
#define IF_LESS(prefix, suffix)                                                                       \
    static INLINED Raw if_less(Raw x, Raw y, Raw yes, Raw no) {                                       \
        return prefix##_mask_blend_##suffix(prefix##_cmp_##suffix##_mask(x, y, _CMP_LT_OQ), no, yes); \
    }
#elif defined(__AVX2__)
#define IF_LESS(prefix, suffix)                                                            \
    static INLINED Raw if_less(Raw x, Raw y, Raw yes, Raw no) {                            \
        return prefix##_blendv_##suffix(no, yes, prefix##_cmp_##suffix(x, y, _CMP_LT_OQ)); \
    }
#else
#define IF_LESS(prefix, suffix)                                                             \
    static INLINED Raw if_less(Raw x, Raw y, Raw yes, Raw no) {                             \
        const Raw less = _mm_cmplt_##suffix(x, y);                                          \
        return _mm_or_##suffix(_mm_and_##suffix(less, yes), _mm_andnot_##suffix(less, no)); \
    }
#endif

template <>
struct Register<double, 2> {
    ARITHMETIC(double, __m128d, _mm, pd)
    static INLINED Raw load(const float* from) {
        return _mm_cvtps_pd(_mm_castsi128_ps(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
    }
    template <class Integer>
    static INLINED Raw load(const Integer* from) {
        return _mm_setr_pd(static_cast<double>(from[0]), static_cast<double>(from[1]));
    }
    static INLINED double total(Raw x) { return _mm_cvtsd_f64(_mm_add_sd(x, _mm_unpackhi_pd(x, x))); }
    static INLINED void transpose(Raw (&x)[2]) {
        const Raw low = _mm_unpacklo_pd(x[0], x[1]);
        x[1] = _mm_unpackhi_pd(x[0], x[1]);
        x[0] = low;
    }
    static INLINED Raw two_to_low_bits(Raw x) { return _mm_castsi128_pd(_mm_slli_epi64(_mm_castpd_si128(x), 52)); }
};

template <>
struct Register<float, 4> {
    ARITHMETIC(float, __m128, _mm, ps)
    static INLINED float total(Raw x) {
        const Raw pairs = add(x, _mm_movehl_ps(x, x));
        return _mm_cvtss_f32(_mm_add_ss(pairs, _mm_shuffle_ps(pairs, pairs, 1)));
    }
};

#ifdef __AVX2__
template <>
struct Register<double, 4> {
    ARITHMETIC(double, __m256d, _mm256, pd)
    static INLINED Raw load(const float* from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
    template <class Integer>
    static INLINED Raw load(const Integer* from) {
        [[maybe_unused]] const auto* packed = reinterpret_cast<const __m128i*>(from);
        if constexpr (sizeof(Integer) == 8) {
            return _mm256_setr_m128d(Register<double, 2>::load(from), Register<double, 2>::load(from + 2));
        } else if constexpr (sizeof(Integer) == 4) {
            return _mm256_cvtepi32_pd(_mm_loadu_si128(packed));
        } else if constexpr (sizeof(Integer) == 2) {
            return _mm256_cvtepi32_pd(_mm_cvtepi16_epi32(_mm_loadl_epi64(packed)));
        } else {
            std::int32_t word;
            std::memcpy(&word, from, sizeof word);
            const __m128i bytes = _mm_cvtsi32_si128(word);
            return _mm256_cvtepi32_pd(std::is_signed_v<Integer> ? _mm_cvtepi8_epi32(bytes) : _mm_cvtepu8_epi32(bytes));
        }
    }
    static INLINED double total(Raw x) {
        return Register<double, 2>::total(_mm_add_pd(_mm256_castpd256_pd128(x), _mm256_extractf128_pd(x, 1)));
    }
    static INLINED void transpose(Raw (&x)[4]) {
        const Raw even = _mm256_unpacklo_pd(x[0], x[1]), odd = _mm256_unpackhi_pd(x[0], x[1]);
        const Raw later_even = _mm256_unpacklo_pd(x[2], x[3]), later_odd = _mm256_unpackhi_pd(x[2], x[3]);
        constexpr int low_halves = 0x20, high_halves = 0x31;
        x[0] = _mm256_permute2f128_pd(even, later_even, low_halves);
        x[1] = _mm256_permute2f128_pd(odd, later_odd, low_halves);
        x[2] = _mm256_permute2f128_pd(even, later_even, high_halves);
        x[3] = _mm256_permute2f128_pd(odd, later_odd, high_halves);
    }
    static INLINED Raw two_to_low_bits(Raw x) {
        return _mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(x), 52));
    }
};

template <>
struct Register<float, 8> {
    ARITHMETIC(float, __m256, _mm256, ps)
    static INLINED float total(Raw x) {
        return Register<float, 4>::total(_mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1)));
    }
};
#endif

#ifdef __AVX512F__
template <>
struct Register<double, 8> {
    ARITHMETIC(double, __m512d, _mm512, pd)
    static INLINED Raw load(const float* from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
    template <class Integer>
    static INLINED Raw load(const Integer* from) {
        using Half = Register<double, 4>;
        return _mm512_insertf64x4(_mm512_castpd256_pd512(Half::load(from)), Half::load(from + 4), 1);
    }
    static INLINED __m256d folded(Raw x) {
        return _mm256_add_pd(_mm512_castpd512_pd256(x), _mm512_extractf64x4_pd(x, 1));
    }
    static INLINED double total(Raw x) { return Register<double, 4>::total(folded(x)); }
    static INLINED Raw two_to_low_bits(Raw x) {
        return _mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(x), 52));
    }
};

template <>
struct Register<float, 16> {
    ARITHMETIC(float, __m512, _mm512, ps)
    static INLINED float total(Raw x) {
        return Register<float, 8>::total(_mm256_add_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps(x, 1)));
    }
};
#endif

// GCC keeps two copies of a register that changes its type of integer within a loop, so sums have a type of their own.
#ifdef __GNUC__
typedef int IntegerSums __attribute__((vector_size(register_bytes)));
#define SUMS_IN(Native) IntegerSums
#else
#define SUMS_IN(Native) Native
#endif

#if defined(__AVX512F__)
struct Integers {
    using Shorts = __m512i;
    using Sums = SUMS_IN(__m512i);
    static INLINED Sums zeros() { return Sums(_mm512_setzero_si512()); }
    static INLINED Shorts load(const std::int16_t* from) { return _mm512_loadu_si512(from); }
    static INLINED Sums multiply_add(Shorts x, Shorts y, Sums z) { return Sums(_mm512_dpwssd_epi32(Shorts(z), x, y)); }
    static INLINED __m512d to_doubles(Sums sums) {
        const Shorts x = Shorts(sums);

        return _mm512_cvtepi32_pd(_mm256_add_epi32(_mm512_castsi512_si256(x), _mm512_extracti64x4_epi64(x, 1)));
    }
    static INLINED void store_nearest(std::int16_t* to, __m512d x, __m512d y) {
        const __m512i both =
            _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtpd_epi32(x)), _mm512_cvtpd_epi32(y), 1);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(both));
    }
};
#elif defined(__AVX2__)
struct Integers {
    using Shorts = __m256i;
    using Sums = SUMS_IN(__m256i);
    static INLINED Sums zeros() { return Sums(_mm256_setzero_si256()); }
    static INLINED Shorts load(const std::int16_t* from) {
        return _mm256_loadu_si256(reinterpret_cast<const Shorts*>(from));
    }
    static INLINED Sums multiply_add(Shorts x, Shorts y, Sums z) {
        return Sums(_mm256_add_epi32(Shorts(z), _mm256_madd_epi16(x, y)));
    }
    static INLINED __m256d to_doubles(Sums sums) {
        const Shorts x = Shorts(sums);

        return _mm256_cvtepi32_pd(_mm_add_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
    }
    static INLINED void store_nearest(std::int16_t* to, __m256d x, __m256d y) {
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm_packs_epi32(_mm256_cvtpd_epi32(x), _mm256_cvtpd_epi32(y)));
    }
};
#else
struct Integers {
    using Shorts = __m128i;
    using Sums = SUMS_IN(__m128i);
    static INLINED Sums zeros() { return Sums(_mm_setzero_si128()); }
    static INLINED Shorts load(const std::int16_t* from) {
        return _mm_loadu_si128(reinterpret_cast<const Shorts*>(from));
    }
    static INLINED Sums multiply_add(Shorts x, Shorts y, Sums z) {
        return Sums(_mm_add_epi32(Shorts(z), _mm_madd_epi16(x, y)));
    }
    static INLINED __m128d to_doubles(Sums sums) {
        const Shorts x = Shorts(sums);
        return _mm_cvtepi32_pd(_mm_add_epi32(x, _mm_unpackhi_epi64(x, x)));
    }
    static INLINED void store_nearest(std::int16_t* to, __m128d x, __m128d y) {
        const __m128i both = _mm_unpacklo_epi64(_mm_cvtpd_epi32(x), _mm_cvtpd_epi32(y));
        _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packs_epi32(both, both));
    }
};
#endif

#undef ARITHMETIC
#undef MULTIPLY_ADD
#undef IF_LESS
#undef SUMS_IN
