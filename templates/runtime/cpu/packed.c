#include "runtime/packed.h"

#include "runtime/copy.h"

ok_status ok_prepare_packed(const ok_passthrough *body, ok_call *call) {
    const ok_status status = ok_prepare(body->tests, call);
    if (status) return status;
    double bytes[body->workspace_count + 1], total = 0;
    body->size_workspaces(call, bytes);
    for (int n = 0; n < body->workspace_count; n++) total += ok_padded(bytes[n]);
    for (int n = 0; n < body->port_count; n++) {
        ok_layout layout;
        ok_lay_out(call, &body->ports[n], &call->tensors[n], &layout);
        if (body->ports[n].updates < 0) total += ok_padded(layout.copy_bytes);
    }
    call->work = __builtin_inf(); /* unknown, so the caller had better not hold a lock */
    const double needed = total > call->scratch_bytes ? total : call->scratch_bytes;
    return ok_request_scratch(call, body->tests->op, needed);
}

ok_status ok_run_packed(const ok_passthrough *body, ok_call *call, void *scratch) {
    const ok_status status = ok_run(body->tests, call, scratch);
    if (status) return status;

    char *rest = scratch;
    void *pointers[body->port_count + body->workspace_count];
    ok_layout layout;
    for (int n = 0; n < body->port_count; n++) {
        const ok_packed_port *port = &body->ports[n];
        ok_lay_out(call, port, &call->tensors[n], &layout);
        if (port->updates >= 0) pointers[n] = pointers[port->updates];
        else if (layout.copy_bytes == 0) pointers[n] = call->tensors[n].data;
        else pointers[n] = ok_take(&rest, (int64_t)layout.copy_bytes);
        if (layout.copy_bytes > 0 && !port->is_written)
            ok_copy(pointers[n], layout.packed, call->tensors[n].data, layout.strides,
                    layout.shape, layout.rank, port->element_bytes);
    }
    double bytes[body->workspace_count + 1];
    body->size_workspaces(call, bytes);
    for (int n = 0; n < body->workspace_count; n++)
        pointers[body->port_count + n] = ok_take(&rest, (int64_t)bytes[n]);

    const int result = body->enter(call, pointers);
    if (result) return ok_fail(call, OK_RUNTIME_ERROR, "%s: its C body returned %d", body->tests->op, result);

    for (int n = 0; n < body->port_count; n++) {
        const ok_packed_port *port = &body->ports[n];
        ok_lay_out(call, port, &call->tensors[n], &layout);
        if (layout.copy_bytes > 0 && port->is_written)
            ok_copy(call->tensors[n].data, layout.strides, pointers[n], layout.packed,
                    layout.shape, layout.rank, port->element_bytes);
    }
    return OK_SUCCESS;
}

ok_status ok_check_capacity(ok_call *call, const char *op, const char *size, int slot) {
    const long long count = call->final_sizes[slot], capacity = call->sizes[slot];
    if (0 <= count && count <= capacity) return OK_SUCCESS;
    return ok_fail(call, OK_VALUE_ERROR, "%s: %s must be between 0 and %lld; the body made it %lld",
                   op, size, capacity, count);
}
