/* Device memory. A driver's own allocation is slow and its release waits for the device, so blocks are kept.
 * A kept block may still be in use by queued work: only the stream that it was allocated for may take it again. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "devices/driver.h"
#include "devices/pools.h"

#define GRAIN ((size_t)512)
#define MOST_KEPT_BLOCKS 256
#define KEPT_SHARE 4 /* at most a quarter of the device's memory is kept, by all libraries together */

typedef struct block {
    struct block *next;
    void *address;
    size_t bytes;
    uintptr_t queue;
    uint64_t bits; /* of a constant */
} block;

/* Each list has its newest block first. */
typedef struct {
    ok_device *device;
    block *used, *kept, *constants;
} device_pool;

static device_pool pools[OK_DEVICE_KINDS][OK_MAX_DEVICES];
static pthread_mutex_t locks[OK_DEVICE_KINDS] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                                                 PTHREAD_MUTEX_INITIALIZER};

static device_pool *lock_pool(ok_device *device)
{
    pthread_mutex_lock(&locks[device->kind]);
    device_pool *pool = &pools[device->kind][device->ordinal];
    __atomic_store_n(&pool->device, device, __ATOMIC_RELEASE);
    return pool;
}

static void unlock_pool(const device_pool *pool)
{
    pthread_mutex_unlock(&locks[pool->device->kind]);
}

/* Adds to what the process keeps on the device, and returns the total. */
static size_t count_kept(const ok_device *device, ptrdiff_t bytes)
{
    size_t *total = &ok_process_pools->kept_bytes[device->kind][device->ordinal];
    return __atomic_add_fetch(total, (size_t)bytes, __ATOMIC_RELAXED);
}

static block *unlink_block(block **link)
{
    block *found = *link;
    *link = found->next;
    return found;
}

static void push_block(block **list, block *pushed)
{
    pushed->next = *list;
    *list = pushed;
}

/* Frees the kept blocks from `link` on, and returns their bytes. */
static size_t free_blocks(device_pool *pool, block **link)
{
    ok_error ignored;
    if (!*link || ok_device_enter(pool->device, &ignored)) return 0;
    size_t bytes = 0;
    while (*link) {
        block *freed = unlink_block(link);
        pool->device->driver->free(pool->device, freed->address);
        bytes += freed->bytes;
        free(freed);
    }
    ok_device_leave(pool->device);
    count_kept(pool->device, -(ptrdiff_t)bytes);
    return bytes;
}

/* ---- The libraries of the process ---- */

static size_t free_kept(ok_device_kind kind, int32_t ordinal)
{
    ok_device *device = __atomic_load_n(&pools[kind][ordinal].device, __ATOMIC_ACQUIRE);
    if (!device || ok_device_is_inherited(device)) return 0;
    device_pool *pool = lock_pool(device);
    size_t bytes = free_blocks(pool, &pool->kept);
    unlock_pool(pool);
    return bytes;
}

static ok_pool_member this_library = {.free_kept = free_kept};
static ok_pools own_pools = {.members = &this_library};
ok_pools *ok_process_pools = &own_pools;

void *ok_join_pools(void *pools)
{
    if (!pools || pools == ok_process_pools) return ok_process_pools;
    ok_process_pools = pools;
    this_library.next = ok_process_pools->members;
    __atomic_store_n(&ok_process_pools->members, &this_library, __ATOMIC_RELEASE);
    return pools;
}

/* In every library but `spared`. Each takes its own lock, so the caller must hold none. */
static size_t free_kept_everywhere(ok_device_kind kind, int32_t ordinal, const ok_pool_member *spared)
{
    size_t bytes = 0;
    const ok_pool_member *member = __atomic_load_n(&ok_process_pools->members, __ATOMIC_ACQUIRE);
    for (; member; member = member->next)
        if (member != spared) bytes += member->free_kept(kind, ordinal);
    return bytes;
}

static size_t evict_residents(void)
{
    size_t bytes = 0;
    ok_resident *each = __atomic_load_n(&ok_process_pools->residents, __ATOMIC_ACQUIRE);
    for (; each; each = each->next) bytes += each->evict(each);
    return bytes;
}

