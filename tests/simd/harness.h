/* Runs cases on request, in a process of its own so that an emulator can run it too.
 *
 * A request is a header and four buffers: three operands, and the result's first contents. The reply is
 * the result. Each buffer starts or ends at an unmapped page, so an access outside it kills the process. */
#include <stdio.h>
#include <sys/mman.h>

#include "simd/types.h"

typedef void test_case(i64 count, const void *a, const void *b, const void *c, void *result);

#define CASE(name) \
    static void name(__attribute__((unused)) i64 count, __attribute__((unused)) const void *a, \
                     __attribute__((unused)) const void *b, __attribute__((unused)) const void *c, \
                     void *result)

/* The i-th value of a type in a buffer. */
#define GET(type, buffer) \
    ({ type value; __builtin_memcpy(&value, (const char *)buffer + i * sizeof value, sizeof value); value; })

#define MAP(name, type, expression) \
    CASE(name) { \
        for (i64 i = 0; i < count; i++) { \
            type answer = expression; \
            __builtin_memcpy((char *)result + i * sizeof answer, &answer, sizeof answer); \
        } \
    }

#define DO(name, statement) \
    CASE(name) { \
        for (i64 i = 0; i < count; i++) statement; \
    }

/* Memory cases take where to start, a stride and a number of lanes. */
#define START(element, buffer) ((element *)((uintptr_t)buffer + ((const i64 *)b)[0] * sizeof(element)))
#define STRIDE (((const i64 *)b)[1])
#define LANES ((int)((const i64 *)b)[2])

enum { BUFFERS = 4, CAPACITY = 1 << 22 };

static int serve(test_case *const *cases) {
    char *memory = mmap(NULL, (2 * BUFFERS + 1) * CAPACITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return 1;
    for (int i = 0; i < BUFFERS; i++)
        if (mprotect(memory + (2 * i + 1) * CAPACITY, CAPACITY, PROT_READ | PROT_WRITE)) return 1;

    struct { u64 index, count, at_end, bytes[BUFFERS]; } request;
    while (fread(&request, sizeof request, 1, stdin) == 1) {
        char *buffers[BUFFERS];
        for (int i = 0; i < BUFFERS; i++) {
            if (request.bytes[i] > CAPACITY) return 1;
            buffers[i] = memory + (2 * i + 1) * CAPACITY + (request.at_end ? CAPACITY - request.bytes[i] : 0);
            if (fread(buffers[i], 1, request.bytes[i], stdin) != request.bytes[i]) return 1;
        }
        cases[request.index](request.count, buffers[0], buffers[1], buffers[2], buffers[3]);
        fwrite(buffers[3], 1, request.bytes[3], stdout);
        fflush(stdout);
    }
    return 0;
}
