#include "gpu/job.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "gpu/views.h"

#define MOST_SCRATCH_BYTES 0x1p47
#define MOST_PRIVATE_BYTES 0x1p28
#define WORKSPACE_ALIGNMENT 256
#define USUAL_BLOCK 256
#define MOST_BLOCKS (1 << 22) /* in one launch; some OpenCL devices count threads in 32 bits */

void ok_job_fail(ok_job *job, ok_status status, const char *format, ...) {
    if (!ok_is_running(job)) return;
    char text[sizeof job->call->error.message];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    job->status = ok_fail(job->call, status, "%s: %s", job->kernel->op, text);
}

static void heed_driver(ok_job *job, ok_status status, const ok_error *error) {
    if (status) ok_job_fail(job, status, "%s", error->message);
}

void *ok_workspace(ok_job *job, double bytes) {
    /* Even an empty one has an address of its own, inside the scratch. */
    const double start = job->scratch_bytes, padded = bytes > 1 ? bytes : 1;
    job->scratch_bytes += padded < MOST_SCRATCH_BYTES
                              ? (double)(((u64)padded + WORKSPACE_ALIGNMENT - 1) & -(u64)WORKSPACE_ALIGNMENT)
                              : padded;
    return job->is_preparing ? NULL : job->scratch + (size_t)start;
}

void *ok_zeroed_workspace(ok_job *job, size_t bytes) {
    void *const address = ok_workspace(job, (double)bytes);
    ok_error error;
    if (ok_is_running(job))
        heed_driver(job, ok_device_clear(job->call->options.device, address, bytes, job->stream, &error), &error);
    return address;
}

i64 ok_points_at_once(i64 points, double bytes) {
    if (bytes * (double)points <= MOST_PRIVATE_BYTES) return points;
    return bytes < MOST_PRIVATE_BYTES ? (i64)(MOST_PRIVATE_BYTES / bytes) : 1;
}

/* Fills in what every launch of `work` shares, unless the device cannot run it. */
static bool describe(ok_job *job, const ok_work *work, ok_launch *launch) {
    static atomic_uint launches;
    const ok_device *device = job->call->options.device;
    if (work->needs & OK_HAS_FLOAT64 && !device->has_float64)
        ok_job_fail(job, OK_RUNTIME_ERROR, "this kernel needs float64, which the device %s lacks", device->name);
    if (work->needs & OK_HAS_ATOMICS64 && !device->has_atomics64)
        ok_job_fail(job, OK_RUNTIME_ERROR, "this kernel needs 64-bit atomics, which the device %s lacks",
                    device->name);
    work->words[2] = atomic_fetch_add_explicit(&launches, 2, memory_order_relaxed) | 1; /* never 0 */
    work->words[3] = (uintptr_t)work->sites;
    work->addresses[0] = job->fault;
    *launch = (ok_launch){
        .function = work->function,
        .blocks = {1, 1, 1},
        .threads = {1, 1, 1},
        .parameters = work->words,
        .parameter_bytes = (size_t)work->word_count * sizeof *work->words,
        .addresses = work->addresses,
        .address_count = work->address_count,
        .shared_bytes = work->shared_bytes,
    };
    return !job->status;
}

static void submit(ok_job *job, ok_module *module, const ok_launch *launch) {
    ok_error error;
    heed_driver(job, ok_device_launch(job->call->options.device, module, launch, job->stream, &error), &error);
}

void ok_start(ok_job *job, const ok_work *work, i64 points, i64 team_bits, i64 at_once) {
    ok_launch launch;
    if (!ok_is_running(job) || !describe(job, work, &launch)) return;
    const i64 team = (i64)1 << team_bits, threads = team > USUAL_BLOCK ? team : USUAL_BLOCK, teams = threads / team;
    if (at_once > MOST_BLOCKS * teams) at_once = MOST_BLOCKS * teams;
    launch.threads[0] = (int32_t)threads;
    for (i64 first = 0; first < points && !job->status; first += at_once) {
        const i64 count = points - first < at_once ? points - first : at_once;
        work->words[0] = (u64)first;
        work->words[1] = (u64)(first + count);
        launch.blocks[0] = (count + teams - 1) / teams;
        submit(job, job->kernel->module, &launch);
    }
}

