"""Stand-ins for the outputs of a refused node, with the types that ONNX infers for them."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count

import onnx
from onnx import NodeProto, TypeProto, defs, numpy_helper, shape_inference

from opkiln.onnx.draft import Tensor
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.interface import SizeNames, declared_dtype
from opkiln.onnx.schemas import type_of

# Among the sources of every value that comes from a refused node.
REFUSED = ""

_INFERENCE_ERRORS = (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


class StandIns:
    def __init__(self, model: onnx.ModelProto, sizes: SizeNames) -> None:
        self._model, self._sizes = model, sizes
        self._numbers = count()

    def outputs(
        self,
        node: NodeProto,
        schema: defs.OpSchema | None,
        values: Mapping[str, Tensor | None],
        is_in_main_graph: bool,
    ) -> list[Tensor | None]:
        """None for each whose dtype or rank is unknown."""
        inputs = {name: x for name in node.input if (x := values.get(name))}
        own = _inferred(node, schema, inputs) if schema else {}

        def stand_in(name: str) -> Tensor | None:
            found = self._tensor(own.get(name), inputs)
            return found or (self._tensor(self._declared.get(name), inputs) if is_in_main_graph else None)

        return [stand_in(name) if name else None for name in node.output]

    def _tensor(self, kind: TypeProto | None, inputs: Mapping[str, Tensor]) -> Tensor | None:
        value = onnx.ValueInfoProto(name=f"refused_{next(self._numbers)}", type=kind)
        known = {str(size): size for x in inputs.values() for size in x.shape}
        sources = frozenset([REFUSED]).union(*(x.sources for x in inputs.values()))
        with suppress(Unsupported):
            dtype, dims = declared_dtype(value), value.type.tensor_type.shape.dim
            pairs = zip(dims, self._sizes.shape(value), strict=True)
            return Tensor(
                dtype, tuple(known.get(dim.dim_param, size) for dim, size in pairs), sources=sources
            )
        return None

    @cached_property
    def _declared(self) -> dict[str, TypeProto]:
        """Inference over the whole model loses many ranks, but reads subgraphs and declared types."""
        graph = self._model.graph
        with suppress(*_INFERENCE_ERRORS):
            graph = shape_inference.infer_shapes(self._model).graph
        return {value.name: value.type for value in (*graph.value_info, *graph.output)}


def _inferred(node: NodeProto, schema: defs.OpSchema, inputs: Mapping[str, Tensor]) -> dict[str, TypeProto]:
    if not inputs.keys() >= set(filter(None, node.input)):
        return {}
    types = {name: type_of(x) for name, x in inputs.items()}
    data = {
        name: numpy_helper.from_array(x.folded)
        for name, x in inputs.items()
        if x.folded is not None and not x.is_symbolic
    }
    with suppress(*_INFERENCE_ERRORS):
        return shape_inference.infer_node_outputs(schema, node, types, data)
    return {}
