/* 16-bit floats, held as their bits. Narrowing rounds to nearest even. */

SIMD_INLINE u32 f32_bits(f32 x) { return (union { f32 value; u32 bits; }){.value = x}.bits; }
SIMD_INLINE f32 f32_from_bits(u32 bits) { return (union { f32 value; u32 bits; }){.bits = bits}.value; }
SIMD_INLINE f32 f32_from_bf16(u16 half) { return f32_from_bits((u32)half << 16); }

SIMD_INLINE u16 f32_to_bf16(f32 x) {
    u32 bits = f32_bits(x);
    return (u16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

SIMD_INLINE f32 f32_from_f16(u16 half) {
    u32 sign = (u32)(half & 0x8000) << 16, size = half & 0x7fff;
    if (size < 0x400) return f32_from_bits(sign | f32_bits((f32)size * 0x1p-24f));
    u32 rebias = size < 0x7c00 ? 127 - 15 : 255 - 31;
    return f32_from_bits(sign | ((size << 13) + (rebias << 23)));
}

SIMD_INLINE u16 f32_to_f16(f32 x) {
    f32 size = f32_abs(x);
    u32 sign = f32_bits(x) >> 16 & 0x8000, bits = f32_bits(size);
    if (!(size < 0x1p16f)) return (u16)(sign | (x != x ? 0x7e00 : 0x7c00));
    /* Floats just above 0.5 are spaced like float16's subnormals, so the addition does the rounding. */
    if (size < 0x1p-14f) return (u16)(sign | (f32_bits(size + 0.5f) - f32_bits(0.5f)));
    return (u16)(sign | (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

/* Truncates, and sets the last bit if anything was lost: a second rounding then acts as the only one. */
SIMD_INLINE f32 f64_round_to_odd(f64 x) {
    f32 nearest = (f32)x;
    return f32_from_bits((f32_bits(nearest) - (f64_abs(nearest) > f64_abs(x))) | (nearest != x));
}

SIMD_INLINE u16 f64_to_f16(f64 x) { return f32_to_f16(f64_round_to_odd(x)); }
SIMD_INLINE u16 f64_to_bf16(f64 x) { return f32_to_bf16(f64_round_to_odd(x)); }
