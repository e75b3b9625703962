#include "gpu/views.h"

#define FOLDED_AXES 3
#define COPIED_AXES 16 /* as many as the words of forms/copy.j2 have room for */
#define MOST_AXES (OK_MAX_RANK + OK_MAX_CORE_RANK)

/* A port at its full, broadcast shape, innermost axis first, with neighbours merged where they can be. */
typedef struct {
    int32_t rank;
    i64 shape[MOST_AXES], strides[MOST_AXES], packed[MOST_AXES];
    double elements;
} ok_layout;

/* `back` counts axes from the last. An axis that the tensor lacks, or has one of, is broadcast. */
static i64 stride_from_end(const ok_tensor *tensor, int back) {
    const int axis = tensor->rank - 1 - back;
    return axis < 0 || tensor->shape[axis] == 1 ? 0 : tensor->strides[axis];
}

static i64 batch_stride(const ok_job *job, int port, int axis) {
    const int back = job->kernel->ports[port].rank + job->call->batch_rank - 1 - axis;
    return stride_from_end(&job->call->tensors[port], back);
}

static bool continues(const ok_job *job, int axis, int inner_axis, i64 inner_length) {
    for (int port = 0; port < job->kernel->port_count; port++)
        if (job->kernel->ports[port].is_batched &&
            batch_stride(job, port, axis) != batch_stride(job, port, inner_axis) * inner_length)
            return false;
    return true;
}

/* Merges the axes of `...` into a run, a plane and the rest, each given by its innermost axis or by -1. */
static bool fold_batch(const ok_job *job, int *axes, i64 *lengths) {
    const ok_call *call = job->call;
    for (int axis = call->batch_rank - 1, last = -1; axis >= 0 && call->sizes[0] > 0; axis--) {
        if (call->batch_shape[axis] == 1) continue;
        if (last < 0 || !continues(job, axis, axes[last], lengths[last])) {
            if (++last == FOLDED_AXES) return false;
            axes[last] = axis;
        }
        lengths[last] *= call->batch_shape[axis];
    }
    return true;
}

static void lay_out(const ok_job *job, int port, ok_layout *layout) {
    const ok_gpu_port *kind = &job->kernel->ports[port];
    const ok_call *call = job->call;
    const ok_tensor *tensor = &call->tensors[port];
    layout->rank = 0;
    layout->elements = 1;
    for (int back = 0; back < kind->rank + (kind->is_batched ? call->batch_rank : 0); back++) {
        const i64 length = back < kind->rank ? tensor->shape[tensor->rank - 1 - back]
                                             : call->batch_shape[call->batch_rank - 1 - (back - kind->rank)];
        const i64 stride = stride_from_end(tensor, back);
        const int last = layout->rank - 1;
        if (length == 1) continue;
        if (last >= 0 && stride == layout->strides[last] * layout->shape[last]) {
            layout->shape[last] *= length;
        } else {
            layout->shape[layout->rank] = length;
            layout->strides[layout->rank] = stride;
            layout->packed[layout->rank++] = layout->elements < 0x1p53 ? (i64)layout->elements : 0;
        }
        layout->elements *= (double)length;
    }
}

static void copy(ok_job *job, int bytes, int rank, const i64 *shape, char *to, const i64 *to_strides, char *from,
                 const i64 *from_strides) {
    if (rank > COPIED_AXES) {
        for (i64 n = 0; n < shape[rank - 1]; n++)
            copy(job, bytes, rank - 1, shape, to + n * to_strides[rank - 1] * bytes, to_strides,
                 from + n * from_strides[rank - 1] * bytes, from_strides);
        return;
    }
    u64 words[OK_HEADER_WORDS + 2 + 3 * COPIED_AXES] = {OK_HEADER, (u64)bytes, (u64)rank};
    i64 points = 1;
    for (int axis = 0; axis < rank; axis++) {
        u64 *own = &words[OK_HEADER_WORDS + 2 + 3 * axis];
        own[0] = (u64)shape[axis];
        own[1] = (u64)to_strides[axis];
        own[2] = (u64)from_strides[axis];
        points *= shape[axis];
    }
    void *addresses[] = {NULL, to, from};
    const ok_work work = {OK_ARGUMENTS(words, addresses), .function = job->kernel->copy_function};
    ok_start(job, &work, points, 0, points);
}

static void open_packed(ok_job *job, int port) {
    const ok_gpu_port *kind = &job->kernel->ports[port];
    const ok_tensor *tensor = &job->call->tensors[port];
    ok_gpu_view *view = &job->views[port];
    i64 stride = 1;
    for (int back = 0; back < kind->rank; back++) {
        view->strides[kind->is_batched + kind->rank - 1 - back] = stride;
        stride *= tensor->shape[tensor->rank - 1 - back];
    }
    if (kind->is_batched) view->strides[0] = stride;

    ok_layout layout;
    lay_out(job, port, &layout);
    if (layout.elements == 0 || layout.rank == 0 || (layout.rank == 1 && layout.strides[0] == 1)) return;
    job->copied |= (u64)1 << port;
    view->data = kind->updates >= 0 ? job->views[kind->updates].data
                                    : ok_workspace(job, layout.elements * kind->element_bytes);
    if (!kind->is_written && ok_is_running(job))
        copy(job, kind->element_bytes, layout.rank, layout.shape, view->data, layout.packed, tensor->data,
             layout.strides);
}

void ok_open_views(ok_job *job) {
    const ok_gpu_kernel *kernel = job->kernel;
    const i64 positions = job->call->sizes[0];
    int axes[FOLDED_AXES] = {-1, -1, -1};
    i64 lengths[FOLDED_AXES] = {1, 1, 1};
    const bool is_folded = !kernel->wants_packed && fold_batch(job, axes, lengths);
    job->batch_run = is_folded || positions == 0 ? lengths[0] : positions;
    job->batch_plane = job->batch_run * (is_folded ? lengths[1] : 1);
    job->batch_runs = positions == 0 ? 0 : is_folded ? lengths[1] * lengths[2] : 1;
    job->copied = 0;

    for (int port = 0; port < kernel->port_count; port++) {
        const ok_gpu_port *kind = &kernel->ports[port];
        const ok_tensor *tensor = &job->call->tensors[port];
        ok_gpu_view *view = &job->views[port];
        view->data = tensor->data;
        view->jumps[0] = view->jumps[1] = 0;
        if (kernel->wants_packed || (kind->is_batched && !is_folded)) {
            open_packed(job, port);
            continue;
        }
        for (int axis = 0; axis < kind->rank; axis++)
            view->strides[kind->is_batched + axis] = tensor->strides[tensor->rank - kind->rank + axis];
        if (!kind->is_batched) continue;
        view->strides[0] = axes[0] < 0 ? 0 : batch_stride(job, port, axes[0]);
        for (int level = 1; level < FOLDED_AXES && axes[level] >= 0; level++)
            view->jumps[level - 1] =
                batch_stride(job, port, axes[level]) - batch_stride(job, port, axes[level - 1]) * lengths[level - 1];
    }
}

void ok_close_views(ok_job *job) {
    for (int port = 0; job->copied && port < job->kernel->port_count && ok_is_running(job); port++) {
        const ok_gpu_port *kind = &job->kernel->ports[port];
        if (!kind->is_written || !(job->copied >> port & 1)) continue;
        ok_layout layout;
        lay_out(job, port, &layout);
        copy(job, kind->element_bytes, layout.rank, layout.shape, job->call->tensors[port].data, layout.strides,
             job->views[port].data, layout.packed);
    }
}
