/* OpenCL, through the ICD loader: its devices, copies and launches. */
#include "devices/opencl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __APPLE__
#define LOADER_LIBRARY "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#else
#define LOADER_LIBRARY "libOpenCL.so.1"
#endif
#define MOST_PLATFORMS 16
#define USUAL_ARGUMENT_BYTES 1024 /* a function with no more has one form; see gpu/arguments.j2 */
#define NO_EVENTS 0, NULL, NULL

/* A kernel holds its arguments, so `lock` covers setting them and queueing the launch. */
typedef struct {
    cl_program program;
    pthread_mutex_t lock;
    cl_kernel kernels[];
} opencl_module;

ok_opencl_functions ok_cl;
static ok_opencl_device states[OK_MAX_DEVICES];
static pthread_mutex_t build_lock = PTHREAD_MUTEX_INITIALIZER;

ok_status ok_opencl_check(cl_int code, const char *action, ok_error *error)
{
    switch (code) {
    case 0: return OK_SUCCESS;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
        return ok_report(error, OK_MEMORY_ERROR, "OpenCL has not enough memory to %s (error %d)", action, code);
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
        return ok_report(error, OK_RUNTIME_ERROR, "OpenCL could not %s: its blocks are too large", action);
    default: return ok_report(error, OK_RUNTIME_ERROR, "OpenCL could not %s (error %d)", action, code);
    }
}

/* ---- Devices ---- */

