"""Drawing an op's inputs, once its sizes are chosen."""

import math
from collections.abc import Collection, Mapping, Sequence
from random import Random

import numpy as np

from opkiln.frontend.layouts import FRACTAL_ROWS
from opkiln.ir.expressions import Expr
from opkiln.ir.program import Example, Port
from opkiln.reference import Array, scalar, storage_dtype
from opkiln.reference.binding import Shape, shape_of
from opkiln.verify.calls import updated_inputs
from opkiln.verify.fills import Fill, Request, between, fills_for, zeros
from opkiln.verify.roles import input_roles
from opkiln.verify.sizes import Sizing
from opkiln.verify.subjects import Subject

_DEFAULT_LIMIT = 8


class Inputs:
    """`fills` says how each input is filled. Those with a range in `examples` are drawn from it instead."""

    def __init__(self, subject: Subject, examples: Sequence[Example], random: Random) -> None:
        self._program = program = subject.program
        self._random = random
        self._generator = np.random.default_rng(random.getrandbits(64))
        self._roles = input_roles(subject.computed_part)
        self.ranges: dict[str, tuple[Expr, Expr]] = {}
        for example in reversed(examples):
            self.ranges.update(example.ranges)
        self.options = {name: fills_for(program.tensors[name].dtype, r) for name, r in self._roles.items()}
        for name in subject.opaque_inputs & self.options.keys():
            # Nothing says what such integers mean, and 0 is the safest subscript.
            if program.tensors[name].dtype.is_integer and not self._roles[name].steers:
                self.options[name] = [zeros] * len(self.options[name])
        self.fills: dict[str, Fill] = {name: options[0] for name, options in self.options.items()}

    def draw(
        self, sizing: Sizing, omitted: Collection[str] = (), broadcast: bool = False
    ) -> dict[str, Array]:
        ports = [port for port in self._program.signature.inputs if port.name not in omitted]
        batched = [port.name for port in ports if port.batched]
        whole = {*updated_inputs(self._program), *self._random.sample(batched, min(len(batched), 1))}
        inputs = {}
        for port in ports:
            leading = sizing.batch if port.batched else ()
            if broadcast and port.name not in whole:
                leading = self._thinned(leading)[self._random.randint(0, len(leading)) :]
            inputs[port.name] = self._array(port, leading + shape_of(port.shape, sizing.scalars), sizing)
        return inputs

    def with_repeats(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Some inputs become views with strides of 0."""
        changed = dict(inputs)
        for name in self._free(inputs):
            if name not in updated_inputs(self._program) and self._random.random() < 0.7:
                shape = inputs[name].shape
                corner = inputs[name][tuple(slice(size) for size in self._thinned(shape))]
                changed[name] = np.broadcast_to(corner, shape)
        return changed

    def with_extremes(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """A few elements become NaN, infinite, zero, or the ends of an integer dtype."""
        changed = dict(inputs)
        for name in self._free(inputs):
            dtype = self._program.tensors[name].dtype
            extremes = [dtype.lowest, dtype.highest, 0, *([math.nan] if dtype.is_float else [])]
            if name not in self.ranges:
                count = self._random.randint(1, 4)
                changed[name] = self._planted(inputs[name], self._random.choices(extremes, k=count))
        return changed

    def with_bad_index(self, inputs: Mapping[str, Array], sizing: Sizing) -> dict[str, Array] | None:
        """One index lies just outside its axis."""
        names = [name for name in inputs if self._roles[name].limits]
        if not names:
            return None
        name = self._random.choice(names)
        dtype = self._program.tensors[name].dtype
        bad = self._random.choice([-1, self._limit(name, sizing) + self._roles[name].bounds_a_range])
        return {**inputs, name: self._planted(inputs[name], [min(max(bad, dtype.lowest), dtype.highest)])}

    def _free(self, inputs: Mapping[str, Array]) -> list[str]:
        blocked = {port.name for port in self._program.signature.inputs if port.logical_shape is not None}
        return [name for name in inputs if not self._roles[name].steers and name not in blocked]

    def _thinned(self, shape: Shape) -> Shape:
        return tuple(self._random.choice([size, 1]) for size in shape)

    def _planted(self, array: Array, values: Sequence[float]) -> Array:
        array = array.copy()
        for value in values if array.size else ():
            array.flat[self._random.randrange(array.size)] = value
        return array

    def _limit(self, name: str, sizing: Sizing) -> int:
        limits = (int(scalar(limit, sizing.scalars)) for limit in self._roles[name].limits)
        return max(min(limits, default=_DEFAULT_LIMIT), 0)

    def _array(self, port: Port, shape: Shape, sizing: Sizing) -> Array:
        dtype, role = self._program.tensors[port.name].dtype, self._roles[port.name]
        limit = self._limit(port.name, sizing)
        total = limit if role.total is None else max(int(scalar(role.total, sizing.scalars)), 0)
        request = Request(self._generator, math.prod(shape), dtype, limit, total)
        if port.name in self.ranges and role.total is None:
            low, high = (scalar(end, sizing.scalars) for end in self.ranges[port.name])
            values = between(low, high, request)
        else:
            values = self.fills[port.name](request)
        array = values.astype(storage_dtype(dtype)).reshape(shape)
        if port.logical_shape is not None and array.size:
            _clear_padding(array, port.format, shape_of(port.logical_shape, sizing.scalars))
        return array


def _clear_padding(array: Array, format: str, logical: Shape) -> None:
    """A blocked format holds zeros beyond its last channel, and FRACTAL_Z beyond its last filter too."""
    channels, height, width = logical[-3:]
    in_last_block = (channels - 1) % array.shape[-1] + 1
    if format == "NC1HWC0":
        array[..., -1, :, :, in_last_block:] = 0
    else:
        array[..., -height * width :, :, :, in_last_block:] = 0
        array[..., -1, (logical[-4] - 1) % FRACTAL_ROWS + 1 :, :] = 0
