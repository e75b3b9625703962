"""The rewrites that make a loop reversible, such as the removal of `break`.

    for t in range(T):
        if x[t] < 0:
            break
        h = h * x[t]
becomes
    running = True
    for t in range(T):
        if running:
            if x[t] < 0:
                running = False
            if running:
                h = h * x[t]
"""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from opkiln.ir.dependence import Block, Place, all_loads, all_reads, breaks_out, reads, writes
from opkiln.ir.expressions import ENDLESS, FALSE, TRUE, Apply, Cast, Expr, Load, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Assign, Break, For, If, Step, Store
from opkiln.ir.traverse import map_range, walk_steps
from opkiln.spec.dtypes import DType


def added_to(body: Block) -> set[str]:
    """The tensors that are only added to, so that the order of their updates does not matter."""
    stores = [step for step in walk_steps(body) if isinstance(step, Store)]
    additions = Counter(store.tensor for store in stores if _adds(store))
    others = {store.tensor for store in stores if not _adds(store)}
    read = Counter(read.tensor for read in all_loads(body))
    return {name for name, count in additions.items() if read[name] == count and name not in others}


def without_breaks(steps: Sequence[Step], names: NameSupply, running: Var | None = None) -> Block:
    """A loop that would break clears a flag instead, and skips all that is left. A `while` stays."""
    result: list[Step] = []
    for position, step in enumerate(steps):
        match step:
            case Break():
                assert running is not None
                return (*result, Assign(running, FALSE))
            case For(span) if span.stop == ENDLESS:
                result.append(step)
            case For(span, body) if breaks_out(body):
                flag = names.var("running", DType.BOOL)
                result += (Assign(flag, TRUE), For(span, (If(flag, without_breaks(body, names, flag)),)))
            case For(span, body):
                result.append(For(span, without_breaks(body, names)))
            case If(condition, then, otherwise):
                result.append(
                    If(condition, *(without_breaks(side, names, running) for side in (then, otherwise)))
                )
                if running and breaks_out((step,)) and steps[position + 1 :]:
                    return (*result, If(running, without_breaks(steps[position + 1 :], names, running)))
            case _:
                result.append(step)
    return tuple(result)


def with_stable_control(steps: Iterable[Step], names: NameSupply) -> Block:
    """A condition, bound or subscript that its own step can change is put in a temporary first."""
    result: list[Step] = []

    def stable(expr: Expr, step: Step, hint: str) -> Expr:
        if reads(expr).isdisjoint(writes([step])):
            return expr
        result.append(Assign(var := names.var(hint, expr.dtype), expr))
        return var

    def stabilised(step: Step) -> Step:
        match step:
            case Store(_, indices):
                return replace(step, indices=tuple(stable(index, step, "index") for index in indices))
            case For(span, body):
                return For(
                    map_range(span, lambda end: stable(end, step, "bound")), with_stable_control(body, names)
                )
            case If(condition, then, otherwise):
                sides = with_stable_control(then, names), with_stable_control(otherwise, names)
                return If(stable(condition, step, "taken"), *sides)
        return step

    for step in steps:
        result.append(stabilised(step))
    return tuple(result)


def sliced(wanted: Set[Place], steps: Block) -> Block:
    """The backward slice: without the steps on which none of `wanted` depends."""
    while True:
        kept = _writing(wanted, steps)
        if (needed := all_reads(kept)) <= wanted:
            return kept
        wanted = wanted | needed


def _writing(wanted: Set[Place], steps: Block) -> Block:
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, For) and step.range.stop != ENDLESS:
            step = replace(step, body=_writing(wanted, step.body))
        elif isinstance(step, If):
            step = If(step.condition, _writing(wanted, step.then), _writing(wanted, step.otherwise))
        if not writes([step]).isdisjoint(wanted):
            kept.append(step)
    return tuple(kept)


def _adds(store: Store) -> bool:
    match _uncast(store.value):
        case Apply("add", operands):
            pass
        case Apply("sub", (first, _)):
            operands = (first,)
        case _:
            return False
    return Load(store.tensor, store.indices, store.value.dtype) in map(_uncast, operands)


def _uncast(expr: Expr) -> Expr:
    while isinstance(expr, Cast) and expr.dtype.is_float == expr.value.dtype.is_float:
        expr = expr.value
    return expr
