"""In `x[i + k]`, tells which index runs along the axis, and which stays within a window.

It is usually the summed index that is short. In the gradient of a filter it is the other way round.
"""

from dataclasses import replace
from itertools import permutations

from opkiln.backends.cpu.choose import cost
from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import DerivedSize
from opkiln.ir.traverse import free_vars
from opkiln.loops.context import PlanContext
from opkiln.loops.steps import Block, Loop, Step, loops_in, own_loads, transform_block, walk_block

_WIDEST_WINDOW = 16


def runs_along_axis(length: Expr, other: Expr, axis_size: Expr, context: PlanContext) -> bool:
    """Whether the index with this `length` is clearly the longer of two that are added in a subscript."""
    own, others = Polynomial.of(length).constant, Polynomial.of(other).constant
    if others is not None:
        return others <= _WIDEST_WINDOW if own is None else own > others
    sizes = free_vars(axis_size)
    return bool(_origins(length, context) & sizes) and not _origins(other, context) & sizes


def mark_long_sums(block: Block, context: PlanContext) -> Block:
    """Finds the loops that `cost.window_trips` would take for windows, but that slide a window themselves."""
    loops = {loop.var: loop for loop in loops_in(block)}
    summed, long = cost.window_trips(block), set[Var]()
    for load in (load for step in walk_block(block) for load in own_loads(step)):
        tensor = context.tensors.get(load.tensor)
        if tensor is None or len(tensor.shape) != len(load.indices):
            continue
        for index, size in zip(load.indices, tensor.shape, strict=True):
            for var, other in permutations((var for var in loops if var in Polynomial.of(index).atoms), 2):
                if var in summed and runs_along_axis(loops[var].stop, loops[other].stop, size, context):
                    long.add(var)
                    context.short_loops.add(other)

    def mark(step: Step) -> list[Step]:
        return [replace(step, is_long=True) if isinstance(step, Loop) and step.var in long else step]

    return transform_block(block, mark) if long else block


def _origins(size: Expr, context: PlanContext) -> set[Var]:
    """The sizes in an expression, and those from which they are derived."""
    found = set(free_vars(size))
    for binding in reversed(context.program.signature.bindings):
        if isinstance(binding, DerivedSize) and Var(binding.name) in found:
            found |= free_vars(binding.value)
    return found
