/* Lays out a graph's arenas for one call's sizes, and takes its steps in order. */
#include "graph/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "graph/blocks.h"

#define SPARE_BYTES 65536 /* a count below its capacity may pick a schedule with other workspaces */
#define POLLED_WORK 1e8    /* a graph with more polls for an interrupt between its steps */

typedef struct {
    const ok_graph *graph;
    const ok_route *route;
    ok_call *call;
    ok_scalar *room;  /* the terms with each count at its capacity, which decide memory and strides */
    ok_scalar *terms; /* the same, with the counts that are known so far */
    int64_t *room_sizes, *sizes; /* those that these two follow from, where the route has counts */
    size_t *offsets;             /* by slot */
    ok_block *blocks; /* where the route has counts: each late slot, then each place's workspace beyond its arena */
    ok_site sites[OK_MAX_PLACES];
} ok_trip;

/* Puts the graph and the nodes before a message. */
__attribute__((cold)) static ok_status blame(const ok_trip *trip, const char *nodes, ok_status status, ok_error error) {
    return ok_fail(trip->call, status, "%s: %s%s%s", trip->graph->name, nodes, *nodes ? ": " : "", error.message);
}

/* A double, which cannot overflow. */
static double byte_count(const ok_trip *trip, const ok_buffer *buffer) {
    double bytes = buffer->element_bytes;
    if (buffer->is_splat) return bytes;
    for (int axis = 0; axis < buffer->rank; axis++) bytes *= (double)trip->room[buffer->shape[axis]].integer;
    return buffer->is_batched ? bytes * (double)trip->call->sizes[0] : bytes;
}

/* Whether the buffer's port takes its place in this call. One that is broadcast has too few bytes. */
static bool is_bypassed(const ok_trip *trip, const ok_buffer *buffer) {
    if (!buffer->is_staging) return false;
    const ok_tensor *port = &trip->call->tensors[buffer->port];
    double elements = 1;
    for (int axis = port->rank - 1; axis >= 0; elements *= (double)port->shape[axis--])
        if (port->shape[axis] != 1 && (double)port->strides[axis] != elements) return false;
    return elements * buffer->element_bytes == byte_count(trip, buffer);
}

static bool is_skipped(const ok_trip *trip, const ok_step *step) {
    const ok_buffer *buffers = trip->route->buffers;
    if (step->has_condition && !trip->terms[step->condition].integer) return true;
    return step->is_staging &&
           (is_bypassed(trip, &buffers[step->buffers[0]]) || is_bypassed(trip, &buffers[step->buffers[1]]));
}

static ok_status measure(const ok_trip *trip, const int64_t *sizes, ok_scalar *terms) {
    if (trip->route->measure(&(ok_symbols){sizes, trip->call->attrs}, terms)) return OK_SUCCESS;
    return ok_fail(trip->call, OK_VALUE_ERROR, "%s: a size overflows 64 bits", trip->graph->name);
}

static ok_status lay_out_slots(ok_trip *trip) {
    const ok_route *route = trip->route;
    const ok_status status = measure(trip, trip->call->sizes, trip->room);
    if (status || !route->slot_count) return status;

    int8_t places[route->slot_count];
    size_t *sizes = memset(trip->offsets, 0, (size_t)route->slot_count * sizeof *sizes);
    for (const ok_buffer *buffer = route->buffers; buffer < route->buffers + route->buffer_count; buffer++) {
        if (buffer->home != OK_IN_ARENA) continue;
        const double bytes = buffer->is_late || is_bypassed(trip, buffer) ? 0 : byte_count(trip, buffer);
        if (!(bytes < OK_MAX_BLOCK_BYTES))
            return ok_fail(trip->call, OK_MEMORY_ERROR, "%s: a value would need %.3g bytes", trip->graph->name, bytes);
        if (bytes > (double)sizes[buffer->number]) sizes[buffer->number] = (size_t)bytes;
        places[buffer->number] = buffer->place;
    }
    for (int slot = 0; slot < route->slot_count; slot++) {
        ok_site *site = &trip->sites[places[slot]];
        const size_t bytes = (sizes[slot] + OK_BLOCK_ALIGNMENT - 1) & -(size_t)OK_BLOCK_ALIGNMENT;
        trip->offsets[slot] = site->slot_bytes;
        site->arena_bytes = site->slot_bytes += bytes;
    }
    return OK_SUCCESS;
}

