"""Axes and broadcasting, for shapes that may start with the graph's `...`."""

from collections.abc import Mapping
from itertools import islice

from opkiln.frontend.mistakes import counted
from opkiln.graph.reading.draft import Draft, Operand, Shape
from opkiln.ir.expressions import BATCH_SIZE, ONE, Const, Expr
from opkiln.ir.text import spell
from opkiln.ir.traverse import walk
from opkiln.spec.diagnostics import Location


def is_batched(shape: Shape) -> bool:
    return shape[:1] == (BATCH_SIZE,)


def named_axes(shape: Shape) -> int:
    return len(shape) - is_batched(shape)


def how_to_match(left: Expr, right: Expr, draft: Draft) -> str:
    if draft.sizes.may_be_equal(left, right):
        condition = f"{spell(left)} == {spell(right)}"
        return f"declare both with the same size, or add `{condition}` to the graph's `requires`"
    fixed = draft.sizes.fixed.values()
    causes = (each.source.text for each in fixed if {left, right}.intersection(walk(each.condition)))
    return "; note that ".join(["correct one of the two shapes", *islice(causes, 1)])


def fixed_integer(expr: Expr, name: str, location: Location, draft: Draft) -> int:
    value = draft.sizes.fold_written(expr)
    if not isinstance(value, Const):
        message = f"`{name}` must be known at build time, but is `{spell(value)}`"
        draft.reporter.fail(location, message, "write an integer, or use an attr that has `choices`")
    return int(value.value)


def position_of(axis: int, shape: Shape, subject: str, location: Location, draft: Draft) -> int:
    """Where an axis that may count from the end stands in `shape`."""
    rank = named_axes(shape)
    if is_batched(shape) and not -rank <= axis < 0:
        message = f"{subject} starts with `...`, so axis {axis} could be any of its axes"
        fix = "count from the end, as in `-1`, and no further than the axes after `...`"
        draft.reporter.fail(location, message, fix)
    if not -rank <= axis < rank:
        fix = f"use an axis from {-rank} to {rank - 1}" if rank else "give it an axis with `reshape` first"
        draft.reporter.fail(
            location, f"{subject} has {counted(rank, 'axis', 'axes')}, so no axis {axis}", fix
        )
    return axis % len(shape)


def broadcast(parts: Mapping[str, tuple[Operand, Shape]], node: str, draft: Draft) -> Shape:
    """The common shape of the leading axes at each port. Only the constant 1 stretches."""
    axes: list[tuple[Expr, str]] = []  # last first, each with the port that decided it
    for port, (_, shape) in parts.items():
        for place, size in enumerate(reversed(shape)):
            if place == len(axes):
                axes.append((size, port))
            elif axes[place][0] == ONE:
                axes[place] = size, port
            elif size not in (ONE, axes[place][0]):
                _match(parts, axes[place], (size, port), node, draft)
    batch = tuple(size for size, _ in reversed(axes))
    if BATCH_SIZE in batch[1:]:
        _refuse_unknown_rank(parts, (axes[-1][1], axes[-1 - batch.index(BATCH_SIZE)][1]), node, draft)
    return batch


def _match(
    parts: Mapping[str, tuple[Operand, Shape]],
    first: tuple[Expr, str],
    second: tuple[Expr, str],
    node: str,
    draft: Draft,
) -> None:
    (left, left_port), (right, right_port) = first, second
    if BATCH_SIZE in (left, right):
        _refuse_unknown_rank(parts, (left_port, right_port), node, draft)
    one, other = parts[left_port][0], parts[right_port][0]
    reason = f"{left_port} and {right_port} are broadcast together"
    if not draft.sizes.equate(left, right, node, reason, other.text.location):
        message = (
            f"{one.described} at `{node}.{left_port}` and {other.described} at `{node}.{right_port}` "
            f"do not broadcast: {spell(left)} is not {spell(right)}"
        )
        draft.reporter.fail(other.text.location, message, how_to_match(left, right, draft))


def _refuse_unknown_rank(
    parts: Mapping[str, tuple[Operand, Shape]], ports: tuple[str, str], node: str, draft: Draft
) -> None:
    one, other = (parts[port][0] for port in ports)
    message = (
        f"{one.described} at `{node}.{ports[0]}` and {other.described} at `{node}.{ports[1]}` "
        "do not broadcast: `...` would meet axes that it may not have"
    )
    fix = "line the axes up with `reshape`, as in `shape: [..., 1]`, or name them in the graph's inputs"
    draft.reporter.fail(other.text.location, message, fix)
