/* What a graph needs of accelerators: arenas, copies of its weights, and transfers to and from the host. */
#include <pthread.h>

#include "devices/device.h"
#include "graph/runner.h"

static ok_status open_sites(const ok_route *route, ok_site *sites, ok_error *error) {
    for (int n = 1; n < route->place_count; n++) {
        const ok_place place = route->places[n];
        sites[n] = (ok_site){0};
        if (place.kind == OK_CPU) continue;
        const int32_t ordinal = place.ordinal == OK_CALLS_DEVICE ? 0 : place.ordinal;
        const ok_status status = ok_open_device(place.kind, ordinal, &sites[n].device, error);
        if (status) return status;
        if (sites[n].device == sites[0].device) sites[n].stream = sites[0].stream;
    }
    return OK_SUCCESS;
}

static ok_status reserve(ok_site *site, ok_error *error) {
    const size_t bytes = (site->arena_bytes / OK_SCRATCH_ALIGNMENT + 1) * OK_SCRATCH_ALIGNMENT;
    void *arena = NULL;
    const ok_status status = site->device ? ok_device_allocate(site->device, bytes, site->stream, &arena, error)
                                          : ok_host_allocate(bytes, &arena, error);
    site->arena = arena;
    return status;
}

static void release(ok_site *site) {
    if (site->device) ok_device_release(site->device, site->arena, site->stream);
    else ok_host_release(site->arena);
}

/* It waits, because calls on other streams will use the copy too. */
static ok_status upload_weights(const ok_site *site, const void *data, size_t bytes, void **copy, ok_error *error) {
    void *address;
    ok_status status = ok_device_allocate(site->device, bytes + 1, site->stream, &address, error);
    if (status) return status;
    status = ok_upload(site->device, address, data, bytes, site->stream, error);
    if (!status) status = ok_device_wait(site->device, site->stream, error);
    if (status) ok_device_release(site->device, address, site->stream);
    else __atomic_store_n(copy, address, __ATOMIC_RELEASE);
    return status;
}

static ok_status weights(const ok_buffer *buffer, const ok_site *site, const void *data, size_t bytes, void **copy,
                         ok_error *error) {
    static pthread_mutex_t uploading = PTHREAD_MUTEX_INITIALIZER;
    void **kept = &buffer->uploads[site->device->ordinal];
    if ((*copy = __atomic_load_n(kept, __ATOMIC_ACQUIRE))) return OK_SUCCESS;
    pthread_mutex_lock(&uploading);
    const ok_status status = *kept ? OK_SUCCESS : upload_weights(site, data, bytes, kept, error);
    *copy = *kept;
    pthread_mutex_unlock(&uploading);
    return status;
}

static ok_status copy(const ok_site *from, const void *source, const ok_site *to, void *target, size_t bytes,
                      ok_error *error) {
    if (to->device) return ok_upload(to->device, target, source, bytes, to->stream, error);
    return ok_download(from->device, target, source, bytes, from->stream, error);
}

static ok_status wait_for(const ok_site *site, ok_error *error) {
    return ok_device_wait(site->device, site->stream, error);
}

const ok_transport ok_device_transport = {open_sites, reserve, release, weights, copy, wait_for};
