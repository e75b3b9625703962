/* A library's table of ops, and the plans that bind and check an op's sizes before a kernel runs. */
#ifndef OPKILN_PLAN_H
#define OPKILN_PLAN_H

#include "runtime/opkiln.h"

#define OK_LIBRARY_VERSION 5
#define OK_MAX_TYPES 64
#define OK_DTYPE_COUNT (OK_COMPLEX128 + 1)

#define OK_NONE (-1)    /* in place of a position in a table */
#define OK_OMITTED (-1) /* the rank of an input that the caller left out */
#define OK_UNKNOWN (-1) /* a length, under OK_INFER or if an open size decides it */

/* One element, as the unsigned integer of its width. */
typedef union {
    uint8_t bits8;
    uint16_t bits16;
    uint32_t bits32;
    uint64_t bits64;
    uint64_t zeros[2]; /* a complex default is 0 */
} ok_element;

/* A kernel's number is the sum, over the op's types and choices, of `stride` times the position picked. */
typedef struct {
    const char *name;
    int32_t count, stride;
    bool is_keyword; /* no required input fixes it */
    ok_dtype dtypes[OK_DTYPE_COUNT];
} ok_type;

typedef struct {
    const char *name;
    int32_t count, stride;
    const char *const *spellings;
} ok_choice;

typedef struct {
    const char *name;
    ok_dtype dtype; /* OK_BOOL, OK_INT64 or OK_FLOAT64 */
    bool has_default;
} ok_attr;

/* In this file, `text` is a formula as the spec spells it, and `uses` lists the sizes, attrs and choices
 * in it, with spaces between. */
typedef struct {
    const char *name;
    const char *text, *uses; /* of an entry of `dims` */
    bool at_most;
    bool is_open; /* it is `at_most`, with no capacity: see `ok_supplier` */
    int32_t port; /* the input that it is read from, or OK_NONE */
} ok_size;

typedef struct {
    const char *name;
    const char *declaration;
    int32_t type;   /* its type variable, or OK_NONE */
    ok_dtype dtype; /* without a type variable */
    int32_t rank;   /* without `...` */
    bool batched;
    int32_t partner;            /* the input that an output updates, and the reverse; else OK_NONE */
    const ok_element *defaults; /* of an optional input, one for each dtype that it can have */
} ok_port;

typedef struct ok_plan ok_plan;

typedef struct {
    const char *name;
    int32_t input_count, output_count, type_count, choice_count, attr_count, size_count;
    int32_t result_count; /* the outputs after these are hidden: each updates an input of a graph */
    int32_t kernel_count; /* for each kind of device */
    bool has_axis;        /* the axis after `...` may stand anywhere in the caller's arrays */
    bool has_final_sizes; /* some size is `at_most` */
    bool has_open_sizes;
    const ok_port *ports; /* inputs, outputs, workspaces */
    const ok_type *types;
    const ok_choice *choices;
    const ok_attr *attrs;
    const ok_size *sizes;
    const ok_kernel *const *kernels; /* a row for each ok_device_kind */
    void (*steps)(ok_plan *plan);
} ok_op;

/* NULL if the library was not built for that kind of device. */
static inline const ok_kernel *ok_kernel_on(const ok_op *op, ok_device_kind kind, int32_t number)
{
    return op->kernels[(int32_t)kind * op->kernel_count + number];
}

/* Whether the plan has left an output's shape to the run. */
static inline bool ok_is_late(const ok_tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == OK_UNKNOWN) return true;
    return false;
}

typedef enum {
    OK_BIND,  /* before a run: check the inputs, and fill in sizes, default attrs and missing shapes */
    OK_INFER, /* the same without data: any length may be unknown, and any input omitted */
    OK_TRIM   /* after a run: give the outputs the shapes that `final_sizes` leads to */
} ok_plan_mode;

