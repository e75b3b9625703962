"""Loop-invariant code motion and unswitching. The C compiler cannot move loads, which may alias.

    for j: y[i, j] = x[i, j] * exp(s[i])
becomes
    fixed = exp(s[i])
    for j: y[i, j] = x[i, j] * fixed
"""

from collections.abc import Set
from dataclasses import replace

from opkiln.ir.construct import less
from opkiln.ir.expressions import TRUE, Cast, Const, Expr, Load, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.traverse import loads, map_children, walk
from opkiln.loops.effects import Effects, breaks, effects
from opkiln.loops.steps import (
    Block,
    Check,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    map_blocks,
    map_expressions,
    map_own,
    own_expressions,
    transform_block,
)
from opkiln.spec.dtypes import DType


def hoist_invariants(block: Block, never_empty: Set[Var], fresh: NameSupply) -> Block:
    block = _hoist_arithmetic(block, fresh)
    return transform_block(
        block, lambda step: _hoist_loads(step, never_empty, fresh) if isinstance(step, Loop) else [step]
    )


class _Extractor:
    """Replaces the largest invariant parts of expressions by variables."""

    def __init__(self, inside: Effects, fresh: NameSupply, with_loads: bool) -> None:
        self._inside, self._fresh, self._with_loads = inside, fresh, with_loads
        self._names: dict[Expr, Var] = {}
        self.steps: list[Step] = []

    def __call__(self, expr: Expr) -> Expr:
        # Index arithmetic stays where it is, so that the printer still sees its strides.
        is_trivial = isinstance(expr, Var | Const) or all(
            node.dtype in (DType.INT64, DType.BOOL) and not isinstance(node, Load) for node in walk(expr)
        )
        if is_trivial:
            return expr
        if self._inside.changes(expr) or any(loads(expr)) != self._with_loads or expr.dtype is DType.BOOL:
            return map_children(expr, self)
        if expr not in self._names:
            self._names[expr] = self._fresh.var(_name_for(expr), expr.dtype)
            self.steps.append(Declare(self._names[expr], expr))
        return self._names[expr]


def _name_for(expr: Expr) -> str:
    match expr:
        case Cast(Var(name), dtype):
            return f"{spelling(name)}_{dtype}"
        case Load(tensor) | Cast(Load(tensor)):
            return f"{spelling(tensor)}_value"
    return "fixed"


def _hoist_arithmetic(block: Block, fresh: NameSupply) -> Block:
    """Arithmetic cannot fail, so it leaves branches too. Outer loops go first, to take it the furthest."""
    steps: list[Step] = []
    for step in block:
        if isinstance(step, Loop):
            extract = _Extractor(effects([step]), fresh, with_loads=False)
            step = replace(step, body=map_expressions(step.body, extract))
            steps += extract.steps
        steps.append(map_blocks(step, lambda inner: _hoist_arithmetic(inner, fresh)))
    return tuple(steps)


def _hoist_loads(loop: Loop, never_empty: Set[Var], fresh: NameSupply) -> list[Step]:
    inside = effects([loop])
    extract = _Extractor(inside, fresh, with_loads=True)
    kept: list[Step] = []
    stores = inside.stores
    for step in loop.body:
        if loop.keeps_apart:
            # No other iteration stores what this one loads.
            earlier = effects(kept).stores.keys() | inside.private
            inside.stores = {name: stores[name] for name in stores if name in earlier}
        is_invariant = not any(map(inside.changes, own_expressions(step)))
        if breaks(tuple(kept)):
            kept.append(step)
        elif is_invariant and (
            isinstance(step, Check | Prefetch)
            or (isinstance(step, Declare) and step.var not in inside.assigned)
        ):
            extract.steps.append(step)
            inside.declared -= {step.var} if isinstance(step, Declare) else set()
        else:
            kept.append(step if isinstance(step, Prefetch) else map_own(step, extract))
    inside.stores = stores
    moved: Block = (*extract.steps, _unswitched(replace(loop, body=tuple(kept)), inside))
    runs = TRUE if loop.var in never_empty else less(loop.start, loop.stop)
    before = effects(extract.steps)
    return [If(runs, moved)] if runs != TRUE and (before.loads or before.can_fail) else list(moved)


def _unswitched(loop: Loop, inside: Effects) -> Step:
    """A loop that is one invariant test around its body becomes the test around the loop."""
    match loop.body:
        case (If(condition, then, ()),) if not inside.changes(condition) and not any(loads(condition)):
            return If(condition, (_unswitched(replace(loop, body=then), inside),))
    return loop
