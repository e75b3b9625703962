/* Shares a node's pieces among threads. */
#include "graph/parts.h"

#include <stdatomic.h>

#include "runtime/walk.h"

#define THREADED_WORK 40e3 /* cycles: less is done before another thread has woken */

typedef struct {
    const ok_parts *parts;
    ok_call *call;
    char *scratch;
    size_t thread_bytes;
    atomic_int_fast64_t next;
    atomic_flag failing;
    int64_t failed_part;
    ok_status status;
} work_queue;

int32_t ok_threads_for(const ok_call *call) { return call->options.is_alone ? 1 : ok_thread_limit(); }

void ok_begin_part(ok_call *piece, const ok_call *call, ok_tensor *tensors) {
    piece->tensors = tensors;
    piece->options = call->options;
    piece->batch_rank = call->batch_rank;
    __builtin_memcpy(piece->attrs, call->attrs, sizeof call->attrs);
    __builtin_memcpy(piece->sizes, call->sizes, sizeof call->sizes);
    for (int axis = 0; axis < call->batch_rank; axis++) piece->batch_shape[axis] = call->batch_shape[axis];
}

static bool describe(const ok_parts *parts, int64_t part, const ok_call *call, ok_call *piece,
                     ok_tensor *tensors) {
    ok_begin_part(piece, call, tensors);
    piece->options.is_alone = true;
    return parts->describe(parts->context, part, piece);
}

ok_status ok_measure_part(const ok_parts *parts, int64_t part, ok_call *call, double *bytes) {
    ok_call piece;
    ok_tensor tensors[parts->port_count];
    if (!describe(parts, part, call, &piece, tensors)) return OK_SUCCESS;
    const ok_status status = parts->kernel->prepare(&piece);
    if (status) {
        call->error = piece.error;
        return status;
    }
    const double needed = ok_padded((double)piece.scratch_bytes);
    if (needed > *bytes) *bytes = needed;
    call->work += piece.work;
    return OK_SUCCESS;
}

/* Parts are taken in order, so the earliest failure is always among those that are found. */
static void report(work_queue *queue, int64_t part, ok_status status, const ok_error *error) {
    atomic_store(&queue->next, queue->parts->count);
    while (atomic_flag_test_and_set(&queue->failing)) continue;
    if (!queue->status || part < queue->failed_part) {
        queue->status = status;
        queue->failed_part = part;
        queue->call->error = *error;
    }
    atomic_flag_clear(&queue->failing);
}

static void take_parts(void *context, int32_t thread) {
    work_queue *queue = context;
    const ok_parts *parts = queue->parts;
    ok_call piece;
    ok_tensor tensors[parts->port_count];
    for (int64_t part; (part = atomic_fetch_add(&queue->next, 1)) < parts->count;) {
        if (!describe(parts, part, queue->call, &piece, tensors)) continue;
        ok_status status = parts->kernel->prepare(&piece);
        if (!status && piece.scratch_bytes > queue->thread_bytes)
            status = ok_fail(&piece, OK_MEMORY_ERROR, "a piece needs more scratch than was set aside");
        if (!status && queue->call->work > OK_POLL_CYCLES && ok_is_interrupted(piece.options.interrupt))
            status = ok_fail(&piece, OK_INTERRUPTED, "interrupted");
        if (!status) status = parts->kernel->run(&piece, queue->scratch + thread * queue->thread_bytes, NULL);
        if (status) report(queue, part, status, &piece.error);
    }
}

ok_status ok_run_parts(const ok_parts *parts, ok_call *call, char *scratch, size_t bytes) {
    const int32_t threads = (int32_t)ok_least(call->threads, parts->count);
    work_queue queue = {
        .parts = parts,
        .call = call,
        .scratch = scratch,
        .thread_bytes = bytes / (size_t)threads & -(size_t)OK_SCRATCH_ALIGNMENT,
        .failing = ATOMIC_FLAG_INIT,
    };
    ok_in_parallel(call->work < THREADED_WORK ? 1 : threads, call->options.interrupt, take_parts, &queue);
    return queue.status;
}
