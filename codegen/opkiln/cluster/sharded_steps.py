"""The steps that have shards: keys go to the workers that hold their rows, and partial results come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy

from opkiln.cluster.attempt import Chunked, Interleaved, Stored
from opkiln.cluster.placement import KeptTable
from opkiln.cluster.steps import StepCall
from opkiln.cluster.worker import Array, Operand, position_dtype
from opkiln.cluster.workers import Worker
from opkiln.graph.pieces.manifest import Fetch, Pool, Sharded, Update
from opkiln.reference import scalar


@dataclass(frozen=True)
class ShardedStep:
    """`assigned` has the worker of each part. `folder` is the package's, as the workers find it."""

    call: StepCall
    assigned: Sequence[Worker]
    owner: str
    folder: str

    def run(self, step: Sharded) -> dict[str, Any]:
        attempt = self.call.attempt
        (keys,) = attempt.fetch([self.call.inputs[step.sharding.key]])
        attempt.begin_step()
        if isinstance(step, Pool):
            return self._pool(step, keys)
        return self._update(step, keys) if isinstance(step, Update) else self._fetch(step, keys)

    def _pool(self, step: Pool, keys: Array) -> dict[str, Any]:
        own, out_of_range = self._positions(step, keys)
        own[0] = numpy.union1d(own[0], out_of_range) if len(out_of_range) else own[0]
        # A shard without keys would only report the reduction's identity. The first also tests `requires`.
        partials = [
            self._on_shard(step, keys, part, at) for part, at in enumerate(own) if len(at) or not part
        ]
        stacked = {
            port: {"stacked": [result[port] for result in partials], "axis": -rank - 1}
            for port, rank in step.partials.items()
        }
        return self.call.run(step.combine, stacked, {step.sizes.parts.name: len(partials)})

    def _update(self, step: Update, keys: Array) -> dict[str, Any]:
        attempt, inputs = self.call.attempt, self.call.inputs
        kept = {
            new: inputs[old]
            for new, old in step.routine.updates.items()
            if isinstance(inputs[old], KeptTable)
        }
        if kept:
            attempt.finish()  # earlier nodes read the old rows, and later ones the new
            attempt.has_updated = True
        own, out_of_range = self._positions(step, keys)
        shards = [
            self._on_shard(step, keys, part, numpy.union1d(at, out_of_range) if len(out_of_range) else at)
            for part, at in enumerate(own)
        ]
        if kept:
            attempt.finish()
        return {
            port: kept.get(port) or Interleaved([shard[port] for shard in shards])
            for port in step.routine.outputs
        }

    def _fetch(self, step: Fetch, keys: Array) -> dict[str, Any]:
        call, parts = self.call, len(self.assigned)
        slots = keys.astype(numpy.int64).ravel()
        is_row = (slots >= 0) & (slots < self._rows(step))
        wanted, inverse = numpy.unique(slots[is_row], return_inverse=True)
        order = numpy.argsort(wanted % parts, kind="stable")
        slots[is_row] = numpy.argsort(order)[inverse]
        offsets = numpy.searchsorted((wanted % parts)[order], numpy.arange(parts + 1))
        rows = numpy.split(wanted[order] // parts, offsets[1:-1])

        def fetched(port: str, part: int) -> Operand:
            worker = self.assigned[part]
            table, at = (call.attempt.operand(v, worker) for v in (self._table(port, part), rows[part]))
            return call.attempt.submit("copy", {"rows": table, "at": at, "axes": 1}, on=worker)

        nonempty = [part for part in range(parts) if len(rows[part])] or [0]
        inputs: dict[str, Any] = {step.slot: slots.reshape(keys.shape)}
        for port in step.sharding.tables:
            if port in call.inputs:
                inputs[port] = Chunked([fetched(port, part) for part in nonempty], 0, ())
        return call.run(step.routine, inputs, {step.fetched.name: len(wanted)})

    def _rows(self, step: Sharded) -> int:
        return int(scalar(step.sharding.rows, self.call.scalars))

    def _positions(self, step: Sharded, keys: Array) -> tuple[list[Array], Array]:
        """Of each part's keys, and of those that name no row."""
        parts, flat = len(self.assigned), keys.astype(numpy.int64, copy=False).ravel()
        owners = numpy.where((flat >= 0) & (flat < self._rows(step)), flat % parts, parts)
        order = numpy.argsort(owners.astype(numpy.min_scalar_type(parts)), kind="stable")
        order = order.astype(position_dtype(len(flat)))
        *own, out_of_range = numpy.split(
            order, numpy.cumsum(numpy.bincount(owners, minlength=parts + 1))[:-1]
        )
        return own, out_of_range

    def _on_shard(self, step: Pool | Update, keys: Array, part: int, at: Array) -> dict[str, Any]:
        call, parts, rows = self.call, len(self.assigned), self._rows(step)
        inputs = {port: self._table(port, part) for port in step.sharding.tables if port in call.inputs}
        inputs |= {step.sharding.key: keys} | (self._entries_for(step, keys, part, at) if parts > 1 else {})
        sizes = step.sizes
        numbers = {
            sizes.rows.name: len(range(part, rows, parts)),
            sizes.part.name: part,
            sizes.parts.name: parts,
        }
        if isinstance(step, Pool):
            identities = {port: identity.value for port, identity in step.identities.items()}
            return call.run(step.routine, inputs, numbers, self.assigned[part], identities=identities)
        journal = {
            "owner": self.owner,
            "attempt": call.attempt.number,
            "update": f"{step.routine.name} {part}",
            "key": step.sharding.key,
            "part": part,
            "parts": parts,
            "rows": rows,
        }
        return call.run(step.routine, inputs, numbers, self.assigned[part], journal=journal)

    def _entries_for(self, step: Pool | Update, keys: Array, part: int, at: Array) -> dict[str, Operand]:
        """A shard is sent its own entries, and fills the gaps between its keys with another shard's."""
        attempt, worker, own = self.call.attempt, self.assigned[part], {}
        for port, beyond in step.sharding.per_key.items():
            is_key = port == step.sharding.key
            value, shape = keys if is_key else self.call.inputs.get(port), self.call.shapes.get(port, ())
            if value is None or isinstance(value, Stored) or shape[: len(shape) - beyond] != keys.shape:
                continue
            index = at if isinstance(value, numpy.ndarray) else attempt.operand(at, worker)
            entries = attempt.part_of(value, partial(_entries, index, keys.ndim))
            own[port] = {
                "sparse": attempt.operand(entries, worker),
                "at": attempt.operand(at, worker),
                "shape": list(keys.shape),
                "fill": int(is_key and part == 0),
            }
        return own

    def _table(self, port: str, part: int) -> Any:
        value, parts = self.call.inputs[port], len(self.assigned)
        if isinstance(value, KeptTable):
            return value.operand(part)
        if isinstance(value, Stored):
            source = {"path": f"{self.folder}/{value.path}", "dtype": value.dtype, "shape": list(value.shape)}
            source["label"] = self.call.attempt.cluster.label
            return {"shard": [value.identity, part, parts], "owner": self.owner, "source": source}
        if isinstance(value, Interleaved) and len(value.shards) == parts:
            return value.shards[part]
        return self.call.attempt.slice_of(value, 0, part, None, step=parts)


def _entries(positions: Operand, axes: int, whole: Operand) -> dict[str, Any]:
    return {"rows": whole, "at": positions, "axes": axes}
