"""Parallel totals: a loop whose iterations are tied only by what they add up is cut into parts.

    for p in range(paths): ...; total += payoff
becomes
    for part in range(parts):
        own = 0; for p in this part: ...; own += payoff
        partial[part] = own
    total += sum(partial[part] for part in range(parts))
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import COMBINERS, call, identity, whole_axis
from opkiln.ir.dependence import Block
from opkiln.ir.distances import apart_when
from opkiln.ir.expressions import BATCH_INDEX, ONE, TRUE, Expr, Load, Range, Reduce, Reducer, Var
from opkiln.ir.facts import Facts
from opkiln.ir.statements import Assign, Carried, For, If, Loop, Step, Store
from opkiln.ir.traverse import bound_vars_in
from opkiln.passes.context import Context
from opkiln.passes.split import Cut, piece_of

_FEW_ITERATIONS = 16


@dataclass(frozen=True)
class Total:
    """`own` collects the terms that `step` would have added to its target."""

    own: Var
    reducer: Reducer
    step: Assign | Store

    @property
    def start(self) -> Assign:
        return Assign(self.own, identity(self.reducer, self.own.dtype))

    def finish(self, value: Expr) -> Assign | Store:
        element = dependence.element_of(self.step)
        return replace(self.step, value=call(COMBINERS[self.reducer], element, value))


def with_own_totals(steps: Block, loop: For, facts: Facts, context: Context) -> tuple[Block, list[Total]]:
    """Some steps of the loop, with a local of their own for each total of the loop."""
    changing = dependence.writes(loop.body) | set(bound_vars_in([loop]))
    reducers = dependence.accumulators(loop.body)
    totals: dict[Expr, Total] = {}

    def rewrite(step: Step) -> Step:
        match step:
            case For():
                return replace(step, body=tuple(map(rewrite, step.body)))
            case If(condition, then, otherwise):
                return If(condition, tuple(map(rewrite, then)), tuple(map(rewrite, otherwise)))
            case Assign() | Store() if (place := dependence.target_of(step)) in reducers:
                element, update = dependence.element_of(step), dependence.update_of(step)
                is_fixed = isinstance(element, Var) or (
                    not dependence.reads(*element.indices) & changing
                    and facts.makes_safe(element, context.tensors)
                )
                if is_fixed and update:
                    own = context.fresh.var(place if isinstance(place, str) else place.name, element.dtype)
                    own = totals.setdefault(element, Total(own, reducers[place], step)).own
                    return Assign(own, call(COMBINERS[update.reducer], own, update.term))
        return step

    return tuple(map(rewrite, steps)), list(totals.values())


def as_parallel(
    loop: For, live_after: Set[Var], facts: Facts, context: Context
) -> tuple[For, list[Total]] | None:
    """The loop with totals of its own, if nothing else ties its iterations together."""
    if dependence.breaks_out(loop.body):
        return None
    body, totals = with_own_totals(loop.body, loop, facts, context)
    written, loop = dependence.writes(body) - {total.own for total in totals}, replace(loop, body=body)
    is_tied = written & {
        *live_after,
        *dependence.exposed_reads(body),
        *(dependence.target_of(t.step) for t in totals),
    }
    return None if is_tied or apart_when(loop, facts) != TRUE else (loop, totals)


def split_totals(statement: Loop, context: Context, cut: Callable[[Range], Cut]) -> Iterator[Loop]:
    """Before the loop there may be only what sets its locals."""
    position = next((n for n, step in enumerate(statement.body) if not isinstance(step, Assign)), 0)
    before, after = statement.body[:position], statement.body[position + 1 :]
    found = _splittable(statement, position, context) if statement.body else None
    if not found or not context.wants("split", found[0].range.var.name):
        yield statement
        return
    loop, totals = found
    parts, part, other = cut(loop.range), context.fresh.var("part"), context.fresh.var("part")
    partials = [context.new_tensor(f"partial_{t.reducer}", t.own.dtype, (parts.parts,)) for t in totals]
    body = (
        *before,
        *(total.start for total in totals),
        replace(loop, range=piece_of(loop.range, part, parts.length)),
        *(Store(partial.name, (part,), total.own) for partial, total in zip(partials, totals, strict=True)),
    )
    inside = dependence.writes(loop.body)
    carried = [Carried(partial.name, None, overwrites=True) for partial in partials]
    carried += (each for each in statement.carried if each.tensor in inside)
    in_parts = For(whole_axis(part, parts.parts), body, is_independent=True, location=loop.location)
    yield Loop(tuple(carried), (in_parts,), statement.source)
    every = (whole_axis(other, parts.parts),)
    joins = (
        total.finish(Reduce(total.reducer, every, Load(partial.name, (other,), partial.dtype)))
        for partial, total in zip(partials, totals, strict=True)
    )
    rest = tuple(each for each in statement.carried if each.tensor not in inside)
    yield Loop(rest, (*before, *joins, *after), statement.source)


def _splittable(statement: Loop, position: int, context: Context) -> tuple[For, list[Total]] | None:
    before, (loop, *after), facts = statement.body[:position], statement.body[position:], context.facts
    if not isinstance(loop, For) or loop.range.var == BATCH_INDEX or loop.range.step != ONE:
        return None
    own = {carried.tensor for carried in statement.carried}
    length = (Polynomial.of(loop.range.stop) - loop.range.start).constant
    is_long = (
        facts.is_symbolic(loop.range.start)
        and facts.is_symbolic(loop.range.stop)
        and (length is None or length > _FEW_ITERATIONS)
    )
    if not is_long or own & dependence.all_reads(before):
        return None
    found = as_parallel(loop, dependence.exposed_reads(after), facts, context)
    if not found or not found[1]:
        return None
    # Each tensor belongs to one of the two statements.
    stored = dependence.writes(found[0].body) & own
    is_apart = stored.isdisjoint(dependence.writes(after)) and not (own - stored) & dependence.all_reads(
        [found[0]]
    )
    return found if is_apart else None
