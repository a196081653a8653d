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
    int in_order;       /* whether `columns` is 0, 1, 2, … */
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

/* The columns of a table of cells. The mean's basis is followed by the point that the program takes.
   Cells of one ROW have noise covariance SHARE · Σ, and each has KNOWN more variance. */
enum { VALUE, ROW, OUTPUT, SHARE, KNOWN, BASIS };

/* For each target, `count` numbers of cells, or −1. See sets.h. */
typedef struct {
    Matrix cells, targets;
    Matrix linear; /* for each output, its row of Σ and then its mean's coefficients */
    const int *neighbors;
    const double *weights;
    idx count;
    int correlated; /* whether Σ has entries off its diagonal */
} Sets;

/* See Conditioner.condition in core.pyi. `gradient` has a row for each of SET_PARTS. */
typedef struct {
    double *errors, *variances, *weights, *gradient, *tangents, *slopes;
} Conditioned;

/* See tree.h. A box is its lower corner and then its upper one, each `padded` long. */
typedef struct {
    double *leaves, *boxes;
    int *numbers;
    idx columns, padded;
    int depth;
} Tree;

#define SET_JITTER 1e-12
enum { SET_PARTS = 64, LEAF = 32 };
enum { FORWARD = 1, BACKWARD = 2 };                   /* solve with L, with Lᵀ, or with both */
enum { ACCUMULATE = 1, UPPER = 2, SYMMETRIC = 4 };    /* add to the output; only its upper triangle; only a's */
enum { FACTOR_ALIGNMENT = 8, SPILL = 32, BAND = 24 }; /* see cholesky.h */

/* Each returns −1 when out of memory, and is documented where it is defined. */
typedef struct {
    const char *name;
    int (*matrix)(const Program *, Matrix x, Matrix z, Matrix out, int flags, int threads);
    int (*diagonal)(const Program *, Matrix x, double *out, const double *weights, int threads);
    int (*matvec)(const Program *, Matrix x, Matrix z, Matrix vectors, double *out, int threads);
    int (*tangents)(const Program *, Matrix x, Matrix z, Matrix vectors, double *out, int threads);
    int (*pullback)(const Program *, Matrix x, Matrix z, Matrix weights, int flags, double *gradient,
                    double *z_gradient, int threads);
    int (*derivatives)(const Program *, Matrix x, const double *v, Matrix weights, double *out, int threads);
    int (*multiply)(View a, View b, View out, double scale, int flags, int threads);
    int (*cholesky)(Matrix upper, Matrix lower, double jitter, int threads);
    int (*invert)(Matrix lower, Matrix upper, int threads);
    int (*solve)(Matrix lower, View vectors, int sweeps, double *norms, int threads);
    int (*blend)(Matrix source, Matrix target, double scale, int flags, double *inner, int threads);
    int (*distances)(Matrix x, Matrix z, const double *scales, Matrix out, int threads);
    int (*softmax)(Matrix means, Matrix roots, Matrix labels, Matrix nodes, int tilt, Matrix out, int threads);
    int (*kronecker)(const Matrix *factors, int count, View source, View target, int threads);
    void (*reflect)(Matrix rows, Matrix normals);
    int (*band_inverses)(const Matrix *factors, int count, const double *weights, Matrix band, Matrix upper,
                         double *traces, double *workspace, int threads);
    int (*condition)(const Program *, Sets sets, Conditioned out, int threads);
    int (*error_covariance)(const Program *, Sets sets, Sets others, double *out, int threads);
    int (*choose_informative)(const Program *, Sets sets, idx picks, int *chosen, int threads);
    int (*split)(Matrix points, int depth, int *order, int threads);
    void (*plant)(Tree tree, Matrix points, const int *order);
    int (*nearest)(Tree tree, Matrix queries, const int *limits, idx count, idx effort, int *out, int threads);
} Loops;

/* The variants this processor can run, fastest first, then NULL. */
const Loops *fastgp_variant(int rank);
/* The radial profiles' names in the order of `Factor.profile`, then NULL. */
const char *fastgp_profile_name(int profile);

#endif