static ok_status load_library(ok_error *error)
{
    /* A debugger such as Oclgrind puts its own implementation into the process. */
    void *library = dlopen(NULL, RTLD_NOW);
    if (!library || !dlsym(library, "clGetPlatformIDs"))
        library = dlopen(LOADER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ok_report(error, OK_RUNTIME_ERROR,
                         "OpenCL has no loader here: install one, such as Debian's ocl-icd-libopencl1 (%s)",
                         dlerror());
#define LOAD(result, name, ...)                                        \
    if (!(ok_cl.name = (result(*)(__VA_ARGS__))dlsym(library, #name))) \
        return ok_report(error, OK_RUNTIME_ERROR, "OpenCL's loader is too old: it lacks %s", #name);
    OK_OPENCL_FUNCTIONS(LOAD)
    return OK_SUCCESS;
}

/* 0 if the device does not answer. */
#define NUMBER(type, handle, fact)                                       \
    ({                                                                   \
        type value = 0;                                                  \
        ok_cl.clGetDeviceInfo(handle, fact, sizeof value, &value, NULL); \
        value;                                                           \
    })

enum { GPUS, ACCELERATORS, CPUS, TIERS };

static int tier_of(cl_device_id handle)
{
    cl_ulong type = NUMBER(cl_ulong, handle, CL_DEVICE_TYPE);
    return type & CL_DEVICE_TYPE_GPU ? GPUS : type & CL_DEVICE_TYPE_CPU ? CPUS : ACCELERATORS;
}

static void list_devices(cl_platform_id platform, int tier, int32_t *count)
{
    cl_device_id handles[OK_MAX_DEVICES];
    cl_uint found = 0;
    if (ok_cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, OK_MAX_DEVICES, handles, &found)) return;
    for (cl_uint position = 0; position < found && position < OK_MAX_DEVICES; position++)
        if (*count < OK_MAX_DEVICES && tier_of(handles[position]) == tier)
            states[(*count)++] = (ok_opencl_device){.platform = platform, .handle = handles[position]};
}

static ok_status start(int32_t *count, ok_error *error)
{
    ok_status status = load_library(error);
    if (status) return status;
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint found = 0;
    if (ok_cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &found)) found = 0;
    for (int tier = 0; tier < TIERS; tier++)
        for (cl_uint position = 0; position < found && position < MOST_PLATFORMS; position++)
            list_devices(platforms[position], tier, count);
    if (*count) return OK_SUCCESS;
    return ok_report(error, OK_RUNTIME_ERROR,
                     "OpenCL finds no device: install your GPU's driver, "
                     "or Debian's pocl-opencl-icd to run on the CPU");
}

/* The caller frees it. NULL only if the host is out of memory. */
static char *text_of(cl_device_id handle, cl_uint fact)
{
    size_t bytes = 0;
    ok_cl.clGetDeviceInfo(handle, fact, 0, NULL, &bytes);
    char *text = calloc(bytes + 1, 1);
    if (text) ok_cl.clGetDeviceInfo(handle, fact, bytes, text, NULL);
    return text;
}

static void describe(ok_device *device, ok_opencl_device *state)
{
    char *name = text_of(state->handle, CL_DEVICE_NAME);
    char *extensions = text_of(state->handle, CL_DEVICE_EXTENSIONS);
    strncpy(device->name, name ? name : "", sizeof device->name - 1);
    device->has_float64 = extensions && strstr(extensions, "cl_khr_fp64");
    device->has_atomics64 = extensions && strstr(extensions, "cl_khr_int64_base_atomics");
    free(extensions);
    free(name);

    device->processors = (int32_t)NUMBER(cl_uint, state->handle, CL_DEVICE_MAX_COMPUTE_UNITS);
    device->most_threads = (int32_t)NUMBER(size_t, state->handle, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    device->shared_bytes = NUMBER(cl_ulong, state->handle, CL_DEVICE_LOCAL_MEM_SIZE);
    device->memory_bytes = NUMBER(cl_ulong, state->handle, CL_DEVICE_GLOBAL_MEM_SIZE);
    state->most_buffer_bytes = NUMBER(cl_ulong, state->handle, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    state->most_argument_bytes = NUMBER(size_t, state->handle, CL_DEVICE_MAX_PARAMETER_SIZE);

    /* Without -w, some drivers count their warnings on the program's stderr. */
    cl_ulong floats = NUMBER(cl_ulong, state->handle, CL_DEVICE_SINGLE_FP_CONFIG);
    bool can_round = floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    snprintf(state->build_options, sizeof state->build_options, "-w -DOK_MOST_ARGUMENT_BYTES=%zu%s",
             state->most_argument_bytes, can_round ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

static ok_status open_device(ok_device *device, ok_error *error)
{
    ok_opencl_device *state = device->state = &states[device->ordinal];
    describe(device, state);
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)state->platform, 0};
    cl_int code;
    state->context = ok_cl.clCreateContext(properties, 1, &state->handle, NULL, NULL, &code);
    if (state->context) {
        state->queue = ok_cl.clCreateCommandQueue(state->context, state->handle, 0, &code);
        if (!state->queue) ok_cl.clReleaseContext(state->context);
    }
    return ok_opencl_check(code, "open the device", error);
}

/* ---- Copies ---- */

static cl_command_queue queue_of(const ok_device *device, void *stream)
{
    (void)stream;
    return ((const ok_opencl_device *)device->state)->queue;
}

static ok_status upload(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                        ok_error *error)
{
    int64_t offset;
    cl_mem buffer = ok_opencl_buffer(device, to, &offset);
    cl_command_queue queue = queue_of(device, stream);
    cl_int code = ok_cl.clEnqueueWriteBuffer(queue, buffer, CL_TRUE, (size_t)offset, bytes, from, NO_EVENTS);
    return ok_opencl_check(code, "upload", error);
}

static ok_status download(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                          ok_error *error)
{
    int64_t offset;
    cl_mem buffer = ok_opencl_buffer(device, from, &offset);
    cl_command_queue queue = queue_of(device, stream);
    cl_int code = ok_cl.clEnqueueReadBuffer(queue, buffer, CL_TRUE, (size_t)offset, bytes, to, NO_EVENTS);
    return ok_opencl_check(code, "download", error);
}

static ok_status copy(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                      ok_error *error)
{
    int64_t target_offset, source_offset;
    cl_mem target = ok_opencl_buffer(device, to, &target_offset);
    cl_mem source = ok_opencl_buffer(device, from, &source_offset);
    cl_int code = ok_cl.clEnqueueCopyBuffer(queue_of(device, stream), source, target, (size_t)source_offset,
                                            (size_t)target_offset, bytes, NO_EVENTS);
    return ok_opencl_check(code, "copy", error);
}

static ok_status clear(ok_device *device, void *address, size_t bytes, void *stream, ok_error *error)
{
    int64_t offset;
    cl_mem buffer = ok_opencl_buffer(device, address, &offset);
    const uint32_t zero = 0;
    size_t unit = ((size_t)offset | bytes) % sizeof zero ? 1 : sizeof zero;
    cl_command_queue queue = queue_of(device, stream);
    cl_int code = ok_cl.clEnqueueFillBuffer(queue, buffer, &zero, unit, (size_t)offset, bytes, NO_EVENTS);
    return ok_opencl_check(code, "clear memory", error);
}

static ok_status wait_for(ok_device *device, void *stream, ok_error *error)
{
    return ok_opencl_check(ok_cl.clFinish(queue_of(device, stream)), "finish its work", error);
}

/* ---- Launches ---- */

static ok_status load_module(ok_device *device, ok_module *module, ok_error *error)
{
    opencl_module *loaded = calloc(1, sizeof *loaded + (size_t)module->function_count * sizeof(cl_kernel));
    if (!loaded) return ok_opencl_check(CL_OUT_OF_HOST_MEMORY, "load a program", error);
    ok_status status = ok_opencl_build(device, module, &loaded->program, error);
    if (status) {
        free(loaded);
        return status;
    }
    pthread_mutex_init(&loaded->lock, NULL);
    __atomic_store_n(&module->loaded[device->ordinal], loaded, __ATOMIC_RELEASE);
    return OK_SUCCESS;
}

static ok_status ensure_loaded(ok_device *device, ok_module *module, ok_error *error)
{
    if (__atomic_load_n(&module->loaded[device->ordinal], __ATOMIC_ACQUIRE)) return OK_SUCCESS;
    pthread_mutex_lock(&build_lock);
    ok_status status = module->loaded[device->ordinal] ? OK_SUCCESS : load_module(device, module, error);
    pthread_mutex_unlock(&build_lock);
    return status;
}

static cl_int set_arguments(const ok_device *device, cl_kernel kernel, const ok_launch *launch)
{
    cl_uint next = 0;
    cl_int code = ok_cl.clSetKernelArg(kernel, next++, launch->parameter_bytes, launch->parameters);
    for (int32_t position = 0; !code && position < launch->address_count; position++) {
        int64_t offset;
        cl_mem buffer = ok_opencl_buffer(device, launch->addresses[position], &offset);
        code = ok_cl.clSetKernelArg(kernel, next++, sizeof buffer, &buffer);
        if (!code) code = ok_cl.clSetKernelArg(kernel, next++, sizeof offset, &offset);
    }
    return code;
}

/* The parameters and the offsets go into a new buffer. The caller releases it, once the launch is queued. */
static cl_int spill_arguments(const ok_device *device, cl_kernel kernel, const ok_launch *launch, cl_mem *spilled)
{
    const ok_opencl_device *state = device->state;
    int64_t words[launch->parameter_bytes / sizeof(int64_t) + (size_t)launch->address_count];
    memcpy(words, launch->parameters, launch->parameter_bytes);
    int64_t *offsets = words + launch->parameter_bytes / sizeof *words;
    cl_int code = 0;
    for (int32_t position = 0; !code && position < launch->address_count; position++) {
        cl_mem buffer = ok_opencl_buffer(device, launch->addresses[position], &offsets[position]);
        code = ok_cl.clSetKernelArg(kernel, 1 + (cl_uint)position, sizeof buffer, &buffer);
    }
    if (code) return code;
    *spilled = ok_cl.clCreateBuffer(state->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, sizeof words, words, &code);
    return code ? code : ok_cl.clSetKernelArg(kernel, 0, sizeof *spilled, spilled);
}

/* A kernel would crash on such an address, and some drivers take the process with them. */
static bool has_stray_address(const ok_device *device, const ok_launch *launch)
{
    int64_t offset;
    for (int32_t position = 0; position < launch->address_count; position++)
        if (launch->addresses[position] && !ok_opencl_buffer(device, launch->addresses[position], &offset))
            return true;
    return false;
}

static ok_status launch_function(ok_device *device, ok_module *module, const ok_launch *launch, void *stream,
                                 ok_error *error)
{
    const char *name = module->functions[launch->function];
    if (has_stray_address(device, launch))
        return ok_report(error, OK_RUNTIME_ERROR, "OpenCL device %d lacks some memory that %s was given",
                         device->ordinal, name);
    const size_t most = ((const ok_opencl_device *)device->state)->most_argument_bytes;
    size_t bytes = launch->parameter_bytes + 16 * (size_t)launch->address_count;
    const bool spills = bytes > most && bytes > USUAL_ARGUMENT_BYTES;
    if (spills) bytes = 8 * (1 + (size_t)launch->address_count);
    if (bytes > most)
        return ok_report(error, OK_RUNTIME_ERROR, "OpenCL device %d takes %zu bytes of kernel arguments, but %s has %zu",
                         device->ordinal, most, name, bytes);
    ok_status status = ensure_loaded(device, module, error);
    if (status) return status;

    size_t local[3], global[3];
    for (int axis = 0; axis < 3; axis++) {
        local[axis] = (size_t)launch->threads[axis];
        global[axis] = local[axis] * (size_t)launch->blocks[axis];
    }
    opencl_module *loaded = module->loaded[device->ordinal];
    cl_kernel *kernel = &loaded->kernels[launch->function];
    cl_command_queue queue = queue_of(device, stream);
    cl_int code = 0;
    cl_mem spilled = NULL;
    pthread_mutex_lock(&loaded->lock);
    if (!*kernel) *kernel = ok_cl.clCreateKernel(loaded->program, name, &code);
    if (!code) code = spills ? spill_arguments(device, *kernel, launch, &spilled) : set_arguments(device, *kernel, launch);
    if (!code) code = ok_cl.clEnqueueNDRangeKernel(queue, *kernel, 3, NULL, global, local, NO_EVENTS);
    pthread_mutex_unlock(&loaded->lock);
    if (spilled) ok_cl.clReleaseMemObject(spilled); /* it lasts until the queue is done with it */
    return ok_opencl_check(code ? code : ok_cl.clFlush(queue), "launch a kernel", error);
}

const struct ok_driver ok_opencl_driver = {
    .name = "OpenCL",
    .start = start,
    .open = open_device,
    .allocate = ok_opencl_allocate,
    .free = ok_opencl_free,
    .upload = upload,
    .download = download,
    .copy = copy,
    .clear = clear,
    .wait = wait_for,
    .launch = launch_function,
};
