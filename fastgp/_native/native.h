/* What Cython sees of the C core: its data types, and one table of loops per instruction set. */
#ifndef FASTGP_NATIVE_H
#define FASTGP_NATIVE_H

#include "pool.h"

/* A matrix whose rows are contiguous. */
typedef struct {
    double *data;
    idx rows, columns, step;
} Matrix;

/* A matrix with any strides. Its columns come in runs of `run`, `run_step` apart, so that one axis
   of a tensor can be the rows and all other axes the columns. */
typedef struct {
    double *data;
    idx rows, columns, row_step, column_step, run, run_step;
} View;

/* How a factor compares two points. Up to DOT it sums a term per column and applies a profile. */
typedef enum { EUCLIDEAN, POWER_NORM, PERIODIC, HAMMING, DOT, CONSTANT, TABLE, CONVOLVED } Kind;

/* One factor of a product. Slots index the program's parameter vector; −1 means none. */
typedef struct {
    int kind, profile;
    int ends_product;
    int count;          /* of `columns` */
    const int *columns; /* for TABLE, each output's row of the table instead, or −1 */
    int variance;       /* slot */
    int lengthscale, lengthscale_step; /* first slot; 1 for one per column, 0 if shared */
    int extra, extra_step;             /* the profile's shape, or the periods, shifts or table */
    double order;                      /* the p of a p-norm */
} Factor;

/* A sum of products of factors. TABLE and CONVOLVED read a point's output from its last column. */
typedef struct {
    const Factor *factors;
    const double *values;
    int factor_count, slot_count;
} Program;

enum { FORWARD = 1, BACKWARD = 2 };        /* solve with L, with Lᵀ, or with both */
enum { ACCUMULATE = 1, UPPER = 2 };        /* add to the output; only its upper triangle matters */
enum { FACTOR_ALIGNMENT = 8, SPILL = 32 }; /* see cholesky.h */

/* Each returns −1 when out of memory, and is documented where it is defined. */
typedef struct {
    const char *name;
    int (*matrix)(const Program *, Matrix x, Matrix z, Matrix out, int flags, int threads);
    int (*diagonal)(const Program *, Matrix x, double *out, const double *weights, int threads);
    int (*matvec)(const Program *, Matrix x, Matrix z, Matrix vectors, double *out, int threads);
    int (*tangents)(const Program *, Matrix x, Matrix z, Matrix vectors, double *out, int threads);
    int (*pullback)(const Program *, Matrix x, Matrix z, Matrix weights, int flags, double *gradient,
                    double *z_gradient, int threads);
    int (*multiply)(View a, View b, View out, double scale, int flags, int threads);
    int (*cholesky)(Matrix upper, Matrix lower, double jitter, int threads);
    int (*invert)(Matrix lower, Matrix upper, int threads);
    int (*solve)(Matrix lower, View vectors, int sweeps, double *norms, int threads);
    int (*blend)(Matrix source, Matrix target, double scale, int flags, double *inner, int threads);
    int (*gram_distances)(Matrix x, Matrix z, const double *weights, const double *x_norms,
                          const double *z_norms, Matrix gram, int threads);
} Loops;

/* The variants this processor can run, fastest first, then NULL. */
const Loops *fastgp_variant(int rank);
/* The radial profiles' names in the order of `Factor.profile`, then NULL. */
const char *fastgp_profile_name(int profile);

#endif
