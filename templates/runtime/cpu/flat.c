#include "runtime/flat.h"

#include "runtime/copy.h"

/* Whether one stride walks all of `...`. Where none does, the kernel gets a packed copy. */
static bool find_stride(const ok_layout *layout, int leading, int64_t *stride) {
    int64_t positions = 1;
    *stride = 0;
    for (int axis = leading - 1; axis >= 0; positions *= layout->shape[axis--]) {
        if (layout->shape[axis] == 1) continue;
        if (positions == 1) *stride = layout->strides[axis];
        else if (layout->strides[axis] != *stride * positions) return false;
    }
    return true;
}

/* Describes a port to the kernel, and returns the bytes of the copy that it needs. */
static double flatten(const ok_call *call, const ok_packed_port *port, const ok_tensor *given, ok_layout *layout,
                      ok_tensor *seen) {
    ok_lay_out(call, port, given, layout);
    const int leading = layout->rank - port->rank;
    const bool is_even = find_stride(layout, leading, &seen->strides[0]) || layout->copy_bytes == 0;
    if (!is_even) seen->strides[0] = layout->packed[leading - 1];
    seen->data = given->data;
    seen->shape[0] = call->sizes[0];
    seen->rank = port->is_batched;
    for (int axis = leading; axis < layout->rank; axis++, seen->rank++) {
        seen->shape[seen->rank] = layout->shape[axis];
        seen->strides[seen->rank] = is_even ? layout->strides[axis] : layout->packed[axis];
    }
    return is_even ? 0 : layout->copy_bytes;
}

static void start_inner(const ok_flat *flat, const ok_call *call, ok_call *inner, ok_tensor *tensors) {
    *inner = *call;
    inner->tensors = tensors;
    inner->batch_rank = 0;
    inner->sizes[flat->rows] = call->sizes[0];
}

ok_status ok_prepare_flat(const ok_flat *flat, ok_call *call) {
    ok_tensor tensors[flat->port_count];
    ok_call inner;
    ok_layout layout;
    start_inner(flat, call, &inner, tensors);
    double copies = 0;
    for (int n = 0; n < flat->port_count; n++)
        copies += ok_padded(flatten(call, &flat->ports[n], &call->tensors[n], &layout, &tensors[n]));
    const ok_status status = ok_prepare(flat->schedule, &inner);
    if (status) return ok_fail(call, status, "%s", inner.error.message);
    call->work = inner.work;
    call->threads = inner.threads;
    call->plan = inner.plan;
    return ok_request_scratch(call, flat->schedule->op, copies + (double)inner.scratch_bytes);
}

ok_status ok_run_flat(const ok_flat *flat, ok_call *call, void *scratch) {
    ok_tensor tensors[flat->port_count];
    ok_call inner;
    ok_layout layout;
    start_inner(flat, call, &inner, tensors);
    char *rest = scratch;
    for (int n = 0; n < flat->port_count; n++) {
        const ok_packed_port *port = &flat->ports[n];
        const double bytes = flatten(call, port, &call->tensors[n], &layout, &tensors[n]);
        if (bytes == 0) continue;
        tensors[n].data = port->updates >= 0 ? tensors[port->updates].data : ok_take(&rest, (int64_t)bytes);
        if (!port->is_written)
            ok_copy(tensors[n].data, layout.packed, call->tensors[n].data, layout.strides, layout.shape, layout.rank,
                    port->element_bytes);
    }
    const ok_status status = ok_run(flat->schedule, &inner, rest);
    if (status) return ok_fail(call, status, "%s", inner.error.message);

    for (int n = 0; n < flat->port_count; n++) {
        const ok_packed_port *port = &flat->ports[n];
        if (!port->is_written || tensors[n].data == call->tensors[n].data) continue;
        ok_lay_out(call, port, &call->tensors[n], &layout);
        ok_copy(call->tensors[n].data, layout.strides, tensors[n].data, layout.packed, layout.shape, layout.rank,
                port->element_bytes);
    }
    __builtin_memcpy(call->final_sizes, inner.final_sizes, sizeof inner.final_sizes);
    return OK_SUCCESS;
}
