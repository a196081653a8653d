/* For many shifts bK + sI of one matrix: reflections that take K to a band, and the inverses of band matrices. */
#pragma once

#include "cholesky.h"

#define BAND_STRIPS (BAND / STRIP)
#define NEGLIGIBLE_SQUARE 1e-280

static double dot(const double *a, const double *b, idx count) {
    vec sums[4] = {{0}};
    idx k = 0;
    for (; k + 4 * LANES <= count; k += 4 * LANES)
        UNROLL for (int v = 0; v < 4; v++) sums[v] += load(a + k + v * LANES) * load(b + k + v * LANES);
    for (; k < count; k += LANES) sums[0] += load_some(a + k, count - k) * load_some(b + k, count - k);
    return sum_lanes(sums[0] + sums[1] + sums[2] + sums[3]);
}

/* Make `rows` lower triangular by reflections I − 2vvᵀ from the right, and write each v as a row of `normals`. */
static void reflect(Matrix rows, Matrix normals) {
    for (idx k = 0; k < normals.rows; k++) {
        idx count = rows.columns - k;
        double *row = entry(rows, k, k), *v = entry(normals, k, k), square = dot(row, row, count);
        double length = square > NEGLIGIBLE_SQUARE ? copysign(sqrt(square), row[0]) : 0;
        double scale = length ? 1 / sqrt(2 * (square + length * row[0])) : 0;
        memset(v - k, 0, k * sizeof(double));
        for (idx c = 1; c < count; c++) v[c] = scale * row[c], row[c] = 0;
        v[0] = length ? scale * (row[0] + length) : 1;
        row[0] = -length;
        for (idx j = k + 1; j < rows.rows; j++) {
            double *other = entry(rows, j, k), share = 2 * dot(other, v, count);
            for (idx c = 0; c < count; c++) other[c] -= share * v[c];
        }
    }
}

/* With Z = (L Lᵀ)⁻¹, Lᵀ Z = L⁻¹ is zero above the diagonal. So each block of Z there is a matrix G, one for each
   row of blocks, times the block below it, and a whole inverse costs BAND · n² flops. */
typedef struct {
    _Alignas(vec) double entries[BAND][BAND];
} Block;

typedef struct {
    Matrix band, upper;
    const Matrix *factors;
    const double *weights;
    double *traces;
    Block *diagonals, *climbs; /* for each system and each row of blocks: its weighted diagonal block of Z, and its G */
    idx count, blocks;
} Inverses;

/* product = a b, which is also added to `total`. */
static void multiply_blocks(const Block *a, const Block *b, Block *product, Block *total) {
    for (idx i = 0; i < BAND; i += ROWS)
        for (idx j = 0; j < BAND; j += STRIP) {
            Row sums[ROWS];
            EACH_ROW EACH_VEC sums[r][v] = splat(0);
            for (idx k = 0; k < BAND; k++) {
                prefetch(a->entries[i], k * ROWS - BAND * BAND); /* the block before is the next one needed */
                EACH_ROW EACH_VEC sums[r][v] += a->entries[i + r][k] * load(b->entries[k] + j + v * LANES);
            }
            EACH_ROW EACH_VEC {
                double *sum = total->entries[i + r] + j + v * LANES;
                store(product->entries[i + r] + j + v * LANES, sums[r][v]);
                store(sum, load(sum) + sums[r][v]);
            }
        }
}

/* One block of Z at row `top` from Lᵀ Z = L⁻¹, given the transpose of the block below it. */
static void solve_block(Matrix lower, idx top, int is_diagonal, const Block *below, Block *solved) {
    Row rows[2 * BAND * BAND_STRIPS] = {{{0}}};
    Panel window = {rows, top, 2 * BAND, BAND_STRIPS};
    View transposed = transposed_view((Matrix){(double *)below->entries, BAND, BAND, BAND});
    idx bottom = smaller(top + BAND, lower.rows);
    for (idx s = 0; s < BAND_STRIPS; s++) {
        Columns at;
        locate(&at, &transposed, s * STRIP);
        load_strip(row_of(window, s, top + BAND), &transposed, &at, 0, BAND);
    }
    for (idx i = top; is_diagonal && i < bottom; i++) *panel_entry(window, i, i - top) = 1;
    if (is_diagonal) forward_rows(lower, window, top, bottom);
    backward_rows(lower, window, top, bottom);
    for (idx s = 0; s < BAND_STRIPS; s++)
        for (idx r = 0; r < BAND; r++) memcpy(solved->entries[r] + s * STRIP, row_of(window, s, top + r), sizeof(Row));
}

