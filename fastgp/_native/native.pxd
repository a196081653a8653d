cdef extern from "native.h" nogil:
    ctypedef Py_ssize_t idx

    ctypedef struct Matrix:
        double *data
        idx rows, columns, step

    ctypedef struct View:
        double *data
        idx rows, columns, row_step, column_step, run, run_step

    ctypedef struct Factor:
        int kind, profile, ends_product, count, in_order
        const int *columns
        int variance, lengthscale, lengthscale_step, extra, extra_step
        double order

    ctypedef struct Program:
        const Factor *factors
        const double *values
        int factor_count, slot_count

    ctypedef struct Sets:
        Matrix cells, targets, linear
        const int *neighbors
        const double *weights
        idx count
        int correlated

    ctypedef struct Conditioned:
        double *errors
        double *variances
        double *weights
        double *gradient
        double *tangents
        double *slopes

    ctypedef struct Tree:
        double *leaves
        double *boxes
        int *numbers
        idx columns, padded
        int depth

    const double SET_JITTER
    enum: BASIS, SET_PARTS, LEAF
    enum: EUCLIDEAN, POWER_NORM, PERIODIC, HAMMING, DOT, CONSTANT, TABLE, CONVOLVED
    enum: FORWARD, BACKWARD, ACCUMULATE, UPPER, SYMMETRIC, FACTOR_ALIGNMENT, SPILL, BAND

    ctypedef struct Loops:
        const char *name
        int (*matrix)(const Program *, Matrix, Matrix, Matrix, int, int) noexcept nogil
        int (*diagonal)(const Program *, Matrix, double *, const double *, int) noexcept nogil
        int (*matvec)(const Program *, Matrix, Matrix, Matrix, double *, int) noexcept nogil
        int (*tangents)(const Program *, Matrix, Matrix, Matrix, double *, int) noexcept nogil
        int (*pullback)(const Program *, Matrix, Matrix, Matrix, int, double *, double *, int) noexcept nogil
        int (*derivatives)(const Program *, Matrix, const double *, Matrix, double *, int) noexcept nogil
        int (*multiply)(View, View, View, double, int, int) noexcept nogil
        int (*cholesky)(Matrix, Matrix, double, int) noexcept nogil
        int (*invert)(Matrix, Matrix, int) noexcept nogil
        int (*solve)(Matrix, View, int, double *, int) noexcept nogil
        int (*blend)(Matrix, Matrix, double, int, double *, int) noexcept nogil
        int (*distances)(Matrix, Matrix, const double *, Matrix, int) noexcept nogil
        int (*softmax)(Matrix, Matrix, Matrix, Matrix, int, Matrix, int) noexcept nogil
        int (*kronecker)(const Matrix *, int, View, View, int) noexcept nogil
        void (*reflect)(Matrix, Matrix) noexcept nogil
        int (*band_inverses)(const Matrix *, int, const double *, Matrix, Matrix, double *, double *,
                             int) noexcept nogil
        int (*condition)(const Program *, Sets, Conditioned, int) noexcept nogil
        int (*error_covariance)(const Program *, Sets, Sets, double *, int) noexcept nogil
        int (*choose_informative)(const Program *, Sets, idx, int *, int) noexcept nogil
        int (*split)(Matrix, int, int *, int) noexcept nogil
        void (*plant)(Tree, Matrix, const int *) noexcept nogil
        int (*nearest)(Tree, Matrix, const int *, idx, idx, int *, int) noexcept nogil

    const Loops *fastgp_variant(int rank)
    const char *fastgp_profile_name(int profile)
