/* The kernel ABI. It is free of Python and re-entrant: all of a call's state is in its ok_call.
 *
 * A caller fills in the inputs and attrs, binds sizes with the op's plan, supplies the outputs, asks the
 * kernel to `prepare`, supplies that much scratch, and calls `run` as often as it likes. */
#ifndef OPKILN_H
#define OPKILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OK_MAX_RANK 64      /* of an array, with the axes of `...` */
#define OK_MAX_CORE_RANK 8  /* declared axes, without `...` */
#define OK_MAX_PORTS 64     /* an op's inputs and outputs together */
#define OK_MAX_GRAPH_PORTS 4096
#define OK_MAX_SIZES 64
#define OK_MAX_ATTRS 32
#define OK_SCRATCH_ALIGNMENT 64

typedef enum {
    OK_BOOL,
    OK_INT8, OK_INT16, OK_INT32, OK_INT64,
    OK_UINT8, OK_UINT16, OK_UINT32, OK_UINT64,
    OK_FLOAT16, OK_BFLOAT16, OK_FLOAT32, OK_FLOAT64,
    OK_COMPLEX64, OK_COMPLEX128
} ok_dtype;

typedef enum {
    OK_SUCCESS,
    OK_VALUE_ERROR,
    OK_INDEX_ERROR,
    OK_MEMORY_ERROR,
    OK_RUNTIME_ERROR,
    OK_INTERRUPTED
} ok_status;

/* Any strides, counted in elements; `data` is aligned for its element.
 * A port with `...` has its own leading axes here: kernels broadcast them against `batch_shape`. */
typedef struct {
    void *data;
    int32_t rank;
    int64_t shape[OK_MAX_RANK];
    int64_t strides[OK_MAX_RANK];
} ok_tensor;

/* An int or bool attr is `integer`; a float attr is `real`. */
typedef union {
    int64_t integer;
    double real;
} ok_scalar;

typedef struct {
    char message[512]; /* UTF-8; it starts with the op's name */
} ok_error;

typedef enum { OK_CPU, OK_CUDA, OK_OPENCL, OK_DEVICE_KINDS } ok_device_kind;

/* See devices/device.h. */
typedef struct ok_device ok_device;

/* Lets a caller stop a call on the CPU. Any of the call's threads may poll, and the calling thread keeps doing so,
 * for as long as the call lasts. Once `poll` has returned true, it must go on doing so. The run then ends with
 * OK_INTERRUPTED, and whatever it writes, updated inputs too, may be partly written. */
typedef struct ok_interrupt {
    bool (*poll)(struct ok_interrupt *self);
} ok_interrupt;

typedef struct ok_call ok_call;

/* Gives a graph the outputs whose shapes only its run decides. The graph fills in the shape of `tensors[port]`
 * and calls `supply`, once and on the calling thread, for the data and the strides. */
typedef struct ok_supplier {
    ok_status (*supply)(struct ok_supplier *self, ok_call *call, int32_t port);
} ok_supplier;

/* How a call runs. All zeros means on the CPU, with every thread. */
typedef struct {
    ok_device *device;       /* where the tensors and the scratch are; NULL for the host */
    void *deferred;          /* on a device: a fault record, if the caller reads it later itself */
    double *step_seconds;    /* a graph adds the time of each step here, unless this is NULL */
    ok_interrupt *interrupt; /* may be NULL */
    ok_supplier *supplier;   /* may be NULL if the plan knows every output's shape */
    bool is_alone;           /* use only the calling thread */
} ok_options;

static inline bool ok_is_interrupted(ok_interrupt *interrupt) { return interrupt && interrupt->poll(interrupt); }

struct ok_call {
    /* From the caller: the inputs, then the outputs. An omitted input is its default, with strides of 0.
     * An output that updates an input is a copy of that input's descriptor. Nothing that is written
     * overlaps itself or any other tensor, except as `ok_kernel.may_share` allows. */
    ok_tensor *tensors;
    ok_scalar attrs[OK_MAX_ATTRS];
    ok_options options;

    /* From the plan. sizes[0] is the product of `batch_shape`. An `at_most` size is its capacity, and an
     * open one is 0. */
    int64_t sizes[OK_MAX_SIZES];
    int32_t batch_rank;
    int64_t batch_shape[OK_MAX_RANK];

    /* From `prepare`. */
    size_t scratch_bytes;
    double work; /* a rough count of scalar operations */
    int32_t threads;
    int32_t plan; /* which of the kernel's schedules suits these sizes */

    /* From `run`: the final value of each `at_most` or open size, at its place in `sizes`. */
    int64_t final_sizes[OK_MAX_SIZES];
    ok_error error;
};

typedef struct {
    /* Depends on sizes, attrs and strides, never on contents. Repeat it when an attr changes. */
    ok_status (*prepare)(ok_call *call);
    /* Allocates nothing but what data sizes. `stream` is NULL on the CPU. */
    ok_status (*run)(ok_call *call, void *scratch, void *stream);
    /* For each output, a bit for each input that may be the very same array. NULL if none may, as in a graph. */
    const uint64_t *may_share;
    /* Maps the kernel's weights from `folder`, once, before any call. NULL if it has none. */
    ok_status (*open)(const char *folder, ok_error *error);
    /* Whether `run` only queues work on its stream, unless a size is `at_most`. NULL if it never does. */
    bool (*is_asynchronous)(void);
} ok_kernel;

static inline bool ok_is_asynchronous(const ok_kernel *kernel) {
    return kernel && kernel->is_asynchronous && kernel->is_asynchronous();
}

/* Writes call->error and returns `status`. */
ok_status ok_fail(ok_call *call, ok_status status, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

/* The most threads that a call may use. The host sets it once, when it loads the library. */
void ok_set_thread_limit(int32_t threads);

/* The cores that threads may run on. Under OMP_PROC_BIND, OpenMP pins the thread that loads it to one core, so
 * the caller's own affinity does not tell. */
int32_t ok_count_cores(void);

#endif
