/* What the libraries of one process share, so that together they keep no more memory than one would.
 * Libraries of other versions may share it too: the binding's key for it must change whenever it does. */
#ifndef OPKILN_POOLS_H
#define OPKILN_POOLS_H

#include "devices/device.h"

#define OK_HOST_SHELVES 64

/* A block belongs to the library that allocated it, as OpenCL's contexts do. */
typedef struct ok_pool_member {
    struct ok_pool_member *next;
    size_t (*free_kept)(ok_device_kind kind, int32_t ordinal); /* returns the bytes */
} ok_pool_member;

/* A graph that has copied its weights to a device. Its next call can copy them again. */
typedef struct ok_resident {
    struct ok_resident *next;
    const char *name;
    size_t (*evict)(struct ok_resident *self); /* returns the bytes, which are 0 while a call uses them */
} ok_resident;

typedef struct {
    ok_pool_member *members; /* both lists only grow, at their heads */
    ok_resident *residents;
    size_t kept_bytes[OK_DEVICE_KINDS][OK_MAX_DEVICES];
    void *host_shelves[OK_HOST_SHELVES];
} ok_pools;

extern ok_pools *ok_process_pools;

/* Before this library's first call, and on one thread at a time. `pools` is NULL, or an earlier result. */
void *ok_join_pools(void *pools);

/* Once for each graph. Libraries are never unloaded, so this evicts the other builds of it: those of its name. */
void ok_add_resident(ok_resident *added);

#endif
