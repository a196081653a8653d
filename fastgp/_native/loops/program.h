/* A covariance program's value and reverse derivative on one batch of pairs.

   A batch pairs LANES points with each of BATCH partners. A partner is one point for all lanes (a tile
   of a matrix) or, `lanewise`, another point in each lane (one entry of LANES small matrices).
   Differences are taken before scaling, so a large offset in a column costs no accuracy. */
#pragma once

#include <math.h>

#include "profiles.h"

#define BATCH 8
#define EACH_PARTNER UNROLL for (int b = 0; b < BATCH; b++)

typedef struct {
    const vec *x;           /* by column */
    const double *z[BATCH]; /* each by column: doubles, or vecs if lanewise */
    idx columns;
} Pairs;

/* A factor at the current parameters, and what the forward pass leaves for the backward one. */
typedef struct {
    vec value[BATCH], slope[BATCH], shape_slope[BATCH]; /* all without the variance */
    double variance;
    double *weights;       /* of each column's term */
    double *weight_slopes; /* ∂weight/∂lengthscale */
} Stage;

INLINE vec partner(const Pairs *pairs, int lanewise, int b, idx column) {
    return lanewise ? ((const vec *)pairs->z[b])[column] : splat(pairs->z[b][column]);
}

static size_t stages_bytes(const Program *program) {
    size_t bytes = 0;
    for (int f = 0; f < program->factor_count; f++)
        bytes += sizeof(Stage) + 2 * sizeof(double) * program->factors[f].count;
    return blocks_of(sizeof(vec), bytes) * sizeof(vec);
}

/* Lay out the stages at the start of `scratch`, and return the first free place after them. */
static vec *prepare_stages(const Program *program, void *scratch) {
    Stage *stage = scratch;
    double *spare = (double *)(stage + program->factor_count);
    for (const Factor *f = program->factors; f < program->factors + program->factor_count; f++, stage++) {
        stage->variance = f->variance < 0 ? 1 : program->values[f->variance];
        stage->weights = spare;
        stage->weight_slopes = spare + f->count;
        spare += 2 * f->count;
        for (int c = 0; f->kind <= DOT && c < f->count; c++) {
            double length = program->values[f->lengthscale + c * f->lengthscale_step];
            stage->weights[c] = f->kind == POWER_NORM ? pow(length, -f->order) : 1 / (length * length);
            stage->weight_slopes[c] = -f->order * stage->weights[c] / length;
        }
    }
    return (vec *)((char *)scratch + stages_bytes(program));
}

/* ---- Factors that sum a term per column and apply a profile ---- */

/* `setting` is the norm's order, the reciprocal of the period, or a dot product's origin. */
INLINE vec term(Kind kind, vec x, vec z, double setting) {
    vec gap = x - z;
    switch (kind) {
    case POWER_NORM: return setting == 1 ? vabs(gap) : vpow(vabs(gap), setting);
    case PERIODIC: gap = 2 * vsinpi(gap * setting); return gap * gap;
    case HAMMING: return where(x != z, splat(1));
    case DOT: return (x - setting) * (z - setting);
    default: return gap * gap;
    }
}

/* ∂term/∂x. */
INLINE vec term_slope(Kind kind, vec x, vec z, double setting) {
    switch (kind) {
    case POWER_NORM: return where(x != z, setting * term(kind, x, z, setting) / (x - z));
    case PERIODIC: return 4 * PI * setting * vsinpi((x - z) * (2 * setting));
    case HAMMING: return splat(0);
    case DOT: return z - setting;
    default: return 2 * (x - z);
    }
}

INLINE double term_setting(Kind kind, const Program *program, const Factor *f, int c) {
    if (kind == DOT) return f->extra < 0 ? 0 : program->values[f->extra + c * f->extra_step];
    return kind == PERIODIC ? 1 / program->values[f->extra + c * f->extra_step] : f->order;
}

/* Expands `action(kind)` once per kind, so that each gets a loop of its own with no branch inside. */
#define FOR_SUMMED_KIND(kind, action) \
    switch (kind) { \
    case POWER_NORM: action(POWER_NORM); break; \
    case PERIODIC: action(PERIODIC); break; \
    case HAMMING: action(HAMMING); break; \
    case DOT: action(DOT); break; \
    default: action(EUCLIDEAN); \
    }

