/* Runs a node in the pieces that its `parallel` annotation asks for, each on one thread. */
#ifndef OPKILN_PARTS_H
#define OPKILN_PARTS_H

#include "runtime/kernel.h"

#define OK_ABSENT (-1) /* in place of a slot in `sizes`, or of a port */

/* ---- split_by_batch and split_by_length ---- */

typedef enum {
    OK_UNCUT,
    OK_CUT_BATCH, /* along the first axis of `...` */
    OK_CUT_ROWS,  /* along a declared axis: the leading one, or that of the segments */
    OK_CUT_KEYS
} ok_cut;

typedef struct {
    ok_cut cut;
    int8_t axis; /* counted from the end */
    int8_t rank; /* without `...` */
    int8_t element_bytes;
    bool is_updated;
} ok_split_port;

typedef struct {
    const char *op;
    const ok_kernel *piece;
    const ok_split_port *ports;
    int32_t port_count;
    int64_t parts;                                                  /* 0 for one on each thread */
    int32_t rows_slot, keys_slot, origin_slot, whole_batch_slot;    /* of the piece's sizes */
    int32_t length_port;
    bool has_signed_lengths;
    bool needs_backup; /* one piece may fail after another has updated an input */
} ok_split;

ok_status ok_prepare_split(const ok_split *split, ok_call *call);
ok_status ok_run_split(const ok_split *split, ok_call *call, void *scratch);

/* ---- shard and shard_by_number ---- */

typedef enum { OK_SHARED, OK_TABLE, OK_PARTIAL } ok_shard_role;

typedef struct {
    ok_shard_role role;
    int8_t source; /* a port of the node, or the number of a partial result */
    int8_t element_bytes;
} ok_shard_port;

typedef struct {
    const ok_kernel *kernel;
    const ok_shard_port *ports;
    int32_t port_count;
} ok_shard_kernel;

/* One shard's share of a reduction. */
typedef struct {
    int64_t shape[OK_MAX_CORE_RANK]; /* without `...` */
    int32_t rank, element_bytes;
    bool is_batched;
} ok_partial;

typedef struct {
    const char *op;
    ok_shard_kernel shard, combine; /* shards that write rows leave nothing to combine */
    void (*describe_partials)(const ok_call *call, ok_partial *partials);
    int32_t partial_count;
    int64_t parts; /* 0 for one on each thread */
    int32_t table_port;
    int32_t rows_slot, part_slot, parts_slot, combined_parts_slot;
} ok_shards;

ok_status ok_prepare_shards(const ok_shards *shards, ok_call *call);
ok_status ok_run_shards(const ok_shards *shards, ok_call *call, void *scratch);

/* ---- Both ---- */

typedef struct {
    /* Fills in `piece`, whose `tensors` has room for `port_count`. False if there is nothing to do. */
    bool (*describe)(const void *context, int64_t part, ok_call *piece);
    const void *context;
    const ok_kernel *kernel;
    int32_t port_count;
    int64_t count;
} ok_parts;

/* How many threads the call may use. */
int32_t ok_threads_for(const ok_call *call);

/* Copies all of `call` but its tensors and its results. */
void ok_begin_part(ok_call *piece, const ok_call *call, ok_tensor *tensors);

/* Raises `bytes` to the scratch that `part` needs, and adds its work to the call's. */
ok_status ok_measure_part(const ok_parts *parts, int64_t part, ok_call *call, double *bytes);

/* Runs every part, on threads that share `bytes` of scratch evenly. The earliest failure is the call's. */
ok_status ok_run_parts(const ok_parts *parts, ok_call *call, char *scratch, size_t bytes);

#endif
