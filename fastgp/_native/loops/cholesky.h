/* Cholesky factor, inverse and solves, all as one operation: a triangular solve on a panel of columns.

   A panel of the inverse is two solves on columns of the identity, and a panel of the factor is one solve
   with the rows above it. Panels are tasks, so threads meet no barrier, and every flop but O(n²) goes
   through the register tile. LAPACK's dpotrf and dpotri reach half that rate, and the threaded dpotrf in
   SciPy's wheels crashes from order 16,000.

   `lower` holds L, padded with the identity to a multiple of FACTOR_ALIGNMENT. `upper` holds a symmetric
   matrix's upper triangle. They may share a buffer, with `upper` starting SPILL columns to the right.

   A `lower` whose rows overlap, BAND + FACTOR_ALIGNMENT apart, is the factor of a band matrix, and only the blocks
   that the band crosses are touched. Its `upper` needs zeros from there to 2 · BAND off the diagonal. */
#pragma once

#include <math.h>
#include <sched.h>
#include <stdatomic.h>

#include "tile.h"

/* A pivot this small beside its diagonal entry is rounding error. */
#define SMALLEST_PIVOT 1e-14

/* Rows `top` to `top + height` of some strips. */
typedef struct {
    Row *data;
    idx top, height, strips;
} Panel;

typedef struct {
    Matrix lower, upper;
    View vectors;
    idx width;
    double jitter, *norms;
    int sweeps;
    _Atomic idx finished; /* rows of L */
    _Atomic idx failed;   /* 1 + the row of a bad pivot */
} Triangular;

INLINE Row *row_of(Panel panel, idx strip, idx row) { return panel.data + strip * panel.height + row - panel.top; }
INLINE double *entry(Matrix matrix, idx row, idx column) { return matrix.data + row * matrix.step + column; }

/* How far below its diagonal L can be other than zero. */
INLINE idx reach(Matrix lower) { return lower.step == BAND + FACTOR_ALIGNMENT ? BAND : lower.rows; }

/* The first column that row i of L stores. */
INLINE idx first_stored(Matrix lower, idx i) { return larger(0, (i & -FACTOR_ALIGNMENT) - reach(lower)); }

/* Wide panels read L fewer times; narrow ones waste less beside the diagonal and share out better. */
INLINE idx panel_width(Matrix lower) { return reach(lower) <= 400 ? BAND : lower.rows <= 1600 ? 48 : 96; }

static int run_panels(Task task, Triangular *job, idx columns, int threads) {
    size_t bytes = job->lower.rows * job->width * sizeof(double);
    return fastgp_parallel(task, job, blocks_of(job->width, columns), threads, bytes);
}

/* Solve with the diagonal block of L at row i, or with its transpose. */
INLINE void substitute(Matrix lower, idx i, Row *tile, int transposed) {
    const double *block = entry(lower, i, i);
    Row rows[ROWS];
    UNROLL for (int turn = 0; turn < ROWS; turn++) {
        int r = transposed ? ROWS - 1 - turn : turn;
        EACH_VEC rows[r][v] = tile[r][v];
        UNROLL for (int earlier = 0; earlier < turn; earlier++) {
            int k = transposed ? ROWS - 1 - earlier : earlier;
            double coupling = block[transposed ? k * lower.step + r : r * lower.step + k];
            EACH_VEC rows[r][v] -= coupling * rows[k][v];
        }
        double reciprocal = 1 / block[r * lower.step + r];
        EACH_VEC tile[r][v] = rows[r][v] *= reciprocal;
    }
}

/* Take the solved rows `from` to `to` out of the tiles at row i, from strip `first` on. */
INLINE void eliminate(Matrix lower, Panel panel, idx i, idx from, idx to, idx first, int transposed) {
    from = larger(from, i - reach(lower)), to = smaller(to, i + ROWS + reach(lower));
    for (idx s = first; s < panel.strips && from < to; s++) {
        Row *tile = row_of(panel, s, i), *solved = row_of(panel, s, from);
        if (transposed) tile_product(tile, -1, entry(lower, from, i), 1, lower.step, solved, to - from, -ROWS);
        else tile_product(tile, -1, entry(lower, i, from), lower.step, 1, solved, to - from, ROWS * lower.step);
    }
}

/* Finish rows `start` to `end` of L⁻¹·panel, given those above. */
static void forward_rows(Matrix lower, Panel panel, idx start, idx end) {
    for (idx k = larger(panel.top, start - reach(lower)); k < start; k += DEPTH)
        for (idx i = start; i < end; i += ROWS) eliminate(lower, panel, i, k, smaller(k + DEPTH, start), 0, 0);
    for (idx i = start; i < end; i += ROWS) {
        eliminate(lower, panel, i, start, i, 0, 0);
        for (idx s = 0; s < panel.strips; s++) substitute(lower, i, row_of(panel, s, i), 0);
    }
}

