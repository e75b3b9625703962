/* Noticing that a bound NumPy array has been given another shape, strides, dtype or memory in place. */

/* FNV-1a over words. Each step is a bijection, so a change of any one word changes the result. */
static uint64_t mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * UINT64_C(0x100000001b3);
    return digest ^ digest >> 32;
}

/* layout_digest(a tuple of arrays) -> an integer */
static PyObject *layout_digest(PyObject *module, PyObject *arrays)
{
    (void)module;
    uint64_t digest = UINT64_C(0xcbf29ce484222325);
    Py_ssize_t count = PyTuple_Size(arrays);
    if (count < 0) return NULL;
    for (Py_ssize_t position = 0; position < count; position++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GetItem(arrays, position);
        if (!PyArray_Check((PyObject *)array)) return PyErr_Format(PyExc_TypeError, "expected NumPy arrays");
        digest = mix(digest, (uintptr_t)PyArray_DATA(array));
        digest = mix(digest, (uint64_t)PyArray_TYPE(array) << 1 | PyArray_ISNOTSWAPPED(array));
        for (int axis = 0; axis < PyArray_NDIM(array); axis++)
            digest = mix(mix(digest, (uint64_t)PyArray_DIM(array, axis)), (uint64_t)PyArray_STRIDE(array, axis));
    }
    return PyLong_FromUnsignedLongLong(digest);
}
