"""From a tape back to expressions, with a `Let` for each value that is used more than once.

    a = x[i]; b = exp(a); c = 1 + b; d = b / c
becomes
    let b = exp(x[i]) in b / (1 + b)
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.tape import Entry, Scope, Tape
from opkiln.ir.expressions import Cast, Expr, Let, Range, Reduce, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import For, If, Step
from opkiln.ir.traverse import map_children, map_range, substitute

Values = Mapping[Var, Expr]

_MAX_OPERATIONS = 60_000
MAX_DEPTH = 220  # levels of one expression, which later passes walk by recursion
TOO_LARGE = "its derivative is too large an expression; split the body with workspaces"


class ExprBuilder:
    """`kept` has the entries that are computed elsewhere, each with the expression that reads it."""

    def __init__(self, tape: Tape, names: NameSupply, kept: Values) -> None:
        self._tape = tape
        self._names = names
        self._kept = kept
        self._needs: dict[Var, Counter[Var]] = {}
        self._operations = 0

    def expr(self, expr: Expr, values: Values | None = None) -> Expr:
        """`values` replaces indices, and has the entries that already have names."""
        return self._with_lets(expr, Counter(self._tape.uses(expr)), dict(values or {}))

    def definition(self, var: Var) -> Expr:
        """How an entry is computed, even if it is kept."""
        return self._with_lets(self._tape.entries[var], Counter(self._operands(var)), {})

    def clause(self, clause: Range | Expr, values: Values | None = None) -> Range | Expr:
        if isinstance(clause, Range):
            return map_range(clause, lambda bound: self.expr(bound, values))
        return self.expr(clause, values)

    def nested(self, scope: Scope, innermost: Step) -> Step:
        """A step inside the loops and tests of `scope`."""
        for clause in map(self.clause, reversed(scope)):
            innermost = For(clause, (innermost,)) if isinstance(clause, Range) else If(clause, (innermost,))
        return innermost

    def _with_lets(self, top: Expr | Entry, counts: Counter[Var], values: dict[Var, Expr]) -> Expr:
        pending = [var for var in counts if var not in values]
        while pending:
            if (var := pending.pop()) not in self._kept:
                operands = self._operands(var)
                pending += (other for other in operands if other not in counts and other not in values)
                counts.update(operands)

        lets: list[tuple[Var, Expr]] = []
        for var in sorted(counts, key=lambda var: self._tape.entries[var].position):
            if counts[var] > 1 and not (var in values or var in self._kept or self._tape.is_read(var)):
                lets.append((self._names.like(var), self._filled(var, values)))
                values[var] = lets[-1][0]
        body = self._operation(top, values) if isinstance(top, Entry) else self._filled(top, values)
        return _inside(lets, body)

    def _operands(self, var: Var) -> Counter[Var]:
        """The entries of this scope and outer ones that `var` needs. A use further in counts as several."""
        if var not in self._needs:
            entries = self._tape.entries
            entry = entries[var]
            needs: Counter[Var] = Counter()
            seen: set[Var] = set()
            weight = 2 if isinstance(entry.value, Reduce) else 1
            pending = [(used, weight) for used in self._tape.uses(entry.value)]
            while pending:
                used, weight = pending.pop()
                if len(entries[used].scope) <= len(entry.scope):
                    needs[used] += weight
                elif used not in seen and used not in self._kept:
                    seen.add(used)
                    pending += ((inner, 2) for inner in self._tape.uses(entries[used].value))
            self._needs[var] = needs
        return self._needs[var]

    def _filled(self, expr: Expr, values: Values) -> Expr:
        if not isinstance(expr, Var):
            return map_children(expr, lambda child: self._filled(child, values))
        if expr in values or expr not in self._tape.entries:
            return values.get(expr, expr)
        if expr in self._kept:
            return substitute(self._kept[expr], values)
        return self._operation(self._tape.entries[expr], values)

    def _operation(self, entry: Entry, values: Values) -> Expr:
        self._operations += 1
        if self._operations > _MAX_OPERATIONS:
            raise NoGradient(TOO_LARGE)
        if not isinstance(entry.value, Select | Reduce):
            return self._filled(entry.value, values)

        # What is named further in belongs to another visit of that scope.
        entries, depth = self._tape.entries, len(entry.scope)
        values = {
            v: value for v, value in values.items() if v not in entries or len(entries[v].scope) <= depth
        }
        if isinstance(entry.value, Select):
            branches = self.expr(entry.value.then, values), self.expr(entry.value.otherwise, values)
            return Select(self._filled(entry.value.condition, values), *branches)
        clauses = []
        for clause in entry.value.clauses:
            built = self.clause(clause, values)
            if isinstance(built, Range):
                own = self._names.like(built.var)
                values, built = {**values, built.var: own}, replace(built, var=own)
            clauses.append(built)
        return Reduce(entry.value.reducer, tuple(clauses), self.expr(entry.value.value, values))


def _inside(lets: Sequence[tuple[Var, Expr]], body: Expr) -> Expr:
    if isinstance(body, Cast) and body.dtype.is_half:  # only a cast or a store may take a 16-bit float
        return Cast(_inside(lets, body.value), body.dtype)
    for var, value in reversed(lets):
        body = Let(var, value, body)
    return body
