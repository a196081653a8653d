/* Not OpenMP: its idle workers spin against BLAS's, libgomp hangs after fork, and macOS has none. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* Waking a thread takes about as long as a small job, so a worker lingers this long first. */
#define LINGER_SECONDS 3e-4
#define ALIGNMENT 128

/* Under the sanitizer, the space between the threads' scratches is out of bounds. */
#ifdef FASTGP_SANITIZE
#include <sanitizer/asan_interface.h>
#define GUARD_BYTES 4096
#else
#define GUARD_BYTES 0
#define ASAN_POISON_MEMORY_REGION(start, bytes) (void)0
#endif

typedef struct {
    Task task;
    void *job;
    idx count;
    char *scratch;
    size_t scratch_bytes;
    _Atomic idx next;
    atomic_int helpers;
} Work;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t offered = PTHREAD_COND_INITIALIZER;
static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
static Work *current;
static atomic_int free_seats;
static int workers;

/* Denormals from far-apart points slow some processors a hundredfold. The caller's mode is restored. */
#ifdef __x86_64__
#include <xmmintrin.h>
#define FLUSH_TO_ZERO 0x8040
#define float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#else
#define FLUSH_TO_ZERO 0
#define float_mode() 0
#define set_float_mode(mode) (void)(mode)
#endif

static void run_tasks(Work *work, int seat) {
    unsigned mode = float_mode();
    set_float_mode(mode | FLUSH_TO_ZERO);
    for (idx index; (index = work->next++) < work->count;)
        work->task(work->job, index, work->scratch + seat * work->scratch_bytes);
    set_float_mode(mode);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void *serve(void *unused) {
    for (;;) {
        for (double until = seconds() + LINGER_SECONDS; !free_seats && seconds() < until;) sched_yield();
        pthread_mutex_lock(&lock);
        if (!free_seats) pthread_cond_wait(&offered, &lock);
        Work *work = free_seats ? current : NULL;
        int seat = work ? free_seats-- : 0;
        if (work) work->helpers++;
        pthread_mutex_unlock(&lock);
        if (!work) continue;
        run_tasks(work, seat);
        work->helpers--;
    }
    return unused;
}

static void forget_workers(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&offered, NULL);
    current = NULL;
    free_seats = workers = 0;
}

static void guard_fork(void) { pthread_atfork(NULL, NULL, forget_workers); }

static void hire(int wanted) {
    sigset_t all, previous; /* Signals belong to Python's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; workers < wanted && !pthread_create(&thread, NULL, serve, NULL); workers++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* Fails while another thread has the pool: that caller's job is already using the cores. */
static int offer(Work *work, int seats) {
    pthread_once(&fork_guard, guard_fork);
    pthread_mutex_lock(&lock);
    int accepted = !current;
    if (accepted) {
        if (workers < seats) hire(seats);
        current = work;
        free_seats = seats;
        pthread_cond_broadcast(&offered);
    }
    pthread_mutex_unlock(&lock);
    return accepted;
}

static void withdraw(Work *work) {
    pthread_mutex_lock(&lock);
    current = NULL;
    free_seats = 0;
    pthread_mutex_unlock(&lock);
    while (work->helpers) sched_yield();
}

int fastgp_parallel(Task task, void *job, idx count, int threads, size_t scratch_bytes) {
    if (count <= 0) return 0;
    if (threads > count) threads = (int)count;
    size_t stride = (scratch_bytes + GUARD_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    char *memory = malloc(threads * stride + ALIGNMENT);
    if (!memory) return -1;
    Work work = {task, job, count, memory + (-(size_t)memory % ALIGNMENT), stride, 0, 0};
    for (int seat = 0; seat < threads; seat++)
        ASAN_POISON_MEMORY_REGION(work.scratch + seat * stride + scratch_bytes, stride - scratch_bytes);
    int shared = threads > 1 && offer(&work, threads - 1);
    run_tasks(&work, 0);
    if (shared) withdraw(&work);
    free(memory);
    return 0;
}
