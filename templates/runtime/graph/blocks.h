/* Memory of the host that a run allocates, once it knows the sizes. */
#ifndef OPKILN_BLOCKS_H
#define OPKILN_BLOCKS_H

#include <stdlib.h>
#include <sys/mman.h>

#define OK_BLOCK_ALIGNMENT 256 /* enough for any device */
#define OK_HUGE_PAGE_BYTES ((size_t)2 << 20)
#define OK_MAX_BLOCK_BYTES 0x1p47

typedef struct {
    char *memory;
    size_t bytes;
} ok_block;

/* For `free`. Faulting in small pages would cost more than most kernels do. */
static inline char *ok_allocate_block(size_t bytes) {
    const size_t unit = bytes >= OK_HUGE_PAGE_BYTES ? OK_HUGE_PAGE_BYTES : OK_BLOCK_ALIGNMENT;
    const size_t rounded = (bytes / unit + 1) * unit;
    char *memory = aligned_alloc(unit, rounded);
#ifdef MADV_HUGEPAGE
    if (memory && unit == OK_HUGE_PAGE_BYTES) madvise(memory, rounded, MADV_HUGEPAGE);
#endif
    return memory;
}

#endif
