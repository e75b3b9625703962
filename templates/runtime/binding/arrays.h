/* NumPy arrays as the kernel ABI's tensors. */

_Static_assert(NPY_MAXDIMS <= OK_MAX_RANK, "a tensor must hold the axes of any array");
_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "opkiln needs a 64-bit platform");

/* An element has 1 << this many bytes. */
static const uint8_t element_shift[OK_DTYPE_COUNT] = {
    [OK_BOOL] = 0,    [OK_INT8] = 0,     [OK_INT16] = 1,   [OK_INT32] = 2,  [OK_INT64] = 3,
    [OK_UINT8] = 0,   [OK_UINT16] = 1,   [OK_UINT32] = 2,  [OK_UINT64] = 3,
    [OK_FLOAT16] = 1, [OK_BFLOAT16] = 1, [OK_FLOAT32] = 2, [OK_FLOAT64] = 3,
    [OK_COMPLEX64] = 3, [OK_COMPLEX128] = 4,
};

static const int numpy_type[OK_DTYPE_COUNT] = {
    [OK_BOOL] = NPY_BOOL,       [OK_INT8] = NPY_INT8,       [OK_INT16] = NPY_INT16,
    [OK_INT32] = NPY_INT32,     [OK_INT64] = NPY_INT64,     [OK_UINT8] = NPY_UINT8,
    [OK_UINT16] = NPY_UINT16,   [OK_UINT32] = NPY_UINT32,   [OK_UINT64] = NPY_UINT64,
    [OK_FLOAT16] = NPY_FLOAT16, [OK_BFLOAT16] = NPY_NOTYPE, [OK_FLOAT32] = NPY_FLOAT32,
    [OK_FLOAT64] = NPY_FLOAT64, [OK_COMPLEX64] = NPY_COMPLEX64, [OK_COMPLEX128] = NPY_COMPLEX128,
};

static PyArray_Descr *descrs[OK_DTYPE_COUNT];

RARE static PyArray_Descr *import_bfloat16(void)
{
    PyArray_Descr *descr = NULL;
    PyObject *module = PyImport_ImportModule("ml_dtypes");
    PyObject *type = module ? PyObject_GetAttrString(module, "bfloat16") : NULL;
    if (type) PyArray_DescrConverter(type, &descr);
    Py_XDECREF(type);
    Py_XDECREF(module);
    return descr;
}

/* A borrowed reference; NULL, with an exception, if bfloat16 is wanted and ml_dtypes is missing. */
static inline PyArray_Descr *descr_of(ok_dtype dtype)
{
    if (!descrs[dtype])
        descrs[dtype] = dtype == OK_BFLOAT16 ? import_bfloat16() : PyArray_DescrFromType(numpy_type[dtype]);
    return descrs[dtype];
}

__attribute__((noinline)) static bool is_bfloat16(int type)
{
    if (!PyTypeNum_ISUSERDEF(type)) return false;
    PyArray_Descr *descr = descr_of(OK_BFLOAT16);
    if (!descr) PyErr_Clear();
    return descr && descr->type_num == type;
}

static inline int dtype_of_type(int type)
{
    switch (type) {
    case NPY_BOOL: return OK_BOOL;
    case NPY_BYTE: return OK_INT8;
    case NPY_SHORT: return OK_INT16;
    case NPY_INT: return OK_INT32;
    case NPY_LONG: return sizeof(long) == 8 ? OK_INT64 : OK_INT32;
    case NPY_LONGLONG: return OK_INT64;
    case NPY_UBYTE: return OK_UINT8;
    case NPY_USHORT: return OK_UINT16;
    case NPY_UINT: return OK_UINT32;
    case NPY_ULONG: return sizeof(long) == 8 ? OK_UINT64 : OK_UINT32;
    case NPY_ULONGLONG: return OK_UINT64;
    case NPY_HALF: return OK_FLOAT16;
    case NPY_FLOAT: return OK_FLOAT32;
    case NPY_DOUBLE: return OK_FLOAT64;
    case NPY_CFLOAT: return OK_COMPLEX64;
    case NPY_CDOUBLE: return OK_COMPLEX128;
    default: return is_bfloat16(type) ? OK_BFLOAT16 : OK_NONE;
    }
}

static inline bool is_complex(int dtype)
{
    return dtype >= OK_COMPLEX64;
}

/* NumPy aligns a complex number only as its parts, so an aligned array can step by half an element. */
__attribute__((noinline)) static bool steps_by_elements(PyArrayObject *array, int dtype)
{
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (PyArray_STRIDE(array, axis) % (1 << element_shift[dtype])) return false;
    return true;
}

