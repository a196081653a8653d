/* A vector of doubles as wide as the instruction set allows, and its elementary functions. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "../native.h"

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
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
    vec value = {0};
    UNROLL EACH_LANE if (lane < count) value[lane] = source[lane];
    return value;
}

INLINE void store_some(double *target, vec value, idx count) {
    if (count >= LANES) store(target, value);
    else UNROLL EACH_LANE if (lane < count) target[lane] = value[lane];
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

/* `value` where the comparison holds and zero elsewhere, even where `value` is NaN. */
#define where(comparison, value) ((vec)((bits)(comparison) & (bits)(value)))

INLINE vec vabs(vec x) { return (vec)((bits)x & INT64_MAX); }

INLINE vec vsqrt(vec x) {
#if __has_builtin(__builtin_elementwise_sqrt)
    return __builtin_elementwise_sqrt(x);
#elif LANES == 8 && !defined(__clang__)
    return __builtin_ia32_sqrtpd512_mask(x, x, -1, 4);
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

/* eˣ for x < 709, as 2ᵏ eʳ with |r| ≤ ½ ln 2. Results too small to be normal are zero. */
INLINE vec vexp(vec x) {
    vec rounded = x * 1.4426950408889634 + ROUNDER, k = rounded - ROUNDER;
    vec r = x - k * LN2_HIGH - k * LN2_LOW;
    vec series = polynomial(r, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320,
                            1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1);
    return where(x > -700, (bits)series + ((bits)rounded << 52));
}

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
