/* The stages of a call: plan, supply outputs, prepare, run, and hand back the results. */

#define STACK_SCRATCH_BYTES 8192
/* Below this much work, a kernel takes less time than another thread would need to wake up. */
#define WORK_WORTH_RELEASING_GIL 3e4

static outcome make_plan(invocation *self)
{
    if (self->axis_as_given != -1 && apply_axis(self) != DONE) return FAILED;
    ok_status status = self->entry->library->plan(&self->plan);
    return status ? raise_status(self, status) : DONE;
}

/* Follows `start_invocation`. */
__attribute__((noinline)) static outcome read_and_plan(invocation *self, PyObject *const *arguments)
{
    PyObject *const *rest = arguments + self->op->input_count;
    if (!read_settings(self, rest + 2) || !read_inputs(self, arguments)) return UNUSUAL;
    if (!read_targets(self, rest[0]) || !allows_device(self, rest[1])) return UNUSUAL;
    self->kernel = ok_kernel_on(self->op, self->kind, self->plan.kernel);
    if (!self->kernel) return UNUSUAL;
    if (self->kind != OK_CPU && move_to_device(self) != DONE) return FAILED;
    return make_plan(self);
}

/* ---- Outputs ---- */

RARE static void raise_no_memory(const invocation *self, int port, const int64_t *shape)
{
    PyErr_Clear();
    PyObject *wanted = shape_tuple(shape, self->tensors[port].rank);
    if (wanted)
        PyErr_Format(PyExc_MemoryError, "%s: not enough memory for '%s', of shape %R", self->op->name,
                     self->op->ports[port].name, wanted);
    Py_XDECREF(wanted);
}

RARE static void raise_wrong_out(const invocation *self, int port, const int64_t *shape,
                                 const ok_tensor *target)
{
    PyObject *wanted = shape_tuple(shape, self->tensors[port].rank);
    PyObject *given = wanted ? shape_tuple(target->shape, target->rank) : NULL;
    if (given)
        PyErr_Format(PyExc_ValueError, "%s: 'out' for '%s' must have shape %R, but has shape %R",
                     self->op->name, self->op->ports[port].name, wanted, given);
    Py_XDECREF(given);
    Py_XDECREF(wanted);
}

static inline PyObject *allocate_output(const invocation *self, int port, const int64_t *shape)
{
    ok_dtype dtype = dtype_of(self, &self->op->ports[port]);
    int rank = self->tensors[port].rank;
    size_t bytes = (size_t)1 << element_shift[dtype]; /* if this wraps, the shape is refused below */
    for (int axis = 0; axis < rank; axis++) bytes *= (size_t)shape[axis];

    PyObject *array;
    if (self->family == TORCH) {
        array = new_torch_tensor(self, dtype, shape, rank);
    } else {
        PyArray_Descr *descr = descr_of(dtype);
        if (!descr) return NULL;
        Py_INCREF((PyObject *)descr);
        array = bytes < LARGE_BYTES ? new_small_array(descr, rank, (const npy_intp *)shape)
                                    : new_large_array(descr, rank, (const npy_intp *)shape);
    }
    if (!array) raise_no_memory(self, port, shape);
    return array;
}

/* Describes an output that is fresh, or has been read before. */
static bool describe_output(invocation *self, int port, PyObject *array, ok_tensor *tensor)
{
    if (self->family == NUMPY)
        describe(tensor, array, dtype_of(self, &self->op->ports[port]));
    else if (self->family == VIEWS)
        read_view(array, tensor);
    else
        return describe_torch_output(self, array, tensor);
    return true;
}

__attribute__((noinline)) static PyObject *supply_target(invocation *self, int port, const int64_t *shape)
{
    ok_tensor target;
    if (!describe_output(self, port, self->arrays[port], &target)) return NULL;
    if (!has_shape(&target, shape, self->tensors[port].rank)) {
        raise_wrong_out(self, port, shape, &target);
        return NULL;
    }
    copy_tensor(&self->tensors[port], &target);
    return Py_NewRef(self->arrays[port]);
}

RARE static PyObject *postpone_output(const invocation *self, int port)
{
    if (!self->arrays[port]) return Py_NewRef(Py_None);
    return PyErr_Format(PyExc_ValueError, "%s: 'out' for '%s' must be None, since only the run decides its shape",
                        self->op->name, self->op->ports[port].name);
}

/* A new reference to the array that an output goes into, which its tensor then describes. */
static PyObject *supply_output(invocation *self, int port)
{
    const ok_port *declared = &self->op->ports[port];
    PyObject *array = self->arrays[port];
    if (declared->partner != OK_NONE) {
        copy_tensor(&self->tensors[port], &self->tensors[declared->partner]);
        return Py_NewRef(array);
    }

    if (self->op->has_open_sizes && ok_is_late(&self->tensors[port])) return postpone_output(self, port);
    int64_t moved_shape[OK_MAX_RANK];
    const int64_t *shape = callers_shape(self, port, moved_shape);
    if (array) {
        array = supply_target(self, port, shape);
    } else {
        array = allocate_output(self, port, shape);
        if (array && !describe_output(self, port, array, &self->tensors[port])) Py_CLEAR(array);
    }
    if (array && self->axis != -1) move_axis_last(self, port);
    return array;
}

