"""Counting a program's operations without running it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opkiln.ir.expressions import ENDLESS, Apply, Expr, Range, Reduce, Select, Var
from opkiln.ir.program import Program
from opkiln.ir.statements import Break, Define, For, If, Loop, Step
from opkiln.ir.traverse import children, clause_parts, free_vars, loads, step_expressions, walk_steps
from opkiln.reference import Scalar, scalar
from opkiln.reference.binding import shape_of

_GUESSED_TRIPS = 16


@dataclass(frozen=True)
class Cost:
    """`flops` counts each float primitive and each reduced float term as one; it is None if data decides."""

    terms: float
    flops: float | None


def cost(program: Program, scalars: Mapping[str, Scalar]) -> Cost:
    signature = program.signature
    guesses = {size.name: _GUESSED_TRIPS for size in signature.late_sizes}
    counter = _Counter(program, scalars := {**scalars, **guesses})
    counter.certain = not guesses
    for statement in program.statements:
        if isinstance(statement, Define):
            shape = shape_of(program.tensors[statement.target].shape, scalars)
            for index, extent in zip(statement.indices, shape, strict=True):
                counter.typical[index.name], counter.extents[index] = extent // 2, extent
            counter.terms += math.prod(shape)
            counter.expression(statement.value, math.prod(shape))
        elif isinstance(statement, Loop):
            counter.steps(statement.body, 1)
    return Cost(counter.terms, counter.flops if program.statements and counter.certain else None)


class _Counter:
    """A range that depends on an outer index is measured at that index's middle. Branches count half."""

    def __init__(self, program: Program, scalars: Mapping[str, Scalar]) -> None:
        self._program = program
        self.typical = dict(scalars)
        self.extents: dict[Var, float] = {}
        self.terms = 0.0
        self.flops = 0.0
        self.certain = True

    def expression(self, expr: Expr, times: float) -> None:
        if isinstance(expr, Reduce):
            for span in expr.ranges:
                times = self._enter(span, times, [expr])
            self.flops += times * expr.value.dtype.is_float
            self.expression(expr.value, times)
        elif isinstance(expr, Select):
            self.expression(expr.condition, times)
            self.expression(expr.then, times / 2)
            self.expression(expr.otherwise, times / 2)
        else:
            # Float arithmetic on attrs and literals alone is done once.
            if isinstance(expr, Apply) and expr.operands[0].dtype.is_float and not self._is_known(expr):
                self.flops += times
            for child in children(expr):
                self.expression(child, times)

    def steps(self, steps: Sequence[Step], times: float) -> None:
        for step in steps:
            for expr in step_expressions(step):
                self.expression(expr, times)
            if isinstance(step, For):
                body = [expr for inner in walk_steps(step.body) for expr in step_expressions(inner)]
                self.steps(step.body, self._enter(step.range, times, body))
            elif isinstance(step, If):
                self.steps(step.then + step.otherwise, times / 2)
            elif isinstance(step, Break):
                self.certain = False

    def _is_known(self, expr: Expr) -> bool:
        return not any(loads(expr)) and all(var.name in self.typical for var in free_vars(expr))

    def _enter(self, span: Range, times: float, body: Sequence[Expr]) -> float:
        trips: float
        if span.stop != ENDLESS and all(map(self._is_known, clause_parts(span))):
            start, stop, step = (int(scalar(part, self.typical)) for part in clause_parts(span))
            trips = len(range(start, stop, step or 1))
            self.typical[span.var.name] = (start + stop) // 2
        else:
            trips, self.certain = self._ragged_trips(span, body), False
        self.extents[span.var] = trips
        self.terms += times * trips
        return times * trips

    def _ragged_trips(self, span: Range, body: Sequence[Expr]) -> float:
        """Supposes that the runs partition the axis which they index."""
        lengths = [
            scalar(axis, self.typical)
            for load in (load for expr in body for load in loads(expr))
            for index, axis in zip(load.indices, self._program.tensors[load.tensor].shape, strict=True)
            if index == span.var
        ]
        outer = {var for part in clause_parts(span) for var in free_vars(part)}
        runs = math.prod(self.extents.get(var, 1) for var in outer)
        return min(lengths) / max(runs, 1) if lengths else _GUESSED_TRIPS
