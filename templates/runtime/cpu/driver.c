/* Runs a kernel's nests, one after another, each on as many threads as pay. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "runtime/tiny.h"
#include "runtime/walk.h"
#include "simd/types.h"

#define MAX_SCRATCH_BYTES 0x1p47
#define STREAMING_WORK 1e5
#define UNSHARED_SHARE 0.125
#define TINY_PLAN (-1)

/* Each thread starts on a run of tasks of its own, so the next nest finds the same rows in its cache. */
typedef struct {
    _Alignas(64) atomic_int_fast64_t next;
    int64_t end;
} ok_queue;

typedef struct {
    const ok_walk *walk;
    const ok_task *common;
    char *scratch;
    ok_error *error;
    ok_queue *queues;
    atomic_flag failing;
    atomic_int_fast64_t failed_task; /* no later one needs to run */
    ok_status status;
} ok_team;

ok_status ok_task_fail(const ok_task *task, ok_status status, const char *format, ...) {
    char *message = task->error->message;
    const size_t room = sizeof task->error->message;
    const int used = snprintf(message, room, "%s: ", task->op);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, room - (size_t)used, format, values);
    va_end(values);
    return status;
}

ok_status ok_poll(const ok_task *task) {
    return ok_is_interrupted(task->interrupt) ? ok_task_fail(task, OK_INTERRUPTED, "interrupted") : OK_SUCCESS;
}

ok_status ok_request_scratch(ok_call *call, const char *op, double bytes) {
    if (!(bytes < MAX_SCRATCH_BYTES))
        return ok_fail(call, OK_MEMORY_ERROR, "%s: its workspaces would need %.3g bytes", op, bytes);
    call->scratch_bytes = (size_t)bytes;
    return OK_SUCCESS;
}

/* Calls the nest for each run of `...` in one tile. */
static ok_status run_tile(const ok_walk *walk, ok_task *task, const int64_t *first, const int64_t *last,
                          ok_staged *held) {
    const ok_nest *nest = walk->nest;
    ok_region regions[nest->operand_count + 1];
    ok_view views[OK_MAX_PORTS];
    char *buffers[OK_MAX_PORTS], *spare = task->scratch + (size_t)walk->nest_scratch;
    for (int n = 0; n < nest->operand_count; n++) {
        if (walk->staged >> n & 1) {
            buffers[n] = ok_take(&spare, (int64_t)walk->staged_bytes[n]);
            ok_stage_in(walk, n, first, last, buffers[n], &held[n], &regions[n]);
        } else {
            ok_whole_region(walk, n, &regions[n]);
        }
        for (int axis = 0; axis < nest->operands[n].rank; axis++)
            views[nest->operands[n].port].strides[axis] = regions[n].strides[walk->outer + axis];
    }
    task->views = views;
    for (int axis = 0; axis < nest->axis_count; axis++) {
        task->begin[axis] = first[walk->outer + axis];
        task->end[axis] = last[walk->outer + axis];
    }

    int64_t position[OK_MAX_RANK];
    for (int axis = 0; axis < walk->outer; axis++) position[axis] = first[axis];
    for (int moving = 0; moving >= 0;) {
        int64_t run = 0;
        for (int axis = 0; axis < walk->outer; axis++) run = run * walk->extent[axis] + position[axis];
        task->batch_origin = run * walk->batch_run;
        for (int n = 0; n < nest->operand_count; n++) {
            int64_t offset = 0;
            for (int axis = 0; axis < walk->outer; axis++)
                offset += position[axis] * regions[n].strides[axis];
            views[nest->operands[n].port].data = regions[n].data + offset * nest->operands[n].element_bytes;
        }
        const ok_status status = nest->run(task);
        if (status) return status;
        for (moving = walk->outer - 1; moving >= 0 && ++position[moving] == last[moving]; moving--)
            position[moving] = first[moving];
    }

    for (int n = 0; walk->staged && n < nest->operand_count; n++)
        if (walk->staged >> n & 1 && nest->operands[n].is_written)
            ok_stage_out(walk, n, first, last, buffers[n]);
    return OK_SUCCESS;
}

