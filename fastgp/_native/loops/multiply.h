/* Matrix products along any axis of a tensor, and sums of triangles. */
#pragma once

#include "tile.h"

#define MOST_STRIPS 16
#define TASK_ROWS 512

typedef struct {
    View a, b, out;
    double scale;
    int flags;
    idx strips, panels; /* per panel; per task */
} Product;

/* Rows `top` to `bottom` of the panel of columns that starts at `left`. */
static void multiply_panel(const Product *job, idx top, idx bottom, idx left, void *scratch) {
    View a = job->a;
    idx strips = smaller(job->strips, blocks_of(STRIP, job->b.columns - left)), height = smaller(DEPTH, a.columns);
    Row *packed = scratch, tile[ROWS];
    double *edge = (double *)(packed + job->strips * height);
    Columns source, targets[MOST_STRIPS];
    if (job->flags & UPPER) bottom = smaller(bottom, left + strips * STRIP);
    for (idx k = 0; k < a.columns && top < bottom; k += DEPTH) {
        idx depth = smaller(DEPTH, a.columns - k);
        for (idx s = 0; s < strips; s++) {
            locate(&source, &job->b, left + s * STRIP);
            locate(targets + s, &job->out, left + s * STRIP);
            load_strip(packed + s * height, &job->b, &source, k, depth);
        }
        for (idx i = top; i < bottom; i += ROWS) {
            idx rows = smaller(ROWS, a.rows - i), row_step = a.row_step, depth_step = a.column_step;
            const double *block = a.data + i * row_step + k * depth_step;
            if (rows < ROWS || (row_step != 1 && depth_step != 1)) {
                for (idx c = 0; c < depth; c++)
                    EACH_ROW edge[c * ROWS + r] = r < rows ? block[r * row_step + c * depth_step] : 0;
                block = edge, row_step = 1, depth_step = ROWS;
            }
            for (idx s = job->flags & UPPER ? larger(0, i - left) / STRIP : 0; s < strips; s++) {
                EACH_ROW EACH_VEC tile[r][v] = splat(0);
                if (k > 0 || job->flags & ACCUMULATE) load_strip(tile, &job->out, targets + s, i, rows);
                tile_product(tile, job->scale, block, row_step, depth_step, packed + s * height, depth, ROWS * row_step);
                store_strip(tile, &job->out, targets + s, i, rows);
            }
        }
    }
}

static void multiply_task(void *context, idx task, void *scratch) {
    const Product *job = context;
    idx down = blocks_of(TASK_ROWS, job->a.rows), top = task % down * TASK_ROWS, width = job->strips * STRIP;
    idx first = task / down * job->panels * width, end = smaller(first + job->panels * width, job->b.columns);
    for (idx left = first; left < end; left += width)
        multiply_panel(job, top, smaller(top + TASK_ROWS, job->a.rows), left, scratch);
}

/* out = scale · a b, or with ACCUMULATE out += that. With UPPER, fewer than SPILL entries left of the
   diagonal are written too. `a` has at least one column, in one run. */
static int multiply(View a, View b, View out, double scale, int flags, int threads) {
    idx height = smaller(DEPTH, a.columns), all_strips = blocks_of(STRIP, b.columns);
    idx strips = smaller(smaller(MOST_STRIPS, (a.rows > 64 ? 96 : 192) / STRIP), blocks_of(2 * threads, all_strips));
    Product job = {a, b, out, scale, flags, larger(1, strips), larger(1, smaller(64, all_strips / 512))};
    idx tasks = blocks_of(TASK_ROWS, a.rows) * blocks_of(job.strips * job.panels, all_strips);
    return fastgp_parallel(multiply_task, &job, tasks, threads, height * (job.strips * sizeof(Row) + ROWS * sizeof(double)));
}

typedef struct {
    Matrix source, target;
    double scale, *inner;
    int flags;
} Blend;

static void blend_task(void *context, idx task, void *scratch) {
    const Blend *job = context;
    idx n = job->source.rows;
    for (idx i = task * 64; i < smaller(task * 64 + 64, n); i++) {
        const double *source = job->source.data + i * job->source.step;
        double *target = job->target.data + i * job->target.step;
        if (job->inner) {
            vec sum = splat(0);
            for (idx j = i; j < n; j += LANES) sum += load_some(source + j, n - j) * load_some(target + j, n - j);
            job->inner[i] = 2 * sum_lanes(sum) - source[i] * target[i];
        } else if (job->flags & ACCUMULATE) for (idx j = i; j < n; j++) target[j] += job->scale * source[j];
        else for (idx j = i; j < n; j++) target[j] = job->scale * source[j];
    }
}

/* On upper triangles: target = scale · source, or with ACCUMULATE target += that. Given `inner`, write
   instead n numbers that add up to Σ source ∘ target over the two symmetric matrices. */
static int blend(Matrix source, Matrix target, double scale, int flags, double *inner, int threads) {
    Blend job = {source, target, scale, inner, flags};
    return fastgp_parallel(blend_task, &job, blocks_of(64, source.rows), threads, 0);
}
