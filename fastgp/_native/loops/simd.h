/* A vector of doubles as wide as the instruction set allows, and its elementary functions. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "../native.h"

#ifndef __has_builtin /* GCC before 10 */
#define __has_builtin(name) 0
#endif

/* The two lists interleave the first halves of two vectors, and their second halves. */
#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 8
#define FIRST_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define SECOND_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#elif defined(__AVX2__)
#define LANES 4
#define FIRST_HALVES 0, 4, 1, 5
#define SECOND_HALVES 2, 6, 3, 7
#else
#define LANES 2
#define FIRST_HALVES 0, 2
#define SECOND_HALVES 1, 3
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));

#define PI 3.14159265358979323846
#define LN2_HIGH 6.93147180369123816490e-01
#define LN2_LOW 1.90821492927058770002e-10
#define ROUNDER 0x1.8p52 /* adding it rounds to an integer, and leaves that integer in the low bits */

INLINE idx smaller(idx a, idx b) { return a < b ? a : b; }
INLINE idx larger(idx a, idx b) { return a > b ? a : b; }
INLINE idx blocks_of(idx size, idx count) { return (count + size - 1) / size; }

INLINE vec splat(double value) { return value - (vec){0}; }

INLINE vec load(const double *source) {
    vec value;
    memcpy(&value, source, sizeof value);
    return value;
}

INLINE void store(double *target, vec value) { memcpy(target, &value, sizeof value); }

/* The first `count` values, then zeros. */
INLINE vec load_some(const double *source, idx count) {
    if (count >= LANES) return load(source);
#if LANES == 8
    return _mm512_maskz_loadu_pd((1 << larger(0, count)) - 1, source);
#else
    vec value = {0};
    UNROLL EACH_LANE if (lane < count) value[lane] = source[lane];
    return value;
#endif
}

INLINE void store_some(double *target, vec value, idx count) {
    if (count >= LANES) store(target, value);
#if LANES == 8
    else _mm512_mask_storeu_pd(target, (1 << larger(0, count)) - 1, value);
#else
    else UNROLL EACH_LANE if (lane < count) target[lane] = value[lane];
#endif
}

INLINE vec lane_numbers(void) {
    vec numbers = {0};
    EACH_LANE numbers[lane] = lane;
    return numbers;
}

INLINE double sum_lanes(vec value) {
    double sum = 0;
    EACH_LANE sum += value[lane];
    return sum;
}

#if __has_builtin(__builtin_shufflevector)
#define shuffle(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define shuffle(a, b, lanes) __builtin_shuffle(a, b, (bits){lanes})
#endif

INLINE void transpose(vec square[LANES]) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec mixed[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = shuffle(square[i], square[i + LANES / 2], FIRST_HALVES);
            mixed[2 * i + 1] = shuffle(square[i], square[i + LANES / 2], SECOND_HALVES);
        }
        UNROLL EACH_LANE square[lane] = mixed[lane];
    }
}

/* A hint only, so the place need not exist. */
INLINE void prefetch(const double *base, idx offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset * sizeof(double)), 0, 2);
}

/* `value` where the comparison holds and zero elsewhere, even where `value` is NaN. */
#define where(comparison, value) ((vec)((bits)(comparison) & (bits)(value)))

INLINE vec vabs(vec x) { return (vec)((bits)x & INT64_MAX); }

INLINE vec vsqrt(vec x) {
#if __has_builtin(__builtin_elementwise_sqrt)
    return __builtin_elementwise_sqrt(x);
#elif LANES == 8
    return _mm512_sqrt_pd(x);
#elif LANES == 4
    return __builtin_ia32_sqrtpd256(x);
#else
    EACH_LANE x[lane] = __builtin_sqrt(x[lane]);
    return x;
#endif
}

/* Coefficients come highest power first. */
#define polynomial(x, ...) \
    horner(x, (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double))

INLINE vec horner(vec x, const double *coefficients, int count) {
    vec sum = splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = sum * x + coefficients[i];
    return sum;
}

/* eˣ for x < 709. Results too small to be normal are zero. */
#if LANES == 8
/* As 2^(k/16) eʳ with |r| ≤ ln 2/32: a table that fits in two registers halves the series. Entry j holds the bits of
   2^(j/16), less the j ≪ 48 that adding k ≪ 48 puts back. */
INLINE vec vexp(vec x) {
    const bits low = {0x3ff0000000000000, 0x3fefb5586cf9890f, 0x3fef72b83c7d517b, 0x3fef387a6e756238,
                      0x3fef06fe0a31b715, 0x3feedea64c123422, 0x3feebfdad5362a27, 0x3feeab07dd485429};
    const bits high = {0x3feea09e667f3bcd, 0x3feea11473eb0187, 0x3feeace5422aa0db, 0x3feec49182a3f090,
                       0x3feee89f995ad3ad, 0x3fef199bdd85529c, 0x3fef5818dcfba487, 0x3fefa4afa2a490da};
    vec rounded = x * (16 * 1.4426950408889634) + ROUNDER, r = x - (rounded - ROUNDER) * ((LN2_HIGH + LN2_LOW) / 16);
    vec power = (vec)((bits)_mm512_permutex2var_pd((vec)low, (__m512i)rounded, (vec)high) + ((bits)rounded << 48));
    return where(x > -700, power * polynomial(r, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1));
}
#else
/* As 2ᵏ eʳ with |r| ≤ ½ ln 2. */
INLINE vec vexp(vec x) {
    vec rounded = x * 1.4426950408889634 + ROUNDER, k = rounded - ROUNDER;
    vec r = x - k * LN2_HIGH - k * LN2_LOW;
    vec series = polynomial(r, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320,
                            1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1);
    return where(x > -700, (bits)series + ((bits)rounded << 52));
}
#endif

/* ln x for x > 0, as k ln 2 + 2 artanh((f − 1)/(f + 1)) with √½ ≤ f < √2. Finite at zero. */
INLINE vec vlog(vec x) {
    const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
    bits exponent = ((bits)x + (one - root_half)) >> 52;
    vec f = (vec)((bits)x + one - (exponent << 52));
    vec k = (vec)(exponent + (bits)splat(ROUNDER)) - (ROUNDER + 1023);
    vec s = (f - 1) / (f + 1);
    vec series = polynomial(s * s, 2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7,
                            2. / 5, 2. / 3, 2);
    return k * LN2_HIGH + (k * LN2_LOW + s * series);
}

INLINE vec vlog1p(vec x) {
    vec sum = 1 + x;
    return vlog(sum) + (x - (sum - 1)) / sum;
}

INLINE vec vpow(vec x, double power) { return where(x > 0, vexp(power * vlog(x))); }

/* sin πx. */
INLINE vec vsinpi(vec x) {
    vec rounded = x + ROUNDER, angle = PI * (x - (rounded - ROUNDER));
    vec series = polynomial(-angle * angle, 1. / 51090942171709440000., 1. / 121645100408832000.,
                            1. / 355687428096000, 1. / 1307674368000, 1. / 6227020800, 1. / 39916800,
                            1. / 362880, 1. / 5040, 1. / 120, 1. / 6, 1);
    return (vec)((bits)(angle * series) ^ ((bits)rounded << 63));
}
