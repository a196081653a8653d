/* Averages of a softmax over fixed normal nodes, which lie along the lanes. */
#pragma once

#include <math.h>

#include "simd.h"

#define SOFTMAX_TASK_ROWS 32
#define SMALLEST_SHARE 1e-300

typedef struct {
    Matrix means, roots, labels, nodes, out;
    int tilt;
} Softmax;

/* The exponentials of one row's classes at LANES nodes, over their largest. Returns the labelled class's exponent. */
INLINE vec exponentials(const Softmax *job, idx i, const double *nodes, vec *f) {
    idx classes = job->means.columns;
    const double *root = job->roots.data + i * job->roots.step;
    vec top = splat(-INFINITY), chosen = splat(0);
    for (idx c = 0; c < classes; c++) {
        vec value = splat(job->means.data[i * job->means.step + c]);
        if (job->roots.columns == classes) value += root[c] * load(nodes + c * job->nodes.step);
        else for (idx k = 0; k < classes; k++) value += root[c * classes + k] * load(nodes + k * job->nodes.step);
        top = (vec)((bits)where(value > top, value) | (bits)where(value <= top, top));
        f[c] = value;
    }
    for (idx c = 0; c < classes; c++) {
        chosen += job->labels.data[i * job->labels.step + c] * (f[c] - top);
        f[c] = vexp(f[c] - top);
    }
    return chosen;
}

static void softmax_task(void *context, idx task, void *scratch) {
    const Softmax *job = context;
    idx classes = job->means.columns, count = job->nodes.columns;
    vec *f = scratch, *sums = f + classes;
    for (idx i = task * SOFTMAX_TASK_ROWS; i < smaller((task + 1) * SOFTMAX_TASK_ROWS, job->means.rows); i++) {
        const double *y = job->labels.data + i * job->labels.step;
        double *out = job->out.data + i * job->out.step;
        vec summary = splat(0);
        memset(sums, 0, 2 * classes * sizeof(vec));
        for (idx q = 0; q < count; q += LANES) {
            vec chosen = exponentials(job, i, job->nodes.data + q, f), total = splat(0);
            for (idx c = 0; c < classes; c++) total += f[c];
            vec reciprocal = 1 / total, weight = job->tilt ? vexp(chosen) * reciprocal + SMALLEST_SHARE : splat(1);
            summary += job->tilt ? weight : chosen - vlog(total);
            for (idx c = 0; c < classes; c++) {
                vec slope = weight * (y[c] - f[c] * reciprocal);
                sums[c] += slope;
                sums[classes + c] += slope * load(job->nodes.data + c * job->nodes.step + q);
            }
        }
        double mean = sum_lanes(summary) / count, weights = job->tilt ? mean * count : count;
        for (idx c = 0; c < 2 * classes; c++) out[c] = sum_lanes(sums[c]) / weights;
        out[2 * classes] = job->tilt ? log(mean) : mean;
    }
}

/* See core.pyi. The number of nodes is a multiple of 8. */
static int softmax(Matrix means, Matrix roots, Matrix labels, Matrix nodes, int tilt, Matrix out, int threads) {
    Softmax job = {means, roots, labels, nodes, out, tilt};
    size_t bytes = 3 * means.columns * sizeof(vec);
    return fastgp_parallel(softmax_task, &job, blocks_of(SOFTMAX_TASK_ROWS, means.rows), threads, bytes);
}
