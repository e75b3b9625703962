/* A call on a device, for arrays that are on the host: they are copied there, and the results back. */
#include "standalone/calls.h"

/* The host's supplier makes each late output, and this one a stand-in for it. */
typedef struct {
    ok_supplier base, *host;
    void **on_host, **blocks;
    const size_t *bytes;
} stand_ins;

static ok_status supply(ok_supplier *base, ok_call *call, int32_t port)
{
    stand_ins *self = (stand_ins *)base;
    ok_status status = self->host->supply(self->host, call, port);
    self->on_host[port] = call->tensors[port].data;
    if (!status && self->bytes[port])
        status = ok_exported_library.devices->allocate(call->options.device, self->bytes[port], NULL,
                                                       &self->blocks[port], &call->error);
    call->tensors[port].data = self->blocks[port];
    return status;
}

ok_status ok_run_on_device(const ok_op *op, const ok_kernel *kernel, ok_call *call, const size_t *bytes)
{
    const ok_device_calls *devices = ok_exported_library.devices;
    ok_device *device = call->options.device;
    const int ports = op->input_count + op->output_count;
    void *on_host[OPKILN_MOST_PORTS], *blocks[OPKILN_MOST_PORTS] = {NULL}, *scratch = NULL;
    ok_error error;
    stand_ins late = {{supply}, call->options.supplier, on_host, blocks, bytes};
    call->options.supplier = &late.base;

    ok_status copied = OK_SUCCESS;
    for (int port = 0; port < ports && !copied; port++) {
        const bool is_input = port < op->input_count;
        const int partner = is_input ? OK_NONE : op->ports[port].partner;
        on_host[port] = call->tensors[port].data;
        if (partner == OK_NONE && bytes[port])
            copied = devices->allocate(device, bytes[port], NULL, &blocks[port], &error);
        if (is_input && !copied)
            copied = devices->upload(device, blocks[port], on_host[port], bytes[port], NULL, &error);
        call->tensors[port].data = blocks[partner == OK_NONE ? port : partner];
    }

    ok_status ran = copied ? OK_SUCCESS : kernel->prepare(call);
    if (!copied && !ran && call->scratch_bytes)
        copied = devices->allocate(device, call->scratch_bytes, NULL, &scratch, &error);
    if (!copied && !ran) ran = kernel->run(call, scratch, NULL);
    for (int port = op->input_count; port < ports && !copied && !ran; port++)
        copied = devices->download(device, on_host[port], call->tensors[port].data, bytes[port], NULL, &error);

    for (int port = 0; port < ports; port++)
        if (blocks[port]) devices->release(device, blocks[port], NULL);
    if (scratch) devices->release(device, scratch, NULL);
    return copied ? ok_fail(call, copied, "%s: %.400s", op->name, error.message) : ran;
}
