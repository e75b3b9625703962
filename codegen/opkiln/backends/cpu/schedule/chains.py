"""Loop distribution over the copies of a vector loop, for arithmetic that waits on its own results.

    for i, 4 vectors at a time: y[i] = exp(log(x[i]) * cos(z[i]))
becomes
    for i, 4 vectors at a time: (each: a = log(x[i])); (each: b = cos(z[i])); (each: c = exp(a * b)); y[i] = c

A CPU looks only so far ahead. It overlaps the copies of one function, but not those of a whole long body.
"""

from dataclasses import replace

from opkiln.backends.cpu.choose import cost
from opkiln.ir.expressions import Apply, Expr, Load, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.traverse import free_vars, map_children
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import Accumulate, Assign, Block, Declare, Loop, Step, Store, transform_block


def cut_chains(block: Block, context: PlanContext) -> Block:
    def visit(step: Step) -> list[Step]:
        if not (isinstance(step, Loop) and step.vector and step.copies > 1):
            return [step]
        if cost.has_several_chains(step):
            step = _name_slow_functions(step, context)
        return [_delay_stores(step, context) if cost.is_long_chain(step) else step]

    return transform_block(block, visit)


def _name_slow_functions(loop: Loop, context: PlanContext) -> Loop:
    """The emitter ends a pass over the copies at each of these variables."""
    changing = effects([loop]).written

    def visit(step: Step) -> list[Step]:
        before: list[Step] = []

        def named(expr: Expr) -> Expr:
            # A branch that an attr picks may not be needed at all.
            is_optional = isinstance(expr, Select) and context.facts.is_symbolic(expr.condition)
            if isinstance(expr, Load) or is_optional or changing.isdisjoint(free_vars(expr)):
                return expr
            expr = map_children(expr, named)
            if not (isinstance(expr, Apply) and cost.is_slow(expr)):
                return expr
            result = context.fresh.var(f"{expr.function}_result", expr.dtype)
            before.append(Declare(result, expr))
            return result

        if isinstance(step, Declare | Assign | Store | Accumulate):
            step = replace(step, value=named(step.value))
        return [*before, step]

    return replace(loop, body=transform_block(loop.body, visit))


def _delay_stores(loop: Loop, context: PlanContext) -> Loop:
    """If all copies compute before any stores, the compiler can interleave their arithmetic."""

    def named(step: Step) -> list[Step]:
        if not isinstance(step, Store) or isinstance(step.value, Var):
            return [step]
        result = context.fresh.var(f"{spelling(step.buffer)}_lanes", step.value.dtype)
        return [Declare(result, step.value), replace(step, value=result)]

    return replace(loop, body=tuple(new for old in loop.body for new in named(old)))