/* Σ K ∘ Z over the block whose corner is (top, left), and over its mirror image. */
static double block_trace(Matrix band, const Block *block, idx top, idx left) {
    vec sums = {0};
    for (idx i = top; i < smaller(top + BAND, band.rows); i++)
        for (idx j = left; j < smaller(left + BAND, band.rows); j += LANES) {
            vec beyond = lane_numbers() + (double)(j - i);
            vec both = load_some(entry(band, i, j), band.rows - j) * load(block->entries[i - top] + j - left);
            sums += where(beyond >= 0, both) + where(beyond > 0, both);
        }
    return sum_lanes(sums);
}

static void diagonals_task(void *context, idx system, void *scratch) {
    const Inverses *job = context;
    Block identity = {{{0}}}, diagonal = identity, beside = identity, unused = identity;
    double with_band = 0, alone = 0;
    for (idx r = 0; r < BAND; r++) identity.entries[r][r] = 1;
    for (idx row = job->blocks - 1; row >= 0; row--) {
        idx top = row * BAND, place = system * job->blocks + row;
        solve_block(job->factors[system], top, 0, &identity, job->climbs + place);
        multiply_blocks(job->climbs + place, &diagonal, &beside, &unused);
        solve_block(job->factors[system], top, 1, &beside, &diagonal);
        with_band += block_trace(job->band, &diagonal, top, top) + block_trace(job->band, &beside, top, top + BAND);
        for (idx r = 0; r < BAND; r++) {
            alone += top + r < job->band.rows ? diagonal.entries[r][r] : 0;
            for (idx c = 0; c < BAND; c++)
                job->diagonals[place].entries[r][c] = job->weights[system] * diagonal.entries[r][c];
        }
    }
    job->traces[system] = with_band, job->traces[job->count + system] = alone;
}

static void inverse_sum_task(void *context, idx task, void *scratch) {
    const Inverses *job = context;
    idx column = job->blocks - 1 - task, left = column * BAND, n = job->upper.rows; /* the tallest first */
    Block *totals = scratch, products[2];
    memset(totals, 0, (column + 1) * sizeof(Block));
    for (idx first = 0; first < job->count * job->blocks; first += job->blocks) {
        const Block *below = job->diagonals + first + column;
        for (idx r = 0; r < BAND; r++)
            for (idx c = 0; c < BAND; c++) totals[column].entries[r][c] += below->entries[r][c];
        for (idx row = column - 1; row >= 0; below = products + row % 2, row--)
            multiply_blocks(job->climbs + first + row, below, products + row % 2, totals + row);
    }
    idx right = smaller(left + BAND, n);
    for (idx i = 0; i < right; i++)
        memcpy(entry(job->upper, i, left), totals[i / BAND].entries[i % BAND], (right - left) * sizeof(double));
}

/* For the band factors of some matrices Cⱼ: upper = Σ weights[j] Cⱼ⁻¹. `traces` gets each tr(band · Cⱼ⁻¹) and then
   each tr Cⱼ⁻¹, where `band` is an upper triangle with zeros beyond BAND. The aligned workspace holds two
   blocks for each factor and row of blocks. */
static int band_inverses(const Matrix *factors, int count, const double *weights, Matrix band, Matrix upper,
                         double *traces, double *workspace, int threads) {
    Inverses job = {band, upper, factors, weights, traces, .count = count, .blocks = blocks_of(BAND, band.rows)};
    job.diagonals = (Block *)workspace;
    job.climbs = job.diagonals + count * job.blocks;
    int status = fastgp_parallel(diagonals_task, &job, count, threads, 0);
    if (status == 0) status = fastgp_parallel(inverse_sum_task, &job, job.blocks, threads, job.blocks * sizeof(Block));
    return status;
}
