/* What the functions of kernels.h share: from sizes and packed arrays to a call of the kernel ABI. */
#include "standalone/calls.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_OPTIONAL_INPUTS_TRIED 8

static const int element_bytes[OK_DTYPE_COUNT] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
static const char *const device_names[OK_DEVICE_KINDS] = {"cpu", "cuda", "opencl"};

/* ---- The process ---- */

static _Thread_local ok_error last_error;
static pthread_once_t threads_chosen = PTHREAD_ONCE_INIT;
static bool is_open;

static void choose_threads(void)
{
    const char *wish = getenv("OPKILN_NUM_THREADS");
    if (!wish || !*wish) wish = getenv("OMP_NUM_THREADS");
    ok_exported_library.set_thread_limit(wish && atoi(wish) > 0 ? atoi(wish) : ok_exported_library.count_cores());
}

void opkiln_set_threads(int threads)
{
    pthread_once(&threads_chosen, choose_threads);
    ok_exported_library.set_thread_limit(threads);
}

opkiln_status opkiln_open(const char *folder)
{
    ok_status status = is_open ? OK_SUCCESS : ok_exported_library.open(folder ? folder : ".", &last_error);
    is_open = !status;
    return (opkiln_status)status;
}

const char *opkiln_error(void)
{
    return last_error.message;
}

__attribute__((format(printf, 3, 4))) static void refuse(ok_request *request, ok_status status,
                                                         const char *format, ...)
{
    if (request->status) return;
    request->status = status;
    int used = snprintf(last_error.message, sizeof last_error.message / 2, "%.200s: ", request->op->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error.message + used, sizeof last_error.message - (size_t)used, format, arguments);
    va_end(arguments);
}

/* ---- Parameters ---- */

void ok_start_request(ok_request *request, int32_t op, int32_t kernel, const char *device)
{
    *request = (ok_request){.op = ok_exported_library.ops[op], .kernel = kernel, .device = device};
    request->sizes[0] = 1;
    request->given_sizes = 1;
}

void ok_give_size(ok_request *request, int slot, int64_t value)
{
    if (value < 0)
        refuse(request, OK_VALUE_ERROR, "%s must be at least 0, but is %lld", request->op->sizes[slot].name,
               (long long)value);
    request->sizes[slot] = value;
    request->given_sizes |= UINT64_C(1) << slot;
}

void ok_give_integer(ok_request *request, int slot, int64_t value, bool may_be_automatic)
{
    if (may_be_automatic && value == OPKILN_AUTOMATIC) return;
    request->attrs[slot].integer = request->op->attrs[slot].dtype == OK_BOOL ? value != 0 : value;
    request->given_attrs |= UINT32_C(1) << slot;
}

void ok_give_real(ok_request *request, int slot, double value, bool may_be_automatic)
{
    if (may_be_automatic && value == (double)OPKILN_AUTOMATIC) return;
    request->attrs[slot].real = value;
    request->given_attrs |= UINT32_C(1) << slot;
}

static void choose(ok_request *request, const ok_choice *choice, int position)
{
    if (position == choice->count)
        refuse(request, OK_VALUE_ERROR, "'%s' must be one of its choices, such as %s", choice->name,
               choice->spellings[0]);
    else
        request->kernel += position * choice->stride;
}

void ok_choose_name(ok_request *request, int slot, const char *value, const char *const *names)
{
    const ok_choice *choice = &request->op->choices[slot];
    int position = 0;
    while (value && position < choice->count && strcmp(names[position], value) != 0) position++;
    choose(request, choice, position);
}

void ok_choose_number(ok_request *request, int slot, double value, const double *numbers)
{
    const ok_choice *choice = &request->op->choices[slot];
    int position = 0;
    while (position < choice->count && numbers[position] != value) position++;
    choose(request, choice, position);
}

/* ---- From sizes to tensors ---- */

