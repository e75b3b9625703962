/* Accelerators, behind one interface. Drivers are loaded at run time, so nothing links against them.
 *
 * A device address is never dereferenced on the host, but adding a byte offset to it is always allowed, on
 * OpenCL too. `stream` is a CUstream on CUDA, where NULL is the default one. OpenCL ignores it and has one
 * in-order queue for each device. Every function is thread-safe, and leaves the device usable if it fails.
 * A message from here starts with the driver's name, and leaves the op's to the caller. */
#ifndef OPKILN_DEVICE_H
#define OPKILN_DEVICE_H

#include "runtime/opkiln.h"

#define OK_MAX_DEVICES 16 /* of each kind */

struct ok_device {
    ok_device_kind kind;
    int32_t ordinal;
    char name[128];
    int32_t processors;     /* multiprocessors or compute units */
    int32_t most_threads;   /* in a block */
    size_t shared_bytes;    /* the most that a block can have, static and dynamic together */
    size_t memory_bytes;
    bool has_float64, has_atomics64;
    const struct ok_driver *driver;
    void *state;
};

/* At least 1; or a failure that says why there is none. OpenCL's are numbered across platforms, GPUs first. */
ok_status ok_count_devices(ok_device_kind kind, int32_t *count, ok_error *error);

/* The same device for the same arguments, for the life of the process. Cheap after the first time. */
ok_status ok_open_device(ok_device_kind kind, int32_t ordinal, ok_device **device, ok_error *error);

/* Which CUDA device holds an address that came from elsewhere. */
ok_status ok_locate_address(ok_device_kind kind, const void *address, int32_t *ordinal, ok_error *error);

/* Between these, the device's context is this thread's current one, as a library such as cuBLAS needs. */
ok_status ok_device_enter(ok_device *device, ok_error *error);
void ok_device_leave(ok_device *device);

/* Tells streams apart, although one of CUDA's handles means another stream on each thread. */
uintptr_t ok_queue_of(const ok_device *device, void *stream);

/* Whether work on the stream is being recorded into a CUDA graph, which may run at any later time. */
ok_status ok_device_is_capturing(ok_device *device, void *stream, bool *answer, ok_error *error);

/* Aligned to 256 bytes. Released blocks are kept, and reused in stream order without a call to the driver. */
ok_status ok_device_allocate(ok_device *device, size_t bytes, void *stream, void **address, ok_error *error);
void ok_device_release(ok_device *device, void *address, void *stream);
/* Gives a block straight back to the driver, so work on any stream may still be using it. Returns its bytes. */
size_t ok_device_free(ok_device *device, void *address);
/* Kept blocks for the host's side of a call on a device, aligned as scratch is. */
ok_status ok_host_allocate(size_t bytes, void **address, ok_error *error);
void ok_host_release(void *address);
/* Gives back the kept blocks of every device and of the host, and the weights of idle graphs, in every library.
 * Returns their bytes. */
size_t ok_release_kept_blocks(void);

/* Eight bytes that hold `bits` for the life of the process, for any stream: an omitted input's default. */
ok_status ok_device_constant(ok_device *device, uint64_t bits, void **address, ok_error *error);

/* All in stream order, and no-ops for zero bytes. On return, the host's side has been read or written. */
ok_status ok_upload(ok_device *device, void *to, const void *from, size_t bytes, void *stream, ok_error *error);
ok_status ok_download(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                      ok_error *error);
ok_status ok_device_copy(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                         ok_error *error);
ok_status ok_device_clear(ok_device *device, void *address, size_t bytes, void *stream, ok_error *error);
ok_status ok_device_wait(ok_device *device, void *stream, ok_error *error);

/* A fat binary for CUDA, or source text for OpenCL. It is loaded on each device when first launched there. */
typedef struct {
    const char *name; /* for messages */
    const unsigned char *image, *image_end;
    const char *const *functions;
    int32_t function_count;
    void *loaded[OK_MAX_DEVICES]; /* the driver's; starts as zeros */
} ok_module;

/* A device function takes one struct by value, then a `char *` and an int64 byte offset for each address.
 * On CUDA, the offsets are 0. A launch with no blocks does nothing. */
typedef struct {
    int32_t function; /* its position in the module */
    int64_t blocks[3];
    int32_t threads[3];
    const void *parameters;
    size_t parameter_bytes;
    void *const *addresses; /* any may be NULL */
    int32_t address_count;
    int32_t shared_bytes; /* dynamic shared memory for each block, on CUDA only */
} ok_launch;

ok_status ok_device_launch(ok_device *device, ok_module *module, const ok_launch *launch, void *stream,
                           ok_error *error);

#endif
