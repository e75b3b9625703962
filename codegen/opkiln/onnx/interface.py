"""The types that a model declares for its values."""

from collections.abc import Mapping, Sequence

import onnx

from opkiln.onnx.draft import Draft
from opkiln.onnx.errors import ModelError, NotKnown, Unsupported
from opkiln.onnx.multiples import Progression
from opkiln.onnx.names import Namespace, size_name
from opkiln.onnx.narrow import stored_dtype
from opkiln.onnx.sizes import Dim, Shape, Size
from opkiln.spec.dtypes import DType


def declared_dtype(value: onnx.ValueInfoProto) -> DType:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        raise Unsupported(f"{(kind or 'untyped').removesuffix('_type')} values are not supported")
    return stored_dtype(value.type.tensor_type.elem_type)


def call_inputs(graph: onnx.GraphProto) -> Sequence[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


class SizeNames:
    """One size of the draft for each of the model's names, and one for each axis that has none.

    Those in `fixed`, under the model's name or the spec's, are numbers. Those in `steps` are progressions.
    """

    def __init__(self, draft: Draft, fixed: Mapping[str, int], steps: Mapping[str, Progression]) -> None:
        self._steps = steps
        self._draft = draft
        self._unused = dict(fixed)
        self._namespace = Namespace()
        self._sizes: dict[str | tuple[str, int], Dim] = {}

    def shape(self, value: onnx.ValueInfoProto) -> Shape:
        if not value.type.tensor_type.HasField("shape"):
            raise NotKnown("the number of axes must be declared")
        return tuple(self._size(value.name, *axis) for axis in enumerate(value.type.tensor_type.shape.dim))

    def check_fixed(self) -> None:
        """Once the inputs have their shapes."""
        for name in self._unused:
            known = ", ".join(self._draft.sizes) or "none"
            raise ModelError(f"no input has an axis called {name!r}; the symbolic ones are: {known}")

    def _size(self, owner: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        is_named = dim.dim_param not in ("", "?", "None")
        key = dim.dim_param if is_named else (owner, axis)
        if key not in self._sizes:
            name = self._namespace.fresh(size_name(dim.dim_param if is_named else f"{owner}_axis_{axis}"))
            if (number := self._unused.pop(dim.dim_param, self._unused.pop(name, None))) is None:
                self._sizes[key] = self._symbol(name)
            elif number < 0:
                raise ModelError(f"the size {name} cannot be {number}")
            else:
                self._sizes[key] = number
        return self._sizes[key]

    def _symbol(self, name: str) -> Dim:
        factor, offset = self._steps.get(name, (1, 0))
        if factor > 1:
            name = self._namespace.fresh(f"{name}Over{factor}")
        self._draft.sizes.append(name)
        return Size.named(name) * factor + offset