INLINE void sum_terms(Kind kind, const Program *program, const Factor *f, const Stage *stage,
                      const Pairs *pairs, int lanewise, vec sums[BATCH]) {
    EACH_PARTNER sums[b] = splat(0);
    for (int c = 0; c < f->count; c++) {
        idx column = f->columns[c];
        double setting = term_setting(kind, program, f, c), weight = stage->weights[c];
        vec x = pairs->x[column];
        EACH_PARTNER sums[b] += weight * term(kind, x, partner(pairs, lanewise, b, column), setting);
    }
}

INLINE void summed_forward(const Program *program, const Factor *f, Stage *stage, const Pairs *pairs,
                           int lanewise, int keep_slopes) {
    vec sums[BATCH];
#define SUM(kind) sum_terms(kind, program, f, stage, pairs, lanewise, sums)
    FOR_SUMMED_KIND(f->kind, SUM)
    double shape = f->extra < 0 ? 0 : program->values[f->extra], order = f->order;
#define NUMBER(name) name##_number,
    enum { PROFILES(NUMBER) };
#define APPLY(name) \
    case name##_number: \
        EACH_PARTNER { \
            Profile profile = name(sums[b], shape, order); \
            stage->value[b] = profile.value; \
            if (keep_slopes) stage->slope[b] = profile.slope, stage->shape_slope[b] = profile.shape_slope; \
        } \
        break;
    switch (f->profile) { PROFILES(APPLY) }
}

INLINE vec contract(const vec a[BATCH], const vec c[BATCH]) {
    vec sums[2] = {{0}};
    EACH_PARTNER sums[b % 2] += a[b] * c[b];
    return sums[0] + sums[1];
}

/* For a tile that stands for its mirror image too: where ∂k times a vector v is summed, on both sides. */
typedef struct {
    vec weights[BATCH];       /* of the gradient */
    vec own, partners[BATCH]; /* v at x and at each z */
    vec *by_own, *by_partner; /* one sum for each slot; BATCH for each */
} Mirror;

/* Count scale · pull[b] · parts[b] as each pair's derivative in a slot. */
INLINE void deposit(vec *slots, const Mirror *mirror, int slot, double scale, const vec pull[BATCH],
                    const vec parts[BATCH]) {
    if (!mirror) {
        slots[slot] += scale * contract(pull, parts);
        return;
    }
    vec change[BATCH], own = scale * mirror->own;
    EACH_PARTNER change[b] = pull[b] * parts[b];
    slots[slot] += scale * contract(change, mirror->weights);
    mirror->by_own[slot] += scale * contract(change, mirror->partners);
    EACH_PARTNER mirror->by_partner[slot * BATCH + b] += own * change[b];
}

INLINE void terms_backward(Kind kind, const Program *program, const Factor *f, const Stage *stage,
                           const Pairs *pairs, int lanewise, const vec weights[BATCH], vec *slots,
                           vec *inputs, const Mirror *mirror) {
    vec pull[BATCH], parts[BATCH];
    EACH_PARTNER pull[b] = weights[b] * stage->slope[b];
    for (int c = 0; c < f->count; c++) {
        idx column = f->columns[c];
        double setting = term_setting(kind, program, f, c);
        vec x = pairs->x[column];
        EACH_PARTNER parts[b] = term(kind, x, partner(pairs, lanewise, b, column), setting);
        deposit(slots, mirror, f->lengthscale + c * f->lengthscale_step, stage->weight_slopes[c], pull, parts);
        if (!inputs && kind != PERIODIC) continue;
        EACH_PARTNER parts[b] = term_slope(kind, x, partner(pairs, lanewise, b, column), setting);
        if (inputs) inputs[column] += stage->weights[c] * contract(pull, parts);
        if (kind != PERIODIC) continue;
        EACH_PARTNER parts[b] *= x - partner(pairs, lanewise, b, column);
        deposit(slots, mirror, f->extra + c * f->extra_step, -stage->weights[c] * setting, pull, parts);
    }
}

