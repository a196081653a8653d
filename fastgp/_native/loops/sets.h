/* A cell conditioned on a small set of others, with a different set in each lane.

   With C the covariance of a set and its target, u = (−C_NN⁻¹ C_Nt, 1) and v = (C_NN⁻¹ r_N, 0), the target's
   error is e = uᵀr and its variance d = uᵀC u. Their derivatives are ∂e = uᵀ∂r − uᵀ∂C v and ∂d = uᵀ∂C u. */
#pragma once

#include "operations.h"

#define BLOCK 4           /* rows and columns of a register tile */
#define LEAST_PIVOT 1e-13 /* of a cell's variance; a cell with less left to tell is ignored */
#define EACH_IN_BLOCK(i) UNROLL for (int i = 0; i < BLOCK; i++)
#define blend_lanes(comparison, yes, no) (where(comparison, yes) + where(~(comparison), no))

typedef struct {
    const Program *program;
    Sets sets, others;
    Conditioned out;
    idx span;     /* targets per task */
    idx picks;    /* for `choose_informative` */
    int *chosen;
} SetJob;

/* One set in each lane: its members' rows of the table, and then the target's. */
typedef struct {
    const Sets *sets;
    vec *cells, *present;
    idx count, width, point; /* of members; of a cell; where in a cell its point starts */
} Group;

INLINE vec *take(vec **spare, idx count) { return (*spare += count) - count; }
INLINE const vec *member(const Group *group, idx i) { return group->cells + smaller(i, group->count) * group->width; }
INLINE idx basis_size(const Sets *sets) { return sets->linear.columns - sets->linear.rows; }
INLINE idx group_vectors(const Sets *sets) { return (sets->count + 1) * (sets->cells.columns + 1); }

INLINE Group place_group(const Sets *sets, vec **spare) {
    vec *cells = take(spare, group_vectors(sets));
    idx width = sets->cells.columns;
    return (Group){sets, cells, cells + (sets->count + 1) * width, sets->count, width, BASIS + basis_size(sets)};
}

/* Gather the sets from `first` on. VALUE becomes the residual, and KNOWN takes in all noise that no other
   cell shares. */
static void load_group(const Group *group, idx first) {
    const Sets *sets = group->sets;
    Matrix linear = sets->linear;
    for (idx i = 0; i <= group->count; i++) {
        vec *cell = group->cells + i * group->width, present = {0};
        const double *sources[LANES];
        UNROLL EACH_LANE {
            idx target = smaller(first + lane, sets->targets.rows - 1);
            idx number = i < group->count ? sets->neighbors[target * sets->count + i] : -1;
            present[lane] = number >= 0;
            sources[lane] = number < 0 ? sets->targets.data + target * sets->targets.step
                                       : sets->cells.data + number * sets->cells.step;
        }
        group->present[i] = present;
        for (idx c = 0; c < group->width; c++) {
            vec column = {0};
            UNROLL EACH_LANE column[lane] = sources[lane][c];
            cell[c] = column;
        }
    }
    for (idx i = 0; i <= group->count; i++) {
        vec *cell = group->cells + i * group->width;
        Lookup row = lookup(cell[OUTPUT], NULL, linear.step), own = lookup(cell[OUTPUT], NULL, linear.step + 1);
        for (idx b = 0; b < basis_size(sets); b++)
            cell[VALUE] -= cell[BASIS + b] * gather(linear.data + linear.rows + b, &row);
        if (!sets->correlated) cell[KNOWN] += cell[SHARE] * gather(linear.data, &own);
    }
}

INLINE Lookup noise_entry(const Sets *sets, const vec *a, const vec *b) {
    return lookup(a[OUTPUT] * (double)sets->linear.step + b[OUTPUT], NULL, 1);
}

INLINE vec shared_noise(const Sets *sets, const vec *a, const vec *b) {
    vec noise = where(a[OUTPUT] == b[OUTPUT], a[KNOWN]);
    if (sets->correlated) {
        Lookup entry = noise_entry(sets, a, b);
        noise += a[SHARE] * gather(sets->linear.data, &entry);
    }
    return where(a[ROW] == b[ROW], noise);
}

