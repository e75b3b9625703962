"""Lifts the steps of procedure calls out of the expressions that they stand in.

    y[i] = 1 + (search(x, i) if i > 0 else 0)
becomes
    if i > 0:
        ... the steps of `search`
        chosen = result
    else:
        chosen = 0
    y[i] = 1 + chosen

A procedure writes no tensor, so the order of the calls in one statement does not matter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from opkiln.ir.construct import COMBINERS, call, identity, integer
from opkiln.ir.expressions import FALSE, TRUE, Apply, Expr, Let, Range, Reduce, Reducer, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Assign, For, If, Step
from opkiln.ir.traverse import map_children, map_range, map_steps, walk
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Invocation(Apply):
    """Its one operand, once `steps` have run. None leaves the front end."""

    steps: tuple[Step, ...]


def lifted(steps: Iterable[Step], names: NameSupply) -> tuple[Step, ...]:
    lifter = _Lifter(names)
    for step in steps:
        lifter.step(step)
    return tuple(lifter.steps)


@dataclass
class _Lifter:
    names: NameSupply
    steps: list[Step] = field(default_factory=list)

    def step(self, step: Step) -> None:
        match step:
            case For(span, body):
                step = replace(step, range=map_range(span, self._expr), body=lifted(body, self.names))
            case If(condition, then, otherwise):
                step = If(self._expr(condition), lifted(then, self.names), lifted(otherwise, self.names))
            case _:
                (step,) = map_steps([step], self._expr)
        self.steps.append(step)

    def _expr(self, expr: Expr) -> Expr:
        if not any(isinstance(node, Invocation) for node in walk(expr)):
            return expr
        match expr:
            case Invocation(_, (result,), steps):
                self.steps += lifted(steps, self.names)
                return result
            case Let(var, value, body):
                self.step(Assign(var, value))
                return self._expr(body)
            case Select(condition, then, otherwise):
                chosen = self._local("chosen", expr.dtype)
                self.step(If(condition, (Assign(chosen, then),), (Assign(chosen, otherwise),)))
                return chosen
            case Reduce():
                return self._reduction(expr)
        return map_children(expr, self._expr)

    def _reduction(self, reduction: Reduce) -> Var:
        reducer, value = reduction.reducer, reduction.value
        total, term = self._local("total", value.dtype), self._local("term", value.dtype)
        self.steps.append(Assign(total, identity(reducer, value.dtype)))
        result = total
        update: Step = Assign(total, call(COMBINERS[reducer], total, term))
        if reducer.finds_index:
            result, found = self._local("best", DType.INT64), self._local("found", DType.BOOL)
            self.steps += (Assign(result, integer(-1)), Assign(found, FALSE))
            taken = (Assign(total, term), Assign(result, reduction.ranges[0].var), Assign(found, TRUE))
            update = If(call("or", call("not", found), _beats(reducer, term, total)), taken)
        (nest,) = _nested(reduction.clauses, (Assign(term, value), update))
        self.step(nest)
        return result

    def _local(self, name: str, dtype: DType) -> Var:
        return Var(self.names.written(name), dtype)


def _beats(reducer: Reducer, term: Var, best: Var) -> Expr:
    """A NaN beats every number."""
    is_no_better = call("le" if reducer is Reducer.ARGMAX else "ge", term, best)
    return call("and", call("eq", best, best), call("not", is_no_better))


def _nested(clauses: Sequence[Range | Expr], body: tuple[Step, ...]) -> tuple[Step, ...]:
    for clause in reversed(clauses):
        body = (For(clause, body) if isinstance(clause, Range) else If(clause, body),)
    return body
