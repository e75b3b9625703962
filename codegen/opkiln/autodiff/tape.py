"""Expressions in A-normal form, so that a value used many times is differentiated once.

    exp(x[i]) / (1 + exp(x[i]))
becomes
    a = x[i]; b = exp(a); c = 1 + b; d = b / c
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from opkiln.ir.construct import negation
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Load, Range, Reduce, Select, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.traverse import clause_parts, free_vars, map_children, map_range, walk

# The ranges and conditions around a value, outermost first.
Scope = tuple[Range | Expr, ...]

_MAX_PLAIN_NODES = 100


@dataclass(frozen=True)
class Entry:
    """One operation on other entries and on plain expressions, evaluated once for each point of `scope`.

    The branches of a `Select` and the terms of a `Reduce` may be entries of a scope inside this one.
    """

    value: Expr
    scope: Scope
    position: int


class Tape:
    """Equal values share an entry. What reads no tensor is *plain*, and is left as it is written.

    `leaves` are the locals whose gradients are wanted. They get entries, as loads do.
    """

    def __init__(self, names: NameSupply, leaves: Collection[Var] = ()) -> None:
        self.entries: dict[Var, Entry] = {}
        self._names = names
        self._leaves = leaves
        self._known: dict[Expr, dict[Scope, Var]] = {}
        self._reduced: set[Var] = set()
        self._indices: dict[Var, frozenset[Var]] = {}

    def record(self, expr: Expr, scope: Scope, values: Mapping[Var, Expr] | None = None) -> Expr:
        """An entry's variable, or a plain expression. `values` has those of the locals in sight."""
        values = values or {}
        while isinstance(expr, Let):
            values = {**values, expr.var: self.record(expr.value, scope, values)}
            expr = expr.body
        match expr:
            case Const():
                return expr
            case Var():
                return self._enter(expr, ()) if expr in self._leaves else values.get(expr, expr)
            case Select(condition, then, otherwise):
                test = self.record(condition, scope, values)
                taken = self.record(then, (*scope, test), values)
                skipped = self.record(otherwise, (*scope, negation(test)), values)
                return self.add(Select(test, taken, skipped), scope)
            case Reduce(reducer, clauses, value):
                inner = scope
                for clause in clauses:
                    inner += (self.clause(clause, inner, values),)
                self._reduced.update(span.var for span in expr.ranges)
                return self.add(
                    Reduce(reducer, inner[len(scope) :], self.record(value, inner, values)), scope
                )
        return self.add(map_children(expr, lambda child: self.record(child, scope, values)), scope)

    def clause(self, clause: Range | Expr, scope: Scope, values: Mapping[Var, Expr]) -> Range | Expr:
        if isinstance(clause, Range):
            return map_range(clause, lambda bound: self.record(bound, scope, values))
        return self.record(clause, scope, values)

    def add(self, value: Expr, scope: Scope) -> Expr:
        """As `record`, for one operation whose operands are recorded already."""
        match value:
            case Cast(Var() as narrow) if narrow.dtype.is_half and narrow in self.entries:
                # A 16-bit float cannot be given a name, so all its users share one widened copy.
                scope = self.entries[narrow].scope
        if isinstance(value, Load | Reduce) or not self.is_plain(value):
            return self._enter(value, scope)
        return value if sum(1 for _ in walk(value)) <= _MAX_PLAIN_NODES else self._enter(value, scope)

    def is_plain(self, expr: Expr) -> bool:
        return not any(self.uses(expr))

    def uses(self, expr: Expr) -> Iterator[Var]:
        """The entries that `expr` names, once for each time that it does."""
        return (node for node in walk(expr) if isinstance(node, Var) and node in self.entries)

    def is_read(self, var: Var) -> bool:
        """Whether the entry is only a load, or a cast of one, which is as cheap to repeat as to name."""
        match self.entries[var].value:
            case Load() | Var() as read:
                return self.is_plain(read)
            case Cast(Var() as inner) if inner in self.entries:
                return self.is_read(inner)
        return False

    def is_in_reduction(self, scope: Scope) -> bool:
        return any(span.var in self._reduced for span in ranges_of(scope))

    def variables(self, part: Range | Expr) -> frozenset[Var]:
        """The indices, sizes and attrs on which an expression or a range's bounds depend."""
        found: set[Var] = set()
        for var in (var for expr in clause_parts(part) for var in free_vars(expr)):
            found |= self._indices.get(var, {var})
        if isinstance(part, Reduce):
            found.difference_update(span.var for span in part.ranges)
        return frozenset(found)

    def _enter(self, value: Expr, scope: Scope) -> Var:
        places = self._known.setdefault(value, {})
        for place, known in places.items():
            if scope[: len(place)] == place:
                return known
        places[scope] = var = self._names.var(_hint(value), value.dtype)
        self._indices[var] = self.variables(value)
        self.entries[var] = Entry(value, scope, len(self.entries))
        return var


def ranges_of(scope: Scope) -> list[Range]:
    return [clause for clause in scope if isinstance(clause, Range)]


def _hint(value: Expr) -> str:
    match value:
        case Apply(function):
            return f"{function}_value"
        case Reduce(reducer):
            return f"{reducer}_value"
        case Load(name) | Var(name):
            return f"{spelling(name)}_value"
    return "value"
