/* A graph's copies of its weights on devices. They are a cache of its files: a call makes those that are missing,
 * and they are evicted by a newer build of the graph, by a lack of memory, and by `release_memory`. */
#ifndef OPKILN_UPLOADS_H
#define OPKILN_UPLOADS_H

#include <pthread.h>

#include "devices/pools.h"
#include "graph/runner.h"

typedef struct ok_uploads {
    ok_resident resident;
    pthread_mutex_t lock; /* for the rest, and for changes to each buffer's `uploads` */
    const ok_graph *graph; /* NULL until its first upload */
    int32_t holders;
    bool is_captured; /* a CUDA graph has the addresses, and may run at any later time */
} ok_uploads;

void ok_hold_uploads(const ok_graph *graph, const ok_site *caller);
void ok_let_go_of_uploads(const ok_graph *graph);
/* While they are held. `*address` is that of the weights on the host, and becomes that of their copy. */
ok_status ok_uploaded(const ok_graph *graph, const ok_buffer *buffer, const ok_site *site, size_t bytes,
                      void **address, ok_error *error);

#endif