/* Finish rows `start` to `end` of L⁻ᵀ·panel, given those below. */
static void backward_rows(Matrix lower, Panel panel, idx start, idx end) {
    for (idx k = end, last = smaller(lower.rows, end + reach(lower)); k < last; k += DEPTH)
        for (idx i = end - ROWS; i >= start; i -= ROWS) eliminate(lower, panel, i, k, smaller(k + DEPTH, last), 0, 1);
    for (idx i = end - ROWS; i >= start; i -= ROWS) {
        eliminate(lower, panel, i, i + ROWS, end, 0, 1);
        for (idx s = 0; s < panel.strips; s++) substitute(lower, i, row_of(panel, s, i), 1);
    }
}

static void sweep(Matrix lower, Panel panel, int sweeps) {
    for (idx start = panel.top; sweeps & FORWARD && start < lower.rows; start += DEPTH)
        forward_rows(lower, panel, start, smaller(start + DEPTH, lower.rows));
    for (idx end = lower.rows; sweeps & BACKWARD && end > panel.top; end -= DEPTH)
        backward_rows(lower, panel, larger(end - DEPTH, panel.top), end);
}

/* Fill a panel from the columns of a view that start at `left`, with zeros beyond the view. */
static void load_panel(Panel panel, const View *view, idx left) {
    idx rows = smaller(panel.height, view->rows - panel.top);
    Columns at;
    for (idx s = 0; s < panel.strips; s++) {
        locate(&at, view, left + s * STRIP);
        load_strip(row_of(panel, s, panel.top), view, &at, panel.top, rows);
        memset(row_of(panel, s, panel.top + rows), 0, (panel.height - rows) * sizeof(Row));
    }
}

INLINE double *panel_entry(Panel panel, idx row, idx column) {
    return (double *)row_of(panel, column / STRIP, row) + column % STRIP;
}

/* Write rows `from` to `to` of LANES columns of the panel along a matrix's rows from j on, as far as it reaches. */
INLINE void lay_columns(Panel panel, idx column, idx from, idx to, Matrix matrix, idx j) {
    for (vec square[LANES]; from < to; from += LANES) {
        UNROLL EACH_LANE square[lane] = load(panel_entry(panel, from + lane, column));
        transpose(square);
        UNROLL EACH_LANE if (j + lane < matrix.rows) store_some(entry(matrix, j + lane, from), square[lane], to - from);
    }
}

/* Factorise the diagonal block at row i of the panel whose first column is `left`. */
static int factor_block(Triangular *job, Panel panel, idx left, idx i) {
    double block[ROWS][ROWS];
    EACH_ROW memcpy(block[r], panel_entry(panel, i + r, i - left), sizeof block[r]);
    EACH_ROW {
        double original = i + r < job->upper.rows ? *entry(job->upper, i + r, i + r) : 1;
        double pivot = i + r < job->upper.rows ? block[r][r] + job->jitter * original : 1;
        if (!(pivot > SMALLEST_PIVOT * fabs(original) && pivot < INFINITY)) {
            job->failed = i + r + 1;
            return 0;
        }
        double root = sqrt(pivot), reciprocal = 1 / pivot;
        *entry(job->lower, i + r, i + r) = root;
        UNROLL for (int c = r + 1; c < ROWS; c++) {
            *entry(job->lower, i + c, i + r) = block[r][c] * reciprocal * root;
            UNROLL for (int k = c; k < ROWS; k++) block[c][k] -= block[r][c] * reciprocal * block[r][k];
        }
    }
    return 1;
}

static void cholesky_task(void *context, idx task, void *scratch) {
    Triangular *job = context;
    Matrix lower = job->lower;
    idx left = task * job->width, right = smaller(left + job->width, lower.rows);
    idx top = first_stored(lower, left);
    Panel panel = {scratch, top, right - top, blocks_of(STRIP, right - left)};
    View upper = view_of(job->upper);
    if (job->failed) return;
    load_panel(panel, &upper, left);
    for (idx start = top; start < left; start += job->width) {
        while (job->finished <= start && !job->failed) sched_yield();
        if (job->failed) return;
        forward_rows(lower, panel, start, start + job->width);
        for (idx j = left; j < right; j += LANES)
            lay_columns(panel, j - left, larger(start, first_stored(lower, j)), start + job->width, lower, j);
    }
    for (idx k = top; k < left; k += DEPTH)
        for (idx i = left; i < right; i += ROWS)
            eliminate(lower, panel, i, k, smaller(k + DEPTH, left), (i - left) / STRIP, 0);
    for (idx i = left; i < right; i += ROWS) {
        eliminate(lower, panel, i, left, i, (i - left) / STRIP, 0);
        if (!factor_block(job, panel, left, i)) return;
        for (idx s = (i + ROWS - left) / STRIP; s < panel.strips; s++) substitute(lower, i, row_of(panel, s, i), 0);
        for (idx j = i + ROWS; j < right; j += LANES) lay_columns(panel, j - left, i, i + ROWS, lower, j);
    }
    job->finished = right;
}

