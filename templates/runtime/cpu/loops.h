/* The loops of generated kernels. Each takes its body as its last argument and expands it twice, so that a
 * formula is written once:
 *
 *   - inside: whole vectors, unit strides, several copies side by side, and no masks;
 *   - at the edge: one vector of `ok_lanes` lanes, at any stride.
 *
 * `ok_inside` is a constant in each, so the compiler keeps only the side that applies. */
#ifndef OPKILN_LOOPS_H
#define OPKILN_LOOPS_H

#include "simd/scalar.h"

/* for (i = start; i < stop; i++), on `lanes` lanes. If `fast`, whole vectors in [low, high) are inside.
 * With `overlap`, the inside steps back to end exactly at `high`, and so runs some iterations twice. */
#define OK_VECTORS(i, start, stop, lanes, copies, ...) \
    OK_VECTOR_LOOP(i, start, stop, lanes, copies, copies, __VA_ARGS__)

/* The same with up to `copies` vectors at a time, whose variables live in the cache. */
#define OK_IN_CACHE(i, start, stop, lanes, copies, ...) \
    OK_VECTOR_LOOP(i, start, stop, lanes, 1, i64_min(copies, (ok_high - OK_FIRST(i)) / lanes), __VA_ARGS__)

/* The same with `copies` vectors at a time, then half as many, then a quarter. */
#define OK_HALVING(i, start, stop, lanes, copies, fast, low, high, overlap, ...)             \
    do {                                                                                     \
        OK_UNUSED const int ok_stride_##i = lanes;                                           \
        i64 OK_FIRST(i) = start;                                                             \
        const i64 ok_stop = stop, ok_start = OK_FIRST(i);                                    \
        const i64 ok_high = (fast) && ok_start >= (low) ? i64_min(high, ok_stop) : ok_start; \
        OK_TIER(i, lanes, copies, lanes * copies / 2, overlap, __VA_ARGS__)                  \
        OK_TIER(i, lanes, copies / 2, lanes * copies / 4, overlap, __VA_ARGS__)              \
        OK_TIER(i, lanes, copies / 4, lanes, overlap, __VA_ARGS__)                           \
        while (OK_FIRST(i) < ok_stop) OK_EDGE(i, lanes, ok_stop, __VA_ARGS__)                \
    } while (0)

/* It steps back only for more than `worth` iterations, which the next tier could not take at once. */
#define OK_TIER(i, lanes, copies, worth, overlap, ...)                                                          \
    while (ok_high - ((overlap) && OK_FIRST(i) + worth < ok_high ? ok_start : OK_FIRST(i)) >= lanes * copies) { \
        OK_FIRST(i) = i64_min(OK_FIRST(i), ok_high - lanes * copies);                                           \
        OK_INSIDE(i, lanes, copies, __VA_ARGS__)                                                                \
    }

#define OK_INSIDE(i, lanes, copies, ...)                             \
    {                                                                \
        enum { ok_inside = true, ok_lanes = lanes };                 \
        OK_UNUSED const i64 i = OK_FIRST(i), ok_copies_##i = copies; \
        __VA_ARGS__                                                  \
        OK_FIRST(i) += lanes * ok_copies_##i;                        \
    }

#define OK_EDGE(i, lanes, end, ...)                             \
    {                                                           \
        enum { ok_inside = false };                             \
        OK_UNUSED const i64 i = OK_FIRST(i), ok_copies_##i = 1; \
        const int ok_lanes = (int)i64_min(lanes, (end) - i);    \
        __VA_ARGS__                                             \
        OK_FIRST(i) += ok_lanes;                                \
    }

#define OK_VECTOR_LOOP(i, start, stop, lanes, fewest, copies, fast, low, high, overlap, ...)     \
    do {                                                                                         \
        OK_UNUSED const int ok_stride_##i = lanes;                                               \
        i64 OK_FIRST(i) = start;                                                                 \
        const i64 ok_stop = stop, ok_low = i64_min(low, ok_stop);                                \
        const i64 ok_high = (fast) ? i64_max(i64_min(high, ok_stop), OK_FIRST(i)) : OK_FIRST(i); \
        while (OK_FIRST(i) < ok_stop) {                                                          \
            if (OK_FIRST(i) >= ok_low && ok_high - OK_FIRST(i) >= lanes * fewest) {              \
                const i64 ok_last = ok_high - lanes * fewest;                                    \
                do OK_INSIDE(i, lanes, copies, __VA_ARGS__) while (OK_FIRST(i) <= ok_last);      \
                if ((overlap) && OK_FIRST(i) < ok_high) OK_FIRST(i) = ok_last;                   \
            } else {                                                                             \
                OK_EDGE(i, lanes, OK_FIRST(i) < ok_low ? ok_low : ok_stop, __VA_ARGS__)          \
            }                                                                                    \
        }                                                                                        \
    } while (0)

