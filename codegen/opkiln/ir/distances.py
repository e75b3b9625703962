"""Dependence distances: when the iterations of a loop keep apart, although no axis belongs to each alone.

In `for j in range(k + 1, N): a[i, j] -= a[i, k] * a[k, j]`, the stores never reach column `k`.
In `for i in range(M): a[i] = a[i + shift]`, that depends on `shift`.
"""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import reduce

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Checked, has_checks
from opkiln.ir.construct import all_of, call, less
from opkiln.ir.expressions import FALSE, TRUE, Const, Expr, Range
from opkiln.ir.facts import Facts
from opkiln.ir.statements import For, Store
from opkiln.ir.traverse import bound_vars_in, inner_vars, loads, reductions

_MOST_TESTS = 8


def apart_when(loop: For, facts: Facts) -> Expr:
    """A condition, fixed during the loop, under which no iteration touches what another stores."""
    span, tensors = loop.range, {place for place in dependence.carried_by(loop) if isinstance(place, str)}
    if not tensors:
        return TRUE
    elements = [element for element in dependence.accesses(loop.body) if element.tensor in tensors]
    inner = (var for e in dependence.all_expressions(loop.body) for var in inner_vars(e))
    axis = _Axis(span, facts.within(span), dependence.writes(loop.body) | {*bound_vars_in([loop]), *inner})
    if not (isinstance(span.step, Const) and span.step.value > 0 and axis.is_fixed(span.start, span.stop)):
        return FALSE
    tests: dict[Expr, None] = {}
    for name, stored in dict.fromkeys((e.tensor, e.indices) for e in elements if isinstance(e, Store)):
        for touched in dict.fromkeys(e.indices for e in elements if e.tensor == name):
            tests[
                _any_of(test for pair in zip(stored, touched, strict=True) for test in axis.apart(*pair))
            ] = None
            if FALSE in tests or len(tests) > _MOST_TESTS:
                return FALSE
    return all_of(tests)


@dataclass(frozen=True)
class _Axis:
    span: Range
    facts: Facts
    changing: Set[dependence.Place]

    def is_fixed(self, *exprs: Expr) -> bool:
        """And safe to evaluate before the loop."""
        is_plain = not any(has_checks(e) or any(loads(e)) or any(reductions(e)) for e in exprs)
        return is_plain and self.changing.isdisjoint(dependence.reads(*exprs))

    def apart(self, first: Expr, second: Expr) -> Iterator[Expr]:
        """Conditions, each of which means that the subscripts are equal within one iteration at most."""
        a, b = self._line(first), self._line(second)
        if not (a and b):
            return
        if a[0] and a[0] == b[0] and (distance := (a[1] - b[1]).constant) is not None:
            stride = a[0] * (Polynomial.of(self.span.step).constant or 1)
            yield TRUE if distance == 0 or distance % stride else FALSE
            return
        (a_low, a_high), (b_low, b_high) = self._extremes(*a), self._extremes(*b)
        for high, low in ((a_high, b_low), (b_high, a_low)):
            if not self.facts.proves(high - low):
                yield TRUE if self.facts.proves(low - high - 1) else less(high, low)

    def _line(self, index: Expr) -> tuple[int, Polynomial] | None:
        """Its slope and its offset."""
        parts = Polynomial.of(index.operands[0] if isinstance(index, Checked) else index).linear_in(
            self.span.var
        )
        if parts is None or parts[0].constant is None or not self.is_fixed(parts[1].expr):
            return None
        return parts[0].constant, parts[1]

    def _extremes(self, slope: int, offset: Polynomial) -> tuple[Polynomial, Polynomial]:
        first, last = (
            offset + end * slope
            for end in (Polynomial.of(self.span.start), Polynomial.of(self.span.stop) - 1)
        )
        return (first, last) if slope >= 0 else (last, first)


def _any_of(conditions: Iterable[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    return TRUE if TRUE in kept else reduce(lambda a, b: call("or", a, b), kept) if kept else FALSE
