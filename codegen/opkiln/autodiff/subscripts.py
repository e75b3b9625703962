"""Inverts subscripts: which points of a statement's ranges read a given element?

    x[2 * i + k] for i in range(N) for k in range(K)
reads `x[j]` at
    i = (j - k) // 2 for k in range(K) if (j - k) % 2 == 0 and 0 <= i < N

With the answer, the element's gradient is a sum that it computes for itself, in parallel with all others.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from opkiln.autodiff.tape import Scope
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    call,
    canonical,
    conjuncts,
    floor_divide,
    less,
    maximum,
    minimum,
    minus,
    negation,
    operands_of,
    plus,
    whole_axis,
)
from opkiln.ir.expressions import BATCH_INDEX, FALSE, ONE, TRUE, ZERO, Apply, Expr, Load, Range, Select, Var
from opkiln.ir.facts import Facts, slacks
from opkiln.ir.names import NameSupply
from opkiln.ir.traverse import clause_parts, free_vars, map_range, replace_all, substitute, transform, walk

_FEW_PLACES = 4


@dataclass(frozen=True)
class Readers:
    """The points of `clauses`, where the indices that are no longer among them have `values`."""

    clauses: Scope
    values: dict[Var, Expr]


@dataclass(frozen=True)
class _Equation:
    subscript: Expr
    wanted: Expr


def readers_of(
    element: Sequence[Range],
    subscripts: Sequence[Expr],
    scope: Scope,
    facts: Facts,
    names: NameSupply,
    is_static: Callable[[Expr], bool],
) -> Readers | None:
    """`element` has an index for each axis of the tensor. None where only a scatter will do."""
    if not all(map(is_static, subscripts)):
        return None
    solver = _Solver(facts.within(*element), names, is_static)
    for clause in scope:
        solver.clauses += [clause] if isinstance(clause, Range) or not is_static(clause) else _tests(clause)
    for axis, subscript in zip(element, subscripts, strict=True):
        if axis.var == BATCH_INDEX:
            solver.clauses.remove(axis)
        else:
            solver.equations.append(_Equation(canonical(subscript), axis.var))
    return solver.readers() if solver.solve() else None


def unclamped(read: Load, scope: Scope, facts: Facts) -> Iterator[tuple[Load, Scope]]:
    """`x[min(i + 1, N - 1)]` reads `x[i + 1]` where that is in range, and else `x[N - 1]`."""
    spans = {span.var: span for span in scope if isinstance(span, Range)}
    for node in (node for index in read.indices for node in walk(index)):
        if isinstance(node, Apply) and node.function in ("min", "max"):
            moving, limit = sorted(node.operands, key=facts.is_symbolic)
            is_past = less(limit, moving) if node.function == "min" else less(moving, limit)
            own = [span for var, span in spans.items() if var in free_vars(moving)]
            is_plain = len(own) == 1 and facts.is_symbolic(limit) and facts.is_counted(own[0])
            if is_plain and (places := _rare_places(is_past, own[0])) is not None:
                cases = [(moving, (negation(is_past),)), (limit, (is_past,))] if places else [(moving, ())]
                for value, tests in cases:
                    case = replace(read, indices=tuple(replace_all(at, node, value) for at in read.indices))
                    yield from unclamped(case, (*scope, *tests), facts)
                return
    yield read, scope


def _rare_places(test: Expr, span: Range) -> list[Expr] | None:
    """Where it may hold, if that is only at the first few or the last few places of the range."""
    parts = slacks(test)[0].linear_in(span.var) if len(slacks(test)) == 1 and span.step == ONE else None
    if not parts or parts[0].constant not in (1, -1):
        return None
    is_late = parts[0].constant == 1
    count = (parts[1] + span.stop if is_late else parts[1] - span.start + 1).constant
    if count is None or count > _FEW_PLACES:
        return None
    return [minus(span.stop, n + 1) if is_late else plus(span.start, n) for n in range(count)]


def trip_count(span: Range) -> Expr:
    """Negative or zero for an empty range."""
    if span.step == ONE:
        return (Polynomial.of(span.stop) - span.start).expr
    gap = Polynomial.of(span.start) - span.stop
    return gap.expr if Polynomial.of(span.step).constant == -1 else minus(0, floor_divide(gap, span.step))


@dataclass
class _Solver:
    """An index is *open* while `clauses` still has its range."""

    facts: Facts
    names: NameSupply
    is_static: Callable[[Expr], bool]
    clauses: list[Range | Expr] = field(default_factory=list)
    equations: list[_Equation] = field(default_factory=list)
    values: dict[Var, Expr] = field(default_factory=dict)

    def solve(self) -> bool:
        ways = (self._compare, self._digit, self._linear, self._periodic, self._join, self._split)
        while self.equations:
            self.equations.sort(key=lambda equation: len(self._open_in(equation.subscript)))
            if not any(way(equation) for way in ways for equation in list(self.equations)):
                return False
        return True

    def readers(self) -> Readers:
        """Tests that need no open index come first, and then the ranges that need nothing."""
        while self._confine():
            pass
        spans = [span for span in self._ranges() if self._is_independent(span)]
        tests = [c for c in self.clauses if not isinstance(c, Range) and self.is_static(c)]
        first = [test for test in tests if not self._open_in(test)]
        kept: list[Range | Expr] = []
        facts = self.facts
        for clause in (*first, *spans, *(c for c in self.clauses if c not in spans and c not in first)):
            if isinstance(clause, Range):
                facts = facts.within(clause)
            elif clause == TRUE or (slacks(clause) and all(_holds(facts, slack) for slack in slacks(clause))):
                continue
            else:
                facts = facts.assuming(clause)
            kept.append(clause)
        return Readers(tuple(kept), self.values)

    def _confine(self) -> bool:
        """Cuts a range down to the few places at which a test holds, as at a clamp's limit."""
        for test in (c for c in self.clauses if not isinstance(c, Range) and self.is_static(c)):
            match self._open_in(test):
                case [span] if span.var != BATCH_INDEX and self._is_independent(span):
                    if len(places := _rare_places(test, span) or []) == 1:
                        self._eliminate(span, places[0])
                        return True
                    if places and self._narrows(test):
                        self.clauses.remove(test)
                        return True
        return False

    def _ranges(self) -> list[Range]:
        return [clause for clause in self.clauses if isinstance(clause, Range)]

    def _open_in(self, *exprs: Expr) -> list[Range]:
        used = {var for expr in exprs for var in free_vars(expr)}
        return [span for span in self._ranges() if span.var in used]

    def _is_independent(self, span: Range) -> bool:
        return all(map(self.is_static, clause_parts(span))) and not self._open_in(*clause_parts(span))

    def _is_positive(self, value: Expr | Polynomial) -> bool:
        """Wherever there is a point at all."""
        return self.facts.within(*self._ranges()).proves(Polynomial.of(value) - 1)

    def _compare(self, equation: _Equation) -> bool:
        if self._open_in(equation.subscript):
            return False
        self.equations.remove(equation)
        self.clauses.append(call("eq", equation.wanted, equation.subscript))
        return True

    def _digit(self, equation: _Equation) -> bool:
        """In `i * W + j` with `j` in `range(W)`, `j` is the remainder and `i` the quotient."""
        whole = Polynomial.of(equation.subscript)
        known = Polynomial(tuple(term for term in whole.terms if not self._open_in(*term[0])))
        for span in self._open_in(equation.subscript):
            higher, remainder = divmod(whole - known - span.var, Polynomial.of(span.stop))
            is_digit = (span.start, span.step) == (ZERO, ONE) and self._is_independent(span)
            if is_digit and higher.terms and not remainder.terms and span.var not in higher.variables:
                rest = (Polynomial.of(equation.wanted) - known).expr
                self._discharge(equation, _Equation(higher.expr, floor_divide(rest, span.stop)))
                self._eliminate(span, call("mod", rest, span.stop))
                return True
        return False

    def _linear(self, equation: _Equation) -> bool:
        """The outermost index is solved for: it is the long one, and those of a window are short."""
        for span in self._open_in(equation.subscript):
            parts = Polynomial.of(equation.subscript).linear_in(span.var)
            if parts is None or not all(map(self.is_static, clause_parts(span))):
                continue
            factor, rest = parts
            if self._open_in(factor.expr) or not all(map(self._is_independent, self._open_in(rest.expr))):
                continue
            gap = Polynomial.of(equation.wanted) - rest
            if not self._is_positive(factor):
                factor, gap = -factor, -gap
            if self._is_positive(factor) and self._has_direction(span):
                self._discharge(equation)
                tests = [] if factor.constant == 1 else [_divides(factor.expr, gap.expr)]
                self._eliminate(span, floor_divide(gap, factor), tests)
                return True
        return False

    def _periodic(self, equation: _Equation) -> bool:
        """`(i + shift) % N` with `i` in `range(N)` visits each position once."""
        match equation.subscript, self._open_in(equation.subscript):
            case Apply("mod", (moving, period)), [span] if span == whole_axis(span.var, period):
                shift = Polynomial.of(moving) - span.var
                if span.var not in shift.variables and self._is_independent(span):
                    self._discharge(equation)
                    value = call("mod", (Polynomial.of(equation.wanted) - shift).expr, period)
                    self._eliminate(span, value, [less(-1, equation.wanted), less(equation.wanted, period)])
                    return True
        return False

    def _join(self, equation: _Equation) -> bool:
        """`e // W` and `e % W` together give `e`."""
        match equation.subscript:
            case Apply("mod", (whole, size)) if not self._open_in(size) and self._is_positive(size):
                quotients = [call("floordiv", whole, size)]
            case _:
                return False
        if isinstance(whole, Apply) and whole.function == "floordiv" and self._is_positive(whole.operands[1]):
            quotients.append(
                call("floordiv", whole.operands[0], (Polynomial.of(whole.operands[1]) * size).expr)
            )
        for other in self.equations:
            if other.subscript in quotients:
                self.equations.remove(other)
                joined = Polynomial.of(other.wanted) * size + equation.wanted
                self._discharge(equation, _Equation(whole, joined.expr))
                self.clauses += (less(-1, equation.wanted), less(equation.wanted, size))
                return True
        return False

    def _split(self, equation: _Equation) -> bool:
        """Under `m // G` or `m % G`, `m` becomes a group and a place in it."""
        spans = {span.var: span for span in self._ranges() if span == whole_axis(span.var, span.stop)}
        for node in walk(equation.subscript):
            match node:
                case Apply("floordiv" | "mod", (Var() as var, size)) if var in spans and not self._open_in(
                    size
                ):
                    if self._is_independent(spans[var]) and self._is_positive(Polynomial.of(size) + 1):
                        self._split_range(spans[var], size)
                        return True
        return False

    def _split_range(self, span: Range, size: Expr) -> None:
        group, place = self.names.var("group"), self.names.like(span.var)
        quotient, remainder = call("floordiv", span.var, size), call("mod", span.var, size)
        parts: dict[Expr, Expr] = {quotient: group, remainder: place}
        if not self._is_positive(size):
            # Division by zero gives 0, so then there is one group.
            parts[remainder] = Select(less(0, size), place, ZERO)
            size = Select(less(0, size), size, span.stop)
        self._rewrite(lambda expr: transform(expr, lambda node: parts.get(node, node)))
        groups = floor_divide(Polynomial.of(span.stop) + size - 1, size)
        position = self.clauses.index(span)
        self.clauses[position:position] = [whole_axis(group, groups), whole_axis(place, size)]
        self._eliminate(span, (Polynomial.of(group) * size + place).expr)

    def _has_direction(self, span: Range) -> bool:
        return self._is_positive(span.step) or self._is_positive(-Polynomial.of(span.step))

    def _discharge(self, equation: _Equation, *successors: _Equation) -> None:
        """A test of the subscript, as padding has, is now a test of the element, and most likely holds."""
        self.equations.remove(equation)
        self.equations += successors
        gap = Polynomial.of(equation.wanted) - equation.subscript
        for position, clause in enumerate(self.clauses):
            if isinstance(clause, Range) or not self.is_static(clause) or len(slacks(clause)) != 1:
                continue
            (slack,) = slacks(clause)
            for restated in (slack + gap, slack - gap):
                if not self._open_in(restated.expr) and _holds(self.facts, restated):
                    self.clauses[position] = TRUE

    def _eliminate(self, span: Range, value: Expr, tests: Sequence[Expr] = ()) -> None:
        """Closes an index. What is left of its range is the test that `value` lies in it."""
        if span.step != ONE:
            tests = [*tests, _divides(span.step, (Polynomial.of(value) - span.start).expr)]
        if self._is_positive(span.step):
            lows, highs = operands_of("max", span.start), operands_of("min", span.stop)
            bounds = [
                *(less(Polynomial.of(low) - 1, value) for low in lows),
                *(less(value, high) for high in highs),
            ]
        else:
            bounds = [less(span.stop, value), less(value, Polynomial.of(span.start) + 1)]
        if not self._is_independent(span):
            bounds = [bound for bound in bounds if not self._narrows(bound)]
        position = self.clauses.index(span)
        self.clauses[position : position + 1] = [*tests, *bounds]
        self.values[span.var] = span.var
        self._rewrite(lambda expr: canonical(substitute(expr, {span.var: value})))

    def _narrows(self, bound: Expr) -> bool:
        """Makes a bound on one open index part of its range, so that a sliding window stays short."""
        match self._open_in(bound), slacks(bound):
            case [span], [slack] if (
                span.step == ONE and self._is_independent(span) and span.var != BATCH_INDEX
            ):
                parts = slack.linear_in(span.var)
            case _:
                return False
        if parts is None or parts[0].constant not in (1, -1):
            return False
        if parts[0].constant == 1:
            narrowed = replace(span, start=maximum(span.start, -parts[1]))
        else:
            narrowed = replace(span, stop=minimum(span.stop, parts[1] + 1))
        self.clauses[self.clauses.index(span)] = narrowed
        return True

    def _rewrite(self, rewrite: Callable[[Expr], Expr]) -> None:
        self.clauses = [map_range(c, rewrite) if isinstance(c, Range) else rewrite(c) for c in self.clauses]
        self.equations = [_Equation(rewrite(e.subscript), rewrite(e.wanted)) for e in self.equations]
        self.values = {var: rewrite(value) for var, value in self.values.items()}


def _holds(facts: Facts, slack: Polynomial) -> bool:
    return facts.is_static(slack.expr) and facts.is_exact(slack) and facts.proves(slack)


def _tests(condition: Expr) -> Iterator[Expr]:
    for part in conjuncts(condition):
        if isinstance(part, Select) and part.otherwise == FALSE:
            yield from (*_tests(part.condition), *_tests(part.then))
        else:
            yield canonical(part)


def _divides(divisor: Expr, dividend: Expr) -> Expr:
    return (
        TRUE
        if Polynomial.of(divisor).constant in (1, -1)
        else call("eq", call("mod", dividend, divisor), ZERO)
    )
