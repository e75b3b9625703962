"""Control flow: branches are picked, and loops unrolled or run in lockstep."""

from collections.abc import Sequence

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Subgraph, Tensor, TensorSequence, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.lockstep import Appended, PerStep, all_steps, per_step
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.sequences import Stack, stacked
from opkiln.onnx.operators.shapes import arange
from opkiln.onnx.sizes import Dim, Size, maximum, minimum
from opkiln.spec.dtypes import DType

MOST_ITERATIONS = 64


@maps("If")
def branch(g: Builder, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    return (then_branch if g.numbers(condition, "the condition")[0] else else_branch)([])


def _check_iterations(count: int) -> None:
    if not 1 <= count <= MOST_ITERATIONS:
        raise Unsupported(f"a loop is unrolled, so it must run 1 to {MOST_ITERATIONS} times")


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
    count = g.fixed(sequences[0].shape[axes[0]], "the scanned axis")
    _check_iterations(count)
    steps: list[list[Tensor]] = []
    for step in range(count):
        slices = []
        for x, axis, is_backward in zip(sequences, axes, scan_input_directions or zeros, strict=True):
            g.same(x.shape[axis], count)
            one = g.slice(x, axis, count - 1 - step if is_backward else step, 1)
            slices.append(g.reshape(one, x.shape[:axis] + x.shape[axis + 1 :]))
        results = body([*state, *slices])
        state, steps = results[: len(state)], [*steps, results[len(state) :]]
    columns = list(zip(*steps, strict=True))
    zeros = [0] * len(columns)
    layouts = zip(columns, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    return state + [stacked(g, column[:: -1 if back else 1], axis) for column, axis, back in layouts]


@maps("Loop")
def loop(
    g: Builder, trips: Tensor | None, condition: Tensor | None, *initial: Tensor, body: Subgraph
) -> list[Tensor]:
    """In lockstep where that is possible and unrolling is not."""
    required = list(g.draft.requires)
    try:
        return _in_lockstep(g, trips, condition, initial, body)
    except Unsupported:
        g.draft.requires[:] = required
    limit = g.numbers(trips, "the trip count")[0] if trips else None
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

    def converted(steps: Dim) -> list[Tensor]:
        carried = [_carried(g, slot, x, steps) for slot, x in enumerate(initial)]
        number = _counter(g, 0, steps)
        return body([number, constant(True, DType.BOOL), *carried], speculative=True)

    # A first pass only finds out when the loop ends.
    required = list(g.draft.requires)
    streams = g.draft.random_streams
    continues, *_ = converted(Size.named("Steps"))
    if g.draft.random_streams > streams:
        raise Unsupported("each step draws its own random numbers")
    g.draft.requires[:] = required
    steps = _step_count(g, trips, condition, continues)
    earlier = len(g.draft.nodes)
    _, *results = converted(steps)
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
