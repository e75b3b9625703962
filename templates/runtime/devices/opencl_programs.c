/* Building OpenCL programs, through a cache of their binaries. A cache that cannot be used is only slower. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/opencl.h"

#define PATH_BYTES 4096

/* ---- FNV-1a, of 128 bits ---- */

typedef unsigned __int128 digest;

#define EMPTY_DIGEST ((digest)0x6c62272e07bb0142 << 64 | 0x62b821756295c58d)

static digest absorb(digest state, const void *data, size_t bytes)
{
    const digest prime = (digest)1 << 88 | 0x13b;
    for (const unsigned char *next = data; bytes--; next++) state = (state ^ *next) * prime;
    return state;
}

static digest absorb_text(digest state, const char *text)
{
    return absorb(state, text, strlen(text) + 1);
}

/* All that a binary depends on. */
static digest key_of(const ok_opencl_device *state, const ok_module *module)
{
    char text[1024] = "";
    ok_cl.clGetPlatformInfo(state->platform, CL_PLATFORM_VERSION, sizeof text - 1, text, NULL);
    digest key = absorb_text(absorb_text(EMPTY_DIGEST, state->build_options), text);
    const cl_uint facts[] = {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    for (size_t position = 0; position < sizeof facts / sizeof *facts; position++) {
        ok_cl.clGetDeviceInfo(state->handle, facts[position], sizeof text - 1, text, NULL);
        key = absorb_text(key, text);
    }
    return absorb(key, module->image, (size_t)(module->image_end - module->image));
}

/* ---- The cache. A file holds a binary and then its digest, since drivers crash on damaged binaries. ---- */

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool cache_path(digest key, char *path)
{
    const char *base = variable("OPKILN_CACHE_DIR"), *below = "";
    if (base && strncmp(base, "~/", 2) == 0) {
        below = base + 1;
        base = variable("HOME");
    } else if (!base) {
        below = variable("XDG_CACHE_HOME") ? "/opkiln" : "/.cache/opkiln";
        base = variable("XDG_CACHE_HOME") ? variable("XDG_CACHE_HOME") : variable("HOME");
    }
    return base && snprintf(path, PATH_BYTES, "%s%s/opencl/%016llx%016llx.bin", base, below,
                            (unsigned long long)(key >> 64), (unsigned long long)key) < PATH_BYTES;
}

/* NULL unless the file is whole. */
static unsigned char *read_binary(const char *path, digest key, size_t *bytes)
{
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    struct stat facts;
    digest stored;
    bool has_binary = fstat(fileno(file), &facts) == 0 && (size_t)facts.st_size > sizeof stored;
    *bytes = has_binary ? (size_t)facts.st_size - sizeof stored : 0;
    unsigned char *binary = has_binary ? malloc(*bytes) : NULL;
    bool is_whole = binary && fread(binary, *bytes, 1, file) && fread(&stored, sizeof stored, 1, file) &&
                    stored == absorb(key, binary, *bytes);
    fclose(file);
    if (is_whole) return binary;
    free(binary);
    return NULL;
}

static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

/* The file appears whole, or not at all. */
static void write_binary(char *path, digest key, cl_program program)
{
    char draft[PATH_BYTES + sizeof ".XXXXXX"];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    make_parents(path);
    int file = mkstemp(draft);
    if (file < 0) return;

    size_t bytes = 0;
    ok_cl.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    unsigned char *binary = bytes ? calloc(bytes + sizeof key, 1) : NULL;
    bool is_written =
        binary && !ok_cl.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    if (is_written) {
        digest check = absorb(key, binary, bytes);
        memcpy(binary + bytes, &check, sizeof check);
        is_written = write(file, binary, bytes + sizeof check) == (ssize_t)(bytes + sizeof check);
    }
    free(binary);
    if (close(file) != 0 || !is_written || rename(draft, path) != 0) unlink(draft);
}

/* Asked for a binary, PoCL compiles every kernel in it, used or not, which can take five times as long as the
 * call needs. It keeps what it does compile in a cache of its own. */
static bool is_worth_keeping(const ok_opencl_device *state, const ok_module *module)
{
    char version[1024] = "";
    ok_cl.clGetPlatformInfo(state->platform, CL_PLATFORM_VERSION, sizeof version - 1, version, NULL);
    return module->function_count == 1 || !(strstr(version, "PoCL") || strstr(version, "pocl"));
}

/* ---- Programs ---- */

static cl_int build(const ok_opencl_device *state, cl_program program)
{
    return ok_cl.clBuildProgram(program, 1, &state->handle, state->build_options, NULL, NULL);
}

static cl_program from_cache(const ok_opencl_device *state, const char *path, digest key)
{
    size_t bytes;
    const unsigned char *binary = read_binary(path, key, &bytes);
    if (!binary) return NULL;
    cl_program program =
        ok_cl.clCreateProgramWithBinary(state->context, 1, &state->handle, &bytes, &binary, NULL, NULL);
    free((void *)binary);
    if (!program || !build(state, program)) return program;
    ok_cl.clReleaseProgram(program);
    return NULL;
}

/* A message has little room, so the log is quoted from the line of its first error. */
static ok_status refuse_build(const ok_device *device, const ok_module *module, cl_program program, cl_int code,
                              ok_error *error)
{
    const ok_opencl_device *state = device->state;
    size_t bytes = 0;
    ok_cl.clGetProgramBuildInfo(program, state->handle, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log) return ok_opencl_check(code, "compile a program", error);
    ok_cl.clGetProgramBuildInfo(program, state->handle, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    const char *start = strstr(log, "error");
    while (start && start > log && start[-1] != '\n') start--;
    ok_report(error, OK_RUNTIME_ERROR, "OpenCL could not compile %s for device %d (error %d):\n%s",
              module->name, device->ordinal, code, start ? start : log);
    free(log);
    return OK_RUNTIME_ERROR;
}

ok_status ok_opencl_build(const ok_device *device, const ok_module *module, cl_program *program,
                          ok_error *error)
{
    const ok_opencl_device *state = device->state;
    digest key = key_of(state, module);
    char path[PATH_BYTES];
    bool has_cache = cache_path(key, path);
    *program = has_cache ? from_cache(state, path, key) : NULL;
    if (*program) return OK_SUCCESS;

    const char *source = (const char *)module->image;
    size_t length = (size_t)(module->image_end - module->image);
    cl_int code;
    *program = ok_cl.clCreateProgramWithSource(state->context, 1, &source, &length, &code);
    if (!*program) return ok_opencl_check(code, "read a program", error);
    code = build(state, *program);
    if (code) {
        ok_status status = refuse_build(device, module, *program, code, error);
        ok_cl.clReleaseProgram(*program);
        return status;
    }
    if (has_cache && is_worth_keeping(state, module)) write_binary(path, key, *program);
    return OK_SUCCESS;
}
