"""Loop-invariant reduction hoisting, and common subexpression elimination for reductions.

    y[r, d] = x[r, d] / sum(x[r, k] for k in range(D))
becomes
    total[r] = sum(x[r, k] for k in range(D))
    y[r, d] = x[r, d] / total[r]

A reduction stays where it is if it can raise, or if a condition is what makes it safe.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import can_fail
from opkiln.ir.construct import all_of, constant, less, whole_axis
from opkiln.ir.expressions import (
    BATCH_INDEX,
    TINY_TRIP,
    Apply,
    Cast,
    Const,
    Expr,
    Let,
    Load,
    Range,
    Reduce,
    Select,
    Var,
)
from opkiln.ir.names import spelling
from opkiln.ir.pairs import PARTS
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import children, clause_parts, free_vars, loads, map_children, reductions, substitute
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.inline import define_over
from opkiln.passes.simplify import simplify_expr
from opkiln.spec.limits import MAX_CORE_RANK

_COMMUTATIVE = frozenset({"add", "mul"})


def hoist_reductions(statements: Sequence[Define | Loop], context: Context) -> Iterator[Define | Loop]:
    hoister = _Hoister(context)
    for statement in statements:
        if isinstance(statement, Define):
            hoister.users.update({hoister.key(found) for found in _closed_reductions(statement, context)})
    for statement in statements:
        if isinstance(statement, Define) and any(reductions(statement.value)):
            yield from hoister.statement(statement)
        else:
            yield statement


@dataclass(frozen=True)
class _Site:
    """Where an expression stands."""

    ranges: tuple[Range, ...]
    lets: Mapping[Var, Expr] = field(default_factory=dict)
    is_conditional: bool = False

    def closed(self, expr: Expr) -> Expr:
        for var, value in reversed(list(self.lets.items())):
            expr = Let(var, value, expr) if var in free_vars(expr) else expr
        return expr


@dataclass(frozen=True)
class _Closed:
    """A reduction with the values that it needs, and the enclosing ranges that it varies over."""

    value: Expr
    axes: tuple[Range, ...]

    @staticmethod
    def at(reduction: Reduce, site: _Site) -> "_Closed":
        value = site.closed(reduction)
        axes = (span for span in site.ranges if span.var in free_vars(value))
        return _Closed(value, tuple(sorted(axes, key=lambda span: span.var != BATCH_INDEX)))


def _own_site(define: Define, context: Context) -> _Site:
    return _Site(tuple(map(whole_axis, define.indices, context.tensors[define.target].shape)))


def _closed_reductions(define: Define, context: Context) -> Iterator[_Closed]:
    """Those that no other reduction holds."""

    def find(expr: Expr, site: _Site) -> Iterator[_Closed]:
        if isinstance(expr, Reduce):
            yield _Closed.at(expr, site)
        elif isinstance(expr, Let):
            yield from find(expr.value, site)
            yield from find(expr.body, replace(site, lets={**site.lets, expr.var: expr.value}))
        elif any(reductions(expr)):
            yield from (found for child in children(expr) for found in find(child, site))

    return find(define.value, _own_site(define, context))


@dataclass
class _Hoister:
    """`users` counts the statements that have a reduction, and `tensors` holds those that are hoisted."""

    context: Context
    users: Counter[Hashable] = field(default_factory=Counter)
    tensors: dict[Hashable, str] = field(default_factory=dict)
    _hoisted: list[Define] = field(default_factory=list)
    _seen: dict[Hashable, Reduce] = field(default_factory=dict)

    def key(self, closed: _Closed) -> Hashable:
        numbers: dict[Var, Hashable] = {axis.var: n for n, axis in enumerate(closed.axes)}
        return tuple(axis.stop for axis in closed.axes), structure(closed.value, numbers)

    def statement(self, define: Define) -> list[Define]:
        self._hoisted, self._seen = [], {}
        value = self._expr(define.value, _own_site(define, self.context), define)
        return [*self._hoisted, replace(define, value=simplify_expr(value, self.context.fresh))]

    def _expr(self, expr: Expr, site: _Site, define: Define) -> Expr:
        if not any(reductions(expr)):
            return expr
        match expr:
            case Let(var, value, body):
                value = self._expr(value, site, define)
                if isinstance(value, Load) and value.tensor in self.tensors.values():
                    return self._expr(substitute(body, {var: value}), site, define)
                return Let(
                    var, value, self._expr(body, replace(site, lets={**site.lets, var: value}), define)
                )
            case Select(condition, then, otherwise):
                branches = (
                    self._expr(e, replace(site, is_conditional=True), define) for e in (then, otherwise)
                )
                return Select(self._expr(condition, site, define), *branches)
            case Reduce():
                inner = replace(site, ranges=site.ranges + expr.ranges)
                inner = replace(inner, is_conditional=site.is_conditional or bool(expr.filters))
                is_shared = self.users[self.key(_Closed.at(expr, site))] > 1
                reduction = replace(expr, value=self._expr(expr.value, inner, define))
                return self._reduction(reduction, site, define, is_shared)
        return map_children(expr, lambda child: self._expr(child, site, define))

    def _reduction(self, reduction: Reduce, site: _Site, define: Define, is_shared: bool) -> Expr:
        closed, context = _Closed.at(reduction, site), self.context
        ignored = [span for span in site.ranges if span not in closed.axes]
        # Left beside a last axis of 2, as a complex number's, it would be split or tiled once for each part.
        parts = [whole_axis(index, PARTS) for index in define.indices[-1:] if site.ranges[-1].var == index]
        is_repeated = any(span in parts or not _is_tiny(span) for span in ignored)
        is_shared &= len(site.ranges) == len(define.indices)
        if not (is_repeated or is_shared) or not (
            value := self._standing_alone(closed, ignored, site, define)
        ):
            # As one object, equal reductions are computed once.
            return self._seen.setdefault(structure(reduction, {}), reduction)

        key = self.key(replace(closed, value=value))
        if key not in self.tensors:
            hint = f"{spelling(define.target)}_{reduction.reducer}"
            self._hoisted.append(define_over(hint, closed.axes, value, define.source, context))
            self.tensors[key] = self._hoisted[-1].target
        return Load(self.tensors[key], tuple(axis.var for axis in closed.axes), reduction.dtype)

    def _standing_alone(
        self, closed: _Closed, ignored: list[Range], site: _Site, define: Define
    ) -> Expr | None:
        """The value of a definition for it, if there can be one."""
        facts, value = self.context.facts, closed.value
        is_box = all(
            axis == whole_axis(axis.var, axis.stop)
            and facts.is_symbolic(axis.stop)
            and (axis.var in define.indices or facts.proves(Polynomial.of(axis.stop)))
            for axis in closed.axes
        )
        is_recurrence = any(load.tensor == define.target for load in loads(value))
        if (
            not is_box
            or is_recurrence
            or len(closed.axes) > MAX_CORE_RANK
            or can_fail(replace(define, value=value))
        ):
            return None
        if is_safe(value, facts.within(*closed.axes), self.context.tensors):
            return value
        # Its subscripts were proved, or tested once, only for calls in which the loops around it run.
        is_fixed = all(facts.is_symbolic(bound) for span in ignored for bound in clause_parts(span))
        if (
            site.is_conditional
            or not is_fixed
            or any(span != whole_axis(span.var, span.stop) for span in ignored)
        ):
            return None
        return Select(all_of(less(0, span.stop) for span in ignored), value, constant(0, value.dtype))


def _is_tiny(span: Range) -> bool:
    length = (Polynomial.of(span.stop) - span.start).constant
    return length is not None and length <= TINY_TRIP


def structure(expr: Expr, numbers: Mapping[Var, Hashable]) -> Hashable:
    """Equal for expressions that differ only in their own variables' names, or in `a * b` for `b * a`."""
    match expr:
        case Var():
            return numbers.get(expr, expr)
        case Const():
            return expr
        case Let(var, value, body):
            return "let", structure(value, numbers), structure(body, {**numbers, var: len(numbers)})
        case Reduce(reducer, clauses):
            numbers = {**numbers, **{span.var: len(numbers) + n for n, span in enumerate(expr.ranges)}}
            label: tuple[object, object] = reducer, tuple(isinstance(clause, Range) for clause in clauses)
        case Apply(function, operands) if function in _COMMUTATIVE:
            return function, frozenset(structure(operand, numbers) for operand in operands)
        case Apply(function) | Load(function):
            label = expr.dtype, function
        case Cast() | Select():
            label = expr.dtype, None
    return label, *(structure(child, numbers) for child in children(expr))
