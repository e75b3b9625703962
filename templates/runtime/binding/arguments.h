/* Reading a call's arguments. They are all positional, in this order:
 *
 *     inputs..., out, device, [axis], attrs..., choices..., keyword types...
 *
 * Only what is usual is accepted here. For the rest, the slow path in Python converts or explains. */

#include <float.h>

/* ---- Settings ---- */

static bool read_integer(PyObject *object, int64_t *value)
{
    if (!PyLong_Check(object)) return false;
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    return !overflow;
}

static bool read_python_attr(PyObject *object, ok_dtype dtype, ok_scalar *value)
{
    int64_t integer;
    if (dtype == OK_FLOAT64 && PyFloat_Check(object)) {
        value->real = PyFloat_AsDouble(object);
        return true;
    }
    if ((dtype == OK_BOOL && !PyBool_Check(object)) || !read_integer(object, &integer)) return false;
    *value = dtype == OK_FLOAT64 ? (ok_scalar){.real = (double)integer} : (ok_scalar){.integer = integer};
    return true;
}

/* A NumPy scalar counts as the Python number that it holds. */
__attribute__((noinline)) static bool read_numpy_attr(PyObject *object, ok_dtype dtype, ok_scalar *value)
{
    int own = scalar_dtype(object);
    if (own == OK_NONE || is_complex(own)) return false;
    PyObject *number = own == OK_BOOL     ? PyBool_FromLong(PyObject_IsTrue(object))
                       : own < OK_FLOAT16 ? PyNumber_Index(object)
                                          : PyNumber_Float(object);
    if (!number) PyErr_Clear();
    bool is_read = number && read_python_attr(number, dtype, value);
    Py_XDECREF(number);
    return is_read;
}

static bool read_attr(PyObject *object, ok_dtype dtype, ok_scalar *value)
{
    return read_python_attr(object, dtype, value) || read_numpy_attr(object, dtype, value);
}

static int read_position(const invocation *self, int table, PyObject *object)
{
    PyObject *position = PyDict_GetItemWithError(PyTuple_GetItem(self->entry->positions, table), object);
    if (position) return (int)PyLong_AsLong(position);
    PyErr_Clear(); /* an unhashable value */
    return OK_NONE;
}

/* `next` points after `device`. */
static bool read_settings(invocation *self, PyObject *const *next)
{
    const ok_op *op = self->op;
    if (op->has_axis) {
        ok_scalar axis;
        if (!read_attr(*next++, OK_INT64, &axis)) return false;
        self->axis_as_given = axis.integer;
    }

    for (int slot = 0; slot < op->attr_count; slot++) {
        PyObject *value = *next++;
        if (value == Py_None && op->attrs[slot].has_default) continue;
        if (!read_attr(value, op->attrs[slot].dtype, &self->call.attrs[slot])) return false;
        self->plan.given_attrs |= UINT32_C(1) << slot;
    }

    int table = 0;
    for (int slot = 0; slot < op->choice_count; slot++) {
        int position = read_position(self, table++, *next++);
        if (position == OK_NONE) return false;
        self->plan.kernel += position * op->choices[slot].stride;
    }
    for (int slot = 0; slot < op->type_count; slot++) {
        self->type_positions[slot] = OK_NONE;
        if (!op->types[slot].is_keyword) continue;
        PyObject *value = *next++;
        self->type_positions[slot] = (int8_t)read_position(self, table++, value);
        if (self->type_positions[slot] == OK_NONE && value != Py_None) return false;
    }
    return true;
}

/* ---- Inputs ---- */

/* The array's dtype, with `tensor` filled in; or OK_NONE if it cannot be used as it is. */
static inline int read_array(invocation *self, PyObject *object, ok_tensor *tensor)
{
    if (self->family != NUMPY)
        return self->family == TORCH ? read_torch_tensor(self, object, tensor) : read_view(object, tensor);
    int dtype = plain_dtype(object);
    if (dtype != OK_NONE) describe(tensor, object, (ok_dtype)dtype);
    return dtype;
}

/* The first input of a type variable fixes it. */
static bool accept_dtype(invocation *self, const ok_port *port, ok_dtype dtype)
{
    if (position_of(self, port) != OK_NONE) return dtype == dtype_of(self, port);
    const ok_type *type = &self->op->types[port->type];
    for (int position = 0; position < type->count; position++) {
        if (type->dtypes[position] != dtype) continue;
        self->type_positions[port->type] = (int8_t)position;
        return true;
    }
    return false;
}

