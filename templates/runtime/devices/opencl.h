/* What the files of the OpenCL driver share. */
#ifndef OPKILN_OPENCL_H
#define OPKILN_OPENCL_H

#include "devices/driver.h"
#include "devices/opencl_api.h"

#define OK_OPENCL_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    OK_OPENCL_FUNCTIONS(OK_OPENCL_DECLARE)
} ok_opencl_functions;

extern ok_opencl_functions ok_cl;

/* An ok_device's `state`. */
typedef struct {
    cl_platform_id platform;
    cl_device_id handle;
    cl_context context;
    cl_command_queue queue;
    cl_ulong most_buffer_bytes;
    size_t most_argument_bytes;
    char build_options[128];
} ok_opencl_device;

/* Turns an error code into a status, with a message that says what could not be done. */
ok_status ok_opencl_check(cl_int code, const char *action, ok_error *error);

/* opencl_buffers.c. A buffer's address is made up, so that offsets can be added to it. */
ok_status ok_opencl_allocate(ok_device *device, size_t bytes, void **address, ok_error *error);
void ok_opencl_free(ok_device *device, void *address);
/* NULL, which OpenCL refuses wherever it needs memory, if `address` is not in one of the device's buffers. */
cl_mem ok_opencl_buffer(const ok_device *device, const void *address, int64_t *offset);

/* opencl_programs.c. From the cache on disk if it can, and else from the source. */
ok_status ok_opencl_build(const ok_device *device, const ok_module *module, cl_program *program,
                          ok_error *error);

#endif
