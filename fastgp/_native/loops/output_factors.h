/* The factors whose parameters depend on the outputs of the two points. Part of program.h. */
#pragma once

typedef int slots_vec __attribute__((vector_size(4 * LANES)));

/* A slot for each lane, or a negative number for none. In a tile of a matrix the lanes mostly agree. */
typedef struct {
    slots_vec slot;
    int uniform;
} Lookup;

INLINE int all_equal(vec values) {
#if LANES == 8
    return __builtin_ia32_cmppd512_mask(values, splat(values[0]), 0, -1, 4) == 0xff;
#elif LANES == 4
    return __builtin_ia32_movmskpd256((vec)(values == values[0])) == 0xf;
#else
    return values[0] == values[1];
#endif
}

/* Each lane's output as a row `width` slots wide: through `rows` if given, else its own number. */
INLINE Lookup lookup(vec outputs, const int *rows, int width) {
    Lookup found = {__builtin_convertvector(outputs, slots_vec), all_equal(outputs)};
    if (rows && found.uniform) found.slot = rows[found.slot[0]] + (slots_vec){0};
    else if (rows) UNROLL EACH_LANE found.slot[lane] = rows[found.slot[lane]];
    found.slot *= width;
    return found;
}

INLINE Lookup partner_lookup(const Pairs *pairs, int lanewise, int b, const int *rows, int width) {
    return lookup(partner(pairs, lanewise, b, pairs->columns - 1), rows, width);
}

INLINE Lookup table_entry(Lookup row, Lookup column) {
    return (Lookup){(row.slot + column.slot) | ((row.slot | column.slot) < 0), row.uniform & column.uniform};
}

INLINE vec gather(const double *values, const Lookup *at) {
    if (at->uniform) return splat(at->slot[0] < 0 ? 0 : values[at->slot[0]]);
    slots_vec missing = at->slot < 0, safe = at->slot & ~missing;
    vec found = {0};
    UNROLL EACH_LANE found[lane] = values[safe[lane]];
    return where(__builtin_convertvector(missing, vec) == 0, found);
}

INLINE void scatter_add(vec *slots, const Lookup *at, vec amounts) {
    if (at->uniform && at->slot[0] >= 0) slots[at->slot[0]] += amounts;
    else UNROLL EACH_LANE if (at->slot[lane] >= 0) ((double *)(slots + at->slot[lane]))[lane] += amounts[lane];
}

/* A table over all outputs in order needs no list of their rows. */
INLINE const int *table_rows(const Factor *f) { return f->in_order ? NULL : f->columns; }

/* B[output, partner's output]; `extra_step` is B's order. */
INLINE void table_forward(const Program *program, const Factor *f, Stage *stage, const Pairs *pairs,
                          int lanewise) {
    Lookup row = lookup(pairs->x[pairs->columns - 1], table_rows(f), f->extra_step);
    for (int b = 0; b < BATCH; b++) {
        Lookup entry = table_entry(row, partner_lookup(pairs, lanewise, b, table_rows(f), 1));
        stage->value[b] = gather(program->values + f->extra, &entry);
    }
}

INLINE void table_backward(const Factor *f, const Pairs *pairs, int lanewise, const vec weights[BATCH],
                           vec *slots) {
    Lookup row = lookup(pairs->x[pairs->columns - 1], table_rows(f), f->extra_step);
    for (int b = 0; b < BATCH; b++) {
        Lookup entry = table_entry(row, partner_lookup(pairs, lanewise, b, table_rows(f), 1));
        scatter_add(slots + f->extra, &entry, weights[b]);
    }
}

/* One column of the convolved kernel: length scales ℓ and ℓ′, 1/(ℓ² + ℓ′²), and the shifted gap. */
typedef struct {
    vec own, other, precision, gap;
} Overlap;

INLINE Overlap overlap(const Program *program, const Factor *f, int c, vec gap, const Lookup *own,
                       const Lookup *other) {
    const double *lengths = program->values + f->lengthscale + c, *shifts = program->values + f->extra + c;
    Overlap o = {gather(lengths, own), gather(lengths, other)};
    o.precision = 1 / (o.own * o.own + o.other * o.other);
    o.gap = gap + (gather(shifts, own) - gather(shifts, other));
    return o;
}

/* Π √(2ℓℓ′/(ℓ² + ℓ′²)) · exp(−Σ gap²/(ℓ² + ℓ′²)); length scales and shifts are (outputs, columns). */
INLINE void convolved_forward(const Program *program, const Factor *f, Stage *stage, const Pairs *pairs,
                              int lanewise) {
    Lookup own = lookup(pairs->x[pairs->columns - 1], NULL, f->count);
    for (int b = 0; b < BATCH; b++) {
        Lookup other = partner_lookup(pairs, lanewise, b, NULL, f->count);
        vec height = splat(1), exponent = splat(0);
        for (int c = 0; c < f->count; c++) {
            vec gap = pairs->x[f->columns[c]] - partner(pairs, lanewise, b, f->columns[c]);
            Overlap o = overlap(program, f, c, gap, &own, &other);
            height *= 2 * o.own * o.other * o.precision;
            exponent -= o.gap * o.gap * o.precision;
        }
        stage->value[b] = vsqrt(height) * vexp(exponent);
    }
}

INLINE void convolved_backward(const Program *program, const Factor *f, const Stage *stage, const Pairs *pairs,
                               int lanewise, const vec weights[BATCH], vec *slots, vec *inputs) {
    Lookup own = lookup(pairs->x[pairs->columns - 1], NULL, f->count);
    for (int b = 0; b < BATCH; b++) {
        Lookup other = partner_lookup(pairs, lanewise, b, NULL, f->count);
        vec pull = weights[b] * stage->value[b];
        for (int c = 0; c < f->count; c++) {
            vec gap = pairs->x[f->columns[c]] - partner(pairs, lanewise, b, f->columns[c]);
            Overlap o = overlap(program, f, c, gap, &own, &other);
            vec widening = o.precision * (2 * o.gap * o.gap * o.precision - 1);
            vec moving = -2 * pull * o.gap * o.precision;
            scatter_add(slots + f->lengthscale + c, &own, pull * (0.5 / o.own + o.own * widening));
            scatter_add(slots + f->lengthscale + c, &other, pull * (0.5 / o.other + o.other * widening));
            scatter_add(slots + f->extra + c, &own, moving);
            scatter_add(slots + f->extra + c, &other, -moving);
            if (inputs) inputs[f->columns[c]] += moving;
        }
    }
}
