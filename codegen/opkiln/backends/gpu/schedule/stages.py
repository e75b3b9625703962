"""Statements as steps that a device can run."""

from dataclasses import replace

from opkiln.backends.gpu.schedule.model import BATCH, POSITION, Axis
from opkiln.ir import statements as ir
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Guard
from opkiln.ir.construct import maximum, minus
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, TRUE, Expr, Range, Reduce, Var
from opkiln.ir.traverse import map_range, map_statement, transform
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import Block, Declare, If, Prefetch, Step, transform_block, walk_block
from opkiln.passes.inline import Statement

_PLAIN: dict[Expr, Var] = {BATCH_INDEX: POSITION, BATCH_SIZE: BATCH}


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
        is_hosts = isinstance(step, Declare) and step.var in context.derived
        return [] if is_hosts or isinstance(step, Prefetch) else [step]

    return transform_block(block, keep)


def plain_batch(expr: Expr) -> Expr:
    """`expr` with `...` as an axis like any other."""

    def rename(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            clauses = (_renamed(c) if isinstance(c, Range) else c for c in node.clauses)
            return replace(node, clauses=tuple(clauses))
        return _PLAIN.get(node, node) if isinstance(node, Var) else node

    return transform(expr, rename)


def with_plain_batch(statement: Statement) -> Statement:
    if isinstance(statement, Guard):
        failure = replace(statement.failure, values=tuple(map(plain_batch, statement.failure.values)))
        ranges = tuple(_renamed(map_range(span, plain_batch)) for span in statement.ranges)
        return Guard(plain_batch(statement.condition), failure, ranges, statement.sources)
    statement = map_statement(statement, plain_batch)
    if isinstance(statement, ir.Define):
        return replace(statement, indices=tuple(_PLAIN.get(var, var) for var in statement.indices))
    return replace(statement, body=_renamed_loops(statement.body))


def _renamed(span: Range) -> Range:
    return replace(span, var=_PLAIN.get(span.var, span.var))


def _renamed_loops(steps: tuple[ir.Step, ...]) -> tuple[ir.Step, ...]:
    def rename(step: ir.Step) -> ir.Step:
        if isinstance(step, ir.For):
            return replace(step, range=_renamed(step.range), body=_renamed_loops(step.body))
        if isinstance(step, ir.If):
            return replace(step, then=_renamed_loops(step.then), otherwise=_renamed_loops(step.otherwise))
        return step

    return tuple(map(rename, steps))
