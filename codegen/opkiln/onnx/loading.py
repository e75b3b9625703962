"""Reading a model's file and its tensors."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, numpy_helper

from opkiln.onnx.draft import Tensor, constant, numpy_dtype
from opkiln.onnx.errors import ModelError, Unsupported
from opkiln.onnx.external import external_bytes
from opkiln.onnx.narrow import NARROW_TYPES, narrow_constant, stored_dtype


def load_model(file: Path) -> onnx.ModelProto:
    """Leaves external data where it is."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(file.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {file} ({error.strerror or error})") from None
    except DecodeError:
        model.Clear()
    # A file that ends between two fields still parses, and the opsets come after the graph.
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError(f"{file} is not a whole ONNX model: it is truncated, damaged or of another format")
    return model


def tensor_of(proto: onnx.TensorProto, model: Path | None) -> Tensor:
    """`model` is the file beside which external data lies."""
    dtype = stored_dtype(proto.data_type)
    try:
        if external_data_helper.uses_external_data(proto):
            stored = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type)
            stored.raw_data = external_bytes(proto, model)
            array = numpy_helper.to_array(stored)
        else:
            array = numpy_helper.to_array(proto)
    except ValueError:
        raise Unsupported("the data does not fill the tensor's shape: it is truncated or damaged") from None
    if kind := NARROW_TYPES.get(proto.data_type):
        return narrow_constant(array, kind, proto.name)
    return constant(array.view(numpy_dtype(dtype)), dtype, proto.name)
