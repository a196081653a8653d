/* A covariance program over whole matrices: compute a tile, reduce it, drop it.
   How the work is cut depends on the shapes alone, so the thread count changes no bit of a result. */
#pragma once

#include <stdlib.h>

#include "program.h"

#define PANEL_DOUBLES 4096  /* of packed points, to stay in the first-level cache */
#define MATRIX_TASK_ROWS 64 /* so that two threads seldom fault on the same fresh page */
#define MATRIX_TASK_COLUMNS 8192
#define MOST_PARTS 64 /* of a sum that tasks share */
#define MOST_PARTIAL_COLUMNS 384 /* of tangents, over all the tasks that share their sum */

typedef struct {
    const Program *program;
    Matrix x, z, given;
    int flags;
    idx span; /* points per task */
    double *out, *z_gradient;
    const double *weights;
} Job;

/* Points first … first + LANES − 1, one to a lane. The last point fills any lanes left over. */
INLINE void pack_points(Matrix points, idx first, vec *packed) {
    const double *rows[LANES];
    UNROLL EACH_LANE rows[lane] = points.data + smaller(first + lane, points.rows - 1) * points.step;
    idx c = 0;
    for (vec square[LANES]; c + LANES <= points.columns; c += LANES) {
        UNROLL EACH_LANE square[lane] = load(rows[lane] + c);
        transpose(square);
        UNROLL EACH_LANE packed[c + lane] = square[lane];
    }
    for (; c < points.columns; c++) UNROLL EACH_LANE packed[c][lane] = rows[lane][c];
}

INLINE void choose_partners(Pairs *pairs, Matrix points, idx first) {
    EACH_PARTNER pairs->z[b] = points.data + smaller(first + b, points.rows - 1) * points.step;
}

INLINE idx panel_points(Matrix points) {
    return larger(1, smaller(512, PANEL_DOUBLES / larger(1, points.columns)) / 8) * 8;
}

static int run(Task task, Job *job, idx tasks, idx vectors, int threads) {
    return fastgp_parallel(task, job, tasks, threads, stages_bytes(job->program) + vectors * sizeof(vec));
}

/* Run tasks that each leave a partial gradient in `job->out`, and add those up in order. */
static int run_summed(Task task, Job *job, idx points, idx vectors, double *gradient, int threads) {
    idx slots = job->program->slot_count;
    job->span = blocks_of(16 * MOST_PARTS, larger(1, points)) * 16;
    idx tasks = blocks_of(job->span, points);
    job->out = malloc((tasks * slots + 1) * sizeof(double));
    int status = job->out ? run(task, job, tasks, vectors, threads) : -1;
    for (idx i = 0; status == 0 && i < tasks * slots; i++) gradient[i % slots] += job->out[i];
    free(job->out);
    return status;
}

static void finish_part(const Job *job, idx task, const vec *slots) {
    idx count = job->program->slot_count;
    for (idx slot = 0; slot < count; slot++) job->out[task * count + slot] = sum_lanes(slots[slot]);
}

/* Write vectors that hold one point per lane as rows of `out`. */
INLINE void unpack_rows(const vec *packed, idx width, double *out, idx first, idx end) {
    for (idx lane = 0; lane < LANES && first + lane < end; lane++)
        for (idx c = 0; c < width; c++) out[(first + lane) * width + c] = packed[c][lane];
}

static void matrix_task(void *context, idx task, void *scratch) {
    const Job *job = context;
    Matrix x = job->x, z = job->z, out = job->given;
    idx across = blocks_of(MATRIX_TASK_COLUMNS, z.rows), panel = panel_points(z);
    idx top = task / across * job->span, bottom = smaller(top + job->span, x.rows);
    idx left = task % across * MATRIX_TASK_COLUMNS, right = smaller(left + MATRIX_TASK_COLUMNS, z.rows);
    vec *packed = prepare_stages(job->program, scratch), values[BATCH];
    Pairs pairs = {.columns = x.columns};
    for (idx start = job->flags & UPPER ? larger(left, top) : left; start < right; start += panel) {
        idx end = smaller(start + panel, right);
        for (idx j = start; j < end; j += LANES) pack_points(z, j, packed + (j - start) / LANES * z.columns);
        for (idx i = top; i < bottom; i += BATCH) {
            choose_partners(&pairs, x, i);
            for (idx j = job->flags & UPPER ? larger(start, i) : start; j < end; j += LANES) {
                pairs.x = packed + (j - start) / LANES * z.columns;
                tile_values(job->program, scratch, &pairs, values);
                double *corner = out.data + i * out.step + j;
                if (i + BATCH <= bottom && j + LANES <= end) EACH_PARTNER store(corner + b * out.step, values[b]);
                else for (int b = 0; b < BATCH && i + b < bottom; b++)
                    store_some(corner + b * out.step, values[b], end - j);
            }
        }
    }
}

