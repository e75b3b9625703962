/* Arithmetic on sizes. Each sets *overflow if the true result does not fit, and never clears it. */

SIMD_INLINE i64 i64_checked_add(i64 a, i64 b, bool *overflow) {
    i64 sum;
    if (__builtin_add_overflow(a, b, &sum)) *overflow = true;
    return sum;
}

SIMD_INLINE i64 i64_checked_sub(i64 a, i64 b, bool *overflow) {
    i64 difference;
    if (__builtin_sub_overflow(a, b, &difference)) *overflow = true;
    return difference;
}

SIMD_INLINE i64 i64_checked_mul(i64 a, i64 b, bool *overflow) {
    i64 product;
    if (__builtin_mul_overflow(a, b, &product)) *overflow = true;
    return product;
}

SIMD_INLINE i64 i64_checked_neg(i64 a, bool *overflow) { return i64_checked_sub(0, a, overflow); }

SIMD_INLINE i64 i64_checked_shl(i64 a, i64 count, bool *overflow) {
    i64 shifted = i64_shl(a, count);
    if (count >= 0 && a != 0 && (count >= 64 || shifted >> count != a)) *overflow = true;
    return shifted;
}

SIMD_FUNCTION i64 i64_checked_pow(i64 base, i64 exponent, bool *overflow) {
    if (exponent < 0) return i64_pow(base, exponent);
    i64 power = 1;
    for (; exponent != 0; exponent >>= 1) {
        if (exponent & 1) power = i64_checked_mul(power, base, overflow);
        if (exponent > 1) base = i64_checked_mul(base, base, overflow);
    }
    return power;
}