typedef struct {
    ok_request *request;
    ok_plan plan;
    ok_call call;
    ok_tensor tensors[OPKILN_MOST_PORTS];
    size_t bytes[OPKILN_MOST_PORTS];
    const ok_kernel *kernel;
    ok_supplier supplier;
    void **late[OPKILN_MOST_PORTS]; /* for an output whose shape the run decides: where its address goes */
} invocation;

/* Takes on the status of a step that has written its message into the call. */
static bool succeeded(invocation *self, ok_status status)
{
    if (status && !self->request->status) {
        self->request->status = status;
        last_error = self->call.error;
    }
    return !self->request->status;
}

static int port_count(const ok_op *op)
{
    return op->input_count + op->output_count;
}

/* Of the port's dtype, among those that it can have. */
static int dtype_position(const invocation *self, const ok_port *port)
{
    if (port->type == OK_NONE) return 0;
    const ok_type *type = &self->request->op->types[port->type];
    return self->request->kernel / type->stride % type->count;
}

static bool pack(invocation *self, int position)
{
    const ok_op *op = self->request->op;
    const ok_port *port = &op->ports[position];
    ok_dtype dtype = port->type == OK_NONE ? port->dtype : op->types[port->type].dtypes[dtype_position(self, port)];
    ok_tensor *tensor = &self->tensors[position];
    int64_t elements = !ok_is_late(tensor), bytes;
    bool overflow = false;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = elements;
        overflow |= __builtin_mul_overflow(elements, tensor->shape[axis], &elements);
    }
    overflow |= __builtin_mul_overflow(elements, (int64_t)element_bytes[dtype], &bytes);
    if (overflow) refuse(self->request, OK_VALUE_ERROR, "the size of '%s' overflows 64 bits", port->name);
    self->request->elements[position] = elements;
    self->bytes[position] = (size_t)bytes;
    return !overflow;
}

/* A plan reads sizes from shapes, but works out the shape of an input that is omitted. So all are, at first. */
static bool find_input_shapes(invocation *self)
{
    const ok_request *request = self->request;
    const ok_op *op = request->op;
    for (int port = 0; port < port_count(op); port++)
        self->tensors[port].rank = port < op->input_count ? OK_OMITTED : op->ports[port].rank;
    memcpy(self->call.sizes, request->sizes, sizeof request->sizes);
    self->plan.mode = OK_INFER;
    self->plan.known_sizes = request->given_sizes;
    self->plan.known_attrs = request->given_attrs;
    op->steps(&self->plan);
    if (!succeeded(self, self->plan.status)) return false;

    for (int port = 0; port < op->input_count; port++) {
        ok_tensor *tensor = &self->tensors[port];
        tensor->rank = op->ports[port].rank;
        if (!op->ports[port].batched) continue;
        memmove(tensor->shape + 1, tensor->shape, (size_t)tensor->rank++ * sizeof *tensor->shape);
        tensor->shape[0] = request->sizes[0];
    }
    return true;
}

static bool lay_out(invocation *self, ok_request *request)
{
    const ok_op *op = request->op;
    self->request = request;
    self->call = (ok_call){.tensors = self->tensors};
    self->plan = (ok_plan){.op = op, .call = &self->call, .kernel = request->kernel, .given_attrs = request->given_attrs};
    memcpy(self->call.attrs, request->attrs, sizeof request->attrs);
    memset(self->tensors, 0, (size_t)port_count(op) * sizeof *self->tensors);
    if (request->status || !find_input_shapes(self)) return false;

    self->plan.mode = OK_BIND;
    if (!succeeded(self, ok_exported_library.plan(&self->plan))) return false;
    for (int port = 0; port < port_count(op); port++)
        if (!pack(self, port)) return false;
    memcpy(request->sizes, self->call.sizes, sizeof request->sizes);
    return true;
}

static bool is_optional(const ok_op *op, int port)
{
    return port < op->input_count && op->ports[port].defaults && op->ports[port].partner == OK_NONE;
}