/* out[i, j] = k(x[i], z[j]). With UPPER, up to BATCH entries left of the diagonal are written too. */
static int matrix(const Program *program, Matrix x, Matrix z, Matrix out, int flags, int threads) {
    Job job = {program, x, z, out, flags, MATRIX_TASK_ROWS * larger(1, smaller(4, x.rows / 512))};
    idx tasks = blocks_of(job.span, x.rows) * blocks_of(MATRIX_TASK_COLUMNS, z.rows);
    return run(matrix_task, &job, tasks, panel_points(z) / LANES * z.columns, threads);
}

static void diagonal_task(void *context, idx task, void *scratch) {
    const Job *job = context;
    Matrix x = job->x;
    vec *packed = prepare_stages(job->program, scratch), *slots = packed + x.columns;
    vec values[BATCH], weights[BATCH] = {{0}};
    Pairs pairs = {packed, .columns = x.columns};
    EACH_PARTNER pairs.z[b] = (const double *)packed;
    memset(slots, 0, job->program->slot_count * sizeof(vec));
    for (idx i = task * job->span; i < smaller((task + 1) * job->span, x.rows); i += LANES) {
        pack_points(x, i, packed);
        lanewise_forward(job->program, scratch, &pairs, values);
        if (job->weights) {
            weights[0] = load_some(job->weights + i, x.rows - i);
            lanewise_backward(job->program, scratch, &pairs, weights, slots, NULL);
        } else store_some(job->out + i, values[0], x.rows - i);
    }
    if (job->weights) finish_part(job, task, slots);
}

/* out[i] = k(x[i], x[i]); or with weights, add the gradient of their weighted sum to `out`. */
static int diagonal(const Program *program, Matrix x, double *out, const double *weights, int threads) {
    Job job = {program, x, .span = 1024, .out = out, .weights = weights};
    idx vectors = x.columns + program->slot_count;
    if (weights) return run_summed(diagonal_task, &job, x.rows, vectors, out, threads);
    return run(diagonal_task, &job, blocks_of(job.span, x.rows), vectors, threads);
}

/* Row first … first + BATCH − 1 of one column of `vectors`, with zeros past the end. */
INLINE void splat_weights(Matrix vectors, idx first, idx column, vec weights[BATCH]) {
    const double *source = vectors.data + first * vectors.step + column;
    if (first + BATCH <= vectors.rows) EACH_PARTNER weights[b] = splat(source[b * vectors.step]);
    else EACH_PARTNER weights[b] = splat(first + b < vectors.rows ? source[b * vectors.step] : 0);
}

INLINE void reduce_rows(const Job *job, idx task, void *scratch, int differentiate) {
    const Program *program = job->program;
    Matrix x = job->x, z = job->z, vectors = job->given;
    idx each = differentiate ? program->slot_count : 1, width = vectors.columns * each;
    vec *packed = prepare_stages(program, scratch), *sums = packed + x.columns, values[BATCH], weights[BATCH];
    Pairs pairs = {packed, .columns = x.columns};
    for (idx i = task * job->span; i < smaller((task + 1) * job->span, x.rows); i += LANES) {
        pack_points(x, i, packed);
        memset(sums, 0, width * sizeof(vec));
        for (idx j = 0; j < z.rows; j += BATCH) {
            choose_partners(&pairs, z, j);
            (differentiate ? tile_forward : tile_values)(program, scratch, &pairs, values);
            for (idx v = 0; v < vectors.columns; v++) {
                splat_weights(vectors, j, v, weights);
                if (differentiate) tile_backward(program, scratch, &pairs, weights, sums + v * each, NULL);
                else sums[v] += contract(values, weights);
            }
        }
        unpack_rows(sums, width, job->out, i, x.rows);
    }
}

