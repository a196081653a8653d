/* Radial profiles: a kernel as a function of the summed distance s (r² for a Euclidean one).
   A new one is a function here and its name in PROFILES. */
#pragma once

#include "simd.h"

#define PROFILES(X) \
    X(identity) X(squared_exponential) X(matern12) X(matern32) X(matern52) X(rational_quadratic) \
    X(powered_exponential)

typedef struct {
    vec value;
    vec slope;       /* ∂value/∂s */
    vec shape_slope; /* ∂value/∂shape */
} Profile;

INLINE Profile identity(vec s, double shape, double order) { return (Profile){s, splat(1)}; }

INLINE Profile squared_exponential(vec s, double shape, double order) {
    vec value = vexp(-0.5 * s);
    return (Profile){value, -0.5 * value};
}

/* At the cusp the slope is unbounded, but every use multiplies it by a distance of zero. */
INLINE Profile matern12(vec s, double shape, double order) {
    vec r = vsqrt(s), value = vexp(-r);
    return (Profile){value, where(s > 0, -0.5 * value / r)};
}

INLINE Profile matern32(vec s, double shape, double order) {
    vec t = vsqrt(3 * s), decay = vexp(-t);
    return (Profile){(1 + t) * decay, -1.5 * decay};
}

INLINE Profile matern52(vec s, double shape, double order) {
    vec t = vsqrt(5 * s), decay = vexp(-t);
    return (Profile){(1 + t + 5. / 3 * s) * decay, -5. / 6 * (1 + t) * decay};
}

INLINE Profile rational_quadratic(vec s, double alpha, double order) {
    vec u = s * (0.5 / alpha), log_base = vlog1p(u), value = vexp(-alpha * log_base);
    vec ratio = value / (1 + u);
    return (Profile){value, -0.5 * ratio, u * ratio - log_base * value};
}

INLINE Profile powered_exponential(vec s, double power, double order) {
    vec log_norm = vlog(s) * (1 / order), t = where(s > 0, vexp(power * log_norm)), value = vexp(-t);
    return (Profile){value, where(s > 0, -power / order * t * value / s), -t * log_norm * value};
}
