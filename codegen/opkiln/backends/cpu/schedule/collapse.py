"""Loop collapsing: a short last axis, such as an image's channels, joins the axis before it to fill vectors.

    for j in range(W): for c in range(3): y[j, c] = x[j - 1, c] if j > 0 else 0
becomes, where the strides of `x` and `y` allow,
    for t in range(3 * W): y[0, t] = x[0, t - 3] if t > 2 else 0
"""

from dataclasses import dataclass, replace

from opkiln.backends.cpu.schedule.counts import Counts
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, call, equal, floor_divide, less, plus, product
from opkiln.ir.expressions import BATCH_INDEX, FALSE, ONE, TRUE, ZERO, Expr, Load, Var
from opkiln.ir.facts import slacks
from opkiln.ir.traverse import free_vars, map_children
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, is_independent
from opkiln.loops.steps import (
    Block,
    If,
    Loop,
    Step,
    Store,
    blocks,
    known_length,
    map_own,
    own_expressions,
    substitute_in,
    transform_block,
)
from opkiln.passes.edges import FEW_CHANNELS


def collapse_channels(block: Block, context: PlanContext) -> Block:
    counts = Counts.of(block, context)

    def visit(step: Step) -> Block:
        match step:
            case Loop(body=(Loop() as inner,)) if _is_plain(step, inner):
                flat = _Collapser(
                    step.var, inner.var, inner.stop, context.fresh.var(step.var.name), context, counts, []
                )
                body = flat.block(inner.body)
                if (
                    FALSE not in flat.conditions
                    and not flat.divides(body)
                    and context.wants("collapse", step.var.name)
                ):
                    position = {
                        step.var: floor_divide(flat.var, inner.stop),
                        inner.var: call("mod", flat.var, inner.stop),
                    }
                    ends = (product([end, inner.stop]) for end in (step.start, step.stop))
                    loop = replace(
                        step,
                        var=flat.var,
                        start=next(ends),
                        stop=next(ends),
                        body=substitute_in(body, position),
                    )
                    is_dense = all_of(flat.conditions)
                    return (loop if is_dense == TRUE else If(is_dense, (loop,), (step,)),)
        return (step,)

    return transform_block(block, visit)


def _is_plain(outer: Loop, inner: Loop) -> bool:
    is_short = inner.start == ZERO and 0 < (known_length(inner) or 0) <= FEW_CHANNELS
    inside = effects([outer])
    is_simple = outer.step == inner.step == ONE and not (inside.private or inside.can_fail or outer.granule)
    is_simple &= outer.var != BATCH_INDEX
    return is_short and is_simple and is_independent(outer) and is_independent(inner)


@dataclass(frozen=True)
class _Collapser:
    """`var` is `row * length + channel`. `conditions` are those on strides that the rewritten steps need."""

    row: Var
    channel: Var
    length: Expr
    var: Var
    context: PlanContext
    counts: Counts
    conditions: list[Expr]

    def block(self, block: Block) -> Block:
        def rewrite(step: Step) -> list[Step]:
            step = map_own(step, self._expr)
            return [
                replace(step, indices=self._subscripts(step.buffer, step.indices))
                if isinstance(step, Store)
                else step
            ]

        return transform_block(block, rewrite)

    def divides(self, block: Block) -> bool:
        """Whether the old indices are left anywhere but at the borders."""
        for step in block:
            if any(free_vars(expr) & {self.row, self.channel} for expr in own_expressions(step)):
                return True
            is_border = isinstance(step, If) and self.var in free_vars(step.condition)
            if any(map(self.divides, blocks(step)[: 1 if is_border else None])):
                return True
        return False

    def _expr(self, expr: Expr) -> Expr:
        if len(found := slacks(expr)) == 1 and (parts := found[0].linear_in(self.row)):
            sign, rest = parts[0].constant, parts[1]
            if sign in (1, -1) and self.channel not in rest.variables and self.counts.is_modest(rest.expr):
                return (
                    less(-1, rest * self.length + self.var)
                    if sign == 1
                    else less(self.var, (rest + 1) * self.length)
                )
        expr = map_children(expr, self._expr)
        return (
            replace(expr, indices=self._subscripts(expr.tensor, expr.indices))
            if isinstance(expr, Load)
            else expr
        )

    def _subscripts(self, name: str, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        buffer = self.context.buffers[name]
        if len(indices) < 2 or indices[-1] != self.channel:
            return indices
        shift = Polynomial.of(indices[-2]) - self.row
        if shift.variables & {self.row, self.channel}:
            return indices
        last = len(indices) - 1
        self.conditions.append(equal(buffer.stride(last - 1), product([buffer.stride(last), self.length])))
        return (*indices[:-2], ZERO, plus(shift * self.length, self.var))