/* The dtype of an array that kernels can use as it is; otherwise OK_NONE. */
static inline int plain_dtype(PyObject *object)
{
    if (!PyArray_CheckExact(object)) return OK_NONE;
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array)) return OK_NONE;
    int dtype = dtype_of_type(PyArray_TYPE(array));
    return is_complex(dtype) && !steps_by_elements(array, dtype) ? OK_NONE : dtype;
}

/* The dtype of a NumPy scalar; OK_NONE for anything else. */
__attribute__((noinline)) static int scalar_dtype(PyObject *object)
{
    if (!PyArray_IsScalar(object, Generic)) return OK_NONE;
    PyArray_Descr *descr = PyArray_DescrFromScalar(object);
    if (!descr) PyErr_Clear();
    int type = descr ? descr->type_num : NPY_NOTYPE;
    Py_XDECREF((PyObject *)descr);
    return dtype_of_type(type);
}

static void describe(ok_tensor *tensor, PyObject *object, ok_dtype dtype)
{
    PyArrayObject *array = (PyArrayObject *)object;
    const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    int rank = PyArray_NDIM(array);
    tensor->data = PyArray_DATA(array);
    tensor->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = strides[axis] >> element_shift[dtype];
    }
}

__attribute__((noinline)) static void copy_tensor(ok_tensor *to, const ok_tensor *from)
{
    to->data = from->data;
    to->rank = from->rank;
    for (int axis = 0; axis < from->rank; axis++) {
        to->shape[axis] = from->shape[axis];
        to->strides[axis] = from->strides[axis];
    }
}

/* A view is bytes that hold int64s: an address, a dtype, the shape, and the strides. */
RARE static int read_view(PyObject *object, ok_tensor *tensor)
{
    Py_ssize_t rank = PyBytes_Check(object) ? PyBytes_Size(object) / 16 - 1 : OK_NONE;
    if (rank < 0 || rank > OK_MAX_RANK) return OK_NONE;
    const int64_t *words = (const int64_t *)PyBytes_AsString(object);
    tensor->data = (void *)words[0];
    tensor->rank = (int32_t)rank;
    memcpy(tensor->shape, words + 2, (size_t)rank * sizeof *words);
    memcpy(tensor->strides, words + 2 + rank, (size_t)rank * sizeof *words);
    return (int)words[1];
}

static bool has_shape(const ok_tensor *tensor, const int64_t *shape, int rank)
{
    if (tensor->rank != rank) return false;
    for (int axis = 0; axis < rank; axis++)
        if (tensor->shape[axis] != shape[axis]) return false;
    return true;
}

/* As numpy.moveaxis, on a shape or on strides. */
__attribute__((cold, noinline)) static void move_axis(int64_t *values, int from, int to)
{
    int64_t moved = values[from];
    for (; from < to; from++) values[from] = values[from + 1];
    for (; from > to; from--) values[from] = values[from - 1];
    values[to] = moved;
}

/* An unknown length is None. */
__attribute__((noinline)) static PyObject *shape_tuple(const int64_t *shape, int rank)
{
    PyObject *tuple = PyTuple_New(rank);
    for (int axis = 0; tuple && axis < rank; axis++) {
        PyObject *length = shape[axis] == OK_UNKNOWN ? Py_NewRef(Py_None) : PyLong_FromLongLong(shape[axis]);
        if (!length || PyTuple_SetItem(tuple, axis, length) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

/* ---- Quick tests for overlap. They may raise a false alarm; the slow path then decides exactly. ---- */

typedef struct {
    uintptr_t start, end;
} byte_range;

static byte_range range_of(const ok_tensor *tensor, ok_dtype dtype)
{
    uintptr_t data = (uintptr_t)tensor->data;
    byte_range range = {data, data + ((uintptr_t)1 << element_shift[dtype])};
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t length = tensor->shape[axis], stride = tensor->strides[axis];
        if (length == 0) return (byte_range){0, 0};
        uintptr_t reach = (uintptr_t)(length - 1) * (uintptr_t)stride << element_shift[dtype];
        if (stride < 0)
            range.start += reach;
        else
            range.end += reach;
    }
    return range;
}

static bool ranges_meet(byte_range a, byte_range b)
{
    return a.start < b.end && b.start < a.end;
}

static bool same_layout(const ok_tensor *a, const ok_tensor *b)
{
    if (a->data != b->data || a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis] || a->strides[axis] != b->strides[axis]) return false;
    return true;
}

/* No element is reached twice if each axis steps beyond all that the axes with smaller steps reach. */
static bool may_overlap_itself(const ok_tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 2) continue;
        int64_t step = labs(tensor->strides[axis]), reach = 0;
        for (int other = 0; other < tensor->rank; other++) {
            int64_t other_step = labs(tensor->strides[other]);
            if (other != axis && other_step <= step) reach += other_step * (tensor->shape[other] - 1);
        }
        if (step <= reach) return true;
    }
    return false;
}
