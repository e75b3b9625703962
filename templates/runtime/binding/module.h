/* The binding's own functions. cffi would box each argument and release the GIL, which costs more than a
 * small call does, so these are plain METH_FASTCALL functions. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarrayobject.h>

#include "runtime/plan.h"

/* A first build waits for this file to compile, and optimising what seldom runs only adds to the wait. */
#ifdef __clang__
#define RARE __attribute__((cold, noinline, optnone))
#else
#define RARE __attribute__((cold, noinline, optimize("O0")))
#endif

/* The headers of 3.12 and 3.13 take these objects for immortal, even for the stable ABI of 3.11, where they are
 * not. So a binding built with them would lose a reference at each use. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE

/* Each of these builds on the one before. */
#include "binding/memory.h"
#include "binding/arrays.h"
#include "binding/layouts.h"
#include "binding/invocation.h"
#include "binding/dlpack.h"
#include "binding/torch.h"
#include "binding/arguments.h"
#include "binding/interrupts.h"
#include "binding/call.h"
#include "binding/xla.h"

#define SCRATCH_CAPSULE "opkiln.scratch"
#define MISMATCH "%s: the package's Python code does not match its library"

/* `state` is a module without attributes, whose state is an op_entry that the collector can see into. */
static const op_entry *entry_for(PyObject *state, Py_ssize_t argument_count)
{
    const op_entry *entry = PyModule_GetState(state);
    if (entry->slow_path && argument_count == entry->argument_count) return entry;
    PyErr_Format(PyExc_TypeError, MISMATCH, entry->op->name);
    return NULL;
}

/* For the functions that the slow path calls, with arguments that it has made usual. */
static bool succeeded(const op_entry *entry, outcome result)
{
    if (result == UNUSUAL)
        PyErr_Format(PyExc_ValueError, "%s: an array's dtype or flags have changed since it was checked",
                     entry->op->name);
    return result == DONE;
}

RARE static PyObject *take_slow_path(const op_entry *entry, PyObject *const *arguments)
{
    PyObject *tuple = PyTuple_New(entry->argument_count);
    if (!tuple) return NULL;
    for (Py_ssize_t position = 0; position < entry->argument_count; position++)
        PyTuple_SetItem(tuple, position, Py_NewRef(arguments[position]));
    PyObject *result = PyObject_CallObject(entry->slow_path, tuple);
    Py_DECREF(tuple);
    return result;
}

/* call(*arguments): what a generated function returns. */
static PyObject *op_call(PyObject *state, PyObject *const *arguments, Py_ssize_t count)
{
    const op_entry *entry = entry_for(state, count);
    if (!entry) return NULL;
    INVOCATION(self);
    bool is_torch = is_torch_tensor(arguments[0]) && !entry->op->has_final_sizes && torch_is_plain();
    if (!start_invocation(&self, entry, OK_BIND, is_torch ? TORCH : NUMPY)) return PyErr_NoMemory();
    PyObject *outputs[entry->op->output_count + 1];
    outcome result = read_and_plan(&self, arguments);
    if (result == DONE) result = supply_and_prepare(&self, outputs);
    if (result == FAILED) return NULL;
    if (result == DONE && !(self.has_targets && targets_may_overlap(&self)))
        return complete(&self, outputs, spare_scratch);
    if (result == DONE) drop_outputs(outputs, entry->op->output_count);
    return take_slow_path(entry, arguments);
}

/* ---- The stages of a call on NumPy arrays, for the slow path ---- */

static void destroy_scratch(PyObject *capsule)
{
    heap_scratch *scratch = PyCapsule_GetPointer(capsule, SCRATCH_CAPSULE);
    free_scratch(scratch);
    free(scratch);
}

static PyObject *new_scratch(const invocation *self)
{
    size_t bytes = self->call.scratch_bytes;
    heap_scratch *scratch = calloc(1, sizeof *scratch);
    PyObject *capsule = scratch ? PyCapsule_New(scratch, SCRATCH_CAPSULE, destroy_scratch) : PyErr_NoMemory();
    if (!capsule)
        free(scratch);
    else if (bytes > STACK_SCRATCH_BYTES && !reserve_scratch(scratch, bytes) && raise_no_scratch(self))
        Py_CLEAR(capsule);
    return capsule;
}

