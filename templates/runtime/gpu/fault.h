/* What a device function leaves behind when a test on data fails.
 *
 * A record is OK_FAULT_BYTES of device memory that start as zeros. Any number of kernels and calls may share
 * one. It keeps the first fault, and until it is read, those that come later change no input. */
#ifndef OPKILN_FAULT_H
#define OPKILN_FAULT_H

#include "devices/device.h"

#define OK_FAULT_BYTES 256

/* One test of one kernel. In `format`, %i, %u, %f and %d stand for an int64, a uint64, a float and a double. */
typedef struct {
    const char *op;
    ok_status status;
    const char *format;
} ok_fault_site;

/* Waits for `stream`. If the record holds a fault, clears it, writes its message and returns its status. */
ok_status ok_read_fault(ok_device *device, void *record, void *stream, ok_error *error);

#endif
