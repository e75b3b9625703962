/* Lists this machine's devices, or says why there is none of a kind. */
#include <stdio.h>

#include "devices/device.h"

static void list(ok_device_kind kind, const char *spelling)
{
    ok_error error;
    int32_t count;
    if (ok_count_devices(kind, &count, &error)) {
        printf("%s\t-\t%s\n", spelling, error.message);
        return;
    }
    for (int32_t ordinal = 0; ordinal < count; ordinal++) {
        ok_device *device;
        if (ok_open_device(kind, ordinal, &device, &error))
            printf("%s\t-\tdevice %d: %s\n", spelling, ordinal, error.message);
        else
            printf("%s\t%d\t%s\t%d\t%zu\t%s\n", spelling, ordinal, device->name, device->processors,
                   device->memory_bytes, device->has_float64 ? "float64" : "no float64");
    }
}

int main(void)
{
    list(OK_CUDA, "cuda");
    fflush(stdout); /* in case the next driver crashes */
    list(OK_OPENCL, "opencl");
    return 0;
}
