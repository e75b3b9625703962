#include "gpu/fault.h"

#include <stdio.h>
#include <string.h>

#define MOST_VALUES (OK_FAULT_BYTES / 8 - 4)

/* As `ok_report` writes it on the device. */
typedef struct {
    uint32_t launch; /* 0 while nothing has failed */
    uint32_t earliness, lock, site;
    uint64_t order;
    uint64_t sites; /* the address of the launch's ok_fault_site array */
    uint64_t values[MOST_VALUES];
} ok_fault;

static int write_value(char *text, size_t room, char kind, uint64_t bits) {
    const uint32_t low = (uint32_t)bits;
    float narrow;
    double wide;
    memcpy(&narrow, &low, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    if (kind == 'f') return snprintf(text, room, "%.7g", (double)narrow);
    if (kind == 'd') return snprintf(text, room, "%.15g", wide);
    if (kind == 'u') return snprintf(text, room, "%llu", (unsigned long long)bits);
    return snprintf(text, room, "%lld", (long long)bits);
}

static void write_message(const ok_fault_site *site, const uint64_t *values, ok_error *error) {
    char *const text = error->message;
    const size_t room = sizeof error->message;
    size_t used = (size_t)snprintf(text, room, "%s: ", site->op);
    int shown = 0;
    for (const char *next = site->format; *next && used < room - 1; next++) {
        if (*next != '%' || *++next == '%') text[used++] = *next;
        else if (shown < MOST_VALUES) used += (size_t)write_value(text + used, room - used, *next, values[shown++]);
    }
    text[used < room ? used : room - 1] = '\0';
}

ok_status ok_read_fault(ok_device *device, void *record, void *stream, ok_error *error) {
    ok_fault fault;
    ok_status status = ok_download(device, &fault, record, sizeof fault, stream, error);
    if (status || !fault.launch) return status;
    status = ok_device_clear(device, record, sizeof fault, stream, error);
    if (status) return status;
    const ok_fault_site *site = (const ok_fault_site *)(uintptr_t)fault.sites + fault.site;
    write_message(site, fault.values, error);
    return site->status;
}
