// The threads of a block, as the rest of the driver sees them.
#pragma once
#include <deque>

#include "machine.h"

namespace emulator {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, MOST_SHARED_BYTES = 227 << 10;

// A cp.async that has not landed.
struct Copy {
    char *to;
    const char *from;
    unsigned size, source_size, group;
};

struct Copies {
    std::deque<Copy> pending;
    unsigned committed;
};

Copies &own_copies();
char *shared_address(uint64_t offset, unsigned size);

// Waits for the rest of the warp, which must come with the same `instruction` and `variant`. It then runs once.
using Collective = void (*)(Operands *const lanes[], unsigned count, int variant);
void with_warp(Collective instruction, int variant, Operands &own);

void launch(const Kernel &kernel, Index blocks, Index threads, unsigned shared_bytes, void **arguments);

}  // namespace emulator
