/* The machine. Only this file knows about OpenMP; without it, everything runs on the calling thread. */
#include <unistd.h>

#include "runtime/walk.h"

static int32_t limit = 1;

int32_t ok_thread_limit(void) { return limit; }

/* A server's cache is shared with cores that are not ours, so a larger figure is not to be believed. */
static double cache_bytes = 32 << 20;

double ok_cache_bytes(void) { return cache_bytes; }

__attribute__((constructor)) static void measure_cache(void) {
#ifdef _SC_LEVEL3_CACHE_SIZE
    const long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    if (bytes > 0 && bytes < cache_bytes) cache_bytes = (double)bytes;
#endif
}

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#define SPIN_SECONDS 20e-6
#define YIELD_SECONDS 2e-3
#define MOST_SLEEP_SECONDS 10e-3

/* A forked child has none of its parent's pool, and libgomp would wait for it forever. So the child uses one
 * thread; and the pool is ended first, for the sake of libraries that the child has yet to load. */
static void end_pool(void) { omp_pause_resource_all(omp_pause_soft); }
static void go_alone(void) { limit = 1; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(end_pool, NULL, go_alone); }

int32_t ok_count_cores(void) { return omp_get_num_procs(); }

void ok_set_thread_limit(int32_t threads) { limit = threads > 1 ? threads : 1; }

/* One turn of a wait. A sleep is a small part of the wait so far, so it delays no call by much. */
static void back_off(double waited) {
    if (waited < SPIN_SECONDS) return;
    if (waited < YIELD_SECONDS) {
        sched_yield();
        return;
    }
    const double seconds = waited / 64 < MOST_SLEEP_SECONDS ? waited / 64 : MOST_SLEEP_SECONDS;
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

/* OpenMP's barrier would not poll. */
static void poll_until_idle(const atomic_int *busy, ok_interrupt *interrupt) {
    for (const double start = omp_get_wtime(); *busy;) {
        const double waited = omp_get_wtime() - start;
        if (waited >= YIELD_SECONDS) ok_is_interrupted(interrupt);
        back_off(waited);
    }
}

/* Where waiting threads find work. Unlike a barrier, a job waits only for the threads that have joined it, so
 * one that has lost its core to another process holds nothing up. */
typedef struct {
    _Alignas(64) atomic_uint_fast64_t job; /* odd while it is open */
    atomic_bool is_over;
    int32_t threads;
    ok_worker *function;
    void *context;
    _Alignas(64) atomic_int busy;
} ok_mailbox;

static _Thread_local ok_mailbox *waiting;

static void join_jobs(ok_mailbox *box, int32_t thread) {
    uint_fast64_t done = 0;
    for (double start = omp_get_wtime(); !box->is_over;) {
        const uint_fast64_t job = box->job;
        if (job % 2 == 0 || job == done) {
            back_off(omp_get_wtime() - start);
            continue;
        }
        box->busy++;
        if (box->job == job && thread < box->threads) box->function(box->context, thread);
        box->busy--;
        done = job;
        start = omp_get_wtime();
    }
}

static void share_job(ok_mailbox *box, int32_t threads, ok_interrupt *interrupt, ok_worker *function, void *context) {
    box->threads = threads;
    box->function = function;
    box->context = context;
    waiting = NULL; /* a poll may run a signal handler, which may make a call of its own */
    box->job++;
    function(context, 0);
    box->job++;
    if (box->busy) poll_until_idle(&box->busy, interrupt);
    waiting = box;
}

void ok_with_threads_waiting(ok_worker *function, void *context) {
    ok_mailbox box = {0};
#pragma omp parallel num_threads(limit)
    if (omp_get_thread_num()) {
        join_jobs(&box, omp_get_thread_num());
    } else {
        waiting = &box;
        function(context, 0);
        waiting = NULL;
        box.is_over = true;
    }
}

void ok_in_parallel(int32_t threads, ok_interrupt *interrupt, ok_worker *function, void *context) {
    if (threads < 2 || limit < 2) {
        function(context, 0);
        return;
    }
    if (waiting) {
        share_job(waiting, threads, interrupt, function, context);
        return;
    }
    atomic_int busy = 0; /* a thread that starts after the caller has run out of work finds none either */
    /* The team's size stays the same, because libgomp ends and restarts threads whenever it changes. */
#pragma omp parallel num_threads(limit)
    {
        const int32_t thread = omp_get_thread_num();
        if (thread < threads) {
            if (interrupt && thread) busy++;
            function(context, thread);
            if (interrupt && thread) busy--;
            else if (interrupt && busy) poll_until_idle(&busy, interrupt);
        }
    }
}
#else
int32_t ok_count_cores(void) { return 1; }

void ok_set_thread_limit(OK_UNUSED int32_t threads) {}

void ok_in_parallel(OK_UNUSED int32_t threads, OK_UNUSED ok_interrupt *interrupt, ok_worker *function, void *context) {
    function(context, 0);
}

void ok_with_threads_waiting(ok_worker *function, void *context) { function(context, 0); }
#endif
