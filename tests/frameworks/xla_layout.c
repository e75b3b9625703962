/* Compiles only if binding/xla_api.h agrees with the header that jaxlib ships. */
#include "xla/ffi/api/c_api.h"

#include "binding/xla_api.h"

#define SIZE_OF(type, field) sizeof(((type *)0)->field)
#define RENAMED(ours, our_field, theirs, field)                                 \
    _Static_assert(offsetof(ours, our_field) == offsetof(XLA_FFI_##theirs, field) && \
                       SIZE_OF(ours, our_field) == SIZE_OF(XLA_FFI_##theirs, field), #ours "." #our_field)
#define FIELD(ours, theirs, field) RENAMED(ours, field, theirs, field)
#define WHOLE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(XLA_FFI_##theirs), #ours)
#define VALUE(ours, theirs) _Static_assert((int)XLA_##ours == (int)XLA_FFI_##theirs, #ours)
#define DTYPE(name) VALUE(name, DataType_##name)
#define CODE(name) VALUE(name, Error_Code_##name)

_Static_assert(XLA_API_MAJOR == XLA_FFI_API_MAJOR && XLA_API_MINOR <= XLA_FFI_API_MINOR, "version");
VALUE(METADATA_EXTENSION, Extension_Metadata);
VALUE(EXECUTE_STAGE, ExecutionStage_EXECUTE);
VALUE(ARRAY_ATTR, AttrType_ARRAY);
VALUE(STRING_ATTR, AttrType_STRING);
CODE(INVALID_ARGUMENT); CODE(RESOURCE_EXHAUSTED); CODE(OUT_OF_RANGE); CODE(INTERNAL);
DTYPE(PRED); DTYPE(S8); DTYPE(S16); DTYPE(S32); DTYPE(S64); DTYPE(U8); DTYPE(U16); DTYPE(U32); DTYPE(U64);
DTYPE(F16); DTYPE(BF16); DTYPE(F32); DTYPE(F64); DTYPE(C64); DTYPE(C128);

/* Releases of jaxlib differ in their name for this type. */
typedef __typeof__(((XLA_FFI_Metadata_Extension *)0)->extension_base) XLA_FFI_Extension_Header;
WHOLE(xla_extension, Extension_Header);
FIELD(xla_extension, Extension_Header, type);
WHOLE(xla_version, Api_Version);
FIELD(xla_version, Api_Version, major_version);
FIELD(xla_version, Api_Version, minor_version);
FIELD(xla_metadata, Metadata, api_version);
FIELD(xla_metadata, Metadata, traits);
FIELD(xla_metadata_extension, Metadata_Extension, metadata);

WHOLE(xla_error_args, Error_Create_Args);
FIELD(xla_error_args, Error_Create_Args, message);
FIELD(xla_error_args, Error_Create_Args, errc);
WHOLE(xla_stream_args, Stream_Get_Args);
FIELD(xla_stream_args, Stream_Get_Args, ctx);
FIELD(xla_stream_args, Stream_Get_Args, stream);
RENAMED(xla_api, create_error, Api, XLA_FFI_Error_Create);
RENAMED(xla_api, get_stream, Api, XLA_FFI_Stream_Get);

FIELD(xla_buffer, Buffer, dtype);
FIELD(xla_buffer, Buffer, data);
FIELD(xla_buffer, Buffer, rank);
FIELD(xla_buffer, Buffer, dims);
FIELD(xla_text, ByteSpan, ptr);
FIELD(xla_text, ByteSpan, len);
FIELD(xla_array, Array, dtype);
FIELD(xla_array, Array, size);
FIELD(xla_array, Array, data);
FIELD(xla_buffers, Args, size);
RENAMED(xla_buffers, buffers, Args, args);
FIELD(xla_buffers, Rets, size);
RENAMED(xla_buffers, buffers, Rets, rets);
FIELD(xla_attrs, Attrs, size);
FIELD(xla_attrs, Attrs, types);
FIELD(xla_attrs, Attrs, attrs);

FIELD(xla_frame, CallFrame, extension_start);
FIELD(xla_frame, CallFrame, api);
FIELD(xla_frame, CallFrame, ctx);
FIELD(xla_frame, CallFrame, stage);
FIELD(xla_frame, CallFrame, args);
FIELD(xla_frame, CallFrame, rets);
FIELD(xla_frame, CallFrame, attrs);
