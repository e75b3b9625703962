"""Greedy search. Each round builds a few neighbours of the best schedule, then checks and times them.

A neighbour is a bundle of moves in different nests, since compiling costs more than all else. A bundle that
loses is split, and moves that gain are tried together. Once single moves run out, pairs are tried.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import combinations

from opkiln.build.options import Planning
from opkiln.build.schedule_file import Entry, read_entries, save_entry
from opkiln.build.selection import graph_options
from opkiln.build.tuned import digest_of, target_name
from opkiln.errors import BuildError
from opkiln.settings import usable_cores
from opkiln.spec.diagnostics import SpecError
from opkiln.spec.files import schedules_path
from opkiln.target.devices import HOST
from opkiln.target.isa import InstructionSet
from opkiln.tune.builds import Builder, Built
from opkiln.tune.limits import time_limit
from opkiln.tune.races import MARGIN, Race
from opkiln.tune.runs import Runner
from opkiln.tune.space import UNLIKELY, Candidate, Move, Space
from opkiln.tune.workload import Workload
from opkiln.verify.compare import Mismatch

# The rounds that a race has at least, and the seconds that it may take for more.
_SCREENING = (5, 0.2)
_CONFIRMATION = (12, 0.8)
_MOST_CONFIRMATIONS = 3  # for a candidate that leads, but not yet beyond doubt
_MINOR = 0.03  # of the slowest kernel's time: a kernel that takes less is not worth compiling again
_FINALISTS = 2  # in a round
_HOPELESS = 0.5  # a speedup at which two rounds of timing are enough
_WORTH_PAIRING = 0.85
_FAILURES = (BuildError, SpecError, Mismatch, TimeoutError, MemoryError, RuntimeError, ValueError, IndexError)

Bundle = tuple[Move, ...]
# Is told what was tried, and its speedup over the best so far or else what became of it.
Listener = Callable[[str, float | str], None]


@dataclass(frozen=True)
class Outcome:
    """`entry` is the winner, which the file holds. Its `speedup` is from its confirmation."""

    default_seconds: float = 0
    entry: Entry | None = None
    speedup: float = 1
    tried: int = 0
    is_exhausted: bool = False


@dataclass(frozen=True)
class _Entrant:
    title: str
    candidate: Candidate
    runner: Runner
    bundle: Bundle = ()


class Search:
    """Each new best is written at once, so `outcome` and the file are right whenever `run` is interrupted."""

    def __init__(self, workload: Workload, planning: Planning, isa: InstructionSet, listen: Listener) -> None:
        self.outcome = Outcome()
        op, self._workload, self._listen = workload.op, workload, listen
        self.path = schedules_path(op.signature.location.file)
        target, digest = target_name(workload.subject.device.kind, isa), digest_of(op, workload.number)
        self._blank = Entry(op.signature.name, workload.program.label, target, digest, workload.sizes)
        self.earlier = next((e for e in read_entries(self.path) if e.subject == self._blank.subject), None)
        self._space = Space(workload, isa, graph_options(planning, isa))
        self._builder = Builder(workload.number, planning, isa)
        self._seen: set[int] = set()
        self._speedups: dict[Move, float] = {}  # of the moves tried; 0 for one that failed
        self._suspects: set[Move] = set()  # lost in a bundle, and must be the only move in their kernel
        self._culprits: set[Move] = set()  # failed in a bundle, and must be the only move of all
        self._gains: list[Move] = []
        self._has_moved = False

    def run(self, deadline: float) -> None:
        """`deadline` is a time of `time.perf_counter`. The default and the hints are tried in any case."""
        self._deadline = deadline
        started = time.perf_counter()
        self._start()
        seconds_each = (time.perf_counter() - started) / (self.outcome.tried + 1)
        while (left := deadline - time.perf_counter()) > seconds_each:
            started = time.perf_counter()
            count = min(2 * usable_cores(), int(left / seconds_each))
            proposals = self._proposals(count)
            if not proposals:
                self.outcome = replace(self.outcome, is_exhausted=time.perf_counter() < deadline)
                return
            built = self._builder.build([self._space.op(candidate) for _, candidate, _ in proposals])
            entrants = (self._entrant(*each, own) for each, own in zip(proposals, built, strict=True))
            self._compete(self._until_deadline(entrants))
            seconds_each = (time.perf_counter() - started) / len(proposals)

    def _until_deadline(self, entrants: Iterable[_Entrant | None]) -> Iterator[_Entrant | None]:
        for entrant in entrants:
            yield entrant
            if time.perf_counter() > self._deadline:
                return

    def _start(self) -> None:
        """Measures the default, the sizes as hints, and what the file holds."""
        space = self._space
        default, hinted = space.candidate(False, {}), space.candidate(True, {})
        firsts = {"the sizes as hints": hinted}
        if self.earlier and self.earlier.digest == self._blank.digest:
            firsts["the entry in the file"] = space.candidate(self.earlier.has_hints, self.earlier.choices)
        self._seen.add(default.code)
        firsts = {title: candidate for title, candidate in firsts.items() if self._is_new(candidate)}
        built, *others = self._builder.build([space.op(each) for each in (default, *firsts.values())])
        if isinstance(built, Exception):
            raise built

        self._default = self._best = _Entrant("", default, self._runner(built))
        try:
            self._default.runner.check_small()
            started = time.perf_counter()
            self._expected = self._default.runner.results()
            self._patience = 1 + 10 * (time.perf_counter() - started)
        except _FAILURES as error:
            raise BuildError(f"cannot tune {self._blank}, which fails by default: {error}") from error
        self._step_seconds = Race.run([self._default.runner.timer()], *_SCREENING).seconds(0)
        self.outcome = Outcome(float(self._step_seconds.sum()))

        self._base = hinted  # the neighbours' parent: the best, or one with hints that is as fast
        entrants = [self._entrant(*each, (), own) for each, own in zip(firsts.items(), others, strict=True)]
        speedups = self._compete(entrants)
        if self._base is hinted and hinted.code != default.code and speedups[0] < 1 / MARGIN:
            self._base = self._best.candidate

    def _proposals(self, count: int) -> list[tuple[str, Candidate, Bundle]]:
        found: list[tuple[str, Candidate, Bundle]] = []
        for bundle in self._bundles():
            title = ", ".join(f"{move.site.key} = {move.value}" for move in bundle)
            choices = self._base.choices | {move.site: move.value for move in bundle}
            try:
                with time_limit(max(self._deadline - time.perf_counter(), 1)):
                    candidate = self._space.candidate(self._base.has_hints, choices)
            except _FAILURES as error:
                self._fail(title, bundle, error)
            else:
                found += [(title, candidate, bundle)] * self._is_new(candidate)
            if len(found) == count or time.perf_counter() > self._deadline:
                break
        return found

    def _bundles(self) -> Iterator[Bundle]:
        """Best first. A move counts as tried once it is given out."""
        gains, self._gains = sorted(self._gains, key=lambda move: -self._speedups.get(move, 1)), []
        open_sites = {move.site for move in gains} - self._base.choices.keys()
        if best := {move.site: move for move in reversed(gains) if move.site in open_sites}:
            yield tuple(best.values())

        while True:
            while untried := [move for move in self._ranked() if move not in self._speedups]:
                bundle = [untried[0]]
                for move in untried[1:]:
                    if all(self._may_join(move, other) for other in bundle):
                        bundle.append(move)
                self._speedups |= dict.fromkeys(bundle, 1.0)
                yield tuple(bundle)
            if not self._has_moved:
                break
            # What made little difference beside the old best may matter beside the new.
            self._speedups = {move: gain for move, gain in self._speedups.items() if gain < _WORTH_PAIRING}
            self._has_moved = False

        close = [move for move in self._ranked() if self._speedups[move] >= _WORTH_PAIRING]
        pairs = (pair for pair in combinations(close, 2) if pair[0].overlaps(pair[1]))
        for pair in sorted(pairs, key=lambda pair: -self._speedups[pair[0]] * self._speedups[pair[1]]):
            if pair[0].site != pair[1].site:
                yield pair

    def _ranked(self) -> list[Move]:
        """A move in a kernel that takes more of the time comes earlier."""
        seconds = {name: float(self._step_seconds[self._steps_of(name)].sum()) for name in self._base.kernels}
        least = _MINOR * max(seconds.values(), default=0)
        moves = (move for move in self._base.moves if seconds[move.site.kernel] >= least)
        return sorted(moves, key=lambda move: move.rank / seconds[move.site.kernel])

    def _may_join(self, move: Move, other: Move) -> bool:
        """Kernels are timed apart. Within one, a likely loss would hide the others' gains."""
        if move.site.kernel != other.site.kernel:
            return not {move, other} & self._culprits
        is_risky = {move, other} & self._suspects or max(move.rank, other.rank) >= UNLIKELY
        return not (is_risky or move.overlaps(other))

    def _is_new(self, candidate: Candidate) -> bool:
        is_new = candidate.code not in self._seen
        self._seen.add(candidate.code)
        return is_new

    def _steps_of(self, kernel: str) -> list[int]:
        return [step for step, name in enumerate(self._space.steps) if name == kernel]

    def _runner(self, built: Built) -> Runner:
        return Runner(built, self._workload, len(self._space.steps))

    def _entrant(
        self, title: str, candidate: Candidate, bundle: Bundle, built: Built | Exception
    ) -> _Entrant | None:
        """None for a candidate that failed to build or to run, or gave other results."""
        self.outcome = replace(self.outcome, tried=self.outcome.tried + 1)
        try:
            if isinstance(built, Exception):
                raise built
            runner = self._runner(built)
            # No signal stops a device's call, and the first includes the driver's compiling.
            with time_limit(self._patience) if self._workload.subject.device == HOST else nullcontext():
                runner.check(self._expected)
            runner.check_small()
        except _FAILURES as error:
            self._fail(title, bundle, error)
            return None
        return _Entrant(title, candidate, runner, bundle)

    def _fail(self, title: str, bundle: Bundle, error: Exception) -> None:
        self._listen(title, f"dropped: {str(error).strip().partition(chr(10))[0] or type(error).__name__}")
        self._suspects -= set(bundle) - self._culprits  # so that each has one more try
        self._culprits.update(bundle)
        self._learn(bundle, 0)

    def _learn(self, moves: Sequence[Move], speedup: float) -> None:
        """From moves that were timed as one."""
        if speedup >= MARGIN:
            self._gains += moves
        if len(moves) == 1:
            self._speedups[moves[0]] = speedup
        elif speedup < 1 / MARGIN:
            for move in set(moves) - self._suspects:
                self._suspects.add(move)
                self._speedups.pop(move, None)

    def _compete(self, entrants: Iterable[_Entrant | None]) -> list[float]:
        """Gives each one's speedup over the best before them."""
        results = [(self._screen(entrant) if entrant else 0.0, entrant) for entrant in entrants]
        for speedup, entrant in sorted(results, key=lambda result: -result[0])[:_FINALISTS]:
            if (
                not entrant
                or speedup < MARGIN
                or self._confirm(entrant)
                or time.perf_counter() > self._deadline
            ):
                break
        return [speedup for speedup, _ in results]

    def _screen(self, entrant: _Entrant) -> float:
        timers = [entrant.runner.timer(), self._best.runner.timer()]
        race = Race.run(timers, 2, 0)
        if race.speedup(0, over=1) > _HOPELESS or len(self._space.steps) > 1:
            race += Race.run(timers, *_SCREENING)
        for kernel in dict.fromkeys(move.site.kernel for move in entrant.bundle):
            moves = [move for move in entrant.bundle if move.site.kernel == kernel]
            self._learn(moves, race.speedup(0, over=1, steps=self._steps_of(kernel)))
        self._listen(entrant.title, speedup := race.speedup(0, over=1))
        return speedup

    def _confirm(self, entrant: _Entrant) -> bool:
        """A fresh, longer race, since the fastest of many short ones has usually been lucky."""
        rivals = [self._default] if self._best is self._default else [self._default, self._best]
        others, race = range(1, len(rivals) + 1), None
        for _ in range(_MOST_CONFIRMATIONS):
            latest = Race.run([each.runner.timer() for each in (entrant, *rivals)], *_CONFIRMATION)
            race = race + latest if race else latest
            is_sure = all(race.is_surely_faster(0, other) for other in others)
            if is_sure or any(race.speedup(0, other) < MARGIN for other in others):
                break
        if not (race and is_sure):
            self._listen(entrant.title, "not confirmed")
            return False
        winner = entrant.candidate
        entry = replace(self._blank, has_hints=winner.has_hints, choices=winner.choices)
        try:
            save_entry(self.path, entry)
        except OSError as error:
            raise BuildError(f"cannot write {self.path}: {error.strerror}") from error
        speedup, seconds = race.speedup(0, over=1), float(race.seconds(1).sum())
        self.outcome = replace(self.outcome, default_seconds=seconds, entry=entry, speedup=speedup)
        self._best, self._base, self._has_moved = entrant, winner, True
        self._step_seconds = race.seconds(0)
        self._listen(entrant.title, f"confirmed: {speedup:.2f}x the default's speed")
        return True
