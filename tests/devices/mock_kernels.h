/* CUDA kernels for the mock driver: each launches the CPU's kernel, and passes every address for checking. */
#include "devices/device.h"

typedef struct {
    void (*function)(void *parameters);
    int address_count;
    const ok_kernel *kernel;
    ok_call *call;
    void *scratch;
    ok_status *status;
} parameters;

static void run_on_host(void *given)
{
    const parameters *own = given;
    *own->status = own->kernel->run(own->call, own->scratch, NULL);
}

static ok_status launch(const ok_kernel *kernel, int ports, ok_module *module, ok_call *call, void *scratch,
                        void *stream)
{
    void *addresses[OK_MAX_PORTS + 1] = {call->scratch_bytes ? scratch : NULL};
    for (int port = 0; port < ports; port++) {
        const ok_tensor *tensor = &call->tensors[port];
        addresses[1 + port] = tensor->data;
        for (int axis = 0; axis < tensor->rank; axis++)
            if (!tensor->shape[axis]) addresses[1 + port] = NULL;
    }
    if (call->options.step_seconds) call->options.step_seconds[0] += 0.25;
    ok_status result = OK_SUCCESS;
    const parameters own = {run_on_host, 1 + ports, kernel, call, scratch, &result};
    const ok_launch one = {0, {1, 1, 1}, {32, 1, 1}, &own, sizeof own, addresses, 1 + ports, 0};
    ok_status status = ok_device_launch(call->options.device, module, &one, stream, &call->error);
    return status ? status : result;
}

#define MOCK_KERNEL(symbol, on_host, op, ports)                                           \
    extern const ok_kernel on_host;                                                       \
    static ok_status prepare_##symbol(ok_call *call) { return on_host.prepare(call); }    \
    static ok_module module_##symbol = {op, (const unsigned char *)op, NULL, (const char *[]){op}, 1, {0}}; \
    static ok_status run_##symbol(ok_call *call, void *scratch, void *stream)             \
    {                                                                                     \
        return launch(&on_host, ports, &module_##symbol, call, scratch, stream);          \
    }                                                                                     \
    const ok_kernel symbol = {.prepare = prepare_##symbol, .run = run_##symbol};
