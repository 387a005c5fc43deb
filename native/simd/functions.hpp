// The exponential and a logarithm, for packs.
#pragma once

#include "simd/pack.hpp"

// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
constexpr double ln2_high = 0.693147180369123816490, ln2_low = 1.90821492927058770002e-10;

// Packs whose exponentials are taken in step, since one alone would wait on each multiplication.
constexpr int in_step = n_registers >= 32 ? 6 : 4;

// e^r on |r| <= ln(2) / 2 to 2e-17: its series, economized with Chebyshev's polynomials. Highest power first.
constexpr double exp_series[] = {2.5105215165649368e-08,
                                 2.7620086491464514e-07,
                                 2.75572554044176e-06,
                                 2.4801521299750923e-05,
                                 0.00019841269874817515,
                                 0.001388888891721154,
                                 0.008333333333326136,
                                 0.04166666666662413,
                                 0.1666666666666667,
                                 0.5000000000000001,
                                 1.0,
                                 1.0};

// Replaces each x by e^x, as 2^k e^r. The result is finite for any x but NaN.
template <class V, int N>
INLINED void exponentiate(V (&x)[N]) {
    constexpr double highest = 709, lowest = -709.08;  // there k = -1023, whose bits make an exact 0
    constexpr double log2_e = 1.4426950408889634;
    constexpr double rounder = 6755399441055744.0 + 1023;  // adding 1.5 * 2^52 leaves k's exponent bits at the low end
    constexpr int n_terms = sizeof exp_series / sizeof(double);
    V shifted[N], r[N];
    UNROLLED for (int v = 0; v < N; ++v) {
        const V clamped = greater(V(lowest), lesser(V(highest), x[v]));
        shifted[v] = multiply_add(clamped, V(log2_e), V(rounder));
        const V k = shifted[v] - rounder;
        r[v] = multiply_add(k, V(-ln2_low), multiply_add(k, V(-ln2_high), clamped));
        x[v] = exp_series[0];
    }
    UNROLLED for (int d = 1; d < n_terms; ++d) {
        UNROLLED for (int v = 0; v < N; ++v) x[v] = multiply_add(x[v], r[v], V(exp_series[d]));
    }
    UNROLLED for (int v = 0; v < N; ++v) x[v] = x[v] * two_to_low_bits(shifted[v]);
}

// log(1 + e) for e in [0, 1]. Above the root of 2, 1 + e is halved. What is left is 2 atanh(s), with |s| < 0.172.
template <class V>
INLINED V log1p_of_unit(V e) {
    constexpr double root_of_two_less_one = 0.41421356237309503;
    constexpr int highest_power = 19;  // the next term is below rounding
    const V halved = if_less(V(root_of_two_less_one), e, V(1), V(0));
    const V s = (e - halved) / (e + 2 + halved), square = s * s;
    V series = 2.0 / highest_power;
    UNROLLED for (int power = highest_power - 2; power > 0; power -= 2) series =
        multiply_add(series, square, V(2.0 / power));
    return multiply_add(s, series, halved * (ln2_high + ln2_low));
}

// log(x) for x from 1 to 2^32, which a binary search for its exponent brings below 2.
template <class V>
INLINED V log_from_one(V x) {
    V exponent = 0;
    UNROLLED for (int bits = 16; bits > 0; bits /= 2) {
        const double power = 1 << bits;
        exponent += if_less(x, V(power), V(0), V(bits));
        x = if_less(x, V(power), x, x * (1 / power));
    }
    return multiply_add(exponent, V(ln2_high + ln2_low), log1p_of_unit(x - 1));
}