/* One cell against members j … j + BATCH − 1. */
INLINE Pairs pair_up(const vec *cell, const Group *group, idx j) {
    Pairs pairs = {cell + group->point, .columns = group->width - group->point};
    EACH_PARTNER pairs.z[b] = (const double *)(member(group, j + b) + group->point);
    return pairs;
}

/* The covariance, noise included, of one cell with every member and the target. */
static void covariances(const Program *program, Stage *stages, const vec *cell, const Group *group, vec *out) {
    for (idx j = 0; j <= group->count; j += BATCH) {
        Pairs pairs = pair_up(cell, group, j);
        lanewise_values(program, stages, &pairs, out + j);
    }
    for (idx j = 0; j <= group->count; j++) out[j] += shared_noise(group->sets, cell, member(group, j));
}

/* ---- The factor: members' rows, the target's, then the residuals', each padded to whole batches ---- */

INLINE idx row_start(idx i) { return i + (i / BATCH + 1) * (i / BATCH * BATCH / 2 + i % BATCH) * BATCH; }
INLINE idx factor_rows(idx count) { return blocks_of(BLOCK, count + 2) * BLOCK; }
INLINE idx batch_count(idx count) { return (row_start(count + 1) - count - 1) / BATCH; }

/* With `kept`, each batch leaves its stages there for `pull_back`. */
static void fill_matrix(const Program *program, Stage *stages, Stage *kept, const Group *group, vec *matrix) {
    idx count = group->count;
    vec *residuals = matrix + row_start(count + 1);
    memset(residuals, 0, (row_start(factor_rows(count)) - row_start(count + 1)) * sizeof(vec));
    for (idx i = 0; i <= count; i++) {
        const vec *cell = member(group, i);
        vec *row = matrix + row_start(i);
        for (idx j = 0; j <= i; j += BATCH) {
            Pairs pairs = pair_up(cell, group, j);
            if (!kept) lanewise_values(program, stages, &pairs, row + j);
            else lanewise_forward(program, kept, &pairs, row + j), kept += program->factor_count;
        }
        if (i < count) row[i] *= 1 + SET_JITTER;
        for (idx j = group->sets->correlated ? 0 : i; j <= i; j++)
            row[j] += shared_noise(group->sets, cell, member(group, j));
        residuals[i] = cell[VALUE];
    }
}

/* Eliminate the members from every row, in place. `scales` gets 1/Lᵢᵢ, or zero for a member ignored. The
   target's column is then left holding its variance and, below that, its error. */
static void eliminate_members(const Group *group, vec *matrix, vec *scales) {
    idx count = group->count;
    for (idx i = 0; i < factor_rows(count); i += BLOCK) {
        vec *rows[BLOCK];
        EACH_IN_BLOCK(r) rows[r] = matrix + row_start(i + r);
        for (idx j = 0; j <= i; j += BLOCK) {
            const vec *above[BLOCK];
            vec sums[BLOCK][BLOCK];
            EACH_IN_BLOCK(c) above[c] = matrix + row_start(j + c);
            EACH_IN_BLOCK(r) EACH_IN_BLOCK(c) sums[r][c] = rows[r][j + c];
            for (idx p = 0; p < smaller(j, count); p++)
                EACH_IN_BLOCK(r) EACH_IN_BLOCK(c) sums[r][c] -= rows[r][p] * above[c][p];
            EACH_IN_BLOCK(c) {
                if (j + c >= count) {
                    EACH_IN_BLOCK(r) rows[r][j + c] = sums[r][c];
                    continue;
                }
                if (j == i) {
                    vec pivot = sums[c][c] * group->present[j + c];
                    scales[j + c] = where(pivot > LEAST_PIVOT * rows[c][j + c], 1 / vsqrt(pivot));
                }
                EACH_IN_BLOCK(r) rows[r][j + c] = sums[r][c] *= scales[j + c];
                EACH_IN_BLOCK(later) if (later > c) EACH_IN_BLOCK(r) sums[r][later] -= sums[r][c] * above[later][j + c];
            }
        }
    }
}

