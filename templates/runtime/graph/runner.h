/* Runs a graph from tables. To its caller, a graph is a kernel like any other.
 *
 * A *term* is a position among the values that a route's `measure` works out from the call's sizes and attrs.
 * A *count* is an `at_most` size: its capacity until the step that makes it has run, and then its final value.
 * An *open* count has no capacity. What depends on one is *late*, and is given its memory during the run. */
#ifndef OPKILN_RUNNER_H
#define OPKILN_RUNNER_H

#include "runtime/opkiln.h"

#define OK_MAX_PLACES 8
#define OK_CALLS_DEVICE (-1) /* for an ordinal: the call's own if it is of that kind, and else the first */

typedef struct {
    const char *path; /* within the package */
    size_t bytes;
    const char *data;
} ok_weights_file;

/* A device that a route uses. A route's first place is that of the call, its ports and its scratch. */
typedef struct {
    ok_device_kind kind;
    int32_t ordinal;
} ok_place;

typedef enum { OK_IN_PORT, OK_IN_ARENA, OK_IN_WEIGHTS } ok_home;

typedef struct {
    ok_home home;
    int32_t number; /* of the port, the slot or the file */
    int8_t place, element_bytes, rank; /* `rank` and `shape` leave out `...` */
    bool is_batched;
    bool is_splat;        /* one element stands for all */
    bool is_late;         /* then so is every buffer of its slot */
    uint64_t unit_axes;   /* a bit for each axis that fused kernels do not see */
    const int32_t *shape; /* terms */
    size_t offset;        /* within the file */
    bool is_staging;      /* it only takes `port` to or from a transfer, which a packed port does not need */
    int32_t port;
    void **uploads;       /* of weights, by ordinal, where the place is not the host */
} ok_buffer;

typedef struct {
    int32_t kernel_slot, graph_slot; /* in `sizes` */
    int32_t capacity;                /* a term */
    bool is_open;
} ok_count;

/* Without a kernel, a copy from the first buffer to the second. Lists of terms are in the kernel's order. */
typedef struct {
    const char *nodes; /* for messages */
    const ok_kernel *kernel;
    int8_t place, size_count, attr_count, batch_rank, count_count;
    int16_t buffer_count, claim_count;
    bool is_fused;
    bool has_condition;
    int32_t condition; /* a term: whether some result that the call wants needs the step */
    bool is_staging; /* it copies between a port and its staging buffer */
    bool has_batch; /* its `...` is the graph's, followed by `batch` */
    bool is_late;
    bool asks_for_outputs; /* its kernel sets its counts, and then calls an `ok_supplier` for each output */
    const int32_t *claims; /* the late buffers that it is the first to write */
    const int32_t *buffers, *sizes, *attrs, *batch;
    const ok_count *counts; /* those that it makes */
} ok_step;

/* What a call knows about its places. Only devices.c opens any but the first. */
typedef struct {
    ok_device *device;
    void *stream;
    size_t arena_bytes; /* the slots, then the workspaces of whichever step is running */
    char *arena;
    size_t slot_bytes;
} ok_site;

typedef struct ok_route ok_route;
typedef struct ok_graph ok_graph;

/* So that a graph on the CPU alone needs no drivers. */
typedef struct {
    ok_status (*open)(const ok_route *route, ok_site *sites, ok_error *error);
    /* Between these, the graph's copies of its weights stay on their devices. */
    void (*hold)(const ok_graph *graph, const ok_site *caller);
    void (*let_go)(const ok_graph *graph);
    ok_status (*reserve)(ok_site *site, ok_error *error);
    void (*release)(ok_site *site);
    ok_status (*weights)(const ok_graph *graph, const ok_buffer *buffer, const ok_site *site, size_t bytes,
                         void **address, ok_error *error);
    ok_status (*copy)(const ok_site *from, const void *source, const ok_site *to, void *target, size_t bytes,
                      ok_error *error);
    ok_status (*wait)(const ok_site *site, ok_error *error);
} ok_transport;

extern const ok_transport ok_device_transport;

typedef struct {
    const int64_t *sizes;
    const ok_scalar *attrs;
} ok_symbols;

/* One way to run the graph, on one set of devices. `measure` returns false if a size overflows. */
struct ok_route {
    bool (*measure)(const ok_symbols *call, ok_scalar *terms);
    const ok_place *places;
    const ok_buffer *buffers;
    const ok_step *steps;
    int32_t term_count, place_count, buffer_count, slot_count, step_count;
    bool has_counts;
    const ok_transport *transport;
};

/* A call takes the first route whose devices are all there. */
struct ok_graph {
    const char *name;
    const ok_route *routes;
    int32_t route_count;
    const ok_weights_file *files;
    struct ok_uploads *uploads; /* graph/uploads.h; NULL if no weights go to a device */
};

ok_status ok_prepare_graph(const ok_graph *graph, ok_call *call);
ok_status ok_run_graph(const ok_graph *graph, ok_call *call, void *scratch, void *stream);
bool ok_is_graph_asynchronous(const ok_graph *graph);
ok_status ok_map_weights(ok_weights_file *files, int32_t count, const char *folder, ok_error *error);

#endif
