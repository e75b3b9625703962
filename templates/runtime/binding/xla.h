/* The handlers that XLA calls, on threads of its own and without the GIL: nothing in them touches Python.
 *
 * The arguments are the inputs that were not omitted, and the results are all of the outputs. The attribute
 * `op` is the op's name, and `call` holds the int64s of an `xla_request`. */
#include <fenv.h>

#include "binding/xla_api.h"

typedef struct {
    int64_t library; /* its key in `xla_libraries` */
    int64_t kernel, given_attrs;
    int64_t axis; /* counted from the end */
    ok_scalar attrs[OK_MAX_ATTRS];
    uint64_t omitted_inputs[OK_MAX_GRAPH_PORTS / 64]; /* a bit for each; the words that are left off are 0 */
} xla_request;

/* A compiled program can outlive its process, so it holds no address. This list only ever grows. */
static struct xla_library {
    int64_t key;
    const ok_library *library;
    struct xla_library *next;
} *_Atomic xla_libraries;

static const uint8_t xla_dtypes[OK_DTYPE_COUNT] = {
    [OK_BOOL] = XLA_PRED,   [OK_INT8] = XLA_S8,       [OK_INT16] = XLA_S16,   [OK_INT32] = XLA_S32,
    [OK_INT64] = XLA_S64,   [OK_UINT8] = XLA_U8,      [OK_UINT16] = XLA_U16,  [OK_UINT32] = XLA_U32,
    [OK_UINT64] = XLA_U64,  [OK_FLOAT16] = XLA_F16,   [OK_FLOAT32] = XLA_F32, [OK_FLOAT64] = XLA_F64,
    [OK_BFLOAT16] = XLA_BF16, [OK_COMPLEX64] = XLA_C64, [OK_COMPLEX128] = XLA_C128,
};

RARE static ok_status xla_fail(invocation *self, ok_status status, const char *message)
{
    snprintf(self->call.error.message, sizeof self->call.error.message, "%s", message);
    return status;
}

RARE static const ok_op *find_op(const ok_library *library, const char *name, size_t length)
{
    for (const ok_op *const *op = library->ops; *op; op++)
        if (strlen((*op)->name) == length && memcmp((*op)->name, name, length) == 0) return *op;
    return NULL;
}

RARE static bool read_xla_request(const xla_attrs *attrs, xla_request *request, op_entry *entry)
{
    if (attrs->size != 2 || attrs->types[0] != XLA_ARRAY_ATTR || attrs->types[1] != XLA_STRING_ATTR)
        return false;
    const xla_array *words = attrs->attrs[0];
    const xla_text *name = attrs->attrs[1];
    if (words->dtype != XLA_S64 || words->size > sizeof *request / sizeof(int64_t)) return false;
    memcpy(request, words->data, words->size * sizeof(int64_t));

    const struct xla_library *known = xla_libraries;
    while (known && known->key != request->library) known = known->next;
    if (!known) return false;
    entry->library = known->library;
    entry->op = find_op(known->library, name->ptr, name->len);
    return entry->op && request->kernel >= 0 && request->kernel < entry->op->kernel_count;
}

RARE static bool read_xla_buffer(invocation *self, int port, const xla_buffer *buffer)
{
    ok_tensor *tensor = &self->tensors[port];
    if (buffer->rank > OK_MAX_RANK || buffer->dtype != xla_dtypes[dtype_of(self, &self->op->ports[port])])
        return false;
    tensor->data = buffer->data;
    tensor->rank = (int32_t)buffer->rank;
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; stride *= buffer->dims[axis--]) {
        tensor->shape[axis] = buffer->dims[axis];
        tensor->strides[axis] = stride;
    }
    if (self->axis != -1) move_axis_last(self, port);
    return true;
}

RARE static bool read_xla_inputs(invocation *self, const xla_request *request, const xla_buffers *arguments)
{
    const ok_op *op = self->op;
    self->axis = request->axis;
    self->plan.kernel = (int32_t)request->kernel;
    self->plan.given_attrs = (uint32_t)request->given_attrs;
    memcpy(self->call.attrs, request->attrs, sizeof request->attrs);
    for (int slot = 0; slot < op->type_count; slot++)
        self->type_positions[slot] = (int8_t)(request->kernel / op->types[slot].stride % op->types[slot].count);

    int64_t next = 0;
    for (int port = 0; port < op->input_count; port++) {
        const ok_port *declared = &op->ports[port];
        if (declared->defaults && request->omitted_inputs[port / 64] >> port % 64 & 1) {
            self->tensors[port].rank = OK_OMITTED;
            self->tensors[port].data = (void *)&declared->defaults[position_of(self, declared)];
        } else if (next == arguments->size || !read_xla_buffer(self, port, arguments->buffers[next++])) {
            return false;
        }
    }
    return next == arguments->size;
}

/* XLA gives an updated input memory of its own, which is that of its result. */
RARE static bool read_xla_outputs(invocation *self, const xla_buffers *results)
{
    const ok_op *op = self->op;
    if (results->size != op->output_count) return false;
    for (int output = 0; output < op->output_count; output++) {
        int port = op->input_count + output, partner = op->ports[port].partner;
        ok_tensor planned, *tensor = &self->tensors[port];
        copy_tensor(&planned, tensor);
        if (!read_xla_buffer(self, port, results->buffers[output])) return false;
        if (!has_shape(tensor, planned.shape, planned.rank)) return false;
        if (!range_of(tensor, OK_UINT8).end) continue;
        for (int input = 0; input < op->input_count; input++) {
            bool is_shared = self->tensors[input].data == tensor->data;
            if (is_shared != (input == partner) && range_of(&self->tensors[input], OK_UINT8).end) return false;
        }
    }
    return true;
}

