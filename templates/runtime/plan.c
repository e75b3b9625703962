/* What all plans share: ranks, the broadcasting of `...`, and the steps that an op's plan is made of. */
#include "runtime/plan.h"

#include "runtime/plan_text.h"

/* More than any machine holds, and few enough that a count of bytes fits in an int64. */
#define MAX_ELEMENTS (INT64_MAX / 16)

#define FAIL(plan, kind, format, ...) \
    ((plan)->status = ok_fail((plan)->call, kind, "%s: " format, (plan)->op->name, __VA_ARGS__))
#define REFUSE(plan, ...) FAIL(plan, OK_VALUE_ERROR, __VA_ARGS__)

ok_status ok_fail(ok_call *call, ok_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->error.message, sizeof call->error.message, format, arguments);
    va_end(arguments);
    return status;
}

ok_status ok_open_ops(const ok_op *const *ops, const char *folder, ok_error *error)
{
    for (; *ops; ops++) {
        for (int position = 0; position < OK_DEVICE_KINDS * (*ops)->kernel_count; position++) {
            const ok_kernel *kernel = (*ops)->kernels[position];
            ok_status status = kernel && kernel->open ? kernel->open(folder, error) : OK_SUCCESS;
            if (status) return status;
        }
    }
    return OK_SUCCESS;
}

/* ---- Complex ports ---- */

static void split_parts(const int32_t *ports, ok_call *call)
{
    for (; *ports != OK_NONE; ports++) {
        ok_tensor *tensor = &call->tensors[*ports];
        for (int axis = 0; axis < tensor->rank; axis++) tensor->strides[axis] *= 2;
        tensor->shape[tensor->rank] = 2;
        tensor->strides[tensor->rank++] = 1;
    }
}

static ok_status join_parts(const int32_t *ports, ok_call *call, ok_status status)
{
    for (; *ports != OK_NONE; ports++) {
        ok_tensor *tensor = &call->tensors[*ports];
        tensor->rank--;
        for (int axis = 0; axis < tensor->rank; axis++) tensor->strides[axis] /= 2;
    }
    return status;
}

ok_status ok_prepare_on_parts(const ok_kernel *kernel, const int32_t *ports, ok_call *call)
{
    for (const int32_t *port = ports; *port != OK_NONE; port++)
        if (call->tensors[*port].rank == OK_MAX_RANK)
            return ok_fail(call, OK_VALUE_ERROR, "a complex array can have at most %d axes", OK_MAX_RANK - 1);
    split_parts(ports, call);
    return join_parts(ports, call, kernel->prepare(call));
}

ok_status ok_run_on_parts(const ok_kernel *kernel, const int32_t *ports, ok_call *call, void *scratch,
                          void *stream)
{
    split_parts(ports, call);
    return join_parts(ports, call, kernel->run(call, scratch, stream));
}

/* ---- What is known. Only OK_INFER and open sizes leave anything unknown. ---- */

static bool size_is_known(const ok_plan *plan, int slot)
{
    return plan->known_sizes >> slot & 1;
}

static void set_size(ok_plan *plan, int slot, int64_t value)
{
    plan->call->sizes[slot] = value;
    plan->known_sizes |= UINT64_C(1) << slot;
}

__attribute__((noinline)) static bool all_known(const ok_plan *plan, const char *uses)
{
    const ok_op *op = plan->op;
    for (int slot = 0; slot < op->size_count; slot++)
        if (!size_is_known(plan, slot) && mentions(uses, op->sizes[slot].name)) return false;
    for (int slot = 0; slot < op->attr_count; slot++)
        if (!(plan->known_attrs >> slot & 1) && mentions(uses, op->attrs[slot].name)) return false;
    return true;
}

__attribute__((cold, noinline)) static void refuse_overflow(ok_plan *plan, const char *text, const char *uses)
{
    REFUSE(plan, "%s overflows 64 bits%s", text, values_text(plan, uses).chars);
}

/* Whether the formula that the plan has just evaluated has a meaningful value. */
static inline bool evaluated(ok_plan *plan, const char *text, const char *uses)
{
    bool overflow = plan->overflow;
    plan->overflow = false;
    bool may_be_unknown = plan->mode == OK_INFER || plan->op->has_open_sizes;
    if (plan->status || (may_be_unknown && !all_known(plan, uses))) return false;
    if (overflow) refuse_overflow(plan, text, uses);
    return !overflow;
}

static int leading_rank(const ok_plan *plan, int port)
{
    return plan->call->tensors[port].rank - plan->op->ports[port].rank;
}

/* ---- Ranks and `...` ---- */