static void matvec_task(void *job, idx task, void *scratch) { reduce_rows(job, task, scratch, 0); }
static void tangents_task(void *job, idx task, void *scratch) { reduce_rows(job, task, scratch, 1); }

/* out (x.rows, vectors) = K(x, z) · vectors. */
static int matvec(const Program *program, Matrix x, Matrix z, Matrix vectors, double *out, int threads) {
    Job job = {program, x, z, vectors, .span = 32, .out = out};
    return run(matvec_task, &job, blocks_of(job.span, x.rows), x.columns + vectors.columns, threads);
}

/* out (x.rows, vectors, slots) = ∂K(x, z)/∂slot · vectors. */
static int tangents(const Program *program, Matrix x, Matrix z, Matrix vectors, double *out, int threads) {
    Job job = {program, x, z, vectors, .span = 16, .out = out};
    idx sums = vectors.columns * program->slot_count;
    return run(tangents_task, &job, blocks_of(job.span, x.rows), x.columns + sums, threads);
}

/* The weights of one tile, with zeros outside the matrix. For UPPER, those of the mirrored half too. */
INLINE void load_weights(const Job *job, idx i, idx j, vec weights[BATCH]) {
    Matrix given = job->given;
    const double *corner = given.data + i * given.step + j;
    int upper = job->flags & UPPER;
    if (i + BATCH <= (upper ? j : given.rows) && j + LANES <= given.columns) {
        EACH_PARTNER weights[b] = (upper ? 2. : 1.) * load(corner + b * given.step);
        return;
    }
    for (int b = 0; b < BATCH; b++) {
        vec row = i + b < given.rows ? load_some(corner + b * given.step, given.columns - j) : splat(0);
        vec beyond = lane_numbers() + (double)(j - i - b);
        weights[b] = upper ? where(beyond >= 0, row) + where(beyond > 0, row) : row;
    }
}

static void pullback_task(void *context, idx task, void *scratch) {
    const Job *job = context;
    const Program *program = job->program;
    Matrix x = job->x, z = job->z;
    idx d = z.columns, panel = smaller(panel_points(z), job->span), packed_size = panel / LANES * d;
    idx left = (blocks_of(job->span, z.rows) - 1 - task) * job->span; /* the tallest first */
    idx right = smaller(left + job->span, z.rows);
    vec *packed = prepare_stages(program, scratch), *inputs = packed + packed_size, *slots = inputs + packed_size;
    vec values[BATCH], weights[BATCH];
    Pairs pairs = {.columns = d};
    memset(slots, 0, program->slot_count * sizeof(vec));
    for (idx start = left; start < right; start += panel) {
        idx end = smaller(start + panel, right);
        for (idx j = start; j < end; j += LANES) pack_points(z, j, packed + (j - start) / LANES * d);
        memset(inputs, 0, packed_size * sizeof(vec));
        for (idx i = 0; i < (job->flags & UPPER ? end : x.rows); i += BATCH) {
            choose_partners(&pairs, x, i);
            for (idx j = job->flags & UPPER ? larger(start, i) : start; j < end; j += LANES) {
                idx offset = (j - start) / LANES * d;
                pairs.x = packed + offset;
                EACH_PARTNER prefetch(job->given.data, (i + BATCH + b) * job->given.step + j);
                tile_forward(program, scratch, &pairs, values);
                load_weights(job, i, j, weights);
                tile_backward(program, scratch, &pairs, weights, slots, job->z_gradient ? inputs + offset : NULL);
            }
        }
        for (idx j = start; job->z_gradient && j < end; j += LANES)
            unpack_rows(inputs + (j - start) / LANES * d, d, job->z_gradient, j, end);
    }
    finish_part(job, task, slots);
}

/* Add the gradient of Σ weights ∘ K(x, z) in the slots to `gradient`, and write that in z to `z_gradient`
   unless it is NULL. With UPPER, z is x and the weights are the upper triangle of a symmetric matrix. */
