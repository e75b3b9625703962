/* CUDA, through the driver API. Work runs in each device's primary context, which torch and CuPy use too. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "devices/cuda_api.h"
#include "devices/driver.h"

#define DRIVER_LIBRARY "libcuda.so.1"
#define MOST_BYTES_SET 8 /* an upload up to this size is made of fills, which need no wait */

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    OK_CUDA_FUNCTIONS(DECLARE)
    OK_CUDA_OPTIONAL_FUNCTIONS(DECLARE)
} cuda;

typedef struct {
    CUcontext context;
    int major, minor;
} cuda_device;

typedef struct {
    CUfunction handle;
    int32_t shared_bytes; /* the most dynamic shared memory that it has been allowed */
} cuda_function;

typedef struct {
    CUmodule handle;
    cuda_function functions[];
} cuda_module;

static cuda_device states[OK_MAX_DEVICES];
static pthread_mutex_t module_lock = PTHREAD_MUTEX_INITIALIZER;

static ok_status check(CUresult result, const char *action, ok_error *error)
{
    if (!result) return OK_SUCCESS;
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return ok_report(error, OK_RUNTIME_ERROR,
                         "CUDA could not %s while a graph is being captured: pass only arrays of the device, "
                         "and bind the call with check=\"deferred\" if it tests values",
                         action);
    const char *text = NULL;
    cuda.cuGetErrorString(result, &text);
    return ok_report(error, result == CUDA_ERROR_OUT_OF_MEMORY ? OK_MEMORY_ERROR : OK_RUNTIME_ERROR,
                     "CUDA could not %s: %s (error %d)", action, text ? text : "unknown error", result);
}

static CUdeviceptr pointer(const void *address)
{
    return (CUdeviceptr)(uintptr_t)address;
}

/* ---- Devices ---- */

static ok_status load_library(ok_error *error)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ok_report(error, OK_RUNTIME_ERROR, "CUDA has no driver here: install NVIDIA's (%s)", dlerror());
#define LOAD(result, name, ...) cuda.name = (result(*)(__VA_ARGS__))dlsym(library, #name);
#define REQUIRE(result, name, ...) \
    if (!cuda.name) return ok_report(error, OK_RUNTIME_ERROR, "CUDA's driver is too old: it lacks %s", #name);
    OK_CUDA_FUNCTIONS(LOAD)
    OK_CUDA_OPTIONAL_FUNCTIONS(LOAD)
    OK_CUDA_FUNCTIONS(REQUIRE)
    return OK_SUCCESS;
}

static ok_status start(int32_t *count, ok_error *error)
{
    ok_status status = load_library(error);
    if (status) return status;
    CUresult result = cuda.cuInit(0);
    if (!result) result = cuda.cuDeviceGetCount(count);
    if (result == CUDA_ERROR_NO_DEVICE || (!result && *count == 0))
        return ok_report(error, OK_RUNTIME_ERROR, "CUDA's driver finds no device: see CUDA_VISIBLE_DEVICES");
    bool may_be_forked = result == CUDA_ERROR_NOT_INITIALIZED;
    return check(result, may_be_forked ? "start, as happens after a fork" : "start", error);
}

static ok_status open_device(ok_device *device, ok_error *error)
{
    cuda_device *state = device->state = &states[device->ordinal];
    int shared_bytes = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } wanted[] = {
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->processors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &device->most_threads},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &shared_bytes},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &state->major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &state->minor},
    };
    CUdevice handle;
    CUresult result = cuda.cuDeviceGet(&handle, device->ordinal);
    for (size_t position = 0; !result && position < sizeof wanted / sizeof *wanted; position++)
        result = cuda.cuDeviceGetAttribute(wanted[position].value, wanted[position].attribute, handle);
    if (!result) result = cuda.cuDeviceGetName(device->name, sizeof device->name - 1, handle);
    if (!result) result = cuda.cuDeviceTotalMem_v2(&device->memory_bytes, handle);
    if (!result) result = cuda.cuDevicePrimaryCtxRetain(&state->context, handle);
    device->shared_bytes = (size_t)shared_bytes;
    device->has_float64 = device->has_atomics64 = true;
    return check(result, "open the device", error);
}

static ok_status locate(const void *address, int32_t *ordinal, ok_error *error)
{
    CUresult result =
        cuda.cuPointerGetAttribute(ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer(address));
    return check(result, "find the device that holds an array", error);
}

/* A bit for each level of `enter`, set if it changed the context. A framework has usually made it current. */
static _Thread_local uint64_t pushes;

static ok_status enter(ok_device *device, ok_error *error)
{
    const cuda_device *state = device->state;
    CUcontext current = NULL;
    CUresult result = cuda.cuCtxGetCurrent(&current);
    bool is_other = current != state->context;
    if (!result && is_other) result = cuda.cuCtxPushCurrent_v2(state->context);
    if (!result) pushes = pushes << 1 | is_other;
    return check(result, "make the device current", error);
}

