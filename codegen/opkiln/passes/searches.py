"""Recognises the search for an extreme in a loop.

    for k in range(K):
        if d[k] < least:
            least, best = d[k], k
becomes
    found = min(least, min(d[k] if d[k] < least else inf for k in range(K)))
    best = argmin(d[k] if d[k] < least else inf for k in range(K)) if found < least else best
    least = found

Unlike `min`, such a test passes over NaN, and the terms keep it so.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, identity, less
from opkiln.ir.expressions import ONE, Apply, Expr, Let, Range, Reduce, Reducer, Select, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Assign, For, If
from opkiln.ir.traverse import free_vars, substitute
from opkiln.passes.simplify import copy_of

_MIRRORED = {"lt": "gt", "gt": "lt"}


@dataclass(frozen=True)
class Search:
    """`term` replaces `extreme` where it `beats` it, and `position` then takes the loop's index."""

    beats: str
    term: Expr
    extreme: Var
    position: Var | None

    @property
    def locals(self) -> tuple[Var, ...]:
        return (self.extreme, self.position) if self.position else (self.extreme,)

    def results(
        self,
        span: Range,
        term: Expr,
        before: Mapping[Var, Expr],
        named: Callable[[Var, Expr], Expr],
        fresh: NameSupply,
    ) -> dict[Var, Expr]:
        """The locals after the loop. `named` gives a value a name."""
        first, candidate = before[self.extreme], fresh.var("candidate", term.dtype)
        reducer = Reducer.MAX if self.beats == "gt" else Reducer.MIN
        worst = identity(reducer, term.dtype)
        counted = Let(candidate, term, Select(call(self.beats, candidate, first), candidate, worst))
        extreme = named(self.extreme, call(reducer.value, first, Reduce(reducer, (span,), counted)))
        if not self.position:
            return {self.extreme: extreme}
        at = named(self.position, copy_of(Reduce(Reducer(f"arg{reducer}"), (span,), counted), {}, fresh))
        # Where no term wins, the first position comes out anyway.
        is_found = (
            less(span.start, span.stop)
            if before[self.position] == span.start
            else call(self.beats, extreme, first)
        )
        position = Select(is_found, at, before[self.position])
        return {self.extreme: extreme, self.position: named(self.position, position)}


def searches_of(loop: For, facts: Facts) -> dict[int, Search]:
    """By the `id` of the test, for those whose locals the rest of the loop leaves alone."""
    found = {}
    for step in loop.body:
        if isinstance(step, If) and (search := _search(step, loop.range, facts)):
            others = [other for other in loop.body if other is not step]
            touched = dependence.all_reads(others) | dependence.writes(others) | free_vars(search.term)
            private = dependence.writes([step]) - set(search.locals)
            if touched.isdisjoint({*search.locals, *private}):
                found[id(step)] = search
    return found


def _search(test: If, span: Range, facts: Facts) -> Search | None:
    values: dict[Var, Expr] = {}
    for step in test.then:
        if not isinstance(step, Assign):
            return None
        values[step.var] = substitute(step.value, values)
    match test:
        case If(Apply(beats, (term, extreme)), _, ()) if beats in _MIRRORED:
            if isinstance(term, Var) and values.get(term) == extreme:
                beats, term, extreme = _MIRRORED[beats], extreme, term
        case _:
            return None
    if not isinstance(extreme, Var) or values.get(extreme) != term:
        return None
    # The last of them is the local: `a, b = x, k` holds its values in temporaries first.
    positions = [var for var, value in values.items() if value == span.var]
    if positions and not (span.step == ONE and facts.proves(Polynomial.of(span.start))):
        return None
    return Search(beats, term, extreme, positions[-1] if positions else None)