RARE static PyObject *sharing_tuple(const invocation *self)
{
    int64_t may_share[self->op->output_count + 1];
    for (int output = 0; output < self->op->output_count; output++)
        may_share[output] = (int64_t)shareable_inputs(self, output);
    return shape_tuple(may_share, self->op->output_count);
}

/* prepare(*arguments) -> (outputs, each output's `may_share` bits, scratch): checks and allocates. */
RARE static PyObject *op_prepare(PyObject *state, PyObject *const *arguments, Py_ssize_t count)
{
    const op_entry *entry = entry_for(state, count);
    INVOCATION(self);
    if (!entry) return NULL;
    PyObject *outputs[entry->op->output_count + 1];
    if (!start_invocation(&self, entry, OK_BIND, NUMPY)) return PyErr_NoMemory();
    if (!succeeded(entry, read_and_plan(&self, arguments))) return NULL;
    if (supply_and_prepare(&self, outputs) != DONE) return NULL;

    PyObject *arrays = tuple_of(outputs, self.op->output_count);
    PyObject *bits = arrays ? sharing_tuple(&self) : NULL;
    PyObject *scratch = bits ? new_scratch(&self) : NULL;
    PyObject *result = scratch ? PyTuple_Pack(3, arrays, bits, scratch) : NULL;
    Py_XDECREF(scratch);
    Py_XDECREF(bits);
    Py_XDECREF(arrays);
    return result;
}

/* run(scratch, address of step_seconds, *arguments): as `call`, for a caller who has ruled out overlap. */
static PyObject *op_run(PyObject *state, PyObject *const *arguments, Py_ssize_t count)
{
    const op_entry *entry = entry_for(state, count - 2);
    heap_scratch *scratch = entry ? PyCapsule_GetPointer(arguments[0], SCRATCH_CAPSULE) : NULL;
    if (!scratch) return NULL;
    INVOCATION(self);
    PyObject *outputs[entry->op->output_count + 1];
    if (!start_invocation(&self, entry, OK_BIND, NUMPY)) return PyErr_NoMemory();
    self.call.options.step_seconds = PyLong_AsVoidPtr(arguments[1]);
    if (!succeeded(entry, read_and_plan(&self, arguments + 2))) return NULL;
    return supply_and_prepare(&self, outputs) == DONE ? complete(&self, outputs, scratch) : NULL;
}

/* ---- The stages of a call on views, which may be of any memory. Python allocates all of it. ---- */

RARE static PyObject *result_shapes(const invocation *self)
{
    const ok_op *op = self->op;
    PyObject *shapes[op->result_count + 1];
    for (int output = 0; output < op->result_count; output++) {
        int64_t moved_shape[OK_MAX_RANK];
        const int64_t *shape = callers_shape(self, op->input_count + output, moved_shape);
        shapes[output] = shape_tuple(shape, self->tensors[op->input_count + output].rank);
        if (shapes[output]) continue;
        drop_outputs(shapes, output);
        return NULL;
    }
    return tuple_of(shapes, op->result_count);
}

/* `site` is (device kind, ordinal, stream, fault record, step_seconds, scratch, the scratch's bytes,
 * `make_view`). */
RARE static bool plan_views(invocation *self, PyObject *state, PyObject *const *arguments,
                            Py_ssize_t count, void **scratch, long long *scratch_bytes)
{
    const op_entry *entry = entry_for(state, count - 1);
    if (!entry) return false;
    if (!start_invocation(self, entry, OK_BIND, VIEWS)) return PyErr_NoMemory() != NULL;
    ok_options *options = &self->call.options;
    return PyArg_ParseTuple(arguments[0], "iiKKKKLO", &self->kind, &self->ordinal, &self->stream,
                            &options->deferred, &options->step_seconds, scratch, scratch_bytes, &self->make_view) &&
           succeeded(entry, read_and_plan(self, arguments + 1));
}

