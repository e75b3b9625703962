/* What all drivers share: opening each device once, refusing a forked process, and skipping empty work. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "devices/driver.h"

typedef struct {
    const struct ok_driver *driver;
    pthread_mutex_t lock;
    bool is_touched, is_inherited;
    int32_t count; /* 0 until the driver has started */
    bool is_open[OK_MAX_DEVICES];
    ok_device devices[OK_MAX_DEVICES];
} device_family;

static device_family families[OK_DEVICE_KINDS] = {
    [OK_CUDA] = {.driver = &ok_cuda_driver, .lock = PTHREAD_MUTEX_INITIALIZER},
    [OK_OPENCL] = {.driver = &ok_opencl_driver, .lock = PTHREAD_MUTEX_INITIALIZER},
};

ok_status ok_report(ok_error *error, ok_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

/* ---- Forks. A child has none of a driver's threads, and would wait for them forever. ---- */

static void disown_drivers(void)
{
    for (int kind = 0; kind < OK_DEVICE_KINDS; kind++) families[kind].is_inherited = families[kind].is_touched;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, disown_drivers);
}

bool ok_device_is_inherited(const ok_device *device)
{
    return families[device->kind].is_inherited;
}

static ok_status refuse_fork(const device_family *family, ok_error *error)
{
    return ok_report(error, OK_RUNTIME_ERROR,
                     "%s cannot be used after a fork, since the parent process had used it: "
                     "start processes with the 'spawn' or 'forkserver' method",
                     family->driver->name);
}

/* ---- Opening ---- */

ok_status ok_count_devices(ok_device_kind kind, int32_t *count, ok_error *error)
{
    if (kind != OK_CUDA && kind != OK_OPENCL)
        return ok_report(error, OK_RUNTIME_ERROR, "device kind %d has no driver", (int)kind);
    device_family *family = &families[kind];
    if (family->is_inherited) return refuse_fork(family, error);
    *count = __atomic_load_n(&family->count, __ATOMIC_ACQUIRE);
    if (*count) return OK_SUCCESS;

    __atomic_store_n(&family->is_touched, true, __ATOMIC_RELAXED);
    pthread_mutex_lock(&family->lock);
    *count = family->count;
    ok_status status = *count ? OK_SUCCESS : family->driver->start(count, error);
    if (*count > OK_MAX_DEVICES) *count = OK_MAX_DEVICES;
    if (!status) __atomic_store_n(&family->count, *count, __ATOMIC_RELEASE);
    else __atomic_store_n(&family->is_touched, false, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&family->lock);
    return status;
}

ok_status ok_open_device(ok_device_kind kind, int32_t ordinal, ok_device **device, ok_error *error)
{
    int32_t count;
    ok_status status = ok_count_devices(kind, &count, error);
    if (status) return status;
    device_family *family = &families[kind];
    if (ordinal < 0 || ordinal >= count)
        return ok_report(error, OK_RUNTIME_ERROR, "%s has no device %d: this machine has %d, numbered from 0",
                         family->driver->name, ordinal, count);
    *device = &family->devices[ordinal];
    if (__atomic_load_n(&family->is_open[ordinal], __ATOMIC_ACQUIRE)) return OK_SUCCESS;

    pthread_mutex_lock(&family->lock);
    if (!family->is_open[ordinal]) {
        **device = (ok_device){.kind = kind, .ordinal = ordinal, .driver = family->driver};
        status = family->driver->open(*device, error);
        __atomic_store_n(&family->is_open[ordinal], !status, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&family->lock);
    return status;
}

ok_status ok_locate_address(ok_device_kind kind, const void *address, int32_t *ordinal, ok_error *error)
{
    int32_t count;
    ok_status status = ok_count_devices(kind, &count, error);
    if (status) return status;
    const struct ok_driver *driver = families[kind].driver;
    if (driver->locate) return driver->locate(address, ordinal, error);
    return ok_report(error, OK_RUNTIME_ERROR, "%s takes no addresses from elsewhere", driver->name);
}

/* ---- Work ---- */

ok_status ok_device_enter(ok_device *device, ok_error *error)
{
    if (ok_device_is_inherited(device)) return refuse_fork(&families[device->kind], error);
    return device->driver->enter ? device->driver->enter(device, error) : OK_SUCCESS;
}

void ok_device_leave(ok_device *device)
{
    if (device->driver->leave) device->driver->leave(device);
}

static ok_status leave_with(ok_device *device, ok_status status)
{
    ok_device_leave(device);
    return status;
}

ok_status ok_upload(ok_device *device, void *to, const void *from, size_t bytes, void *stream, ok_error *error)
{
    if (!bytes) return OK_SUCCESS;
    ok_status status = ok_device_enter(device, error);
    return status ? status : leave_with(device, device->driver->upload(device, to, from, bytes, stream, error));
}

ok_status ok_download(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                      ok_error *error)
{
    if (!bytes) return OK_SUCCESS;
    ok_status status = ok_device_enter(device, error);
    if (status) return status;
    return leave_with(device, device->driver->download(device, to, from, bytes, stream, error));
}

ok_status ok_device_copy(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                         ok_error *error)
{
    if (!bytes) return OK_SUCCESS;
    ok_status status = ok_device_enter(device, error);
    return status ? status : leave_with(device, device->driver->copy(device, to, from, bytes, stream, error));
}

ok_status ok_device_clear(ok_device *device, void *address, size_t bytes, void *stream, ok_error *error)
{
    if (!bytes) return OK_SUCCESS;
    ok_status status = ok_device_enter(device, error);
    return status ? status : leave_with(device, device->driver->clear(device, address, bytes, stream, error));
}

ok_status ok_device_wait(ok_device *device, void *stream, ok_error *error)
{
    ok_status status = ok_device_enter(device, error);
    return status ? status : leave_with(device, device->driver->wait(device, stream, error));
}

#define PER_THREAD_STREAM ((void *)2)

/* Threads get the odd numbers. That of a thread which has ended is never used again: its work may outlast it. */
uintptr_t ok_queue_of(const ok_device *device, void *stream)
{
    static uintptr_t latest = 1;
    static _Thread_local uintptr_t this_thread;
    if (device->kind != OK_CUDA) return 0;
    if (stream != PER_THREAD_STREAM) return (uintptr_t)stream << 1;
    if (!this_thread) this_thread = __atomic_add_fetch(&latest, 2, __ATOMIC_RELAXED);
    return this_thread;
}

ok_status ok_device_is_capturing(ok_device *device, void *stream, bool *answer, ok_error *error)
{
    *answer = false;
    if (!stream || !device->driver->is_capturing) return OK_SUCCESS; /* the default stream never is */
    ok_status status = ok_device_enter(device, error);
    return status ? status : leave_with(device, device->driver->is_capturing(stream, answer, error));
}

ok_status ok_device_launch(ok_device *device, ok_module *module, const ok_launch *launch, void *stream,
                           ok_error *error)
{
    if (launch->blocks[0] <= 0 || launch->blocks[1] <= 0 || launch->blocks[2] <= 0) return OK_SUCCESS;
    ok_status status = ok_device_enter(device, error);
    return status ? status : leave_with(device, device->driver->launch(device, module, launch, stream, error));
}
