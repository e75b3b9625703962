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
from opkiln.cluster.workers import Worker, Workers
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
class Family:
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


def families_of(variant: Variant) -> dict[int, Family]:
    """By the number of each step that has shards."""
    origins, families = origins_of(variant), dict[int, Family]()
    for number, step in enumerate(variant.steps):
        if isinstance(step, Stage | Split):
            continue
        ports = {**step.wiring.outputs, **step.wiring.inputs}
        own = frozenset(origins[ports[port]] for port in step.sharding.tables if port in ports)
        related = [n for n, f in families.items() if f.origins & own and f.parts == step.sharding.parts]
        joined = Family(own.union(*(families[n].origins for n in related)), step.sharding.parts)
        families |= dict.fromkeys((*related, number), joined)
    return families


def family_for_keeping(name: str, variant: Variant) -> Family | None:
    """None unless every node that takes the input is sharded on it, and all in the same way."""
    origins, families, found = origins_of(variant), families_of(variant), set()
    for number, step in enumerate(variant.steps):
        for port, value in step.wiring.inputs.items():
            if origins[value] != name:
                continue
            if isinstance(step, Stage | Split) or port not in step.sharding.tables:
                return None
            found.add(families[number])
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Demand:
    """What of a family stays on the workers: the `stored` tables, with their bytes, and the `kept` ones."""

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
class Homes:
    """The worker of each shard. A shard moves only if its worker has gone, or another stands idle."""

    crew: Workers
    owner: str
    kept: weakref.WeakSet[KeptTable] = field(default_factory=weakref.WeakSet)
    _homes: dict[Family, list[Worker]] = field(default_factory=dict)
    _stored: dict[Family, set[str]] = field(default_factory=dict)
    _told: dict[str, list[tuple[str, int, int]]] = field(default_factory=dict)
    _most_workers: int = 0

    def settle(
        self, demands: Mapping[Family, Demand], hosts: Iterable[str] = ()
    ) -> tuple[list[Worker], dict[Family, list[Worker]]]:
        """The workers, and those of each family's parts. Waits for a lost worker that is still needed."""

        def is_enough(workers: Sequence[Worker]) -> bool:
            has_hosts = all(host_among(host, workers) for host in hosts)
            is_complete = len(workers) >= self._most_workers
            return has_hosts and (is_complete or not self._overfull(self._plan(demands, workers), demands))

        if any(not self._is_placed(family, demand) for family, demand in demands.items()):
            self._drop_strays(self.crew.muster())
            self.crew.forget()  # other callers may have filled the workers since they reported
        workers = self.crew.muster(is_enough)
        self._most_workers = max(self._most_workers, len(workers))
        homes = self._plan(demands, workers)
        if overfull := self._overfull(homes, demands):
            worker, held, room = overfull
            self.crew.forget()  # by the next call, it may have freed some memory
            raise MemoryError(
                f"{self.crew.label}: the shards for the worker {worker} take {held / 2**20:.0f} MiB, "
                f"and it has room for {max(room, 0) / 2**20:.0f} MiB; "
                "add workers or parts, raise its memory limit, or close other graphs that have shards there"
            )
        self._homes |= homes
        for family, demand in demands.items():
            self._stored.setdefault(family, set()).update(demand.stored)
        self._drop_strays(workers)
        return workers, homes

    def _is_placed(self, family: Family, demand: Demand) -> bool:
        is_loaded = demand.stored.keys() <= self._stored.get(family, set())
        return is_loaded and all(table.holders for table in demand.kept)

    def _plan(
        self, demands: Mapping[Family, Demand], workers: Sequence[Worker]
    ) -> dict[Family, list[Worker]]:
        load = Counter(w for family, homes in self._homes.items() if family not in demands for w in homes)
        plan = {}
        for family, demand in demands.items():
            before = self._homes.get(family, [])
            fixed = next((table for table in demand.kept if table.parts), None)
            parts = max(min(family.parts or max(len(before), len(workers)), demand.rows), 1)
            parts = fixed.parts if fixed and fixed.parts else parts
            stays = fixed.holders if fixed else dict(enumerate(before)) if len(before) == parts else {}
            most = parts if fixed else math.ceil(parts / len(workers))
            plan[family] = _assign(parts, stays, most, workers, load)
        return plan

    def _overfull(
        self, homes: Mapping[Family, Sequence[Worker]], demands: Mapping[Family, Demand]
    ) -> tuple[Worker, int, float] | None:
        """A worker, the bytes that it would hold, and the fewer that it has room for."""
        held: Counter[Worker] = Counter()
        for family, workers in homes.items():
            for worker in workers:
                held[worker] += demands[family].bytes // len(workers)
        tables = {table for demand in demands.values() for table in demand.tables}
        for worker, size in held.items():
            if size and size > (room := worker.room_for(tables)):
                return worker, size, room
        return None

    def _drop_strays(self, workers: Sequence[Worker]) -> None:
        """Frees the shards that have moved, and those of kept tables that the caller has let go of."""
        wanted: dict[str, list[tuple[str, int, int]]] = {}
        for family, homes in self._homes.items():
            stored = self._stored[family]
            for part, worker in enumerate(homes):
                wanted.setdefault(worker.address, []).extend((name, part, len(homes)) for name in stored)
        for table in self.kept:
            for part, worker in table.holders.items():
                wanted.setdefault(worker.address, []).append((table.identity, part, table.parts or 0))
        if any(set(keys) - set(wanted.get(address, ())) for address, keys in self._told.items()):
            self.crew.tell(with_worker("retain", self.owner, wanted), to=workers)
        self._told = wanted

    def note(self, table: KeptTable, part: int, worker: Worker) -> None:
        table.holders[part] = worker
        self._told.setdefault(worker.address, []).append((table.identity, part, table.parts or 0))


def host_among(host: str, workers: Iterable[Worker]) -> Worker | None:
    return next((worker for worker in workers if host in (worker.name, worker.address)), None)


def _assign(
    parts: int, stays: Mapping[int, Worker], most: int, workers: Sequence[Worker], load: Counter[Any]
) -> list[Worker]:
    """Up to `most` parts stay on a worker, and the others go to the least busy. It adds them to `load`."""
    present = {worker: worker for worker in workers}
    homes: dict[int, Worker] = {}
    own: Counter[Worker] = Counter()
    for part, worker in stays.items():
        if worker in present and own[worker] < most:
            homes[part] = present[worker]
            own[worker] += 1
    for part in range(parts):
        if part not in homes:
            homes[part] = min(workers, key=lambda worker: (own[worker], load[worker]))
            own[homes[part]] += 1
    load.update(own)
    return [homes[part] for part in range(parts)]