static void substitute_back(idx count, const vec *matrix, const vec *scales, vec *restrict u, vec *restrict v) {
    for (idx i = 0; i < count; i++) u[i] = -matrix[row_start(count) + i], v[i] = matrix[row_start(count + 1) + i];
    u[count] = splat(1), v[count] = splat(0);
    for (idx i = count - 1; i >= 0; i--) {
        const vec *row = matrix + row_start(i);
        vec own_u = u[i] *= scales[i], own_v = v[i] *= scales[i];
        for (idx j = 0; j < i; j++) u[j] -= row[j] * own_u, v[j] -= row[j] * own_v;
    }
}

/* Add the gradient of `of_error`·e + `of_variance`·d to `slots`: the program's, then those of `linear`. */
static void pull_back(const Program *program, const Stage *kept, const Group *group, const vec *u, const vec *v,
                      vec of_error, vec of_variance, vec *w, vec *slots) {
    const Sets *sets = group->sets;
    vec *linear = slots + program->slot_count, weights[BATCH];
    for (idx i = 0; i <= group->count; i++) w[i] = of_variance * u[i] - of_error * v[i];
    for (idx i = 0; i <= group->count; i++) {
        const vec *cell = member(group, i);
        for (idx j = 0; j <= i; j += BATCH, kept += program->factor_count) {
            Pairs pairs = pair_up(cell, group, j);
            EACH_PARTNER weights[b] = j + b < i ? u[i] * w[j + b] + w[i] * u[j + b] : splat(0);
            if (i < j + BATCH) weights[i - j] = u[i] * w[i] * (i < group->count ? 1 + SET_JITTER : 1);
            lanewise_backward(program, kept, &pairs, weights, slots, NULL);
        }
        for (idx j = sets->correlated ? 0 : i; j <= i; j++) {
            const vec *other = member(group, j);
            vec weight = j < i ? u[i] * w[j] + w[i] * u[j] : u[i] * w[i];
            Lookup entry = noise_entry(sets, cell, other);
            scatter_add(linear, &entry, where(cell[ROW] == other[ROW], weight * cell[SHARE]));
        }
        Lookup row = lookup(cell[OUTPUT], NULL, sets->linear.step);
        for (idx b = 0; b < basis_size(sets); b++)
            scatter_add(linear + sets->linear.rows + b, &row, -of_error * u[i] * cell[BASIS + b]);
    }
}

/* The derivatives of e, then of d, in the target's point. The prior mean's part is left out. */
static void point_slopes(const Program *program, Stage *stages, const Group *group, const vec *u, const vec *v,
                         vec *unused, vec *slopes) {
    idx columns = group->width - group->point;
    vec values[BATCH], weights[BATCH];
    memset(slopes, 0, 2 * columns * sizeof(vec));
    for (idx j = 0; j <= group->count; j += BATCH) {
        Pairs pairs = pair_up(member(group, group->count), group, j);
        lanewise_forward(program, stages, &pairs, values);
        EACH_PARTNER weights[b] = j + b <= group->count ? -v[j + b] : splat(0);
        lanewise_backward(program, stages, &pairs, weights, unused, slopes);
        EACH_PARTNER weights[b] = j + b <= group->count ? 2 * u[j + b] : splat(0);
        lanewise_backward(program, stages, &pairs, weights, unused, slopes + columns);
    }
}

INLINE idx set_slots(const SetJob *job) {
    return job->program->slot_count + job->sets.linear.rows * job->sets.linear.step;
}

INLINE idx kept_stages(const SetJob *job) {
    return job->out.gradient || job->out.tangents ? batch_count(job->sets.count) * job->program->factor_count : 0;
}

