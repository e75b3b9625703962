"""Copies of statements in other names: of variables, of tensors, and of the axes that tensors have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opkiln.ir.checks import Guard
from opkiln.ir.expressions import Expr, Let, Load, Range, Reduce, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Assign, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import map_children


class Renaming:
    """Changes nothing. A subclass overrides the four methods that come first."""

    def variable(self, var: Var) -> Expr:
        return var

    def tensor(self, name: str) -> str:
        return name

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(map(self.expr, indices))

    def ranges(self, span: Range) -> tuple[Range, ...]:
        """What a range becomes: none, if its variable has become a constant, or several."""
        return (Range(self.bound(span.var), *map(self.expr, (span.start, span.stop, span.step))),)

    def statement(self, statement: Define | Loop) -> Define | Loop:
        if isinstance(statement, Define):
            indices = tuple(map(_as_variable, self.subscripts(statement.target, statement.indices)))
            return Define(
                self.tensor(statement.target), indices, self.expr(statement.value), statement.source
            )
        carried = tuple(
            replace(each, tensor=self.tensor(each.tensor), initial=each.initial and self.tensor(each.initial))
            for each in statement.carried
        )
        return Loop(carried, self.steps(statement.body), statement.source)

    def expr(self, expr: Expr) -> Expr:
        match expr:
            case Var():
                return self.variable(expr)
            case Load(tensor, indices):
                return replace(expr, tensor=self.tensor(tensor), indices=self.subscripts(tensor, indices))
            case Let(var, value, body):
                return Let(self.bound(var), self.expr(value), self.expr(body))
            case Reduce(reducer, clauses, value):
                parts = (self.ranges(c) if isinstance(c, Range) else (self.expr(c),) for c in clauses)
                return Reduce(reducer, tuple(clause for part in parts for clause in part), self.expr(value))
        return map_children(expr, self.expr)

    def guard(self, guard: Guard) -> Guard:
        failure = replace(guard.failure, values=tuple(map(self.expr, guard.failure.values)))
        ranges = tuple(new for span in guard.ranges for new in self.ranges(span))
        return replace(guard, condition=self.expr(guard.condition), failure=failure, ranges=ranges)

    def bound(self, var: Var) -> Var:
        return _as_variable(self.variable(var))

    def steps(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(new for step in steps for new in self.step(step))

    def step(self, step: Step) -> tuple[Step, ...]:
        match step:
            case Assign(var, value):
                return (Assign(self.bound(var), self.expr(value)),)
            case Store(tensor, indices, value):
                place = self.subscripts(tensor, indices)
                return (Store(self.tensor(tensor), place, self.expr(value), step.location),)
            case For(span, body):
                spans, inner = self.ranges(span), self.steps(body)
                for each in reversed(spans):
                    inner = (replace(step, range=each, body=inner),)
                return inner
            case If(condition, then, otherwise):
                return (If(self.expr(condition), self.steps(then), self.steps(otherwise)),)
            case _:
                return (step,)


@dataclass(frozen=True)
class Substitution(Renaming):
    variables: Mapping[Var, Expr] = field(default_factory=dict)
    tensors: Mapping[str, str] = field(default_factory=dict)

    def variable(self, var: Var) -> Expr:
        return self.variables.get(var, var)

    def tensor(self, name: str) -> str:
        return self.tensors.get(name, name)


@dataclass(frozen=True, kw_only=True)
class Copy(Substitution):
    """Each variable that an expression or a loop binds gets a new name."""

    fresh: NameSupply

    def binding(self, variables: Iterable[Var]) -> "Copy":
        return replace(self, variables={**self.variables, **{var: self.fresh.like(var) for var in variables}})

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Let | Reduce):
            own = [expr.var] if isinstance(expr, Let) else [span.var for span in expr.ranges]
            return Renaming.expr(self.binding(own), expr)
        return Renaming.expr(self, expr)

    def step(self, step: Step) -> tuple[Step, ...]:
        return Renaming.step(self.binding([step.range.var]) if isinstance(step, For) else self, step)


def _as_variable(expr: Expr) -> Var:
    assert isinstance(expr, Var), f"{expr} stands where a variable is bound"
    return expr
