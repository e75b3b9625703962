/* Each call of a callee is planned anew, so shapes may differ between branches and between steps. */
#include "graph/control.h"

#include <string.h>

#include "graph/blocks.h"
#include "runtime/copy.h"

#define UNKNOWN_WORK 1e9 /* enough for a caller to poll for interrupts */

/* A step writes `written`, while it may still read what the last one left in `carried`. */
typedef struct {
    ok_block written, carried, stack;
    ok_tensor result;
} output_state;

typedef struct {
    ok_supplier base;
    const ok_control *control;
    ok_call *caller, call;
    ok_block scratch;
    output_state *outputs;
    int64_t steps;
} control_state;

static ok_status no_memory(ok_call *call, double bytes) {
    return ok_fail(call, OK_MEMORY_ERROR, "not enough memory for %.0f bytes", bytes);
}

/* Keeps the first `kept` bytes. It at least doubles, since a loop may need a little more at each step. */
static ok_status grow(ok_block *block, double bytes, size_t kept, ok_call *call) {
    if (block->memory && bytes <= (double)block->bytes) return OK_SUCCESS;
    if (!(bytes < OK_MAX_BLOCK_BYTES)) return no_memory(call, bytes);
    const size_t wanted = (size_t)bytes > 2 * block->bytes ? (size_t)bytes : 2 * block->bytes;
    const ok_block larger = {ok_allocate_block(wanted), wanted};
    if (!larger.memory) return no_memory(call, (double)wanted);
    if (kept) memcpy(larger.memory, block->memory, kept);
    free(block->memory);
    *block = larger;
    return OK_SUCCESS;
}

/* Gives it row-major strides, and returns its number of elements. */
static double pack(ok_tensor *tensor) {
    double elements = 1;
    int64_t stride = 1;
    for (int axis = tensor->rank; axis-- > 0; elements *= (double)tensor->shape[axis]) {
        tensor->strides[axis] = stride;
        stride *= tensor->shape[axis];
    }
    return elements;
}

static void copy_descriptor(ok_tensor *target, const ok_tensor *source) {
    target->data = source->data;
    target->rank = source->rank;
    memcpy(target->shape, source->shape, (size_t)source->rank * sizeof *source->shape);
    memcpy(target->strides, source->strides, (size_t)source->rank * sizeof *source->strides);
}

/* The first axis at which they differ, or OK_NONE. */
static int differing_axis(const int64_t *first, const int64_t *second, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (first[axis] != second[axis]) return axis;
    return OK_NONE;
}

static ok_status supply(ok_supplier *base, ok_call *call, int32_t port) {
    control_state *self = (control_state *)base;
    const int output = port - self->control->callee.op->input_count;
    ok_block *block = &self->outputs[output].written;
    const ok_status status = grow(block, pack(&call->tensors[port]) * self->control->outputs[output].element_bytes, 0, call);
    call->tensors[port].data = block->memory;
    return status;
}

static ok_status call_once(control_state *self, const ok_callee *callee) {
    const ok_op *op = callee->op;
    ok_call *call = &self->call;
    ok_plan plan = {.op = op, .call = call, .mode = OK_BIND, .kernel = callee->kernel};
    for (int n = 0; n < self->control->attr_count; n++) {
        call->attrs[self->control->attr_slots[n]] = self->caller->attrs[n];
        plan.given_attrs |= UINT32_C(1) << self->control->attr_slots[n];
    }
    ok_status status = ok_make_plan(&plan);
    for (int port = op->input_count; !status && port < op->input_count + op->output_count; port++)
        if (!ok_is_late(&call->tensors[port])) status = supply(&self->base, call, port);

    const ok_kernel *kernel = ok_kernel_on(op, OK_CPU, callee->kernel);
    if (!status) status = kernel->prepare(call);
    if (!status) status = grow(&self->scratch, (double)call->scratch_bytes, 0, call);
    if (!status) status = kernel->run(call, self->scratch.memory, NULL);
    plan.mode = OK_TRIM;
    return status || !op->has_final_sizes ? status : ok_make_plan(&plan);
}

static ok_status take_branch(control_state *self) {
    const ok_control *control = self->control;
    const bool is_taken = *(const bool *)self->caller->tensors[control->condition].data;
    const ok_status status = call_once(self, is_taken ? &control->callee : &control->otherwise);
    const ok_op *op = control->callee.op;
    for (int output = 0; !status && output < op->output_count; output++)
        copy_descriptor(&self->outputs[output].result, &self->call.tensors[op->input_count + output]);
    return status;
}

