/* What a graph needs of accelerators: arenas, copies of its weights, and transfers to and from the host. */
#include "devices/device.h"
#include "graph/uploads.h"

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

static ok_status copy(const ok_site *from, const void *source, const ok_site *to, void *target, size_t bytes,
                      ok_error *error) {
    if (to->device) return ok_upload(to->device, target, source, bytes, to->stream, error);
    return ok_download(from->device, target, source, bytes, from->stream, error);
}

static ok_status wait_for(const ok_site *site, ok_error *error) {
    return ok_device_wait(site->device, site->stream, error);
}

const ok_transport ok_device_transport = {
    open_sites, ok_hold_uploads, ok_let_go_of_uploads, reserve, release, ok_uploaded, copy, wait_for,
};
