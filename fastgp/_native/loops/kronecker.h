/* Several small Kronecker factors in one pass over memory: a strip of columns goes through all of them in the cache. */
#pragma once

#include "tile.h"

#define CHAIN_STRIPS 16 /* at most, in a task */
#define CHAIN_ROWS 2048 /* over all of a task's strips, to stay in the second-level cache */

typedef struct {
    const Matrix *factors;
    int count;
    View source, target;
    idx height, strips; /* of the tallest strip on the way; per task */
} Chain;

/* Rows `top` to `top + rows` of the factor, on the slowest axis of a strip. That axis becomes the fastest, so that
   the next factor finds its own first, and the last one restores the order. */
INLINE void apply_rows(Matrix factor, idx top, int rows, const Row *source, Row *target, idx rest) {
    const double *a[ROWS];
    EACH_ROW a[r] = factor.data + smaller(top + r, factor.rows - 1) * factor.step;
    for (idx j = 0; j < rest; j++) {
        Row sums[ROWS], *out = target + j * factor.rows + top;
        EACH_ROW EACH_VEC sums[r][v] = splat(0);
        for (idx k = 0; k < factor.columns; k++)
            EACH_ROW if (r < rows) EACH_VEC sums[r][v] += a[r][k] * source[k * rest + j][v];
        EACH_ROW if (r < rows && top + r < factor.rows) EACH_VEC out[r][v] = sums[r][v];
    }
}

static __attribute__((noinline)) void apply_factor(Matrix factor, const Row *source, Row *target, idx rest) {
    for (idx top = 0; top < factor.rows; top += ROWS)
        if (factor.rows - top > ROWS / 2) apply_rows(factor, top, ROWS, source, target, rest);
        else apply_rows(factor, top, ROWS / 2, source, target, rest);
}

/* How many rows of each strip move in or out at a time, so that memory is met in long runs. */
INLINE idx rows_at_once(const View *view) { return view->row_step == 1 ? view->rows : ROWS; }

static void chain_task(void *context, idx task, void *scratch) {
    const Chain *job = context;
    const View *source = &job->source, *target = &job->target;
    idx left = task * job->strips * STRIP, strips = smaller(job->strips, blocks_of(STRIP, source->columns - left));
    Row *spare = scratch, *results = spare + 2 * job->height, *given = results + job->height; /* one strip apart */
    idx rows_in = rows_at_once(source), rows_out = rows_at_once(target);
    Columns at[CHAIN_STRIPS];
    for (idx s = 0; s < strips; s++) locate(at + s, source, left + s * STRIP);
    for (idx i = 0; i < source->rows; i += rows_in)
        for (idx s = 0; s < strips; s++) {
            prefetch_tile(source, at + s, i + ROWS);
            load_strip(given + s * job->height + i, source, at + s, i, smaller(rows_in, source->rows - i));
        }
    for (idx s = 0; s < strips; s++) {
        const Row *from = given + s * job->height;
        for (idx f = 0, height = source->rows; f < job->count; f++) {
            Row *to = f + 1 < job->count ? spare + f % 2 * job->height : results + s * job->height;
            height /= job->factors[f].columns;
            apply_factor(job->factors[f], from, to, height);
            from = to, height *= job->factors[f].rows;
        }
        locate(at + s, target, left + s * STRIP);
    }
    for (idx i = 0; i < target->rows; i += rows_out)
        for (idx s = 0; s < strips; s++) {
            prefetch_tile(target, at + s, i + ROWS);
            store_strip(results + s * job->height + i, target, at + s, i, smaller(rows_out, target->rows - i));
        }
}

/* target = (factors[0] ⊗ factors[1] ⊗ …) source. The two may be the same array. */
static int kronecker(const Matrix *factors, int count, View source, View target, int threads) {
    Chain job = {factors, count, source, target, source.rows};
    for (idx f = 0, height = source.rows; f < count; f++) {
        height = height / factors[f].columns * factors[f].rows;
        job.height = larger(job.height, height);
    }
    job.strips = smaller(smaller(CHAIN_STRIPS, CHAIN_ROWS / job.height), source.columns / (STRIP * threads));
    job.strips = larger(1, job.strips);
    idx tasks = blocks_of(job.strips * STRIP, source.columns);
    return fastgp_parallel(chain_task, &job, tasks, threads, (job.strips + 3) * job.height * sizeof(Row));
}
