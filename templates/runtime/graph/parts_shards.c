/* shard and shard_by_number: part p of n has rows p, p + n, ... of each table, as a view of the whole. */
#include "graph/parts.h"
#include "runtime/walk.h"

/* The scratch starts with the partial results: all the parts' of the first, then of the second, ... */
typedef struct {
    const ok_shards *shards;
    const ok_call *call;
    int64_t rows, count;
    ok_partial partials[OK_MAX_PORTS];
    double starts[OK_MAX_PORTS + 1], part_bytes[OK_MAX_PORTS];
    char *scratch;
} shard_plan;

static void plan_shards(shard_plan *plan, const ok_shards *shards, const ok_call *call, void *scratch) {
    plan->shards = shards;
    plan->call = call;
    plan->scratch = scratch;
    plan->rows = call->tensors[shards->table_port].shape[0];
    /* More parts than rows would only add empty ones. */
    plan->count = ok_most(ok_least(shards->parts ? shards->parts : call->threads, plan->rows), 1);
    plan->starts[0] = 0;
    if (shards->partial_count) shards->describe_partials(call, plan->partials);
    for (int n = 0; n < shards->partial_count; n++) {
        const ok_partial *partial = &plan->partials[n];
        double bytes = partial->element_bytes * (partial->is_batched ? (double)call->sizes[0] : 1);
        for (int axis = 0; axis < partial->rank; axis++) bytes *= (double)partial->shape[axis];
        plan->part_bytes[n] = ok_padded(bytes);
        plan->starts[n + 1] = plan->starts[n] + plan->part_bytes[n] * (double)plan->count;
    }
}

/* One part's result or, for OK_ABSENT, all of them along an axis that follows `...`. */
static void describe_partial(const shard_plan *plan, int number, int64_t part, ok_tensor *tensor) {
    const ok_partial *partial = &plan->partials[number];
    const int batch_rank = partial->is_batched ? plan->call->batch_rank : 0;
    const int64_t part_bytes = (int64_t)plan->part_bytes[number];
    const int first = batch_rank + (part == OK_ABSENT);
    tensor->rank = first + partial->rank;
    int64_t elements = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (axis >= batch_rank && axis < first) {
            tensor->shape[axis] = plan->count;
            tensor->strides[axis] = part_bytes / partial->element_bytes;
            continue;
        }
        tensor->shape[axis] = axis < first ? plan->call->batch_shape[axis] : partial->shape[axis - first];
        tensor->strides[axis] = elements;
        elements *= tensor->shape[axis];
    }
    const int64_t offset = (int64_t)plan->starts[number] + ok_most(part, 0) * part_bytes;
    tensor->data = plan->scratch ? plan->scratch + offset : NULL;
}

static void describe_ports(const shard_plan *plan, const ok_shard_kernel *kernel, int64_t part, ok_call *piece) {
    for (int n = 0; n < kernel->port_count; n++) {
        const ok_shard_port *port = &kernel->ports[n];
        ok_tensor *tensor = &piece->tensors[n];
        if (port->role == OK_PARTIAL) {
            describe_partial(plan, port->source, part, tensor);
            continue;
        }
        *tensor = plan->call->tensors[port->source];
        if (port->role != OK_TABLE) continue;
        if (part) tensor->data = (char *)tensor->data + part * tensor->strides[0] * port->element_bytes;
        tensor->strides[0] *= plan->count;
        tensor->shape[0] = piece->sizes[plan->shards->rows_slot];
    }
}

static bool describe_shard(const void *context, int64_t part, ok_call *piece) {
    const shard_plan *plan = context;
    const ok_shards *shards = plan->shards;
    piece->sizes[shards->rows_slot] = ok_pieces(plan->rows - part, plan->count);
    piece->sizes[shards->part_slot] = part;
    piece->sizes[shards->parts_slot] = plan->count;
    describe_ports(plan, &shards->shard, part, piece);
    return true;
}

static ok_parts parts_of(const shard_plan *plan) {
    const ok_shard_kernel *shard = &plan->shards->shard;
    return (ok_parts){describe_shard, plan, shard->kernel, shard->port_count, plan->count};
}

/* With `bytes`, it is only measured. */
static ok_status combine(const shard_plan *plan, ok_call *call, void *scratch, double *bytes) {
    const ok_shard_kernel *rest = &plan->shards->combine;
    if (!rest->kernel) return OK_SUCCESS;
    ok_call piece;
    ok_tensor tensors[rest->port_count];
    ok_begin_part(&piece, call, tensors);
    piece.sizes[plan->shards->combined_parts_slot] = plan->count;
    describe_ports(plan, rest, OK_ABSENT, &piece);
    ok_status status = rest->kernel->prepare(&piece);
    if (!status && bytes && (double)piece.scratch_bytes > *bytes) *bytes = (double)piece.scratch_bytes;
    if (!status && !bytes) status = rest->kernel->run(&piece, scratch, NULL);
    if (status) call->error = piece.error;
    return status;
}

ok_status ok_prepare_shards(const ok_shards *shards, ok_call *call) {
    call->threads = ok_threads_for(call);
    shard_plan plan;
    plan_shards(&plan, shards, call, NULL);
    const double results = plan.starts[shards->partial_count];
    ok_status status = ok_request_scratch(call, shards->op, results);

    /* Shards come in two sizes at most, those of the first and the last. */
    const ok_parts parts = parts_of(&plan);
    double bytes = 0;
    call->work = 0;
    if (!status) status = ok_measure_part(&parts, 0, call, &bytes);
    if (!status) status = ok_measure_part(&parts, plan.count - 1, call, &bytes);
    call->work *= (double)plan.count / 2;
    bytes *= (double)ok_least(call->threads, plan.count);
    if (!status) status = combine(&plan, call, NULL, &bytes);
    return status ? status : ok_request_scratch(call, shards->op, results + bytes);
}

ok_status ok_run_shards(const ok_shards *shards, ok_call *call, void *scratch) {
    shard_plan plan;
    plan_shards(&plan, shards, call, scratch);
    const size_t results = (size_t)plan.starts[shards->partial_count];
    char *rest = results ? (char *)scratch + results : scratch;
    const ok_parts parts = parts_of(&plan);
    const ok_status status = ok_run_parts(&parts, call, rest, call->scratch_bytes - results);
    return status ? status : combine(&plan, call, rest, NULL);
}
