/* What each kind of device supplies to device.c and pool.c, and what they supply in return. */
#ifndef OPKILN_DRIVER_H
#define OPKILN_DRIVER_H

#include "devices/device.h"

/* Sizes are never zero here. Every function after `leave` is called between `enter` and `leave`. */
struct ok_driver {
    const char *name;
    /* Loads the driver, and counts its devices. Neither this nor `open` runs on two threads at once. */
    ok_status (*start)(int32_t *count, ok_error *error);
    ok_status (*open)(ok_device *device, ok_error *error);
    ok_status (*locate)(const void *address, int32_t *ordinal, ok_error *error); /* these three may be NULL */
    ok_status (*enter)(ok_device *device, ok_error *error);
    void (*leave)(ok_device *device);

    ok_status (*allocate)(ok_device *device, size_t bytes, void **address, ok_error *error);
    void (*free)(ok_device *device, void *address);
    ok_status (*upload)(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                        ok_error *error);
    ok_status (*download)(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                          ok_error *error);
    ok_status (*copy)(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                      ok_error *error);
    ok_status (*clear)(ok_device *device, void *address, size_t bytes, void *stream, ok_error *error);
    ok_status (*wait)(ok_device *device, void *stream, ok_error *error);
    ok_status (*is_capturing)(void *stream, bool *answer, ok_error *error); /* may be NULL */
    ok_status (*launch)(ok_device *device, ok_module *module, const ok_launch *launch, void *stream,
                        ok_error *error);
};

extern const struct ok_driver ok_cuda_driver, ok_opencl_driver;

/* Writes the message and returns `status`. */
ok_status ok_report(ok_error *error, ok_status status, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

/* The host's part of `ok_release_kept_blocks`. */
size_t ok_free_host_blocks(void);

/* Whether this process is a fork of one that had started the device's driver. */
bool ok_device_is_inherited(const ok_device *device);

#endif
