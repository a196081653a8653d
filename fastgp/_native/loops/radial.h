/* A radial profile over a matrix of inner products. */
#pragma once

#include "profiles.h"

#define RADIAL_TASK_ROWS 32
#define CANCELLED 2e-15 /* of ‖x‖² + ‖z‖²; a distance below it is rounding error */

typedef struct {
    Matrix values, slopes;
    const double *x_norms, *z_norms;
    double variance;
    int profile, flags;
} Radial;

static void radial_task(void *context, idx task, void *scratch) {
    const Radial *job = context;
    idx width = job->values.columns;
    for (idx i = task * RADIAL_TASK_ROWS; i < smaller((task + 1) * RADIAL_TASK_ROWS, job->values.rows); i++) {
        double *values = job->values.data + i * job->values.step;
        for (idx j = job->flags & UPPER ? i : 0; j < width; j += LANES) {
            vec norms = job->x_norms[i] + load_some(job->z_norms + j, width - j);
            vec sum = norms - 2 * load_some(values + j, width - j);
            Profile found = profile_of(job->profile, where(sum > CANCELLED * norms, sum), 0, 2);
            store_some(values + j, job->variance * found.value, width - j);
            if (job->slopes.data) store_some(job->slopes.data + i * job->slopes.step + j, found.slope, width - j);
        }
    }
}

/* Each xᵀz in `values` becomes variance · profile(‖x − z‖²). `slopes` gets the profile's, unless its data is NULL. */
static int radial(int profile, double variance, Matrix values, const double *x_norms, const double *z_norms,
                  Matrix slopes, int flags, int threads) {
    Radial job = {values, slopes, x_norms, z_norms, variance, profile, flags};
    return fastgp_parallel(radial_task, &job, blocks_of(RADIAL_TASK_ROWS, values.rows), threads, 0);
}
