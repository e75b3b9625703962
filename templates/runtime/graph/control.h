/* Kernels that call a graph: one of two, or one again and again. */
#ifndef OPKILN_CONTROL_H
#define OPKILN_CONTROL_H

#include "runtime/plan.h"

typedef struct {
    const ok_op *op;
    int32_t kernel;
} ok_callee;

typedef struct {
    int32_t element_bytes;
    int32_t next_input; /* the one that it is in a loop's next step, or OK_NONE */
} ok_control_output;

/* An open size, which is the length of an axis of an output. */
typedef struct {
    int32_t slot, output, axis;
} ok_control_size;

/* The kernel has the callees' inputs, then a branch's condition, and then their outputs. A loop has no
 * `otherwise`. Its condition is one of the inputs, and it stacks each output that is not carried. */
typedef struct {
    ok_callee callee, otherwise;
    int32_t condition;
    int32_t attr_count, size_count;
    const int32_t *attr_slots; /* the callees', for each of the kernel's attrs */
    const ok_control_output *outputs;
    const ok_control_size *sizes;
} ok_control;

ok_status ok_prepare_control(ok_call *call);
/* It sets its open sizes, and then asks `options.supplier` for each output. */
ok_status ok_run_control(const ok_control *control, ok_call *call);
ok_status ok_open_control(const ok_control *control, const char *folder, ok_error *error);

#endif