/* plan_views(site, *arguments) -> (the results' shapes, `may_share` bits, whether a size is `at_most`) */
RARE static PyObject *op_plan_views(PyObject *state, PyObject *const *arguments, Py_ssize_t count)
{
    INVOCATION(self);
    void *scratch;
    long long scratch_bytes;
    if (!plan_views(&self, state, arguments, count, &scratch, &scratch_bytes)) return NULL;
    return Py_BuildValue("NNi", result_shapes(&self), sharing_tuple(&self), self.op->has_final_sizes);
}

/* run_views(site, *arguments), with every result in `out`. If the scratch is too small, it does not run, and
 * returns the bytes needed. Else it returns the final shapes, or None if no size is `at_most`. */
RARE static PyObject *op_run_views(PyObject *state, PyObject *const *arguments, Py_ssize_t count)
{
    INVOCATION(self);
    void *scratch;
    long long scratch_bytes;
    if (!plan_views(&self, state, arguments, count, &scratch, &scratch_bytes)) return NULL;
    PyObject *outputs[self.op->output_count + 1];
    if (supply_and_prepare(&self, outputs) != DONE) return NULL;
    bool has_room = scratch_bytes >= 0 && self.call.scratch_bytes <= (size_t)scratch_bytes;
    outcome result = has_room ? run_with(&self, scratch) : DONE;
    drop_outputs(outputs, self.op->output_count);
    if (!has_room) return PyLong_FromSize_t(self.call.scratch_bytes);
    if (result != DONE) return NULL;
    if (!self.op->has_final_sizes) return Py_NewRef(Py_None);
    return plan_final_shapes(&self) == DONE ? result_shapes(&self) : NULL;
}

/* ---- Shapes alone ---- */

/* `shape` is None, or a tuple of lengths and Nones. */
static bool read_shape(ok_tensor *tensor, PyObject *shape)
{
    tensor->rank = OK_OMITTED;
    if (shape == Py_None) return true;
    if (!PyTuple_Check(shape) || PyTuple_Size(shape) > OK_MAX_RANK) return false;
    tensor->rank = (int32_t)PyTuple_Size(shape);
    for (int axis = 0; axis < tensor->rank; axis++) {
        PyObject *length = PyTuple_GetItem(shape, axis);
        tensor->shape[axis] = OK_UNKNOWN;
        if (length != Py_None && !read_integer(length, &tensor->shape[axis])) return false;
    }
    return true;
}

/* infer(*arguments), with shapes in place of the inputs -> the outputs' shapes. */
RARE static PyObject *op_infer(PyObject *state, PyObject *const *arguments, Py_ssize_t count)
{
    const op_entry *entry = entry_for(state, count);
    if (!entry) return NULL;
    const ok_op *op = entry->op;
    INVOCATION(self);
    if (!start_invocation(&self, entry, OK_INFER, VIEWS)) return PyErr_NoMemory();
    bool usual = read_settings(&self, arguments + op->input_count + 2);
    for (int port = 0; usual && port < op->input_count; port++)
        usual = read_shape(&self.tensors[port], arguments[port]);
    return succeeded(entry, usual ? make_plan(&self) : UNUSUAL) ? result_shapes(&self) : NULL;
}

/* is_capturable() -> whether a CUDA graph can capture every call on arrays of the device. */
RARE static PyObject *op_is_capturable(PyObject *state, PyObject *unused)
{
    (void)unused;
    const ok_op *op = ((const op_entry *)PyModule_GetState(state))->op;
    bool is_capturable = !op->has_final_sizes;
    for (int number = 0; is_capturable && number < op->kernel_count; number++)
        is_capturable = ok_is_asynchronous(ok_kernel_on(op, OK_CUDA, number));
    return PyBool_FromLong(is_capturable);
}

/* ---- Making an op's functions ---- */

#define FASTCALL(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}

