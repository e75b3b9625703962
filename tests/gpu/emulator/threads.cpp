// The threads of a block are fibers, which take turns at barriers and at instructions of the whole warp.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include "threads.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <mutex>

namespace emulator {

Index thread_index, block_index, block_size, grid_size;
char *dynamic_shared;

namespace {

constexpr size_t STACK_BYTES = 1 << 18, GUARD_BYTES = 1 << 18, SHARED_ROOM = 1 << 18;
constexpr uint32_t DYNAMIC = 1u << 31;  // the offset of dynamic shared memory; a module's own is below it

enum State { READY, WITH_WARP, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf context;  // swapcontext would make a system call at each switch
    bool exists;
    State state;
    Index index;
    Collective instruction;
    int variant;
    Operands *operands;
    Copies copies;
} fibers[MOST_THREADS], *current;

jmp_buf scheduler;
Kernel running;
void **arguments;
unsigned dynamic_bytes;

// Memory between two stretches that fault.
char *guarded(size_t bytes) {
    char *start = (char *)mmap(NULL, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE)) trap("out of memory");
    return start + GUARD_BYTES;
}

void pause(State state) {
    current->state = state;
    if (!_setjmp(current->context)) _longjmp(scheduler, 1);
}

// A fiber serves the same thread of every block.
void serve() {
    for (;;) {
        running.entry(arguments);
        pause(DONE);
    }
}

void create() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {guarded(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    current->exists = true;
    setcontext(&context);
}

void resume(Fiber *fiber) {
    current = fiber;
    thread_index = fiber->index;
    if (_setjmp(scheduler)) return;
    if (current->exists) _longjmp(current->context, 1);
    create();
}

bool keep_step(const Fiber &one, const Fiber &other) {
    if (one.state != WITH_WARP || other.state != WITH_WARP) return one.state == other.state;
    return one.instruction == other.instruction && one.variant == other.variant &&
           one.operands->site == other.operands->site;
}

// A warp runs as far as it can before the next one starts, so a missing barrier gives wrong numbers.
State run_warp(Fiber *warp, unsigned count) {
    for (;;) {
        Operands *lanes[WARP];
        for (unsigned lane = 0; lane < count; lane++) {
            resume(warp + lane);
            if (!keep_step(*warp, warp[lane])) trap("the warp has diverged");
            lanes[lane] = warp[lane].operands;
        }
        if (warp->state != WITH_WARP) return warp->state;
        warp->instruction(lanes, count, warp->variant);
    }
}

void run_block(unsigned threads) {
    memset(dynamic_shared, 0xff, dynamic_bytes);
    for (Fiber *fiber = fibers; fiber < fibers + threads; fiber++) fiber->copies.pending.clear();
    for (State state = READY; state != DONE;)
        for (unsigned first = 0; first < threads; first += WARP) {
            const State reached = run_warp(fibers + first, std::min(WARP, threads - first));
            if (first > 0 && reached != state) trap("only some warps came to a barrier");
            state = reached;
        }
}

}  // namespace

void trap(const char *reason) {
    fprintf(stderr, "emulator: %s (block %u, thread %u)\n", reason, block_index.x, thread_index.x);
    abort();
}

void barrier() { pause(AT_BARRIER); }
Copies &own_copies() { return current->copies; }

void with_warp(Collective instruction, int variant, Operands &own) {
    current->instruction = instruction;
    current->variant = variant;
    current->operands = &own;
    pause(WITH_WARP);
}

static uintptr_t static_origin() { return ((uintptr_t)running.base & -(uintptr_t)1024) - DYNAMIC / 2; }

uint32_t shared_offset(const void *address) {
    const uintptr_t dynamic = (const char *)address - dynamic_shared, own = (uintptr_t)address - static_origin();
    if (dynamic < dynamic_bytes + GUARD_BYTES) return DYNAMIC + dynamic;
    if (own >= DYNAMIC) trap("an address is not in shared memory");
    return own;
}

char *shared_address(uint64_t offset, unsigned size) {
    if (offset % size) trap("an address in shared memory is misaligned");
    if (offset < DYNAMIC) return (char *)(static_origin() + offset);
    if (offset - DYNAMIC + size > dynamic_bytes) trap("an address is past the launch's shared memory");
    return dynamic_shared + (offset - DYNAMIC);
}

void launch(const Kernel &kernel, Index blocks, Index threads, unsigned shared_bytes, void **given) {
    static std::mutex one_at_a_time;
    static char *const shared_end = guarded(SHARED_ROOM) + SHARED_ROOM;
    const std::lock_guard<std::mutex> lock(one_at_a_time);
    running = kernel, arguments = given, grid_size = blocks, block_size = threads;
    dynamic_bytes = shared_bytes;
    dynamic_shared = shared_end - (shared_bytes + 127) / 128 * 128;  // so that a plain access past it faults too
    const unsigned count = threads.x * threads.y * threads.z;
    for (unsigned n = 0; n < count; n++)
        fibers[n].index = {n % threads.x, n / threads.x % threads.y, n / threads.x / threads.y};
    for (block_index.z = 0; block_index.z < blocks.z; block_index.z++)
        for (block_index.y = 0; block_index.y < blocks.y; block_index.y++)
            for (block_index.x = 0; block_index.x < blocks.x; block_index.x++) run_block(count);
}

}  // namespace emulator
