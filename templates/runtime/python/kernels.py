"""One op's functions in the binding, and the Python that stands behind them."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy

from .arguments import Arguments
from .frameworks import FUNCTIONAL, framework_of
from .placement import choose_place
from .places import HOST
from .settings import brief, either
from .signature import Array, Port, Shape
from .staging import StagedCall

if TYPE_CHECKING:
    from .derivatives import Rules
    from .devices import Drivers
    from .gradients import BoundGradient, Gradient
    from .loader import Package
    from .operation import Operation
    from .placed import PlacedCall

_MOST_AXES = 64

# For a compiler whose graphs hold only tensors and constants.
BY_KEY: "WeakValueDictionary[str, Kernels]" = WeakValueDictionary()


class Kernels:
    """The binding's functions take the inputs, `out`, and then the settings, which `keywords` names."""

    def __init__(
        self,
        package: "Package",
        operation: "type[Operation]",
        keywords: tuple[str, ...],
        result_lengths: Callable[..., list[list[Any]]] | None,
    ) -> None:
        self.package = package
        self.operation = operation
        self.signature = signature = operation.signature
        self.keywords = keywords
        self.result_lengths = result_lengths
        written, names = enumerate(signature.written), [port.name for port in signature.inputs]
        # For each output that updates an input, hidden ones too, that input's position.
        self.updated = {output: names.index(port.updates) for output, port in written if port.updates}
        output_type: Callable[..., tuple[Array, ...]] | None = getattr(operation, "Outputs", None)
        self.output_type = output_type
        self.key = f"{signature.name}_{package.digest}"
        BY_KEY[self.key] = self

        choices = [_positions(attr.choices) for attr in signature.attrs if attr.choices]
        types = [_dtype_positions(signature.types[name]) for name in signature.keyword_types]
        entry = package.open_op(signature.name, self._slow_path, (*choices, *types), output_type)
        self.call: Callable[..., Any] = entry.call
        self.prepare: Callable[..., tuple[tuple[Array, ...], tuple[int, ...], object]] = entry.prepare
        self.run: Callable[..., Any] = entry.run
        self.plan_views: Callable[..., tuple[tuple[tuple[int, ...], ...], tuple[int, ...], bool]]
        self.plan_views = entry.plan_views
        self.run_views: Callable[..., Any] = entry.run_views
        self.infer_results: Callable[..., tuple[Shape, ...]] = entry.infer
        self.is_capturable: Callable[[], bool] = entry.is_capturable

        first_attr = 1 + signature.has_axis
        resizing = [keywords[first_attr + k] for k, attr in enumerate(signature.attrs) if attr.sizes_tensors]
        # The settings that a bound call's memory depends on.
        self.layout_keywords = {
            *keywords[:first_attr],
            *resizing,
            *keywords[first_attr + len(signature.attrs) :],
        }

    @cached_property
    def as_gradient(self) -> "Gradient | None":
        """What stands between the caller and the kernel, if this is an `<op>_grad`."""
        if self.signature.gradient_of is None:
            return None
        from .gradients import Gradient

        return Gradient(self)

    @cached_property
    def gradient(self) -> "Gradient | None":
        name = self.signature.name
        if self.package.find(f"{name}_grad") is None:
            return None
        kernels = self.package.kernels_of(f"{name}_grad")
        return kernels.as_gradient if kernels.signature.gradient_of == name else None

    @cached_property
    def saving(self) -> "Kernels | None":
        """The op with further results, which spare its gradient some work. Few ops have one."""
        name = f"{self.signature.name}_saving"
        return self.package.kernels_of(name) if self.package.is_internal(name) else None

    @cached_property
    def saving_gradient(self) -> "Gradient | None":
        if self.saving is None:
            return None
        return self.package.kernels_of(f"{self.saving.signature.name}_grad").as_gradient

    @cached_property
    def rules(self) -> "Rules":
        """How a framework differentiates a call."""
        from .derivatives import Rules, SumRules
        from .gradients import SUM_AXIS

        name, forward = self.signature.name, self.signature.gradient_of
        if name == SUM_AXIS and self.package.is_internal(name):
            return SumRules(self, self)
        if self.package.is_internal(name) and name.endswith("_saving"):
            return self.package.kernels_of(name.removesuffix("_saving")).rules
        return (
            Rules(self, self.package.kernels_of(forward), is_gradient=True) if forward else Rules(self, self)
        )

    def belongs_to(self, op: "Kernels", tangents: int, is_gradient: bool) -> None:
        """For a derivative of `op`, which may be in another package."""
        from .derivatives import Rules

        self.rules = Rules(self, op, tangents, is_gradient)

    def unpacked(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], Any, Sequence[Any]]:
        """The inputs, `out` and the settings."""
        count = len(self.signature.inputs)
        return arguments[:count], arguments[count], arguments[count + 1 :]

    @staticmethod
    def entries(out: Any) -> tuple[Any, ...]:
        return out if isinstance(out, tuple) else (out,)

    def _slow_path(self, *arguments: Any) -> Any:
        inputs, out, settings = self.unpacked(arguments)
        values = (*inputs, *self.entries(out))
        frameworks = set(map(framework_of, values))
        if functional := [name for name in FUNCTIONAL if name in frameworks]:
            module = import_module(f".{functional[0]}_arrays", __package__)
            return self.result(module.call(self, inputs, out, settings))
        if "torch" in frameworks and (widened := self._torch.widened(self, inputs, out, settings)):
            return self.call(*widened, out, *settings)
        if "torch" in frameworks and (special := self._torch.special_call(values)):
            return self.result(special(self, inputs, out, settings))
        return self._stage(inputs, out, settings, is_deferred=False).run_once()

    @cached_property
    def _torch(self) -> Any:
        from . import torch_arrays

        torch_arrays.register(self.package.binding)
        return torch_arrays

    def bind(
        self, inputs: Sequence[Any], out: Any, settings: Sequence[Any], is_deferred: bool
    ) -> "StagedCall | PlacedCall | BoundGradient":
        values = (*inputs, *self.entries(out))
        if "torch" in map(framework_of, values) and any(map(self._torch.needs_gradient, values)):
            self._torch.refuse_gradient(self.labelled(inputs, out), "autograd records no bound call")
        if self.as_gradient is None:
            return self._stage(inputs, out, settings, is_deferred)
        from .gradients import BoundGradient

        targets = self.as_gradient.wide_targets(inputs, out, settings)
        return BoundGradient(self.as_gradient, out, self._stage(inputs, targets, settings, is_deferred))

    def _stage(
        self, inputs: Sequence[Any], out: Any, settings: Sequence[Any], is_deferred: bool
    ) -> "StagedCall | PlacedCall":
        arguments = Arguments(self, inputs, out, settings)
        place = choose_place(self, arguments)
        if place == HOST and not arguments.views:
            return StagedCall(self, arguments)
        from .placed import PlacedCall

        return PlacedCall(self, arguments, place, is_deferred)

    def result(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if self.output_type is None else self.output_type(*outputs)

    def labelled(self, inputs: Sequence[Any], out: Any) -> list[tuple[str, Any]]:
        """Each array of a call, with the start of a message about it."""
        op, ports = self.signature.name, self.signature.inputs
        pairs = [(f"{op}: '{port.name}'", value) for port, value in zip(ports, inputs, strict=True)]
        return pairs + [(f"{op}: 'out'", value) for value in self.entries(out)]

    def drivers(self) -> "Drivers":
        from .devices import Drivers

        return Drivers(self.package.binding.ffi, self.package.device_calls, self.signature.name)

    def require_built(self, label: str, kind: str) -> None:
        if kind not in self.signature.devices:
            raise RuntimeError(
                f"{label} must be on {either(self.signature.devices)}, but is on {kind}: "
                f"build the package with --device {kind}"
            )

    def infer(self, inputs: Sequence[Any], settings: Sequence[Any]) -> dict[str, Shape]:
        signature = self.signature
        shapes = {
            port: self._shape(port, value) for port, value in zip(signature.inputs, inputs, strict=True)
        }
        batched = [port for port in signature.inputs if port.is_batched]
        has_rank = any(shapes[port] is not None for port in batched)
        needs_rank = any(port.default is None for port in batched) and any(
            port.is_batched for port in signature.outputs
        )
        if needs_rank and not has_rank:
            names = " or ".join(f"'{port.name}'" for port in batched)
            raise ValueError(f"{signature.name}: the rank of `...` needs the shape of {names}, but none came")
        results: Sequence[Shape] = self.infer_results(*shapes.values(), None, *settings)
        if self.as_gradient:
            results = self.as_gradient.own_shapes(results, list(shapes.values()), settings)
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
