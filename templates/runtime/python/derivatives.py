"""Forward and reverse mode for a call of any kernel, in terms of other calls, so that they compose.

An op's derivatives take its inputs, then some groups with a tangent for each float input, and then, if they
are gradients, a seed for each float output. Each is linear in every group and in the seeds, and symmetric in
the groups. So only a derivative with respect to the op's own inputs needs a kernel of the next order.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from .gradients import Run
from .shapes import Axes
from .signature import Port, Signature, is_inexact

if TYPE_CHECKING:
    from .kernels import Kernels

Group = Sequence[Any]


class Site(NamedTuple):
    """A call that is being differentiated. `run` and `zeros_like` are its framework's."""

    inputs: Sequence[Any]
    settings: Sequence[Any]
    run: Run
    zeros_like: Callable[[Any], Any]


class Rules:
    """Those of `kernels`: `op` itself, or its derivative that takes `count` groups. None stands for zeros."""

    def __init__(self, kernels: "Kernels", op: "Kernels", count: int = 0, is_gradient: bool = False) -> None:
        self.kernels, self.op, self._count, self._is_gradient = kernels, op, count, is_gradient
        self.varied = _floats(op.signature, op.signature.inputs)
        self.float_outputs = _floats(kernels.signature, kernels.signature.outputs)

    @property
    def is_derivative(self) -> bool:
        return self.kernels is not self.op

    def is_linear_in(self, inputs: Sequence[bool]) -> bool:
        """Whether the inputs that are marked all lie in one group, or among the seeds."""
        own, groups, seeds = self._split(inputs)
        return not any(own) and sum(map(any, (*groups, seeds))) == 1

    def tangents(self, site: Site, tangents: Sequence[Any]) -> list[Any]:
        """That of each output, hidden ones too, from that of each input."""
        _, groups, seeds = self._split(site.inputs)
        own, changed_groups, changed_seeds = self._split(tangents)
        terms = []
        if _any(along := [own[position] for position in self.varied]):
            terms.append(self._run(site, [*groups, along], seeds))
        for number, changed in enumerate(changed_groups):
            if _any(changed):
                group = _filled(site, changed, groups[number])
                terms.append(self._run(site, [*groups[:number], group, *groups[number + 1 :]], seeds))
        if _any(changed_seeds):
            terms.append(self._run(site, groups, _filled(site, changed_seeds, seeds)))

        results: list[Any] = [None] * len(self.kernels.signature.written)
        for position, parts in zip(self.float_outputs, zip(*terms, strict=True), strict=False):
            results[position] = reduce(operator.add, parts)
        return self._unless_skipped(results, site)

    def gradients(
        self,
        site: Site,
        seeds: Sequence[Any],
        wanted: Sequence[bool],
        given: Sequence[bool] = (),
        saved: Group = (),
    ) -> list[Any]:
        """That of each input that is `wanted`, and perhaps of others, from an array for each output.

        A seed that is not `given` is zeros. `saved` are the results of the op's `saving` kernel, if that ran.
        """
        kernels = self.kernels
        if not self.is_derivative:
            return self._of_op(site, seeds, wanted, given, saved)

        seeds = self._unless_skipped(seeds, site)
        _, groups, own_seeds = self._split(site.inputs)
        own_places, group_places, seed_places = self._split(range(len(site.inputs)))
        # The seeds of a gradient's outputs have the shapes of the op's inputs, so they make one more group.
        added, seeds = ([seeds], own_seeds) if self._is_gradient else ([], seeds)
        calls = [([own_places[position] for position in self.varied], [*groups, *added], seeds)]
        for number, places in enumerate(group_places):
            calls.append((list(places), [*groups[:number], *added, *groups[number + 1 :]], seeds))
        calls.append((list(seed_places), [*groups, *added], ()))

        axes = self._axes(site)
        results: list[Any] = [None] * len(site.inputs)
        for places, *arguments in calls:
            if any(wanted[place] for place in places):
                for place, wide in zip(places, self._run(site, *arguments), strict=True):
                    if wanted[place]:
                        port = kernels.signature.inputs[place]
                        results[place] = _shaped_like(site, axes, port, wide, site.inputs[place])
        return results

    def settings_for(self, other: "Kernels", inputs: Sequence[Any], settings: Sequence[Any]) -> list[Any]:
        """A gradient has no keyword for a type that its seeds fix, so another derivative reads it there."""
        named = dict(zip(self.kernels.keywords, settings, strict=True))
        for port, value in zip(self.kernels.signature.inputs, inputs, strict=True):
            dtype = str(getattr(value, "dtype", None)).removeprefix("torch.")
            if dtype in other.signature.types.get(port.dtype, ()):
                named.setdefault(port.dtype, dtype)
        return [named.get(name) for name in other.keywords]

    def _of_op(
        self, site: Site, seeds: Group, wanted: Sequence[bool], given: Sequence[bool], saved: Group
    ) -> list[Any]:
        op, signature = self.op, self.op.signature
        gradient, names = op.gradient, [f"d_{port.name}" for port in signature.written]
        further = dict(zip(names, seeds, strict=False))
        if saved and op.saving:
            gradient = op.saving_gradient
            further.update(zip((port.name for port in op.saving.signature.outputs), saved, strict=True))
        if gradient is None:
            raise NotImplementedError(op.package.why_no_gradient(signature.name))
        skipped = [name for name, is_given in zip(names, given, strict=False) if not is_given]
        skipped += (
            f"d_{p.name}" for p, is_wanted in zip(signature.inputs, wanted, strict=False) if not is_wanted
        )
        return gradient.of_call(op, site.inputs, site.settings, site.run, further, skipped)

    def _unless_skipped(self, values: Group, site: Site) -> list[Any]:
        """Of a value for each output. Nothing depends on a result that a gradient's call skips."""
        if not (gradient := self.kernels.as_gradient):
            return list(values)
        pairs = zip(self.kernels.signature.outputs, values, strict=True)
        return [None if gradient.is_skipped(port.name, site.settings) else value for port, value in pairs]

    def _split(self, values: Sequence[Any]) -> tuple[Group, list[Group], Group]:
        """Into the op's own inputs, the groups and the seeds. Saved values follow from the inputs."""
        start, size = len(self.op.signature.inputs), len(self.varied)
        groups = [values[start + number * size :][:size] for number in range(self._count)]
        return (
            values[:start],
            groups,
            values[start + self._count * size :][: len(self.op.rules.float_outputs)],
        )

    def _axes(self, site: Site) -> Axes:
        shapes = [None if value is None else _shape_of(value) for value in site.inputs]
        return Axes(self.kernels.signature, shapes, site.settings)

    def _run(self, site: Site, groups: Sequence[Group], seeds: Group) -> Sequence[Any]:
        """The derivative that takes these. A gradient comes in the broadcast shape."""
        other = self.op.package.derivative_of(self.op, len(groups), bool(seeds))
        inputs = [*self._split(site.inputs)[0], *(each for group in groups for each in group), *seeds]
        settings = self._axes(site).in_settings(self.kernels.signature, site.settings)
        return site.run(other, inputs, None, self.settings_for(other, site.inputs, settings))


