"""Runs a row: checks each contestant's result against opkiln's, then times them in alternating rounds."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from benchmarks.contestants import COPY, FLEX, MODULES, OPKILN, PEERS
from benchmarks.processes import Failure, Process
from benchmarks.rows import Row, Task

# Under this, a threaded copy would measure how long threads take to wake.
SMALLEST_COPY = 2**20
DISAGREES = "disagrees with opkiln"


@dataclass
class Outcome:
    """`rounds` has the seconds per call in each round, for those that gave the right result."""

    name: str
    shape: str
    flops: int | None
    traffic: int = 0
    rounds: dict[str, list[float]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def seconds(self, contestant: str) -> float | None:
        rounds = self.rounds.get(contestant)
        return statistics.median(rounds) if rounds else None

    @property
    def fastest_peer(self) -> str | None:
        return min(filter(self.seconds, (*PEERS, FLEX)), key=self.seconds, default=None)

    def ratio(self, peer: str | None = None) -> float | None:
        """How many times faster opkiln is than a peer: by default, the fastest."""
        ours, theirs = self.seconds(OPKILN), self.seconds(peer or self.fastest_peer)
        return theirs / ours if ours and theirs else None


class Contest:
    def __init__(
        self,
        peers: Iterable[str],
        rounds: int,
        round_seconds: float = 0.1,
        modules: Mapping[str, str] = MODULES,
        device: str = "cpu",
    ) -> None:
        self._peers = tuple(peers)
        self._rounds = rounds
        self._round_seconds = round_seconds
        self._processes = {name: Process(module, device) for name, module in modules.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.close()

    def run(self, row: Row) -> Outcome:
        outcome = Outcome(row.name, row.shape, row.flops)
        self._admit(row, outcome)
        for _ in range(self._rounds):
            for name in list(outcome.rounds):
                try:
                    outcome.rounds[name].append(self._processes[name].ask("time", self._round_seconds))
                except Failure as failure:
                    outcome.failures[name] = str(failure)
                    del outcome.rounds[name]
        for process in self._processes.values():
            process.forget()
        return outcome

    def _admit(self, row: Row, outcome: Outcome) -> None:
        def prepare(name: str, task: Task, inputs: Iterable[np.ndarray]) -> list[np.ndarray] | None:
            try:
                return self._processes[name].ask("prepare", task, inputs, self._round_seconds)
            except Failure as failure:
                outcome.failures[name] = str(failure)
                return None

        inputs = row.inputs()
        expected = prepare(OPKILN, row.task, inputs)
        if expected is None:
            return
        outcome.rounds[OPKILN] = []
        outcome.traffic = row.traffic(inputs, expected)
        for peer in self._peers:
            if (row.peers and peer not in row.peers) or (results := prepare(peer, row.task, inputs)) is None:
                continue
            if difference := row.disagreement(results, expected):
                outcome.failures[peer] = f"{DISAGREES}: {difference}"
            else:
                outcome.rounds[peer] = []
        copying, byte_count = replace(row.task, out_shape=None), np.array(outcome.traffic)
        if outcome.traffic >= SMALLEST_COPY and prepare(COPY, copying, [byte_count]) is not None:
            outcome.rounds[COPY] = []
