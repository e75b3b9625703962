/* OpenCL's buffers are handles, and kernels want addresses. So each buffer gets a window of a made-up address
 * space. It starts in the middle, which lets an address stray to either side of it. */
#include <pthread.h>
#include <stdlib.h>

#include "devices/opencl.h"

#define WINDOW_BITS 42
#define MIDDLE (INT64_C(1) << (WINDOW_BITS - 1))
#define MOST_WINDOWS ((size_t)1 << (62 - WINDOW_BITS))

typedef struct {
    cl_mem buffer; /* NULL if the window is vacant */
    const ok_device *device;
} window;

/* Window 0 stays vacant: it holds NULL. */
static window *windows;
static size_t window_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t window_of(const void *address)
{
    return (uintptr_t)address >> WINDOW_BITS;
}

/* 0 if there is none. */
static size_t vacant_window(void)
{
    size_t position = 1;
    while (position < window_count && windows[position].buffer) position++;
    if (position < window_count) return position;

    size_t count = window_count ? 2 * window_count : 64;
    window *grown = count <= MOST_WINDOWS ? realloc(windows, count * sizeof *grown) : NULL;
    if (!grown) return 0;
    for (windows = grown; window_count < count; window_count++) windows[window_count] = (window){0};
    return position;
}

ok_status ok_opencl_allocate(ok_device *device, size_t bytes, void **address, ok_error *error)
{
    const ok_opencl_device *state = device->state;
    cl_int code = CL_INVALID_BUFFER_SIZE;
    cl_mem buffer = NULL;
    if (bytes <= state->most_buffer_bytes && bytes < (size_t)MIDDLE)
        buffer = ok_cl.clCreateBuffer(state->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    if (code == CL_OUT_OF_RESOURCES) code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (!buffer) return ok_opencl_check(code, "allocate", error);

    pthread_mutex_lock(&lock);
    size_t position = vacant_window();
    if (position) windows[position] = (window){buffer, device};
    pthread_mutex_unlock(&lock);
    if (!position) {
        ok_cl.clReleaseMemObject(buffer);
        return ok_opencl_check(CL_OUT_OF_HOST_MEMORY, "allocate", error);
    }
    *address = (void *)((position << WINDOW_BITS) + MIDDLE);
    return OK_SUCCESS;
}

void ok_opencl_free(ok_device *device, void *address)
{
    (void)device;
    pthread_mutex_lock(&lock);
    cl_mem buffer = windows[window_of(address)].buffer;
    windows[window_of(address)] = (window){0};
    pthread_mutex_unlock(&lock);
    ok_cl.clReleaseMemObject(buffer); /* it lasts until the queue is done with it */
}

cl_mem ok_opencl_buffer(const ok_device *device, const void *address, int64_t *offset)
{
    size_t position = window_of(address);
    pthread_mutex_lock(&lock);
    bool is_known = position < window_count && windows[position].device == device;
    cl_mem buffer = is_known ? windows[position].buffer : NULL;
    pthread_mutex_unlock(&lock);
    *offset = buffer ? (int64_t)((uintptr_t)address - (position << WINDOW_BITS)) - MIDDLE : 0;
    return buffer;
}
