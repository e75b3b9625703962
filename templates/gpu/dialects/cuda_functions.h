OK_FUNCTION int ok_thread(void) { return threadIdx.x; }
OK_FUNCTION int ok_block_size(void) { return blockDim.x; }
OK_FUNCTION i64 ok_block(void) { return blockIdx.x; }
OK_FUNCTION void ok_barrier(void) { __syncthreads(); }
OK_FUNCTION void ok_fence(void) { __threadfence(); }
OK_FUNCTION u64 ok_high_product(u64 a, u64 b) { return __umul64hi(a, b); }

OK_FUNCTION u32 f32_bits(f32 x) { return __float_as_uint(x); }
OK_FUNCTION f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
OK_FUNCTION u64 f64_to_word(f64 x) { return (u64)__double_as_longlong(x); }
OK_FUNCTION f64 f64_from_word(u64 word) { return __longlong_as_double((i64)word); }

OK_FUNCTION f32 f32_from_f16(u16 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

OK_FUNCTION u16 f32_to_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

/* Within a warp, threads need no memory to exchange values. */
OK_FUNCTION u32 ok_exchange32(u32 own, int round, u64 *shared) {
    return round < 5 ? __shfl_xor_sync(~0u, own, 1 << round) : (u32)ok_exchange(own, round, shared);
}

OK_FUNCTION u64 ok_exchange64(u64 own, int round, u64 *shared) {
    return round < 5 ? __shfl_xor_sync(~0u, (unsigned long long)own, 1 << round) : ok_exchange(own, round, shared);
}

OK_FUNCTION u32 ok_raise32(volatile u32 *place, u32 value) { return atomicMax((u32 *)place, value); }
OK_FUNCTION u32 ok_swap32(volatile u32 *place, u32 old, u32 next) { return atomicCAS((u32 *)place, old, next); }

OK_FUNCTION u64 ok_swap64(volatile u64 *place, u64 old, u64 next) {
    return atomicCAS((unsigned long long *)place, (unsigned long long)old, (unsigned long long)next);
}

/* atomicAdd flushes subnormal numbers to zero. Beside a value from 2^-100 up, that changes no sum. */
OK_FUNCTION void f32_atomic_add(f32 *place, f32 value) {
    if (f32_bits(value) << 1 >= (127u - 100) << 24) {
        atomicAdd(place, value);
        return;
    }
    for (u32 old = *(volatile u32 *)place;;) {
        const u32 next = f32_bits(f32_from_bits(old) + value);
        const u32 seen = next == old ? old : ok_swap32((u32 *)place, old, next);
        if (seen == old) return;
        old = seen;
    }
}

OK_FUNCTION void f64_atomic_add(f64 *place, f64 value) { atomicAdd(place, value); }
OK_FUNCTION void u32_atomic_add(u32 *place, u32 value) { atomicAdd(place, value); }
OK_FUNCTION void i32_atomic_add(i32 *place, i32 value) { atomicAdd(place, value); }
OK_FUNCTION void u64_atomic_add(u64 *place, u64 value) { atomicAdd((unsigned long long *)place, value); }
OK_FUNCTION void i64_atomic_add(i64 *place, i64 value) { u64_atomic_add((u64 *)place, (u64)value); }
