"""One op's functions in the binding, and the Python that stands behind them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .settings import brief
from .signature import Array, Port, Shape, Signature
from .staging import StagedCall

_MOST_AXES = 64


class Kernels:
    """The binding's functions take the inputs, `out`, and then the settings, which `keywords` names."""

    def __init__(
        self,
        binding: Any,
        library: int,
        signature: Signature,
        keywords: tuple[str, ...],
        output_type: Callable[..., tuple[Array, ...]] | None,
    ) -> None:
        self.signature = signature
        self.keywords = keywords
        self.output_type = output_type

        choices = [_positions(attr.choices) for attr in signature.attrs if attr.choices]
        types = [_dtype_positions(signature.types[name]) for name in signature.keyword_types]
        entry = binding.open_op(library, signature.name, self._slow_path, (*choices, *types), output_type)
        self.call: Callable[..., Any] = entry.call
        self.prepare: Callable[..., tuple[tuple[Array, ...], tuple[int, ...], object]] = entry.prepare
        self.run: Callable[..., Any] = entry.run
        self._infer: Callable[..., tuple[Shape, ...]] = entry.infer

        first_attr = 1 + signature.has_axis
        resizing = [keywords[first_attr + k] for k, attr in enumerate(signature.attrs) if attr.sizes_tensors]
        # The settings that a bound call's memory depends on.
        self.layout_keywords = {
            *keywords[:first_attr],
            *resizing,
            *keywords[first_attr + len(signature.attrs) :],
        }

    def _slow_path(self, *arguments: Any) -> Any:
        count = len(self.signature.inputs)
        return StagedCall(self, arguments[:count], arguments[count], arguments[count + 1 :]).run_once()

    def infer(self, inputs: Sequence[Any], settings: Sequence[Any]) -> dict[str, Shape]:
        signature = self.signature
        shapes = {
            port: self._shape(port, value) for port, value in zip(signature.inputs, inputs, strict=True)
        }
        batched = [port for port in signature.inputs if _is_batched(port)]
        has_rank = any(shapes[port] is not None for port in batched)
        needs_rank = any(port.default is None for port in batched) and any(
            map(_is_batched, signature.outputs)
        )
        if needs_rank and not has_rank:
            names = " or ".join(f"'{port.name}'" for port in batched)
            raise ValueError(f"{signature.name}: the rank of `...` needs the shape of {names}, but none came")
        results = self._infer(*shapes.values(), None, *settings)
        return {port.name: shape for port, shape in zip(signature.outputs, results, strict=True)}

    def _shape(self, port: Port, value: Any) -> Shape | None:
        if value is None:
            return None
        expected = f"{self.signature.name}: '{port.name}' must be a shape, of lengths and Nones"
        try:
            shape = tuple(n if n is None else operator.index(n) for n in getattr(value, "shape", value))
        except TypeError:
            raise TypeError(f"{expected}, but is {brief(value)}") from None
        if len(shape) > _MOST_AXES or not all(length is None or 0 <= length < 2**63 for length in shape):
            raise ValueError(f"{expected}, but is {brief(value)}")
        return shape


def _is_batched(port: Port) -> bool:
    return port.shape[:1] == ("...",)


def _positions(options: Sequence[object]) -> dict[object, int]:
    return {option: position for position, option in enumerate(options)}


def _dtype_positions(names: Sequence[str]) -> dict[object, int]:
    """The usual spellings of each dtype. The slow path turns any other into the name."""
    positions = _positions(names)
    for position, name in enumerate(names):
        if name != "bfloat16":
            dtype = numpy.dtype(name)
            positions |= {dtype: position, dtype.type: position}
    return positions
