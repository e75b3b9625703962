"""Parallel totals: a loop whose iterations are tied only by what they add up is cut into parts.

    for p in range(paths): ...; total += payoff
becomes
    for part in range(parts):
        own = 0; for p in this part: ...; own += payoff
        partial[part] = own
    total += sum(partial[part] for part in range(parts))

A total may be a whole tensor, if each iteration adds to all of it, as with forces between pairs of bodies.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import COMBINERS, call, identity, minus, product, whole_axis
from opkiln.ir.dependence import Block
from opkiln.ir.distances import apart_when
from opkiln.ir.expressions import BATCH_INDEX, ONE, TRUE, Expr, Load, Range, Reduce, Reducer, Var
from opkiln.ir.facts import Facts
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Assign, Carried, For, If, Loop, Step, Store
from opkiln.ir.traverse import bound_vars_in, free_vars, loads, walk_steps
from opkiln.passes.context import Context
from opkiln.passes.split import Cut, piece_of
from opkiln.spec.dtypes import DType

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
    apart = replace(loop, private=(*loop.private, *_dense_totals(loop, context)))
    return None if is_tied or apart_when(apart, facts) != TRUE else (loop, totals)


def _dense_totals(loop: For, context: Context) -> list[str]:
    """The tensors that iterations share, only add to, and sweep with their inner loops."""
    spans = (step.range for step in walk_steps(loop.body) if isinstance(step, For))
    lengths = {span.var: product([minus(span.stop, span.start), span.step]) for span in spans}
    stores = [step for step in walk_steps(loop.body) if isinstance(step, Store)]
    reducers, shared = dependence.accumulators(loop.body), dependence.carried_by(loop)

    def sweeps(store: Store) -> bool:
        pairs = zip(store.indices, context.tensors[store.tensor].shape, strict=True)
        long = [
            (at, size)
            for at, size in pairs
            if (Polynomial.of(size).constant or _FEW_ITERATIONS) >= _FEW_ITERATIONS
        ]
        return (
            bool(long)
            and not context.tensors[store.tensor].batched
            and all(
                not any(loads(at)) and any(lengths.get(var) == size for var in free_vars(at))
                for at, size in long
            )
        )

    names = (store.tensor for store in stores if store.tensor in shared and sweeps(store))
    return [
        name
        for name in dict.fromkeys(names)
        if reducers.get(name) is Reducer.SUM and context.tensors[name].dtype in (DType.FLOAT32, DType.FLOAT64)
    ]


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
    dense = {
        name: context.new_tensor(
            "partial_sum", context.tensors[name].dtype, (parts.parts, *context.tensors[name].shape)
        ).name
        for name in _dense_totals(loop, context)
    }
    loop = replace(loop, body=_InPart(dense, part).steps(loop.body))
    body = (
        *before,
        *(total.start for total in totals),
        replace(loop, range=piece_of(loop.range, part, parts.length)),
        *(Store(partial.name, (part,), total.own) for partial, total in zip(partials, totals, strict=True)),
    )
    inside = dependence.writes(loop.body)
    carried = [Carried(partial.name, None, overwrites=True) for partial in partials]
    carried += (Carried(name, None) for name in dense.values())
    carried += (each for each in statement.carried if each.tensor in inside)
    in_parts = For(whole_axis(part, parts.parts), body, is_independent=True, location=loop.location)
    yield Loop(tuple(carried), (in_parts,), statement.source)
    every = (whole_axis(other, parts.parts),)
    joins = (
        total.finish(Reduce(total.reducer, every, Load(partial.name, (other,), partial.dtype)))
        for partial, total in zip(partials, totals, strict=True)
    )
    rest = tuple(each for each in statement.carried if each.tensor not in inside)
    for each in (each for each in rest if each.tensor in dense):
        yield Loop((each,), (_joined(each.tensor, dense[each.tensor], every, context),), statement.source)
    if totals or after:
        others = tuple(each for each in rest if each.tensor not in dense)
        yield Loop(others, (*before, *joins, *after), statement.source)


@dataclass(frozen=True)
class _InPart(Renaming):
    partials: Mapping[str, str]
    part: Var

    def tensor(self, name: str) -> str:
        return self.partials.get(name, name)

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return (*[self.part] * (tensor in self.partials), *map(self.expr, indices))


def _joined(name: str, partial: str, every: tuple[Range], context: Context) -> Step:
    tensor, parts = context.tensors[name], replace(every[0], var=context.fresh.like(every[0].var))
    axes = [whole_axis(context.fresh.var("i"), size) for size in tensor.shape]
    at = tuple(axis.var for axis in axes)
    total = Reduce(Reducer.SUM, (parts,), Load(partial, (parts.var, *at), tensor.dtype))
    step: Step = Store(name, at, call("add", Load(name, at, tensor.dtype), total))
    for axis in reversed(axes):
        step = For(axis, (step,))
    return step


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
    if not found or not (found[1] or _dense_totals(found[0], context)):
        return None
    # Each tensor belongs to one of the two statements.
    stored = dependence.writes(found[0].body) & own
    is_apart = stored.isdisjoint(dependence.writes(after)) and not (own - stored) & dependence.all_reads(
        [found[0]]
    )
    return found if is_apart else None
