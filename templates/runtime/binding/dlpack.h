/* The layouts of DLPack 1 that are used, under our own names, so that building needs no header of theirs. */

enum { DL_CPU = 1, DL_CUDA = 2 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };

typedef struct {
    int32_t type, id;
} dl_device;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} dl_dtype;

typedef struct {
    void *data;
    dl_device device;
    int32_t ndim;
    dl_dtype dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_managed *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_managed;

/* What a tensor type's `__dlpack_c_exchange_api__` holds. Each function needs the GIL, and returns 0 or -1. */
typedef struct {
    uint32_t major, minor;
    void *older;
    int (*allocate)(dl_tensor *prototype, dl_managed **made, void *context,
                    void (*report)(void *context, const char *kind, const char *message));
    int (*export_object)(void *object, dl_managed **exported);
    int (*import_object)(dl_managed *stolen, void **object);
    int (*describe)(void *object, dl_tensor *description); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;
