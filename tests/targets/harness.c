/* A host for a library of kernels that has no Python in it. It answers calls from its standard input until
 * that ends. Every number in either direction is an int64; emulated.py is the other side.
 *
 * A call:    op, kernel, given attrs, the attrs, each port's element size, each input.
 * An input:  rank; unless it is omitted: shape, strides, size of its memory, offset of `data`, the memory.
 * An answer: status, message, each input's memory; on success, each new output's rank, shape and elements. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/plan.h"

extern const ok_library ok_exported_library;

typedef struct {
    char *start;
    int64_t bytes;
} memory;

static void get(void *target, int64_t bytes) {
    if (fread(target, 1, (size_t)bytes, stdin) != (size_t)bytes) exit(EXIT_FAILURE);
}

static int64_t get_number(void) {
    int64_t number;
    get(&number, sizeof number);
    return number;
}

static void put(const void *source, int64_t bytes) {
    if (bytes) fwrite(source, 1, (size_t)bytes, stdout);
}

static void put_number(int64_t number) { put(&number, sizeof number); }

static void put_memory(memory block) {
    put_number(block.bytes);
    put(block.start, block.bytes);
}

/* All ones are NaN or -1, so that an element that nothing wrote shows. */
static memory allocate(int64_t bytes) {
    void *start;
    if (posix_memalign(&start, OK_SCRATCH_ALIGNMENT, (size_t)bytes + 1)) exit(EXIT_FAILURE);
    return (memory){memset(start, 0xff, (size_t)bytes), bytes};
}

static const ok_element *default_of(const ok_plan *plan, int port) {
    const ok_port *declared = &plan->op->ports[port];
    if (declared->type == OK_NONE) return declared->defaults;
    const ok_type *type = &plan->op->types[declared->type];
    return &declared->defaults[plan->kernel / type->stride % type->count];
}

static memory get_input(const ok_plan *plan, int port) {
    ok_tensor *tensor = &plan->call->tensors[port];
    tensor->rank = (int32_t)get_number();
    if (tensor->rank == OK_OMITTED) {
        tensor->data = (void *)default_of(plan, port);
        return (memory){NULL, 0};
    }
    for (int axis = 0; axis < tensor->rank; axis++) tensor->shape[axis] = get_number();
    for (int axis = 0; axis < tensor->rank; axis++) tensor->strides[axis] = get_number();
    const memory block = allocate(get_number());
    tensor->data = block.start + get_number();
    get(block.start, block.bytes);
    return block;
}

static memory supply_output(ok_tensor *tensor, int64_t element_bytes) {
    int64_t elements = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = elements;
        elements *= tensor->shape[axis];
    }
    const memory block = allocate(elements * element_bytes);
    tensor->data = block.start;
    return block;
}

static ok_status run(ok_plan *plan, const int64_t *element_bytes, memory *blocks) {
    const ok_op *op = plan->op;
    ok_call *call = plan->call;
    ok_status status = ok_exported_library.plan(plan);
    if (status) return status;

    for (int port = op->input_count; port < op->input_count + op->output_count; port++) {
        const int32_t updated = op->ports[port].partner;
        if (updated == OK_NONE) blocks[port] = supply_output(&call->tensors[port], element_bytes[port]);
        else call->tensors[port] = call->tensors[updated];
    }
    const ok_kernel *kernel = op->kernels[plan->kernel];
    status = kernel->prepare(call);
    if (status) return status;

    const memory scratch = allocate((int64_t)call->scratch_bytes);
    status = kernel->run(call, scratch.start, NULL);
    free(scratch.start);
    return status;
}

static void answer(const ok_op *op) {
    ok_tensor tensors[OK_MAX_PORTS];
    ok_call call = {.tensors = tensors};
    ok_plan plan = {.op = op, .call = &call, .mode = OK_BIND};
    const int ports = op->input_count + op->output_count;
    int64_t element_bytes[OK_MAX_PORTS];
    memory blocks[OK_MAX_PORTS] = {0};

    plan.kernel = (int32_t)get_number();
    plan.given_attrs = (uint32_t)get_number();
    for (int slot = 0; slot < op->attr_count; slot++) get(&call.attrs[slot], sizeof(ok_scalar));
    for (int port = 0; port < ports; port++) element_bytes[port] = get_number();
    for (int port = 0; port < op->input_count; port++) blocks[port] = get_input(&plan, port);

    const ok_status status = run(&plan, element_bytes, blocks);

    put_number(status);
    put_memory((memory){call.error.message, (int64_t)strlen(call.error.message)});
    for (int port = 0; port < op->input_count; port++) put_memory(blocks[port]);
    for (int port = op->input_count; !status && port < ports; port++) {
        if (op->ports[port].partner != OK_NONE) continue;
        put_number(tensors[port].rank);
        for (int axis = 0; axis < tensors[port].rank; axis++) put_number(tensors[port].shape[axis]);
        put_memory(blocks[port]);
    }
    fflush(stdout);
    for (int port = 0; port < ports; port++) free(blocks[port].start);
}

int main(void) {
    ok_exported_library.set_thread_limit(2);
    for (int64_t op; fread(&op, sizeof op, 1, stdin);) answer(ok_exported_library.ops[op]);
    return EXIT_SUCCESS;
}
