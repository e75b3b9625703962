"""Sizes as a spec would spell them, and as numbers where those are known."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from opkiln.ir.expressions import BATCH_SIZE, Expr
from opkiln.ir.program import Attr, DerivedSize, Example, Op, OpenSize, Program
from opkiln.ir.text import spell
from opkiln.ir.traverse import free_vars
from opkiln.reference import Refused, Scalar, scalar
from opkiln.reference.binding import bind

Sizes = Mapping[str, Scalar]


def axes(shape: Sequence[Expr]) -> list[str]:
    return ["..." if size == BATCH_SIZE else spell(size) for size in shape]


def number(expr: Expr, sizes: Sizes) -> int | None:
    if all(var.name in sizes for var in free_vars(expr)):
        return int(scalar(expr, sizes))
    return None


def example_sizes(op: Op, program: Program) -> Sizes:
    """Those of the last example that gives `sizes`, or else of the last that gives inputs."""
    preferred_last = sorted(op.examples, key=lambda example: bool(example.sizes or example.batch))
    for example in reversed(preferred_last):
        with suppress(Refused, TypeError):
            return _sizes_of(example, program)
    return {}


def _sizes_of(example: Example, program: Program) -> Sizes:
    attrs = {name: value for name, value in example.attrs.items() if not isinstance(value, str)}
    if example.inputs:
        return bind(program, {name: np.shape(rows) for name, rows in example.inputs.items()}, attrs).scalars

    sizes: dict[str, Scalar] = {**attrs, **example.sizes}
    if example.batch is not None:
        sizes[BATCH_SIZE.name] = int(np.prod(example.batch))
    for entry in (*program.signature.attrs, *program.signature.bindings):
        if isinstance(entry, DerivedSize | Attr) and not isinstance(entry, OpenSize):
            name, value = (
                (entry.var.name, entry.default) if isinstance(entry, Attr) else (entry.name, entry.value)
            )
            if value is not None and all(var.name in sizes for var in free_vars(value)):
                sizes.setdefault(name, scalar(value, sizes))
    return sizes
