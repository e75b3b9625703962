"""How long each iteration of a recurrence waits for the one before it, in the units of `cost`."""

from opkiln.backends.cpu.choose import cost
from opkiln.ir.expressions import Apply, Expr, Load, Var
from opkiln.ir.traverse import children
from opkiln.loops.effects import effects, is_independent
from opkiln.loops.steps import Assign, Declare, Loop, Store, loops_in, walk_block

# A CPU starts about three operations a cycle.
_INTEGER, _FLOAT, _THROUGH_MEMORY, _DIVISION, _SLOW = 3, 10, 20, 40, 120


def carried_latency(loop: Loop) -> float:
    """Of an innermost loop. Reductions have none, since they can take several accumulators."""
    if loops_in(loop.body) or is_independent(loop, reducing=True):
        return 0
    inside = effects(loop.body)
    ready: dict[Var, float] = dict.fromkeys(inside.assigned - inside.declared, 0)

    def latency(expr: Expr) -> float | None:
        """None if it needs nothing from earlier iterations."""
        if isinstance(expr, Var):
            return ready.get(expr)
        if isinstance(expr, Load):
            return _THROUGH_MEMORY if expr.tensor in inside.stores else None
        waits = [wait for wait in map(latency, children(expr)) if wait is not None]
        return max(waits) + _own_latency(expr) if waits else None

    longest = 0.0
    for step in walk_block(loop.body):
        if isinstance(step, Declare | Assign | Store) and (wait := latency(step.value)) is not None:
            if not isinstance(step, Store):
                ready[step.var] = wait
            if isinstance(step, Store) or step.var not in inside.declared:
                longest = max(longest, wait)
    return longest


def _own_latency(node: Expr) -> int:
    if cost.is_slow(node):
        return _SLOW
    if isinstance(node, Apply) and node.function in ("div", "sqrt", "rsqrt"):
        return _DIVISION
    return _FLOAT if node.dtype.is_float else _INTEGER