static void omit(invocation *self, int position)
{
    const ok_port *port = &self->request->op->ports[position];
    ok_tensor *tensor = &self->tensors[position];
    tensor->data = (void *)&port->defaults[dtype_position(self, port)];
    memset(tensor->strides, 0, sizeof tensor->strides);
    self->bytes[position] = self->bytes[position] ? sizeof *port->defaults : 0;
}

/* ---- Devices ---- */

static bool parse_device(const char *text, int *kind, int *ordinal)
{
    for (*kind = 0; *kind < OK_DEVICE_KINDS; ++*kind) {
        size_t length = strlen(device_names[*kind]);
        if (strncmp(text, device_names[*kind], length) != 0) continue;
        int used = 0;
        *ordinal = 0;
        if (*kind != OK_CPU) sscanf(text + length, ":%2d%n", ordinal, &used);
        return !text[length + (size_t)used] && *ordinal >= 0;
    }
    return false;
}

static bool choose_kernel(invocation *self)
{
    ok_request *request = self->request;
    int kind = 0, ordinal = 0;
    if (!request->device)
        while (!ok_kernel_on(request->op, (ok_device_kind)kind, request->kernel)) kind++;
    else if (!parse_device(request->device, &kind, &ordinal))
        refuse(request, OK_VALUE_ERROR, "unknown device '%.40s'", request->device);
    if (request->status) return false;

    pthread_once(&threads_chosen, choose_threads);
    self->kernel = ok_kernel_on(request->op, (ok_device_kind)kind, request->kernel);
    if (!self->kernel) {
        refuse(request, OK_RUNTIME_ERROR, "this library was not built for %s", device_names[kind]);
    } else if (self->kernel->open && ok_has_weights && !is_open) {
        refuse(request, OK_RUNTIME_ERROR, "its weights are not mapped: call opkiln_open first");
    } else if (kind != OK_CPU) {
        ok_error error;
        ok_status status =
            ok_exported_library.devices->open((ok_device_kind)kind, ordinal, &self->call.options.device, &error);
        if (status) refuse(request, status, "%.400s", error.message);
    }
    return !request->status;
}

/* ---- The three questions ---- */

opkiln_status ok_query_sizes(ok_request *request)
{
    invocation self;
    lay_out(&self, request);
    return (opkiln_status)request->status;
}

/* It does not know which optional inputs a run will leave out, so it tries the combinations. */
opkiln_status ok_query_scratch(ok_request *request, size_t *bytes)
{
    const ok_op *op = request->op;
    invocation self;
    *bytes = 0;
    if (!lay_out(&self, request) || !choose_kernel(&self)) return (opkiln_status)request->status;
    if (self.call.options.device) return OPKILN_SUCCESS;

    int optional[MOST_OPTIONAL_INPUTS_TRIED], count = 0;
    for (int port = 0; port < op->input_count && count < MOST_OPTIONAL_INPUTS_TRIED; port++)
        if (is_optional(op, port)) optional[count++] = port;
    for (unsigned omitted = 0; omitted < 1u << count; omitted++) {
        for (int each = 0; each < count; each++) {
            pack(&self, optional[each]);
            if (omitted >> each & 1) omit(&self, optional[each]);
        }
        if (!succeeded(&self, self.kernel->prepare(&self.call))) break;
        size_t wanted = self.call.scratch_bytes ? self.call.scratch_bytes + OK_SCRATCH_ALIGNMENT : 0;
        if (wanted > *bytes) *bytes = wanted;
    }
    return (opkiln_status)request->status;
}

