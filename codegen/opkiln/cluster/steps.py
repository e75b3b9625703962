"""Each kind of step as tasks: the same divisions that `graph/parts.h` makes among threads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy

from opkiln.cluster.arguments import Shape, Sizes
from opkiln.cluster.attempt import Attempt, Chunked
from opkiln.cluster.placement import host_among
from opkiln.cluster.worker import Array
from opkiln.cluster.workers import Worker
from opkiln.graph.pieces.manifest import Routine, Split, Stage, Variant, Wiring
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.reference import Scalar, scalar


@dataclass(frozen=True)
class StepCall:
    """One step in one attempt: its inputs, the shapes of all its ports, and its sizes and attrs."""

    attempt: Attempt
    inputs: Mapping[str, Any]
    shapes: Mapping[str, Shape]
    scalars: Mapping[str, Scalar]
    batch: Shape
    device: str

    @staticmethod
    def of(
        wiring: Wiring,
        attempt: Attempt,
        values: Mapping[str, Any],
        variant: Variant,
        sizes: Sizes,
        device: str,
    ) -> "StepCall":
        ports = {**wiring.inputs, **wiring.outputs}
        return StepCall(
            attempt,
            {port: values[value] for port, value in wiring.inputs.items()},
            {port: sizes.shape(variant.values[value].shape) for port, value in ports.items()},
            {name: scalar(formula, sizes.scalars) for name, formula in wiring.scalars.items()},
            sizes.shape(wiring.batch),
            wiring.device or device,
        )

    def run(
        self,
        routine: Routine,
        inputs: Mapping[str, Any],
        sizes: Mapping[str, int],
        on: Worker | None = None,
        batch: Shape | None = None,
        **extras: Any,
    ) -> dict[str, Any]:
        """`inputs` and `sizes` take the place of the step's own."""
        scalars = {**self.scalars, **sizes}
        keywords = {"device": self.device, **{word: scalars[name] for word, name in routine.keywords.items()}}
        batch = self.batch if batch is None else batch
        return self.attempt.run(routine, {**self.inputs, **inputs}, keywords, batch, on, **extras)


def host_worker(host: str, attempt: Attempt) -> Worker:
    worker = host_among(host, attempt.workers)
    if worker is None:
        raise RuntimeError(
            f"{attempt.cluster.label}: the worker '{host}', which a node names as its host, has left"
        )
    return worker


def run_stage(stage: Stage, call: StepCall) -> dict[str, Any]:
    attempt = call.attempt
    worker = host_worker(stage.host, attempt) if stage.host else None
    if stage.has_effects:
        # Control edges order effects, and no value shows Dask those. Nor may it move them to another worker.
        attempt.finish()
        attempt.has_had_effects = True
        worker = worker or attempt.next_worker()
    attempt.begin_step()
    outputs = call.run(stage.routine, {}, {}, worker)
    if stage.has_effects:
        attempt.finish()
    return outputs


def run_split(split: Split, call: StepCall) -> dict[str, Any]:
    attempt = call.attempt
    is_batch = split.rows.size == BATCH_SIZE
    if is_batch and not call.batch:
        attempt.begin_step()
        return call.run(split.routine, {}, _positions(split, call, 0, 1))

    if split.keys:
        rows, keys = (int(call.scalars[cut.size.name]) for cut in (split.rows, split.keys))
    else:
        output = split.routine.outputs[0]
        rows, keys = call.shapes[output][split.rows.axes[output] or 0], 0
    parts = max(min(split.parts or len(attempt.workers), rows), 1)
    if split.length:
        (lengths,) = attempt.fetch([call.inputs[split.length]])
        row_offsets, key_offsets = segment_offsets(lengths, keys, parts)
    else:
        row_offsets = [part * (rows // parts) + min(part, rows % parts) for part in range(parts + 1)]
        key_offsets = [0] * len(row_offsets)

    # A piece counts positions from its own start, so an error's wording comes from a run of the whole.
    attempt.begin_step(explain=lambda: _run_piece(split, call, (0, rows), (0, keys)))
    spans = zip(pairwise(row_offsets), pairwise(key_offsets), strict=True)
    pieces = [_run_piece(split, call, *span) for span in spans]
    outputs = {}
    for port in split.routine.outputs:
        cut = split.rows if port in split.rows.axes or not split.keys else split.keys
        axis = (cut.axes[port] or 0) % len(call.shapes[port])
        offsets = row_offsets if cut is split.rows else key_offsets
        outputs[port] = Chunked([piece[port] for piece in pieces], axis, offsets)
    return outputs


def _run_piece(split: Split, call: StepCall, rows: tuple[int, int], keys: tuple[int, int]) -> dict[str, Any]:
    inputs = {}
    for cut, (begin, end) in ((split.rows, rows), (split.keys, keys)):
        for port, axis in cut.axes.items() if cut else ():
            if port in call.inputs and (axis is not None or _has_first_axis(port, split, call)):
                place = (axis or 0) % len(call.shapes[port])
                inputs[port] = call.attempt.slice_of(call.inputs[port], place, begin, end)
    sizes = _positions(split, call, *rows)
    if split.keys:
        sizes[split.keys.size.name] = keys[1] - keys[0]
    batch = (rows[1] - rows[0], *call.batch[1:]) if split.rows.size == BATCH_SIZE else call.batch
    return call.run(split.routine, inputs, sizes, call.attempt.next_worker(), batch)


def _has_first_axis(port: str, split: Split, call: StepCall) -> bool:
    """Whether the input varies along the first axis of `...`, and is not broadcast along it."""
    shape = call.shapes[port]
    return len(shape) - split.ranks[port] == len(call.batch) and shape[0] != 1


def _positions(split: Split, call: StepCall, begin: int, end: int) -> dict[str, int]:
    per_row = math.prod(call.batch[1:]) if split.rows.size == BATCH_SIZE else 1
    sizes = {split.rows.size: (end - begin) * per_row, split.origin: begin * per_row}
    sizes[split.whole] = math.prod(call.batch)
    return {size.name: value for size, value in sizes.items() if size}


def segment_offsets(lengths: Array, keys: int, parts: int) -> tuple[Sequence[int], Sequence[int]]:
    """The segment and the key at which each piece starts. Lengths that do not add up are left to the op."""
    lengths = lengths.astype(numpy.int64)
    before = numpy.concatenate([[0], numpy.cumsum(lengths)])
    if not len(lengths) or before[-1] != keys or lengths.min() < 0 or lengths.max() > keys:
        return [0, len(lengths)], [0, keys]
    starts = numpy.searchsorted(before, numpy.arange(parts) * (keys / parts))
    segments = numpy.unique([*starts, len(lengths)])
    return segments.tolist(), before[segments].tolist()
