/* Runs a kernel that sums over `...`, and so sees all of it as one evenly strided axis. */
#ifndef OPKILN_FLAT_H
#define OPKILN_FLAT_H

#include "runtime/layout.h"

typedef struct {
    const ok_schedule *schedule;
    const ok_packed_port *ports;
    int32_t port_count;
    int32_t rows; /* the slot of the size that stands for `...` */
} ok_flat;

ok_status ok_prepare_flat(const ok_flat *flat, ok_call *call);
ok_status ok_run_flat(const ok_flat *flat, ok_call *call, void *scratch);

#endif
