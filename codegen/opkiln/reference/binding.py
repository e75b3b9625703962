"""Sizes and attrs, from the shapes of a call's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opkiln.ir.expressions import BATCH_SIZE, Expr, Var
from opkiln.ir.program import Attr, Port, Program, SolvedSize
from opkiln.reference.frames import Frame
from opkiln.reference.machine import Machine
from opkiln.reference.values import Value

Scalar = bool | int | float
Shape = tuple[int, ...]

_MACHINE = Machine()  # it never holds a tensor


class Refused(ValueError):
    """A shape, an attr or `requires` stops the call before its body runs."""


@dataclass(frozen=True)
class Binding:
    """`scalars` holds every size that is not late, every attr, and every choice.

    A choice is a number, or the position of a name.
    """

    scalars: Mapping[str, Scalar]
    batch: Shape


def frame_of(scalars: Mapping[str, Scalar]) -> Frame:
    return Frame(1, {name: Value(np.array([value])) for name, value in scalars.items()})


def scalar(expr: Expr, scalars: Mapping[str, Scalar]) -> Scalar:
    """The value of an expression that reads no tensor."""
    with np.errstate(all="ignore"):
        value: Scalar = _MACHINE.value(expr, frame_of(scalars)).data.item()
    return value


def shape_of(axes: tuple[Expr, ...], scalars: Mapping[str, Scalar]) -> Shape:
    return tuple(int(scalar(axis, scalars)) for axis in axes)


def given_scalars(program: Program, attrs: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """What is known before any size is: choices, and attrs that are given or have plain defaults."""
    signature = program.signature
    scalars: dict[str, Scalar] = {}
    for options in signature.choices:
        chosen = program.choices[options.name]
        scalars[options.name] = options.choices.index(chosen) if isinstance(chosen, str) else chosen
    for attr in signature.attrs:
        name = attr.var.name
        if name in attrs:
            scalars[name] = float(attrs[name]) if attr.var.dtype.is_float else attrs[name]
        elif attr.default is None:
            raise TypeError(f"{signature.name} needs the attr {name}")
        elif attr not in signature.bindings:
            scalars[name] = scalar(attr.default, {})
    return scalars


def bind(
    program: Program, shapes: Mapping[str, Shape], attrs: Mapping[str, Scalar], batch: Shape = ()
) -> Binding:
    """`shapes` leaves out the optional inputs that the call omits. `attrs` also holds any `given_sizes`.

    The inputs' `...` broadcast against `batch`.
    """
    signature = program.signature
    given = [port for port in signature.inputs if port.name in shapes]
    parts = {port.name: _split(port, shapes[port.name]) for port in given}
    batch = _broadcast(program, {port.name: parts[port.name][0] for port in given if port.batched}, batch)

    scalars = given_scalars(program, attrs)
    scalars[BATCH_SIZE.name] = int(np.prod(batch, dtype=np.int64))
    scalars.update((name, attrs[name]) for name in signature.given_sizes)
    for entry in signature.bindings:
        if isinstance(entry, SolvedSize):
            scalars[entry.name] = _solve(entry, parts[entry.input][1][entry.axis], scalars)
        elif not isinstance(entry, Attr):
            if Var(entry.name) not in signature.late_sizes:
                scalars[entry.name] = scalar(entry.value, scalars)
        elif entry.default is not None:
            scalars.setdefault(entry.var.name, scalar(entry.default, scalars))

    for requirement in signature.requirements:
        if not scalar(requirement.condition, scalars):
            raise Refused(f"{signature.name} requires {requirement.source.text}")
    for port in (*signature.inputs, *signature.workspaces, *signature.outputs):
        if signature.is_late(*port.shape):
            continue
        shape = shape_of(port.shape, scalars)
        if min(shape, default=0) < 0:
            raise Refused(f"{port.name} would have the shape {shape}")
        if port.name in parts and parts[port.name][1] != shape:
            raise Refused(f"{port.name} has the shape {shapes[port.name]}, which must end in {shape}")
    return Binding(scalars, batch)


def _split(port: Port, shape: Shape) -> tuple[Shape, Shape]:
    """The axes of `...`, and the declared ones."""
    leading = len(shape) - len(port.shape)
    if leading < 0 or (leading and not port.batched):
        raise Refused(f"{port.name} cannot have rank {len(shape)}")
    return shape[:leading], shape[leading:]


def _broadcast(program: Program, leading: Mapping[str, Shape], least: Shape) -> Shape:
    try:
        batch = np.broadcast_shapes(least, *leading.values())
    except ValueError:
        raise Refused(f"the leading axes {dict(leading)} do not broadcast") from None
    for port in program.signature.outputs:
        if port.updates and leading.get(port.updates, batch) != batch:
            raise Refused(f"{port.updates} is updated, so it cannot be broadcast to {batch}")
    return batch


def _solve(size: SolvedSize, length: int, scalars: Mapping[str, Scalar]) -> int:
    factor, offset = shape_of((size.factor, size.offset), scalars)
    if factor == 0 or (length - offset) % factor or (length - offset) // factor < 0:
        raise Refused(f"no {size.name} gives axis {size.axis} of {size.input} the length {length}")
    return (length - offset) // factor
