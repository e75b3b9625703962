/* Memory on the host, for a call on a device. Released blocks are kept: one for each call that has run at the
 * same time as another. A thread owns whichever it takes off a shelf, so there is no lock for a fork to copy. */
#include <stdlib.h>

#include "devices/driver.h"
#include "devices/pools.h"

typedef struct {
    size_t bytes;
    _Alignas(OK_SCRATCH_ALIGNMENT) char data[];
} host_block;

static host_block *take_any(void)
{
    host_block *taken = NULL;
    for (int shelf = 0; !taken && shelf < OK_HOST_SHELVES; shelf++)
        taken = __atomic_exchange_n(&ok_process_pools->host_shelves[shelf], NULL, __ATOMIC_ACQUIRE);
    return taken;
}

ok_status ok_host_allocate(size_t bytes, void **address, ok_error *error)
{
    host_block *block = take_any();
    if (!block || block->bytes < bytes) {
        free(block);
        void *fresh;
        if (bytes > SIZE_MAX / 2 || posix_memalign(&fresh, OK_SCRATCH_ALIGNMENT, sizeof *block + bytes))
            return ok_report(error, OK_MEMORY_ERROR, "not enough memory for %zu bytes on the host", bytes);
        block = fresh;
        block->bytes = bytes;
    }
    *address = block->data;
    return OK_SUCCESS;
}

void ok_host_release(void *address)
{
    host_block *block = (host_block *)((char *)address - offsetof(host_block, data));
    for (int shelf = 0; shelf < OK_HOST_SHELVES; shelf++) {
        void *vacant = NULL, **place = &ok_process_pools->host_shelves[shelf];
        if (__atomic_compare_exchange_n(place, &vacant, block, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
    }
    free(block);
}

size_t ok_free_host_blocks(void)
{
    size_t bytes = 0;
    for (host_block *block; (block = take_any()); free(block)) bytes += block->bytes;
    return bytes;
}
