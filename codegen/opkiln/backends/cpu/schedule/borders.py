"""Loop peeling: the ends of a row, where a window hangs over it, get scalar loops of their own.

    for j in range(W), 8 lanes: y[j] = sum(x[j + q - 1] for q in range(3) if 0 <= j + q - 1 < W)
becomes
    for j in range(1): ...
    for j in range(1, W - 1), 8 lanes: y[j] = sum(x[j + q - 1] for q in range(3))
    for j in range(W - 1, W): ...

A border is an element or two wide. Masks for every term would cost more there than the rest of a short row.
"""

from collections.abc import Mapping, Set
from dataclasses import replace

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.schedule.lanes import Lanes, Pattern
from opkiln.ir.construct import all_of, conjuncts, less, maximum, minimum, minus, negation, plus
from opkiln.ir.expressions import FALSE, TRANSCENDENTAL, TRUE, Apply, Expr, Var
from opkiln.ir.facts import slacks
from opkiln.ir.traverse import free_vars, walk
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Block,
    Declare,
    If,
    Loop,
    Step,
    Vector,
    is_tiny,
    loops_in,
    own_expressions,
    own_loads,
    transform_block,
    walk_block,
)

_NARROW = 6  # elements at both ends together: wider borders are better off with masks
_APPROXIMATE = TRANSCENDENTAL | {"pow", "rsqrt"}  # libm's and the lanes' polynomials differ in the last bit


def peel_borders(block: Block, context: PlanContext) -> Block:
    tiny = {loop.var for loop in loops_in(block) if is_tiny(loop)}
    windows = {*cost.window_trips(block), *context.short_loops, *tiny}

    def visit(step: Step) -> Block:
        if not (isinstance(step, Loop) and step.vector and _has_borders(step, step.vector, windows)):
            return (step,)
        if step.vector.partials:
            return _clipped(step, step.vector, context) if _skips_borders(step.body, step.vector) else (step,)
        return _peeled(step, step.vector, context) if _rounds_alike(step) else (step,)

    return transform_block(block, visit)


def _has_borders(loop: Loop, vector: Vector, windows: Set[Var]) -> bool:
    slides = all(free_vars(test) & windows for test, _ in vector.assumed)
    if not vector.assumed or not (slides or _gathers_at_borders(loop)) or loop.var in windows:
        return False
    inside = effects([loop])
    has_own_layout = (
        loop.is_in_cache or loop.halves or inside.private or inside.reads & {loop.first, loop.span}
    )
    return not has_own_layout and all(inner.copies == 1 for inner in loops_in(loop.body))


def _gathers_at_borders(loop: Loop) -> bool:
    """As a clamped subscript does. That is never faster than a scalar loop."""
    lanes, tests = Lanes(loop), (step for step in walk_block(loop.body) if isinstance(step, If))
    reads = (load for test in tests for step in walk_block(test.otherwise) for load in own_loads(step))
    return any(lanes.access(at.tensor, at.indices).pattern is Pattern.SCATTERED for at in reads)


def _rounds_alike(loop: Loop) -> bool:
    """Vectorised and scalar. A thread's share decides whether a border is narrow."""
    nodes = (node for step in walk_block(loop.body) for expr in own_expressions(step) for node in walk(expr))
    return not any(isinstance(node, Apply) and node.function in _APPROXIMATE for node in nodes)


def _skips_borders(body: Block, vector: Vector) -> bool:
    """Whether nothing at all happens outside the interior."""
    passed: set[Expr] = set()
    while len(body) == 1 and isinstance(step := body[0], If) and not step.otherwise:
        passed.update(conjuncts(step.condition))
        body = step.then
    # An inequality holds on one side of a bound and nowhere else, if its arithmetic is exact.
    return all(
        outcome and test in passed & vector.modest and len(slacks(test)) == 1
        for test, outcome in vector.assumed
    )


def _clipped(loop: Loop, vector: Vector, context: PlanContext) -> tuple[Declare, Declare, Loop]:
    """The loop over its interior alone."""
    assert vector.interior
    low, high = context.fresh.var("inside_from"), context.fresh.var("inside_to")
    body = decided(loop.body, dict(vector.assumed))
    unmasked = replace(vector, interior=None, assumed=(), modest=frozenset())
    return (
        Declare(low, minimum(vector.interior[0], loop.stop)),
        Declare(high, maximum(vector.interior[1], low)),
        replace(loop, start=low, stop=high, body=body, vector=unmasked),
    )


def _peeled(loop: Loop, vector: Vector, context: PlanContext) -> Block:
    low, high, middle = _clipped(loop, vector, context)
    border = replace(loop, vector=None, copies=1, granule=vector.lanes * loop.copies)
    parts = (replace(border, stop=low.var), middle, replace(border, start=high.var))
    if _gathers_at_borders(loop):
        return low, high, *parts
    width = plus(minus(low.var, loop.start), minus(loop.stop, high.var))
    return low, high, If(less(width, _NARROW + 1), parts, (loop,))


def decided(block: Block, assumed: Mapping[Expr, bool]) -> Block:
    known = {**{negation(test): not outcome for test, outcome in assumed.items()}, **assumed}

    def decide(step: Step) -> Block:
        if not isinstance(step, If):
            return (step,)
        parts = conjuncts(step.condition)
        condition = all_of(part if part not in known else TRUE if known[part] else FALSE for part in parts)
        if condition in (TRUE, FALSE):
            return step.then if condition == TRUE else step.otherwise
        return (replace(step, condition=condition),)

    return transform_block(block, decide)