static int pullback(const Program *program, Matrix x, Matrix z, Matrix weights, int flags, double *gradient,
                    double *z_gradient, int threads) {
    Job job = {program, x, z, weights, flags, .z_gradient = z_gradient};
    idx vectors = 2 * panel_points(z) / LANES * z.columns + program->slot_count;
    return run_summed(pullback_task, &job, z.rows, vectors, gradient, threads);
}

/* Task t takes every `span`-th batch of rows from the t-th on, so that all get a like share of the triangle. */
static void derivatives_task(void *context, idx task, void *scratch) {
    const Job *job = context;
    const Program *program = job->program;
    const double *v = job->weights;
    idx n = job->x.rows, d = job->x.columns, count = program->slot_count, groups = blocks_of(LANES, n);
    vec *packed = prepare_stages(program, scratch), *sums = packed + groups * d, *slots = sums + groups * count;
    vec values[BATCH], kept[BATCH] = {{0}}, both_sides[BATCH] = {{0}};
    Pairs pairs = {.columns = d};
    Mirror mirror = {.by_partner = slots + count};
    for (idx j = 0; j < n; j += LANES) pack_points(job->x, j, packed + j / LANES * d);
    memset(sums, 0, (groups + 1) * count * sizeof(vec));
    for (idx i = task * BATCH; i < n; i += job->span * BATCH) {
        choose_partners(&pairs, job->x, i);
        memset(mirror.by_partner, 0, count * BATCH * sizeof(vec));
        for (idx j = i; j < n; j += LANES) {
            pairs.x = packed + j / LANES * d;
            tile_forward(program, scratch, &pairs, values);
            mirror.own = load_some(v + j, n - j), mirror.by_own = sums + j / LANES * count;
            if (job->given.data) load_weights(job, i, j, mirror.weights);
            if (j <= i + BATCH) EACH_PARTNER { /* past the diagonal they no longer change */
                vec beyond = lane_numbers() + (double)(j - i - b), partner = splat(i + b < n ? v[i + b] : 0);
                kept[b] = where(beyond >= 0, splat(1)), mirror.partners[b] = where(beyond > 0, partner);
                both_sides[b] = partner + mirror.partners[b];
            }
            EACH_PARTNER mirror.weights[b] -= mirror.own * both_sides[b];
            backward(program, scratch, &pairs, 0, kept, slots, NULL, &mirror);
        }
        for (idx slot = 0; slot < count; slot++)
            for (idx b = 0; b < BATCH && i + b < n; b += LANES) {
                vec square[LANES], *sum = sums + (i + b) / LANES * count + slot;
                UNROLL EACH_LANE square[lane] = mirror.by_partner[slot * BATCH + b + lane];
                transpose(square);
                UNROLL EACH_LANE *sum += square[lane];
            }
    }
    double *out = job->out + task * (n + 1) * count;
    for (idx j = 0; j < n; j += LANES) unpack_rows(sums + j / LANES * count, count, out, j, n);
    for (idx slot = 0; slot < count; slot++) out[n * count + slot] = sum_lanes(slots[slot]);
}

/* `tangents` and `pullback` of K(x, x) in one pass over its upper triangle. The first x.rows rows of `out` get
   ∂K/∂slot · v, and one more gets the gradient of Σ (weights − vvᵀ) ∘ K, unless `weights` has no data. */
static int derivatives(const Program *program, Matrix x, const double *v, Matrix weights, double *out, int threads) {
    idx count = program->slot_count, size = (x.rows + 1) * count;
    idx tasks = larger(1, smaller(blocks_of(128, x.rows), MOST_PARTIAL_COLUMNS / larger(1, count)));
    Job job = {program, x, x, weights, UPPER, tasks, malloc((tasks * size + 1) * sizeof(double)), .weights = v};
    idx vectors = blocks_of(LANES, x.rows) * (x.columns + count) + (1 + BATCH) * count;
    int status = job.out ? run(derivatives_task, &job, tasks, vectors, threads) : -1;
    memset(out, 0, size * sizeof(double));
    for (idx task = 0; status == 0 && task < tasks; task++)
        for (idx i = 0; i < size; i++) out[i] += job.out[task * size + i];
    free(job.out);
    return status;
}
