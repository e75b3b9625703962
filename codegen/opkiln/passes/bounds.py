"""Bounds checking: each subscript is proved inside its tensor, tested once per call, or tested at the access.

    y[i] = x[i] + x[i + shift] + x[rows[i]]
becomes
    require 0 <= shift and N + shift <= len(x)
    y[i] = x[i] + x[i + shift] + x[checked(rows[i], len(x))]
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Asserted, Checked, Error, Failure, Guard, checked, place_of
from opkiln.ir.construct import all_of, call, integer, less, maximum, minimum, negation, whole_axis
from opkiln.ir.counters import after_assignment, throughout
from opkiln.ir.expressions import FALSE, ONE, TRUE, Cast, Expr, Load, Range, Reduce, Select, Var
from opkiln.ir.facts import ATTR_LIMIT, Facts
from opkiln.ir.names import spelling
from opkiln.ir.program import Program, Tensor
from opkiln.ir.statements import Assign, Break, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import children, clause_parts, free_vars, loads, map_children, map_range, walk_steps
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class _Place:
    """`box` holds the enclosing ranges while they form a rectangle and nothing can skip the access."""

    facts: Facts
    box: tuple[Range, ...] | None = ()
    recurrence: Define | None = None
    location: Location | None = None  # of the access

    def within(self, span: Range) -> "_Place":
        is_fixed = (
            span.step == ONE and self.facts.is_symbolic(span.start) and self.facts.is_symbolic(span.stop)
        )
        box = (*self.box, span) if self.box is not None and is_fixed else None
        return replace(self, facts=self.facts.within(span), box=box)

    def where(self, condition: Expr, holds: bool = True) -> "_Place":
        facts = self.facts.assuming(condition) if holds else self.facts.denying(condition)
        return replace(self, facts=facts, box=None)


@dataclass
class BoundsChecker:
    """Pass each statement through `statement`, then run `entry_guards()` before any of them."""

    program: Program
    facts: Facts
    _guards: dict[tuple[Expr, str], Guard] = field(default_factory=dict)
    _relied_on: set[Var] = field(default_factory=set)

    def statement(self, statement: Define | Loop) -> Define | Loop:
        if isinstance(statement, Loop):
            return replace(statement, body=self._steps(statement.body, _Place(self.facts)))
        place = _Place(self.facts, recurrence=statement)
        for index, size in zip(statement.indices, self.program.tensors[statement.target].shape, strict=True):
            place = place.within(whole_axis(index, size))
        return replace(statement, value=self._expr(statement.value, place))

    def condition(self, condition: Expr) -> Expr:
        return self._expr(condition, _Place(self.facts))

    def limited_attrs(self) -> list[Var]:
        return [attr.var for attr in self.program.signature.attrs if attr.var in self._relied_on]

    def entry_guards(self) -> list[Guard]:
        return [*map(_attr_limit, self.limited_attrs()), *self._guards.values()]

    def _steps(self, steps: tuple[Step, ...], place: _Place) -> tuple[Step, ...]:
        if any(isinstance(step, Break) for step in walk_steps(steps)):
            place = replace(place, box=None)
        done = []
        for step in steps:
            done.append(self._step(step, place))
            place = replace(place, facts=_after(place.facts, step))
        return tuple(done)

    def _step(self, step: Step, place: _Place) -> Step:
        match step:
            case Assign(var, value):
                return Assign(var, self._expr(value, place))
            case Store(tensor, indices, value, location):
                indices = self._subscripts(tensor, indices, replace(place, location=location))
                return replace(step, indices=indices, value=self._expr(value, place))
            case For(span, body):
                inside = place.within(span)
                inside = replace(inside, facts=throughout(inside.facts, body))
                return replace(step, range=self._range(span, place), body=self._steps(body, inside))
            case If(condition, then, otherwise):
                taken = self._steps(then, place.where(condition))
                skipped = self._steps(otherwise, place.where(condition, holds=False))
                return If(self._expr(condition, place), taken, skipped)
            case _:
                return step

    def _range(self, span: Range, place: _Place) -> Range:
        return map_range(span, lambda bound: self._expr(bound, place))

    def _expr(self, expr: Expr, place: _Place) -> Expr:
        match expr:
            case Asserted(_, (condition,), message) if place.box == () and self._is_on_sizes(condition):
                # So that it comes before the once-a-call checks of the subscripts that it protects.
                self._guards[condition, message] = Guard(condition, Failure(Error.VALUE, message))
                return TRUE
            case Load(tensor, indices, _, location):
                return replace(
                    expr, indices=self._subscripts(tensor, indices, replace(place, location=location))
                )
            case Select(condition, then, otherwise):
                taken = self._expr(then, place.where(condition))
                skipped = self._expr(otherwise, place.where(condition, holds=False))
                return Select(self._expr(condition, place), taken, skipped)
            case Reduce(reducer, clauses, value):
                rewritten: list[Range | Expr] = []
                for clause in clauses:
                    if isinstance(clause, Range):
                        rewritten.append(self._range(clause, place))
                        place = place.within(clause)
                    else:
                        rewritten.append(self._expr(clause, place))
                        place = place.where(clause)
                return Reduce(reducer, tuple(rewritten), self._expr(value, place))
        return map_children(expr, lambda child: self._expr(child, place))

    def _is_on_sizes(self, condition: Expr) -> bool:
        scalars = self.facts.symbols | {attr.var for attr in self.program.signature.attrs}
        return not any(loads(condition)) and free_vars(condition) <= scalars

    def _subscripts(self, name: str, indices: tuple[Expr, ...], place: _Place) -> tuple[Expr, ...]:
        tensor = self.program.tensors[name]
        # The caller knows an updated tensor by the name of the input.
        updates = {port.name: port.updates for port in self.program.signature.outputs}
        shown = updates.get(spelling(name)) or spelling(name)
        safe = []
        for axis, (index, size) in enumerate(zip(indices, tensor.shape, strict=True)):
            where = f"axis {axis - len(indices) if tensor.batched else axis} of {shown}"
            message = f"index {{}} is out of range for {where}, whose size is {{}}"
            inner = self._expr(index, place)
            is_safe = self._proves(place, Polynomial.of(index), Polynomial.of(size) - index - 1)
            if not is_safe and not self._guard_at_entry(index, size, message, place):
                inner = checked(inner, size, message, place.location)
            safe.append(inner)
        if place.recurrence and place.recurrence.target == name:
            self._keep_earlier(safe, indices, place.recurrence, place)
        return tuple(safe)

    def _keep_earlier(
        self, safe: list[Expr], indices: tuple[Expr, ...], define: Define, place: _Place
    ) -> None:
        """A recurrence may read only the elements that it has already written."""
        if not indices:
            return
        differs = (axis for axis, own in enumerate(define.indices) if integer(indices[axis]) != own)
        axis = next(differs, len(indices) - 1)
        own = Polynomial.of(define.indices[axis])
        if self._proves(place, own - indices[axis] - 1):
            return
        rest_is_earlier: Expr = FALSE
        for index, var in reversed(list(zip(safe, define.indices, strict=True))[axis + 1 :]):
            rest_is_earlier = Select(call("eq", index, var), rest_is_earlier, call("lt", index, var))
        message = (
            f"{spelling(define.target)} reads its own index {{}} before writing it; it may read below {{}}"
        )
        safe[axis] = checked(
            safe[axis], (own + Cast(rest_is_earlier, DType.INT64)).expr, message, place.location
        )

    def _proves(self, place: _Place, *claims: Polynomial) -> bool:
        proofs = [place.facts.prove(claim) for claim in claims]
        if None in proofs:
            return False
        self._relied_on.update(var for proof in proofs for var in proof or ())
        return True

    def _guard_at_entry(self, index: Expr, size: Expr, message: str, place: _Place) -> bool:
        """Where sizes alone decide the subscript's extremes, tests those once."""
        if place.box is None or not self.facts.within(*place.box).is_static(index):
            return False
        rest = Polynomial.of(index)
        if not place.facts.is_exact(rest):
            return False
        lowest = highest = Polynomial()
        for span in place.box:
            parts = rest.linear_in(span.var)
            if parts is None or not self.facts.is_symbolic(parts[0].expr):
                return False
            factor, rest = parts
            first, last = factor * span.start, factor * (Polynomial.of(span.stop) - 1)
            rises = self.facts.proves(factor)
            lowest += first if rises else minimum(first, last)
            highest += last if rises else maximum(first, last)
        is_skipped = negation(all_of(less(span.start, span.stop) for span in place.box))
        for extreme, fits in (
            (lowest + rest, less(-1, lowest + rest)),
            (highest + rest, less(highest + rest, size)),
        ):
            self._relied_on |= extreme.variables
            failure = Failure(Error.INDEX, message + place_of(place.location), (extreme.expr, size))
            guard = Guard(call("or", is_skipped, fits), failure)
            self._guards.setdefault((guard.condition, message), guard)
        return True


