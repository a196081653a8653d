/* A pool of sleeping threads that share out numbered tasks. */
#ifndef FASTGP_POOL_H
#define FASTGP_POOL_H

#include <stddef.h>

typedef ptrdiff_t idx;
typedef void (*Task)(void *job, idx index, void *scratch);

/* Run task(job, 0 … count − 1) on up to `threads` threads, each with its own aligned scratch.
   Tasks start in order, so one may wait for an earlier one. Returns −1 when out of memory. */
int fastgp_parallel(Task task, void *job, idx count, int threads, size_t scratch_bytes);

#endif
