"""One try at a call: the graph's values as Dask futures, and the tasks that make them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
from distributed import Future

from opkiln.cluster import worker as remote
from opkiln.cluster.worker import Array, Operand
from opkiln.cluster.workers import Cluster, Worker
from opkiln.graph.pieces.manifest import Routine

_INLINE_BYTES = 1 << 20  # a larger array is not part of its task, which the scheduler would hold on to


@dataclass(frozen=True)
class Stored:
    """A constant, in a file of the package."""

    path: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def identity(self) -> str:
        return f"{self.path} {self.dtype} {self.shape}"


@dataclass(frozen=True)
class Chunked:
    """A value that was made in pieces. Piece `n` is from `offsets[n]` to `offsets[n + 1]` along `axis`."""

    pieces: Sequence[Operand]
    axis: int
    offsets: Sequence[int]


@dataclass(frozen=True)
class Interleaved:
    """A table that was made shard by shard."""

    shards: Sequence[Operand]


@dataclass
class _Batch:
    """The tasks of one step. `explain` runs it again, in a way that words an error as the caller expects."""

    futures: list[Future[Any]] = field(default_factory=list)
    explain: Callable[[], object] | None = None


class Attempt:
    """A value is an array, a future, one of the classes above, or a kept table."""

    def __init__(self, cluster: Cluster, workers: Sequence[Worker], folder: Path, number: int) -> None:
        self.cluster, self.workers, self.number = cluster, workers, number
        self.has_updated = self.has_had_effects = False
        self._folder = folder
        self._batches: list[_Batch] = []
        self._sent: dict[int, tuple[Array, Future[Any]]] = {}
        self._turn = number

    def begin_step(self, explain: Callable[[], object] | None = None) -> None:
        self._batches.append(_Batch(explain=explain))

    def next_worker(self) -> Worker:
        self._turn += 1
        return self.workers[self._turn % len(self.workers)]

    def submit(self, function: str, *arguments: Any, on: Worker | None = None) -> Future[Any]:
        future = self.cluster.submit(function, *arguments, among=[on] if on else self.workers)
        self._batches[-1].futures.append(future)
        return future

    def run(
        self,
        routine: Routine,
        values: Mapping[str, Any],
        keywords: Mapping[str, Any],
        batch: Sequence[int] = (),
        on: Worker | None = None,
        **extras: Any,
    ) -> dict[str, Future[Any]]:
        """The routine's outputs. `values` may lack optional inputs, and `extras` are for `worker.run`."""
        job = {
            "package": self.cluster.package,
            "op": routine.name,
            "label": routine.label,
            "outputs": list(routine.outputs),
            "updates": dict(routine.updates),
            "batch_input": routine.batch_input,
            "batch": list(batch),
            "keywords": dict(keywords),
            **extras,
        }
        operands = {port: self.operand(values.get(port), on) for port in routine.inputs}
        results = self.submit("run", job, operands, on=on)
        if len(routine.outputs) == 1:
            return {routine.outputs[0]: results}
        return {port: self.submit("pick", results, n, on=on) for n, port in enumerate(routine.outputs)}

    def operand(self, value: Any, on: Worker | None = None) -> Operand:
        """As a task takes it. A large array is sent once; other workers get it from the first."""
        match value:
            case Stored(path, dtype, shape):
                return {"stored": path, "package": self.cluster.package, "dtype": dtype, "shape": list(shape)}
            case Chunked(pieces, axis):
                return {"joined": list(pieces), "axis": axis}
            case Interleaved(shards):
                return {"interleaved": list(shards)}
            case numpy.ndarray() if value.nbytes > _INLINE_BYTES:
                if id(value) not in self._sent:
                    self._sent[id(value)] = value, self.cluster.scatter(value, [on] if on else self.workers)
                return self._sent[id(value)][1]
        return value

    def part_of(self, value: Any, describe: Callable[[Operand], dict[str, Any]]) -> Any:
        """Takes the part where the value already is, so that no more than the part travels."""
        if isinstance(value, numpy.ndarray):
            return remote.resolve(describe(value))
        if isinstance(value, Stored):
            return describe(self.operand(value))
        return self.submit("copy", describe(self.operand(value)))

    def slice_of(self, value: Any, axis: int, begin: int, end: int | None, step: int = 1) -> Any:
        if isinstance(value, Chunked) and value.axis == axis and step == 1:
            for piece, *bounds in zip(value.pieces, value.offsets, value.offsets[1:], strict=False):
                if bounds == [begin, end]:
                    return piece
        bounds_of = {"axis": axis, "begin": begin, "end": end, "step": step}
        return self.part_of(value, lambda whole: {"slice": whole, **bounds_of})

    def finish(self) -> None:
        """Waits for every step so far. The error that it raises is that of the earliest."""
        for batch in list(self._batches):
            try:
                for future in batch.futures:
                    self.cluster.wait(future, self.workers)
            except (ValueError, IndexError):
                if batch.explain:
                    self.begin_step()
                    batch.explain()
                    for future in self._batches[-1].futures:
                        self.cluster.wait(future, self.workers)
                raise

    def fetch(self, values: Sequence[Any]) -> list[Any]:
        """The values, on this machine."""
        is_remote = [isinstance(value, Future | Chunked | Interleaved) for value in values]
        arrived: list[Operand] = []
        if any(is_remote):
            self.finish()
            wanted = [
                self.operand(value) for value, on_workers in zip(values, is_remote, strict=True) if on_workers
            ]
            arrived = self.cluster.gather(wanted, self.workers)
        return [
            remote.resolve(arrived.pop(0)) if on_workers else self._local(value)
            for value, on_workers in zip(values, is_remote, strict=True)
        ]

    def _local(self, value: Any) -> Any:
        if isinstance(value, Stored):
            return remote.read_stored(str(self._folder / value.path), value.dtype, value.shape)
        return value

    def close(self) -> None:
        """Lets the workers drop all that this attempt made, and skip what they have not begun."""
        futures: list[Any] = [future for batch in self._batches for future in batch.futures]
        futures += (future for _, future in self._sent.values())
        for future in futures:
            future.release()
