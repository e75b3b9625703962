#include "gpu/cublas.h"

#include <dlfcn.h>
#include <pthread.h>

#include "gpu/cublas_api.h"

/* Below this many terms, the call costs more than cuBLAS saves. */
#define LEAST_TERMS 0x1p22

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    OK_CUBLAS_FUNCTIONS(DECLARE)
    bool is_present;
} cublas;

/* Streams that shared a handle would share its workspace, and then get results that differ from run to run. */
#define MOST_HANDLES 64

typedef struct {
    cublasHandle_t handle;
    uintptr_t queue;
    uint64_t last_use; /* 0 while it is vacant */
} stream_handle;

static stream_handle handles[OK_MAX_DEVICES][MOST_HANDLES];
static pthread_mutex_t handle_lock = PTHREAD_MUTEX_INITIALIZER;

static void load_cublas(void) {
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so.11", "libcublas.so"};
    void *library = NULL;
    /* A framework's own copy comes first. */
    for (int n = 0; n < OK_COUNT(names) && !library; n++) library = dlopen(names[n], RTLD_NOW | RTLD_NOLOAD);
    for (int n = 0; n < OK_COUNT(names) && !library; n++) library = dlopen(names[n], RTLD_NOW);
    if (!library) return;
#define LOAD(result, name, ...) \
    if (!(cublas.name = (result(*)(__VA_ARGS__))dlsym(library, #name))) return;
    OK_CUBLAS_FUNCTIONS(LOAD)
    cublas.is_present = true;
}

/* cuBLAS is column-major, so it sees a row-major matrix as the transpose. `leading` is 0 if it cannot. */
typedef struct {
    int op, leading;
} ok_operand_layout;

static ok_operand_layout layout_of(const ok_matrices *m, i64 rows, i64 columns) {
    const i64 row_stride = rows == 1 ? columns : m->row_stride, column_stride = columns == 1 ? rows : m->column_stride;
    if (m->matrix_stride < 0) return (ok_operand_layout){0, 0};
    if ((m->column_stride == 1 || columns == 1) && row_stride >= columns && row_stride <= INT32_MAX)
        return (ok_operand_layout){CUBLAS_OP_N, (int)row_stride};
    if ((m->row_stride == 1 || rows == 1) && column_stride >= rows && column_stride <= INT32_MAX)
        return (ok_operand_layout){CUBLAS_OP_T, (int)column_stride};
    return (ok_operand_layout){0, 0};
}

static int type_of(ok_dtype dtype) {
    if (dtype == OK_FLOAT16 || dtype == OK_BFLOAT16) return dtype == OK_FLOAT16 ? CUDA_R_16F : CUDA_R_16BF;
    return dtype == OK_FLOAT32 ? CUDA_R_32F : CUDA_R_64F;
}

static bool is_suitable(const ok_product *p) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if ((double)p->count * p->rows * p->columns * p->depth < LEAST_TERMS) return false;
    if ((p->count | p->rows | p->columns | p->depth) > INT32_MAX) return false;
    const ok_operand_layout result = layout_of(&p->result, p->rows, p->columns);
    if (!result.leading || result.op != CUBLAS_OP_N) return false;
    if (!layout_of(&p->left, p->rows, p->depth).leading || !layout_of(&p->right, p->depth, p->columns).leading)
        return false;
    pthread_once(&once, load_cublas);
    return cublas.is_present;
}

/* The result's transpose is the product of the operands' transposes, the other way round. Never with TF32. */
static int call_cublas(cublasHandle_t *handle, void *stream, const ok_product *p) {
    int failure = *handle ? 0 : cublas.cublasCreate_v2(handle);
    if (failure) *handle = NULL;
    if (!failure) failure = cublas.cublasSetMathMode(*handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    if (!failure) failure = cublas.cublasSetStream_v2(*handle, stream);
    if (failure) return failure;

    static const float narrow[] = {0, 1};
    static const double wide[] = {0, 1};
    const bool is_wide = p->left.dtype == OK_FLOAT64;
    const void *zero = is_wide ? (const void *)wide : narrow, *one = is_wide ? (const void *)(wide + 1) : narrow + 1;
    const ok_operand_layout left = layout_of(&p->left, p->rows, p->depth);
    const ok_operand_layout right = layout_of(&p->right, p->depth, p->columns);
    const ok_operand_layout result = layout_of(&p->result, p->rows, p->columns);
    return cublas.cublasGemmStridedBatchedEx(
        *handle, right.op, left.op, (int)p->columns, (int)p->rows, (int)p->depth, one,
        p->right.data, type_of(p->right.dtype), right.leading, p->right.matrix_stride,
        p->left.data, type_of(p->left.dtype), left.leading, p->left.matrix_stride, zero,
        p->result.data, type_of(p->result.dtype), result.leading, p->result.matrix_stride,
        (int)p->count, is_wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

/* The stream's own; else a vacant one, or that which has been idle longest. Making one would spoil a capture, so
 * that borrows the latest: cuBLAS gives a graph a workspace of its own. NULL if there is none to borrow. */
static cublasHandle_t *handle_for(ok_device *device, void *stream) {
    static uint64_t uses;
    const uintptr_t queue = ok_queue_of(device, stream);
    stream_handle *first = handles[device->ordinal], *oldest = first, *latest = first;
    for (stream_handle *each = first; each < first + MOST_HANDLES; each++) {
        if (each->handle && each->queue == queue) {
            each->last_use = ++uses;
            return &each->handle;
        }
        if (each->last_use < oldest->last_use) oldest = each;
        if (each->last_use > latest->last_use) latest = each;
    }
    bool is_capturing;
    ok_error error;
    if (ok_device_is_capturing(device, stream, &is_capturing, &error)) return NULL;
    if (is_capturing) return latest->handle ? &latest->handle : NULL;
    oldest->queue = queue;
    oldest->last_use = ++uses;
    return &oldest->handle;
}

/* Whatever cuBLAS refuses, such as a type that the device is too old for, is left to the kernel's own tiles. */
static bool multiply(ok_job *job, const ok_product *product) {
    ok_device *device = job->call->options.device;
    ok_error error;
    if (!ok_is_running(job) || ok_device_enter(device, &error)) return false;
    pthread_mutex_lock(&handle_lock);
    cublasHandle_t *handle = handle_for(device, job->stream);
    const bool is_done = handle && !call_cublas(handle, job->stream, product);
    pthread_mutex_unlock(&handle_lock);
    ok_device_leave(device);
    return is_done;
}

bool ok_offer_product(ok_job *job, const ok_product *product) {
    return ok_is_running(job) && is_suitable(product) && multiply(job, product);
}

bool ok_offer_sums(ok_job *job, ok_product *product, ok_dtype dtype) {
    product->result = (ok_matrices){NULL, dtype, product->rows * product->columns, product->columns, 1};
    if (!is_suitable(product)) return false;
    const double elements = (double)product->count * product->rows * product->columns;
    product->result.data = ok_workspace(job, elements * (dtype == OK_FLOAT64 ? 8 : 4));
    return multiply(job, product);
}