static void condition_task(void *context, idx task, void *scratch) {
    const SetJob *job = context;
    const Program *program = job->program;
    const Conditioned *out = &job->out;
    idx count = job->sets.count, slot_count = set_slots(job), kept_count = kept_stages(job);
    idx end = smaller((task + 1) * job->span, job->sets.targets.rows);
    vec *spare = prepare_stages(program, scratch);
    Group group = place_group(&job->sets, &spare);
    vec *matrix = take(&spare, row_start(factor_rows(count))), *scales = take(&spare, count + 1);
    vec *u = take(&spare, count + 1), *v = take(&spare, count + 1), *w = take(&spare, count + 1);
    vec *slots = take(&spare, slot_count), *own = take(&spare, 2 * (slot_count + group.width));
    Stage *stages = scratch, *kept = kept_count ? (Stage *)spare : NULL;
    for (idx i = 0; i < kept_count; i++) {
        const Stage *stage = stages + i % program->factor_count;
        kept[i].variance = stage->variance, kept[i].weights = stage->weights;
        kept[i].weight_slopes = stage->weight_slopes;
    }
    memset(slots, 0, slot_count * sizeof(vec));
    for (idx first = task * job->span; first < end; first += LANES) {
        load_group(&group, first);
        fill_matrix(program, stages, kept, &group, matrix);
        vec least = LEAST_PIVOT * matrix[row_start(count) + count];
        eliminate_members(&group, matrix, scales);
        vec variance = matrix[row_start(count) + count], error = matrix[row_start(count + 1) + count];
        variance = blend_lanes(variance < least, least, variance);
        store_some(out->errors + first, error, end - first);
        store_some(out->variances + first, variance, end - first);
        if (!kept && !out->weights && !out->slopes) continue;
        substitute_back(count, matrix, scales, u, v);
        if (out->weights) unpack_rows(u, count + 1, out->weights, first, end);
        if (out->gradient) {
            vec precision = where(lane_numbers() < (double)(end - first), 1 / variance), pull = error * precision;
            pull_back(program, kept, &group, u, v, -pull, 0.5 * (pull * pull - precision), w, slots);
        }
        if (out->tangents) {
            memset(own, 0, 2 * slot_count * sizeof(vec));
            pull_back(program, kept, &group, u, v, 1 / vsqrt(variance), splat(0), w, own);
            pull_back(program, kept, &group, u, v, splat(0), sqrt(0.5) / variance, w, own + slot_count);
            unpack_rows(own, 2 * slot_count, out->tangents, first, end);
        }
        if (out->slopes) {
            point_slopes(program, stages, &group, u, v, own, own + slot_count);
            unpack_rows(own + slot_count, 2 * (group.width - group.point), out->slopes, first, end);
        }
    }
    for (idx slot = 0; out->gradient && slot < slot_count; slot++)
        out->gradient[task * slot_count + slot] = sum_lanes(slots[slot]);
}

static int run_sets(Task task, SetJob *job, idx vectors, int threads) {
    job->span = blocks_of(8 * SET_PARTS, larger(1, job->sets.targets.rows)) * 8;
    size_t bytes = stages_bytes(job->program) + (group_vectors(&job->sets) + vectors) * sizeof(vec);
    return fastgp_parallel(task, job, blocks_of(job->span, job->sets.targets.rows), threads, bytes);
}

/* Fill each part of `out` that is not NULL. */
static int condition(const Program *program, Sets sets, Conditioned out, int threads) {
    SetJob job = {program, sets, .out = out};
    idx vectors = row_start(factor_rows(sets.count)) + 4 * (sets.count + 1) + 3 * set_slots(&job);
    vectors += 2 * sets.cells.columns + kept_stages(&job) * blocks_of(sizeof(vec), sizeof(Stage));
    return run_sets(condition_task, &job, vectors, threads);
}

/* ---- The covariance between the errors of two targets ---- */

INLINE vec load_weight(const Sets *sets, idx first, idx i) {
    vec weight = {0};
    EACH_LANE weight[lane] = sets->weights[smaller(first + lane, sets->targets.rows - 1) * (sets->count + 1) + i];
    return weight;
}

static void error_covariance_task(void *context, idx task, void *scratch) {
    const SetJob *job = context;
    idx count = job->sets.count, end = smaller((task + 1) * job->span, job->sets.targets.rows);
    vec *spare = prepare_stages(job->program, scratch);
    Group left = place_group(&job->sets, &spare), right = place_group(&job->others, &spare);
    vec *weights = take(&spare, count + 1), *row = spare;
    for (idx first = task * job->span; first < end; first += LANES) {
        vec total = {0};
        load_group(&left, first);
        load_group(&right, first);
        for (idx j = 0; j <= count; j++) weights[j] = load_weight(&job->others, first, j);
        for (idx i = 0; i <= count; i++) {
            vec sum = {0};
            covariances(job->program, scratch, member(&left, i), &right, row);
            for (idx j = 0; j <= count; j++) sum += row[j] * weights[j];
            total += sum * load_weight(&job->sets, first, i);
        }
        store_some(job->out.variances + first, total, end - first);
    }
}

