/* Squared distances between wide points from their inner products, with the error bounded. */
#pragma once

#include "simd.h"

/* ‖x‖² + ‖z‖² − 2xᵀz is trusted down to this share of ‖x‖² + ‖z‖², which loses three digits at most. */
#define TRUSTED_SHARE 1e-3

typedef struct {
    Matrix x, z, gram;
    const double *weights, *x_norms, *z_norms;
} Distances;

static double exact_distance(const double *x, const double *z, const double *weights, idx count) {
    vec sum = splat(0);
    for (idx c = 0; c < count; c += LANES) {
        vec gap = load_some(x + c, count - c) - load_some(z + c, count - c);
        sum += load_some(weights + c, count - c) * gap * gap;
    }
    return sum_lanes(sum);
}

static void distances_task(void *context, idx task, void *scratch) {
    const Distances *job = context;
    Matrix x = job->x, z = job->z;
    for (idx i = task * 32; i < smaller(task * 32 + 32, x.rows); i++) {
        double *row = job->gram.data + i * job->gram.step, own = job->x_norms[i];
        for (idx start = 0; start < z.rows; start += 64) {
            idx end = smaller(start + 64, z.rows), doubtful = 0;
            for (idx j = start; j < end; j++) {
                row[j] = own + job->z_norms[j] - 2 * row[j];
                doubtful += !(row[j] > TRUSTED_SHARE * (own + job->z_norms[j]));
            }
            for (idx j = start; doubtful && j < end; j++)
                if (!(row[j] > TRUSTED_SHARE * (own + job->z_norms[j])))
                    row[j] = exact_distance(x.data + i * x.step, z.data + j * z.step, job->weights, x.columns);
        }
    }
}

/* Turn the inner products and squared norms of centred, scaled points into Σ weights·(x − z)². */
static int gram_distances(Matrix x, Matrix z, const double *weights, const double *x_norms,
                          const double *z_norms, Matrix gram, int threads) {
    Distances job = {x, z, gram, weights, x_norms, z_norms};
    return fastgp_parallel(distances_task, &job, blocks_of(32, x.rows), threads, 0);
}