/* Takes cycles from the nest's `ok_budget`, and polls for an interrupt when there are too few. */
#define OK_CHARGE(cycles)                                                              \
    do {                                                                               \
        u64 ok_left;                                                                   \
        if (SIMD_RARELY(__builtin_sub_overflow(ok_budget, (u64)(cycles), &ok_left))) { \
            if (ok_poll(task)) return OK_INTERRUPTED;                                  \
            ok_left = OK_POLL_CYCLES;                                                  \
        }                                                                              \
        ok_budget = ok_left;                                                           \
    } while (0)

/* for (i = start; i < stop; i++), charged for a strip of iterations at a time: within one, it costs nothing.
 * A `break` leaves its strip unfinished, which ends the outer loop too. */
#define OK_CHARGED(i, start, stop, cycles)                                                           \
    for (i64 i = start, ok_end_##i = i; i == ok_end_##i && i < (stop) && ({                          \
             const u64 ok_rest = (u64)(stop) - (u64)i, ok_most = OK_POLL_CYCLES / 16 / (cycles) + 1; \
             const u64 ok_strip = ok_rest < ok_most ? ok_rest : ok_most;                             \
             ok_end_##i = i + (i64)ok_strip;                                                         \
             OK_CHARGE(ok_strip * (cycles));                                                         \
             true;                                                                                   \
         });)                                                                                        \
        for (; i < ok_end_##i; i++)

/* In a loop that is likely to `break` long before its end, and so is charged in arrears. */
#define OK_CHARGE_SOMETIMES(i, cycles) \
    if (SIMD_RARELY((~(i) & 63) == 0)) OK_CHARGE(64 * (cycles))

/* Before a loop of a few fixed steps. */
#define OK_FULLY _Pragma("GCC unroll 4")

/* for (i = start; i < stop; i++), `copies` iterations at a time and then the rest one by one. */
#define OK_UNROLLED(i, start, stop, copies, ...)                           \
    do {                                                                   \
        OK_UNUSED const int ok_stride_##i = 1;                             \
        const i64 ok_stop_##i = stop;                                      \
        i64 OK_FIRST(i) = start;                                           \
        for (; OK_FIRST(i) <= ok_stop_##i - copies; OK_FIRST(i) += copies) { \
            OK_UNUSED const i64 ok_copies_##i = copies;                    \
            __VA_ARGS__                                                    \
        }                                                                  \
        for (; OK_FIRST(i) < ok_stop_##i; OK_FIRST(i)++) {                 \
            OK_UNUSED const i64 ok_copies_##i = 1;                         \
            __VA_ARGS__                                                    \
        }                                                                  \
    } while (0)

/* The value of i in the first lane of the first copy, and how many values the copies cover. */
#define OK_FIRST(i) ok_first_##i
#define OK_SPAN(i) (ok_copies_##i * ok_stride_##i)

/* The body once for each copy of loop i.
 * OK_EACH is unrolled, so that arrays indexed by `copy` are registers. */
#define OK_ALONG(i, copy, ...)                                         \
    for (i64 copy = 0; copy < ok_copies_##i; copy++) {                 \
        OK_UNUSED const i64 i = OK_FIRST(i) + copy * ok_stride_##i;    \
        __VA_ARGS__                                                    \
    }
#define OK_EACH(i, copy, ...) _Pragma("GCC unroll 8") OK_ALONG(i, copy, __VA_ARGS__)

/* Sets each element of an array of registers. Clang refuses `{[0 ... 3] = value}` where `value` is a call. */
#define OK_FILL(array, value)                                                                      \
    _Pragma("GCC unroll 16") for (size_t ok_at = 0; ok_at < sizeof array / sizeof *array; ok_at++) \
        array[ok_at] = (value)

/* At the edge, accumulators take turns as they do inside: strides then change neither accuracy nor bits. */
#define OK_ROTATE(array, copies)                                       \
    if (!ok_inside) {                                                  \
        const __typeof__(array[0]) ok_front = array[0];                \
        _Pragma("GCC unroll 8") for (int ok_n = 1; ok_n < copies; ok_n++) array[ok_n - 1] = array[ok_n]; \
        array[copies - 1] = ok_front;                                  \
    }

/* Masks. V is a vector type, and M a mask type. */

#define OK_LANE_COUNT(V) ((int)(sizeof(V) / sizeof((V){0}[0])))
#define OK_LIVE(M) (ok_inside ? ~(M){0} : M##_first(ok_lanes))
#define OK_BLEND(V, edge_mask, new, old) (ok_inside ? (new) : V##_select(edge_mask, new, old))
#define OK_KEEP(V, M, new, old) OK_BLEND(V, M##_first(ok_lanes), new, old)

/* Compares a + lane * a_step with b + lane * b_step. Unless the steps are large for the mask's elements, or the
 * sides are huge, their gap decides, cut down to what the lanes can close. */
#define OK_COMPARE(M, ...) OK_COMPARE_SIDES(M, false, __VA_ARGS__)
#define OK_COMPARE_ANY(M, ...) OK_COMPARE_SIDES(M, true, __VA_ARGS__)
#define OK_COMPARE_SIDES(M, may_be_huge, a, a_step, comparison, b, b_step)                           \
    ({                                                                                               \
        const i64 ok_a = a, ok_b = b, ok_a_step = a_step, ok_b_step = b_step;                        \
        const i64 ok_far = sizeof((M){0}[0]) == 1 ? 1 << 6 : sizeof((M){0}[0]) == 2 ? 1 << 14 : 1 << 30; \
        const u64 ok_most = (u64)ok_far / OK_LANE_COUNT(M), ok_step = (u64)ok_a_step - (u64)ok_b_step; \
        M ok_holds = {0};                                                                            \
        if (SIMD_RARELY((may_be_huge && ((u64)(ok_a + (1ll << 60)) | (u64)(ok_b + (1ll << 60))) >> 61)\
                        || ((u64)ok_a_step + (1ll << 23)) >> 24 || ok_step + ok_most > 2 * ok_most)) { \
            for (i64 lane = 0; lane < OK_LANE_COUNT(M); lane++)                                      \
                ok_holds[lane] = -(ok_a + lane * ok_a_step comparison ok_b + lane * ok_b_step);      \
        } else {                                                                                     \
            const M ok_gap = M##_splat(i64_max(-ok_far, i64_min(ok_a - ok_b, ok_far)));              \
            ok_holds = (M)(ok_gap + M##_iota() * M##_splat((i64)ok_step) comparison (M){0});         \
        }                                                                                            \
        ok_holds;                                                                                    \
    })

#define OK_FAIL_IN_LANE(M, failing, ...)              \
    do {                                              \
        const M ok_failing = failing;                 \
        if (SIMD_RARELY(M##_any(ok_failing))) {       \
            int lane = 0;                             \
            while (!ok_failing[lane]) lane++;         \
            return ok_task_fail(task, __VA_ARGS__);   \
        }                                             \
    } while (0)

/* Memory. Lanes follow a row from `at` on; inside, its stride is 1.
 * WHERE has a mask everywhere, and EDGE a mask that is full inside. */

#define OK_AT(row, at, stride) ((row) + (at) * (ok_inside ? 1 : (stride))), (ok_inside ? 1 : (stride))

#define OK_LOAD(V, row, at, stride) \
    (ok_inside ? V##_load((row) + (at)) : V##_load_some(OK_AT(row, at, stride), ok_lanes))
#define OK_LOAD_WHERE(V, row, at, stride, mask) V##_load_where(OK_AT(row, at, stride), mask)
#define OK_LOAD_EDGE(V, row, at, stride, mask) \
    (ok_inside ? V##_load((row) + (at)) : OK_LOAD_WHERE(V, row, at, stride, mask))

#define OK_STORE(V, row, at, stride, value) V##_store_some(OK_AT(row, at, stride), ok_lanes, value)
#define OK_STORE_WHERE(V, row, at, stride, mask, value) V##_store_where(OK_AT(row, at, stride), mask, value)
#define OK_STORE_EDGE(V, row, at, stride, mask, value) \
    (ok_inside ? V##_store((row) + (at), value) : OK_STORE_WHERE(V, row, at, stride, mask, value))

/* Lanes `distance` elements apart. */

#define OK_LOAD_STRIDED(V, first, distance) \
    (ok_inside ? V##_load_apart(first, distance) : V##_load_some(first, distance, ok_lanes))
#define OK_LOAD_STRIDED_EDGE(V, first, distance, mask) \
    (ok_inside ? V##_load_apart(first, distance) : V##_load_where(first, distance, mask))
#define OK_STORE_STRIDED(V, first, distance, value) \
    (ok_inside ? V##_store_apart(first, distance, value) : V##_store_some(first, distance, ok_lanes, value))
#define OK_STORE_STRIDED_EDGE(V, first, distance, mask, value) \
    (ok_inside ? V##_store_apart(first, distance, value) : V##_store_where(first, distance, mask, value))

/* Two vectors into neighbouring columns, `gap` elements apart. Rows of two are interleaved in registers. */
#define OK_STORE_PAIRS(V, first, distance, gap, a, b)                        \
    do {                                                                     \
        const V ok_a = a, ok_b = b;                                          \
        if (ok_inside && (distance) == 2 && (gap) == 1) {                    \
            V##_store_interleaved(first, ok_a, ok_b);                        \
        } else {                                                             \
            V##_store_some(first, distance, ok_lanes, ok_a);                 \
            V##_store_some((first) + (gap), distance, ok_lanes, ok_b);       \
        }                                                                    \
    } while (0)

/* Lane by lane; `element` mentions `lane`. */

#define OK_GATHER(V, mask, element)                                                        \
    ({                                                                                     \
        const __auto_type ok_wanted = mask;                                                \
        V ok_gathered = {0};                                                               \
        _Pragma("GCC unroll 8") for (int lane = 0; lane < OK_LANE_COUNT(V); lane++)        \
            if (ok_wanted[lane]) ok_gathered[lane] = element;                              \
        ok_gathered;                                                                       \
    })

#define OK_SCATTER(V, mask, element, value)                       \
    do {                                                          \
        const __auto_type ok_wanted = mask;                       \
        const V ok_scattered = value;                             \
        for (int lane = 0; lane < OK_LANE_COUNT(V); lane++)       \
            if (ok_wanted[lane]) element = ok_scattered[lane];    \
    } while (0)

/* For a V that is wider than a register, and so has no functions. */
#define OK_STORE_WIDE(V, row, at, stride, value)                                                       \
    do {                                                                                               \
        const V ok_wide = value;                                                                       \
        if (ok_inside) __builtin_memcpy((row) + (at), &ok_wide, sizeof ok_wide);                       \
        else for (int lane = 0; lane < ok_lanes; lane++) (row)[((at) + lane) * (stride)] = ok_wide[lane]; \
    } while (0)

/* A streaming store skips the cache, which saves reading the line first. It needs an aligned address, so
 * the inside of its loop starts at OK_ALIGNED. */

#define OK_ALIGNED(streams, row, low) \
    ((low) + ((streams) ? (i64)(-(uintptr_t)((row) + (low)) % 64 / sizeof *(row)) : 0))

#define OK_STREAM(V, row, at, stride, streams, value)                    \
    do {                                                                 \
        const V ok_streamed = value;                                     \
        if (ok_inside && (streams)) V##_stream((row) + (at), ok_streamed); \
        else OK_STORE(V, row, at, stride, ok_streamed);                  \
    } while (0)

/* The start of a row; the hardware follows on. The number of steps does not depend on the row's alignment. */
#define OK_PREFETCH(row, elements)                                                                        \
    do {                                                                                                  \
        const char *const ok_row = (const char *)(row);                                                   \
        const i64 ok_bytes = i64_min((elements) * (i64)sizeof *(row), 512);                               \
        _Pragma("GCC unroll 8") for (i64 ok_byte = 0; ok_byte < 512; ok_byte += 64) {                     \
            if (ok_byte >= ok_bytes) break; /* in the condition, it draws a warning at -O0 */             \
            __builtin_prefetch(ok_row + ok_byte);                                                         \
        }                                                                                                 \
        if (ok_bytes > 32) __builtin_prefetch(ok_row + ok_bytes - 1);                                     \
    } while (0)

#endif
