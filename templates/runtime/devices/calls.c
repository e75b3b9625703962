/* The functions that a library lends to its caller. */
#include "devices/pools.h"
#include "gpu/fault.h"
#include "runtime/plan.h"

const ok_device_calls ok_exported_device_calls = {
    .open = ok_open_device,
    .locate = ok_locate_address,
    .allocate = ok_device_allocate,
    .release = ok_device_release,
    .release_kept = ok_release_kept_blocks,
    .join_pools = ok_join_pools,
    .constant = ok_device_constant,
    .upload = ok_upload,
    .download = ok_download,
    .copy = ok_device_copy,
    .clear = ok_device_clear,
    .wait = ok_device_wait,
    .is_capturing = ok_device_is_capturing,
    .read_fault = ok_read_fault,
    .fault_bytes = OK_FAULT_BYTES,
};
