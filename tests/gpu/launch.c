/* launch IMAGE KERNEL WORD SHARED_BYTES: runs one warp of a kernel on the bytes of stdin, and writes them to stdout. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/device.h"

int main(int count, char **arguments) {
    static unsigned char image[1 << 22], data[1 << 12];
    const size_t image_bytes = fread(image, 1, sizeof image, fopen(arguments[1], "rb"));
    const size_t bytes = fread(data, 1, sizeof data, stdin);
    const uint64_t word = atoi(arguments[3]);
    ok_module module = {"test", image, image + image_bytes, (const char *[]){arguments[2]}, 1};
    ok_device *device;
    ok_error error;
    void *address;
    const ok_launch launch = {0, {1, 1, 1}, {32, 1, 1}, &word, sizeof word, &address, 1, atoi(arguments[4])};
    if (ok_open_device(OK_CUDA, 0, &device, &error) || ok_device_allocate(device, bytes, NULL, &address, &error) ||
        ok_upload(device, address, data, bytes, NULL, &error) ||
        ok_device_launch(device, &module, &launch, NULL, &error) ||
        ok_download(device, data, address, bytes, NULL, &error))
        return fputs(error.message, stderr), 1;
    const uint64_t *conflicts = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "emulated_bank_conflicts");
    if (conflicts) fprintf(stderr, "%d bank conflicts", (int)*conflicts);
    return fwrite(data, 1, bytes, stdout) != bytes;
}
