"""Control flow: branches are picked, and loops run in lockstep or unrolled, or else left to the run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Subgraph, Tensor, TensorSequence, constant
from opkiln.onnx.errors import NotKnown, Unsupported
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.indexing import gather
from opkiln.onnx.operators.lockstep import Appended, PerStep, all_steps, per_step
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.sequences import Stack, stacked
from opkiln.onnx.operators.shapes import arange
from opkiln.onnx.operators.subgraphs import branch_at_run_time, loop_at_run_time
from opkiln.onnx.sizes import Dim, Size, maximum, minimum
from opkiln.spec.dtypes import DType

MOST_ITERATIONS = 64


@maps("If")
def branch(g: Builder, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    if condition.data is None or condition.is_symbolic:
        return branch_at_run_time(g, condition, [then_branch, else_branch])
    return (then_branch if condition.data.item() else else_branch)([])


def _check_iterations(count: int) -> None:
    if not 1 <= count <= MOST_ITERATIONS:
        raise Unsupported(f"a loop that is unrolled must run 1 to {MOST_ITERATIONS} times")


@maps("Scan", since=9)
def scan(
    g: Builder,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> list[Tensor]:
    state, sequences = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    zeros = [0] * num_scan_inputs
    axes = [axis_of(axis, x.rank) for x, axis in zip(sequences, scan_input_axes or zeros, strict=True)]
    count = reduce(g.same, (x.shape[axis] for x, axis in zip(sequences, axes, strict=True)))
    layouts = list(zip(sequences, axes, scan_input_directions or zeros, strict=True))

    def step(inner: Builder, number: Tensor, carried: Sequence[Tensor]) -> list[Tensor | None]:
        from_end = apply("Sub", inner, constant(count - 1, DType.INT64), number)
        slices = [gather(inner, x, from_end if back else number, axis=axis) for x, axis, back in layouts]
        return [None, *body([*carried, *slices], into=inner.draft)]

    if isinstance(count, Size) or not 1 <= count <= MOST_ITERATIONS:
        results = loop_at_run_time(g, constant(count, DType.INT64), None, state, step)
        state, columns = results[: len(state)], results[len(state) :]
        zeros = [0] * len(columns)
        placed = zip(columns, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
        return state + [_steps_moved(g, column, axis, bool(back)) for column, axis, back in placed]

    steps: list[list[Tensor]] = []
    for number in range(count):
        results = list(filter(None, step(g, constant(number, DType.INT64), state)))
        state, steps = results[: len(state)], [*steps, results[len(state) :]]
    rows = list(zip(*steps, strict=True))
    zeros = [0] * len(rows)
    listed = zip(rows, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    return state + [stacked(g, row[:: -1 if back else 1], axis) for row, axis, back in listed]


def _steps_moved(g: Builder, x: Tensor, axis: int, is_backward: bool) -> Tensor:
    axis = axis_of(axis, x.rank)
    x = g.slice(x, 0, x.shape[0] - 1, x.shape[0], -1) if is_backward else x
    return g.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, x.rank)])


@maps("Loop")
def loop(
    g: Builder, trips: Tensor | None, condition: Tensor | None, *initial: Tensor, body: Subgraph
) -> list[Tensor]:
    for convert in (_in_lockstep, _unrolled):
        with suppress(Unsupported), g.draft.tentatively():
            return convert(g, trips, condition, initial, body)
    deciding = frozenset[str]().union(*(x.sources for x in (trips, condition) if x))

    def step(inner: Builder, number: Tensor, carried: Sequence[Tensor]) -> list[Tensor]:
        return body([number, constant(True, DType.BOOL), *carried], into=inner.draft, unless=deciding)

    try:
        return loop_at_run_time(g, trips, condition, initial, step)
    except Unsupported as error:
        raise NotKnown(str(error), deciding) from None  # with those values, it may be unrolled


def _unrolled(
    g: Builder, trips: Tensor | None, condition: Tensor | None, initial: Sequence[Tensor], body: Subgraph
) -> list[Tensor]:
    limit = g.numbers(trips, "the trip count")[0] if trips else None
    if limit is not None and not condition:
        _check_iterations(limit)
    state, steps = list(initial), list[list[Tensor]]()
    continues = condition or constant(True, DType.BOOL)
    while (limit is None or len(steps) < limit) and (
        not condition or g.numbers(continues, "the condition")[0]
    ):
        _check_iterations(len(steps) + 1)
        continues, *results = body([constant(len(steps), DType.INT64), continues, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    _check_iterations(len(steps))
    return state + [stacked(g, column, 0) for column in zip(*steps, strict=True)]


def _in_lockstep(
    g: Builder, trips: Tensor | None, condition: Tensor | None, initial: Sequence[Tensor], body: Subgraph
) -> list[Tensor]:
    """A loop that carries only counters, and sequences that it appends to."""

    def converted(g: Builder, steps: Dim) -> list[Tensor]:
        carried = [_carried(g, slot, x, steps) for slot, x in enumerate(initial)]
        number = _counter(g, 0, steps)
        return body([number, constant(True, DType.BOOL), *carried], speculative=True, into=g.draft)

    # A first pass only finds out when the loop ends.
    trial = replace(g, draft=g.draft.inner())
    continues, *_ = converted(trial, Size.named("Steps"))
    if trial.draft.random_streams > g.draft.random_streams:
        raise Unsupported("each step draws its own random numbers")
    steps = _step_count(g, trips, condition, continues)
    earlier = len(g.draft.nodes)
    _, *results = converted(g, steps)
    finals = [_final(g, slot, x, results[slot], steps) for slot, x in enumerate(initial)]
    outputs = finals + [all_steps(g, x, steps) for x in results[len(initial) :]]
    has_segments = any(node.op.startswith("segment_") for node in g.draft.nodes[earlier:])
    if isinstance(steps, int) and 1 <= steps <= MOST_ITERATIONS and not has_segments:
        raise Unsupported("unrolled, its steps are plain views and take only their own branches")
    return outputs


def _step_count(g: Builder, trips: Tensor | None, condition: Tensor | None, continues: Tensor) -> Dim:
    limits = [maximum(g.sizes(trips, "the trip count")[0], 0)] if trips else []
    if condition:
        (starts,) = g.sizes(condition, "the condition")
        if isinstance(continues, PerStep) and continues.until is not None:
            count = maximum(continues.until + 1, 0)
            limits.append(count if starts == minimum(count, 1) else starts * maximum(count, 1))
        elif not g.numbers(continues, "the condition")[0] or starts != 1:
            raise Unsupported("the loop ends early")
    if not limits:
        raise Unsupported("the loop never ends")
    return minimum(limits[0], limits[-1])


def _carried(g: Builder, slot: int, x: Tensor, steps: Dim) -> Tensor:
    if type(x) is TensorSequence and not x.items:
        return Appended(x.dtype, (), slot=slot)
    if x.dtype is not DType.INT64 or x.rank:
        raise Unsupported("a step depends on the one before")
    return _counter(g, g.numbers(x, "a counter's start")[0], steps)


def _counter(g: Builder, first: int, steps: Dim) -> Tensor:
    return per_step(arange(g, *(constant(each, DType.INT64) for each in (first, first + steps, 1))), first)


def _final(g: Builder, slot: int, first: Tensor, last: Tensor, steps: Dim) -> Tensor:
    """A carried value after the loop, from its start and from what a step makes of it."""
    if isinstance(last, Appended) and last.slot == slot and len(last.items) == 1:
        return Stack(last.dtype, (), whole=all_steps(g, last.items[0], steps))
    (start,) = g.numbers(first, "a counter's start")
    if not isinstance(last, PerStep) or last.offset != start + 1 or last.rank:
        raise Unsupported("a step depends on the one before")
    return constant(start + steps, first.dtype)
