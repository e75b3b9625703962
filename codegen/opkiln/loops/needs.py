"""Run-time dead code elimination: a stage of a gradient runs only if a result that the call wants needs it.

    t = ...; d_x = f(t); d_w = g(t); d_b = h(d_y)
becomes
    if d_x or d_w is wanted: t = ...
    if d_x is wanted: d_x = f(t)
    ...
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial, reduce

from opkiln.ir.construct import all_of, call
from opkiln.ir.expressions import TRUE, Expr, Load, Select, Var
from opkiln.ir.program import Signature
from opkiln.ir.skips import any_unskipped
from opkiln.ir.traverse import children, free_vars, loads
from opkiln.loops.effects import effects
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Argument, Block, If, Operand, blocks, own_expressions


@dataclass(frozen=True)
class _Need:
    """A buffer is needed if one of `results` is wanted, and one of `tests` holds."""

    results: frozenset[str] = frozenset()
    tests: frozenset[Expr] = frozenset()

    def __or__(self, other: "_Need") -> "_Need":
        return _Need(self.results | other.results, self.tests | other.tests)


def with_conditions(stages: Sequence[Stage], signature: Signature) -> list[Stage]:
    results = frozenset(port.name for port in signature.outputs)
    needs = {name: _Need(frozenset({name}), frozenset({TRUE})) for name in results}
    hidden = {attr.var for attr in signature.attrs if attr.is_hidden}
    done = []
    for stage in reversed(stages):
        found = [needs[name] for name in effects(stage.block).stores if name in needs]
        need = reduce(_Need.__or__, found) if found else _Need(results, frozenset({TRUE}))
        for name, test in _reads(stage.block, hidden):
            own = need if test == TRUE else replace(need, tests=frozenset({test}))
            needs[name] = needs.get(name, _Need()) | own
        is_given = TRUE if TRUE in need.tests else reduce(partial(call, "or"), sorted(need.tests, key=repr))
        is_wanted = TRUE if need.results == results else any_unskipped(need.results, signature)
        done.append(replace(stage, condition=all_of([is_wanted, is_given])))
    return done[::-1]


def _reads(block: Block, hidden: Set[Var], test: Expr = TRUE) -> Iterator[tuple[str, Expr]]:
    """Each buffer that is read, with a test on the `hidden` attrs without which its value is not used."""

    def under(condition: Expr, test: Expr) -> Expr:
        is_own = bool(used := free_vars(condition)) and used <= hidden and not any(loads(condition))
        return condition if is_own else test

    def in_expr(expr: Expr, test: Expr) -> Iterator[tuple[str, Expr]]:
        yield from [(expr.tensor, test)] if isinstance(expr, Load) else ()
        for position, child in enumerate(children(expr)):
            is_taken = isinstance(expr, Select) and position == 1
            yield from in_expr(
                child, under(expr.condition, test) if isinstance(expr, Select) and is_taken else test
            )

    for step in block:
        yield from [(step.buffer, test)] if isinstance(step, Operand | Argument) else ()
        for expr in own_expressions(step):
            yield from in_expr(expr, test)
        for position, inner in enumerate(blocks(step)):
            yield from _reads(
                inner, hidden, under(step.condition, test) if isinstance(step, If) and not position else test
            )
