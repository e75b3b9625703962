"""Which worker has which shard, and tables that stay on the workers between calls."""

import math
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opkiln.cluster.upload import with_worker
from opkiln.cluster.worker import Array
from opkiln.cluster.workers import Cluster, Worker
from opkiln.graph.pieces.manifest import Pool, Split, Stage, Variant


class KeptTable:
    """A table whose shards stay on the workers. Pass it in place of the array; see `Remote.keep`."""

    def __init__(self, name: str, array: Array, owner: str, fetch: Callable[["KeptTable"], Array]) -> None:
        self.name, self.shape, self.dtype = name, array.shape, array.dtype
        self.owner, self.identity = owner, uuid.uuid4().hex
        self.source: Array | None = array  # until an update outdates it
        self.holders: dict[int, Worker] = {}
        self.parts: int | None = None
        self._fetch = fetch

    def gather(self) -> Array:
        """The table as it now is."""
        return self._fetch(self)

    def operand(self, part: int) -> dict[str, Any]:
        return {"shard": [self.identity, part, self.parts], "owner": self.owner, "source": None}

    def __repr__(self) -> str:
        return f"<KeptTable '{self.name}': {self.dtype}{list(self.shape)} in {self.parts} shards>"


@dataclass(frozen=True)
class TableGroup:
    """Tables whose shards must lie together, since a node takes them together.

    `origins` are inputs and constants, before any update. `parts` is what the node asks for.
    """

    origins: frozenset[str]
    parts: int | None


def origins_of(variant: Variant) -> dict[str, str]:
    """For each value, the first one in its memory."""
    origins = {name: name for name in variant.values}
    for step in variant.steps:
        wiring = step.wiring
        routine = step.combine if isinstance(step, Pool) else step.routine
        origins |= {wiring.outputs[new]: origins[wiring.inputs[old]] for new, old in routine.updates.items()}
    return origins


def groups_of(variant: Variant) -> dict[int, TableGroup]:
    """By the number of each step that has shards."""
    origins, groups = origins_of(variant), dict[int, TableGroup]()
    for number, step in enumerate(variant.steps):
        if isinstance(step, Stage | Split):
            continue
        ports = {**step.wiring.outputs, **step.wiring.inputs}
        own = frozenset(origins[ports[port]] for port in step.sharding.tables if port in ports)
        related = [n for n, f in groups.items() if f.origins & own and f.parts == step.sharding.parts]
        joined = TableGroup(own.union(*(groups[n].origins for n in related)), step.sharding.parts)
        groups |= dict.fromkeys((*related, number), joined)
    return groups


def group_for_keeping(name: str, variant: Variant) -> TableGroup | None:
    """None unless every node that takes the input is sharded on it, and all in the same way."""
    origins, groups, found = origins_of(variant), groups_of(variant), set()
    for number, step in enumerate(variant.steps):
        for port, value in step.wiring.inputs.items():
            if origins[value] != name:
                continue
            if isinstance(step, Stage | Split) or port not in step.sharding.tables:
                return None
            found.add(groups[number])
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Footprint:
    """What of a group stays on the workers: the `stored` tables, with their bytes, and the `kept` ones."""

    rows: int
    stored: Mapping[str, int]
    kept: Sequence[KeptTable] = ()

    @property
    def tables(self) -> set[str]:
        return {*self.stored, *(table.identity for table in self.kept)}

    @property
    def bytes(self) -> int:
        return sum(self.stored.values()) + sum(math.prod(t.shape) * t.dtype.itemsize for t in self.kept)


