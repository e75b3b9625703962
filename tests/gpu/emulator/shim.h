// CUDA's built-ins on the host.
#include <math.h>
#include <string.h>

#include <utility>

#include "machine.h"

#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline
#define __launch_bounds__(...)

static const emulator::Index &threadIdx = emulator::thread_index, &blockIdx = emulator::block_index,
                             &blockDim = emulator::block_size, &gridDim = emulator::grid_size;

namespace emulator {

static char base;

template <class To, class From> To cast(From from) { return __builtin_bit_cast(To, from); }

template <class T> uint64_t to_word(T value) {
    uint64_t word = 0;
    return memcpy(&word, &value, sizeof value), word;
}

template <class T> T &from_word(T &value, uint64_t word) { return memcpy(&value, &word, sizeof value), value; }

template <class... Parameters, size_t... N>
void unpack(void (*kernel)(Parameters...), void **given, std::index_sequence<N...>) {
    kernel(*(Parameters *)given[N]...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void **given) {
    unpack(kernel, given, std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

#define EMULATED(name) \
    emulator::Kernel emulated_##name = {[](void **given) { emulator::call(name, given); }, &emulator::base};

static void __syncthreads() { emulator::barrier(); }
static void __threadfence() {}
static size_t __cvta_generic_to_shared(const void *address) { return emulator::shared_offset(address); }
static size_t __cvta_generic_to_global(const void *address) { return (size_t)address; }

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

static void __stwb(uint4 *place, uint4 bits) { *place = bits; }

#define SHUFFLE(name, mode)                                                                          \
    template <class T> T name(unsigned mask, T own, int argument, int width = 32) {                  \
        using namespace emulator;                                                                    \
        return from_word(own, shuffle(mode, mask, to_word(own), argument, width));                   \
    }
SHUFFLE(__shfl_sync, INDEX)
SHUFFLE(__shfl_up_sync, UP)
SHUFFLE(__shfl_down_sync, DOWN)
SHUFFLE(__shfl_xor_sync, BUTTERFLY)
#undef SHUFFLE

static unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
static int __any_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote) != 0; }
static int __all_sync(unsigned mask, int vote) { return emulator::ballot(mask, !vote) == 0; }
static void __syncwarp(unsigned mask = ~0u) { emulator::ballot(mask, false); }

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
