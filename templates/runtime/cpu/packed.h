/* Runs a passthrough body, which sees every tensor packed, with `...` broadcast. */
#ifndef OPKILN_PACKED_H
#define OPKILN_PACKED_H

#include "runtime/layout.h"

/* Where C has no such type, the bits are wrapped, so that they cannot be mistaken for an integer. */
#ifdef __FLT16_MANT_DIG__
typedef _Float16 ok_float16;
#else
typedef struct { uint16_t bits; } ok_float16;
#endif
typedef struct { uint16_t bits; } ok_bfloat16;

typedef struct {
    const ok_schedule *tests;
    const ok_packed_port *ports;
    int32_t port_count, workspace_count;
    void (*size_workspaces)(const ok_call *call, double *bytes);
    int (*enter)(ok_call *call, void *const *pointers); /* the ports, then the workspaces */
} ok_passthrough;

ok_status ok_prepare_packed(const ok_passthrough *body, ok_call *call);
ok_status ok_run_packed(const ok_passthrough *body, ok_call *call, void *scratch);
ok_status ok_check_capacity(ok_call *call, const char *op, const char *size, int slot);

#endif