static ok_status append(control_state *self, int output) {
    const ok_op *op = self->control->callee.op;
    const ok_tensor *row = &self->call.tensors[op->input_count + output];
    output_state *state = &self->outputs[output];
    ok_tensor *stacked = &state->result;
    if (!self->steps) memcpy(stacked->shape + 1, row->shape, (size_t)row->rank * sizeof *row->shape);
    const int axis = differing_axis(stacked->shape + 1, row->shape, row->rank);
    if (axis != OK_NONE)
        return ok_fail(&self->call, OK_VALUE_ERROR, "'%s' is stacked, but its axis %d has length %lld and then %lld",
                       op->ports[op->input_count + output].name, axis, (long long)stacked->shape[axis + 1],
                       (long long)row->shape[axis]);

    const int element_bytes = self->control->outputs[output].element_bytes;
    stacked->shape[0] = self->steps + 1;
    const double bytes = pack(stacked) * element_bytes;
    const size_t filled = (size_t)(self->steps * stacked->strides[0] * element_bytes);
    const ok_status status = grow(&state->stack, bytes, filled, &self->call);
    if (status) return status;
    stacked->data = state->stack.memory;
    if (bytes > 0)
        ok_copy(state->stack.memory + filled, stacked->strides + 1, row->data, row->strides, row->shape, row->rank,
                element_bytes);
    return OK_SUCCESS;
}

static ok_status take_steps(control_state *self) {
    const ok_control *control = self->control;
    const ok_op *op = control->callee.op;
    ok_tensor *tensors = self->call.tensors;
    for (int output = 0; output < op->output_count; output++)
        self->outputs[output].result.rank = op->ports[op->input_count + output].rank + 1;

    for (; *(const bool *)tensors[control->condition].data; self->steps++) {
        if (ok_is_interrupted(self->call.options.interrupt)) return ok_fail(&self->call, OK_INTERRUPTED, "interrupted");
        ok_status status = call_once(self, &control->callee);
        for (int output = 0; !status && output < op->output_count; output++) {
            output_state *state = &self->outputs[output];
            if (control->outputs[output].next_input == OK_NONE) {
                status = append(self, output);
                continue;
            }
            copy_descriptor(&tensors[control->outputs[output].next_input], &tensors[op->input_count + output]);
            const ok_block spare = state->carried;
            state->carried = state->written;
            state->written = spare;
        }
        if (status) return status;
    }
    for (int output = 0; output < op->output_count; output++)
        if (control->outputs[output].next_input != OK_NONE)
            copy_descriptor(&self->outputs[output].result, &tensors[control->outputs[output].next_input]);
    return OK_SUCCESS;
}

static ok_status hand_over(const control_state *self) {
    const ok_control *control = self->control;
    const ok_op *op = control->callee.op;
    ok_call *caller = self->caller;
    for (const ok_control_size *size = control->sizes; size < control->sizes + control->size_count; size++)
        caller->final_sizes[size->slot] = self->outputs[size->output].result.shape[size->axis];

    const bool is_loop = !control->otherwise.op;
    for (int output = 0; output < op->output_count; output++) {
        const int port = op->input_count + !is_loop + output;
        const ok_status status = caller->options.supplier->supply(caller->options.supplier, caller, port);
        if (status) return status;
        const ok_tensor *result = &self->outputs[output].result, *target = &caller->tensors[port];
        /* With no steps, nothing tells the other axes of a stack. */
        const bool is_empty_stack = is_loop && !self->steps && control->outputs[output].next_input == OK_NONE;
        const int axis = differing_axis(result->shape, target->shape, is_empty_stack ? 1 : result->rank);
        if (axis != OK_NONE)
            return ok_fail(caller, OK_VALUE_ERROR, "axis %d of '%s' has length %lld, but `shapes` says %lld", axis,
                           op->ports[op->input_count + output].name, (long long)result->shape[axis],
                           (long long)target->shape[axis]);
        bool is_empty = false;
        for (int n = 0; n < result->rank; n++) is_empty |= !result->shape[n];
        if (!is_empty)
            ok_copy(target->data, target->strides, result->data, result->strides, result->shape, result->rank,
                    control->outputs[output].element_bytes);
    }
    return OK_SUCCESS;
}

ok_status ok_prepare_control(ok_call *call) {
    call->scratch_bytes = 0;
    call->work = UNKNOWN_WORK;
    call->threads = 1;
    return OK_SUCCESS;
}

ok_status ok_run_control(const ok_control *control, ok_call *call) {
    const ok_op *op = control->callee.op;
    control_state self = {.base = {supply}, .control = control, .caller = call};
    self.call.options = (ok_options){
        .interrupt = call->options.interrupt, .supplier = &self.base, .is_alone = call->options.is_alone};
    const size_t tensor_bytes = (size_t)(op->input_count + op->output_count) * sizeof(ok_tensor);
    self.call.tensors = calloc(1, tensor_bytes + (size_t)op->output_count * sizeof(output_state));
    if (!self.call.tensors) return no_memory(call, (double)tensor_bytes);
    self.outputs = (output_state *)((char *)self.call.tensors + tensor_bytes);
    for (int input = 0; input < op->input_count; input++) copy_descriptor(&self.call.tensors[input], &call->tensors[input]);

    ok_status status = control->otherwise.op ? take_branch(&self) : take_steps(&self);
    if (status) call->error = self.call.error;
    else status = hand_over(&self);

    for (output_state *state = self.outputs; state < self.outputs + op->output_count; state++) {
        free(state->written.memory);
        free(state->carried.memory);
        free(state->stack.memory);
    }
    free(self.scratch.memory);
    free(self.call.tensors);
    return status;
}

ok_status ok_open_control(const ok_control *control, const char *folder, ok_error *error) {
    return ok_open_ops((const ok_op *[]){control->callee.op, control->otherwise.op, NULL}, folder, error);
}