INLINE void summed_backward(const Program *program, const Factor *f, const Stage *stage, const Pairs *pairs,
                            int lanewise, const vec weights[BATCH], vec *slots, vec *inputs, const Mirror *mirror) {
#define BACK(kind) terms_backward(kind, program, f, stage, pairs, lanewise, weights, slots, inputs, mirror)
    FOR_SUMMED_KIND(f->kind, BACK)
    if (f->extra >= 0 && f->kind != PERIODIC) deposit(slots, mirror, f->extra, 1, weights, stage->shape_slope);
}

#include "output_factors.h"

/* ---- The sum of products ---- */

INLINE void forward(const Program *program, Stage *stages, const Pairs *pairs, int lanewise, int keep_slopes,
                    vec values[restrict BATCH]) {
    EACH_PARTNER values[b] = splat(0);
    for (int first = 0, i = 0; i < program->factor_count; i++) {
        const Factor *f = program->factors + i;
        Stage *stage = stages + i;
        if (f->kind <= DOT) summed_forward(program, f, stage, pairs, lanewise, keep_slopes);
        else if (f->kind == TABLE) table_forward(program, f, stage, pairs, lanewise);
        else if (f->kind == CONVOLVED) convolved_forward(program, f, stage, pairs, lanewise);
        else EACH_PARTNER stage->value[b] = splat(1);
        if (!f->ends_product) continue;
        vec product[BATCH];
        EACH_PARTNER product[b] = stage->variance * stage->value[b];
        for (int other = first; other < i; other++)
            EACH_PARTNER product[b] *= stages[other].variance * stages[other].value[b];
        EACH_PARTNER values[b] += product[b];
        first = i + 1;
    }
}

/* After `forward` with slopes kept: add the gradient of Σ_b weights[b]·k(x, z[b]), lane by lane, to
   `slots` (in the parameters) and, unless it is NULL, to `inputs` (in x). TABLE and CONVOLVED take no mirror. */
INLINE void backward(const Program *program, const Stage *stages, const Pairs *pairs, int lanewise,
                     const vec weights[BATCH], vec *slots, vec *inputs, const Mirror *mirror) {
    for (int first = 0, end = 0, i = 0; i < program->factor_count; i++) {
        if (i == end)
            for (first = i; !program->factors[end++].ends_product;) {}
        const Factor *f = program->factors + i;
        const Stage *stage = stages + i;
        vec rest[BATCH];
        EACH_PARTNER rest[b] = weights[b];
        for (int other = first; other < end; other++)
            if (other != i) EACH_PARTNER rest[b] *= stages[other].variance * stages[other].value[b];
        if (f->variance >= 0) deposit(slots, mirror, f->variance, 1, rest, stage->value);
        EACH_PARTNER rest[b] *= stage->variance;
        if (f->kind <= DOT) summed_backward(program, f, stage, pairs, lanewise, rest, slots, inputs, mirror);
        else if (mirror) continue;
        else if (f->kind == TABLE) table_backward(f, pairs, lanewise, rest, slots);
        else if (f->kind == CONVOLVED) convolved_backward(program, f, stage, pairs, lanewise, rest, slots, inputs);
    }
}

/* The compiled forms that loops call: one copy of each, however many loops there are. */
#define INSTANTIATE(prefix, lanewise) \
    static __attribute__((noinline, unused)) void prefix##_values( \
        const Program *program, Stage *stages, const Pairs *pairs, vec values[BATCH]) { \
        forward(program, stages, pairs, lanewise, 0, values); \
    } \
    static __attribute__((noinline, unused)) void prefix##_forward( \
        const Program *program, Stage *stages, const Pairs *pairs, vec values[BATCH]) { \
        forward(program, stages, pairs, lanewise, 1, values); \
    } \
    static __attribute__((noinline, unused)) void prefix##_backward( \
        const Program *program, const Stage *stages, const Pairs *pairs, const vec weights[BATCH], \
        vec *slots, vec *inputs) { \
        backward(program, stages, pairs, lanewise, weights, slots, inputs, NULL); \
    }

INSTANTIATE(tile, 0)
INSTANTIATE(lanewise, 1)