__attribute__((cold, noinline)) static void refuse_rank(ok_plan *plan, int port)
{
    const ok_port *declared = &plan->op->ports[port];
    REFUSE(plan, "%s: it must have %s%d %s", misfit_text(plan, port).chars,
           declared->batched ? "at least " : "", declared->rank, declared->rank == 1 ? "axis" : "axes");
}

static void check_ranks(ok_plan *plan)
{
    ok_call *call = plan->call;
    int batch_rank = 0;
    for (int port = 0; port < plan->op->input_count; port++) {
        if (call->tensors[port].rank == OK_OMITTED) continue;
        int leading = leading_rank(plan, port);
        if (leading < 0 || (leading > 0 && !plan->op->ports[port].batched)) {
            refuse_rank(plan, port);
            return;
        }
        if (leading > batch_rank) batch_rank = leading;
    }
    call->batch_rank = batch_rank;
}

/* The length of an input along an axis of `...`, counted from the last. */
static int64_t batch_length(const ok_plan *plan, int port, int from_end)
{
    int axis = leading_rank(plan, port) - 1 - from_end;
    return axis < 0 ? 1 : plan->call->tensors[port].shape[axis];
}

__attribute__((cold, noinline)) static void refuse_broadcast(ok_plan *plan, int first, int second,
                                                             int from_end)
{
    const ok_tensor *a = &plan->call->tensors[first], *b = &plan->call->tensors[second];
    REFUSE(plan,
           "'%s' has shape %s, which does not broadcast with the shape %s of '%s': "
           "expected %" PRId64 " or 1 in place of %" PRId64,
           plan->op->ports[second].name, shape_text(b->shape, b->rank).chars,
           shape_text(a->shape, a->rank).chars, plan->op->ports[first].name,
           batch_length(plan, first, from_end), batch_length(plan, second, from_end));
}

static int64_t broadcast_axis(ok_plan *plan, int from_end)
{
    int64_t common = 1;
    int source = OK_NONE;
    for (int port = 0; port < plan->op->input_count; port++) {
        int64_t length = batch_length(plan, port, from_end);
        if (length == 1 || length == common) continue;
        if (common == 1 || common == OK_UNKNOWN) {
            common = length;
            source = port;
        } else if (length != OK_UNKNOWN && !plan->status) {
            refuse_broadcast(plan, source, port, from_end);
        }
    }
    return common;
}

static void broadcast(ok_plan *plan)
{
    ok_call *call = plan->call;
    int64_t product = 1;
    bool known = true, overflow = false;
    for (int axis = 0; axis < call->batch_rank; axis++) {
        int64_t length = broadcast_axis(plan, call->batch_rank - 1 - axis);
        call->batch_shape[axis] = length;
        known &= length != OK_UNKNOWN;
        overflow |= __builtin_mul_overflow(product, length, &product);
    }
    if (plan->status || !known) return;
    if (overflow)
        REFUSE(plan, "the inputs broadcast to %s, whose size overflows 64 bits",
               shape_text(call->batch_shape, call->batch_rank).chars);
    set_size(plan, 0, product);
}

static bool spans_batch(const ok_plan *plan, int port)
{
    const ok_call *call = plan->call;
    if (leading_rank(plan, port) != call->batch_rank) return false;
    for (int axis = 0; axis < call->batch_rank; axis++) {
        int64_t length = call->tensors[port].shape[axis], common = call->batch_shape[axis];
        if (length != common && length != OK_UNKNOWN && common != OK_UNKNOWN) return false;
    }
    return true;
}

static void check_updated_inputs(ok_plan *plan)
{
    const ok_call *call = plan->call;
    for (int port = 0; port < plan->op->input_count && !plan->status; port++) {
        const ok_port *declared = &plan->op->ports[port];
        const ok_tensor *tensor = &call->tensors[port];
        if (declared->partner == OK_NONE || !declared->batched || tensor->rank == OK_OMITTED) continue;
        if (!spans_batch(plan, port))
            REFUSE(plan,
                   "'%s' is updated in place, so it cannot be broadcast: "
                   "its leading axes must be %s, but it has shape %s",
                   declared->name, shape_text(call->batch_shape, call->batch_rank).chars,
                   shape_text(tensor->shape, tensor->rank).chars);
    }
}

/* ---- Steps ---- */

static int64_t input_length(const ok_plan *plan, int port, int axis)
{
    const ok_tensor *tensor = &plan->call->tensors[port];
    return tensor->rank == OK_OMITTED ? OK_UNKNOWN : tensor->shape[leading_rank(plan, port) + axis];
}

/* A step's result. What is unknown reads as 1, and `evaluated` discards whatever is made of it. */
static int64_t size_value(const ok_plan *plan, int slot)
{
    return size_is_known(plan, slot) ? plan->call->sizes[slot] : 1;
}

