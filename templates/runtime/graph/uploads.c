/* Copies a graph's weights to devices, and frees the copies. */
#include "graph/uploads.h"

void ok_hold_uploads(const ok_graph *graph, const ok_site *caller) {
    bool is_capturing = false;
    ok_error ignored;
    if (caller->device) ok_device_is_capturing(caller->device, caller->stream, &is_capturing, &ignored);
    pthread_mutex_lock(&graph->uploads->lock);
    graph->uploads->holders++;
    graph->uploads->is_captured |= is_capturing;
    pthread_mutex_unlock(&graph->uploads->lock);
}

void ok_let_go_of_uploads(const ok_graph *graph) {
    pthread_mutex_lock(&graph->uploads->lock);
    graph->uploads->holders--;
    pthread_mutex_unlock(&graph->uploads->lock);
}

static size_t free_copies(const ok_route *route, const ok_buffer *buffer) {
    size_t bytes = 0;
    for (int ordinal = 0; buffer->uploads && ordinal < OK_MAX_DEVICES; ordinal++) {
        ok_device *device;
        ok_error ignored;
        void **copy = &buffer->uploads[ordinal];
        if (!*copy || ok_open_device(route->places[buffer->place].kind, ordinal, &device, &ignored)) continue;
        bytes += ok_device_free(device, *copy);
        *copy = NULL;
    }
    return bytes;
}

/* Whoever has the lock is using the weights, and may be this very thread. */
static size_t evict(ok_resident *resident) {
    ok_uploads *uploads = (ok_uploads *)resident;
    if (pthread_mutex_trylock(&uploads->lock)) return 0;
    const ok_graph *graph = uploads->graph;
    size_t bytes = 0;
    if (!uploads->holders && !uploads->is_captured)
        for (const ok_route *route = graph->routes; route < graph->routes + graph->route_count; route++)
            for (int n = 0; n < route->buffer_count; n++) bytes += free_copies(route, &route->buffers[n]);
    pthread_mutex_unlock(&uploads->lock);
    return bytes;
}

/* It waits, because calls on other streams will use the copy too. */
static ok_status upload(const ok_site *site, const void *data, size_t bytes, void **copy, ok_error *error) {
    void *address;
    ok_status status = ok_device_allocate(site->device, bytes + 1, site->stream, &address, error);
    if (status) return status;
    status = ok_upload(site->device, address, data, bytes, site->stream, error);
    if (!status) status = ok_device_wait(site->device, site->stream, error);
    if (status) ok_device_release(site->device, address, site->stream);
    else __atomic_store_n(copy, address, __ATOMIC_RELEASE);
    return status;
}

/* Only a graph's first upload evicts other builds, so two that are called in turn both come to stay. */
ok_status ok_uploaded(const ok_graph *graph, const ok_buffer *buffer, const ok_site *site, size_t bytes,
                      void **address, ok_error *error) {
    const void *data = *address;
    void **kept = &buffer->uploads[site->device->ordinal];
    if ((*address = __atomic_load_n(kept, __ATOMIC_ACQUIRE))) return OK_SUCCESS;

    ok_uploads *uploads = graph->uploads;
    pthread_mutex_lock(&uploads->lock);
    if (!uploads->graph) {
        uploads->graph = graph;
        uploads->resident = (ok_resident){.name = graph->name, .evict = evict};
        ok_add_resident(&uploads->resident);
    }
    const ok_status status = *kept ? OK_SUCCESS : upload(site, data, bytes, kept, error);
    *address = *kept;
    pthread_mutex_unlock(&uploads->lock);
    return status;
}