static bool overlap(const invocation *self, int first, int second)
{
    uintptr_t a = (uintptr_t)self->tensors[first].data, b = (uintptr_t)self->tensors[second].data;
    size_t a_bytes = self->bytes[first], b_bytes = self->bytes[second];
    return a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

static bool may_share(const invocation *self, int output, int input)
{
    const ok_op *op = self->request->op;
    const ok_tensor *a = &self->tensors[output], *b = &self->tensors[input];
    return input < op->input_count && self->kernel->may_share &&
           self->kernel->may_share[output - op->input_count] >> input & 1 && a->data == b->data &&
           self->bytes[output] == self->bytes[input] && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

static bool take_arrays(invocation *self, const void *const *arrays)
{
    const ok_op *op = self->request->op;
    for (int port = 0; port < port_count(op); port++) {
        const ok_port *declared = &op->ports[port];
        bool updates = port >= op->input_count && declared->partner != OK_NONE;
        self->tensors[port].data = (void *)arrays[updates ? declared->partner : port];
        self->late[port] = NULL;
        if (ok_is_late(&self->tensors[port])) {
            self->late[port] = self->tensors[port].data;
            self->tensors[port].data = NULL;
            if (self->late[port]) *self->late[port] = NULL;
            else refuse(self->request, OK_VALUE_ERROR, "'%s' is NULL", declared->name);
        }
        if (self->tensors[port].data) continue;
        if (is_optional(op, port))
            omit(self, port);
        else if (self->bytes[port])
            refuse(self->request, OK_VALUE_ERROR, "'%s' is NULL", declared->name);
    }
    for (int output = op->input_count; output < port_count(op); output++)
        for (int other = 0; other < output; other++)
            if (other != op->ports[output].partner && overlap(self, output, other) && !may_share(self, output, other))
                refuse(self->request, OK_VALUE_ERROR, "'%s' is written, so it must not overlap '%s'",
                       op->ports[output].name, op->ports[other].name);
    return !self->request->status;
}

static ok_status supply(ok_supplier *supplier, ok_call *call, int32_t port)
{
    invocation *self = (invocation *)((char *)supplier - offsetof(invocation, supplier));
    *self->late[port] = call->tensors[port].data = pack(self, port) ? malloc(self->bytes[port] + 1) : NULL;
    if (call->tensors[port].data) return OK_SUCCESS;
    return ok_fail(call, OK_MEMORY_ERROR, "not enough memory for '%s'", self->request->op->ports[port].name);
}

static bool run_on_host(invocation *self, void *scratch, size_t bytes)
{
    if (!succeeded(self, self->kernel->prepare(&self->call))) return false;
    size_t wanted = self->call.scratch_bytes ? self->call.scratch_bytes + OK_SCRATCH_ALIGNMENT : 0;
    void *own = scratch || !wanted ? NULL : malloc(wanted);
    if (scratch && bytes < wanted) {
        refuse(self->request, OK_MEMORY_ERROR, "it needs %zu bytes of scratch, but got %zu", wanted, bytes);
    } else if (wanted && !scratch && !own) {
        refuse(self->request, OK_MEMORY_ERROR, "not enough memory for %zu bytes of scratch", wanted);
    } else {
        uintptr_t start = (uintptr_t)(own ? own : scratch);
        start += -start % OK_SCRATCH_ALIGNMENT;
        succeeded(self, self->kernel->run(&self->call, (void *)start, NULL));
    }
    free(own);
    return !self->request->status;
}

opkiln_status ok_run_request(ok_request *request, const void *const *arrays, void *scratch, size_t bytes)
{
    const ok_op *op = request->op;
    invocation self;
    if (!lay_out(&self, request) || !choose_kernel(&self) || !take_arrays(&self, arrays))
        return (opkiln_status)request->status;
    self.supplier.supply = supply;
    self.call.options.supplier = &self.supplier;
    bool ran = self.call.options.device ? succeeded(&self, ok_run_on_device(op, self.kernel, &self.call, self.bytes))
                                        : run_on_host(&self, scratch, bytes);
    if (ran && op->has_final_sizes) {
        self.plan.mode = OK_TRIM;
        if (succeeded(&self, ok_exported_library.plan(&self.plan)))
            for (int port = op->input_count; port < port_count(op); port++) pack(&self, port);
        memcpy(request->sizes, self.call.sizes, sizeof request->sizes);
    }
    for (int port = op->input_count; request->status && port < port_count(op); port++) {
        if (!self.late[port]) continue;
        free(*self.late[port]);
        *self.late[port] = NULL;
    }
    return (opkiln_status)request->status;
}