__attribute__((cold, noinline)) static void refuse_unsolved(ok_plan *plan, int slot, int port, int axis,
                                                            const char *uses)
{
    REFUSE(plan, "%s: no single whole %s >= 0 makes axis %d of length %" PRId64 "%s",
           misfit_text(plan, port).chars, plan->op->sizes[slot].name, leading_rank(plan, port) + axis,
           input_length(plan, port, axis), values_text(plan, uses).chars);
}

/* Stand-alone C gives sizes in place of shapes, and then reads the shapes of the inputs that it omitted. */
__attribute__((cold, noinline)) static void fill_omitted_axis(ok_plan *plan, int slot, int port, int axis,
                                                              int64_t factor, int64_t offset)
{
    ok_tensor *tensor = &plan->call->tensors[port];
    int64_t scaled;
    if (tensor->rank != OK_OMITTED || !size_is_known(plan, slot)) return;
    if (__builtin_mul_overflow(factor, plan->call->sizes[slot], &scaled) ||
        __builtin_add_overflow(scaled, offset, &tensor->shape[axis]))
        refuse_overflow(plan, plan->op->ports[port].declaration, plan->op->sizes[slot].name);
}

int64_t ok_solve(ok_plan *plan, int slot, int port, int axis, int64_t factor, int64_t offset,
                 const char *uses)
{
    if (!evaluated(plan, plan->op->ports[port].declaration, uses) || plan->mode == OK_TRIM)
        return size_value(plan, slot);
    int64_t length = input_length(plan, port, axis), size;
    if (length == OK_UNKNOWN) {
        fill_omitted_axis(plan, slot, port, axis, factor, offset);
        return size_value(plan, slot);
    }

    bool solved = !__builtin_sub_overflow(length, offset, &size);
    if (factor != 1) {
        solved = solved && factor != 0 && size % factor == 0;
        if (solved) size /= factor;
    }
    if (solved && size >= 0)
        set_size(plan, slot, size);
    else
        refuse_unsolved(plan, slot, port, axis, uses);
    return size_value(plan, slot);
}

static void take_final_size(ok_plan *plan, int slot)
{
    int64_t final = plan->call->final_sizes[slot], capacity = plan->call->sizes[slot];
    if (final < 0 || (size_is_known(plan, slot) && final > capacity))
        FAIL(plan, OK_RUNTIME_ERROR, "%s must be from 0 to %" PRId64 ", but the body set it to %" PRId64,
             plan->op->sizes[slot].name, capacity, final);
    set_size(plan, slot, final);
}

int64_t ok_derive(ok_plan *plan, int slot, int64_t value)
{
    const ok_size *size = &plan->op->sizes[slot];
    if (plan->mode == OK_BIND) plan->call->sizes[slot] = 0;
    if (evaluated(plan, size->text, size->uses)) {
        if (!size->at_most || (plan->mode == OK_BIND && !size->is_open))
            set_size(plan, slot, value);
        else if (plan->mode == OK_TRIM)
            take_final_size(plan, slot);
    }
    return size_value(plan, slot);
}

static ok_scalar attr_value(ok_plan *plan, int slot, ok_scalar fallback, const char *text, const char *uses)
{
    if (plan->known_attrs >> slot & 1) {
        plan->overflow = false;
        return plan->call->attrs[slot];
    }
    if (evaluated(plan, text, uses)) plan->known_attrs |= UINT32_C(1) << slot;
    return plan->call->attrs[slot] = fallback;
}

int64_t ok_integer_attr(ok_plan *plan, int slot, int64_t fallback, const char *text, const char *uses)
{
    return attr_value(plan, slot, (ok_scalar){.integer = fallback}, text, uses).integer;
}

double ok_real_attr(ok_plan *plan, int slot, double fallback, const char *text, const char *uses)
{
    return attr_value(plan, slot, (ok_scalar){.real = fallback}, text, uses).real;
}

/* A size that its own input left unknown can still be read from another axis that is just that size.
 * It counts as known from the next pass, since this pass has already taken its value. */
__attribute__((noinline)) static void learn_size(ok_plan *plan, const char *text, int64_t length)
{
    for (int slot = 0; slot < plan->op->size_count; slot++) {
        if (size_is_known(plan, slot) || strcmp(plan->op->sizes[slot].name, text) != 0) continue;
        plan->call->sizes[slot] = length;
        plan->learnt_sizes |= UINT64_C(1) << slot;
    }
}

__attribute__((cold, noinline)) static void refuse_negative_axis(ok_plan *plan, int port, int64_t length,
                                                                 const char *text, const char *uses)
{
    const ok_port *declared = &plan->op->ports[port];
    REFUSE(plan, "'%s' is declared %s, so %s must be at least 0, but is %" PRId64 "%s", declared->name,
           declared->declaration, text, length, values_text(plan, uses).chars);
}

