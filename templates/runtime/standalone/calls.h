/* What the functions of kernels.h share: from sizes and packed arrays to a call of the kernel ABI. */
#ifndef OPKILN_CALLS_H
#define OPKILN_CALLS_H

#include "kernels.h"
#include "runtime/plan.h"

extern const ok_library ok_exported_library;
extern const bool ok_has_weights;

/* The parameters of one call. A `status` other than success makes every later step a no-op. */
typedef struct {
    const ok_op *op;
    ok_status status;
    int32_t kernel;
    const char *device;
    uint64_t given_sizes;
    uint32_t given_attrs;
    int64_t sizes[OK_MAX_SIZES];
    ok_scalar attrs[OK_MAX_ATTRS];
    int64_t elements[OPKILN_MOST_PORTS]; /* a result, like the `sizes` that were not given */
} ok_request;

/* `kernel` is the number of the first kernel with the wanted dtypes. */
void ok_start_request(ok_request *request, int32_t op, int32_t kernel, const char *device);
void ok_give_size(ok_request *request, int slot, int64_t value);
void ok_give_integer(ok_request *request, int slot, int64_t value, bool may_be_automatic);
void ok_give_real(ok_request *request, int slot, double value, bool may_be_automatic);
void ok_choose_name(ok_request *request, int slot, const char *value, const char *const *names);
void ok_choose_number(ok_request *request, int slot, double value, const double *numbers);

opkiln_status ok_query_sizes(ok_request *request);
opkiln_status ok_query_scratch(ok_request *request, size_t *bytes);
/* `arrays` has the inputs, then the outputs. An output that updates an input has NULL. */
opkiln_status ok_run_request(ok_request *request, const void *const *arrays, void *scratch, size_t bytes);

/* Runs on a device with arrays that are on the host, by copying them. `bytes` has the size of each. */
ok_status ok_run_on_device(const ok_op *op, const ok_kernel *kernel, ok_call *call, const size_t *bytes);

#endif
