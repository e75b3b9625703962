/* A tiny call with at most one axis of `...` skips the walk, which would take longer than its nests.
 * Only driver.c includes this: another file to compile would slow every first build. */
#ifndef OPKILN_TINY_H
#define OPKILN_TINY_H

#include "runtime/walk.h"

static bool measure_flat(const ok_nest *nest, const ok_call *call, ok_task *task, ok_grid *grid) {
    task->batch_run = nest->is_batched ? call->sizes[0] : 1;
    task->batch_runs = 1;
    grid->scratch = 0;
    nest->measure(task, grid);
    bool has_points = task->batch_run > 0;
    for (int axis = 0; axis < nest->axis_count; axis++) {
        has_points &= grid->axes[axis].extent > 0;
        grid->work *= (double)grid->axes[axis].extent;
    }
    return has_points;
}

static const ok_nest_list *general_plan(const ok_schedule *schedule) {
    const ok_nest_list *plan = schedule->plans;
    while (plan->applies) plan++;
    return plan;
}

static bool is_tiny(const ok_schedule *schedule, ok_call *call) {
    const ok_nest_list *plan = general_plan(schedule);
    if (call->batch_rank > 1 || plan->workspace_count) return false;
    ok_task task;
    ok_begin_task(&task, schedule, call);
    double work = 0;
    for (int n = 0; n < plan->nest_count; n++) {
        ok_grid grid;
        if (!measure_flat(&plan->nests[n], call, &task, &grid)) return false;
        work += grid.work + grid.scratch; /* so TINY_WORK bounds the scratch too */
    }
    call->work = work;
    return work < TINY_WORK;
}

static ok_status run_tiny(const ok_schedule *schedule, ok_call *call, void *scratch) {
    ok_view views[OK_MAX_PORTS];
    ok_task task;
    ok_begin_task(&task, schedule, call);
    task.views = views;
    task.scratch = scratch;
    task.error = &call->error;
    task.batch_origin = 0;
    task.may_stream = false;
    uint64_t budget = OK_POLL_CYCLES;
    task.budget = &budget;
    task.interrupt = call->options.interrupt;
    const ok_nest_list *plan = general_plan(schedule);
    for (const ok_nest *nest = plan->nests; nest < plan->nests + plan->nest_count; nest++) {
        ok_grid grid;
        measure_flat(nest, call, &task, &grid);
        for (int axis = 0; axis < nest->axis_count; axis++) {
            task.begin[axis] = 0;
            task.end[axis] = grid.axes[axis].extent;
        }
        for (int n = 0; n < nest->operand_count; n++) {
            const ok_operand *operand = &nest->operands[n];
            const ok_tensor *tensor = &call->tensors[operand->port];
            ok_view *view = &views[operand->port];
            view->data = tensor->data;
            for (int axis = 0, own = tensor->rank - operand->rank; axis < operand->rank; axis++, own++)
                view->strides[axis] = own < 0 || tensor->shape[own] == 1 ? 0 : tensor->strides[own];
        }
        const ok_status status = nest->run(&task);
        if (status) return status;
    }
    return OK_SUCCESS;
}

#endif