/* The device is the one that holds the results. */
RARE static ok_status open_xla_device(invocation *self, const xla_buffers *results)
{
    const ok_device_calls *devices = self->entry->library->devices;
    const void *address = NULL;
    for (int64_t output = 0; !address && output < results->size; output++)
        address = results->buffers[output]->data;
    self->ordinal = 0;
    ok_status status = address ? devices->locate(self->kind, address, &self->ordinal, &self->call.error) : 0;
    return status ? status : open_device(self);
}

RARE static ok_status run_with_device_scratch(invocation *self)
{
    const ok_device_calls *devices = self->entry->library->devices;
    ok_call *call = &self->call;
    if (!call->scratch_bytes) return self->kernel->run(call, NULL, self->stream);
    void *scratch;
    ok_status status =
        devices->allocate(call->options.device, call->scratch_bytes, self->stream, &scratch, &call->error);
    if (status) return status;
    status = self->kernel->run(call, scratch, self->stream);
    devices->release(call->options.device, scratch, self->stream);
    return status;
}

/* XLA's threads flush subnormal numbers to zero, and so would any thread that a kernel started from one. */
RARE static ok_status run_with_host_scratch(invocation *self)
{
    void *scratch;
    if (posix_memalign(&scratch, OK_SCRATCH_ALIGNMENT, self->call.scratch_bytes) != 0)
        return xla_fail(self, OK_MEMORY_ERROR, "not enough memory for the workspace");
    fenv_t theirs;
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);
    ok_status status = self->kernel->run(&self->call, scratch, NULL);
    fesetenv(&theirs);
    free(scratch);
    return status;
}

RARE static ok_status run_for_xla(invocation *self, const xla_request *request, const xla_frame *frame)
{
    const char *misfit = "XLA's buffers are not those that were asked for";
    if (!read_xla_inputs(self, request, &frame->args)) return xla_fail(self, OK_RUNTIME_ERROR, misfit);
    self->kernel = ok_kernel_on(self->op, self->kind, self->plan.kernel);
    if (!self->kernel) return xla_fail(self, OK_RUNTIME_ERROR, "the package was not built for this device");

    ok_status status = self->kind == OK_CPU ? OK_SUCCESS : open_xla_device(self, &frame->rets);
    if (!status) status = self->entry->library->plan(&self->plan);
    if (!status && !read_xla_outputs(self, &frame->rets)) status = xla_fail(self, OK_RUNTIME_ERROR, misfit);
    if (!status) status = self->kernel->prepare(&self->call);
    if (status) return status;
    return self->kind == OK_CPU ? run_with_host_scratch(self) : run_with_device_scratch(self);
}

RARE static void *xla_error(const xla_frame *frame, ok_status status, const char *op, const char *message)
{
    char text[sizeof(ok_error) + 128];
    bool is_named = starts_with_name(message, op);
    snprintf(text, sizeof text, "%s%s%s", is_named ? "" : op, is_named ? "" : ": ", message);
    int code = status == OK_VALUE_ERROR    ? XLA_INVALID_ARGUMENT
               : status == OK_INDEX_ERROR  ? XLA_OUT_OF_RANGE
               : status == OK_MEMORY_ERROR ? XLA_RESOURCE_EXHAUSTED
                                           : XLA_INTERNAL;
    return frame->api->create_error(&(xla_error_args){sizeof(xla_error_args), NULL, text, code});
}

RARE static void *handle_xla(xla_frame *frame, ok_device_kind kind)
{
    if (frame->extension_start && frame->extension_start->type == XLA_METADATA_EXTENSION) {
        xla_metadata *metadata = ((xla_metadata_extension *)frame->extension_start)->metadata;
        metadata->api_version = (xla_version){sizeof(xla_version), NULL, XLA_API_MAJOR, XLA_API_MINOR};
        metadata->traits = 0;
        return NULL;
    }
    if (frame->stage != XLA_EXECUTE_STAGE) return NULL;

    xla_request request = {0};
    op_entry entry = {0};
    if (!read_xla_request(&frame->attrs, &request, &entry))
        return xla_error(frame, OK_RUNTIME_ERROR, "opkiln", "the package that this call names is not loaded");
    xla_stream_args queue = {sizeof queue, NULL, frame->ctx, NULL};
    void *error = kind == OK_CPU ? NULL : frame->api->get_stream(&queue);
    if (error) return error;

    INVOCATION(self);
    if (!start_invocation(&self, &entry, OK_BIND, VIEWS))
        return xla_error(frame, OK_MEMORY_ERROR, entry.op->name, "not enough memory for its ports");
    self.kind = kind;
    self.stream = queue.stream;
    ok_status status = run_for_xla(&self, &request, frame);
    return status ? xla_error(frame, status, entry.op->name, self.call.error.message) : NULL;
}

RARE static void *handle_xla_on_cpu(xla_frame *frame)
{
    return handle_xla(frame, OK_CPU);
}

RARE static void *handle_xla_on_cuda(xla_frame *frame)
{
    return handle_xla(frame, OK_CUDA);
}

/* xla_handlers(library address, its key) -> capsules for the CPU and for CUDA */
RARE static PyObject *xla_handlers(PyObject *module, PyObject *arguments)
{
    (void)module;
    unsigned long long address;
    long long key;
    if (!PyArg_ParseTuple(arguments, "KL", &address, &key)) return NULL;
    struct xla_library *added = malloc(sizeof *added);
    if (!added) return PyErr_NoMemory();
    *added = (struct xla_library){key, (const ok_library *)(uintptr_t)address, xla_libraries};
    xla_libraries = added;
    return Py_BuildValue("NN", PyCapsule_New((void *)handle_xla_on_cpu, NULL, NULL),
                         PyCapsule_New((void *)handle_xla_on_cuda, NULL, NULL));
}
