"""What forward and reverse mode share: which entries of a tape are active, and each one's local slopes."""

from collections.abc import Container, Iterator

from opkiln.autodiff.derivatives import DERIVATIVES, PIECEWISE_CONSTANT, THRESHOLDS
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.kinks import parallel_kinks
from opkiln.autodiff.tape import Scope, Tape
from opkiln.ir.construct import call
from opkiln.ir.expressions import Apply, Cast, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.terms import Term


class Slopes:
    """An entry is `active` if it varies with one of the tensors and locals that are `varied`."""

    def __init__(self, tape: Tape, varied: Container[str | Var]) -> None:
        self._tape = tape
        self.active: set[Expr] = set()
        for var, entry in tape.entries.items():
            if var.dtype.is_float and self._depends_on(entry.value, varied):
                self.active.add(var)
        self.parallel_kinks = parallel_kinks(tape, self.active)

    def scaled(self, factor: Expr, result: Var, operation: Apply) -> dict[int, Expr]:
        """`factor` times the slope of `result` in each active operand, by that operand's position."""
        function, operands = operation.function, operation.operands
        splits_ties = self.active.issuperset(operands) or result in self.parallel_kinks
        is_threshold = function in THRESHOLDS and not splits_ties
        if not (rule := (THRESHOLDS if is_threshold else DERIVATIVES).get(function)):
            raise NoGradient(f"`{function}` has no derivative")
        partials = enumerate(rule(Term(factor), Term(result), *map(Term, operands)))
        return {n: each.expr for n, each in partials if each is not None and operands[n] in self.active}

    def winners(self, reduction: Reduce, scope: Scope) -> Iterator[Expr]:
        """For each range, the condition that its index is that of the first extreme term."""
        tape, clauses = self._tape, reduction.clauses
        finder = Reducer.ARGMAX if reduction.reducer is Reducer.MAX else Reducer.ARGMIN
        starts = [position for position, clause in enumerate(clauses) if isinstance(clause, Range)]
        found: list[Expr] = []
        for span, start, stop in zip(reduction.ranges, starts, [*starts[1:], len(clauses)], strict=True):
            best = reduction.value
            if clauses[stop:]:
                best = tape.add(Reduce(reduction.reducer, clauses[stop:], best), scope + clauses[:stop])
            winner = tape.add(Reduce(finder, clauses[start:stop], best), scope + clauses[:start])
            if found:
                winner = tape.add(Reduce(Reducer.MAX, (*clauses[:start], *found), winner), scope)
            found.append(call("eq", span.var, winner))
            yield found[-1]

    def _depends_on(self, value: Expr, varied: Container[str | Var]) -> bool:
        match value:
            case Load(tensor):
                return tensor in varied
            case Var():
                return value in varied
            case Apply(function, operands):
                return function not in PIECEWISE_CONSTANT and not self.active.isdisjoint(operands)
            case Select(_, then, otherwise):
                return then in self.active or otherwise in self.active
            case Cast(operand) | Reduce(_, _, operand):
                return operand in self.active
        return False