static PyMethodDef op_methods[] = {
    FASTCALL("call", op_call),
    FASTCALL("prepare", op_prepare),
    FASTCALL("run", op_run),
    FASTCALL("plan_views", op_plan_views),
    FASTCALL("run_views", op_run_views),
    FASTCALL("infer", op_infer),
    {"is_capturable", op_is_capturable, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static int visit_entry(PyObject *state, visitproc visit, void *arg)
{
    op_entry *entry = PyModule_GetState(state);
    Py_VISIT(entry->slow_path);
    Py_VISIT(entry->positions);
    Py_VISIT(entry->output_type);
    return 0;
}

static int clear_entry(PyObject *state)
{
    op_entry *entry = PyModule_GetState(state);
    Py_CLEAR(entry->slow_path);
    Py_CLEAR(entry->positions);
    Py_CLEAR(entry->output_type);
    return 0;
}

static void free_entry(void *state)
{
    clear_entry(state);
}

static PyModuleDef entry_definition = {
    PyModuleDef_HEAD_INIT,     .m_name = "opkiln_op",  .m_size = sizeof(op_entry), .m_methods = op_methods,
    .m_traverse = visit_entry, .m_clear = clear_entry, .m_free = free_entry,
};

/* open_op(library address, name, slow_path, positions, output_type, folder) -> an object with `op_methods`.
 * With a folder, the op's weights are mapped from it. */
RARE static PyObject *open_op(PyObject *module, PyObject *arguments)
{
    (void)module;
    unsigned long long address;
    const char *name, *folder;
    PyObject *slow_path, *positions, *output_type;
    if (!PyArg_ParseTuple(arguments, "KsOO!Oy", &address, &name, &slow_path, &PyTuple_Type, &positions,
                          &output_type, &folder))
        return NULL;

    const ok_library *library = (const ok_library *)(uintptr_t)address;
    const ok_op *op = find_op(library, name, strlen(name));
    if (!op) return PyErr_Format(PyExc_ImportError, "the package's library has no op '%s'", name);
    Py_ssize_t tables = op->choice_count;
    for (int slot = 0; slot < op->type_count; slot++) tables += op->types[slot].is_keyword;
    if (tables != PyTuple_Size(positions) || op->type_count > OK_MAX_TYPES)
        return PyErr_Format(PyExc_ImportError, MISMATCH, name);

    ok_error error;
    if (*folder && library->open_ops((const ok_op *[]){op, NULL}, folder, &error))
        return PyErr_Format(PyExc_ImportError, "%s", error.message);

    PyObject *state = PyModule_Create(&entry_definition);
    if (!state) return NULL;
    *(op_entry *)PyModule_GetState(state) = (op_entry){
        .library = library,
        .op = op,
        .argument_count = op->input_count + 2 + op->has_axis + op->attr_count + tables,
        .slow_path = Py_NewRef(slow_path),
        .positions = Py_NewRef(positions),
        .output_type = Py_NewRef(output_type),
    };
    return state;
}

/* share_device_pools(library address), before the library's first call. */
RARE static PyObject *share_device_pools(PyObject *module, PyObject *address)
{
    (void)module;
    const ok_library *library = PyLong_AsVoidPtr(address);
    if (!library) return NULL;
    if (library->devices) {
        process_memory->device_pools = library->devices->join_pools(process_memory->device_pools);
        process_memory->release_device_pools = library->devices->release_kept;
    }
    return Py_NewRef(Py_None);
}

/* release_memory() -> how many bytes the process's pools held. */
RARE static PyObject *release_memory(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    size_t bytes = release_all_memory(), (*release_on_devices)(void) = process_memory->release_device_pools;
    PyThreadState *thread = PyEval_SaveThread(); /* freeing waits for a device */
    if (release_on_devices) bytes += release_on_devices();
    PyEval_RestoreThread(thread);
    return PyLong_FromSize_t(bytes);
}

static PyMethodDef module_methods[] = {
    {"open_op", open_op, METH_VARARGS, NULL},
    {"register_torch", register_torch, METH_VARARGS, NULL},
    {"xla_handlers", xla_handlers, METH_VARARGS, NULL},
    {"layout_digest", layout_digest, METH_O, NULL},
    {"share_device_pools", share_device_pools, METH_O, NULL},
    {"release_memory", release_memory, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

RARE static int extend_module(PyObject *module)
{
    if (PyArray_ImportNumPyAPI() < 0 || join_process_memory() < 0) return -1;
    if (!pool_handler_capsule) pool_handler_capsule = PyCapsule_New(&pool_handler, "mem_handler", NULL);
    return pool_handler_capsule ? PyModule_AddFunctions(module, module_methods) : -1;
}
