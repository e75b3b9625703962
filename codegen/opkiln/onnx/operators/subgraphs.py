"""Branches and loops that the run decides. Each subgraph becomes a graph of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import (
    SEED,
    Control,
    Draft,
    Node,
    Placeholder,
    Subgraph,
    Tensor,
    TensorSequence,
    constant,
)
from opkiln.onnx.errors import NotKnown, Unsupported
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.lockstep import Appended
from opkiln.onnx.operators.sequences import Stack
from opkiln.onnx.sizes import Dim, Size, maximum, names_in
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_ATTRS, MAX_CONTROL_PORTS

# From a step's builder, number and carried values to whether to go on, the next values, and those to stack.
Step = Callable[[Builder, Tensor, Sequence[Tensor]], Sequence[Tensor | None]]


def branch_at_run_time(g: Builder, condition: Tensor, branches: Sequence[Subgraph]) -> list[Tensor]:
    drafts = []
    for branch in branches:
        inner = replace(g, draft=g.draft.inner())
        results = branch([], into=inner.draft, unless=condition.sources)
        inner.draft.outputs = [(f"y_{n}", inner.stored(y)) for n, y in enumerate(results, 1)]
        g.draft.random_streams = inner.draft.random_streams
        drafts.append(inner.draft)

    shapes: dict[str, Sequence[int | Size | None]] = {}
    for (port, a), (_, b) in zip(*(draft.outputs for draft in drafts), strict=True):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            message = "the condition must be a constant, since the branches differ in rank or dtype"
            raise NotKnown(message, condition.sources)
        shapes[port] = [_outside(g, x) if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]
    return _call(g, drafts, {}, shapes, condition=g.reshape(condition, ()))


def loop_at_run_time(
    g: Builder, trips: Tensor | None, condition: Tensor | None, initial: Sequence[Tensor], step: Step
) -> list[Tensor]:
    """The last carried values, and then the stacked ones."""
    if not trips and not condition:
        raise Unsupported("the loop never ends")
    trips, first = trips and g.reshape(trips, ()), constant(0, DType.INT64)
    starts = [_going(g, first, trips, condition), first, *initial]
    lengths = [list(x.shape) for x in starts]
    varying = set[tuple[int, int]]()
    while True:
        # An axis that a step changes becomes a size of the step's graph, which may show that another does.
        inner = replace(g, draft=g.draft.inner())
        for slot, axis in sorted(varying):
            lengths[slot][axis] = inner.draft.varying_size()
        states = [_state(slot, x, lengths[slot]) for slot, x in enumerate(starts)]
        going, *results = step(inner, states[1], states[2:])
        number = apply("Add", inner, states[1], constant(1, DType.INT64))
        ends = [_going(inner, number, trips, condition and going), number, *filter(None, results)]
        if not (changed := _changed_axes(states, ends) - varying):
            break
        varying |= changed
    if inner.draft.random_streams > g.draft.random_streams:
        raise Unsupported("random numbers in a loop that is not unrolled are not supported")

    (count,) = g.known_sizes(trips, "the trip count") if trips and not condition else [None]
    carry, ports, shapes = {}, {}, dict[str, Sequence[int | Size | None]]()
    for slot, y in enumerate(ends):
        output = f"y_{slot + 1}"
        y = inner.stored(y.items[0] if isinstance(y, Appended) else y)
        inner.draft.outputs.append((output, y))
        if slot >= len(states) or isinstance(states[slot], Appended):
            shapes[output] = [count and maximum(count, 0), *(_outside(g, size) for size in y.shape)]
            continue
        port = f"state_{slot + 1}"
        carry[port], ports[port], inner.draft.inputs[port] = output, starts[slot], states[slot]
        shapes[output] = [_outside(g, size) for size in states[slot].shape]
    finals = _call(g, [inner.draft], ports, shapes, carry=carry)
    pairs = zip(finals, ends, strict=True)
    return [Stack(y.dtype, (), whole=y) if isinstance(end, Appended) else y for y, end in pairs][2:]


def _going(g: Builder, number: Tensor, trips: Tensor | None, condition: Tensor | None) -> Tensor:
    going = g.reshape(condition, ()) if condition else constant(True, DType.BOOL)
    return apply("And", g, going, apply("Less", g, number, trips)) if trips else going


def _state(slot: int, start: Tensor, shape: Sequence[Dim]) -> Tensor:
    if type(start) is TensorSequence and not start.items:
        return Appended(start.dtype, (), slot=slot)
    if isinstance(start, Placeholder):
        raise Unsupported("a loop that is not unrolled can carry a sequence only if that starts empty")
    return Tensor(start.dtype, tuple(shape), sources=start.sources)


def _changed_axes(states: Sequence[Tensor], ends: Sequence[Tensor]) -> set[tuple[int, int]]:
    changed = set()
    for slot, (old, new) in enumerate(zip(states, ends[: len(states)], strict=True)):
        if isinstance(old, Appended):
            if not (isinstance(new, Appended) and new.slot == slot and len(new.items) == 1):
                raise Unsupported(
                    "each step of a loop that is not unrolled must add one item to its sequence"
                )
        elif (old.dtype, old.rank) != (new.dtype, new.rank):
            raise Unsupported("a value of a loop that is not unrolled must keep its rank and its dtype")
        else:
            changed |= {(slot, axis) for axis in range(old.rank) if old.shape[axis] != new.shape[axis]}
    return changed


def _outside(g: Builder, size: Dim) -> int | Size | None:
    """None for a size that only the inner graph knows."""
    return size if names_in(size) <= g.draft.size_names else None


def _call(
    g: Builder,
    drafts: Sequence[Draft],
    carried: Mapping[str, Tensor],
    shapes: Mapping[str, Sequence[int | Size | None]],
    *,
    condition: Tensor | None = None,
    carry: Mapping[str, str] | None = None,
) -> list[Tensor]:
    """In `shapes`, None stands for a new open size."""
    captured = dict.fromkeys(x for draft in drafts for x in draft.foreign_values())
    inputs = {f"x_{n}": x for n, x in enumerate(captured, 1)}
    for draft in drafts:
        draft.inputs |= inputs
    bare = {str(size) for x in drafts[0].inputs.values() for size in x.shape if isinstance(size, Size)}
    mentioned = {name for draft in drafts for name in draft.mentioned_names()}
    passed = sorted(mentioned & (g.draft.size_names | {SEED}) - bare)
    for draft in drafts:
        draft.attrs = passed
        draft.requires[:0] = [f"{name} >= 0" for name in passed if name != SEED]
    if len(passed) > MAX_ATTRS or len(drafts[0].inputs) + len(shapes) > MAX_CONTROL_PORTS:
        raise Unsupported(f"a subgraph can use at most {MAX_CONTROL_PORTS} values and {MAX_ATTRS} sizes")

    wiring = {port: g.stored(x) for port, x in {**carried, **inputs, "if": condition}.items() if x}
    control = Control(tuple(drafts), carry or {}, {})
    attrs = {name: Size.named(name) for name in passed}
    node = Node("loop" if carry else "if", wiring, attrs, g.origin, None, len(shapes), control=control)
    g.draft.nodes.append(node)
    sources = frozenset[str]().union(*(x.sources for x in node.operands))
    own, steps = Tensor(DType.INT64, (), node=node, sources=sources), None
    results = []
    for port, y in drafts[0].outputs:
        shape = list(shapes[port])
        if carry and port not in carry.values() and shape[0] is None:
            shape[0] = steps = steps or g.draft.open_size(own, "Steps")
        control.shapes[port] = tuple(g.draft.open_size(own, "Length") if n is None else n for n in shape)
        results.append(Tensor(y.dtype, control.shapes[port], node=node, port=port, sources=sources))
    return results
