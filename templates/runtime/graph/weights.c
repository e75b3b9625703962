/* Maps weights into memory. The system reads a page when it is first used, and processes share it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "graph/runner.h"

/* NULL, or what went wrong. */
static const char *map_file(ok_weights_file *file, const char *path) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return strerror(errno);
    struct stat facts;
    const bool is_whole = fstat(descriptor, &facts) == 0 && (size_t)facts.st_size == file->bytes;
    void *data = is_whole ? mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
    const char *trouble = data != MAP_FAILED ? NULL : is_whole ? strerror(errno) : "it has the wrong size";
    close(descriptor);
    if (!trouble) file->data = data;
    return trouble;
}

ok_status ok_map_weights(ok_weights_file *files, int32_t count, const char *folder, ok_error *error) {
    for (ok_weights_file *file = files; file < files + count; file++) {
        if (file->data) continue;
        char path[PATH_MAX];
        const bool fits = snprintf(path, sizeof path, "%s/%s", folder, file->path) < (int)sizeof path;
        const char *trouble = fits ? map_file(file, path) : "its path is too long";
        if (!trouble) continue;
        snprintf(error->message, sizeof error->message, "cannot read the weights file %s: %s", file->path, trouble);
        return OK_RUNTIME_ERROR;
    }
    return OK_SUCCESS;
}
