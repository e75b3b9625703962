"""Dependence analysis of sequential steps: what they read and write, and whether their order matters."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import COMBINERS, call, identity
from opkiln.ir.expressions import Apply, Expr, Load, Reducer, Select, Var
from opkiln.ir.statements import Assign, Break, Call, For, If, Step, Store
from opkiln.ir.traverse import bound_vars_in, free_vars, loads, step_expressions, walk, walk_steps

Block = tuple[Step, ...]
Place = str | Var  # a tensor or a variable

_REDUCERS = {combiner: reducer for reducer, combiner in COMBINERS.items() if not reducer.finds_index}


class Update(NamedTuple):
    """`total += term`, or the like for another reducer."""

    reducer: Reducer
    term: Expr


def reads(*exprs: Expr) -> set[Place]:
    variables = (var for expr in exprs for var in free_vars(expr))
    return {*variables, *(read.tensor for expr in exprs for read in loads(expr))}


def all_expressions(steps: Iterable[Step]) -> list[Expr]:
    return [expr for step in walk_steps(steps) for expr in step_expressions(step)]


def all_reads(steps: Iterable[Step]) -> set[Place]:
    return reads(*all_expressions(steps))


def all_loads(steps: Iterable[Step]) -> list[Load]:
    return [read for expr in all_expressions(steps) for read in loads(expr)]


def accesses(steps: Block) -> list[Load | Store]:
    return [*all_loads(steps), *(step for step in walk_steps(steps) if isinstance(step, Store))]


def target_of(step: Assign | Store) -> Place:
    return step.var if isinstance(step, Assign) else step.tensor


def element_of(step: Assign | Store) -> Load | Var:
    """The expression that reads what the step writes."""
    return step.var if isinstance(step, Assign) else Load(step.tensor, step.indices, step.value.dtype)


def assignments(steps: Iterable[Step]) -> list[Assign | Store]:
    return [step for step in walk_steps(steps) if isinstance(step, Assign | Store)]


def writes(steps: Iterable[Step]) -> set[Place]:
    inside = list(walk_steps(steps))
    called = (output.tensor for step in inside if isinstance(step, Call) for output in step.outputs)
    return {*called, *(target_of(step) for step in inside if isinstance(step, Assign | Store))}


def has_break(steps: Iterable[Step]) -> bool:
    return any(isinstance(step, Break) for step in walk_steps(steps))


def breaks_out(steps: Iterable[Step]) -> bool:
    """Whether they can leave the loop that they stand in."""
    return any(
        isinstance(s, Break) or (isinstance(s, If) and breaks_out(s.then + s.otherwise)) for s in steps
    )


def exposed_reads(steps: Iterable[Step], live_out: Set[Var] = frozenset()) -> set[Var]:
    """Liveness: the variables that `steps`, or what follows them and reads `live_out`, may read unset."""
    live = set(live_out)
    for step in reversed(tuple(steps)):
        match step:
            case Assign(var):
                live.discard(var)
            case For(_, body):
                live |= exposed_reads(body)
            case If(_, then, otherwise):
                live = exposed_reads(then, live) | exposed_reads(otherwise, live)
            case Break():
                live = set()  # the loop has counted what follows it
        live.update(*map(free_vars, step_expressions(step)))
    return live


def temporaries(body: Block) -> list[Var]:
    """The locals that are set in one place, and read only further down in the same block."""
    counts = Counter(step.var for step in walk_steps(body) if isinstance(step, Assign))

    def readers(steps: Iterable[Step], var: Var) -> int:
        return sum(var in reads(*step_expressions(step)) for step in walk_steps(steps))

    return [
        step.var
        for block in _blocks(body)
        for position, step in enumerate(block)
        if isinstance(step, Assign) and counts[step.var] == 1
        if readers(block[position + 1 :], step.var) == readers(body, step.var)
    ]


def update_of(step: Assign | Store) -> Update | None:
    return _update(step.value, element_of(step))


def accumulators(body: Block) -> dict[Place, Reducer]:
    """What `body` only updates, always with one reducer, so that the order of the updates is free."""
    updates: dict[Place, list[Update | None]] = {}
    for step in assignments(body):
        updates.setdefault(target_of(step), []).append(update_of(step))
    used = Counter(_place(node) for expr in all_expressions(body) for node in walk(expr))
    return {
        place: first.reducer
        for place, (first, *others) in updates.items()
        if first and all(other and other.reducer is first.reducer for other in others)
        if used[place]
        == sum(_mentions(s.value, element_of(s)) for s in assignments(body) if target_of(s) == place)
        if all(place not in reads(update.term) for update in (first, *others) if update)
    }


def owned_axis(subscripts: Sequence[Sequence[Expr]], var: Var, varies: Callable[[Expr], bool]) -> int | None:
    """An axis on which each value of `var` has a position to itself, whatever else `varies`."""
    for axis, indices in enumerate(zip(*subscripts, strict=False)):
        parts = Polynomial.of(indices[0]).linear_in(var)
        if parts and parts[0].constant and len(set(indices)) == 1 and not varies(parts[1].expr):
            return axis
    return None


def carried_by(loop: For) -> set[Place]:
    """The tensors of which two iterations may touch one element, and the locals that the loop sets."""
    elements, written = accesses(loop.body), writes(loop.body)
    changing: Set[Place] = written | set(bound_vars_in([loop]))

    def is_owned(place: Place) -> bool:
        subscripts = [element.indices for element in elements if element.tensor == place]
        return owned_axis(subscripts, loop.range.var, lambda expr: bool(reads(expr) & changing)) is not None

    private = {name for step in walk_steps([loop]) if isinstance(step, For) for name in step.private}
    return {place for place in written - private if not is_owned(place)}


def _place(node: Expr) -> Place | None:
    return node.tensor if isinstance(node, Load) else node if isinstance(node, Var) else None


def _mentions(value: Expr, total: Expr) -> int:
    return sum(node == total for node in walk(value))


def _update(value: Expr, total: Expr) -> Update | None:
    match value:
        case Select(condition, then, otherwise) if total in (then, otherwise):
            if found := _update(otherwise if then == total else then, total):
                nothing = identity(found.reducer, value.dtype)
                terms = (nothing, found.term) if then == total else (found.term, nothing)
                return Update(found.reducer, Select(condition, *terms))
        case Apply("sub", (a, b)):
            return _update(call("add", a, call("neg", b)), total)
        case Apply(function, (a, b)) if function in _REDUCERS:
            reducer = _REDUCERS[function]
            if value.dtype.is_integer and function in ("and", "or"):
                return None
            for own, other in ((a, b), (b, a)):
                if own == total:
                    return Update(reducer, other)
                if (found := _update(own, total)) and found.reducer is reducer:
                    return Update(reducer, call(function, found.term, other))
    return None


def _blocks(body: Block) -> Iterator[Block]:
    yield body
    for step in walk_steps(body):
        if isinstance(step, For):
            yield step.body
        elif isinstance(step, If):
            yield from (step.then, step.otherwise)
