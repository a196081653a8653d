/* The register tile under every matrix product and factorisation, and the strips that feed it.

   The right-hand operand is copied into strips, each a few vectors wide. The left-hand one is read
   where it lies, one number at a time. */
#pragma once

#include "simd.h"

#define ROWS (LANES == 8 ? 8 : 4)
#define VECS (LANES == 2 ? 2 : 3)
#define STRIP (VECS * LANES)
#define DEPTH 384 /* rows of a strip used at once, so that a few strips stay in the second-level cache */

#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_VEC UNROLL for (int v = 0; v < VECS; v++)

typedef vec Row[VECS];

INLINE void add_tile(Row *tile, double scale, const double *a, idx row_step, idx depth_step, const Row *b,
                     idx depth, idx ahead) {
    Row sums[ROWS];
    EACH_ROW EACH_VEC sums[r][v] = splat(0);
    for (idx k = 0; k < depth; k++) {
        /* One cache line of the next tile's `a` per step. */
        idx line = depth_step == 1 ? k % ROWS * row_step + (k & -ROWS) : k * depth_step;
        prefetch(a, ahead + line);
        EACH_ROW {
            vec left = splat(a[r * row_step + k * depth_step]);
            EACH_VEC sums[r][v] += left * b[k][v];
        }
    }
    EACH_ROW EACH_VEC tile[r][v] += scale * sums[r][v];
}

/* tile += scale · A b, where A is (ROWS, depth) and a step of 1 runs along its rows or down its columns.
   The next call's A starts `ahead` doubles on. */
static __attribute__((noinline)) void tile_product(Row *tile, double scale, const double *a, idx row_step,
                                                   idx depth_step, const Row *b, idx depth, idx ahead) {
    if (depth_step == 1) add_tile(tile, scale, a, row_step, 1, b, depth, ahead);
    else add_tile(tile, scale, a, 1, depth_step, b, depth, ahead);
}

/* Where one strip's columns lie in a view. */
typedef struct {
    idx offset[STRIP];
    int count, contiguous[VECS], is_whole; /* whole: every vector is contiguous */
} Columns;

INLINE void locate(Columns *found, const View *view, idx first) {
    idx within = first % view->run, base = first / view->run * view->run_step;
    found->count = smaller(STRIP, view->columns - first);
    found->is_whole = 1;
    EACH_VEC {
        found->contiguous[v] = view->column_step == 1 && within + LANES <= view->run && (v + 1) * LANES <= found->count;
        found->is_whole &= found->contiguous[v];
        int steps = found->contiguous[v] ? 1 : LANES; /* a contiguous vector needs its first offset only */
        for (int lane = 0; lane < steps; lane++) {
            found->offset[v * LANES + lane] = base + within * view->column_step;
            within += found->contiguous[v] ? LANES : 1;
            if (within == view->run) within = 0, base += view->run_step;
        }
    }
}

/* How many of `count` rows can move as transposed squares, because the view's columns are contiguous instead. */
INLINE idx in_squares(const View *view, int lanes, idx count) {
    return view->row_step == 1 && lanes >= LANES ? count / LANES * LANES : 0;
}

/* Copy `count` rows of a view, from row `top`, into a strip. Columns past the view's end are zero. */
INLINE void load_strip(Row *strip, const View *view, const Columns *at, idx top, idx count) {
    const double *source = view->data + top * view->row_step;
    idx step = view->row_step;
    if (at->is_whole)
        for (idx k = 0; k < count; k++) EACH_VEC strip[k][v] = load(source + k * step + at->offset[v * LANES]);
    else EACH_VEC {
        const idx *offset = at->offset + v * LANES;
        int lanes = at->count - v * LANES;
        idx k = 0;
        if (at->contiguous[v]) for (; k < count; k++) strip[k][v] = load(source + k * step + offset[0]);
        for (vec square[LANES]; k < in_squares(view, lanes, count); k += LANES) {
            UNROLL EACH_LANE square[lane] = load(source + k + offset[lane]);
            transpose(square);
            UNROLL EACH_LANE strip[k + lane][v] = square[lane];
        }
        for (; k < count; k++) {
            vec row = {0};
            if (lanes >= LANES) UNROLL EACH_LANE row[lane] = source[k * step + offset[lane]];
            else UNROLL EACH_LANE if (lane < lanes) row[lane] = source[k * step + offset[lane]];
            strip[k][v] = row;
        }
    }
}

INLINE void store_strip(const Row *strip, const View *view, const Columns *at, idx top, idx count) {
    double *target = view->data + top * view->row_step;
    idx step = view->row_step;
    if (at->is_whole)
        for (idx k = 0; k < count; k++) EACH_VEC store(target + k * step + at->offset[v * LANES], strip[k][v]);
    else EACH_VEC {
        const idx *offset = at->offset + v * LANES;
        int lanes = at->count - v * LANES;
        idx k = 0;
        if (at->contiguous[v]) for (; k < count; k++) store(target + k * step + offset[0], strip[k][v]);
        for (vec square[LANES]; k < in_squares(view, lanes, count); k += LANES) {
            UNROLL EACH_LANE square[lane] = strip[k + lane][v];
            transpose(square);
            UNROLL EACH_LANE store(target + k + offset[lane], square[lane]);
        }
        for (int lane = 0; k < count && lane < smaller(LANES, lanes); lane++)
            for (idx rest = k; rest < count; rest++) target[offset[lane] + rest * step] = strip[rest][v][lane];
    }
}

INLINE void prefetch_tile(const View *view, const Columns *at, idx top) {
    if (at->is_whole)
        EACH_ROW EACH_VEC prefetch(view->data, (top + r) * view->row_step + at->offset[v * LANES] + LANES - 1);
}

INLINE View transposed_view(Matrix matrix) {
    return (View){matrix.data, matrix.columns, matrix.rows, 1, matrix.step, larger(1, matrix.rows), 0};
}

INLINE View view_of(Matrix matrix) {
    return (View){matrix.data, matrix.rows, matrix.columns, matrix.step, 1, larger(1, matrix.columns), 0};
}
