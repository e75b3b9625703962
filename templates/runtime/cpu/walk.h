/* How the driver goes through one nest in one call. */
#ifndef OPKILN_WALK_H
#define OPKILN_WALK_H

#include "runtime/kernel.h"

#define OK_FEW_TASKS 8
#define OK_HEAVY_WORK 100e3 /* cycles: with less, the number of tasks does not matter */
#define OK_MAX_WALK_AXES (OK_MAX_RANK + OK_MAX_GRID_AXES)
#define TINY_WORK 256 /* cycles: less than it takes to plan */

/* The axes of a walk are the outer axes of `...`, then the nest's grid. A task is one tile of them. */
typedef struct {
    const ok_nest *nest;
    const ok_call *call;
    int32_t outer, axes;
    int64_t extent[OK_MAX_WALK_AXES], granule[OK_MAX_WALK_AXES], tile[OK_MAX_WALK_AXES];
    int64_t batch_run, batch_runs;
    int64_t batch_strides[OK_MAX_PORTS][OK_MAX_RANK + 1]; /* by operand: the outer axes, then the run */
    double point_work, work;
    int64_t tasks;
    bool is_wasteful;
    int32_t threads;
    uint64_t staged;                    /* a bit for each operand that tasks get a copy of */
    size_t staged_bytes[OK_MAX_PORTS];  /* by operand, where its bit is set */
    double nest_scratch, thread_scratch;
} ok_walk;

static inline void ok_begin_task(ok_task *task, const ok_schedule *schedule, const ok_call *call) {
    task->op = schedule->op;
    task->sizes = call->sizes;
    task->attrs = call->attrs;
    task->threads = call->threads;
}

/* Fills in the walk, and the part of `task` that `measure` needs. */
void ok_plan_walk(ok_walk *walk, const ok_nest *nest, const ok_call *call, ok_task *task);

/* Whether the walk has much work, but too few points to share it out, or is wasteful. */
bool ok_has_too_few_tasks(const ok_walk *walk);

/* An operand's axes: the walk's outer ones, then those of its view. */
typedef struct {
    char *data; /* where every index is 0 */
    int32_t rank;
    int64_t shape[OK_MAX_RANK + OK_MAX_VIEW_RANK], strides[OK_MAX_RANK + OK_MAX_VIEW_RANK];
} ok_region;

void ok_whole_region(const ok_walk *walk, int operand, ok_region *region);

/* Staging gives a task a packed copy of its part of an operand whose last stride is not 1. */

/* Picks the operands and the tile, or leaves `staged` at 0. */
void ok_plan_staging(ok_walk *walk, double wanted_points);

/* What a thread's buffer holds, so that an operand that all tasks share is copied once. */
typedef struct {
    const char *source;
    int64_t elements;
} ok_staged;

/* Points `region` at the copy. `first` and `last` bound the task on each axis of the walk. */
void ok_stage_in(const ok_walk *walk, int operand, const int64_t *first, const int64_t *last, char *buffer,
                 ok_staged *held, ok_region *region);
void ok_stage_out(const ok_walk *walk, int operand, const int64_t *first, const int64_t *last, char *buffer);

int32_t ok_thread_limit(void);

/* How much of the last-level cache a call can count on. */
double ok_cache_bytes(void);

/* Calls `function` on up to `threads` threads, each with its number. Threads take their work from `context`
 * until there is none left. With an `interrupt`, the calling thread then polls it until the others are done. */
typedef void ok_worker(void *context, int32_t thread);
void ok_in_parallel(int32_t threads, ok_interrupt *interrupt, ok_worker *function, void *context);

/* Calls `function` on this thread, while the others wait for whatever it runs in parallel. */
void ok_with_threads_waiting(ok_worker *function, void *context);

static inline int64_t ok_least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ok_most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ok_size_of(int64_t stride) { return stride < 0 ? -stride : stride; }
static inline int64_t ok_pieces(int64_t length, int64_t piece) { return (length + piece - 1) / piece; }

#endif
