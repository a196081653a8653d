/* A balanced k-d tree, and a search for nearest points whose effort is bounded.

   Node 1 is the root and node i has children 2i and 2i + 1. Node 2ˡ + j holds the points from position
   ⌊j n/2ˡ⌋ on. A leaf stores its points column by column, so that one pass measures all of them. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "simd.h"

#define SAMPLED 48 /* points that decide which column a node splits */
#define QUERY_TASK 128
#define LEAF_VECS (LEAF / LANES)

typedef struct {
    double key;
    idx number;
} Keyed;

typedef struct {
    Tree tree;
    Matrix points;
    Keyed *keyed;
    int level;
    idx span, count, effort;
    const int *limits;
    int *out;
} TreeJob;

INLINE idx node_start(idx n, int level, idx j) { return j * n >> level; }

/* Move the items with keys below the pivot, or equal to it too, to the front. No branch depends on a key. */
INLINE idx partition(Keyed *items, idx count, double pivot, int inclusive) {
    idx front = 0;
    for (idx i = 0; i < count; i++) {
        Keyed item = items[i];
        items[i] = items[front], items[front] = item;
        front += inclusive ? item.key <= pivot : item.key < pivot;
    }
    return front;
}

/* Move the `wanted` smallest to the front. */
static void select_smallest(Keyed *items, idx count, idx wanted) {
    for (uint64_t draw = 1; 0 < wanted && wanted < count;) {
        double keys[3];
        UNROLL for (int i = 0; i < 3; i++) {
            draw = draw * 6364136223846793005u + 1442695040888963407u;
            keys[i] = items[(draw >> 32) * count >> 32].key;
        }
        double low = keys[0] < keys[1] ? keys[0] : keys[1], high = keys[0] < keys[1] ? keys[1] : keys[0];
        double pivot = keys[2] < high ? keys[2] : high;
        pivot = pivot > low ? pivot : low;
        idx front = partition(items, count, pivot, 0);
        if (front == 0 && ((front = partition(items, count, pivot, 1)) >= wanted || front == 0)) return;
        if (front >= wanted) count = front;
        else items += front, count -= front, wanted -= front;
    }
}

static idx widest_column(Matrix points, const Keyed *items, idx count) {
    idx widest = 0, stride = blocks_of(SAMPLED, count), seen = blocks_of(stride, count);
    double most = -1;
    for (idx c = 0; c < points.columns; c++) {
        double origin = points.data[items[0].number * points.step + c], sum = 0, squares = 0;
        for (idx i = 0; i < count; i += stride) {
            double gap = points.data[items[i].number * points.step + c] - origin;
            sum += gap, squares += gap * gap;
        }
        /* The margin settles ties, which grids are full of, the same way whatever the rounding. */
        if (squares - sum * sum / seen > most) most = 1.0001 * (squares - sum * sum / seen), widest = c;
    }
    return widest;
}

static void split_node(const TreeJob *job, int level, idx j, int last_level) {
    if (level == last_level) return;
    Matrix points = job->points;
    idx start = node_start(points.rows, level, j), count = node_start(points.rows, level, j + 1) - start;
    if (count < 2) return;
    Keyed *items = job->keyed + start;
    const double *column = points.data + widest_column(points, items, count);
    for (idx i = 0; i < count; i++) items[i].key = column[items[i].number * points.step];
    select_smallest(items, count, node_start(points.rows, level + 1, 2 * j + 1) - start);
    split_node(job, level + 1, 2 * j, last_level);
    split_node(job, level + 1, 2 * j + 1, last_level);
}

static void split_task(void *context, idx j, void *scratch) {
    const TreeJob *job = context;
    split_node(job, job->level, j, job->level + job->span);
}

/* Write the points' numbers in the order of a tree of `depth` levels. */
static int split(Matrix points, int depth, int *order, int threads) {
    TreeJob job = {.points = points, .keyed = malloc((points.rows + 1) * sizeof(Keyed))};
    if (!job.keyed) return -1;
    for (idx i = 0; i < points.rows; i++) job.keyed[i].number = i;
    int status = 0;
    for (; status == 0 && job.level < depth; job.level += job.span) {
        job.span = job.level < 5 ? 1 : depth - job.level; /* once there are nodes enough, a task takes a subtree */
        status = fastgp_parallel(split_task, &job, (idx)1 << job.level, threads, 0);
    }
    for (idx i = 0; i < points.rows; i++) order[i] = job.keyed[i].number;
    free(job.keyed);
    return status;
}

INLINE double *box_of(const Tree *tree, idx node) { return tree->boxes + node * 2 * tree->padded; }

/* Fill the leaves and the boxes, which start as zeros, from the points in the order that `split` gave. */
static void plant(Tree tree, Matrix points, const int *order) {
    idx leaves = (idx)1 << tree.depth;
    for (idx j = 0; j < leaves; j++) {
        idx start = node_start(points.rows, tree.depth, j), count = node_start(points.rows, tree.depth, j + 1) - start;
        for (idx i = 0; i < LEAF; i++) tree.numbers[j * LEAF + i] = i < count ? order[start + i] : INT32_MAX;
        for (idx c = 0; c < tree.columns; c++) {
            double *column = tree.leaves + (j * tree.columns + c) * LEAF, low = INFINITY, high = -INFINITY;
            for (idx i = 0; i < count; i++) {
                double value = column[i] = points.data[order[start + i] * points.step + c];
                low = value < low ? value : low, high = value > high ? value : high;
            }
            box_of(&tree, leaves + j)[c] = low, box_of(&tree, leaves + j)[tree.padded + c] = high;
        }
    }
    for (idx node = leaves - 1; node > 0; node--) {
        const double *left = box_of(&tree, 2 * node), *right = box_of(&tree, 2 * node + 1);
        for (idx c = 0; c < 2 * tree.padded; c++)
            box_of(&tree, node)[c] = (left[c] < right[c]) == (c < tree.padded) ? left[c] : right[c];
    }
}

