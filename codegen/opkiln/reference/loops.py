"""Sequential code. Lanes that are independent of each other run through it in lockstep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opkiln.ir.expressions import Var
from opkiln.ir.statements import Assign, Break, For, If, Loop, Step, Store
from opkiln.reference.frames import Frame, Trips
from opkiln.reference.independence import Partition, exposed_reads, partition
from opkiln.reference.machine import Machine
from opkiln.reference.values import Array, Value

Partitions = Mapping[int, Partition | None]  # by the `id` of a `For`


def run_loop(loop: Loop, machine: Machine, sizes: Frame) -> None:
    """The carried tensors hold their first values already."""
    partitions = dict(_partitions(loop.body, frozenset()))
    group = _LaneGroup(machine, partitions, Frame(1, {}, sizes), ())
    group.run(loop.body, np.arange(1))
    group.invalidate([carried.tensor for carried in loop.carried])


def _partitions(steps: Sequence[Step], read_later: frozenset[Var]) -> Iterator[tuple[int, Partition | None]]:
    for position, step in enumerate(steps):
        later = read_later | exposed_reads(steps[position + 1 :])
        if isinstance(step, For):
            yield id(step), partition(step, later)
            yield from _partitions(step.body, later | exposed_reads(step.body))
        elif isinstance(step, If):
            yield from _partitions(step.then, later)
            yield from _partitions(step.otherwise, later)


@dataclass(frozen=True)
class _Owner:
    """Each lane's key in a partitioned loop that surrounds it."""

    axes: Mapping[str, int]
    keys: Array


class _LaneGroup:
    """Lanes that share no written element. `active` always lists, in order, those that reach a step."""

    def __init__(self, machine: Machine, partitions: Partitions, frame: Frame, owners: Sequence[_Owner]):
        self._machine = machine
        self._partitions = partitions
        self._frame = frame
        self._owners = owners
        self._diverged = np.zeros(frame.lanes, bool)  # lanes that a kernel may have sent another way

    def run(self, steps: Sequence[Step], active: Array) -> Array:
        """Returns the lanes that did not break."""
        for step in steps:
            if not len(active):
                break
            frame = self._frame if len(active) == self._frame.lanes else self._frame.pick(active)
            match step:
                case Assign():
                    self._assign(step.var, self._machine.value(step.value, frame), active)
                case Store():
                    self._store(step, frame, active)
                case If():
                    active = self._branch(step, frame, active)
                case For():
                    self._loop(step, frame, active)
                case Break():
                    return active[:0]
        return active

    def invalidate(self, tensors: Sequence[str]) -> None:
        """Whatever a lane that diverged could have written is unknown."""
        for lane in np.flatnonzero(self._diverged):
            for name in tensors:
                error = self._machine.tensors[name].bound
                region = [slice(None)] * error.ndim
                for owner in self._owners:
                    key = int(owner.keys[lane])
                    region[owner.axes[name]] = slice(key, key + 1)
                error[tuple(region)] = np.inf

    def _mark_diverged(self, doubtful: Array, active: Array) -> None:
        if np.count_nonzero(doubtful):
            self._diverged[active] |= doubtful

    def _assign(self, var: Var, value: Value, active: Array) -> None:
        lanes = self._frame.lanes
        if len(active) < lanes:
            old = self._frame.variables.get(var.name, Value.constant(0, var.dtype)).spread(lanes)
            data, error = old.data.copy(), old.bound.copy()
            data[active], error[active] = value.data, value.bound
            value = Value.within(data, error)
        self._frame.variables[var.name] = value

    def _store(self, store: Store, frame: Frame, active: Array) -> None:
        value = self._machine.value(store.value, frame)
        place, doubtful = self._machine.locate(store.tensor, store.indices, frame)
        self._mark_diverged(doubtful, active)
        self._machine.store(store.tensor, place, value, store.value.dtype)

    def _branch(self, branch: If, frame: Frame, active: Array) -> Array:
        condition = self._machine.value(branch.condition, frame).spread(len(active))
        self._mark_diverged(self._machine.doubts([condition]), active)
        then = self.run(branch.then, active[condition.data])
        otherwise = self.run(branch.otherwise, active[~condition.data])
        return active if len(then) + len(otherwise) == len(active) else np.sort(np.append(then, otherwise))

    def _loop(self, loop: For, frame: Frame, active: Array) -> None:
        trips = self._machine.trips(loop.range, frame)
        self._mark_diverged(trips.doubtful, active)
        parts = self._partitions[id(loop)]
        if parts is None or not self._run_vectorised(loop, parts, trips, active):
            self._run_serially(loop, trips, active)

    def _run_serially(self, loop: For, trips: Trips, active: Array) -> None:
        going = np.flatnonzero(trips.count > 0)  # positions in `active`
        trip = 0
        while len(going):
            self._machine.spend(len(going))
            self._assign(loop.range.var, Value(trips.start[going] + trip * trips.step[going]), active[going])
            going = np.searchsorted(active, self.run(loop.body, active[going]))
            trip += 1
            going = going[trips.count[going] > trip]

    def _run_vectorised(self, loop: For, parts: Partition, trips: Trips, active: Array) -> bool:
        """Does nothing and returns False if a key cannot be read: a guard in the body may skip it."""

        def iterations(lanes: Array, positions: Array) -> Frame:
            return self._frame.pick(lanes).binding(loop.range.var.name, Value(positions))

        self._machine.spend(float(trips.count.sum(dtype=np.float64)))
        chunks = [(active[lanes], positions) for lanes, positions in trips.chunks()]
        try:
            keys = [self._machine.value(parts.key, iterations(*chunk)) for chunk in chunks]
        except (IndexError, ValueError):
            return False

        diverged = []
        for (lanes, positions), key in zip(chunks, keys, strict=True):
            key = key.spread(len(lanes))
            self._diverged[lanes[np.flatnonzero(self._machine.doubts([key]))]] = True
            for wavefront in _wavefronts(lanes, key.data):
                self._machine.spend(0)
                owners = [_Owner(owner.axes, owner.keys[lanes[wavefront]]) for owner in self._owners]
                owners.append(_Owner(parts.axes, key.data[wavefront]))
                frame = iterations(lanes[wavefront], positions[wavefront])
                group = _LaneGroup(self._machine, self._partitions, frame, owners)
                group.run(loop.body, np.arange(len(wavefront)))
                if group._diverged.any():
                    diverged.append(group)
        for group in diverged:
            group.invalidate(list(parts.axes))
        return True


def _wavefronts(lanes: Array, keys: Array) -> list[Array]:
    """Wavefront `t` holds, for each lane and key, the `t`-th iteration that has them."""
    order = np.lexsort((keys, lanes))
    serial = np.arange(len(order))
    opens = np.append(True, (np.diff(lanes[order]) != 0) | (np.diff(keys[order]) != 0))
    wavefront = serial - np.maximum.accumulate(np.where(opens, serial, 0))
    return np.split(order[np.argsort(wavefront, kind="stable")], np.cumsum(np.bincount(wavefront))[:-1])
