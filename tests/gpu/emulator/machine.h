// What a compiled module asks of the emulated device, which is in the driver's library and so is optimised.
#pragma once
#include <stddef.h>
#include <stdint.h>

namespace emulator {

struct Index { unsigned x, y, z; };
extern Index thread_index, block_index, block_size, grid_size;
extern char *dynamic_shared;

// What a module exports for each kernel.
struct Kernel {
    void (*entry)(void **arguments);
    const char *base;       // any static variable of the module
    unsigned allowed_bytes; // of dynamic shared memory, once cuFuncSetAttribute has set it
};

[[noreturn]] void trap(const char *reason);
void barrier();

// An address in shared memory has 32 bits, and counts from a place in the module that is running.
uint32_t shared_offset(const void *address);

// An instruction's operands, one to a word, in the order of its text. `site` tells calls of one wrapper apart.
struct Operands {
    uint64_t in[10], out[4];
    const void *site;
};

enum Type { F16, BF16, TF32, F32, S8, U8 };
enum Shuffle { INDEX, UP, DOWN, BUTTERFLY };

void convert(Operands &own, Type to, Type from, int count);
void dp4a(Operands &own, Type a, Type b);
void mma(Operands &own, Type a, Type b);
void ldmatrix(Operands &own, int count, bool is_transposed);
void copy_async(Operands &own);
void commit_group(Operands &own);
void wait_group(Operands &own);
uint64_t shuffle(Shuffle mode, unsigned mask, uint64_t value, int argument, int width);
uint32_t ballot(unsigned mask, bool vote);

}  // namespace emulator
