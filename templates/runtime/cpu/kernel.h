/* What a generated kernel gives the driver, and gets from it.
 *
 * A kernel is a list of nests. The outer loops of a nest form a grid. The driver cuts the grid, and the
 * outer axes of `...`, into tasks, shares those among threads, and calls the nest for each. */
#ifndef OPKILN_KERNEL_H
#define OPKILN_KERNEL_H

#include "runtime/opkiln.h"

#define OK_UNUSED __attribute__((unused))
#define OK_MAX_GRID_AXES 6
#define OK_MAX_VIEW_RANK (OK_MAX_CORE_RANK + 1)
#define OK_POLL_CYCLES (1 << 20) /* between polls for an interrupt */

/* A port as a nest sees it. With `...`, its first axis is one evenly strided run of the batch. */
typedef struct {
    void *data;
    int64_t strides[OK_MAX_VIEW_RANK];
} ok_view;

typedef struct {
    const char *op;
    const int64_t *sizes;
    const ok_scalar *attrs;
    int32_t threads;
    int64_t batch_run, batch_runs; /* the length of a run, and how many there are */

    /* Only for `run`. */
    int64_t batch_origin; /* the position of this run within `...` */
    int64_t begin[OK_MAX_GRID_AXES], end[OK_MAX_GRID_AXES];
    const ok_view *views;    /* by port */
    void *const *workspaces; /* shared by all threads */
    char *scratch;           /* this thread's */
    bool may_stream;         /* the outputs will not fit in the cache */
    ok_error *error;
    ok_interrupt *interrupt;
    uint64_t *budget; /* the cycles that this thread has left before it polls */
    struct ok_caller *caller; /* of a skeleton; see steps.h */
} ok_task;

/* A task's share of an axis is a multiple of `granule`, or the rest. */
typedef struct {
    int64_t extent, granule;
} ok_axis;

/* Byte counts are doubles until the driver has seen that they are small enough to be real. */
typedef struct {
    ok_axis axes[OK_MAX_GRID_AXES];
    double work;    /* cycles, for each point */
    double scratch; /* bytes, for each thread */
    bool is_wasteful; /* at these sizes, the next plan is the faster */
    bool is_needed;   /* by some result that the call wants */
} ok_grid;

/* A task touches an operand's axis from begin + before up to end + after, of its share of `axis`. */
typedef struct {
    int16_t axis, before, after;
} ok_reach;

#define OK_ANYWHERE {-1, 0, 0}

typedef struct {
    int8_t port, element_bytes, rank;
    bool is_batched, is_written;
    bool is_overwritten;    /* each task writes all that it can reach, and reads none of it */
    bool wants_unit_stride; /* on its last axis, and it can be given a copy that has it */
    ok_reach reaches[OK_MAX_VIEW_RANK];
} ok_operand;

typedef struct {
    void (*measure)(const ok_task *task, ok_grid *grid);
    ok_status (*run)(const ok_task *task);
    const ok_operand *operands;
    int32_t axis_count, operand_count;
    bool is_batched;
    bool is_sequential; /* the positions of `...` come one after another */
    bool is_ordered;    /* it needs `batch_origin` */
    bool may_have_too_few_tasks;    /* the next plan has more parallelism */
    bool shares_work;   /* the rows of a granule do, so even one granule beats the next plan */
    bool rescans;       /* each task has a cost that does not shrink with its share */
    bool polls;         /* a task may be long, so it polls for an interrupt itself */
    bool breaks;        /* a loop may end early, so the work may be far less than measured */
} ok_nest;

/* The final value of an `at_most` size is in a workspace. */
typedef struct {
    int32_t size, workspace;
} ok_counted;

typedef struct {
    bool (*applies)(const ok_task *task); /* or NULL, if it suits any sizes */
    const ok_nest *nests;
    void (*size_workspaces)(const ok_task *task, double *bytes);
    const ok_counted *counted;
    int32_t nest_count, workspace_count, counted_count;
} ok_nest_list;

typedef struct {
    const char *op;
    int32_t plan_count;
    ok_nest_list plans[4];
} ok_schedule;

ok_status ok_prepare(const ok_schedule *schedule, ok_call *call);
ok_status ok_run(const ok_schedule *schedule, ok_call *call, void *scratch);

/* Sets call->scratch_bytes, or fails if no machine has that much. */
ok_status ok_request_scratch(ok_call *call, const char *op, double bytes);

ok_status ok_task_fail(const ok_task *task, ok_status status, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

/* OK_INTERRUPTED, if the caller wants the call to stop. */
ok_status ok_poll(const ok_task *task) __attribute__((cold));

static inline size_t ok_aligned_size(size_t bytes) {
    return (bytes + OK_SCRATCH_ALIGNMENT - 1) & -(size_t)OK_SCRATCH_ALIGNMENT;
}

static inline double ok_padded(double bytes) {
    return bytes <= 0 ? 0 : bytes < 0x1p52 ? (double)ok_aligned_size((size_t)bytes) : bytes;
}

static inline void *ok_take(char **scratch, int64_t bytes) {
    void *start = *scratch;
    if (bytes > 0) *scratch += ok_aligned_size((size_t)bytes);
    return start;
}

/* The ends of a row are stored in the usual way, and mixing the two ways within short rows is slow. */
static inline bool ok_streams(const ok_task *task, int64_t row_length) {
    return task->may_stream && row_length >= 256;
}

#endif
