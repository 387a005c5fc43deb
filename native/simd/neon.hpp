// The registers of 64-bit Arm. Only pack.hpp includes this.
#pragma once

#include <arm_neon.h>

constexpr int register_bytes = 16, n_registers = 32;

// `lesser` and `greater` compare and select, so that a NaN fares as it does on x86.
#define ARITHMETIC(T, Native, suffix)                                                        \
    using Raw = Native;                                                                      \
    static INLINED Raw load(const T* from) { return vld1q_##suffix(from); }                  \
    static INLINED void store(T* to, Raw x) { vst1q_##suffix(to, x); }                       \
    static INLINED Raw repeat(T x) { return vdupq_n_##suffix(x); }                           \
    static INLINED Raw add(Raw x, Raw y) { return vaddq_##suffix(x, y); }                    \
    static INLINED Raw subtract(Raw x, Raw y) { return vsubq_##suffix(x, y); }               \
    static INLINED Raw multiply(Raw x, Raw y) { return vmulq_##suffix(x, y); }               \
    static INLINED Raw divide(Raw x, Raw y) { return vdivq_##suffix(x, y); }                 \
    static INLINED Raw lesser(Raw x, Raw y) { return if_less(x, y, x, y); }                  \
    static INLINED Raw greater(Raw x, Raw y) { return if_less(y, x, x, y); }                 \
    static INLINED Raw root(Raw x) { return vsqrtq_##suffix(x); }                            \
    static INLINED Raw size(Raw x) { return vabsq_##suffix(x); }                             \
    static INLINED Raw multiply_add(Raw x, Raw y, Raw z) { return vfmaq_##suffix(z, x, y); } \
    static INLINED Raw if_less(Raw x, Raw y, Raw yes, Raw no) {                              \
        return vbslq_##suffix(vcltq_##suffix(x, y), yes, no);                                \
    }                                                                                        \
    static INLINED T total(Raw x) { return vaddvq_##suffix(x); }

template <>
struct Register<double, 2> {
    ARITHMETIC(double, float64x2_t, f64)
    static INLINED Raw load(const float* from) { return vcvt_f64_f32(vld1_f32(from)); }
    template <class Integer>
    static INLINED Raw load(const Integer* from) {
        return vcvtq_f64_s64(vsetq_lane_s64(from[1], vdupq_n_s64(from[0]), 1));
    }
    static INLINED void transpose(Raw (&x)[2]) {
        const Raw low = vzip1q_f64(x[0], x[1]);
        x[1] = vzip2q_f64(x[0], x[1]);
        x[0] = low;
    }
    static INLINED Raw two_to_low_bits(Raw x) {
        return vreinterpretq_f64_u64(vshlq_n_u64(vreinterpretq_u64_f64(x), 52));
    }
};

template <>
struct Register<float, 4> {
    ARITHMETIC(float, float32x4_t, f32)
};

struct Integers {
    using Shorts = int16x8_t;
    using Sums = int32x4_t;
    static INLINED Sums zeros() { return vdupq_n_s32(0); }
    static INLINED Shorts load(const std::int16_t* from) { return vld1q_s16(from); }
    static INLINED Sums multiply_add(Shorts x, Shorts y, Sums z) {
        return vmlal_high_s16(vmlal_s16(z, vget_low_s16(x), vget_low_s16(y)), x, y);
    }
    static INLINED float64x2_t to_doubles(Sums x) { return vcvtq_f64_s64(vpaddlq_s32(x)); }
    static INLINED void store_nearest(std::int16_t* to, float64x2_t x, float64x2_t y) {
        vst1_s16(to, vmovn_s32(vcombine_s32(vmovn_s64(vcvtnq_s64_f64(x)), vmovn_s64(vcvtnq_s64_f64(y)))));
    }
};

#undef ARITHMETIC