void ok_start_body(ok_job *job, ok_module *module, const ok_work *work, const i64 *threads, const i64 *block) {
    ok_launch launch;
    if (!ok_is_running(job) || !describe(job, work, &launch)) return;
    const int32_t most = job->call->options.device->most_threads;
    for (int axis = 0; axis < 3; axis++)
        if (threads[axis] <= 0) return;
    if (block[0] < 1 || block[1] < 1 || block[2] < 1 || (double)block[0] * block[1] * block[2] > most) {
        ok_job_fail(job, OK_VALUE_ERROR, "its block must have from 1 to %d threads on this device; got [%lld, %lld, %lld]",
                    most, (long long)block[0], (long long)block[1], (long long)block[2]);
        return;
    }
    for (int axis = 0; axis < 3; axis++) {
        launch.threads[axis] = (int32_t)block[axis];
        launch.blocks[axis] = (threads[axis] - 1) / block[axis] + 1;
    }
    submit(job, module, &launch);
}

static void read_fault(ok_job *job) {
    if (!ok_is_running(job) || !job->fault || job->has_read_fault) return;
    job->has_read_fault = true;
    job->status = ok_read_fault(job->call->options.device, job->fault, job->stream, &job->call->error);
}

void ok_read_count(ok_job *job, int32_t slot, void *counts, int32_t place, const char *name) {
    /* After a fault the count means nothing, so even a deferred one is reported now. */
    read_fault(job);
    if (!ok_is_running(job)) return;
    ok_call *call = job->call;
    ok_error error;
    i64 count = 0;
    const void *from = (const char *)counts + (size_t)place * sizeof count;
    heed_driver(job, ok_download(call->options.device, &count, from, sizeof count, job->stream, &error), &error);
    if (name && (count < 0 || count > call->sizes[slot]))
        ok_job_fail(job, OK_VALUE_ERROR, "%s must be between 0 and %lld; the body made it %lld", name,
                    (long long)call->sizes[slot], (long long)count);
    call->final_sizes[slot] = count;
}

/* The views are left for ok_open_views, since clearing them all would take longer than a tiny call. */
static void go_through(ok_job *job, const ok_gpu_kernel *kernel, ok_call *call) {
    job->kernel = kernel;
    job->call = call;
    job->scratch_bytes = 0;
    job->has_read_fault = false;
    job->status = OK_SUCCESS;
    job->most_team = call->options.device->kind == OK_CUDA ? 512 : 256; /* OK_MOST_TEAM of the dialect */

    job->fault = call->options.deferred;
    /* The room is taken either way, so that a caller may defer checks without preparing again. */
    if (kernel->can_fail && job->fault) ok_workspace(job, OK_FAULT_BYTES);
    else if (kernel->can_fail) job->fault = ok_zeroed_workspace(job, OK_FAULT_BYTES);
    ok_open_views(job);
    kernel->plan(job);
    ok_close_views(job);
    if (!call->options.deferred) read_fault(job);
}

ok_status ok_prepare_job(const ok_gpu_kernel *kernel, ok_call *call) {
    const ok_device *device = call->options.device;
    if (!device) return ok_fail(call, OK_RUNTIME_ERROR, "%s: this kernel needs a device", kernel->op);
    if (device->most_threads < USUAL_BLOCK && !kernel->wants_packed)
        return ok_fail(call, OK_RUNTIME_ERROR, "%s: this kernel needs blocks of %d threads; the device %s has %d",
                       kernel->op, USUAL_BLOCK, device->name, device->most_threads);
    ok_job job;
    job.is_preparing = true;
    job.scratch = job.stream = NULL;
    go_through(&job, kernel, call);
    if (!(job.scratch_bytes < MOST_SCRATCH_BYTES))
        return ok_fail(call, OK_MEMORY_ERROR, "%s: its workspaces would need %.3g bytes", kernel->op,
                       job.scratch_bytes);
    call->scratch_bytes = (size_t)job.scratch_bytes;
    call->work = __builtin_inf(); /* any call may wait for the device, so the caller had better not hold a lock */
    call->threads = 1;
    call->plan = 0;
    return OK_SUCCESS;
}

ok_status ok_run_job(const ok_gpu_kernel *kernel, ok_call *call, void *scratch, void *stream) {
    ok_job job;
    job.is_preparing = false;
    job.scratch = scratch;
    job.stream = stream;
    go_through(&job, kernel, call);
    return job.status;
}