/* out[i] = uᵀ C u′ for the weights u of set i, and u′ of other set i, which is of the same size. */
static int error_covariance(const Program *program, Sets sets, Sets others, double *out, int threads) {
    SetJob job = {program, sets, others, .out.variances = out};
    return run_sets(error_covariance_task, &job, group_vectors(&others) + 2 * (sets.count + BATCH), threads);
}

/* ---- Choosing the members that tell most about the target ---- */

INLINE vec pick(const vec *values, idx step, const idx at[LANES]) {
    vec found = {0};
    UNROLL EACH_LANE found[lane] = values[at[lane] * step][lane];
    return found;
}

/* The member of highest squared correlation with the target, given those chosen so far; or the target. */
static void most_informative(idx count, const vec *shared, const vec *left, const vec *least, idx at[LANES]) {
    vec best = splat(count), top = splat(-1), bottom = splat(1);
    for (idx j = 0; j < count; j++) {
        vec gain = shared[j] * shared[j];
        bits better = (bits)(left[j] > least[j]) & (bits)(gain * bottom > top * left[j]);
        best = blend_lanes(better, splat(j), best);
        top = blend_lanes(better, gain, top), bottom = blend_lanes(better, left[j], bottom);
    }
    EACH_LANE at[lane] = best[lane];
}

static void choose_task(void *context, idx task, void *scratch) {
    const SetJob *job = context;
    const Sets *sets = &job->sets;
    idx count = sets->count, step = blocks_of(BATCH, count + 1) * BATCH, at[LANES];
    idx end = smaller((task + 1) * job->span, sets->targets.rows);
    vec *spare = prepare_stages(job->program, scratch);
    Group group = place_group(sets, &spare);
    vec *shared = take(&spare, step), *left = take(&spare, step), *least = take(&spare, step);
    vec *cell = take(&spare, group.width), *own = take(&spare, job->picks), *factor = spare;
    for (idx first = task * job->span; first < end; first += LANES) {
        load_group(&group, first);
        covariances(job->program, scratch, member(&group, count), &group, shared);
        for (idx j = 0; j <= count; j++) {
            vec values[BATCH];
            Pairs pairs = pair_up(member(&group, j), &group, j);
            lanewise_values(job->program, scratch, &pairs, values);
            left[j] = group.present[j] * (values[0] + shared_noise(sets, member(&group, j), member(&group, j)));
            least[j] = 1e3 * LEAST_PIVOT * left[j];
        }
        for (idx turn = 0; turn < job->picks; turn++) {
            most_informative(count, shared, left, least, at);
            for (idx lane = 0; lane < LANES && first + lane < end; lane++)
                job->chosen[(first + lane) * job->picks + turn] =
                    at[lane] < count ? sets->neighbors[(first + lane) * count + at[lane]] : -1;
            if (turn + 1 == job->picks) break;
            for (idx c = 0; c < group.width; c++) cell[c] = pick(group.cells + c, group.width, at);
            for (idx p = 0; p < turn; p++) own[p] = pick(factor + p * (step + 1), 1, at);
            vec *column = factor + turn * (step + 1), pivot = pick(left, 1, at);
            vec scale = where(pivot > 0, 1 / vsqrt(pivot)), explained = pick(shared, 1, at) * scale;
            covariances(job->program, scratch, cell, &group, column);
            for (idx j = 0; j < count; j += BATCH) {
                vec sums[BATCH];
                EACH_PARTNER sums[b] = column[j + b];
                for (idx p = 0; p < turn; p++) EACH_PARTNER sums[b] -= own[p] * factor[p * (step + 1) + j + b];
                EACH_PARTNER {
                    vec entry = column[j + b] = sums[b] * scale;
                    shared[j + b] -= entry * explained, left[j + b] -= entry * entry;
                }
            }
            left[count] = splat(0);
        }
    }
}

/* A partial Cholesky factorisation of each set whose pivots, written to `chosen` (targets, picks), lower the
   target's variance most. A member listed twice is chosen once. */
static int choose_informative(const Program *program, Sets sets, idx picks, int *chosen, int threads) {
    SetJob job = {program, sets, .picks = picks, .chosen = chosen};
    return run_sets(choose_task, &job, (picks + 3) * (sets.count + BATCH + 2) + sets.cells.columns, threads);
}
