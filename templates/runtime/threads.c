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

/* A forked child has none of its parent's pool, and libgomp would wait for it forever. So the child uses one
 * thread; and the pool is ended first, for the sake of libraries that the child has yet to load. */
static void end_pool(void) { omp_pause_resource_all(omp_pause_soft); }
static void go_alone(void) { limit = 1; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(end_pool, NULL, go_alone); }

void ok_set_thread_limit(int32_t threads) { limit = threads > 1 ? threads : 1; }

void ok_in_parallel(int32_t threads, void (*function)(void *context, int32_t thread), void *context) {
    if (threads < 2 || limit < 2) {
        function(context, 0);
        return;
    }
    /* The team's size stays the same, because libgomp ends and restarts threads whenever it changes. */
#pragma omp parallel num_threads(limit)
    if (omp_get_thread_num() < threads) function(context, omp_get_thread_num());
}
#else
void ok_set_thread_limit(OK_UNUSED int32_t threads) {}

void ok_in_parallel(OK_UNUSED int32_t threads, void (*function)(void *context, int32_t thread),
                    void *context) {
    function(context, 0);
}
#endif
