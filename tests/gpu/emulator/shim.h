// CUDA's built-ins on the host. The threads of a block are fibers, which take turns at barriers and shuffles.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

extern "C" float expf(float), sqrtf(float), fabsf(float), tanhf(float), fmaf(float, float, float);

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim;

namespace emulator {

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
static struct Fiber { ucontext_t context; State state; uint64_t offered; char stack[1 << 15]; } fibers[1024];
static ucontext_t scheduler;
static unsigned current;
static void (*entry)(void **);
static void **arguments;

template <class To, class From> To cast(From from) { return __builtin_bit_cast(To, from); }

static void pause(State state) {
    fibers[current].state = state;
    swapcontext(&fibers[current].context, &scheduler);
}

static void begin() {
    entry(arguments);
    fibers[current].state = DONE;
}

// A warp runs as far as it can before the next one starts, so a missing barrier gives wrong numbers.
static State run_warp(unsigned first, unsigned end) {
    for (;;) {
        for (current = first; current < end; current++) {
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y};
            if (fibers[current].state != DONE) swapcontext(&scheduler, &fibers[current].context);
        }
        for (unsigned thread = first; thread < end; thread++)
            if (fibers[thread].state != fibers[first].state) abort();  // the warp has diverged
        if (fibers[first].state != AT_SHUFFLE) return fibers[first].state;
    }
}

static void run_block() {
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    for (Fiber *fiber = fibers; fiber < fibers + threads; fiber++) {
        getcontext(&fiber->context);
        fiber->context.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
        fiber->context.uc_link = &scheduler;
        fiber->state = READY;
        makecontext(&fiber->context, begin, 0);
    }
    for (State state = READY; state != DONE;)
        for (unsigned first = 0; first < threads; first += 32) {
            const State reached = run_warp(first, first + 32 < threads ? first + 32 : threads);
            if (first > 0 && reached != state) abort();  // only some warps came to a barrier
            state = reached;
        }
}

template <class... Parameters, size_t... N>
void unpack(void (*kernel)(Parameters...), void **given, std::index_sequence<N...>) {
    kernel(*(Parameters *)given[N]...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void **given) {
    unpack(kernel, given, std::index_sequence_for<Parameters...>());
}

static void launch(void (*kernel)(void **), const unsigned *sizes, void **given) {
    entry = kernel;
    arguments = given;
    blockDim = {sizes[3], sizes[4], sizes[5]};
    for (blockIdx.z = 0; blockIdx.z < sizes[2]; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < sizes[1]; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < sizes[0]; blockIdx.x++) run_block();
}

}  // namespace emulator

#define EMULATED(name)                                                             \
    extern "C" void launch_##name(const unsigned *sizes, void **given) {           \
        emulator::launch([](void **own) { emulator::call(name, own); }, sizes, given); \
    }

static void __syncthreads() { emulator::pause(emulator::AT_BARRIER); }
static void __threadfence() {}

struct uint4 { unsigned x, y, z, w; };

static void __stwb(uint4 *place, uint4 bits) {
    if ((uintptr_t)place % 16) abort();
    *place = bits;
}

template <class T> T __shfl_xor_sync(unsigned mask, T own, int distance) {
    using namespace emulator;
    if (mask != ~0u || distance >= 32) abort();
    fibers[current].offered = own;
    pause(AT_SHUFFLE);
    const T other = (T)fibers[current ^ distance].offered;
    pause(AT_SHUFFLE);
    return other;
}

static uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
static uint32_t __float_as_uint(float x) { return emulator::cast<uint32_t>(x); }
static float __uint_as_float(uint32_t bits) { return emulator::cast<float>(bits); }
static long long __double_as_longlong(double x) { return emulator::cast<long long>(x); }
static double __longlong_as_double(long long bits) { return emulator::cast<double>(bits); }

template <class T, class U> T atomicAdd(T *place, U value) { return std::exchange(*place, *place + value); }
inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0 * x : x; } // as on a device's global memory
inline float atomicAdd(float *place, float value) {
    return std::exchange(*place, flushed(flushed(*place) + flushed(value)));
}
template <class T> T atomicMax(T *place, T value) { return std::exchange(*place, *place < value ? value : *place); }
template <class T> T atomicCAS(T *place, T old, T next) { return std::exchange(*place, *place == old ? next : *place); }
