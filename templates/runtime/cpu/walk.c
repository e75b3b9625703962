/* Cuts a nest into tasks. Nothing here changes a result: tasks are independent, and none splits a sum. */
#include "runtime/walk.h"

/* In cycles. Waking a thread costs a few microseconds, and starting a task a few dozen nanoseconds. */
#define THREAD_WORK 20e3
#define TASK_WORK 8e3
#define TASKS_PER_THREAD 16 /* enough to even out ragged rows and a busy machine */

/* An interrupt waits for the tasks that have begun. A loop that polls may `break` long before its estimate. */
#define MOST_TASK_WORK 1e8
#define FEWEST_BREAKING_POINTS 256

static int64_t broadcast_stride(const ok_call *call, const ok_operand *operand, int batch_axis) {
    const ok_tensor *tensor = &call->tensors[operand->port];
    const int axis = batch_axis - call->batch_rank + tensor->rank - (operand->rank - 1);
    return !operand->is_batched || axis < 0 || tensor->shape[axis] == 1 ? 0 : tensor->strides[axis];
}

/* The axes of `...` that are longer than 1; in the order of an output's memory, where any order will do. */
static int order_batch(const ok_nest *nest, const ok_call *call, int *order) {
    int count = 0;
    for (int axis = 0; nest->is_batched && axis < call->batch_rank; axis++)
        if (call->batch_shape[axis] != 1) order[count++] = axis;
    if (count < 2 || nest->is_ordered || nest->is_sequential) return count;

    for (const ok_operand *lead = nest->operands; lead < nest->operands + nest->operand_count; lead++) {
        if (!lead->is_written || !lead->is_batched) continue;
        for (int sorted = 1; sorted < count; sorted++) {
            const int axis = order[sorted];
            const int64_t stride = ok_size_of(broadcast_stride(call, lead, axis));
            int place = sorted;
            for (; place && ok_size_of(broadcast_stride(call, lead, order[place - 1])) < stride; place--)
                order[place] = order[place - 1];
            order[place] = axis;
        }
        break;
    }
    return count;
}

/* Joins neighbouring axes wherever every operand steps evenly across both. The last one is the run. */
static void merge_batch(ok_walk *walk) {
    const ok_nest *nest = walk->nest;
    int order[OK_MAX_RANK], axes = 0;
    const int count = order_batch(nest, walk->call, order);
    for (int position = 0; position < count; position++) {
        const int64_t length = walk->call->batch_shape[order[position]];
        bool joins = axes > 0;
        for (int n = 0; n < nest->operand_count; n++) {
            int64_t *strides = walk->batch_strides[n];
            strides[axes] = broadcast_stride(walk->call, &nest->operands[n], order[position]);
            joins = joins && strides[axes - 1] == strides[axes] * length;
        }
        if (!joins) {
            walk->extent[axes++] = length;
            continue;
        }
        walk->extent[axes - 1] *= length;
        for (int n = 0; n < nest->operand_count; n++)
            walk->batch_strides[n][axes - 1] = walk->batch_strides[n][axes];
    }
    walk->outer = axes ? axes - 1 : 0;
    walk->batch_run = axes ? walk->extent[axes - 1] : 1;
    walk->batch_runs = 1;
    for (int axis = 0; axis < walk->outer; axis++) {
        walk->granule[axis] = 1;
        walk->batch_runs *= walk->extent[axis];
    }
}

void ok_whole_region(const ok_walk *walk, int n, ok_region *region) {
    const ok_operand *operand = &walk->nest->operands[n];
    const ok_tensor *tensor = &walk->call->tensors[operand->port];
    int axis = 0;
    for (; axis < walk->outer + operand->is_batched; axis++) {
        region->shape[axis] = axis < walk->outer ? walk->extent[axis] : walk->batch_run;
        region->strides[axis] = region->shape[axis] == 1 ? 1 : walk->batch_strides[n][axis];
    }
    for (int own = tensor->rank - (operand->rank - operand->is_batched); own < tensor->rank; own++, axis++) {
        region->shape[axis] = tensor->shape[own];
        region->strides[axis] = tensor->shape[own] == 1 ? 1 : tensor->strides[own];
    }
    region->rank = axis;
    region->data = tensor->data;
}

