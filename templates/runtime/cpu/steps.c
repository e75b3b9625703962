/* Runs skeletons, and the calls that they make. */
#include "runtime/steps.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/walk.h"

typedef struct ok_caller {
    ok_call call;
    int32_t size_count;
    void *scratch; /* a callee's needs can depend on the indices, so it grows with them */
    size_t scratch_bytes;
    double unpolled_work;

    ok_task task;
    ok_status (*skeleton)(const ok_task *);
    ok_status status;
} ok_caller;

void ok_pass(const ok_task *task, int32_t port, const void *start, const int64_t *axes, size_t count) {
    ok_tensor *tensor = &task->caller->call.tensors[port];
    tensor->data = (void *)start;
    tensor->rank = (int32_t)(count / 2);
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->shape[axis] = axes[2 * axis];
        tensor->strides[axis] = axes[2 * axis + 1];
    }
}

static ok_status reserve(ok_caller *caller, size_t bytes) {
    if (bytes <= caller->scratch_bytes) return OK_SUCCESS;
    free(caller->scratch);
    caller->scratch_bytes = ok_aligned_size(bytes + bytes / 4);
    caller->scratch = aligned_alloc(OK_SCRATCH_ALIGNMENT, caller->scratch_bytes);
    if (caller->scratch) return OK_SUCCESS;
    return ok_fail(&caller->call, OK_MEMORY_ERROR, "%s: cannot allocate %zu bytes for a step", caller->task.op, bytes);
}

ok_status ok_call_step(const ok_task *task, const ok_schedule *callee, const int64_t *indices, size_t count) {
    ok_caller *caller = task->caller;
    ok_call *call = &caller->call;
    for (size_t n = 0; n < count; n++) call->sizes[caller->size_count + n] = indices[n];
    ok_status status = ok_prepare(callee, call);
    if (!status) status = reserve(caller, call->scratch_bytes);
    if (!status) status = ok_run(callee, call, caller->scratch);
    if (status) {
        *task->error = call->error;
        return status;
    }
    caller->unpolled_work += call->work;
    if (caller->unpolled_work < OK_POLL_CYCLES) return OK_SUCCESS;
    caller->unpolled_work = 0;
    return ok_poll(task);
}

static void run(void *context, OK_UNUSED int32_t thread) {
    ok_caller *caller = context;
    caller->status = caller->skeleton(&caller->task);
}

ok_status ok_run_skeleton(const ok_task *task, ok_status (*skeleton)(const ok_task *), int32_t sizes, int32_t ports) {
    ok_tensor tensors[ports];
    ok_caller caller = {.call.tensors = tensors, .size_count = sizes, .task = *task, .skeleton = skeleton};
    caller.task.caller = &caller;
    caller.call.options = (ok_options){.interrupt = task->interrupt, .is_alone = task->threads == 1};
    memcpy(caller.call.sizes, task->sizes, (size_t)sizes * sizeof *task->sizes);
    memcpy(caller.call.attrs, task->attrs, sizeof caller.call.attrs);
    if (task->threads > 1) ok_with_threads_waiting(run, &caller);
    else run(&caller, 0);
    free(caller.scratch);
    return caller.status;
}
