/* Philox4x32-10 with the key (seed low, seed high) and the counter (low, high, 0, 0).
 * The top 24 bits of its first word make a float in [0, 1). */
SIMD_FUNCTION f32 f32_random(i64 seed, i64 counter) {
    u32 key0 = (u32)seed, key1 = (u32)((u64)seed >> 32);
    u32 word0 = (u32)counter, word1 = (u32)((u64)counter >> 32), word2 = 0, word3 = 0;
    for (int round = 0; round < 10; round++) {
        u64 product0 = (u64)word0 * 0xd2511f53, product2 = (u64)word2 * 0xcd9e8d57;
        word0 = (u32)(product2 >> 32) ^ word1 ^ key0;
        word1 = (u32)product2;
        word2 = (u32)(product0 >> 32) ^ word3 ^ key1;
        word3 = (u32)product0;
        key0 += 0x9e3779b9;
        key1 += 0xbb67ae85;
    }
    return (f32)(word0 >> 8) * 0x1p-24f;
}
