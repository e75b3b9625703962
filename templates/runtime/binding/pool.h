/* Memory for large outputs and scratch. Faulting in fresh pages costs more than most kernels do, so blocks
 * ask for huge pages, and a few that were freed lately are kept for later calls. The GIL guards them. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define LARGE_BYTES (MIB / 4)
#define HUGE_PAGE_BYTES (2 * MIB)

#define POOL_BLOCKS 8
#define POOL_BYTES (512 * MIB)
/* A miss shows that the pool is of little use. This much stays, for programs that alternate sizes. */
#define POOL_BYTES_AFTER_MISS (64 * MIB)

typedef struct {
    void *blocks[POOL_BLOCKS]; /* the oldest first */
    int count;
    size_t bytes;
} block_pool;

static block_pool *pool; /* the process's; see `join_process_memory` */

static size_t round_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A block starts on a page. The page before it ends with its capacity. */
static size_t *capacity_of(void *block)
{
    return (size_t *)block - 1;
}

RARE static void *map_block(size_t bytes)
{
    size_t page = page_bytes(), capacity = round_up(bytes, page);
    size_t alignment = capacity >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : page;
    size_t length = capacity + alignment;
    char *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;

    char *block = (char *)round_up((size_t)start + page, alignment);
    size_t before = (size_t)(block - page - start), after = length - before - page - capacity;
    if (before) munmap(start, before);
    if (after) munmap(block + capacity, after);
#ifdef MADV_HUGEPAGE
    if (capacity >= HUGE_PAGE_BYTES) madvise(block, capacity, MADV_HUGEPAGE);
#endif
    *capacity_of(block) = capacity;
    return block;
}

RARE static void unmap_block(void *block)
{
    munmap((char *)block - page_bytes(), page_bytes() + *capacity_of(block));
}

__attribute__((noinline)) static void *take_from_pool(int position)
{
    void *block = pool->blocks[position];
    pool->bytes -= *capacity_of(block);
    pool->count--;
    for (; position < pool->count; position++) pool->blocks[position] = pool->blocks[position + 1];
    return block;
}

__attribute__((noinline)) static void shrink_pool(size_t bytes)
{
    while (pool->bytes > bytes) unmap_block(take_from_pool(0));
}

/* Gives back what is kept for later calls, here and elsewhere. */
static size_t release_all_memory(void);

__attribute__((noinline)) static void *acquire_block(size_t bytes)
{
    if (bytes > SIZE_MAX / 2) return NULL;
    /* The newest is the likeliest to be in the cache. */
    for (int position = pool->count - 1; position >= 0; position--) {
        size_t capacity = *capacity_of(pool->blocks[position]);
        if (bytes <= capacity && capacity <= bytes + bytes / 4) return take_from_pool(position);
    }
    shrink_pool(POOL_BYTES_AFTER_MISS);
    void *block = map_block(bytes);
    if (block) return block;
    release_all_memory();
    return map_block(bytes);
}

__attribute__((noinline)) static void release_block(void *block)
{
    size_t capacity = *capacity_of(block);
    if (capacity < LARGE_BYTES || capacity > POOL_BYTES) {
        unmap_block(block);
        return;
    }
    shrink_pool(POOL_BYTES - capacity);
    if (pool->count == POOL_BLOCKS) unmap_block(take_from_pool(0));
    pool->blocks[pool->count++] = block;
    pool->bytes += capacity;
}
