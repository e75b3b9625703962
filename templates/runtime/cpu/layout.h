/* How a port lies in memory, beside how a packed copy of it would. */
#ifndef OPKILN_LAYOUT_H
#define OPKILN_LAYOUT_H

#include "runtime/kernel.h"

typedef struct {
    int8_t element_bytes, rank; /* without `...` */
    bool is_batched, is_written;
    int8_t updates; /* the input whose memory this output is, or -1 */
} ok_packed_port;

/* A port at its full, broadcast shape: its strides as they are, and as a packed copy has them. */
typedef struct {
    int32_t rank;
    int64_t shape[OK_MAX_RANK + OK_MAX_CORE_RANK];
    int64_t strides[OK_MAX_RANK + OK_MAX_CORE_RANK], packed[OK_MAX_RANK + OK_MAX_CORE_RANK];
    double copy_bytes; /* 0 if it needs no copy */
} ok_layout;

static inline void ok_lay_out(const ok_call *call, const ok_packed_port *port, const ok_tensor *tensor,
                              ok_layout *layout) {
    const int leading = port->is_batched ? call->batch_rank : 0;
    layout->rank = leading + port->rank;
    bool is_packed = true;
    double elements = 1;
    for (int axis = layout->rank - 1, own = tensor->rank - 1; axis >= 0; axis--, own--) {
        layout->shape[axis] = axis < leading ? call->batch_shape[axis] : tensor->shape[own];
        layout->strides[axis] = own < 0 || tensor->shape[own] == 1 ? 0 : tensor->strides[own];
        layout->packed[axis] = elements < 0x1p53 ? (int64_t)elements : 0;
        is_packed &= layout->shape[axis] == 1 || layout->strides[axis] == layout->packed[axis];
        elements *= (double)layout->shape[axis];
    }
    layout->copy_bytes = is_packed ? 0 : elements * port->element_bytes;
}

#endif
