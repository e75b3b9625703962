"""Speculation: keeps the chain rule's tests for zero out of a contraction's inner loop.

    total = sum(chain_mul(g[k], w[j, k]) for k in range(K))
becomes
    total = sum(g[k] * w[j, k] for k in range(K))
    if isnan(total):
        total = sum(chain_mul(g[k], w[j, k]) for k in range(K))

The two products differ only where the plain one is NaN, and a NaN term makes the sum NaN.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from opkiln.ir.construct import call
from opkiln.ir.expressions import CHAIN_RULE, Apply, Expr, Reducer, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Declare,
    If,
    Loop,
    Step,
    map_blocks,
    transform_block,
)


def speculate_sums(block: Block, fresh: NameSupply) -> Block:
    begins = {step.var: step for step in block if isinstance(step, Begin)}
    steps: list[Step] = []
    for step in block:
        sums = _contractions(step, begins)
        if sums and (plain := transform_block((step,), _with_plain_products)) != (step,):
            steps = [earlier for earlier in steps if earlier not in sums]
            steps += _speculated(plain, (step,), sums, fresh)
        else:
            inner = step if isinstance(step, If) and step.is_rare else None
            steps.append(inner or map_blocks(step, lambda body: speculate_sums(body, fresh)))
    return tuple(steps)


def _contractions(step: Step, begins: Mapping[Var, Begin]) -> list[Begin]:
    """The sums that a loop makes, if it does nothing else and so can run twice."""
    if not isinstance(step, Loop):
        return []
    inside = effects([step])
    if inside.stores or inside.assigned - inside.declared or not inside.accumulated <= begins.keys():
        return []
    sums = [begin for var, begin in begins.items() if var in inside.accumulated]
    are_sums = all(begin.reducer is Reducer.SUM and begin.var.dtype.is_float for begin in sums)
    return sums if are_sums and any(begin.is_contraction for begin in sums) else []


def _with_plain_products(step: Step) -> list[Step]:
    def plain(term: Expr) -> Expr:
        if isinstance(term, Apply) and term.function in ("add", "sub", "neg", "mul", *CHAIN_RULE):
            return Apply(CHAIN_RULE.get(term.function, term.function), tuple(map(plain, term.operands)))
        return term

    return [replace(step, value=plain(step.value)) if isinstance(step, Accumulate) else step]


def _speculated(plain: Block, exact: Block, sums: list[Begin], fresh: NameSupply) -> Block:
    def adding_to(loop: Block, hint: str) -> tuple[dict[Var, Var], Block]:
        totals = {begin.var: fresh.var(hint, begin.var.dtype) for begin in sums}

        def redirect(step: Step) -> list[Step]:
            return [replace(step, var=totals[step.var]) if isinstance(step, Accumulate) else step]

        return totals, (*(replace(b, var=totals[b.var]) for b in sums), *transform_block(loop, redirect))

    def rolled(step: Step) -> list[Step]:
        return [replace(step, copies=1) if isinstance(step, Loop) else step]

    first, attempt = adding_to(plain, "plain_sum")
    second, repair = adding_to(transform_block(exact, rolled), "exact_sum")
    repair += tuple(Assign(var, Select(call("isnan", var), total, var)) for var, total in second.items())
    has_nan = reduce(lambda a, b: call("or", a, b), (call("isnan", var) for var in first))
    return (
        *attempt,
        *(Declare(var, total) for var, total in first.items()),
        If(has_nan, repair, is_rare=True),
    )