/* A Python float takes the dtype that an array, or the port itself, has fixed. The run takes it to a device. */
static bool read_number(invocation *self, int port, PyObject *number)
{
    const ok_port *declared = &self->op->ports[port];
    if (position_of(self, declared) == OK_NONE) return false;
    double value = PyFloat_AsDouble(number);
    ok_dtype dtype = dtype_of(self, declared);
    if (dtype == OK_FLOAT64) self->numbers[port].f64 = value;
    else if (dtype == OK_FLOAT32 && fabs(value) <= FLT_MAX) self->numbers[port].f32 = (float)value;
    else return false;
    self->tensors[port].data = &self->numbers[port];
    return true;
}

/* A NumPy scalar is an input of rank 0, with a dtype of its own. Returns that, or OK_NONE. */
static int read_scalar(invocation *self, int port, PyObject *scalar)
{
    bool is_allowed = self->family == NUMPY && self->op->ports[port].partner == OK_NONE;
    int dtype = is_allowed ? scalar_dtype(scalar) : OK_NONE;
    if (dtype == OK_NONE) return OK_NONE;
    PyArray_ScalarAsCtype(scalar, &self->numbers[port]);
    self->arrays[port] = NULL;
    self->tensors[port].data = &self->numbers[port];
    self->tensors[port].rank = 0;
    return dtype;
}

static bool is_number(const ok_port *declared, PyObject *input)
{
    return PyFloat_CheckExact(input) && declared->partner == OK_NONE;
}

static bool read_inputs(invocation *self, PyObject *const *inputs)
{
    const ok_op *op = self->op;
    bool has_numbers = false;
    for (int port = 0; port < op->input_count; port++) {
        const ok_port *declared = &op->ports[port];
        if (inputs[port] == Py_None && declared->defaults && declared->partner == OK_NONE) {
            self->arrays[port] = NULL;
            self->tensors[port].rank = OK_OMITTED;
            continue;
        }
        if (is_number(declared, inputs[port])) {
            self->arrays[port] = NULL;
            self->tensors[port].rank = 0;
            has_numbers = true;
            continue;
        }
        self->arrays[port] = inputs[port];
        int dtype = read_array(self, inputs[port], &self->tensors[port]);
        if (dtype == OK_NONE) dtype = read_scalar(self, port, inputs[port]);
        if (dtype == OK_NONE || !accept_dtype(self, declared, (ok_dtype)dtype)) return false;
    }

    for (int port = 0; has_numbers && port < op->input_count; port++)
        if (is_number(&op->ports[port], inputs[port]) && !read_number(self, port, inputs[port])) return false;

    for (int slot = 0; slot < op->type_count; slot++) {
        if (self->type_positions[slot] == OK_NONE) self->type_positions[slot] = 0;
        self->plan.kernel += self->type_positions[slot] * op->types[slot].stride;
    }
    for (int port = 0; port < op->input_count; port++) {
        const ok_port *declared = &op->ports[port];
        if (self->tensors[port].rank == OK_OMITTED)
            self->tensors[port].data = (void *)&declared->defaults[position_of(self, declared)];
    }
    return true;
}

/* ---- Targets: updated inputs and `out` ---- */

static bool read_targets(invocation *self, PyObject *out)
{
    const ok_op *op = self->op;
    bool is_tuple = out != Py_None && PyTuple_CheckExact(out);
    if (out != Py_None && (is_tuple ? PyTuple_Size(out) : 1) != op->result_count) return false;

    self->has_targets = false;
    for (int output = 0; output < op->output_count; output++) {
        int port = op->input_count + output;
        const ok_port *declared = &op->ports[port];
        PyObject *target = Py_None;
        if (output < op->result_count) target = is_tuple ? PyTuple_GetItem(out, output) : out;
        if (declared->partner != OK_NONE) {
            if (target != Py_None && target != self->arrays[declared->partner]) return false;
            target = self->arrays[declared->partner];
        }
        self->arrays[port] = target == Py_None ? NULL : target;
        if (target == Py_None) continue;
        bool is_read = declared->partner != OK_NONE;
        if (!is_read && read_array(self, target, &self->tensors[port]) != (int)dtype_of(self, declared))
            return false;
        if (self->family == NUMPY && !PyArray_ISWRITEABLE((PyArrayObject *)target)) return false;
        self->has_targets = true;
    }
    return true;
}

static uint64_t shareable_inputs(const invocation *self, int output)
{
    const uint64_t *may_share = self->kernel->may_share;
    return may_share ? may_share[output] : 0;
}