/* Grows the tile from the innermost axis outwards, in even shares. */
static void cut(ok_walk *walk, double wanted_points) {
    double points = 1;
    for (int axis = 0; axis < walk->axes; axis++) points *= (double)walk->tile[axis];
    for (int axis = walk->axes - 1; axis >= 0; axis--) {
        const int64_t extent = walk->extent[axis], granule = walk->granule[axis];
        points /= (double)walk->tile[axis];
        if (wanted_points < points * (double)extent) {
            const int64_t shares = ok_pieces(extent, ok_most((int64_t)(wanted_points / points), 1));
            walk->tile[axis] = ok_least(ok_pieces(ok_pieces(extent, shares), granule) * granule, extent);
            return;
        }
        walk->tile[axis] = extent;
        points *= (double)extent;
    }
}

void ok_plan_walk(ok_walk *walk, const ok_nest *nest, const ok_call *call, ok_task *task) {
    walk->nest = nest;
    walk->call = call;
    walk->tasks = walk->threads = walk->staged = 0;
    walk->work = walk->thread_scratch = 0;
    if (nest->is_batched && call->sizes[0] == 0) return;

    merge_batch(walk);
    task->batch_run = walk->batch_run;
    task->batch_runs = walk->batch_runs;
    ok_grid grid;
    grid.scratch = 0;
    grid.is_wasteful = false;
    grid.is_needed = true;
    nest->measure(task, &grid);
    if (!grid.is_needed) return;
    walk->is_wasteful = grid.is_wasteful;

    walk->axes = walk->outer + nest->axis_count;
    double points = 1;
    for (int axis = 0; axis < walk->axes; axis++) {
        if (axis >= walk->outer) {
            walk->extent[axis] = grid.axes[axis - walk->outer].extent;
            walk->granule[axis] = grid.axes[axis - walk->outer].granule;
        }
        if (walk->extent[axis] <= 0) return;
        walk->tile[axis] = ok_least(walk->granule[axis], walk->extent[axis]);
        points *= (double)walk->extent[axis];
    }
    walk->point_work = grid.work;
    walk->work = grid.work * points;
    walk->thread_scratch = walk->nest_scratch = grid.scratch;

    if (walk->work < TINY_WORK) {
        walk->tasks = walk->threads = 1;
        return;
    }
    const bool is_alone = nest->is_sequential || walk->work < 2 * THREAD_WORK || call->threads == 1;
    const bool needs_fewer = walk->work < call->threads * THREAD_WORK;
    walk->threads = is_alone ? 1 : needs_fewer ? walk->work / THREAD_WORK : call->threads;
    double wanted_points = points;
    if (!is_alone) {
        const double share = walk->work / (walk->threads * TASKS_PER_THREAD);
        wanted_points = (share < TASK_WORK ? TASK_WORK : share) / grid.work;
        if (nest->rescans) wanted_points = points / walk->threads + 1;
    }
    if (!nest->is_sequential && !nest->rescans) {
        const double fewest = nest->polls && nest->breaks ? FEWEST_BREAKING_POINTS : 1;
        if (wanted_points > fewest && wanted_points * grid.work > MOST_TASK_WORK)
            wanted_points = MOST_TASK_WORK / grid.work > fewest ? MOST_TASK_WORK / grid.work : fewest;
        ok_plan_staging(walk, wanted_points);
    }
    if (!walk->staged) cut(walk, wanted_points);

    walk->tasks = 1;
    for (int axis = 0; axis < walk->axes; axis++)
        if (walk->tile[axis] < walk->extent[axis])
            walk->tasks *= ok_pieces(walk->extent[axis], walk->tile[axis]);
    walk->threads = (int32_t)ok_least(walk->threads, walk->tasks);
}

bool ok_has_too_few_tasks(const ok_walk *walk) {
    if (walk->work < OK_HEAVY_WORK) return false;
    if (walk->is_wasteful) return true;
    double points = 1;
    for (int axis = 0; axis < walk->axes; axis++)
        points *= (double)ok_pieces(walk->extent[axis], walk->nest->shares_work ? 1 : walk->granule[axis]);
    return points < OK_FEW_TASKS;
}
