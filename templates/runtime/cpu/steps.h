/* A skeleton is a sequential loop whose steps call other schedules, its callees. Those have the same attrs and
 * sizes, and then the indices of the loops around the call. */
#ifndef OPKILN_STEPS_H
#define OPKILN_STEPS_H

#include "runtime/kernel.h"

/* `ports` is the most that one of its callees has. */
ok_status ok_run_skeleton(const ok_task *task, ok_status (*skeleton)(const ok_task *), int32_t sizes, int32_t ports);

/* `axes` has the length and then the stride of each. */
void ok_pass(const ok_task *task, int32_t port, const void *start, const int64_t *axes, size_t count);
ok_status ok_call_step(const ok_task *task, const ok_schedule *callee, const int64_t *indices, size_t count);

/* C has no empty arrays, so each list starts with a spare element. */
#define OK_LIST(...) (const int64_t[]){0, __VA_ARGS__} + 1, sizeof (const int64_t[]){0, __VA_ARGS__} / sizeof(int64_t) - 1

#define OK_PASS(port, start, ...) ok_pass(task, port, start, OK_LIST(__VA_ARGS__))
#define OK_CALL(callee, ...)                                                          \
    do {                                                                              \
        const ok_status ok_called = ok_call_step(task, callee, OK_LIST(__VA_ARGS__)); \
        if (ok_called) return ok_called;                                              \
    } while (0)

#endif