/* Each library has its own `evict`, which tells another build from this one's other dtypes and devices. */
void ok_add_resident(ok_resident *added)
{
    ok_resident **head = &ok_process_pools->residents;
    added->next = __atomic_load_n(head, __ATOMIC_ACQUIRE);
    while (!__atomic_compare_exchange_n(head, &added->next, added, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {}
    for (ok_resident *each = added->next; each; each = each->next)
        if (each->evict != added->evict && strcmp(each->name, added->name) == 0) each->evict(each);
}

size_t ok_release_kept_blocks(void)
{
    size_t bytes = ok_free_host_blocks() + evict_residents();
    for (int kind = 0; kind < OK_DEVICE_KINDS; kind++)
        for (int ordinal = 0; ordinal < OK_MAX_DEVICES; ordinal++)
            bytes += free_kept_everywhere((ok_device_kind)kind, ordinal, NULL);
    return bytes;
}

/* ---- Blocks ---- */

static block *take_kept(device_pool *pool, size_t bytes, uintptr_t queue)
{
    for (block **link = &pool->kept; *link; link = &(*link)->next) {
        if ((*link)->queue != queue || bytes > (*link)->bytes || (*link)->bytes - bytes > bytes / 4) continue;
        count_kept(pool->device, -(ptrdiff_t)(*link)->bytes);
        return unlink_block(link);
    }
    return NULL;
}

static ok_status new_block(device_pool *pool, size_t bytes, block **made, ok_error *error)
{
    ok_device *device = pool->device;
    *made = calloc(1, sizeof **made);
    if (!*made) return ok_report(error, OK_MEMORY_ERROR, "%s: the host is out of memory", device->driver->name);
    (*made)->bytes = bytes;
    ok_status status = ok_device_enter(device, error);
    if (!status) {
        status = device->driver->allocate(device, bytes, &(*made)->address, error);
        ok_device_leave(device);
    }
    if (status) free(*made);
    return status;
}

static ok_status take_block(ok_device *device, size_t bytes, uintptr_t queue, void **address, ok_error *error)
{
    device_pool *pool = lock_pool(device);
    block *taken = take_kept(pool, bytes, queue);
    ok_status status = taken ? OK_SUCCESS : new_block(pool, bytes, &taken, error);
    if (!status) {
        taken->queue = queue;
        push_block(&pool->used, taken);
        *address = taken->address;
    }
    unlock_pool(pool);
    return status;
}

/* Freeing waits for the device, which would spoil a capture. */
static bool may_free(ok_device *device, void *stream)
{
    bool is_capturing;
    ok_error ignored;
    return !ok_device_is_capturing(device, stream, &is_capturing, &ignored) && !is_capturing;
}

ok_status ok_device_allocate(ok_device *device, size_t bytes, void *stream, void **address, ok_error *error)
{
    if (ok_device_is_inherited(device)) return ok_device_enter(device, error);
    size_t rounded = bytes > SIZE_MAX / 2 ? bytes : bytes ? (bytes + GRAIN - 1) / GRAIN * GRAIN : GRAIN;
    uintptr_t queue = ok_queue_of(device, stream);
    ok_status status = take_block(device, rounded, queue, address, error);
    if (status == OK_MEMORY_ERROR && may_free(device, stream) &&
        free_kept_everywhere(device->kind, device->ordinal, NULL))
        status = take_block(device, rounded, queue, address, error);
    if (status == OK_MEMORY_ERROR && may_free(device, stream) && evict_residents())
        status = take_block(device, rounded, queue, address, error);
    if (status != OK_MEMORY_ERROR) return status;
    return ok_report(error, status, "%s device %d (%s) has not enough memory for %zu bytes",
                     device->driver->name, device->ordinal, device->name, bytes);
}

/* The first kept block for which there is no room. */
static block **find_surplus(device_pool *pool)
{
    size_t room = pool->device->memory_bytes / KEPT_SHARE;
    block **link = &pool->kept;
    for (int count = 0; *link && count < MOST_KEPT_BLOCKS && (*link)->bytes <= room; count++) {
        room -= (*link)->bytes;
        link = &(*link)->next;
    }
    return link;
}

/* Moves the block at `address`, if it is in use, to a list of kept blocks. */
static bool keep_block(device_pool *pool, const void *address, block **list)
{
    block **link = &pool->used;
    while (*link && (*link)->address != address) link = &(*link)->next;
    if (!*link) return false;
    count_kept(pool->device, (ptrdiff_t)(*link)->bytes);
    push_block(list, unlink_block(link));
    return true;
}

size_t ok_device_free(ok_device *device, void *address)
{
    if (ok_device_is_inherited(device)) return 0;
    device_pool *pool = lock_pool(device);
    block *doomed = NULL;
    size_t bytes = keep_block(pool, address, &doomed) ? free_blocks(pool, &doomed) : 0;
    unlock_pool(pool);
    return bytes;
}

void ok_device_release(ok_device *device, void *address, void *stream)
{
    if (!address || ok_device_is_inherited(device)) return;
    device_pool *pool = lock_pool(device);
    if (keep_block(pool, address, &pool->kept)) {
        block **link = find_surplus(pool);
        if (*link && may_free(device, stream)) free_blocks(pool, link);
    }
    unlock_pool(pool);
    if (count_kept(device, 0) > device->memory_bytes / KEPT_SHARE && may_free(device, stream))
        free_kept_everywhere(device->kind, device->ordinal, &this_library);
}

static ok_status new_constant(device_pool *pool, uint64_t bits, block **made, ok_error *error)
{
    ok_status status = new_block(pool, GRAIN, made, error);
    if (status) return status;
    (*made)->bits = bits;
    const uint64_t widest[2] = {bits, 0}; /* as a complex128 */
    status = ok_upload(pool->device, (*made)->address, widest, sizeof widest, NULL, error);
    if (!status) status = ok_device_wait(pool->device, NULL, error);
    if (status) count_kept(pool->device, GRAIN);
    push_block(status ? &pool->kept : &pool->constants, *made);
    return status;
}

ok_status ok_device_constant(ok_device *device, uint64_t bits, void **address, ok_error *error)
{
    if (ok_device_is_inherited(device)) return ok_device_enter(device, error);
    device_pool *pool = lock_pool(device);
    block *found = pool->constants;
    while (found && found->bits != bits) found = found->next;
    ok_status status = found ? OK_SUCCESS : new_constant(pool, bits, &found, error);
    if (!status) *address = found->address;
    unlock_pool(pool);
    return status;
}
