"""Prepares steps for a device. What sizes and attrs decide is hoisted to the host:

    scale = float32(1 / sqrt(D))
    y[i] = x[i] * scale
becomes, with `scale` as a parameter of the launch,
    y[i] = x[i] * scale
"""

from opkiln.backends.gpu.schedule.model import BATCH, POSITION, Axis
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import maximum, minus
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, TRUE, Expr, Var
from opkiln.ir.renaming import Substitution
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import Block, Declare, If, Prefetch, Step, transform_block, walk_block

PLAIN_BATCH = Substitution({BATCH_INDEX: POSITION, BATCH_SIZE: BATCH})  # `...` as an axis like any other


def as_pieces(*pieces: Block) -> Block:
    """Several blocks as one, which the passes that give out buffers can read and rename."""
    return tuple(If(TRUE, piece) for piece in pieces)


def pieces_of(block: Block) -> list[Block]:
    return [step.then for step in block if isinstance(step, If)]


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
