"""Prepares steps for a device. What sizes and attrs decide is hoisted to the host:

    scale = float32(1 / sqrt(D))
    y[i] = x[i] * scale
becomes, with `scale` as a parameter of the launch,
    y[i] = x[i] * scale
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Generic, Self, TypeVar, cast

from opkiln.backends.gpu.schedule.model import BATCH, POSITION, Axis, Space
from opkiln.backends.gpu.schedule.reductions import lower_reductions
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import maximum, minus
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, TRUE, Expr, Range, Var
from opkiln.ir.renaming import Substitution
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Origin, Stage
from opkiln.loops.steps import Assign, Block, Declare, If, Prefetch, Step, transform_block, walk_block

PLAIN_BATCH = Substitution({BATCH_INDEX: POSITION, BATCH_SIZE: BATCH})  # `...` as an axis like any other


Part = TypeVar("Part")


@dataclass(frozen=True, kw_only=True)
class FormStage(Stage, Generic[Part]):
    """One whose form is settled. Its block has all of the form's, for the passes that name buffers."""

    stale: Part

    @classmethod
    def of(cls, form: Part, sources: tuple[Origin, ...], context: PlanContext) -> Self:
        block = tuple(If(TRUE, piece) for piece in blocks_in(form))
        return cls(for_device(block, context), sources, is_fixed=True, stale=form)

    def form(self, context: PlanContext) -> Part:
        """With its buffers' final names, and its reductions lowered."""
        pieces = (lower_reductions(step.then, context.fresh) for step in self.block if isinstance(step, If))
        return _map_blocks(self.stale, lambda _: next(pieces))


def blocks_in(form: object) -> list[Block]:
    found: list[Block] = []

    def note(block: Block) -> Block:
        found.append(block)
        return block

    _map_blocks(form, note)
    return found


def _map_blocks(part: Part, rewrite: Callable[[Block], Block]) -> Part:
    """Through the classes of `model`, in the order of their fields."""
    if isinstance(part, tuple):
        return cast(Part, tuple(_map_blocks(each, rewrite) for each in part))
    if isinstance(part, type) or not is_dataclass(part) or type(part).__module__ != Axis.__module__:
        return part
    values = ((field, getattr(part, field.name)) for field in fields(part))
    changes = {
        f.name: rewrite(value) if f.type == "Block" else _map_blocks(value, rewrite) for f, value in values
    }
    return cast(Part, replace(cast(Any, part), **changes))


def assigning(var: Var, value: Expr, ranges: Iterable[Range], context: PlanContext) -> Block:
    lowering = Lowering(context.tensors, context.facts.within(*ranges), context.fresh)
    lowered = lowering.expr(value)
    return (*lowering.steps, Assign(var, lowered))


def space_of(ranges: Iterable[Range], context: PlanContext) -> Space:
    return Space(tuple(axis_of(span.var, span.start, span.stop, context) for span in ranges))


def axis_of(var: Var, start: Expr, stop: Expr, context: PlanContext) -> Axis:
    extent = minus(stop, start)
    is_natural = context.facts.is_symbolic(extent) and context.facts.proves(Polynomial.of(extent))
    return Axis(var, start, extent if is_natural else maximum(extent, 0))


def for_device(block: Block, context: PlanContext) -> Block:
    """Without prefetches, and without the variables that sizes and attrs decide: the host has those.

    That keeps weak scalars, which are float64, away from devices that are slow at it or have none.
    """
    assigned = effects(block).assigned
    for step in walk_block(block):
        if isinstance(step, Declare) and step.var not in assigned and context.facts.is_symbolic(step.value):
            context.derived[step.var] = step.value
            context.facts = context.facts.with_symbols(step.var)

    def keep(step: Step) -> list[Step]:
        is_on_host = isinstance(step, Declare) and step.var in context.derived
        return [] if is_on_host or isinstance(step, Prefetch) else [step]

    return transform_block(block, keep)