/* Before `run` has its arenas, an address in one is only good for its alignment. */
static ok_status address_of(const ok_trip *trip, const ok_buffer *buffer, void **address, ok_error *error) {
    const ok_site *site = &trip->sites[buffer->place];
    if (buffer->home == OK_IN_ARENA && buffer->is_late) {
        *address = trip->blocks[buffer->number].memory;
        return OK_SUCCESS;
    }
    if (buffer->home == OK_IN_ARENA) {
        *address = is_bypassed(trip, buffer) ? trip->call->tensors[buffer->port].data
                                             : (void *)((uintptr_t)site->arena + trip->offsets[buffer->number]);
        return OK_SUCCESS;
    }
    *address = (void *)(trip->graph->files[buffer->number].data + buffer->offset);
    if (!site->device) return OK_SUCCESS;
    return trip->route->transport->weights(trip->graph, buffer, site, (size_t)byte_count(trip, buffer), address, error);
}

static void describe_port(const ok_trip *trip, const ok_buffer *buffer, uint64_t hidden, ok_tensor *tensor) {
    const ok_tensor *port = &trip->call->tensors[buffer->number];
    const int leading = port->rank - buffer->rank;
    tensor->data = port->data;
    tensor->rank = 0;
    for (int axis = 0; axis < port->rank; axis++) {
        const int own = axis - leading;
        if (own >= 0 && hidden >> own & 1) continue;
        tensor->shape[tensor->rank] = own < 0 ? port->shape[axis] : trip->terms[buffer->shape[own]].integer;
        tensor->strides[tensor->rank++] = port->strides[axis];
    }
}

static void describe_packed(const ok_trip *trip, const ok_buffer *buffer, uint64_t hidden, ok_tensor *tensor) {
    int64_t room[OK_MAX_RANK];
    int rank = 0;
    for (; buffer->is_batched && rank < trip->call->batch_rank; rank++)
        tensor->shape[rank] = room[rank] = trip->call->batch_shape[rank];
    for (int axis = 0; axis < buffer->rank; axis++) {
        if (hidden >> axis & 1) continue;
        room[rank] = trip->room[buffer->shape[axis]].integer;
        tensor->shape[rank++] = trip->terms[buffer->shape[axis]].integer;
    }
    tensor->rank = rank;
    for (int64_t stride = !buffer->is_splat; rank-- > 0; stride *= room[rank]) tensor->strides[rank] = stride;
}

static ok_status describe(const ok_trip *trip, const ok_step *step, int port, ok_call *inner) {
    const ok_buffer *buffer = &trip->route->buffers[step->buffers[port]];
    const uint64_t hidden = step->is_fused ? buffer->unit_axes : 0;
    if (buffer->home == OK_IN_PORT) {
        describe_port(trip, buffer, hidden, &inner->tensors[port]);
        return OK_SUCCESS;
    }
    describe_packed(trip, buffer, hidden, &inner->tensors[port]);
    return address_of(trip, buffer, &inner->tensors[port].data, &inner->error);
}

/* Fills in the call of one step's kernel, whose `tensors` has room, and prepares it. Each run repeats this:
 * the graph's `prepare` has no memory to keep it in, and knows neither the addresses nor the counts. */
static ok_status prepare_step(const ok_trip *trip, const ok_step *step, ok_call *inner) {
    const ok_call *call = trip->call;
    inner->options = (ok_options){
        .device = trip->sites[step->place].device,
        .deferred = step->place == 0 ? call->options.deferred : NULL,
        .interrupt = call->options.interrupt,
        .is_alone = call->options.is_alone,
    };
    inner->batch_rank = step->has_batch ? call->batch_rank : 0;
    if (inner->batch_rank + step->batch_rank + OK_MAX_CORE_RANK > OK_MAX_RANK)
        return ok_fail(inner, OK_VALUE_ERROR, "`...` has too many axes");
    for (int axis = 0; axis < inner->batch_rank; axis++) inner->batch_shape[axis] = call->batch_shape[axis];
    for (int axis = 0; axis < step->batch_rank; axis++)
        inner->batch_shape[inner->batch_rank++] = trip->terms[step->batch[axis]].integer;
    for (int n = 0; n < step->size_count; n++) inner->sizes[n] = trip->terms[step->sizes[n]].integer;
    for (int n = 0; n < step->attr_count; n++) inner->attrs[n] = trip->terms[step->attrs[n]];

    for (int n = 0; n < step->buffer_count; n++) {
        const ok_status status = describe(trip, step, n, inner);
        if (status) return status;
    }
    return step->kernel->prepare(inner);
}

