/* split_by_batch and split_by_length: each piece is the op on a slice of its ports.
 *
 * Whatever is unusual is left to one call on the whole: lengths that do not add up, and any failure. So
 * errors are those of the op, with positions that count from the start of the caller's arrays. */
#include "graph/parts.h"
#include "runtime/copy.h"
#include "runtime/walk.h"

#define SPARE_BYTES 4096 /* a short piece may pick a schedule that the whole does not */

/* Where a piece starts. */
typedef struct {
    int64_t row, key;
} boundary;

typedef struct {
    const ok_split *split;
    const ok_call *call;
    int64_t rows, count;
    boundary *boundaries; /* NULL where all pieces are of a size */
} division;

static division divide(const ok_split *split, const ok_call *call) {
    int64_t rows = call->batch_rank ? call->batch_shape[0] : 1;
    for (int n = 0; n < split->port_count; n++) {
        const ok_tensor *tensor = &call->tensors[n];
        if (split->ports[n].cut == OK_CUT_ROWS) rows = tensor->shape[tensor->rank + split->ports[n].axis];
    }
    const int64_t wanted = split->parts ? split->parts : call->threads;
    return (division){split, call, rows, ok_most(ok_least(wanted, rows), 1), NULL};
}

static boundary boundary_at(const division *cuts, int64_t part) {
    if (cuts->boundaries) return cuts->boundaries[part];
    const int64_t row = part * (cuts->rows / cuts->count) + ok_least(part, cuts->rows % cuts->count);
    const bool has_keys = cuts->split->keys_slot != OK_ABSENT && part == cuts->count;
    return (boundary){row, has_keys ? cuts->call->sizes[cuts->split->keys_slot] : 0};
}

static void narrow(ok_tensor *tensor, int axis, int64_t begin, int64_t end, int element_bytes) {
    tensor->data = (char *)tensor->data + begin * tensor->strides[axis] * element_bytes;
    tensor->shape[axis] = end - begin;
}

static bool describe_piece(const void *context, int64_t part, ok_call *piece) {
    const division *cuts = context;
    const ok_split *split = cuts->split;
    const ok_call *call = cuts->call;
    const boundary begin = boundary_at(cuts, part), end = boundary_at(cuts, part + 1);
    if (begin.row == end.row && cuts->count > 1) return false;

    for (int n = 0; n < split->port_count; n++) {
        const ok_split_port *port = &split->ports[n];
        ok_tensor *tensor = &piece->tensors[n];
        *tensor = call->tensors[n];
        const bool has_first_axis = call->batch_rank && tensor->rank - port->rank == call->batch_rank;
        if (port->cut == OK_CUT_BATCH && has_first_axis && tensor->shape[0] != 1)
            narrow(tensor, 0, begin.row, end.row, port->element_bytes);
        if (port->cut == OK_CUT_ROWS)
            narrow(tensor, tensor->rank + port->axis, begin.row, end.row, port->element_bytes);
        if (port->cut == OK_CUT_KEYS)
            narrow(tensor, tensor->rank + port->axis, begin.key, end.key, port->element_bytes);
    }

    const bool cuts_batch = split->rows_slot == 0;
    const int64_t per_row = cuts_batch && cuts->rows ? call->sizes[0] / cuts->rows : 1;
    if (cuts_batch && call->batch_rank) piece->batch_shape[0] = end.row - begin.row;
    piece->sizes[split->rows_slot] = (end.row - begin.row) * per_row;
    if (split->keys_slot != OK_ABSENT) piece->sizes[split->keys_slot] = end.key - begin.key;
    if (split->origin_slot != OK_ABSENT) piece->sizes[split->origin_slot] = begin.row * per_row;
    if (split->whole_batch_slot != OK_ABSENT) piece->sizes[split->whole_batch_slot] = call->sizes[0];
    return true;
}

static ok_parts parts_of(const division *cuts) {
    return (ok_parts){describe_piece, cuts, cuts->split->piece, cuts->split->port_count, cuts->count};
}

/* The whole as one piece, on all of the call's threads. With `bytes`, it is only measured. */
static ok_status call_whole(const ok_split *split, ok_call *call, void *scratch, double *bytes) {
    division whole = divide(split, call);
    whole.count = 1;
    ok_call piece;
    ok_tensor tensors[split->port_count];
    ok_begin_part(&piece, call, tensors);
    describe_piece(&whole, 0, &piece);
    ok_status status = split->piece->prepare(&piece);
    if (!status && bytes) {
        *bytes = (double)piece.scratch_bytes;
        call->work = piece.work;
    }
    if (!status && !bytes) status = split->piece->run(&piece, scratch, NULL);
    if (status) call->error = piece.error;
    return status;
}

