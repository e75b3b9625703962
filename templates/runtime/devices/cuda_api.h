/* The little of CUDA's driver API that is used, so that building needs no SDK. */
#ifndef OPKILN_CUDA_API_H
#define OPKILN_CUDA_API_H

#include <stddef.h>

typedef int CUresult;
typedef int CUdevice;
typedef int CUdevice_attribute;
typedef int CUfunction_attribute;
typedef int CUpointer_attribute;
typedef int CUstreamCaptureStatus;
typedef int CUstreamCaptureMode;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;

#define CUDA_ERROR_OUT_OF_MEMORY 2
#define CUDA_ERROR_NOT_INITIALIZED 3
#define CUDA_ERROR_NO_DEVICE 100
#define CUDA_ERROR_INVALID_IMAGE 200
#define CUDA_ERROR_NO_BINARY_FOR_GPU 209
#define CUDA_ERROR_UNSUPPORTED_PTX_VERSION 222
#define CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED 900
#define CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK 1
#define CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT 16
#define CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR 75
#define CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR 76
#define CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN 97
#define CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES 8
#define CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL 9
#define CU_STREAM_CAPTURE_STATUS_NONE 0
#define CU_STREAM_CAPTURE_MODE_RELAXED 2

/* Each by the name that the library exports. */
#define OK_CUDA_FUNCTIONS(F)                                                                             \
    F(CUresult, cuInit, unsigned)                                                                        \
    F(CUresult, cuGetErrorString, CUresult, const char **)                                               \
    F(CUresult, cuDeviceGetCount, int *)                                                                 \
    F(CUresult, cuDeviceGet, CUdevice *, int)                                                            \
    F(CUresult, cuDeviceGetName, char *, int, CUdevice)                                                  \
    F(CUresult, cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                               \
    F(CUresult, cuDeviceTotalMem_v2, size_t *, CUdevice)                                                 \
    F(CUresult, cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                         \
    F(CUresult, cuCtxGetCurrent, CUcontext *)                                                            \
    F(CUresult, cuCtxPushCurrent_v2, CUcontext)                                                          \
    F(CUresult, cuCtxPopCurrent_v2, CUcontext *)                                                         \
    F(CUresult, cuPointerGetAttribute, void *, CUpointer_attribute, CUdeviceptr)                         \
    F(CUresult, cuMemAlloc_v2, CUdeviceptr *, size_t)                                                    \
    F(CUresult, cuMemFree_v2, CUdeviceptr)                                                               \
    F(CUresult, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                       \
    F(CUresult, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                             \
    F(CUresult, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                        \
    F(CUresult, cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                           \
    F(CUresult, cuMemsetD32Async, CUdeviceptr, unsigned, size_t, CUstream)                               \
    F(CUresult, cuStreamSynchronize, CUstream)                                                           \
    F(CUresult, cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)                                  \
    F(CUresult, cuModuleLoadData, CUmodule *, const void *)                                              \
    F(CUresult, cuModuleGetFunction, CUfunction *, CUmodule, const char *)                               \
    F(CUresult, cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                               \
    F(CUresult, cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, CUstream, void **, void **)

/* Without it, only an allocation or a first call during a capture fails. */
#define OK_CUDA_OPTIONAL_FUNCTIONS(F) \
    F(CUresult, cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)

#endif
