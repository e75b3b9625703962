/* A kernel for each wrapper of cuda_matrix.h.j2. Each is one warp, and works in place on the words that it is given. */
typedef struct { u64 words[1]; } ok_words;

#define ARGUMENTS const ok_words ok_in, u32 *data, i64 offset
#define LANE ok_thread()

/* Each lane has 10 words: a, b and c. */
#define PRODUCT(mma, Sum)                         \
    u32 *const own = data + 10 * LANE;            \
    Sum c[4];                                     \
    memcpy(c, own + 6, sizeof c);                 \
    mma(c, own, own + 4);                         \
    memcpy(own + 6, c, sizeof c);

OK_KERNEL mma_f16(ARGUMENTS) { PRODUCT(ok_mma_f16, f32) }
OK_KERNEL mma_bf16(ARGUMENTS) { PRODUCT(ok_mma_bf16, f32) }
OK_KERNEL mma_tf32(ARGUMENTS) { PRODUCT(ok_mma_tf32, f32) }
OK_KERNEL mma_s8s8(ARGUMENTS) { PRODUCT(ok_mma_s8s8, i32) }
OK_KERNEL mma_s8u8(ARGUMENTS) { PRODUCT(ok_mma_s8u8, i32) }
OK_KERNEL mma_u8s8(ARGUMENTS) { PRODUCT(ok_mma_u8s8, i32) }
OK_KERNEL mma_u8u8(ARGUMENTS) { PRODUCT(ok_mma_u8u8, i32) }

OK_KERNEL dp4a(ARGUMENTS) {
    u32 *const own = data + 4 * LANE;
    const u32 a = own[0], b = own[1], sum = own[2];
    own[0] = ok_dp4a_s8s8(a, b, sum), own[1] = ok_dp4a_s8u8(a, b, sum);
    own[2] = ok_dp4a_u8s8(a, b, sum), own[3] = ok_dp4a_u8u8(a, b, sum);
}

OK_KERNEL roundings(ARGUMENTS) {
    u32 *const own = data + 3 * LANE;
    const f32 low = f32_from_bits(own[0]), high = f32_from_bits(own[1]);
    own[0] = ok_pack_f16(low, high), own[1] = ok_pack_bf16(low, high), own[2] = ok_to_tf32(low);
}

OK_KERNEL shuffles(ARGUMENTS) {
    f32 *const own = (f32 *)data + 5 * LANE, x = *own;
    own[0] = __shfl_sync(~0u, x, 3, 8), own[1] = __shfl_up_sync(~0u, x, 2);
    own[2] = __shfl_down_sync(~0u, x, 2, 16), own[3] = __shfl_xor_sync(~0u, x, 5);
    own[4] = __ballot_sync(~0u, x < 7);
}

/* Lane n's 16 bytes go to shared memory, the launch's word apart. Then they come back both ways. */
OK_KERNEL matrices(ARGUMENTS) {
    char *const row = ok_dynamic_shared() + LANE * ok_in.words[0];
    memcpy(row, data + 4 * LANE, 16);
    ok_barrier();
    ok_ldmatrix(data + 4 * LANE, row);
    ok_ldmatrix_transposed(data + 128 + 4 * LANE, row);
}

/* Three groups, of LANE % 17 bytes each. What the launch's word leaves pending is read too early. */
OK_KERNEL copies(ARGUMENTS) {
    OK_SHARED __align__(16) u32 staged[3][128];
    for (int group = 0; group < 3; group++) {
        ok_copy_async(staged[group] + 4 * LANE, data + 128 * group + 4 * LANE, LANE % 17);
        ok_commit_copies();
    }
    ok_wait_copies(ok_in.words[0]);
    for (int group = 0; group < 3; group++) memcpy(data + 128 * group + 4 * LANE, staged[group] + 4 * LANE, 16);
}

/* A 16x16 by 16x16 product of row-major halves, as a schedule would do it. */
OK_KERNEL tile(ARGUMENTS) {
    char *const staged = ok_dynamic_shared();
    for (int n = LANE; n < 64; n += 32) ok_copy_async(staged + 16 * n, data + 4 * n, 16);
    ok_commit_copies();
    ok_wait_copies(0);
    ok_barrier();
    u32 a[4], b[4];
    ok_ldmatrix(a, staged + LANE % 16 * 32 + LANE / 16 * 16);
    ok_ldmatrix_transposed(b, staged + 512 + LANE % 16 * 32 + LANE / 16 * 16);
    for (int half = 0; half < 2; half++) {
        f32 c[4] = {};
        ok_mma_f16(c, a, b + 2 * half);
        for (int n = 0; n < 4; n++)
            data[(LANE / 4 + n / 2 * 8) * 16 + half * 8 + LANE % 4 * 2 + n % 2] = f32_bits(c[n]);
    }
}

OK_KERNEL diverged(ARGUMENTS) {
    f32 c[4] = {};
    if (LANE < 16) ok_mma_f16(c, data, data);
    else ok_mma_f16(c, data + 1, data);
}

OK_KERNEL misaligned_source(ARGUMENTS) { ok_copy_async(ok_dynamic_shared(), data + 1, 16); }
OK_KERNEL stray_target(ARGUMENTS) { ok_copy_async(ok_dynamic_shared() + 16 * LANE, data, 16); }
