/* Squared distances as ‖x‖² + ‖z‖² − 2xᵀz: one multiply-add per column, where differences take three operations.
   The points are centred first, and any distance that cancels is taken from differences after all. */
#pragma once

#include <stdlib.h>

#include "tile.h"

#define TRUSTED_SHARE (1. / 64) /* of ‖x‖² + ‖z‖²; a distance above it has lost two digits at most */
#define CENTRE_SAMPLE 16
#define DISTANCE_PANEL_BYTES (256 << 10) /* of strips, to stay in the second-level cache */

typedef struct {
    Matrix x, z, out;
    const double *scales;
    double *centre;
    Row *moved[2]; /* x and z in strips, centred and scaled, each with its squared norms as a last row */
    idx rows, strips; /* per task */
} Distances;

static void move_task(void *context, idx task, void *scratch) {
    const Distances *job = context;
    idx d = job->x.columns, x_strips = blocks_of(STRIP, job->x.rows), is_z = task >= x_strips;
    idx s = is_z ? task - x_strips : task;
    View points = transposed_view(is_z ? job->z : job->x);
    Row *strip = job->moved[is_z] + s * (d + 1), norms = {{0}};
    Columns at;
    locate(&at, &points, s * STRIP);
    load_strip(strip, &points, &at, 0, d);
    for (idx c = 0; c < d; c++) EACH_VEC {
        strip[c][v] = where(lane_numbers() < at.count - v * LANES, (strip[c][v] - job->centre[c]) * job->scales[c]);
        norms[v] += strip[c][v] * strip[c][v];
    }
    EACH_VEC strip[d][v] = norms[v];
}

/* The tile at (i, j) from differences of the given points. */
static __attribute__((noinline)) void exact_tile(const Distances *job, idx i, idx j, Row *strip, Row *tile) {
    View points = transposed_view(job->z);
    const double *x[ROWS];
    Columns at;
    Row sums[ROWS] = {{{0}}};
    locate(&at, &points, j);
    load_strip(strip, &points, &at, 0, points.rows);
    EACH_ROW x[r] = job->x.data + smaller(i + r, job->x.rows - 1) * job->x.step;
    for (idx c = 0; c < points.rows; c++) EACH_ROW EACH_VEC {
        vec gap = (x[r][c] - strip[c][v]) * job->scales[c];
        sums[r][v] += gap * gap;
    }
    memcpy(tile, sums, sizeof sums);
}

INLINE void store_tile(Matrix out, idx i, idx j, const Row *tile) {
    double *corner = out.data + i * out.step + j;
    if (i + ROWS <= out.rows && j + STRIP <= out.columns)
        EACH_ROW EACH_VEC store(corner + r * out.step + v * LANES, tile[r][v]);
    else
        for (idx r = 0; r < smaller(ROWS, out.rows - i); r++)
            memcpy(corner + r * out.step, tile[r], smaller(STRIP, out.columns - j) * sizeof(double));
}

INLINE void distance_tile(const Distances *job, idx i, idx j, void *scratch) {
    idx d = job->x.columns;
    const double *x = (const double *)(job->moved[0] + i / STRIP * (d + 1)) + i % STRIP;
    const Row *z = job->moved[1] + j / STRIP * (d + 1);
    Row sums[ROWS], tile[ROWS];
    EACH_ROW EACH_VEC sums[r][v] = splat(0);
    for (idx c = 0; c < d; c++) EACH_ROW EACH_VEC sums[r][v] += x[c * STRIP + r] * z[c][v];
    bits doubts = {0}; /* an overflow is doubted too */
    EACH_ROW EACH_VEC {
        vec norms = x[d * STRIP + r] + z[d][v];
        tile[r][v] = norms - 2 * sums[r][v];
        doubts |= ~(bits)(tile[r][v] > TRUSTED_SHARE * norms);
    }
    if (sum_lanes(where(doubts, splat(1)))) {
        exact_tile(job, i, j, scratch, sums);
        EACH_ROW EACH_VEC {
            bits trusted = (bits)(tile[r][v] > TRUSTED_SHARE * (x[d * STRIP + r] + z[d][v]));
            tile[r][v] = where(trusted, tile[r][v]) + where(~trusted, sums[r][v]);
        }
    }
    store_tile(job->out, i, j, tile);
}

static void distances_task(void *context, idx task, void *scratch) {
    const Distances *job = context;
    idx width = job->strips * STRIP, down = blocks_of(job->rows, job->x.rows);
    idx top = task % down * job->rows, left = task / down * width;
    for (idx i = top; i < smaller(top + job->rows, job->x.rows); i += ROWS)
        for (idx j = left; j < smaller(left + width, job->z.rows); j += STRIP) distance_tile(job, i, j, scratch);
}

/* out[i, j] = Σ ((x[i] − z[j]) · scales)², for at least one point on each side. */
static int distances(Matrix x, Matrix z, const double *scales, Matrix out, int threads) {
    idx d = x.columns, x_strips = blocks_of(STRIP, x.rows), strips = x_strips + blocks_of(STRIP, z.rows);
    size_t strip_bytes = (d + 1) * sizeof(Row);
    Row *memory = aligned_alloc(sizeof(vec), (strips + 1) * strip_bytes);
    if (!memory) return -1;
    Distances job = {x, z, out, scales, (double *)(memory + strips * (d + 1)), {memory, memory + x_strips * (d + 1)}};
    job.rows = STRIP * larger(1, smaller(16, x_strips / 8)); /* so that two threads seldom fault on one fresh page */
    job.strips = larger(1, DISTANCE_PANEL_BYTES / strip_bytes);
    memset(job.centre, 0, d * sizeof(double));
    for (idx k = 0; k < CENTRE_SAMPLE; k++)
        for (idx c = 0; c < d; c++) job.centre[c] += x.data[k * x.rows / CENTRE_SAMPLE * x.step + c] / CENTRE_SAMPLE;
    idx tasks = blocks_of(job.rows, x.rows) * blocks_of(job.strips, strips - x_strips);
    int status = fastgp_parallel(move_task, &job, strips, d > 32 ? threads : 1, 0);
    if (status == 0) status = fastgp_parallel(distances_task, &job, tasks, threads, strip_bytes);
    free(memory);
    return status;
}