__attribute__((noinline)) static void drop_outputs(PyObject **outputs, int count)
{
    for (int output = 0; output < count; output++) Py_DECREF(outputs[output]);
}

__attribute__((noinline)) static outcome supply_and_prepare(invocation *self, PyObject **outputs)
{
    const ok_op *op = self->op;
    self->outputs = outputs;
    for (int output = 0; output < op->output_count; output++) {
        outputs[output] = supply_output(self, op->input_count + output);
        if (outputs[output]) continue;
        drop_outputs(outputs, output);
        return FAILED;
    }
    ok_status status = self->kernel->prepare(&self->call);
    if (!status) return DONE;
    drop_outputs(outputs, op->output_count);
    return raise_status(self, status);
}

/* ---- Running ---- */

typedef struct {
    ok_supplier base;
    invocation *invocation;
    signal_watch *watch;
    bool has_raised;
} late_outputs;

RARE static PyObject *supply_late_view(invocation *self, int port)
{
    int64_t moved_shape[OK_MAX_RANK];
    PyObject *shape = shape_tuple(callers_shape(self, port, moved_shape), self->tensors[port].rank);
    PyObject *view = shape ? PyObject_CallFunction(self->make_view, "iN", port - self->op->input_count, shape) : NULL;
    self->arrays[port] = view;
    PyObject *supplied = view ? supply_output(self, port) : NULL;
    self->arrays[port] = NULL;
    Py_XDECREF(view);
    Py_XDECREF(supplied);
    return supplied ? Py_NewRef(Py_None) : NULL; /* Python holds on to the memory */
}

RARE static ok_status supply_late(ok_supplier *base, ok_call *call, int32_t port)
{
    late_outputs *late = (late_outputs *)base;
    invocation *self = late->invocation;
    if (late->watch->released) PyEval_RestoreThread(late->watch->released);
    PyObject *array = self->family == VIEWS ? supply_late_view(self, port) : supply_output(self, port);
    if (array) {
        Py_DECREF(self->outputs[port - self->op->input_count]);
        self->outputs[port - self->op->input_count] = array;
    }
    if (late->watch->released) late->watch->released = PyEval_SaveThread();
    late->has_raised = !array;
    call->error.message[0] = 0; /* the exception says it */
    return array ? OK_SUCCESS : OK_MEMORY_ERROR;
}

/* On a device, a kernel may wait for its stream, or compile. A call that only seemed brief, because data decide
 * its loops, gives up the GIL when it first polls. */
__attribute__((noinline)) static outcome run_with(invocation *self, void *scratch)
{
    bool is_brief = self->kind == OK_CPU && self->call.work < WORK_WORTH_RELEASING_GIL;
    signal_watch watch = {{poll_signals}, self->op, pthread_self(), is_brief ? NULL : PyEval_SaveThread(), 0, false};
    late_outputs late = {{supply_late}, self, &watch, false};
    self->call.options.interrupt = &watch.base;
    self->call.options.supplier = &late.base;
    ok_status status = self->kernel->run(&self->call, scratch, self->stream);
    if (watch.released) PyEval_RestoreThread(watch.released);
    if (late.has_raised) return FAILED;
    if (watch.has_raised) return explain_interrupt(self->op);
    return status ? raise_status(self, status) : DONE;
}

RARE static outcome raise_no_scratch(const invocation *self)
{
    PyErr_Format(PyExc_MemoryError, "%s: not enough memory for %zu bytes of workspace", self->op->name,
                 self->call.scratch_bytes);
    return FAILED;
}

static bool holds_number(const invocation *self, int port)
{
    return self->tensors[port].data == &self->numbers[port];
}

/* So few bytes need no wait. */
__attribute__((cold)) static ok_status upload_numbers(invocation *self, scalar_input *next)
{
    ok_call *call = &self->call;
    ok_status status = OK_SUCCESS;
    for (int port = 0; !status && port < self->op->input_count; port++) {
        if (!holds_number(self, port)) continue;
        size_t bytes = (size_t)1 << element_shift[dtype_of(self, &self->op->ports[port])];
        status = self->entry->library->devices->upload(call->options.device, next, &self->numbers[port], bytes,
                                                       self->stream, &call->error);
        self->tensors[port].data = next++;
    }
    return status;
}

/* Inputs that are numbers follow the scratch. torch's allocator lets no one else have the block before the stream
 * is done with it, or while a CUDA graph that captured the call lives. */