static void leave(ok_device *device)
{
    (void)device;
    CUcontext ours;
    if (pushes & 1) cuda.cuCtxPopCurrent_v2(&ours);
    pushes >>= 1;
}

/* ---- Captures ---- */

static void swap_capture_mode(CUstreamCaptureMode *mode)
{
    if (cuda.cuThreadExchangeStreamCaptureMode) cuda.cuThreadExchangeStreamCaptureMode(mode);
}

/* For a call that no replay needs to repeat. It would otherwise spoil a capture on any stream of any thread. */
#define BESIDE_CAPTURES(call)                                      \
    __extension__({                                                \
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; \
        swap_capture_mode(&mode);                                  \
        CUresult own_result = (call);                              \
        swap_capture_mode(&mode);                                  \
        own_result;                                                \
    })

static ok_status is_capturing(void *stream, bool *answer, ok_error *error)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cuda.cuStreamIsCapturing(stream, &status);
    *answer = status != CU_STREAM_CAPTURE_STATUS_NONE;
    return check(result, "ask whether a graph is being captured", error);
}

/* Before a copy that waits, or a graph would record an address on the host that does not outlive the call. */
static CUresult refuse_capture(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = stream ? cuda.cuStreamIsCapturing(stream, &status) : 0;
    return status != CU_STREAM_CAPTURE_STATUS_NONE ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : result;
}

static CUresult synchronize(CUstream stream)
{
    return BESIDE_CAPTURES(cuda.cuStreamSynchronize(stream));
}

/* ---- Memory ---- */

static ok_status allocate(ok_device *device, size_t bytes, void **address, ok_error *error)
{
    if (bytes > device->memory_bytes) return check(CUDA_ERROR_OUT_OF_MEMORY, "allocate", error);
    CUdeviceptr allocated = 0;
    /* A graph keeps what its calls use, so the next call of the same capture needs a block of its own. */
    CUresult result = BESIDE_CAPTURES(cuda.cuMemAlloc_v2(&allocated, bytes));
    *address = (void *)(uintptr_t)allocated;
    return check(result, "allocate", error);
}

static void free_memory(ok_device *device, void *address)
{
    (void)device;
    cuda.cuMemFree_v2(pointer(address));
}

static CUresult set_bytes(CUdeviceptr to, const unsigned char *from, size_t bytes, CUstream stream)
{
    CUresult result = 0;
    unsigned word;
    size_t step = (to | bytes) % sizeof word ? 1 : sizeof word;
    for (size_t done = 0; !result && done < bytes; done += step) {
        if (step == 1) {
            result = cuda.cuMemsetD8Async(to + done, from[done], 1, stream);
        } else {
            memcpy(&word, from + done, sizeof word);
            result = cuda.cuMemsetD32Async(to + done, word, 1, stream);
        }
    }
    return result;
}

static ok_status upload(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                        ok_error *error)
{
    (void)device;
    if (bytes <= MOST_BYTES_SET) return check(set_bytes(pointer(to), from, bytes, stream), "upload", error);
    CUresult result = refuse_capture(stream);
    if (!result) result = BESIDE_CAPTURES(cuda.cuMemcpyHtoDAsync_v2(pointer(to), from, bytes, stream));
    return check(result ? result : synchronize(stream), "upload", error);
}

static ok_status download(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                          ok_error *error)
{
    (void)device;
    CUresult result = refuse_capture(stream);
    if (!result) result = BESIDE_CAPTURES(cuda.cuMemcpyDtoHAsync_v2(to, pointer(from), bytes, stream));
    return check(result ? result : synchronize(stream), "download", error);
}

static ok_status copy(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                      ok_error *error)
{
    (void)device;
    return check(cuda.cuMemcpyDtoDAsync_v2(pointer(to), pointer(from), bytes, stream), "copy", error);
}

static ok_status clear(ok_device *device, void *address, size_t bytes, void *stream, ok_error *error)
{
    (void)device;
    return check(cuda.cuMemsetD8Async(pointer(address), 0, bytes, stream), "clear memory", error);
}

static ok_status wait_for(ok_device *device, void *stream, ok_error *error)
{
    (void)device;
    return check(synchronize(stream), "finish its work", error);
}

/* ---- Launches ---- */

