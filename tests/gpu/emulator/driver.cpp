// A CUDA driver with one device, whose memory is the host's and whose modules come from nvcc.py.
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/cuda_api.h"
#include "threads.h"

#define DECLARE(result, name, ...) result name(__VA_ARGS__);

constexpr CUresult INVALID_VALUE = 1;
static const CUstream CAPTURED = (CUstream)99;  // its work runs as any does, but nothing may wait for it
constexpr unsigned SHARED_BYTES_UNASKED = 48 << 10;

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
static int most_shared_bytes() { return setting("EMULATED_SHARED_BYTES", emulator::MOST_SHARED_BYTES); }

extern "C" {

OK_CUDA_FUNCTIONS(DECLARE)

CUresult cuInit(unsigned) { return 0; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "emulated error", 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int) { return *device = 0; }
CUresult cuDeviceGetName(char *name, int, CUdevice) { return strcpy(name, "Emulator"), 0; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice) { return *bytes = 1 << 30, 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return *context = (CUcontext)1, 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)1, 0; }
CUresult cuCtxPushCurrent_v2(CUcontext) { return 0; }
CUresult cuCtxPopCurrent_v2(CUcontext *) { return 0; }
CUresult cuPointerGetAttribute(void *ordinal, CUpointer_attribute, CUdeviceptr) { return *(int *)ordinal = 0; }
CUresult cuStreamSynchronize(CUstream stream) { return stream == CAPTURED ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : 0; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { return *status = stream == CAPTURED, 0; }
CUresult cuMemFree_v2(CUdeviceptr address) { return free((void *)address), 0; }

// An H100's, unless the environment says otherwise.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = emulator::MOST_THREADS, 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = most_shared_bytes(), 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = setting("EMULATED_PROCESSORS", 132), 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, 0;
    default: return INVALID_VALUE;
    }
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    return *address = (CUdeviceptr)memset(aligned_alloc(256, (bytes + 255) / 256 * 256), 0x5a, bytes), 0;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream) {
    return memcpy((void *)to, from, bytes), 0;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream) {
    return memcpy(to, (void *)from, bytes), 0;
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
    return memcpy((void *)to, (void *)from, bytes), 0;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream) {
    return memset((void *)to, value, count), 0;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) {
    while (count--) ((unsigned *)to)[count] = value;
    return 0;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const int file = memfd_create("module", 0);
    if (write(file, image, header->e_shoff + header->e_shnum * header->e_shentsize) < 0) return 1;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return !(*module = (CUmodule)dlopen(path, RTLD_NOW));
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "emulated_%s", name);
    return !(*function = (CUfunction)dlsym(module, symbol));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int bytes) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || bytes > most_shared_bytes()) return INVALID_VALUE;
    return ((emulator::Kernel *)function)->allowed_bytes = bytes, 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream, void **arguments,
                        void **) {
    const emulator::Kernel &kernel = *(emulator::Kernel *)function;
    if (threads_x * threads_y * threads_z > emulator::MOST_THREADS) return INVALID_VALUE;
    if (shared_bytes > (kernel.allowed_bytes ? kernel.allowed_bytes : SHARED_BYTES_UNASKED)) return INVALID_VALUE;
    return emulator::launch(kernel, {x, y, z}, {threads_x, threads_y, threads_z}, shared_bytes, arguments), 0;
}
}