__attribute__((cold, noinline)) static outcome run_with_torch_scratch(invocation *self)
{
    size_t start = (self->call.scratch_bytes + OK_SCRATCH_ALIGNMENT - 1) & -(size_t)OK_SCRATCH_ALIGNMENT;
    size_t bytes = start;
    for (int port = 0; port < self->op->input_count; port++) bytes += holds_number(self, port) * sizeof(scalar_input);
    if (!bytes) return run_with(self, NULL);
    dl_managed *block = new_torch_scratch(self, (int64_t)bytes);
    if (!block) return raise_no_scratch(self);
    char *scratch = (char *)block->tensor.data + block->tensor.byte_offset;
    ok_status status = upload_numbers(self, (scalar_input *)(scratch + start));
    outcome result = status ? raise_status(self, status) : run_with(self, scratch);
    block->deleter(block);
    return result;
}

/* `kept` is a bound call's scratch, or the spare one. */
static outcome run_kernel(invocation *self, heap_scratch *kept)
{
    if (self->kind != OK_CPU) return run_with_torch_scratch(self);
    if (self->call.scratch_bytes <= STACK_SCRATCH_BYTES) {
        _Alignas(OK_SCRATCH_ALIGNMENT) char on_stack[STACK_SCRATCH_BYTES];
        return run_with(self, on_stack);
    }
    heap_scratch own = {NULL, 0, false};
    bool is_too_large = kept == spare_scratch && self->call.scratch_bytes > SPARE_SCRATCH_BYTES;
    heap_scratch *scratch = kept->busy || is_too_large ? &own : kept;
    if (!reserve_scratch(scratch, self->call.scratch_bytes)) return raise_no_scratch(self);
    scratch->busy = true;
    outcome result = run_with(self, scratch->memory);
    scratch->busy = false;
    free_scratch(&own);
    return result;
}

/* ---- Results ---- */

/* The part of an output that the body filled: a view of the caller's array, or else an array of its own. */
static PyObject *trimmed(const invocation *self, int port, PyObject *full)
{
    PyArrayObject *array = (PyArrayObject *)full;
    int64_t moved_shape[OK_MAX_RANK];
    const int64_t *shape = callers_shape(self, port, moved_shape);
    if (PyArray_CompareLists(PyArray_DIMS(array), (const npy_intp *)shape, PyArray_NDIM(array)))
        return Py_NewRef(full);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (shape[axis] > PyArray_DIM(array, axis))
            return PyErr_Format(PyExc_RuntimeError, "%s: '%s' grew when an at_most size shrank",
                                self->op->name, self->op->ports[port].name);

    PyArray_Descr *descr = (PyArray_Descr *)Py_NewRef((PyObject *)PyArray_DESCR(array));
    PyObject *view =
        PyArray_NewFromDescr(&PyArray_Type, descr, PyArray_NDIM(array), (const npy_intp *)shape,
                             PyArray_STRIDES(array), PyArray_DATA(array), NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(full)) < 0) Py_CLEAR(view);
    if (!view || self->arrays[port]) return view;

    PyObject *copy = allocate_output(self, port, shape);
    if (copy && PyArray_CopyInto((PyArrayObject *)copy, (PyArrayObject *)view) < 0) Py_CLEAR(copy);
    Py_DECREF(view);
    return copy;
}

RARE static outcome plan_final_shapes(invocation *self)
{
    self->plan.mode = OK_TRIM;
    ok_status status = self->entry->library->plan(&self->plan);
    return status ? raise_status(self, status) : DONE;
}

RARE static outcome trim_outputs(invocation *self, PyObject **outputs)
{
    if (plan_final_shapes(self) != DONE) return FAILED;
    for (int output = 0; output < self->op->output_count; output++) {
        PyObject *part = trimmed(self, self->op->input_count + output, outputs[output]);
        if (!part) return FAILED;
        Py_DECREF(outputs[output]);
        outputs[output] = part;
    }
    return DONE;
}

/* Steals the outputs. */
__attribute__((noinline)) static PyObject *tuple_of(PyObject **outputs, int count)
{
    PyObject *tuple = PyTuple_New(count);
    if (!tuple) drop_outputs(outputs, count);
    for (int output = 0; tuple && output < count; output++) PyTuple_SetItem(tuple, output, outputs[output]);
    return tuple;
}

/* The rest of a call that has been prepared. Steals the outputs. */
__attribute__((noinline)) static PyObject *complete(invocation *self, PyObject **outputs, heap_scratch *kept)
{
    int count = self->op->output_count;
    outcome result = self->family == TORCH && self->has_targets ? mark_torch_targets(self) : DONE;
    if (result == DONE) result = run_kernel(self, kept);
    if (result == DONE && self->op->has_final_sizes) result = trim_outputs(self, outputs);
    if (result != DONE) {
        drop_outputs(outputs, count);
        return NULL;
    }
    int shown = self->op->result_count;
    if (shown < count) drop_outputs(outputs + shown, count - shown);
    if (self->entry->output_type == Py_None) return outputs[0];
    PyObject *tuple = tuple_of(outputs, shown);
    PyObject *named = tuple ? PyObject_CallObject(self->entry->output_type, tuple) : NULL;
    Py_XDECREF(tuple);
    return named;
}
