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
} dealing;

static void deal(dealing *hands, const ok_shards *shards, const ok_call *call, void *scratch) {
    hands->shards = shards;
    hands->call = call;
    hands->scratch = scratch;
    hands->rows = call->tensors[shards->table_port].shape[0];
    /* More parts than rows would only add empty ones. */
    hands->count = ok_most(ok_least(shards->parts ? shards->parts : call->threads, hands->rows), 1);
    hands->starts[0] = 0;
    if (shards->partial_count) shards->describe_partials(call, hands->partials);
    for (int n = 0; n < shards->partial_count; n++) {
        const ok_partial *partial = &hands->partials[n];
        double bytes = partial->element_bytes * (partial->is_batched ? (double)call->sizes[0] : 1);
        for (int axis = 0; axis < partial->rank; axis++) bytes *= (double)partial->shape[axis];
        hands->part_bytes[n] = ok_padded(bytes);
        hands->starts[n + 1] = hands->starts[n] + hands->part_bytes[n] * (double)hands->count;
    }
}

/* One part's result or, for OK_ABSENT, all of them along an axis that follows `...`. */
static void describe_partial(const dealing *hands, int number, int64_t part, ok_tensor *tensor) {
    const ok_partial *partial = &hands->partials[number];
    const int batch_rank = partial->is_batched ? hands->call->batch_rank : 0;
    const int64_t part_bytes = (int64_t)hands->part_bytes[number];
    const int first = batch_rank + (part == OK_ABSENT);
    tensor->rank = first + partial->rank;
    int64_t elements = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (axis >= batch_rank && axis < first) {
            tensor->shape[axis] = hands->count;
            tensor->strides[axis] = part_bytes / partial->element_bytes;
            continue;
        }
        tensor->shape[axis] = axis < first ? hands->call->batch_shape[axis] : partial->shape[axis - first];
        tensor->strides[axis] = elements;
        elements *= tensor->shape[axis];
    }
    const int64_t offset = (int64_t)hands->starts[number] + ok_most(part, 0) * part_bytes;
    tensor->data = hands->scratch ? hands->scratch + offset : NULL;
}

static void describe_ports(const dealing *hands, const ok_shard_kernel *kernel, int64_t part, ok_call *piece) {
    for (int n = 0; n < kernel->port_count; n++) {
        const ok_shard_port *port = &kernel->ports[n];
        ok_tensor *tensor = &piece->tensors[n];
        if (port->role == OK_PARTIAL) {
            describe_partial(hands, port->source, part, tensor);
            continue;
        }
        *tensor = hands->call->tensors[port->source];
        if (port->role != OK_TABLE) continue;
        if (part) tensor->data = (char *)tensor->data + part * tensor->strides[0] * port->element_bytes;
        tensor->strides[0] *= hands->count;
        tensor->shape[0] = piece->sizes[hands->shards->rows_slot];
    }
}

static bool describe_shard(const void *context, int64_t part, ok_call *piece) {
    const dealing *hands = context;
    const ok_shards *shards = hands->shards;
    piece->sizes[shards->rows_slot] = ok_pieces(hands->rows - part, hands->count);
    piece->sizes[shards->part_slot] = part;
    piece->sizes[shards->parts_slot] = hands->count;
    describe_ports(hands, &shards->shard, part, piece);
    return true;
}

static ok_parts parts_of(const dealing *hands) {
    const ok_shard_kernel *shard = &hands->shards->shard;
    return (ok_parts){describe_shard, hands, shard->kernel, shard->port_count, hands->count};
}

/* With `bytes`, it is only measured. */
static ok_status combine(const dealing *hands, ok_call *call, void *scratch, double *bytes) {
    const ok_shard_kernel *rest = &hands->shards->combine;
    if (!rest->kernel) return OK_SUCCESS;
    ok_call piece;
    ok_tensor tensors[rest->port_count];
    ok_begin_part(&piece, call, tensors);
    piece.sizes[hands->shards->combined_parts_slot] = hands->count;
    describe_ports(hands, rest, OK_ABSENT, &piece);
    ok_status status = rest->kernel->prepare(&piece);
    if (!status && bytes && (double)piece.scratch_bytes > *bytes) *bytes = (double)piece.scratch_bytes;
    if (!status && !bytes) status = rest->kernel->run(&piece, scratch, NULL);
    if (status) call->error = piece.error;
    return status;
}

ok_status ok_prepare_shards(const ok_shards *shards, ok_call *call) {
    call->threads = ok_threads_for(call);
    dealing hands;
    deal(&hands, shards, call, NULL);
    const double results = hands.starts[shards->partial_count];
    ok_status status = ok_request_scratch(call, shards->op, results);

    /* Shards come in two sizes at most, those of the first and the last. */
    const ok_parts parts = parts_of(&hands);
    double bytes = 0;
    call->work = 0;
    if (!status) status = ok_measure_part(&parts, 0, call, &bytes);
    if (!status) status = ok_measure_part(&parts, hands.count - 1, call, &bytes);
    call->work *= (double)hands.count / 2;
    bytes *= (double)ok_least(call->threads, hands.count);
    if (!status) status = combine(&hands, call, NULL, &bytes);
    return status ? status : ok_request_scratch(call, shards->op, results + bytes);
}

ok_status ok_run_shards(const ok_shards *shards, ok_call *call, void *scratch) {
    dealing hands;
    deal(&hands, shards, call, scratch);
    const size_t results = (size_t)hands.starts[shards->partial_count];
    char *rest = results ? (char *)scratch + results : scratch;
    const ok_parts parts = parts_of(&hands);
    const ok_status status = ok_run_parts(&parts, call, rest, call->scratch_bytes - results);
    return status ? status : combine(&hands, call, rest, NULL);
}