/* A driver that loads lazily may find fault with a module only when one of its functions is asked for. */
static ok_status check_loading(CUresult result, const ok_device *device, const ok_module *module,
                               ok_error *error)
{
    const cuda_device *state = device->state;
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        return ok_report(error, OK_RUNTIME_ERROR,
                         "CUDA device %d (%s) is sm_%d%d, and %s has no code that its driver can run: "
                         "build the package again for that architecture",
                         device->ordinal, device->name, state->major, state->minor, module->name);
    if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return ok_report(error, OK_RUNTIME_ERROR,
                         "CUDA's driver cannot read the code of %s (error %d): update the driver, or build "
                         "for sm_%d%d with an nvcc no newer than the CUDA version that nvidia-smi shows",
                         module->name, result, state->major, state->minor);
    return check(result, "load the kernels", error);
}

static ok_status load_module(ok_device *device, ok_module *module, ok_error *error)
{
    cuda_module *loaded = calloc(1, sizeof *loaded + (size_t)module->function_count * sizeof(cuda_function));
    CUresult result = loaded ? BESIDE_CAPTURES(cuda.cuModuleLoadData(&loaded->handle, module->image))
                             : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) free(loaded);
    else __atomic_store_n(&module->loaded[device->ordinal], loaded, __ATOMIC_RELEASE);
    return check_loading(result, device, module, error);
}

/* A block gets over 48 KB, static and dynamic together, only if its function has asked for them. */
static ok_status allow_shared(const ok_device *device, const ok_module *module, cuda_function *function,
                              int32_t bytes, ok_error *error)
{
    if (bytes <= function->shared_bytes) return OK_SUCCESS;
    if ((size_t)bytes > device->shared_bytes)
        return ok_report(error, OK_RUNTIME_ERROR, "%s needs %d bytes of shared memory; CUDA device %d (%s) has %zu",
                         module->name, bytes, device->ordinal, device->name, device->shared_bytes);
    CUresult result =
        cuda.cuFuncSetAttribute(function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
    if (!result) __atomic_store_n(&function->shared_bytes, bytes, __ATOMIC_RELEASE);
    return check(result, "give a kernel its shared memory", error);
}

static ok_status find_function(ok_device *device, ok_module *module, const ok_launch *launch, CUfunction *handle,
                               ok_error *error)
{
    cuda_module *loaded = __atomic_load_n(&module->loaded[device->ordinal], __ATOMIC_ACQUIRE);
    cuda_function *function = loaded ? &loaded->functions[launch->function] : NULL;
    *handle = function ? __atomic_load_n(&function->handle, __ATOMIC_ACQUIRE) : NULL;
    if (*handle && launch->shared_bytes <= __atomic_load_n(&function->shared_bytes, __ATOMIC_ACQUIRE))
        return OK_SUCCESS;

    pthread_mutex_lock(&module_lock);
    ok_status status = module->loaded[device->ordinal] ? OK_SUCCESS : load_module(device, module, error);
    if (!status) {
        loaded = module->loaded[device->ordinal];
        function = &loaded->functions[launch->function];
        const char *name = module->functions[launch->function];
        CUresult result = BESIDE_CAPTURES(cuda.cuModuleGetFunction(handle, loaded->handle, name));
        status = check_loading(result, device, module, error);
    }
    if (!status) {
        __atomic_store_n(&function->handle, *handle, __ATOMIC_RELEASE);
        status = allow_shared(device, module, function, launch->shared_bytes, error);
    }
    pthread_mutex_unlock(&module_lock);
    return status;
}

static ok_status launch_function(ok_device *device, ok_module *module, const ok_launch *launch, void *stream,
                                 ok_error *error)
{
    const int64_t *blocks = launch->blocks;
    const int32_t *threads = launch->threads;
    if (blocks[0] > INT32_MAX || blocks[1] > UINT16_MAX || blocks[2] > UINT16_MAX)
        return ok_report(error, OK_RUNTIME_ERROR, "CUDA cannot launch %lld x %lld x %lld blocks of %s",
                         (long long)blocks[0], (long long)blocks[1], (long long)blocks[2], module->name);
    CUfunction function;
    ok_status status = find_function(device, module, launch, &function, error);
    if (status) return status;

    int64_t no_offset = 0;
    void *arguments[1 + 2 * launch->address_count];
    arguments[0] = (void *)launch->parameters;
    for (int32_t position = 0; position < launch->address_count; position++) {
        arguments[1 + 2 * position] = (void *)&launch->addresses[position];
        arguments[2 + 2 * position] = &no_offset;
    }
    CUresult result =
        cuda.cuLaunchKernel(function, (unsigned)blocks[0], (unsigned)blocks[1], (unsigned)blocks[2],
                            (unsigned)threads[0], (unsigned)threads[1], (unsigned)threads[2],
                            (unsigned)launch->shared_bytes, stream, arguments, NULL);
    return check(result, "launch a kernel", error);
}

const struct ok_driver ok_cuda_driver = {
    .name = "CUDA",
    .start = start,
    .open = open_device,
    .locate = locate,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .copy = copy,
    .clear = clear,
    .wait = wait_for,
    .is_capturing = is_capturing,
    .launch = launch_function,
};
