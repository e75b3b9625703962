"""Full unrolling of a last axis of 2, such as a complex number's, so that the loop around it fills vectors.

    for i: for part in range(2): y[i, part] = a[i] if part == 0 else b[i]
becomes
    for i: y[i, 0] = a[i]; y[i, 1] = b[i]

A vector loop writes two such stores as one, which interleaves its operands.
"""

from dataclasses import replace

from opkiln.ir.expressions import ONE, ZERO, Const, Expr
from opkiln.ir.pairs import PARTS
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Assign,
    Block,
    Check,
    Declare,
    If,
    Loop,
    Step,
    Store,
    loops_in,
    map_expressions,
    own_loads,
    substitute_in,
    transform_block,
    walk_block,
)
from opkiln.passes.folding import fold_constants


def unroll_pairs(block: Block, context: PlanContext) -> Block:
    def visit(step: Step) -> Block:
        if not (isinstance(step, Loop) and _stores_pairs(step)):
            return (step,)
        first, second = (_iteration(step, index, context) for index in (ZERO, ONE))
        # The first store waits for the second, past variables that do not depend on it.
        between = second[:-1]
        can_wait = all(isinstance(each, Declare) for each in between) and bool(first and second)
        if (
            can_wait
            and are_pair(first[-1], second[-1])
            and not effects(between).loads.keys() & effects(first).stores.keys()
        ):
            return (*first[:-1], *between, first[-1], second[-1])
        return (*first, *second)

    return transform_block(block, visit)


def are_pair(first: Step, second: Step) -> bool:
    """Whether they store both parts of one element, and could do so in either order."""
    if not (isinstance(first, Store) and first.indices[-1:] == (ZERO,) and isinstance(second, Store)):
        return False
    is_beside = (second.buffer, second.indices) == (first.buffer, (*first.indices[:-1], ONE))
    loaded = (load for load in own_loads(second) if load.tensor == first.buffer)
    return is_beside and all(load.indices[-1] == ONE for load in loaded)


def _stores_pairs(loop: Loop) -> bool:
    if (loop.start, loop.stop, loop.step) != (ZERO, PARTS, ONE) or loop.private or loops_in(loop.body):
        return False
    steps = list(walk_block(loop.body))
    stores = [step for step in steps if isinstance(step, Store)]
    is_plain = all(isinstance(step, Declare | Assign | Store | If | Check) for step in steps)
    return is_plain and any(store.indices[1:][-1:] == (loop.var,) for store in stores)


def _iteration(loop: Loop, index: Expr, context: PlanContext) -> Block:
    """With variables of its own, and without the branches that its index rules out."""
    own = {var: context.fresh.like(var) for var in sorted(effects(loop.body).declared, key=lambda v: v.name)}

    def rewrite(step: Step) -> Block:
        match step:
            case Declare(var) | Assign(var) if var in own:
                return (replace(step, var=own[var]),)
            case If(Const(holds), then, otherwise):
                return then if holds else otherwise
        return (step,)

    body = map_expressions(substitute_in(loop.body, {**own, loop.var: index}), fold_constants)
    return transform_block(body, rewrite)
