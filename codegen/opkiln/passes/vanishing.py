"""Finds the columns beyond which a term is exactly zero, through the members of a tile group.

    score[j, i] = -inf if j > i else ...
    term = exp(score[j, i] - top[i]) * g[i, d]
is zero for `i < j`, as long as `top` and `g` are finite.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from opkiln.ir.construct import call, constant
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Load, Select, Var
from opkiln.ir.traverse import free_vars, substitute
from opkiln.passes.live_ranges import LiveRanges, Span
from opkiln.passes.tile_groups import Member


class Support(NamedTuple):
    """Outside `span` an expression has a known value, if all of `finite` are."""

    span: Span
    finite: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Vanishing:
    """`live_in` gives the ranges of an index of a member. Only what `can_test` may be taken as finite."""

    members: Mapping[str, Member]
    live_in: Callable[[Var, Span, Member], LiveRanges]
    can_test: Callable[[Expr], bool]
    _locals: dict[Var, Expr] = field(default_factory=dict)
    _known: dict[tuple[Expr, float, Var, Span], Support] = field(default_factory=dict)

    def support(self, expr: Expr, live: LiveRanges, value: float = 0) -> Support:
        """Where it may be other than `value`, which is 0 or an infinity."""
        if (key := (expr, value, live.var, live.whole)) not in self._known:
            found = self._support(expr, live, value)
            self._known[key] = Support(live.whole) if found.span == live.whole else found
        return self._known[key]

    def _support(self, expr: Expr, live: LiveRanges, value: float) -> Support:
        def of(part: Expr, wanted: float = value, *finite: Expr) -> Support:
            found = self.support(part, live, wanted)
            finite = tuple(substitute(each, self._locals) for each in finite)
            is_testable = found.span != live.whole and all(map(self.can_test, finite))
            return Support(found.span, found.finite + finite) if is_testable else Support(live.whole)

        def either(*options: Support) -> Support:
            return min(options, key=lambda each: (each.span == live.whole, len(each.finite)))

        def both(a: Support, b: Support) -> Support:
            return Support(live.hull(a.span, b.span), a.finite + b.finite)

        def where(condition: Expr, holds: bool, found: Support) -> Support:
            tested = Support(live.where(condition, holds))
            return found if found.span == live.nowhere else either(tested, found)

        match expr, value:
            case Const(number), _ if number == value:
                return Support(live.nowhere)
            case Var(), _ if expr in self._locals:
                return of(self._locals[expr])
            case Let(var, bound, body), _:
                self._locals[var] = bound
                return of(body)
            case Load(tensor, indices), _ if tensor in self.members and live.var in indices:
                if sum(live.var in free_vars(index) for index in indices) == 1:
                    member = self.members[tensor]
                    own = self.live_in(member.define.indices[indices.index(live.var)], live.whole, member)
                    return self.support(member.define.value, own, value)
            case Select(condition, then, otherwise), _:
                return both(where(condition, True, of(then)), where(condition, False, of(otherwise)))
            case Cast(operand), _ if operand.dtype.is_float:
                return of(operand)
            case Apply("neg", (operand,)), _:
                return of(operand, -value)
            case Apply("exp", (operand,)), 0:
                return of(operand, -math.inf)
            case Apply("add" | "sub", (a, b)), 0:
                return both(of(a), of(b))
            case Apply("add" | "sub" as function, (a, b)), _:
                return either(of(a, value, b), of(b, value if function == "add" else -value, a))
            case Apply("chain_mul", (a, b)), 0:
                return either(of(a), of(b))
            case Apply("mul", (a, b)), 0:
                return either(of(a, 0, b), of(b, 0, a))
            case Apply("chain_div", (a, _)), 0:
                return of(a)
            case Apply("div", (a, b)), 0:
                return of(a, 0, call("div", constant(1, b.dtype), b))
        return Support(live.whole)