/* The tasks before a failed one still run, so the failure that is reported does not depend on the threads. */
static void report(ok_team *team, int64_t task, ok_status status, const ok_error *error) {
    if (status == OK_INTERRUPTED) task = -1;
    while (atomic_flag_test_and_set(&team->failing)) continue;
    if (task < team->failed_task) {
        team->status = status;
        team->failed_task = task;
        *team->error = *error;
    }
    atomic_flag_clear(&team->failing);
}

/* From the thread's own queue, and then from the others in turn; -1 once it has `emptied` them all. */
static inline int64_t claim_task(ok_team *team, int32_t thread, int32_t *emptied) {
    for (const int32_t threads = team->walk->threads; *emptied < threads; ++*emptied) {
        ok_queue *queue = &team->queues[(thread + *emptied) % threads];
        if (queue->next >= queue->end) continue;
        const int64_t number = atomic_fetch_add_explicit(&queue->next, 1, memory_order_relaxed);
        if (number < queue->end && number < team->failed_task) return number;
    }
    return -1;
}

static void take_tasks(void *context, int32_t thread) {
    ok_team *team = context;
    const ok_walk *walk = team->walk;
    ok_error error;
    ok_task task = *team->common;
    task.scratch = team->scratch + thread * (size_t)walk->thread_scratch;
    task.error = &error;
    uint64_t budget = OK_POLL_CYCLES;
    task.budget = &budget;
    const double task_work = walk->work / (double)walk->tasks;
    double unpolled_work = 0;
    ok_staged held[OK_MAX_PORTS];
    for (int n = 0; n < walk->nest->operand_count; n++) held[n].source = NULL;

    int32_t emptied = 0;
    for (int64_t number; (number = claim_task(team, thread, &emptied)) >= 0;) {
        int64_t first[OK_MAX_WALK_AXES], last[OK_MAX_WALK_AXES], rest = number;
        for (int axis = walk->axes - 1; axis >= 0; axis--) {
            const int64_t count = ok_pieces(walk->extent[axis], walk->tile[axis]);
            first[axis] = rest % count * walk->tile[axis];
            last[axis] = ok_least(first[axis] + walk->tile[axis], walk->extent[axis]);
            rest /= count;
        }
        ok_status status = OK_SUCCESS;
        if (unpolled_work > OK_POLL_CYCLES) {
            unpolled_work = 0;
            status = ok_poll(&task);
        }
        unpolled_work += task_work;
        if (!status) status = run_tile(walk, &task, first, last, held);
        if (status) report(team, number, status, &error);
    }
    if (task.may_stream) simd_stream_fence();
}

/* Streaming stores pay once a nest touches about as much as the last-level cache holds. */
static bool should_stream(const ok_walk *walk) {
    if (walk->work < STREAMING_WORK) return false;
    double touched = 0;
    for (int n = 0; n < walk->nest->operand_count; n++) {
        const ok_operand *operand = &walk->nest->operands[n];
        if (operand->is_overwritten && walk->staged >> n & 1) return false;
        const ok_tensor *tensor = &walk->call->tensors[operand->port];
        double bytes = operand->element_bytes;
        for (int axis = 0; axis < tensor->rank; axis++)
            bytes *= tensor->strides[axis] ? (double)tensor->shape[axis] : 1;
        touched += operand->is_overwritten || operand->reaches[0].axis >= 0 ? bytes : 0;
    }
    return touched > 0.75 * ok_cache_bytes();
}

static ok_status run_nest(const ok_walk *walk, ok_task *task, char *scratch, ok_error *error) {
    task->may_stream = should_stream(walk);
    if (walk->tasks == 1 && !walk->staged && !task->may_stream) {
        static const int64_t origin[OK_MAX_WALK_AXES];
        task->scratch = scratch;
        task->error = error;
        return run_tile(walk, task, origin, walk->extent, NULL);
    }
    ok_queue queues[walk->threads];
    const int64_t share = ok_pieces(walk->tasks, walk->threads);
    for (int32_t thread = 0; thread < walk->threads; thread++) {
        atomic_init(&queues[thread].next, thread * share);
        queues[thread].end = ok_least((thread + 1) * share, walk->tasks);
    }
    ok_team team = {
        .walk = walk, .common = task, .scratch = scratch, .error = error, .queues = queues,
        .failing = ATOMIC_FLAG_INIT, .failed_task = walk->tasks,
    };
    ok_in_parallel(walk->threads, walk->nest->polls ? task->interrupt : NULL, take_tasks, &team);
    return team.status;
}