static int64_t length_at(const ok_split *split, const ok_tensor *lengths, int64_t segment) {
    const int64_t place = segment * lengths->strides[0];
    const void *data = lengths->data;
    const bool is_signed = split->has_signed_lengths;
    switch (split->ports[split->length_port].element_bytes) {
    case 1: return is_signed ? ((const int8_t *)data)[place] : ((const uint8_t *)data)[place];
    case 2: return is_signed ? ((const int16_t *)data)[place] : ((const uint16_t *)data)[place];
    case 4: return is_signed ? ((const int32_t *)data)[place] : (int64_t)((const uint32_t *)data)[place];
    default: return ((const int64_t *)data)[place];
    }
}

/* Each piece starts at the first segment that has its share of the keys before it. */
static bool find_boundarys(const division *cuts) {
    const ok_split *split = cuts->split;
    const int64_t keys = cuts->call->sizes[split->keys_slot];
    const double share = (double)keys / (double)cuts->count;
    int64_t part = 0, before = 0;
    for (int64_t segment = 0; segment < cuts->rows; segment++) {
        while (part < cuts->count && (double)before >= (double)part * share)
            cuts->boundaries[part++] = (boundary){segment, before};
        const int64_t length = length_at(split, &cuts->call->tensors[split->length_port], segment);
        if (length < 0 || length > keys - before) return false;
        before += length;
    }
    while (part <= cuts->count) cuts->boundaries[part++] = (boundary){cuts->rows, keys};
    return before == keys;
}

static int64_t boundary_bytes(const division *cuts) {
    return cuts->split->length_port == OK_ABSENT ? 0 : (cuts->count + 1) * (int64_t)sizeof(boundary);
}

/* Gives the strides of a packed copy, and returns its bytes. */
static int64_t pack(const ok_tensor *tensor, int element_bytes, int64_t *strides) {
    int64_t elements = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        strides[axis] = elements;
        elements *= tensor->shape[axis];
    }
    return elements * element_bytes;
}

typedef enum { MEASURE, SAVE, RESTORE } backup_step;

/* Returns the bytes that the copies of the updated inputs take. */
static size_t backup(const ok_split *split, const ok_call *call, backup_step step, char *copies) {
    size_t used = 0;
    for (int n = 0; split->needs_backup && n < split->port_count; n++) {
        if (!split->ports[n].is_updated) continue;
        const ok_tensor *port = &call->tensors[n];
        const int element_bytes = split->ports[n].element_bytes;
        int64_t strides[OK_MAX_RANK];
        const int64_t bytes = pack(port, element_bytes, strides);
        if (step == SAVE)
            ok_copy(copies + used, strides, port->data, port->strides, port->shape, port->rank, element_bytes);
        if (step == RESTORE)
            ok_copy(port->data, port->strides, copies + used, strides, port->shape, port->rank, element_bytes);
        used += ok_aligned_size((size_t)bytes);
    }
    return used;
}

ok_status ok_prepare_split(const ok_split *split, ok_call *call) {
    call->threads = ok_threads_for(call);
    division cuts = divide(split, call);
    const int64_t threads = ok_least(call->threads, cuts.count);
    const double records = ok_padded((double)boundary_bytes(&cuts)) + (double)backup(split, call, MEASURE, NULL);
    const bool is_divided = cuts.count > 1;

    /* Only the lengths know how large a piece of segments is, and it may be all of them. */
    if (split->length_port != OK_ABSENT) cuts.count = 1;
    const ok_parts parts = parts_of(&cuts);
    double piece_bytes = 0, whole_bytes = 0;
    ok_status status = OK_SUCCESS;
    call->work = 0;
    if (is_divided) status = ok_measure_part(&parts, 0, call, &piece_bytes);
    if (is_divided && !status) status = ok_measure_part(&parts, cuts.count - 1, call, &piece_bytes);
    if (!status) status = call_whole(split, call, NULL, &whole_bytes);
    if (status) return status;
    if (!is_divided) return ok_request_scratch(call, split->op, whole_bytes);
    const double bytes = records + (double)threads * (piece_bytes + SPARE_BYTES);
    return ok_request_scratch(call, split->op, bytes > whole_bytes ? bytes : whole_bytes);
}

ok_status ok_run_split(const ok_split *split, ok_call *call, void *scratch) {
    division cuts = divide(split, call);
    if (cuts.count == 1) return call_whole(split, call, scratch, NULL);
    char *copies = scratch;
    if (split->length_port != OK_ABSENT) {
        cuts.boundaries = ok_take(&copies, boundary_bytes(&cuts));
        if (!find_boundarys(&cuts)) return call_whole(split, call, scratch, NULL);
    }
    char *rest = copies + backup(split, call, SAVE, copies);
    const ok_parts parts = parts_of(&cuts);
    const size_t bytes = call->scratch_bytes - (size_t)(rest - (char *)scratch);
    const ok_status status = ok_run_parts(&parts, call, rest, bytes);
    if (!status) return OK_SUCCESS;
    backup(split, call, RESTORE, copies);
    return status == OK_INTERRUPTED ? status : call_whole(split, call, scratch, NULL);
}
