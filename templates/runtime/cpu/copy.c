/* Strided copies, a plane at a time: the axis on which the target is densest by that of the source. */
#include "runtime/copy.h"

#include "runtime/walk.h"
#include "simd/types.h"

#define PREFETCH_ROWS 16

typedef struct {
    int64_t length, target, source; /* strides in bytes */
} ok_span;

#define COPY_ELEMENTS(type)                   \
    for (int64_t n = 0; n < span.length; n++) \
        *(type *)(target + n * span.target) = *(const type *)(source + n * span.source)

static void copy_span(char *target, const char *source, ok_span span, int bytes) {
    if (span.target == bytes && span.source == bytes)
        __builtin_memcpy(target, source, (size_t)(span.length * bytes));
    else if (bytes == 4) COPY_ELEMENTS(u32);
    else if (bytes == 8) COPY_ELEMENTS(u64);
    else if (bytes == 2) COPY_ELEMENTS(u16);
    else COPY_ELEMENTS(u8);
}

/* Four rows of four elements become four columns. */
#define TRANSPOSE(V)                                                                      \
    do {                                                                                  \
        V in[4], pairs[4], out[4];                                                        \
        _Pragma("GCC unroll 4") for (int n = 0; n < 4; n++)                               \
            __builtin_memcpy(&in[n], source + n * source_row, sizeof(V));                 \
        pairs[0] = __builtin_shufflevector(in[0], in[1], 0, 4, 2, 6);                     \
        pairs[1] = __builtin_shufflevector(in[0], in[1], 1, 5, 3, 7);                     \
        pairs[2] = __builtin_shufflevector(in[2], in[3], 0, 4, 2, 6);                     \
        pairs[3] = __builtin_shufflevector(in[2], in[3], 1, 5, 3, 7);                     \
        out[0] = __builtin_shufflevector(pairs[0], pairs[2], 0, 1, 4, 5);                 \
        out[1] = __builtin_shufflevector(pairs[1], pairs[3], 0, 1, 4, 5);                 \
        out[2] = __builtin_shufflevector(pairs[0], pairs[2], 2, 3, 6, 7);                 \
        out[3] = __builtin_shufflevector(pairs[1], pairs[3], 2, 3, 6, 7);                 \
        _Pragma("GCC unroll 4") for (int n = 0; n < 4; n++)                               \
            __builtin_memcpy(target + n * target_row, &out[n], sizeof(V));                \
    } while (0)

SIMD_INLINE void transpose_block(char *target, int64_t target_row, const char *source, int64_t source_row,
                                 int bytes) {
    if (bytes == 4) TRANSPOSE(u32x4);
    else if (bytes == 8) TRANSPOSE(u64x4);
    else TRANSPOSE(u16x4);
}

/* The shorter axis is the inner one: across it lie the few lines that are far from each other's rows. */
static void copy_plane(char *target, const char *source, ok_span written, ok_span read, int bytes) {
    const bool writes_inside = written.length <= read.length;
    const ok_span inner = writes_inside ? written : read, outer = writes_inside ? read : written;
    const bool has_blocks = written.target == bytes && read.source == bytes && bytes > 1;
    const int64_t inner_blocks = has_blocks ? inner.length & -4 : 0;
    int64_t row = 0;
    for (; inner_blocks && row + 4 <= outer.length; row += 4) {
        char *to = target + row * outer.target;
        const char *from = source + row * outer.source;
        for (int ahead = PREFETCH_ROWS; ahead < PREFETCH_ROWS + 4; ahead++)
            for (int64_t line = 0; line < ok_least(inner.length * bytes, 512); line += 64)
                __builtin_prefetch(writes_inside ? to + ahead * outer.target + line
                                                 : from + ahead * outer.source + line);
        for (int64_t n = 0; n < inner_blocks; n += 4)
            transpose_block(to + n * inner.target, read.target,
                            from + n * inner.source, written.source, bytes);
        const ok_span column = {4, outer.target, outer.source};
        for (int64_t n = inner_blocks; n < inner.length; n++)
            copy_span(to + n * inner.target, from + n * inner.source, column, bytes);
    }
    /* The rest goes along the longer axis, in pieces whose lines stay in the L1 cache. */
    for (; row < outer.length; row += 64) {
        const ok_span piece = {ok_least(64, outer.length - row), outer.target, outer.source};
        for (int64_t n = 0; n < inner.length; n++)
            copy_span(target + row * outer.target + n * inner.target,
                      source + row * outer.source + n * inner.source, piece, bytes);
    }
}

static void copy_spans(char *target, const char *source, const ok_span *spans, int count, bool has_plane,
                       int bytes) {
    if (count == 1) copy_span(target, source, spans[0], bytes);
    else if (count == 2 && has_plane) copy_plane(target, source, spans[0], spans[1], bytes);
    else for (int64_t n = 0; n < spans[count - 1].length; n++)
        copy_spans(target + n * spans[count - 1].target, source + n * spans[count - 1].source,
                   spans, count - 1, has_plane, bytes);
}

static void swap(ok_span *a, ok_span *b) {
    const ok_span held = *a;
    *a = *b;
    *b = held;
}

void ok_copy(void *target, const int64_t *target_strides, const void *source, const int64_t *source_strides,
             const int64_t *shape, int rank, int bytes) {
    ok_span spans[OK_MAX_RANK + OK_MAX_VIEW_RANK] = {{1, bytes, bytes}};
    int count = 0;
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (shape[axis] == 0) return;
        if (shape[axis] == 1) continue;
        spans[count] = (ok_span){shape[axis], target_strides[axis] * bytes, source_strides[axis] * bytes};
        if (ok_size_of(spans[count].target) < ok_size_of(spans[0].target)) swap(&spans[0], &spans[count]);
        count++;
    }
    int densest = 0;
    for (int n = 1; n < count; n++)
        if (spans[n].source && ok_size_of(spans[n].source) < ok_size_of(spans[densest].source)) densest = n;
    if (densest) swap(&spans[1], &spans[densest]);
    copy_spans(target, source, spans, count ? count : 1, densest != 0, bytes);
}
