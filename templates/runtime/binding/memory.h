/* Allocating outputs and scratch. */
#include <stdlib.h>

#include "binding/pool.h"

/* ---- Large outputs are ordinary arrays that own their data, through a NumPy memory handler. ---- */

static void *handler_malloc(void *context, size_t bytes)
{
    (void)context;
    return acquire_block(bytes);
}

static void *handler_calloc(void *context, size_t count, size_t size)
{
    (void)context;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) return NULL;
    return map_block(bytes);
}

static void handler_free(void *context, void *block, size_t bytes)
{
    (void)context;
    (void)bytes;
    if (block) release_block(block);
}

static void *handler_realloc(void *context, void *block, size_t bytes)
{
    void *moved = handler_malloc(context, bytes);
    if (moved && block) {
        memcpy(moved, block, bytes < *capacity_of(block) ? bytes : *capacity_of(block));
        release_block(block);
    }
    return moved;
}

static PyDataMem_Handler pool_handler = {
    "opkiln_pool", 1, {NULL, handler_malloc, handler_calloc, handler_realloc, handler_free}};
static PyObject *pool_handler_capsule;

/* Steals `descr`, as NumPy does. */
static PyObject *new_small_array(PyArray_Descr *descr, int rank, const npy_intp *shape)
{
    return PyArray_NewFromDescr(&PyArray_Type, descr, rank, shape, NULL, NULL, 0, NULL);
}

__attribute__((noinline)) static PyObject *new_large_array(PyArray_Descr *descr, int rank,
                                                           const npy_intp *shape)
{
    PyObject *usual_handler = PyDataMem_SetHandler(pool_handler_capsule);
    if (!usual_handler) {
        Py_DECREF((PyObject *)descr);
        return NULL;
    }
    PyObject *array = new_small_array(descr, rank, shape);
    if (!array) PyErr_Clear(); /* the caller reports it, with the op's name */
    PyObject *ours = PyDataMem_SetHandler(usual_handler);
    Py_DECREF(usual_handler);
    if (!ours) Py_CLEAR(array);
    Py_XDECREF(ours);
    return array;
}

/* ---- Scratch that is too large for the stack ---- */

typedef struct {
    void *memory;
    size_t bytes;
    bool busy; /* a call that has released the GIL is using it */
} heap_scratch;

/* What plain calls use, unless it is busy. It stays out of the pool, where a run of fresh outputs would
 * evict a model's arena, and the next call would have to fault it in again. */
static heap_scratch *spare_scratch;
#define SPARE_SCRATCH_BYTES (1024 * MIB)

__attribute__((noinline)) static void free_scratch(heap_scratch *scratch)
{
    if (scratch->bytes >= LARGE_BYTES)
        release_block(scratch->memory);
    else
        free(scratch->memory);
    scratch->memory = NULL;
    scratch->bytes = 0;
}

__attribute__((noinline)) static bool reserve_scratch(heap_scratch *scratch, size_t bytes)
{
    if (bytes <= scratch->bytes) return true;
    free_scratch(scratch);
    if (bytes >= LARGE_BYTES)
        scratch->memory = acquire_block(bytes);
    else if (posix_memalign(&scratch->memory, OK_SCRATCH_ALIGNMENT, bytes) != 0)
        scratch->memory = NULL;
    scratch->bytes = scratch->memory ? bytes : 0;
    return scratch->memory != NULL;
}

RARE static size_t release_all_memory(void)
{
    size_t bytes = pool->bytes + (spare_scratch->busy ? 0 : spare_scratch->bytes);
    if (!spare_scratch->busy) free_scratch(spare_scratch);
    shrink_pool(0);
    return bytes;
}

/* ---- What is kept for later calls belongs to the process, however many packages it loads ---- */

/* Packages of other versions share it too. So change the number with this struct, those in it, a block's header
 * or devices/pools.h. */
#define PROCESS_MEMORY_KEY "opkiln.process_memory.2"

static struct process_memory {
    block_pool pool;
    heap_scratch spare_scratch;
    void *device_pools;                   /* both are NULL until a package with devices is loaded */
    size_t (*release_device_pools)(void);
} *process_memory;

/* The first binding lends its own, since none is ever unloaded. */
RARE static int join_process_memory(void)
{
    static struct process_memory own;
    PyObject *state = PyInterpreterState_GetDict(PyInterpreterState_Get());
    PyObject *offered = PyCapsule_New(&own, PROCESS_MEMORY_KEY, NULL);
    PyObject *chosen = offered ? PyObject_CallMethod(state, "setdefault", "sN", PROCESS_MEMORY_KEY, offered) : NULL;
    process_memory = chosen ? PyCapsule_GetPointer(chosen, PROCESS_MEMORY_KEY) : NULL;
    Py_XDECREF(chosen);
    if (!process_memory) return -1;
    pool = &process_memory->pool;
    spare_scratch = &process_memory->spare_scratch;
    return 0;
}