def _after(facts: Facts, step: Step) -> Facts:
    match step:
        case Assign():
            return after_assignment(facts, step)
        case If(condition, (*_, Break()), otherwise):
            return throughout(facts.denying(condition), otherwise)
    return throughout(facts, (step,))


def is_safe(expr: Expr, facts: Facts, tensors: Mapping[str, Tensor]) -> bool:
    """Whether `facts` and its own conditions show that it cannot fail or read outside a tensor."""
    match expr:
        case Checked():
            return False
        case Load(tensor, indices) if not all(map(facts.proves_inside, indices, tensors[tensor].shape)):
            return False
        case Select(condition, then, otherwise):
            sides = (
                (condition, facts),
                (then, facts.assuming(condition)),
                (otherwise, facts.denying(condition)),
            )
            return all(is_safe(part, known, tensors) for part, known in sides if any(loads(part)))
        case Reduce(_, clauses, value):
            for clause in clauses:
                if not all(is_safe(part, facts, tensors) for part in clause_parts(clause)):
                    return False
                facts = facts.within(clause) if isinstance(clause, Range) else facts.assuming(clause)
            return is_safe(value, facts, tensors)
    return all(is_safe(child, facts, tensors) for child in children(expr))


def _attr_limit(attr: Var) -> Guard:
    fits = all_of([less(-ATTR_LIMIT - 1, attr), less(attr, ATTR_LIMIT + 1)])
    message = f"{attr.name} is used in a subscript, so it must be between -2**31 and 2**31; got {{}}"
    return Guard(fits, Failure(Error.VALUE, message, (attr,)))
