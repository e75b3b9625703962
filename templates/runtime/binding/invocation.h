/* The state of one call. */

typedef enum {
    DONE,
    UNUSUAL, /* with no exception set */
    FAILED   /* with one */
} outcome;

/* What an op's Python-callable functions are bound to. */
typedef struct {
    const ok_library *library;
    const ok_op *op;
    Py_ssize_t argument_count;
    PyObject *slow_path;
    PyObject *positions;   /* for each choice and keyword type, a dict from a value to its position */
    PyObject *output_type; /* a named tuple; or None, for a bare result */
} op_entry;

/* What a call's arrays are. The first two are read without any Python, and the slow path makes the third. */
typedef enum { NUMPY, TORCH, VIEWS } array_family;

typedef union { float f32; double f64, parts[2]; } scalar_input;

/* One call. It is large, lives on the stack, and is never cleared: only what is used gets written. */
typedef struct {
    const op_entry *entry;
    const ok_op *op;
    const ok_kernel *kernel;
    array_family family;
    ok_device_kind kind;
    int32_t ordinal;
    void *stream;
    bool has_device; /* a tensor has decided `kind` and `ordinal` */
    ok_plan plan;
    ok_call call;
    int8_t type_positions[OK_MAX_TYPES];
    int64_t axis;                   /* once the inputs are read: counted from the end, so negative */
    int64_t axis_as_given;
    PyObject **outputs;             /* during a run; None for each that it has yet to ask for */
    PyObject *make_view;            /* borrowed; gives a call on views such an output, from its position and shape */
    bool has_targets;               /* some output goes into the caller's memory */

    /* By port. They point into `few`, or into `many` for a graph with more ports than that holds. */
    ok_tensor *tensors;
    scalar_input *numbers; /* scalars, as rank-0 inputs */
    PyObject **arrays;     /* borrowed; NULL if omitted, a number, or an output yet to be made */
    void *many;
    struct {
        PyObject *arrays[OK_MAX_PORTS];
        scalar_input numbers[OK_MAX_PORTS];
        ok_tensor tensors[OK_MAX_PORTS];
    } few;
} invocation;

static inline void end_invocation(invocation *self)
{
    if (self->many) free(self->many);
}

#define INVOCATION(name)                                      \
    __attribute__((cleanup(end_invocation))) invocation name; \
    name.many = NULL

RARE static bool allocate_ports(invocation *self, size_t count)
{
    self->many = malloc(count * (sizeof *self->tensors + sizeof *self->numbers + sizeof *self->arrays));
    if (!self->many) return false;
    self->call.tensors = self->tensors = self->many;
    self->numbers = (scalar_input *)(self->tensors + count);
    self->arrays = (PyObject **)(self->numbers + count);
    return true;
}

/* False if memory has run out, with no exception set. */
static inline bool start_invocation(invocation *self, const op_entry *entry, ok_plan_mode mode, array_family family)
{
    self->entry = entry;
    self->op = entry->op;
    self->family = family;
    self->kind = OK_CPU;
    self->stream = NULL;
    self->has_device = false;
    self->call.tensors = self->tensors = self->few.tensors;
    self->numbers = self->few.numbers;
    self->arrays = self->few.arrays;
    self->call.options = (ok_options){0};
    self->plan.op = entry->op;
    self->plan.call = &self->call;
    self->plan.mode = mode;
    self->plan.kernel = 0;
    self->plan.given_attrs = 0;
    self->axis = self->axis_as_given = -1;
    int ports = entry->op->input_count + entry->op->output_count;
    return ports <= OK_MAX_PORTS || allocate_ports(self, (size_t)ports);
}

static int position_of(const invocation *self, const ok_port *port)
{
    return port->type == OK_NONE ? 0 : self->type_positions[port->type];
}

static ok_dtype dtype_of(const invocation *self, const ok_port *port)
{
    return port->type == OK_NONE ? port->dtype : self->op->types[port->type].dtypes[position_of(self, port)];
}

static bool starts_with_name(const char *message, const char *name)
{
    return strncmp(message, name, strlen(name)) == 0 && message[strlen(name)] == ':';
}

RARE static outcome raise_status(const invocation *self, ok_status status)
{
    PyObject *type = status == OK_VALUE_ERROR    ? PyExc_ValueError
                     : status == OK_INDEX_ERROR  ? PyExc_IndexError
                     : status == OK_MEMORY_ERROR ? PyExc_MemoryError
                                                 : PyExc_RuntimeError;
    const char *message = self->call.error.message;
    const char *name = starts_with_name(message, self->op->name) ? "" : self->op->name;
    const char *format = self->axis == -1 ? "%s%s%s" : "%s%s%s; axis=%lld was moved last";
    PyErr_Format(type, format, name, *name ? ": " : "", message, (long long)self->axis_as_given);
    return FAILED;
}
