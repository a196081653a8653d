/* Matrix products along any axis of a tensor, and sums of triangles. */
#pragma once

#include "tile.h"

#define MOST_STRIPS 16
#define TASK_ROWS 512

typedef struct {
    View a, b, out;
    double scale;
    int flags;
    idx rows, strips, panels; /* per task; per panel; per task */
} Product;

/* ROWS rows of `a` over some of its columns, as `tile_product` reads them. */
typedef struct {
    const double *data;
    idx row_step, depth_step, from, to;
} Piece;

/* Row i on, over columns `from` to `to`: where they lie or, at an edge or with awkward strides, copied to `edge`. */
INLINE Piece piece_of(View a, idx i, idx from, idx to, double *edge) {
    Piece piece = {a.data + i * a.row_step + from * a.column_step, a.row_step, a.column_step, from, to};
    if (i + ROWS <= a.rows && (a.row_step == 1 || a.column_step == 1)) return piece;
    for (idx c = 0; c < to - from; c++)
        EACH_ROW edge[c * ROWS + r] = i + r < a.rows ? piece.data[r * a.row_step + c * a.column_step] : 0;
    return (Piece){edge, 1, ROWS, from, to};
}

/* The same for a symmetric `a` known by its upper triangle: left of the diagonal block, on it, and right of it. */
INLINE int symmetric_pieces(View a, idx i, idx from, idx to, double *edge, Piece *pieces) {
    View mirror = {a.data, a.rows, a.columns, a.column_step, a.row_step};
    int count = 0;
    if (from < i) pieces[count++] = piece_of(mirror, i, from, smaller(i, to), edge);
    if (from <= i && i < to) {
        idx end = smaller(i + ROWS, to);
        double *block = edge + (i - from) * ROWS;
        for (idx c = i; c < end; c++) EACH_ROW {
            idx at = smaller(i + r, c) * a.row_step + larger(i + r, c) * a.column_step;
            block[(c - i) * ROWS + r] = i + r < a.rows ? a.data[at] : 0;
        }
        pieces[count++] = (Piece){block, 1, ROWS, i, end};
    }
    idx right = larger(from, i + ROWS);
    if (right < to) pieces[count++] = piece_of(a, i, right, to, edge + (right - from) * ROWS);
    return count;
}

/* Rows `top` to `bottom` of the panel of columns that starts at `left`. */
static void multiply_panel(const Product *job, idx top, idx bottom, idx left, void *scratch) {
    View a = job->a;
    idx strips = smaller(job->strips, blocks_of(STRIP, job->b.columns - left)), height = smaller(DEPTH, a.columns);
    Row *packed = scratch, tile[ROWS];
    double *edge = (double *)(packed + job->strips * height);
    Columns source, targets[MOST_STRIPS];
    if (job->flags & UPPER) bottom = smaller(bottom, left + strips * STRIP);
    for (idx k = 0; k < a.columns && top < bottom; k += DEPTH) {
        idx end = smaller(k + DEPTH, a.columns);
        for (idx s = 0; s < strips; s++) {
            locate(&source, &job->b, left + s * STRIP);
            locate(targets + s, &job->out, left + s * STRIP);
            load_strip(packed + s * height, &job->b, &source, k, end - k);
        }
        for (idx i = top; i < bottom; i += ROWS) {
            idx rows = smaller(ROWS, a.rows - i);
            Piece pieces[3];
            int count = 1;
            if (job->flags & SYMMETRIC) count = symmetric_pieces(a, i, k, end, edge, pieces);
            else pieces[0] = piece_of(a, i, k, end, edge);
            for (idx s = job->flags & UPPER ? larger(0, i - left) / STRIP : 0; s < strips; s++) {
                prefetch_tile(&job->out, targets + s, i + ROWS);
                EACH_ROW EACH_VEC tile[r][v] = splat(0);
                if (k > 0 || job->flags & ACCUMULATE) load_strip(tile, &job->out, targets + s, i, rows);
                for (const Piece *p = pieces; p < pieces + count; p++)
                    tile_product(tile, job->scale, p->data, p->row_step, p->depth_step,
                                 packed + s * height + p->from - k, p->to - p->from, ROWS * p->row_step);
                store_strip(tile, &job->out, targets + s, i, rows);
            }
        }
    }
}

static void multiply_task(void *context, idx task, void *scratch) {
    const Product *job = context;
    idx down = blocks_of(job->rows, job->a.rows), top = task % down * job->rows, width = job->strips * STRIP;
    idx first = task / down * job->panels * width, end = smaller(first + job->panels * width, job->b.columns);
    for (idx left = first; left < end; left += width)
        multiply_panel(job, top, smaller(top + job->rows, job->a.rows), left, scratch);
}

/* out = scale · a b, or with ACCUMULATE out += that. With UPPER, fewer than SPILL entries left of the diagonal are
   written too. With SYMMETRIC, only the upper triangle of `a` is read. `a` has at least one column, in one run. */
static int multiply(View a, View b, View out, double scale, int flags, int threads) {
    idx height = smaller(DEPTH, a.columns), all_strips = larger(1, blocks_of(STRIP, b.columns));
    idx strips = smaller(MOST_STRIPS, (a.rows > 64 ? 96 : 192) / STRIP), shares = threads > 1 ? 2 * threads : 1;
    if (a.rows < 64 * shares) strips = smaller(strips, blocks_of(shares, all_strips));
    Product job = {a, b, out, scale, flags, 0, smaller(strips, all_strips), larger(1, smaller(64, all_strips / 512))};
    idx across = blocks_of(job.strips * job.panels, all_strips);
    idx down = larger(blocks_of(TASK_ROWS, a.rows), blocks_of(across, shares));
    job.rows = larger(32, blocks_of(ROWS * down, a.rows) * ROWS);
    size_t bytes = height * (job.strips * sizeof(Row) + ROWS * sizeof(double));
    return fastgp_parallel(multiply_task, &job, blocks_of(job.rows, a.rows) * across, threads, bytes);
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