/* L Lᵀ = `upper` with its diagonal times 1 + jitter. Returns 0, or 1 + the row of a bad pivot. */
static int cholesky(Matrix upper, Matrix lower, double jitter, int threads) {
    Triangular job = {lower, upper, .width = panel_width(lower), .jitter = jitter};
    return run_panels(cholesky_task, &job, lower.rows, threads) ? -1 : (int)job.failed;
}

static void invert_task(void *context, idx task, void *scratch) {
    const Triangular *job = context;
    idx n = job->upper.rows, left = task * job->width, right = smaller(left + job->width, n);
    Panel panel = {scratch, left, job->lower.rows - left, blocks_of(STRIP, right - left)};
    memset(scratch, 0, panel.strips * panel.height * sizeof(Row));
    for (idx j = left; j < right; j++) *panel_entry(panel, j, j - left) = 1;
    sweep(job->lower, panel, FORWARD | BACKWARD);
    for (idx start = left; start < n; start += 128)
        for (idx j = left; j < right; j += LANES)
            lay_columns(panel, j - left, larger(start, j), smaller(start + 128, n), job->upper, j);
}

/* upper = (L Lᵀ)⁻¹. Fewer than LANES entries left of the diagonal are written too. */
static int invert(Matrix lower, Matrix upper, int threads) {
    Triangular job = {lower, upper, .width = panel_width(lower)};
    return run_panels(invert_task, &job, upper.rows, threads);
}

static void solve_task(void *context, idx task, void *scratch) {
    const Triangular *job = context;
    const View *vectors = &job->vectors;
    idx left = task * job->width, right = smaller(left + job->width, vectors->columns);
    Panel panel = {scratch, 0, job->lower.rows, blocks_of(STRIP, right - left)};
    load_panel(panel, vectors, left);
    sweep(job->lower, panel, job->sweeps);
    for (idx s = 0; s < panel.strips; s++) {
        const Row *strip = row_of(panel, s, 0);
        Columns at;
        locate(&at, vectors, left + s * STRIP);
        if (job->norms) {
            Row sums = {{0}};
            for (idx k = 0; k < vectors->rows; k++) EACH_VEC sums[v] += strip[k][v] * strip[k][v];
            memcpy(job->norms + left + s * STRIP, sums, at.count * sizeof(double));
        } else store_strip(strip, vectors, &at, 0, vectors->rows);
    }
}

/* One vector would leave most of a strip empty, so here the lanes run along the rows of L. */
static void solve_vector_task(void *context, idx column, void *scratch) {
    const Triangular *job = context;
    View given = job->vectors;
    Matrix lower = job->lower;
    double *x = scratch, norm = 0;
    double *vector = given.data + column / given.run * given.run_step + column % given.run * given.column_step;
    for (idx i = 0; i < lower.rows; i++) x[i] = i < given.rows ? vector[i * given.row_step] : 0;
    for (idx i = 0; job->sweeps & FORWARD && i < lower.rows; i += ROWS) {
        vec sums[ROWS] = {{0}};
        for (idx k = first_stored(lower, i); k < i; k += LANES)
            EACH_ROW sums[r] += load(entry(lower, i + r, k)) * load(x + k);
        EACH_ROW {
            double rest = x[i + r] - sum_lanes(sums[r]);
            for (int k = 0; k < r; k++) rest -= *entry(lower, i + r, i + k) * x[i + k];
            x[i + r] = rest / *entry(lower, i + r, i + r);
        }
    }
    for (idx i = lower.rows - ROWS; job->sweeps & BACKWARD && i >= 0; i -= ROWS) {
        double solved[ROWS];
        for (int r = ROWS - 1; r >= 0; r--) {
            double rest = x[i + r];
            for (int k = ROWS - 1; k > r; k--) rest -= *entry(lower, i + k, i + r) * solved[k];
            x[i + r] = solved[r] = rest / *entry(lower, i + r, i + r);
        }
        for (idx k = first_stored(lower, i); k < i; k += LANES) {
            vec rest = load(x + k);
            EACH_ROW rest -= solved[r] * load(entry(lower, i + r, k));
            store(x + k, rest);
        }
    }
    for (idx i = 0; i < given.rows; i++)
        if (job->norms) norm += x[i] * x[i];
        else vector[i * given.row_step] = x[i];
    if (job->norms) job->norms[column] = norm;
}

/* Solve in place; or, given `norms`, leave the vectors alone and write each solution's squared norm. */
static int solve(Matrix lower, View vectors, int sweeps, double *norms, int threads) {
    Triangular job = {lower, .vectors = vectors, .width = 1, .norms = norms, .sweeps = sweeps};
    if (vectors.columns <= 2) return run_panels(solve_vector_task, &job, vectors.columns, threads);
    job.width = smaller(96, blocks_of(STRIP * threads, vectors.columns) * STRIP);
    return run_panels(solve_task, &job, vectors.columns, threads);
}
