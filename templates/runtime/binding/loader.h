/* Choosing and loading a kernel library. This code must run on any CPU of the architecture. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "binding/exports.h"
#include "runtime/plan.h"

#if defined(__x86_64__)
#include <cpuid.h>

static int ok_cpu_supports(const char *feature)
{
    /* The builtin also checks that the system saves the wide registers. It takes only literals. */
#define TEST(name) \
    if (strcmp(feature, name) == 0) return __builtin_cpu_supports(name) != 0
    TEST("avx2");
    TEST("fma");
    TEST("avx512f");
    TEST("avx512vl");
    TEST("avx512dq");
    TEST("avx512bw");
#undef TEST
    /* Not every compiler's builtin knows this one. */
    unsigned a, b, c, d;
    return strcmp(feature, "f16c") == 0 && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#else
static int ok_cpu_supports(const char *feature)
{
    (void)feature;
    return 0;
}
#endif

static const void *ok_open_library(const char *path, const char *folder, char *error, size_t error_size)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const ok_library *library = handle ? dlsym(handle, "ok_exported_library") : NULL;
    if (!library) {
        snprintf(error, error_size, "%s", dlerror());
        return NULL;
    }
    if (library->version != OK_LIBRARY_VERSION) {
        snprintf(error, error_size, "%s has ABI version %d, not %d", path, library->version,
                 OK_LIBRARY_VERSION);
        return NULL;
    }
    ok_error failure;
    if (!*folder || library->open(folder, &failure) == OK_SUCCESS) return library;
    snprintf(error, error_size, "%s", failure.message);
    return NULL;
}