__attribute__((cold, noinline)) static void refuse_axis(ok_plan *plan, int port, int axis, int64_t length,
                                                        const char *uses)
{
    REFUSE(plan, "%s: axis %d must have length %" PRId64 "%s", misfit_text(plan, port).chars,
           leading_rank(plan, port) + axis, length, values_text(plan, uses).chars);
}

void ok_input_axis(ok_plan *plan, int port, int axis, int64_t length, const char *text, const char *uses)
{
    bool known = evaluated(plan, text, uses);
    if (plan->status || plan->mode == OK_TRIM) return;

    ok_tensor *tensor = &plan->call->tensors[port];
    int64_t actual = input_length(plan, port, axis);
    if (!known) {
        if (actual != OK_UNKNOWN) learn_size(plan, text, actual);
    } else if (length < 0) {
        refuse_negative_axis(plan, port, length, text, uses);
    } else if (tensor->rank == OK_OMITTED) {
        tensor->shape[axis] = length;
        tensor->strides[axis] = 0;
    } else if (actual != length && actual != OK_UNKNOWN) {
        refuse_axis(plan, port, axis, length, uses);
    }
}

void ok_require(ok_plan *plan, bool holds, const char *text, const char *uses)
{
    if (evaluated(plan, text, uses) && !holds && plan->mode != OK_TRIM)
        REFUSE(plan, "requires %s, which does not hold%s", text, values_text(plan, uses).chars);
}

void ok_refuse_negative_dims(ok_plan *plan)
{
    for (int slot = 0; slot < plan->op->size_count && !plan->status; slot++) {
        const ok_size *size = &plan->op->sizes[slot];
        if (size_value(plan, slot) < 0)
            REFUSE(plan, "the size %s = %s must be at least 0, but is %" PRId64 "%s", size->name, size->text,
                   size_value(plan, slot), values_text(plan, size->uses).chars);
    }
}

/* Lays out one axis of an output, or checks one of a workspace. A tensor's axes come in order. */
void ok_output_axis(ok_plan *plan, int port, int axis, int64_t length, const char *text, const char *uses)
{
    const ok_op *op = plan->op;
    const ok_port *declared = &op->ports[port];
    bool known = evaluated(plan, text, uses);
    if (plan->status) return;

    if (axis == 0) plan->elements = declared->batched ? size_value(plan, 0) : 1;
    if (!known)
        length = OK_UNKNOWN;
    else if (length < 0)
        refuse_negative_axis(plan, port, length, text, uses);
    else if (__builtin_mul_overflow(plan->elements, length, &plan->elements) || plan->elements > MAX_ELEMENTS)
        REFUSE(plan, "'%s' is declared %s, and its size overflows with an axis of length %" PRId64 "%s",
               declared->name, declared->declaration, length, values_text(plan, uses).chars);

    if (port < op->input_count + op->output_count)
        plan->call->tensors[port].shape[leading_rank(plan, port) + axis] = length;
}

/* ---- A whole plan ---- */

static void start_outputs(ok_plan *plan)
{
    const ok_op *op = plan->op;
    ok_call *call = plan->call;
    for (int port = op->input_count; port < op->input_count + op->output_count; port++) {
        const ok_port *declared = &op->ports[port];
        ok_tensor *tensor = &call->tensors[port];
        int leading = declared->batched ? call->batch_rank : 0;
        tensor->rank = leading + declared->rank;
        if (tensor->rank > OK_MAX_RANK) {
            REFUSE(plan, "'%s' would have %d axes, and the limit is %d", declared->name, tensor->rank,
                   OK_MAX_RANK);
            return;
        }
        for (int axis = 0; axis < leading; axis++) tensor->shape[axis] = call->batch_shape[axis];
    }
}

ok_status ok_make_plan(ok_plan *plan)
{
    const ok_op *op = plan->op;
    plan->status = OK_SUCCESS;
    plan->overflow = false;
    if (plan->mode == OK_TRIM) {
        op->steps(plan);
        return plan->status;
    }

    plan->known_sizes = 0;
    plan->known_attrs = plan->given_attrs;
    check_ranks(plan);
    if (!plan->status) broadcast(plan);
    if (!plan->status) check_updated_inputs(plan);
    if (!plan->status) start_outputs(plan);
    if (plan->status) return plan->status;

    if (plan->mode == OK_INFER) {
        do {
            plan->learnt_sizes = 0;
            op->steps(plan);
            plan->known_sizes |= plan->learnt_sizes;
        } while (plan->learnt_sizes);
        return plan->status;
    }

    op->steps(plan);
    for (int port = 0; port < op->input_count; port++) {
        ok_tensor *tensor = &plan->call->tensors[port];
        if (tensor->rank == OK_OMITTED) tensor->rank = op->ports[port].rank;
    }
    return plan->status;
}