/* Whether enough of the work has too few tasks to pay for a slower plan. It is judged as for a few threads,
 * since tiles depend on threads and the choice of a plan must not. */
static bool mostly_has_too_few_tasks(const ok_nest_list *plan, const ok_call *call, ok_task task) {
    task.threads = OK_FEW_TASKS;
    double work = 0, unshared = 0;
    for (const ok_nest *nest = plan->nests; nest < plan->nests + plan->nest_count; nest++) {
        ok_walk walk;
        ok_plan_walk(&walk, nest, call, &task);
        work += walk.work;
        if (nest->may_have_too_few_tasks && ok_has_too_few_tasks(&walk)) unshared += walk.work;
    }
    return unshared > UNSHARED_SHARE * work;
}

/* The scratch of a plan, or -1 if the next one suits the call better. */
static double measure_plan(const ok_schedule *schedule, ok_call *call) {
    const ok_nest_list *plan = &schedule->plans[call->plan];
    ok_task task;
    ok_begin_task(&task, schedule, call);
    if (plan->applies && !plan->applies(&task)) return -1;
    double bytes[plan->workspace_count + 1], shared = 0, most_private = 0;
    if (plan->workspace_count) plan->size_workspaces(&task, bytes);
    for (int n = 0; n < plan->workspace_count; n++) shared += ok_padded(bytes[n]);

    bool is_in_doubt = false;
    call->work = 0;
    for (int n = 0; n < plan->nest_count; n++) {
        ok_walk walk;
        ok_plan_walk(&walk, &plan->nests[n], call, &task);
        is_in_doubt |= plan->nests[n].may_have_too_few_tasks && walk.work > OK_HEAVY_WORK / 8;
        call->work += walk.work;
        const double private_bytes = walk.threads * walk.thread_scratch;
        if (private_bytes > most_private) most_private = private_bytes;
    }
    const bool has_stand_in = call->plan + 1 < schedule->plan_count;
    return is_in_doubt && has_stand_in && mostly_has_too_few_tasks(plan, call, task) ? -1 : shared + most_private;
}

ok_status ok_prepare(const ok_schedule *schedule, ok_call *call) {
    call->threads = call->options.is_alone ? 1 : ok_thread_limit();
    if (is_tiny(schedule, call)) {
        call->plan = TINY_PLAN;
        call->scratch_bytes = TINY_WORK;
        return OK_SUCCESS;
    }
    double bytes;
    for (call->plan = 0; (bytes = measure_plan(schedule, call)) < 0; call->plan++) continue;
    return ok_request_scratch(call, schedule->op, bytes);
}

ok_status ok_run(const ok_schedule *schedule, ok_call *call, void *scratch) {
    if (call->plan == TINY_PLAN) return run_tiny(schedule, call, scratch);
    const ok_nest_list *plan = &schedule->plans[call->plan];
    ok_task task;
    ok_begin_task(&task, schedule, call);
    double bytes[plan->workspace_count + 1];
    void *workspaces[plan->workspace_count + 1];
    char *rest = scratch;
    if (plan->workspace_count) plan->size_workspaces(&task, bytes);
    for (int n = 0; n < plan->workspace_count; n++) workspaces[n] = ok_take(&rest, (int64_t)bytes[n]);
    task.workspaces = workspaces;
    uint64_t budget = OK_POLL_CYCLES;
    task.budget = &budget;
    task.interrupt = call->options.interrupt;

    for (int n = 0; n < plan->nest_count; n++) {
        ok_walk walk;
        ok_plan_walk(&walk, &plan->nests[n], call, &task);
        const ok_status status = walk.tasks ? run_nest(&walk, &task, rest, &call->error) : OK_SUCCESS;
        if (status) return status;
    }
    for (int n = 0; n < plan->counted_count; n++)
        call->final_sizes[plan->counted[n].size] = *(const int64_t *)workspaces[plan->counted[n].workspace];
    return OK_SUCCESS;
}
