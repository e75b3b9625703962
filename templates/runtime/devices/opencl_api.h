/* The little of OpenCL 1.2 that is used, so that building needs no SDK. */
#ifndef OPKILN_OPENCL_API_H
#define OPKILN_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef intptr_t cl_context_properties;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define CL_TRUE 1
#define CL_MEM_OBJECT_ALLOCATION_FAILURE (-4)
#define CL_OUT_OF_RESOURCES (-5)
#define CL_OUT_OF_HOST_MEMORY (-6)
#define CL_INVALID_WORK_GROUP_SIZE (-54)
#define CL_INVALID_WORK_ITEM_SIZE (-55)
#define CL_INVALID_BUFFER_SIZE (-61)
#define CL_PLATFORM_VERSION 0x0901
#define CL_DEVICE_TYPE_CPU 2
#define CL_DEVICE_TYPE_GPU 4
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_COMPUTE_UNITS 0x1002
#define CL_DEVICE_MAX_WORK_GROUP_SIZE 0x1004
#define CL_DEVICE_MAX_MEM_ALLOC_SIZE 0x1010
#define CL_DEVICE_MAX_PARAMETER_SIZE 0x1017
#define CL_DEVICE_SINGLE_FP_CONFIG 0x101B
#define CL_DEVICE_GLOBAL_MEM_SIZE 0x101F
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_NAME 0x102B
#define CL_DRIVER_VERSION 0x102D
#define CL_DEVICE_VERSION 0x102F
#define CL_DEVICE_EXTENSIONS 0x1030
#define CL_CONTEXT_PLATFORM 0x1084
#define CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT 128
#define CL_MEM_READ_WRITE 1
#define CL_MEM_READ_ONLY 4
#define CL_MEM_COPY_HOST_PTR 32
#define CL_PROGRAM_BINARY_SIZES 0x1165
#define CL_PROGRAM_BINARIES 0x1166
#define CL_PROGRAM_BUILD_LOG 0x1183

#define OK_OPENCL_EVENTS cl_uint, const cl_event *, cl_event *
#define OK_OPENCL_ANSWER size_t, void *, size_t *

#define OK_OPENCL_FUNCTIONS(F)                                                                              \
    F(cl_int, clGetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *)                                       \
    F(cl_int, clGetPlatformInfo, cl_platform_id, cl_uint, OK_OPENCL_ANSWER)                                 \
    F(cl_int, clGetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)                 \
    F(cl_int, clGetDeviceInfo, cl_device_id, cl_uint, OK_OPENCL_ANSWER)                                     \
    F(cl_context, clCreateContext, const cl_context_properties *, cl_uint, const cl_device_id *,            \
      void (*)(const char *, const void *, size_t, void *), void *, cl_int *)                               \
    F(cl_int, clReleaseContext, cl_context)                                                                 \
    F(cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)                 \
    F(cl_mem, clCreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                               \
    F(cl_int, clReleaseMemObject, cl_mem)                                                                   \
    F(cl_int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *,        \
      OK_OPENCL_EVENTS)                                                                                     \
    F(cl_int, clEnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *,               \
      OK_OPENCL_EVENTS)                                                                                     \
    F(cl_int, clEnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,                \
      OK_OPENCL_EVENTS)                                                                                     \
    F(cl_int, clEnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t,          \
      OK_OPENCL_EVENTS)                                                                                     \
    F(cl_int, clFlush, cl_command_queue)                                                                    \
    F(cl_int, clFinish, cl_command_queue)                                                                   \
    F(cl_program, clCreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *, cl_int *)  \
    F(cl_program, clCreateProgramWithBinary, cl_context, cl_uint, const cl_device_id *, const size_t *,     \
      const unsigned char **, cl_int *, cl_int *)                                                           \
    F(cl_int, clBuildProgram, cl_program, cl_uint, const cl_device_id *, const char *,                      \
      void (*)(cl_program, void *), void *)                                                                 \
    F(cl_int, clGetProgramInfo, cl_program, cl_uint, OK_OPENCL_ANSWER)                                      \
    F(cl_int, clGetProgramBuildInfo, cl_program, cl_device_id, cl_uint, OK_OPENCL_ANSWER)                   \
    F(cl_int, clReleaseProgram, cl_program)                                                                 \
    F(cl_kernel, clCreateKernel, cl_program, const char *, cl_int *)                                        \
    F(cl_int, clSetKernelArg, cl_kernel, cl_uint, size_t, const void *)                                     \
    F(cl_int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, \
      const size_t *, OK_OPENCL_EVENTS)

#endif
