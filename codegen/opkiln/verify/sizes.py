"""Finding sizes and attrs that an op accepts, near those asked for."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from random import Random

from opkiln.ir.expressions import BATCH_SIZE, Expr, Var
from opkiln.ir.program import Attr, DerivedSize, Program, SolvedSize
from opkiln.ir.traverse import free_vars
from opkiln.reference import Scalar, scalar
from opkiln.reference.binding import Shape, given_scalars, shape_of
from opkiln.spec.dtypes import DType

_REPAIRS = 300


@dataclass(frozen=True)
class Sizing:
    """`chosen` holds the free sizes and the attrs to pass; `scalars` adds all that follows from them."""

    chosen: Mapping[str, Scalar]
    scalars: Mapping[str, Scalar]
    batch: Shape

    def attrs(self, program: Program) -> dict[str, Scalar]:
        names = (attr.var.name for attr in program.signature.attrs)
        return {name: self.chosen[name] for name in names if name in self.chosen}

    def largest_tensor(self, program: Program) -> int:
        """Constants cost nothing to draw or to make, so they do not count."""
        shapes = {tensor.shape for name, tensor in program.tensors.items() if name not in program.constants}
        known = (shape for shape in shapes if not program.signature.is_late(*shape))
        return max(math.prod(shape_of(shape, self.scalars)) for shape in known)


def free_sizes(program: Program) -> list[str]:
    """What a caller is free to scale: sizes read from inputs, required int attrs, and `Batch`."""
    signature = program.signature
    names = [size.name for size in signature.bindings if isinstance(size, SolvedSize)]
    names += [a.var.name for a in signature.attrs if a.default is None and a.var.dtype is DType.INT64]
    return names + [BATCH_SIZE.name] * any(port.batched for port in signature.inputs)


def drawn_attrs(program: Program, random: Random, vary: bool) -> dict[str, Scalar]:
    """The required attrs that are not sizes and, with `vary`, some others moved off their defaults."""
    attrs: dict[str, Scalar] = {}
    for attr in program.signature.attrs:
        name, dtype = attr.var.name, attr.var.dtype
        if attr.default is None:
            if dtype is not DType.INT64:
                attrs[name] = _fraction(random) if dtype.is_float else random.random() < 0.5
        elif vary and not attr.is_hidden and attr not in program.signature.bindings and random.random() < 0.6:
            default = scalar(attr.default, {})
            if dtype.is_float:
                attrs[name] = _fraction(random) * (default or 1)
            else:
                attrs[name] = not default if dtype is DType.BOOL else default + random.randint(1, 2)
    return attrs


def fit(
    program: Program,
    target: Mapping[str, Scalar],
    random: Random,
    *,
    pinned: Collection[str] = (),
    batch: Shape | None = None,
) -> Sizing | None:
    """Changes what is not `pinned`, one name at a time, until no shape or requirement objects.

    No axis is left empty unless a pinned size is 0.
    """
    chosen = dict(target)
    shortest = 0 if any(chosen[name] == 0 for name in pinned) else 1
    objections = _objections(program, chosen, shortest)
    for _ in range(_REPAIRS):
        if not objections:
            break
        involved = _depends_on(program, random.choice(objections))
        suspects = [name for name in chosen if name in involved and name not in pinned]
        if suspects:
            name = random.choice(suspects)
            changed = {**chosen, name: _nearby(chosen[name], _scalars(program, chosen), random)}
            remaining = _objections(program, changed, shortest)
            if len(remaining) < len(objections) or (
                len(remaining) == len(objections) and random.random() < 0.1
            ):
                chosen, objections = changed, remaining
    if objections and _objections(program, chosen, shortest=0):
        return None
    if batch is None:
        batch = _factors(int(chosen[BATCH_SIZE.name]), random) if BATCH_SIZE.name in chosen else ()
    return Sizing(chosen, _scalars(program, chosen), batch)


def _fraction(random: Random) -> float:
    return round(random.uniform(0.2, 0.9), 2)


def _scalars(program: Program, chosen: Mapping[str, Scalar]) -> dict[str, Scalar]:
    scalars = {BATCH_SIZE.name: 1, **chosen, **given_scalars(program, chosen)}
    for entry in program.signature.bindings:
        if isinstance(entry, DerivedSize):
            if Var(entry.name) not in program.signature.late_sizes:
                scalars[entry.name] = scalar(entry.value, scalars)
        elif isinstance(entry, Attr) and entry.default is not None:
            scalars.setdefault(entry.var.name, scalar(entry.default, scalars))
    return scalars


def _objections(program: Program, chosen: Mapping[str, Scalar], shortest: int) -> list[Expr]:
    scalars = _scalars(program, chosen)
    conditions = (requirement.condition for requirement in program.signature.requirements)
    axes = dict.fromkeys(axis for tensor in program.tensors.values() for axis in tensor.shape)
    axes = {axis: None for axis in axes if not program.signature.is_late(axis)}
    return [
        *(condition for condition in conditions if not scalar(condition, scalars)),
        *(axis for axis in axes if scalar(axis, scalars) < shortest),
    ]


def _depends_on(program: Program, expr: Expr) -> set[str]:
    names = {var.name for var in free_vars(expr)}
    for entry in reversed(program.signature.bindings):
        if isinstance(entry, DerivedSize) and entry.name in names:
            names |= {var.name for var in free_vars(entry.value)}
        elif isinstance(entry, Attr) and entry.default is not None and entry.var.name in names:
            names |= {var.name for var in free_vars(entry.default)}
    return names


def _nearby(value: Scalar, scalars: Mapping[str, Scalar], random: Random) -> Scalar:
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return random.choice([value / 2, value * 2, value + 1, -value, _fraction(random)])
    other = random.choice([n for n in scalars.values() if type(n) is int and n > 0] or [1])
    unit = random.choice([other, other, 2, 4, 8, 16, 32, 64])
    candidates = [
        value + random.randint(-3, 3),
        -(-value // unit) * unit,
        other + random.randint(-1, 1),
        other * random.randint(1, 4),
        random.randint(1, 4),
    ]
    return max(random.choice(candidates), 1)


def _factors(total: int, random: Random) -> Shape:
    """A shape for `...`, of rank 0 to 3."""
    axes = [total]
    for _ in range(random.randint(0, 2)):
        divisor = random.choice([n for n in range(1, 8) if axes[-1] % n == 0])
        axes[-1:] = divisor, axes[-1] // divisor
    return () if total == 1 and random.random() < 0.5 else tuple(axes)