class SumRules(Rules):
    """Those of the sum over an axis along which an input was broadcast, which is linear."""

    is_derivative = True

    def is_linear_in(self, inputs: Sequence[bool]) -> bool:
        return True

    def tangents(self, site: Site, tangents: Sequence[Any]) -> list[Any]:
        return list(site.run(self.kernels, tangents, None, site.settings)) if _any(tangents) else [None]

    def gradients(
        self,
        site: Site,
        seeds: Sequence[Any],
        wanted: Sequence[bool],
        given: Sequence[bool] = (),
        saved: Group = (),
    ) -> list[Any]:
        shape = self._axes(site).join(self.kernels.signature.inputs[0], tuple(seeds[0].shape), (1,))
        return [site.zeros_like(site.inputs[0]) + seeds[0].reshape(shape)]


def _shape_of(value: Any) -> tuple[Any, ...]:
    return tuple(value.shape if hasattr(value, "shape") else numpy.shape(value))


def _floats(signature: Signature, ports: Sequence[Port]) -> list[int]:
    dtypes = (signature.types.get(port.dtype, [port.dtype]) for port in ports)
    return [position for position, each in enumerate(dtypes) if any(map(is_inexact, each))]


def _any(group: Group) -> bool:
    return any(each is not None for each in group)


def _filled(site: Site, new: Group, old: Group) -> Group:
    """With zeros where only `old` has an array, so that `...` keeps its shape."""
    return [site.zeros_like(b) if a is None and b is not None else a for a, b in zip(new, old, strict=True)]


def _shaped_like(site: Site, axes: Axes, port: Port, gradient: Any, value: Any) -> Any:
    """Summed over the axes along which `value` was broadcast, and repeated along those that only it has."""
    if tuple(gradient.shape) == tuple(value.shape):
        return gradient
    own = axes.aligned(port, tuple(value.shape))
    gradient = gradient.reshape(axes.aligned(port, tuple(gradient.shape)))
    if summed := tuple(axis for axis, length in enumerate(own) if length == 1 != gradient.shape[axis]):
        gradient = gradient.sum(axis=summed, keepdims=True)
    if tuple(gradient.shape) != own:
        gradient = gradient + site.zeros_like(value).reshape(own)
    return gradient.reshape(value.shape)
