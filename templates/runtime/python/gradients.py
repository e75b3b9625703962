"""`<op>_grad`. Its kernel gives gradients in the broadcast shape, and they are summed back here."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy

from .frameworks import view_of
from .profiling import run_profiled
from .settings import check_settings
from .shapes import Axes, Lengths
from .signature import Port, Shape

if TYPE_CHECKING:
    from .kernels import Kernels

# Calls an op's kernel on inputs, `out` and settings, and gives a list of its results.
Run = Callable[["Kernels", Sequence[Any], Any, Sequence[Any]], Sequence[Any]]

SUM_AXIS = "sum_broadcast_axis"
_BITS = 62  # in each hidden attr


def run_directly(
    kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]
) -> Sequence[Any]:
    results = run_profiled(kernels, kernels.call, *inputs, out, *settings)
    return results if kernels.output_type else (results,)


class Gradient:
    """What `<op>_grad` does around `kernels`, for arrays of any framework."""

    def __init__(self, kernels: "Kernels") -> None:
        self.kernels = kernels
        names = [port.name for port in kernels.signature.inputs]
        # For each result, the input that it is the gradient of.
        self.positions = [names.index(port.name.removeprefix("d_")) for port in kernels.signature.outputs]
        signature = kernels.signature
        slots = [kernels.keywords.index(attr.name) for attr in signature.attrs if attr.is_hidden]
        # For each port that a call may skip, the setting that has its bit, and that bit.
        self._bits = {name: (slots[n // _BITS], 1 << n % _BITS) for n, name in enumerate(signature.skippable)}

    def __call__(self, *arguments: Any) -> Any:
        return self.kernels.result(self.run(*self.kernels.unpacked(arguments)))

    def run(
        self, inputs: Sequence[Any], out: Any, settings: Sequence[Any], run: Run = run_directly
    ) -> list[Any]:
        results = zip(self.kernels.signature.outputs, self.positions, strict=True)
        settings = self._skipping(
            settings, (port.name for port, position in results if inputs[position] is None)
        )
        wide = run(self.kernels, inputs, self.wide_targets(inputs, out, settings), settings)
        return self.narrowed(wide, inputs, out, settings, run)

    def of_call(
        self,
        forward: "Kernels",
        inputs: Sequence[Any],
        settings: Sequence[Any],
        run: Run,
        further: Mapping[str, Any],
        skipped: Iterable[str],
    ) -> list[Any]:
        """A gradient or None for each input of a call of the op itself.

        `further` has the seeds and any saved values. `skipped` are unwanted results, and seeds of zeros.
        """
        arguments = [*inputs, *(further[port.name] for port in self.kernels.signature.inputs[len(inputs) :])]
        named = dict(zip(forward.keywords, settings, strict=True))
        settings = self._skipping(list(map(named.get, self.kernels.keywords)), skipped)
        gradients: list[Any] = [None] * len(inputs)
        for position, gradient in zip(self.positions, self.run(arguments, None, settings, run), strict=True):
            gradients[position] = gradient
        return gradients

    def is_skipped(self, name: str, settings: Sequence[Any]) -> bool:
        return name in self._bits and bool((settings[self._bits[name][0]] or 0) & self._bits[name][1])

    def _skipping(self, settings: Sequence[Any], names: Iterable[str]) -> list[Any]:
        settings = list(settings)
        for slot, bit in filter(None, map(self._bits.get, names)):
            settings[slot] = (settings[slot] or 0) | bit
        return settings

    def wide_targets(self, inputs: Sequence[Any], out: Any, settings: Sequence[Any]) -> Any:
        """`out` for the kernel: without the entries that a sum is to write."""
        if out is None:
            return None
        signature = self.kernels.signature
        given = out if isinstance(out, tuple) else (out,)
        if len(given) != len(self.positions):
            return out  # for the call to refuse
        shapes = list(map(self._shape_of, inputs))
        wide = self.kernels.infer_results(*shapes, None, *check_settings(signature, settings))
        targets = []
        for port, position, target, shape in zip(signature.outputs, self.positions, given, wide, strict=True):
            own = shapes[position]
            if target is not None and own is None:
                raise ValueError(
                    f"{signature.name}: '{signature.inputs[position].name}' is omitted, "
                    f"so 'out' for '{port.name}' must be None, but is not"
                )
            if target is not None and self._shape_of(target) != own:
                raise ValueError(
                    f"{signature.name}: 'out' for '{port.name}' must have shape {own}, "
                    f"but has shape {self._shape_of(target)}"
                )
            targets.append(target if shape == own else None)
        return tuple(targets)

    def narrowed(
        self,
        wide: Sequence[Any],
        inputs: Sequence[Any],
        out: Any,
        settings: Sequence[Any],
        run: Run = run_directly,
    ) -> list[Any]:
        signature = self.kernels.signature
        results = list(wide)
        for output, (port, position) in enumerate(zip(signature.outputs, self.positions, strict=True)):
            if inputs[position] is None or self.is_skipped(port.name, settings):
                results[output] = None
            elif port.is_batched and tuple(wide[output].shape) != self._shape_of(inputs[position]):
                axes = Axes(signature, list(map(self._shape_of, inputs)), settings)
                target = out[output] if isinstance(out, tuple) else out
                own = self._shape_of(inputs[position]) or ()
                results[output] = self._summed(wide[output], port, own, axes, target, settings[0], run)
        return results

    def own_shapes(
        self, wide: Sequence[Shape], shapes: Sequence[Shape | None], settings: Sequence[Any]
    ) -> list[Shape]:
        """For `infer`. An input whose shape is not given is taken not to be broadcast."""
        signature = self.kernels.signature
        axes = Axes(signature, shapes, settings)
        results = list(wide)
        for output, (port, position) in enumerate(zip(signature.outputs, self.positions, strict=True)):
            if port.is_batched and (own := shapes[position]) is not None:
                results[output] = axes.join(port, axes.split(port, own)[0], axes.split(port, wide[output])[1])
        return results

    def _shape_of(self, value: Any) -> Lengths | None:
        if value is None:
            return None
        # An array on a device need offer no more than a protocol.
        view = None if hasattr(value, "shape") else view_of(self.kernels, self.kernels.signature.name, value)
        return view.shape if view else tuple(numpy.shape(value))

    def _summed(
        self, array: Any, port: Port, own: Lengths, axes: Axes, target: Any, device: Any, run: Run
    ) -> Any:
        summing = self.kernels.package.kernels_of(SUM_AXIS)
        lengths = zip(array.shape, axes.aligned(port, own), strict=True)
        # Neighbouring axes are summed as one, which reads less and rounds once.
        runs = [
            (is_summed, math.prod(length for length, _ in group))
            for is_summed, group in groupby(lengths, key=lambda pair: bool(pair[1] == 1 and pair[0] != 1))
        ]
        array = array.reshape(tuple(length for _, length in runs))
        for axis in reversed(range(len(runs))):
            if runs[axis][0]:
                (array,) = run(summing, [array], None, [device, axis])
        if target is None:
            return array.reshape(own)
        # A sum of one term is a copy, into any memory that an op can write.
        (result,) = run(summing, [array.reshape((*own, 1))], target, [device, -1])
        return result


class BoundGradient:
    """Stands for a bound call of the kernel."""

    def __init__(self, gradient: Gradient, out: Any, call: Any) -> None:
        self._gradient, self._call = gradient, call
        self.place, self.settings, self.inputs, self.check = (
            call.place,
            call.settings,
            call.inputs,
            call.check,
        )
        self.outputs = tuple(gradient.narrowed(call.outputs, self.inputs, None, self.settings))
        given = out if isinstance(out, tuple) else [out] * len(self.outputs)
        self.outputs = tuple(
            new if old is None else old for old, new in zip(given, self.outputs, strict=True)
        )

    def run(self, settings: Sequence[Any], step_seconds: int = 0) -> Any:
        wide = self._call.run(settings, step_seconds)
        return self._gradient.kernels.result(
            self._gradient.narrowed(wide, self.inputs, self.outputs, settings)
        )
