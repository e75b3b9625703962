/* torch's tensors, read through DLPack's C exchange API. Nothing here runs until the slow path has met one. */

/* From `register_torch`, and never released. */
static struct {
    PyObject *tensor_type, *parameter_type;
    const dl_exchange *exchange;
    PyObject *requires_grad, *is_neg, *is_conj, *is_grad_enabled, *increment_version;
    PyObject *dtypes;                       /* a tuple, by ok_dtype */
    PyObject *empty_on_cpu, *empty_on_cuda; /* of (shape, strides, dtype); the second, on the current device */
    PyObject *current_device, *empty_elsewhere;
    PyObject *forward_ad, *current_level; /* a module, and the name of its variable */
} torch;

static const uint8_t dl_codes[OK_DTYPE_COUNT] = {
    [OK_BOOL] = DL_BOOL,     [OK_INT8] = DL_INT,        [OK_INT16] = DL_INT,     [OK_INT32] = DL_INT,
    [OK_INT64] = DL_INT,     [OK_UINT8] = DL_UINT,      [OK_UINT16] = DL_UINT,   [OK_UINT32] = DL_UINT,
    [OK_UINT64] = DL_UINT,   [OK_FLOAT16] = DL_FLOAT,   [OK_FLOAT32] = DL_FLOAT, [OK_FLOAT64] = DL_FLOAT,
    [OK_BFLOAT16] = DL_BFLOAT, [OK_COMPLEX64] = DL_COMPLEX, [OK_COMPLEX128] = DL_COMPLEX,
};

/* register_torch(exchange capsule, then the other members of `torch` in order) */
RARE static PyObject *register_torch(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *capsule = PyTuple_GetItem(arguments, 0);
    const dl_exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    if (!exchange) return NULL;
    if (exchange->major != 1 || !exchange->describe) return Py_NewRef(Py_None);
    torch.exchange = exchange;
    if (!PyArg_ParseTuple(Py_NewRef(arguments), "OOOOOOOOOOOOOOO", &capsule, &torch.tensor_type,
                          &torch.parameter_type, &torch.requires_grad, &torch.is_neg, &torch.is_conj,
                          &torch.is_grad_enabled, &torch.increment_version, &torch.dtypes, &torch.empty_on_cpu,
                          &torch.empty_on_cuda, &torch.current_device, &torch.empty_elsewhere,
                          &torch.forward_ad, &torch.current_level))
        return NULL;
    return Py_NewRef(Py_None);
}

/* A subclass may mean anything by its memory. */
static inline bool is_torch_tensor(PyObject *object)
{
    PyObject *type = (PyObject *)Py_TYPE(object);
    return type == torch.tensor_type || type == torch.parameter_type;
}

/* Steals `answer`. A failure is left for the slow path to meet again. */
__attribute__((noinline)) static bool is_false(PyObject *answer)
{
    if (!answer) PyErr_Clear();
    Py_XDECREF(answer);
    return answer == Py_False;
}

/* Under forward-mode differentiation, any tensor may carry a tangent. */
__attribute__((cold, noinline)) static bool torch_is_plain(void)
{
    PyObject *level = PyObject_GetAttr(torch.forward_ad, torch.current_level);
    bool is_plain = level && PyLong_AsLong(level) < 0;
    Py_XDECREF(level);
    PyErr_Clear();
    return is_plain;
}

/* As `read_array`, for a tensor that must be on the call's device, or decides it. */
__attribute__((cold, noinline)) static int describe_torch_tensor(invocation *self, PyObject *object,
                                                                 ok_tensor *tensor)
{
    dl_tensor found;
    if (torch.exchange->describe(object, &found) != 0) {
        PyErr_Clear();
        return OK_NONE;
    }
    if (found.device.type != DL_CPU && found.device.type != DL_CUDA) return OK_NONE;
    ok_device_kind kind = found.device.type == DL_CPU ? OK_CPU : OK_CUDA;
    if (!self->has_device) {
        self->has_device = true;
        self->kind = kind;
        self->ordinal = found.device.id;
    }
    if (kind != self->kind || (kind != OK_CPU && found.device.id != self->ordinal)) return OK_NONE;
    if (found.ndim > OK_MAX_RANK || found.dtype.lanes != 1 || (found.ndim && !found.strides)) return OK_NONE;

    bool is_empty = false;
    tensor->data = (char *)found.data + found.byte_offset;
    tensor->rank = found.ndim;
    for (int axis = 0; axis < found.ndim; axis++) {
        is_empty |= !(tensor->shape[axis] = found.shape[axis]);
        tensor->strides[axis] = found.strides[axis];
    }
    if (!found.data && !is_empty) return OK_NONE;
    for (int dtype = OK_DTYPE_COUNT - 1; dtype >= 0; dtype--)
        if (found.dtype.code == dl_codes[dtype] && found.dtype.bits == 8 << element_shift[dtype])
            return (uintptr_t)tensor->data & ((1u << element_shift[dtype]) - 1) ? OK_NONE : dtype;
    return OK_NONE;
}

