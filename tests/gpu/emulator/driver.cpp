// A CUDA driver with one device, whose memory is the host's and whose modules come from nvcc.py.
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/cuda_api.h"

#define DECLARE(result, name, ...) result name(__VA_ARGS__);

extern "C" {

OK_CUDA_FUNCTIONS(DECLARE)

CUresult cuInit(unsigned) { return 0; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "emulated error", 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int) { return *device = 0; }
CUresult cuDeviceGetName(char *name, int, CUdevice) { return strcpy(name, "Emulator"), 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute, CUdevice) { return *value = 1024, 0; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice) { return *bytes = 1 << 30, 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return *context = (CUcontext)1, 0; }
CUresult cuCtxPushCurrent_v2(CUcontext) { return 0; }
CUresult cuCtxPopCurrent_v2(CUcontext *) { return 0; }
CUresult cuPointerGetAttribute(void *ordinal, CUpointer_attribute, CUdeviceptr) { return *(int *)ordinal = 0; }
CUresult cuStreamSynchronize(CUstream) { return 0; }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) { return *status = 0; }
CUresult cuMemFree_v2(CUdeviceptr address) { return free((void *)address), 0; }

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
    snprintf(symbol, sizeof symbol, "launch_%s", name);
    return !(*function = (CUfunction)dlsym(module, symbol));
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned, CUstream, void **arguments, void **) {
    const unsigned sizes[] = {x, y, z, threads_x, threads_y, threads_z};
    return ((void (*)(const unsigned *, void **))function)(sizes, arguments), 0;
}
}
