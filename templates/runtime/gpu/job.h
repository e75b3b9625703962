/* The host's side of a kernel that runs on a device.
 *
 * A generated plan is one function, which asks for workspaces and starts launches. `prepare` goes through it
 * only to add up the workspaces. After a failure, whatever the plan goes on to ask for does nothing. */
#ifndef OPKILN_JOB_H
#define OPKILN_JOB_H

#include "gpu/fault.h"

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

#define OK_UNUSED __attribute__((unused))

/* Every device function's words start with its first point, the end of its points, the launch's serial
 * number, and the address of its fault sites. */
#define OK_HEADER_WORDS 4
#define OK_HEADER 0, 0, 0, 0

enum { OK_HAS_FLOAT64 = 1, OK_HAS_ATOMICS64 = 2 };

typedef struct {
    int8_t element_bytes, rank; /* without `...` */
    int8_t updates;             /* the input whose memory this output is, or -1 */
    bool is_batched, is_written;
} ok_gpu_port;

/* A port as a device function sees it. With `...`, that is its first axis, and the offset grows by a further
 * jump for each run, and for each plane of runs, that comes before a position. */
typedef struct {
    void *data;
    i64 strides[OK_MAX_CORE_RANK + 1], jumps[2];
} ok_gpu_view;

typedef struct ok_job ok_job;

typedef struct {
    const char *op;
    ok_module *module;
    int32_t copy_function;
    void (*plan)(ok_job *job);
    bool can_fail;     /* on the device */
    bool wants_packed; /* as a passthrough body does */
    const ok_gpu_port *ports;
    int32_t port_count;
} ok_gpu_kernel;

struct ok_job {
    const ok_gpu_kernel *kernel;
    ok_call *call;
    void *stream, *fault;
    char *scratch;
    double scratch_bytes;
    bool is_preparing, has_read_fault;
    ok_status status;
    i64 batch_run, batch_runs, batch_plane, most_team;
    u64 copied; /* a bit for each port whose view is a packed copy */
    ok_gpu_view views[OK_MAX_PORTS];
};

/* The first of `addresses` is left for the fault record. */
typedef struct {
    u64 *words;
    void **addresses;
    int32_t word_count, address_count;
    int32_t function, needs;
    int32_t shared_bytes; /* what ok_dynamic_shared() gives each block, on CUDA */
    const ok_fault_site *sites;
} ok_work;

#define OK_COUNT(array) (int32_t)(sizeof(array) / sizeof *(array))
#define OK_ARGUMENTS(w, a) .words = w, .addresses = a, .word_count = OK_COUNT(w), .address_count = OK_COUNT(a)

ok_status ok_prepare_job(const ok_gpu_kernel *kernel, ok_call *call);
ok_status ok_run_job(const ok_gpu_kernel *kernel, ok_call *call, void *scratch, void *stream);

static inline bool ok_is_running(const ok_job *job) { return !job->is_preparing && !job->status; }

void ok_job_fail(ok_job *job, ok_status status, const char *format, ...) __attribute__((cold, format(printf, 3, 4)));

void *ok_workspace(ok_job *job, double bytes);
void *ok_zeroed_workspace(ok_job *job, size_t bytes);

/* How many points may be under way together, if each needs so much scratch of its own. */
i64 ok_points_at_once(i64 points, double bytes);

/* Launches a team of 2 ** team_bits threads for each point, `at_once` points at a time. */
void ok_start(ok_job *job, const ok_work *work, i64 points, i64 team_bits, i64 at_once);
void ok_start_body(ok_job *job, ok_module *module, const ok_work *work, const i64 *threads, const i64 *block);

/* Waits for the final value of an `at_most` size. With a `name`, it is yet to be held against its capacity. */
void ok_read_count(ok_job *job, int32_t slot, void *counts, int32_t place, const char *name);

#endif