struct ok_plan {
    /* From the caller, who has also filled in the inputs' ranks and shapes and the attrs that it gives. */
    const ok_op *op;
    ok_call *call;
    ok_plan_mode mode;
    int32_t kernel;
    uint32_t given_attrs; /* a bit for each */

    /* The plan's own. The first failure stays, and turns later steps into no-ops. */
    ok_status status;
    bool overflow;
    uint64_t known_sizes, learnt_sizes;
    uint32_t known_attrs;
    int64_t elements; /* of the tensor being laid out */
};

/* What a caller outside the library needs of devices/device.h, which describes each function. */
typedef struct {
    ok_status (*open)(ok_device_kind kind, int32_t ordinal, ok_device **device, ok_error *error);
    ok_status (*locate)(ok_device_kind kind, const void *address, int32_t *ordinal, ok_error *error);
    ok_status (*allocate)(ok_device *device, size_t bytes, void *stream, void **address, ok_error *error);
    void (*release)(ok_device *device, void *address, void *stream);
    size_t (*release_kept)(void);
    void *(*join_pools)(void *pools); /* devices/pools.h */
    ok_status (*constant)(ok_device *device, uint64_t bits, void **address, ok_error *error);
    ok_status (*upload)(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                        ok_error *error);
    ok_status (*download)(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                          ok_error *error);
    ok_status (*copy)(ok_device *device, void *to, const void *from, size_t bytes, void *stream,
                      ok_error *error);
    ok_status (*clear)(ok_device *device, void *address, size_t bytes, void *stream, ok_error *error);
    ok_status (*wait)(ok_device *device, void *stream, ok_error *error);
    ok_status (*is_capturing)(ok_device *device, void *stream, bool *answer, ok_error *error);
    ok_status (*read_fault)(ok_device *device, void *record, void *stream, ok_error *error); /* gpu/fault.h */
    size_t fault_bytes;
} ok_device_calls;

/* All that a library exports, under the name `ok_exported_library`. */
typedef struct {
    int32_t version;
    int32_t op_count;
    const ok_op *const *ops;
    ok_status (*plan)(ok_plan *plan);
    int32_t (*count_cores)(void);
    void (*set_thread_limit)(int32_t threads);
    ok_status (*open_ops)(const ok_op *const *ops, const char *folder, ok_error *error);
    ok_status (*open)(const char *folder, ok_error *error); /* the same, for all of `ops` */
    const ok_device_calls *devices;                         /* NULL if it was built for the CPU alone */
} ok_library;

/* Has each kernel map its weights from `folder`. `ops` ends with NULL. */
ok_status ok_open_ops(const ok_op *const *ops, const char *folder, ok_error *error);

ok_status ok_make_plan(ok_plan *plan);

/* Kernels see a complex tensor as floats, with a last axis for its parts. These call one whose complex
 * `ports` are listed up to an OK_NONE. */
ok_status ok_prepare_on_parts(const ok_kernel *kernel, const int32_t *ports, ok_call *call);
ok_status ok_run_on_parts(const ok_kernel *kernel, const int32_t *ports, ok_call *call, void *scratch,
                          void *stream);

/* The steps of a plan. `slot` is a position in `sizes` or `attrs`, and `axis` does not count `...`. */
int64_t ok_solve(ok_plan *plan, int slot, int port, int axis, int64_t factor, int64_t offset,
                 const char *uses);
int64_t ok_derive(ok_plan *plan, int slot, int64_t value);
int64_t ok_integer_attr(ok_plan *plan, int slot, int64_t fallback, const char *text, const char *uses);
double ok_real_attr(ok_plan *plan, int slot, double fallback, const char *text, const char *uses);
void ok_input_axis(ok_plan *plan, int port, int axis, int64_t length, const char *text, const char *uses);
void ok_require(ok_plan *plan, bool holds, const char *text, const char *uses);
void ok_refuse_negative_dims(ok_plan *plan);
void ok_output_axis(ok_plan *plan, int port, int axis, int64_t length, const char *text, const char *uses);

#endif
