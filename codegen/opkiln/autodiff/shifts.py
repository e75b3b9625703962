"""Finds a maximum that is only there to keep `exp` from overflowing, as softmax's is.

    top = max(x[k] for k in range(N))
    y = top + log(sum(exp(x[k] - top) for k in range(N)))
is differentiated as if it began
    top = stop_gradient(max(x[k] for k in range(N)))

Adding a constant to `top` changes no output, so its gradient is exactly zero.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Load, Reduce, Reducer, Select, Var
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import children, free_vars, substitute, tensors_read


@dataclass(frozen=True)
class _Change:
    """If `c` is added to the maximum at `place`, a value gains `degree * c`, or a factor of its `exp`."""

    place: tuple[Expr, ...]
    degree: int
    is_factor: bool = False


class _DoesNotCancel(Exception):
    pass


def cancelling_shifts(statements: Sequence[Define | Loop], outputs: Collection[str]) -> set[str]:
    return {
        statement.target
        for position, statement in enumerate(statements)
        if isinstance(statement, Define) and isinstance(statement.value, Reduce)
        if statement.value.reducer in (Reducer.MAX, Reducer.MIN)
        if _cancels(statement, statements[position:], outputs)
    }


def _cancels(shift: Define, later: Sequence[Define | Loop], outputs: Collection[str]) -> bool:
    changed = {shift.target: (shift.indices, _Change(shift.indices, 1))}
    for statement in later:
        read = tensors_read(statement)
        if read.isdisjoint(changed):
            continue
        if isinstance(statement, Loop) or statement.target in read:
            return False
        try:
            change = _Analysis(changed).of(statement.value)
        except _DoesNotCancel:
            return False
        if change:
            changed[statement.target] = (statement.indices, change)
    return changed.keys().isdisjoint(outputs)


class _Analysis:
    def __init__(self, tensors: Mapping[str, tuple[tuple[Var, ...], _Change]]) -> None:
        self._tensors = tensors
        self._locals: dict[Var, _Change | None] = {}

    def of(self, expr: Expr) -> _Change | None:
        """None if the value stays as it is."""
        match expr:
            case Var():
                return self._locals.get(expr)
            case Let(var, value, body):
                self._locals[var] = self.of(value)
                return self._within(self.of(body), {var})
            case Select(Apply("eq", (top, Const(end))), _, finite) if math.isinf(end):
                # No shift moves an infinity, so the first branch stays as it is.
                tested, moved = self.of(top), self.of(finite)
                if tested and moved and not tested.is_factor and moved.place == tested.place:
                    return moved
        parts = [self.of(child) for child in children(expr)]
        if isinstance(expr, Load) and expr.tensor in self._tensors and not any(parts):
            indices, change = self._tensors[expr.tensor]
            values = dict(zip(indices, expr.indices, strict=True))
            return replace(change, place=tuple(substitute(index, values) for index in change.place))
        if not any(parts):
            return None
        match expr, parts:
            case Cast(_, dtype), [operand] if dtype.is_float:
                return operand
            case Select(), [None, then, otherwise] if then == otherwise:
                return then
            case Reduce(reducer), [*clauses, _Change() as change] if not any(clauses):
                if reducer in (Reducer.MAX, Reducer.MIN) or (reducer is Reducer.SUM and change.is_factor):
                    return self._within(change, {span.var for span in expr.ranges})
            case Apply(), _:
                return _applied(expr, parts)
        raise _DoesNotCancel

    def _within(self, change: _Change | None, bound: set[Var]) -> _Change | None:
        if change and any(free_vars(index) & bound for index in change.place):
            raise _DoesNotCancel
        return change


def _applied(operation: Apply, parts: Sequence[_Change | None]) -> _Change | None:
    changes = [part for part in parts if part]
    if len({(change.place, change.is_factor) for change in changes}) > 1:
        raise _DoesNotCancel
    first, degrees = changes[0], [part.degree if part else 0 for part in parts]
    match operation.function, first.is_factor:
        case ("add", False) | ("mul" | "chain_mul", True):
            degree = degrees[0] + degrees[1]
        case ("sub", False) | ("div" | "chain_div", True):
            degree = degrees[0] - degrees[1]
        case "neg", _:
            degree = first.degree if first.is_factor else -first.degree
        case ("add" | "sub", True) if degrees[0] == degrees[1]:
            degree = first.degree
        case ("exp", False) | ("log", True):
            return replace(first, is_factor=not first.is_factor)
        case ("eq" | "ne", _) if any(
            isinstance(o, Const) and math.isinf(o.value) for o in operation.operands
        ):
            return None
        case _:
            raise _DoesNotCancel
    return replace(first, degree=degree) if degree else None