INLINE Keyed box_distance(const Tree *tree, idx node, const double *query) {
    const double *low = box_of(tree, node), *high = low + tree->padded;
    vec sum = {0};
    for (idx c = 0; c < tree->columns; c += LANES) {
        vec below = load(low + c) - load(query + c), above = load(query + c) - load(high + c);
        vec gap = where(below > 0, below) + where(above > 0, above);
        sum += gap * gap;
    }
    UNROLL for (int half = LANES / 2; half; half /= 2)
        UNROLL for (int lane = 0; lane < half; lane++) sum[lane] += sum[lane + half];
    return (Keyed){sum[0], node};
}

INLINE void push(Keyed *heap, idx size, Keyed item) {
    for (; size && heap[(size - 1) / 2].key > item.key; size = (size - 1) / 2) heap[size] = heap[(size - 1) / 2];
    heap[size] = item;
}

/* Take the least of a heap that is to have `size` items left. */
INLINE Keyed pop(Keyed *heap, idx size) {
    Keyed least = heap[0];
    idx hole = 0;
    for (idx child = 1; child < size; hole = child, child = 2 * child + 1) {
        child += heap[child + 1].key < heap[child].key;
        heap[hole] = heap[child];
    }
    if (hole < size) push(heap, hole, heap[size]);
    return least;
}

/* One bit for each lane that is below the bound. */
INLINE uint32_t lanes_below(vec values, double bound) {
#if LANES == 8
    return __builtin_ia32_cmppd512_mask(values, splat(bound), 1, -1, 4);
#elif LANES == 4
    return __builtin_ia32_movmskpd256((vec)(values < bound));
#else
    return (values[0] < bound) | (values[1] < bound) << 1;
#endif
}

/* Append the leaf's points that are within reach and numbered below the limit. */
INLINE idx scan_leaf(const Tree *tree, idx leaf, const double *query, double reach, int limit, Keyed *found, idx size) {
    const double *columns = tree->leaves + leaf * tree->columns * LEAF;
    const int *numbers = tree->numbers + leaf * LEAF;
    vec sums[LEAF_VECS] = {{0}};
    for (idx c = 0; c < tree->columns; c++)
        UNROLL for (int v = 0; v < LEAF_VECS; v++) {
            vec gap = load(columns + c * LEAF + v * LANES) - query[c];
            sums[v] += gap * gap;
        }
    const double *distances = (const double *)sums;
    uint32_t near = 0;
    UNROLL for (int v = 0; v < LEAF_VECS; v++) near |= lanes_below(sums[v], reach) << v * LANES;
    for (; near; near &= near - 1) {
        int i = __builtin_ctz(near);
        found[size] = (Keyed){distances[i], numbers[i]};
        size += numbers[i] < limit;
    }
    return size;
}

static void nearest_task(void *context, idx task, void *scratch) {
    const TreeJob *job = context;
    const Tree *tree = &job->tree;
    idx leaves = (idx)1 << tree->depth, wanted = job->count;
    double *query = memset(scratch, 0, tree->padded * sizeof(double));
    Keyed *found = (Keyed *)(query + tree->padded), *heap = found + 2 * (wanted + LEAF);
    for (idx q = task * QUERY_TASK; q < smaller((task + 1) * QUERY_TASK, job->points.rows); q++) {
        memcpy(query, job->points.data + q * job->points.step, tree->columns * sizeof(double));
        int limit = job->limits ? job->limits[q] : INT32_MAX;
        idx size = 0, waiting = 1, room = wanted;
        double reach = INFINITY;
        heap[0] = (Keyed){0, 1};
        for (idx visits = 0; waiting && heap[0].key < reach && (visits < job->effort || size < wanted); visits++) {
            Keyed node = pop(heap, --waiting);
            while (node.number < leaves && node.key < reach) {
                Keyed children[2] = {box_distance(tree, 2 * node.number, query),
                                     box_distance(tree, 2 * node.number + 1, query)};
                int nearer = children[1].key < children[0].key;
                node = children[nearer];
                if (children[!nearer].key < reach) push(heap, waiting++, children[!nearer]);
            }
            if (node.key < reach) size = scan_leaf(tree, node.number - leaves, query, reach, limit, found, size);
            if (size < room) continue;
            select_smallest(found, size, wanted);
            size = wanted, room = wanted + wanted / 2 + 4, reach = 0;
            for (idx i = 0; i < size; i++) reach = found[i].key > reach ? found[i].key : reach;
        }
        select_smallest(found, size, wanted);
        for (idx i = 0; i < wanted; i++) job->out[q * wanted + i] = i < size ? found[i].number : -1;
    }
}

/* For each query, the `count` nearest points numbered below its limit, in no order, then −1 if there are too
   few. Leaves are visited nearest first, and no more than `effort` of them once there are points enough. */
static int nearest(Tree tree, Matrix queries, const int *limits, idx count, idx effort, int *out, int threads) {
    TreeJob job = {tree, queries, .count = count, .effort = effort, .limits = limits, .out = out};
    size_t bytes = tree.padded * sizeof(double) + (2 * (count + LEAF) + ((idx)1 << tree.depth) + 1) * sizeof(Keyed);
    return fastgp_parallel(nearest_task, &job, blocks_of(QUERY_TASK, queries.rows), threads, bytes);
}
