/* A CUDA driver with two devices whose memory is the host's. It logs what it is asked, and can be made to fail.
 * A "kernel" is a host function, named by the first member of its parameters. */
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/cuda_api.h"

#pragma GCC visibility push(default)

#define INVALID_VALUE 1
#define INVALID_CONTEXT 201
#define MOST_FILLED_BYTES (1 << 20) /* so that a large block costs no memory until it is used */
#define NEEDS_CONTEXT if (!depth) return INVALID_CONTEXT
#define IS_UNSAFE \
    if (mock_capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

char mock_log[1 << 16];
size_t mock_room = SIZE_MAX; /* bytes that can still be allocated */
int mock_module_error, mock_wait_error, mock_pushes;
intptr_t mock_capturing; /* the stream that is being captured, or 0 */

static _Thread_local intptr_t contexts[8]; /* a context is its device's ordinal, plus 1 */
static _Thread_local int depth, capture_mode;
static struct { char *start; size_t bytes; int device; } blocks[4096];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int mock_context_depth(void) { return depth; }
static int current(void) { return (int)contexts[depth - 1] - 1; }

static CUresult note(const char *event, long value)
{
    pthread_mutex_lock(&lock);
    size_t used = strlen(mock_log);
    snprintf(mock_log + used, sizeof mock_log - used, "%s %d %ld\n", event, current(), value);
    pthread_mutex_unlock(&lock);
    return 0;
}

static int block_of(CUdeviceptr address, size_t bytes)
{
    for (int n = 0; n < 4096; n++) {
        CUdeviceptr start = (CUdeviceptr)blocks[n].start;
        if (start && start <= address && address + bytes <= start + blocks[n].bytes) return n;
    }
    return -1;
}

static int is_here(CUdeviceptr address, size_t bytes)
{
    int block = block_of(address, bytes);
    return block >= 0 && blocks[block].device == current();
}

/* As a framework would, without a context and without a line in the log. */
void *mock_allocate(size_t bytes, int device)
{
    pthread_mutex_lock(&lock);
    int n = 0;
    while (blocks[n].start) n++;
    char *start = blocks[n].start = aligned_alloc(256, (bytes + 256) / 256 * 256);
    memset(start, 0x5a, bytes < MOST_FILLED_BYTES ? bytes : MOST_FILLED_BYTES);
    blocks[n].bytes = bytes;
    blocks[n].device = device;
    pthread_mutex_unlock(&lock);
    return start;
}

CUresult cuInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { *text = "mock error"; return !error; }
CUresult cuDeviceGetCount(int *count) { *count = 2; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return 0; }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return !snprintf(name, room, "Mock %d", device); }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) { *bytes = (size_t)1 << (30 + device); return 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { *context = (CUcontext)(depth ? contexts[depth - 1] : 0); return 0; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { contexts[depth++] = (intptr_t)context; return !++mock_pushes; }
CUresult cuCtxPopCurrent_v2(CUcontext *context) { *context = (CUcontext)contexts[--depth]; return 0; }

CUresult cuStreamSynchronize(CUstream stream)
{
    NEEDS_CONTEXT;
    IS_UNSAFE;
    if (stream && (intptr_t)stream == mock_capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return mock_wait_error ? mock_wait_error : note("wait", (long)stream);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    NEEDS_CONTEXT;
    *status = stream && (intptr_t)stream == mock_capturing;
    return 0;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? 7
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 5 * device
                                                                         : 1024;
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = (CUcontext)(intptr_t)(device + 1);
    return 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || block_of(address, 1) < 0) return INVALID_VALUE;
    *(int *)value = blocks[block_of(address, 1)].device;
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes)
{
    NEEDS_CONTEXT;
    if (!bytes) return INVALID_VALUE;
    IS_UNSAFE;
    if (bytes > mock_room) return CUDA_ERROR_OUT_OF_MEMORY;
    __atomic_sub_fetch(&mock_room, bytes, __ATOMIC_RELAXED);
    *address = (CUdeviceptr)mock_allocate(bytes, current());
    return note("allocate", (long)bytes);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    NEEDS_CONTEXT;
    int block = block_of(address, 1);
    size_t bytes = blocks[block].bytes;
    if (mock_room < SIZE_MAX - bytes) mock_room += bytes;
    blocks[block].start = NULL;
    free((void *)address);
    return note("free", (long)bytes);
}

static CUresult move(const char *event, CUdeviceptr on_device, void *to, const void *from, size_t bytes,
                     CUstream stream)
{
    NEEDS_CONTEXT;
    if (!is_here(on_device, bytes)) return INVALID_VALUE;
    memcpy(to, from, bytes);
    return note(event, (long)stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    return move("upload", to, (void *)to, from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return move("download", from, to, (void *)from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return is_here(from, bytes) ? move("copy", to, (void *)to, (void *)from, bytes, stream) : INVALID_VALUE;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    NEEDS_CONTEXT;
    if (!is_here(to, count)) return INVALID_VALUE;
    memset((void *)to, value, count);
    return note("fill", (long)stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    return count == 1 && to % 4 == 0 ? move("fill", to, (void *)to, &value, 4, stream) : INVALID_VALUE;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    NEEDS_CONTEXT;
    IS_UNSAFE;
    *module = (CUmodule)contexts[depth - 1];
    return mock_module_error ? mock_module_error : note("load", image != NULL);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    *function = (CUfunction)module;
    return name ? 0 : INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    return function && attribute && value ? 0 : INVALID_VALUE;
}

typedef struct {
    void (*function)(void *parameters);
    int address_count;
} parameters_head;

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void **arguments, void **extra)
{
    NEEDS_CONTEXT;
    if ((intptr_t)function != contexts[depth - 1]) return INVALID_CONTEXT;
    if (!(x && y && z && threads_x && threads_y && threads_z) || shared || extra) return INVALID_VALUE;
    parameters_head *head = arguments[0];
    for (int n = 0; n < head->address_count; n++) {
        CUdeviceptr address = *(CUdeviceptr *)arguments[1 + 2 * n];
        if ((address && !is_here(address, 1)) || *(int64_t *)arguments[2 + 2 * n]) return INVALID_VALUE;
    }
    head->function(head);
    return note("launch", (long)stream);
}