/* Once the outputs are supplied. */
__attribute__((noinline)) static bool targets_may_overlap(const invocation *self)
{
    const ok_op *op = self->op;
    const ok_tensor *tensors = self->tensors;
    byte_range ranges[op->input_count + op->output_count];
    for (int port = 0; port < op->input_count + op->output_count; port++) {
        ok_dtype dtype = dtype_of(self, &op->ports[port]);
        ranges[port] = self->arrays[port] ? range_of(&tensors[port], dtype) : (byte_range){0, 0};
        if (port < op->input_count || !ranges[port].end) continue;

        if (may_overlap_itself(&tensors[port])) return true;
        uint64_t shareable = shareable_inputs(self, port - op->input_count);
        for (int other = 0; other < port; other++) {
            if (other == op->ports[port].partner || !ranges_meet(ranges[port], ranges[other])) continue;
            bool is_only_read = other < op->input_count && op->ports[other].partner == OK_NONE;
            if (!is_only_read || !shareable || !(shareable >> other & 1)) return true;
            if (dtype != dtype_of(self, &op->ports[other]) || !same_layout(&tensors[port], &tensors[other]))
                return true;
        }
    }
    return false;
}

/* ---- The device ---- */

static bool is_text(PyObject *object, const char *text)
{
    return PyUnicode_Check(object) && PyUnicode_CompareWithASCIIString(object, text) == 0;
}

/* Whether `device` names the one that the arrays are on. */
static bool allows_device(const invocation *self, PyObject *device)
{
    if (device == Py_None || self->family == VIEWS) return true;
    if (self->kind == OK_CPU) return is_text(device, "cpu");
    char numbered[24];
    return is_text(device, "cuda") ||
           (snprintf(numbered, sizeof numbered, "cuda:%d", self->ordinal) > 0 && is_text(device, numbered));
}

/* Opens the device, and puts the defaults of omitted inputs there. */
RARE static ok_status open_device(invocation *self)
{
    const ok_device_calls *devices = self->entry->library->devices;
    ok_call *call = &self->call;
    ok_status status = devices->open(self->kind, self->ordinal, &call->options.device, &call->error);
    for (int port = 0; !status && port < self->op->input_count; port++) {
        ok_tensor *tensor = &self->tensors[port];
        if (tensor->rank != OK_OMITTED) continue;
        const ok_element *value = tensor->data;
        status = devices->constant(call->options.device, value->bits64, &tensor->data, &call->error);
    }
    return status;
}

__attribute__((cold, noinline)) static outcome move_to_device(invocation *self)
{
    ok_status status = open_device(self);
    if (status) return raise_status(self, status);
    return self->family == TORCH ? find_torch_stream(self) : DONE;
}

/* ---- `axis`. Plans and kernels see it last. ---- */

/* Where the port's own axis stands in the caller's array. One that is too short for `axis` has it first. */
static int place_of_axis(const invocation *self, int port)
{
    int rank = self->tensors[port].rank;
    const ok_port *declared = &self->op->ports[port];
    if (!declared->batched || declared->rank != 1 || rank < 2) return OK_NONE;
    return rank + self->axis > 0 ? (int)(rank + self->axis) : 0;
}

static void move_axis_last(invocation *self, int port)
{
    ok_tensor *tensor = &self->tensors[port];
    int place = place_of_axis(self, port);
    if (place == OK_NONE) return;
    move_axis(tensor->shape, place, tensor->rank - 1);
    if (self->plan.mode != OK_INFER) move_axis(tensor->strides, place, tensor->rank - 1);
}

/* A planned output's shape, as the caller sees it. `moved` is room for it, if it is not the tensor's own. */
static inline const int64_t *callers_shape(const invocation *self, int port, int64_t *moved)
{
    const ok_tensor *tensor = &self->tensors[port];
    int place = self->axis == -1 ? OK_NONE : place_of_axis(self, port);
    if (place == OK_NONE) return tensor->shape;
    memcpy(moved, tensor->shape, (size_t)tensor->rank * sizeof *moved);
    move_axis(moved, tensor->rank - 1, place);
    return moved;
}

/* `axis` counts the axes of the inputs as they are once broadcast. */
__attribute__((cold, noinline)) static outcome apply_axis(invocation *self)
{
    const ok_op *op = self->op;
    int rank = 1;
    for (int port = 0; port < op->input_count; port++) {
        int own = self->tensors[port].rank - op->ports[port].rank + 1;
        if (op->ports[port].batched && own > rank) rank = own;
    }
    int64_t axis = self->axis_as_given;
    if (axis < -rank || axis >= rank) {
        PyErr_Format(PyExc_ValueError, "%s: 'axis' must be from %d to %d for these inputs, but is %lld",
                     op->name, -rank, rank - 1, (long long)axis);
        return FAILED;
    }
    self->axis = axis < 0 ? axis : axis - rank;
    for (int port = 0; port < op->input_count; port++) move_axis_last(self, port);
    return DONE;
}
