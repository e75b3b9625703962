/* The parts of the C API of XLA's foreign-function interface that the handler needs, so that building needs no
 * jaxlib. XLA only ever appends to these structs, and tests hold them against the header that jaxlib ships. */

enum { XLA_API_MAJOR = 0, XLA_API_MINOR = 1 };
enum { XLA_METADATA_EXTENSION = 1 };
enum { XLA_EXECUTE_STAGE = 3 };
enum { XLA_ARRAY_ATTR = 1, XLA_STRING_ATTR = 4 };
enum { XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8, XLA_OUT_OF_RANGE = 11, XLA_INTERNAL = 13 };
enum {
    XLA_PRED = 1,
    XLA_S8, XLA_S16, XLA_S32, XLA_S64,
    XLA_U8, XLA_U16, XLA_U32, XLA_U64,
    XLA_F16, XLA_F32, XLA_F64,
    XLA_C64 = 15, XLA_BF16,
    XLA_C128 = 18
};

typedef struct xla_extension {
    size_t struct_size;
    int type;
    struct xla_extension *next;
} xla_extension;

typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    int major_version, minor_version;
} xla_version;

typedef struct {
    size_t struct_size;
    xla_version api_version;
    uint32_t traits;
} xla_metadata;

typedef struct {
    xla_extension extension_base;
    xla_metadata *metadata;
} xla_metadata_extension;

typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    const char *message;
    int errc;
} xla_error_args;

typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    void *ctx;
    void *stream;
} xla_stream_args;

/* A function's result is an error, or NULL. */
typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    xla_version api_version;
    const void *internal_api;
    void *(*create_error)(xla_error_args *args);
    void *unused[3];
    void *(*get_stream)(xla_stream_args *args);
} xla_api;

/* Packed, in row-major order. */
typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    int dtype;
    void *data;
    int64_t rank;
    int64_t *dims;
} xla_buffer;

typedef struct {
    const char *ptr;
    size_t len;
} xla_text;

typedef struct {
    int dtype;
    size_t size;
    void *data;
} xla_array;

/* The arguments, or the results. */
typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    int64_t size;
    int *types;
    xla_buffer **buffers;
} xla_buffers;

/* Sorted by name. */
typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    int64_t size;
    int *types;
    xla_text **names;
    void **attrs;
} xla_attrs;

typedef struct {
    size_t struct_size;
    xla_extension *extension_start;
    const xla_api *api;
    void *ctx;
    int stage;
    xla_buffers args, rets;
    xla_attrs attrs;
} xla_frame;