/* DLPack tells neither of gradients nor of a negation or a conjugation that torch has put off. */
__attribute__((cold, noinline)) static int read_torch_tensor(invocation *self, PyObject *object,
                                                             ok_tensor *tensor)
{
    if (!is_torch_tensor(object)) return OK_NONE;
    if (!is_false(PyObject_GetAttr(object, torch.requires_grad)) &&
        !is_false(PyObject_CallNoArgs(torch.is_grad_enabled)))
        return OK_NONE;
    if (!is_false(PyObject_CallFunctionObjArgs(torch.is_neg, object, NULL))) return OK_NONE;
    int dtype = describe_torch_tensor(self, object, tensor);
    return is_complex(dtype) && !is_false(PyObject_CallFunctionObjArgs(torch.is_conj, object, NULL)) ? OK_NONE : dtype;
}

__attribute__((cold)) static bool describe_torch_output(invocation *self, PyObject *object, ok_tensor *tensor)
{
    if (is_torch_tensor(object) && describe_torch_tensor(self, object, tensor) != OK_NONE) return true;
    PyErr_Format(PyExc_RuntimeError, "%s: torch gave a result that has no memory", self->op->name);
    return false;
}

__attribute__((cold)) static outcome find_torch_stream(invocation *self)
{
    return torch.exchange->current_stream(DL_CUDA, self->ordinal, &self->stream) == 0 ? DONE : FAILED;
}

/* Autograd must learn that a tensor which it may have saved is about to change. */
__attribute__((cold, noinline)) static outcome mark_torch_targets(const invocation *self)
{
    const ok_op *op = self->op;
    for (int port = op->input_count; port < op->input_count + op->output_count; port++) {
        if (!self->arrays[port]) continue;
        PyObject *result = PyObject_CallFunction(torch.increment_version, "((O))", self->arrays[port]);
        if (!result) return FAILED;
        Py_DECREF(result);
    }
    return DONE;
}

/* ---- Allocating. A failure here is reported by the caller, as a lack of memory. ---- */

static void ignore_report(void *context, const char *kind, const char *message)
{
    (void)context;
    (void)kind;
    (void)message;
}

/* On the call's CUDA device, for its current stream. */
__attribute__((cold)) static dl_managed *new_torch_scratch(const invocation *self, int64_t bytes)
{
    dl_tensor prototype = {.device = {DL_CUDA, self->ordinal}, .ndim = 1, .dtype = {DL_UINT, 8, 1}, .shape = &bytes};
    dl_managed *made;
    return torch.exchange->allocate(&prototype, &made, NULL, ignore_report) == 0 ? made : NULL;
}

__attribute__((cold)) static bool is_on_current_device(const invocation *self)
{
    PyObject *current = PyObject_CallNoArgs(torch.current_device);
    if (!current) PyErr_Clear();
    bool is_current = current && PyLong_AsLong(current) == self->ordinal;
    Py_XDECREF(current);
    return is_current;
}

/* Not through DLPack: torch takes such a tensor's memory for someone else's, which cannot grow, and which
 * `record_stream` silently ignores. */
__attribute__((cold, noinline)) static PyObject *new_torch_tensor(const invocation *self, ok_dtype dtype,
                                                                  const int64_t *shape, int rank)
{
    int64_t strides[OK_MAX_RANK];
    uint64_t stride = 1; /* if this wraps, torch refuses the shape */
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = (int64_t)stride;
        if (shape[axis]) stride *= (uint64_t)shape[axis];
    }
    PyObject *lengths = shape_tuple(shape, rank), *steps = lengths ? shape_tuple(strides, rank) : NULL;
    PyObject *type = PyTuple_GetItem(torch.dtypes, dtype), *tensor = NULL;
    PyObject *empty = self->kind == OK_CPU ? torch.empty_on_cpu : torch.empty_on_cuda;
    if (steps && (self->kind == OK_CPU || is_on_current_device(self)))
        tensor = PyObject_CallFunctionObjArgs(empty, lengths, steps, type, NULL);
    else if (steps)
        tensor = PyObject_CallFunction(torch.empty_elsewhere, "OOOi", lengths, steps, type, self->ordinal);
    Py_XDECREF(steps);
    Py_XDECREF(lengths);
    return tensor;
}