@dataclass
class Placement:
    """The worker of each shard. A shard moves only if its worker has gone, or another stands idle."""

    cluster: Cluster
    owner: str
    kept: weakref.WeakSet[KeptTable] = field(default_factory=weakref.WeakSet)
    _assigned: dict[TableGroup, list[Worker]] = field(default_factory=dict)
    _stored: dict[TableGroup, set[str]] = field(default_factory=dict)
    _retained: dict[str, list[tuple[str, int, int]]] = field(default_factory=dict)
    _most_workers: int = 0

    def place(
        self, footprints: Mapping[TableGroup, Footprint], hosts: Iterable[str] = ()
    ) -> tuple[list[Worker], dict[TableGroup, list[Worker]]]:
        """The workers, and those of each group's parts. Waits for a lost worker that is still needed."""

        def is_enough(workers: Sequence[Worker]) -> bool:
            has_hosts = all(host_among(host, workers) for host in hosts)
            is_complete = len(workers) >= self._most_workers
            return has_hosts and (
                is_complete or not self._over_limit(self._plan(footprints, workers), footprints)
            )

        if any(not self._is_placed(group, footprint) for group, footprint in footprints.items()):
            self._drop_stale_shards(self.cluster.wait_for_workers())
            self.cluster.forget()  # other callers may have filled the workers since they reported
        workers = self.cluster.wait_for_workers(is_enough)
        self._most_workers = max(self._most_workers, len(workers))
        assigned = self._plan(footprints, workers)
        if over_limit := self._over_limit(assigned, footprints):
            worker, held, room = over_limit
            self.cluster.forget()  # by the next call, it may have freed some memory
            raise MemoryError(
                f"{self.cluster.label}: the shards for the worker {worker} take {held / 2**20:.0f} MiB, "
                f"and it has room for {max(room, 0) / 2**20:.0f} MiB; "
                "add workers or parts, raise its memory limit, or close other graphs that have shards there"
            )
        self._assigned |= assigned
        for group, footprint in footprints.items():
            self._stored.setdefault(group, set()).update(footprint.stored)
        self._drop_stale_shards(workers)
        return workers, assigned

    def _is_placed(self, group: TableGroup, footprint: Footprint) -> bool:
        is_loaded = footprint.stored.keys() <= self._stored.get(group, set())
        return is_loaded and all(table.holders for table in footprint.kept)

    def _plan(
        self, footprints: Mapping[TableGroup, Footprint], workers: Sequence[Worker]
    ) -> dict[TableGroup, list[Worker]]:
        load = Counter(
            w for group, assigned in self._assigned.items() if group not in footprints for w in assigned
        )
        plan = {}
        for group, footprint in footprints.items():
            before = self._assigned.get(group, [])
            fixed = next((table for table in footprint.kept if table.parts), None)
            parts = max(min(group.parts or max(len(before), len(workers)), footprint.rows), 1)
            parts = fixed.parts if fixed and fixed.parts else parts
            stays = fixed.holders if fixed else dict(enumerate(before)) if len(before) == parts else {}
            most = parts if fixed else math.ceil(parts / len(workers))
            plan[group] = _assign(parts, stays, most, workers, load)
        return plan

    def _over_limit(
        self, assigned: Mapping[TableGroup, Sequence[Worker]], footprints: Mapping[TableGroup, Footprint]
    ) -> tuple[Worker, int, float] | None:
        """A worker, the bytes that it would hold, and the fewer that it has room for."""
        held: Counter[Worker] = Counter()
        for group, workers in assigned.items():
            for worker in workers:
                held[worker] += footprints[group].bytes // len(workers)
        tables = {table for footprint in footprints.values() for table in footprint.tables}
        for worker, size in held.items():
            if size and size > (room := worker.room_for(tables)):
                return worker, size, room
        return None

    def _drop_stale_shards(self, workers: Sequence[Worker]) -> None:
        """Frees the shards that have moved, and those of kept tables that the caller has let go of."""
        wanted: dict[str, list[tuple[str, int, int]]] = {}
        for group, assigned in self._assigned.items():
            stored = self._stored[group]
            for part, worker in enumerate(assigned):
                wanted.setdefault(worker.address, []).extend((name, part, len(assigned)) for name in stored)
        for table in self.kept:
            for part, worker in table.holders.items():
                wanted.setdefault(worker.address, []).append((table.identity, part, table.parts or 0))
        if any(set(keys) - set(wanted.get(address, ())) for address, keys in self._retained.items()):
            self.cluster.run_on(with_worker("retain", self.owner, wanted), to=workers)
        self._retained = wanted

    def note(self, table: KeptTable, part: int, worker: Worker) -> None:
        table.holders[part] = worker
        self._retained.setdefault(worker.address, []).append((table.identity, part, table.parts or 0))


def host_among(host: str, workers: Iterable[Worker]) -> Worker | None:
    return next((worker for worker in workers if host in (worker.name, worker.address)), None)


def _assign(
    parts: int, stays: Mapping[int, Worker], most: int, workers: Sequence[Worker], load: Counter[Any]
) -> list[Worker]:
    """Up to `most` parts stay on a worker, and the others go to the least busy. It adds them to `load`."""
    present = {worker: worker for worker in workers}
    assigned: dict[int, Worker] = {}
    own: Counter[Worker] = Counter()
    for part, worker in stays.items():
        if worker in present and own[worker] < most:
            assigned[part] = present[worker]
            own[worker] += 1
    for part in range(parts):
        if part not in assigned:
            assigned[part] = min(workers, key=lambda worker: (own[worker], load[worker]))
            own[assigned[part]] += 1
    load.update(own)
    return [assigned[part] for part in range(parts)]