/* Adds each arena's largest workspace to its slots. */
static ok_status measure_steps(ok_trip *trip) {
    const ok_route *route = trip->route;
    trip->call->work = route->place_count > 1 ? 1e6 : 0; /* it waits for a device */
    for (const ok_step *step = route->steps; step < route->steps + route->step_count; step++) {
        if (step->is_late) trip->call->work += POLLED_WORK + 1; /* for all that is known */
        if (!step->kernel || step->is_late || is_skipped(trip, step)) continue;
        ok_tensor tensors[step->buffer_count + 1];
        ok_call inner;
        inner.tensors = tensors;
        const ok_status status = prepare_step(trip, step, &inner);
        if (status) return blame(trip, step->nodes, status, inner.error);
        ok_site *site = &trip->sites[step->place];
        const size_t bytes = site->slot_bytes + inner.scratch_bytes + (route->has_counts ? SPARE_BYTES : 0);
        if (bytes > site->arena_bytes) site->arena_bytes = bytes;
        trip->call->work += inner.work;
    }
    return OK_SUCCESS;
}

static ok_status transfer(const ok_trip *trip, const ok_step *step, ok_error *error) {
    const ok_buffer *from = &trip->route->buffers[step->buffers[0]], *to = &trip->route->buffers[step->buffers[1]];
    void *source, *target;
    ok_status status = address_of(trip, from, &source, error);
    if (!status) status = address_of(trip, to, &target, error);
    if (status) return status;
    const size_t bytes = (size_t)byte_count(trip, to);
    return trip->route->transport->copy(&trip->sites[from->place], source, &trip->sites[to->place], target, bytes, error);
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

/* To AddressSanitizer an arena is one object, so a step is shown only its own buffers and workspaces. */
static ok_status run_kernel(const ok_trip *trip, const ok_step *step, ok_call *inner, char *scratch) {
    const ok_site *site = &trip->sites[step->place];
    if (site->device) return step->kernel->run(inner, scratch, site->stream);
    ASAN_POISON_MEMORY_REGION(site->arena, site->arena_bytes);
    ASAN_UNPOISON_MEMORY_REGION(scratch, inner->scratch_bytes);
    for (int n = 0; n < step->buffer_count; n++) {
        const ok_buffer *buffer = &trip->route->buffers[step->buffers[n]];
        if (buffer->home == OK_IN_ARENA && !buffer->is_late)
            ASAN_UNPOISON_MEMORY_REGION(inner->tensors[n].data, (size_t)byte_count(trip, buffer));
    }
    const ok_status status = step->kernel->run(inner, scratch, NULL);
    ASAN_UNPOISON_MEMORY_REGION(site->arena, site->arena_bytes);
    return status;
}
#else
static ok_status run_kernel(const ok_trip *trip, const ok_step *step, ok_call *inner, char *scratch) {
    return step->kernel->run(inner, scratch, trip->sites[step->place].stream);
}
#endif

/* ---- What counts decide ---- */

static void release_block(const ok_trip *trip, int place, ok_block *block) {
    ok_site own = trip->sites[place];
    own.arena = block->memory;
    if (!own.device) free(own.arena);
    else if (own.arena) trip->route->transport->release(&own);
    *block = (ok_block){0};
}

/* What the block holds is lost. */
static ok_status grow_block(const ok_trip *trip, int place, ok_block *block, double bytes, ok_error *error) {
    if (block->memory && bytes <= (double)block->bytes) return OK_SUCCESS;
    release_block(trip, place, block);
    if (bytes >= 0 && bytes < OK_MAX_BLOCK_BYTES) {
        ok_site own = trip->sites[place];
        own.arena_bytes = (size_t)bytes;
        const ok_status status = own.device ? trip->route->transport->reserve(&own, error) : OK_SUCCESS;
        if (status) return status;
        *block = (ok_block){own.device ? own.arena : ok_allocate_block(own.arena_bytes), own.arena_bytes};
    }
    if (block->memory) return OK_SUCCESS;
    snprintf(error->message, sizeof error->message, "not enough memory for %.0f bytes", bytes);
    return OK_MEMORY_ERROR;
}

static void release_blocks(const ok_trip *trip) {
    const ok_route *route = trip->route;
    for (const ok_buffer *buffer = route->buffers; buffer < route->buffers + route->buffer_count; buffer++)
        if (buffer->home == OK_IN_ARENA && buffer->is_late) release_block(trip, buffer->place, &trip->blocks[buffer->number]);
    for (int place = 0; place < route->place_count; place++)
        release_block(trip, place, &trip->blocks[route->slot_count + place]);
}

/* Gives a late buffer its memory. */
static ok_status claim(const ok_trip *trip, const ok_buffer *buffer, ok_error *error) {
    if (buffer->home == OK_IN_ARENA)
        return grow_block(trip, buffer->place, &trip->blocks[buffer->number], byte_count(trip, buffer), error);
    ok_call *call = trip->call;
    ok_tensor *port = &call->tensors[buffer->number];
    for (int axis = 0; axis < buffer->rank; axis++)
        port->shape[port->rank - buffer->rank + axis] = trip->room[buffer->shape[axis]].integer;
    ok_supplier *supplier = call->options.supplier;
    const ok_status status = supplier ? supplier->supply(supplier, call, buffer->number)
                                      : ok_fail(call, OK_RUNTIME_ERROR, "this caller cannot make an output during the run");
    if (status) *error = call->error;
    return status;
}

/* Before a step, its counts become their capacities, which earlier counts may have lowered. After it, with
 * `finished`, they become its results. */
static ok_status recount(const ok_trip *trip, const ok_step *step, const ok_call *finished) {
    for (const ok_count *count = step->counts; count < step->counts + step->count_count; count++) {
        if (count->is_open && !finished) continue;
        const int64_t capacity = trip->terms[count->capacity].integer;
        const int64_t size = finished ? finished->final_sizes[count->kernel_slot] : capacity;
        if (size < 0 || size > capacity)
            return blame(trip, step->nodes, OK_RUNTIME_ERROR, (ok_error){"an at_most size is out of range"});
        trip->sizes[count->graph_slot] = trip->call->final_sizes[count->graph_slot] = size;
        trip->room_sizes[count->graph_slot] = count->is_open ? size : trip->room[count->capacity].integer;
    }
    const ok_status status = measure(trip, trip->room_sizes, trip->room);
    return status ? status : measure(trip, trip->sizes, trip->terms);
}

typedef struct {
    ok_supplier base;
    const ok_trip *trip;
    const ok_step *step;
} step_supplier;

static ok_status supply_step(ok_supplier *base, ok_call *inner, int32_t port) {
    const step_supplier *self = (const step_supplier *)base;
    const ok_buffer *buffer = &self->trip->route->buffers[self->step->buffers[port]];
    ok_status status = self->step->counts ? recount(self->trip, self->step, inner) : OK_SUCCESS;
    if (status) inner->error = self->trip->call->error;
    else if (buffer->is_late) status = claim(self->trip, buffer, &inner->error);
    return status ? status : describe(self->trip, self->step, port, inner);
}

/* ---- Steps ---- */

static ok_status launch(const ok_trip *trip, const ok_step *step, ok_call *inner) {
    const ok_site *site = &trip->sites[step->place];
    ok_status status = prepare_step(trip, step, inner);
    if (status) return status;
    step_supplier supplier = {{supply_step}, trip, step};
    if (step->asks_for_outputs) inner->options.supplier = &supplier.base;
    if (site->slot_bytes + inner->scratch_bytes <= site->arena_bytes)
        return run_kernel(trip, step, inner, (char *)((uintptr_t)site->arena + site->slot_bytes));

    /* Only a count can lead here. */
    ok_block *workspace = &trip->blocks[trip->route->slot_count + step->place];
    status = grow_block(trip, step->place, workspace, (double)inner->scratch_bytes, &inner->error);
    return status ? status : run_kernel(trip, step, inner, workspace->memory);
}

static ok_status take_step(const ok_trip *trip, const ok_step *step) {
    if (is_skipped(trip, step)) return OK_SUCCESS;
    ok_status status = step->counts ? recount(trip, step, NULL) : OK_SUCCESS;
    if (status) return status;

    const ok_site *site = &trip->sites[step->place];
    ok_tensor tensors[step->buffer_count + 1];
    ok_call inner;
    inner.tensors = tensors;
    for (int n = 0; !status && n < step->claim_count; n++)
        status = claim(trip, &trip->route->buffers[step->claims[n]], &inner.error);
    if (!status) status = step->kernel ? launch(trip, step, &inner) : transfer(trip, step, &inner.error);
    if (!status && site->device && trip->call->options.step_seconds) status = trip->route->transport->wait(site, &inner.error);
    if (status) return blame(trip, step->nodes, status, inner.error);
    return step->counts ? recount(trip, step, &inner) : OK_SUCCESS;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static ok_status take_steps(ok_trip *trip) {
    double *seconds = trip->call->options.step_seconds;
    for (int n = 0; n < trip->route->step_count; n++) {
        if (trip->call->work > POLLED_WORK && ok_is_interrupted(trip->call->options.interrupt))
            return ok_fail(trip->call, OK_INTERRUPTED, "%s: interrupted", trip->graph->name);
        const double start = seconds ? now() : 0;
        const ok_status status = take_step(trip, &trip->route->steps[n]);
        if (status) return status;
        if (seconds) seconds[n] += now() - start;
    }
    return OK_SUCCESS;
}

static ok_status set_out(ok_trip *trip, const ok_graph *graph, ok_call *call, void *stream) {
    trip->graph = graph;
    trip->call = call;
    trip->route = &graph->routes[call->plan];
    trip->sites[0] = (ok_site){.device = call->options.device, .stream = stream};
    if (trip->route->place_count == 1) return OK_SUCCESS;
    const ok_status status = trip->route->transport->open(trip->route, trip->sites, &call->error);
    return status ? blame(trip, "", status, call->error) : OK_SUCCESS;
}

static ok_status holding_weights(ok_trip *trip, ok_status (*action)(ok_trip *trip)) {
    const ok_transport *transport = trip->graph->uploads ? trip->route->transport : NULL;
    if (!transport) return action(trip);
    transport->hold(trip->graph, &trip->sites[0]);
    const ok_status status = action(trip);
    transport->let_go(trip->graph);
    return status;
}

ok_status ok_prepare_graph(const ok_graph *graph, ok_call *call) {
    ok_trip trip;
    ok_status status;
    for (call->plan = 0; (status = set_out(&trip, graph, call, NULL)); call->plan++)
        if (call->plan + 1 == graph->route_count) return status;

    ok_scalar terms[trip.route->term_count + 1];
    size_t offsets[trip.route->slot_count + 1];
    trip.terms = trip.room = terms;
    trip.offsets = offsets;
    if ((status = lay_out_slots(&trip)) || (status = holding_weights(&trip, measure_steps))) return status;
    call->scratch_bytes = trip.sites[0].arena_bytes;
    call->threads = 1;
    return OK_SUCCESS;
}

/* The arenas of the other places come from pools, so a second run allocates nothing. */
static ok_status take_steps_abroad(ok_trip *trip) {
    const ok_route *route = trip->route;
    ok_status status = measure_steps(trip);
    int reserved = 1;
    while (!status && reserved < route->place_count) {
        status = route->transport->reserve(&trip->sites[reserved], &trip->call->error);
        if (status) blame(trip, "", status, trip->call->error);
        else reserved++;
    }
    if (!status) status = take_steps(trip);
    while (--reserved) route->transport->release(&trip->sites[reserved]);
    return status;
}

ok_status ok_run_graph(const ok_graph *graph, ok_call *call, void *scratch, void *stream) {
    ok_trip trip;
    ok_status status = set_out(&trip, graph, call, stream);
    if (status) return status;

    ok_scalar room[trip.route->term_count + 1], terms[trip.route->term_count + 1];
    size_t offsets[trip.route->slot_count + 1];
    int64_t room_sizes[OK_MAX_SIZES], sizes[OK_MAX_SIZES];
    ok_block blocks[trip.route->has_counts ? trip.route->slot_count + OK_MAX_PLACES : 1];
    trip.terms = trip.room = room;
    trip.offsets = offsets;
    if ((status = lay_out_slots(&trip))) return status;
    if (trip.route->has_counts) {
        trip.room_sizes = memcpy(room_sizes, call->sizes, sizeof room_sizes);
        trip.sizes = memcpy(sizes, call->sizes, sizeof sizes);
        trip.terms = memcpy(terms, room, sizeof terms);
        trip.blocks = memset(blocks, 0, sizeof blocks);
    }
    trip.sites[0].arena = scratch;
    trip.sites[0].arena_bytes = call->scratch_bytes;
    status = holding_weights(&trip, trip.route->place_count == 1 ? take_steps : take_steps_abroad);
    if (trip.route->has_counts) release_blocks(&trip);
    return status;
}

bool ok_is_graph_asynchronous(const ok_graph *graph) {
    for (const ok_route *route = graph->routes; route < graph->routes + graph->route_count; route++) {
        if (route->place_count > 1 || route->has_counts) return false;
        for (int n = 0; n < route->step_count; n++)
            if (!ok_is_asynchronous(route->steps[n].kernel)) return false;
    }
    return true;
}
