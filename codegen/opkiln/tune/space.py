"""The search space: candidates, the choices that each leaves open, and the order in which to try them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opkiln.build.schedule_file import Choices, Site
from opkiln.build.tuned import scheduled, schedules_of, with_choices, with_hints
from opkiln.errors import compiling
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Launch, Options
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.program import Op, Program
from opkiln.ir.schedule import Option, Schedule, Setting
from opkiln.ir.traverse import free_vars
from opkiln.reference import Scalar, scalar
from opkiln.reference.binding import shape_of
from opkiln.target.devices import Device, DeviceKind
from opkiln.target.isa import InstructionSet
from opkiln.tune.plans import names_by_nest, plans_that_may_run
from opkiln.tune.workload import Workload
from opkiln.verify.steps import plan_that_runs

# Tiling and placement change the traffic to memory, so they come first, with the rank 1.
_RANKS = {"unroll": 1.5, "strip": 1.5, "compute": 2, "fuse": 2}
UNLIKELY = 4
# Turning one of these off seldom pays: it gives up vectors, tiles or skipped work.
_SELDOM_WRONG = {"vectorise", "tile", "skip-masked", "scan", "scalar-when-short"}


@dataclass(frozen=True)
class Move:
    """One choice, made otherwise. It affects these `nests` of its plan. A low `rank` is a likely gain."""

    site: Site
    value: Setting
    rank: float = field(default=0, compare=False)
    nests: frozenset[int] = field(default=frozenset(), compare=False)

    def overlaps(self, other: "Move") -> bool:
        if self.site.kernel != other.site.kernel:
            return False
        return self.site.plan != other.site.plan or self.site == other.site or bool(self.nests & other.nests)


@dataclass(frozen=True)
class _KernelPoint:
    choices: Choices
    moves: tuple[Move, ...]
    code: int


@dataclass(frozen=True)
class Candidate:
    has_hints: bool
    kernels: Mapping[str, _KernelPoint]

    @property
    def choices(self) -> dict[Site, Setting]:
        """Those that are made, and differ from their defaults."""
        return {site: value for kernel in self.kernels.values() for site, value in kernel.choices.items()}

    @property
    def moves(self) -> list[Move]:
        return [move for kernel in self.kernels.values() for move in kernel.moves]

    @cached_property
    def code(self) -> int:
        """Equal for two candidates whose calls run the same loops."""
        return hash(tuple(kernel.code for kernel in self.kernels.values()))


@dataclass(frozen=True)
class _Kernel:
    program: Program
    kind: DeviceKind
    scalars: Mapping[str, Scalar]


@dataclass(frozen=True)
class _Recorder(Schedule):
    offers: dict[str, tuple[Sequence[Setting], Setting]] = field(default_factory=dict)

    def pick(self, key: str, options: Sequence[Option], default: Option) -> Option:
        self.offers[key] = options, default
        return super().pick(key, options, default)


class Space:
    """`steps` names the kernel of each step of a call, and has None for a copy. An op is one step."""

    def __init__(self, workload: Workload, isa: InstructionSet, options: Options) -> None:
        self._workload, self._isa, self._options = workload, isa, options
        self._ops = {False: workload.op, True: with_hints(workload.op, workload.number, workload.sizes)}
        self._points: dict[object, _KernelPoint] = {}
        self.steps: list[str | None] = [""]
        self._kernels = {has_hints: self._kernels_of(op) for has_hints, op in self._ops.items()}

    def candidate(self, has_hints: bool, choices: Choices) -> Candidate:
        """Only kernels whose choices are new are scheduled."""
        kernels = {}
        for name, kernel in self._kernels[has_hints].items():
            own = {site: value for site, value in choices.items() if site.kernel == name}
            if (key := (has_hints, name, frozenset(own.items()))) not in self._points:
                with compiling(self._workload.op.signature.name):
                    self._points[key] = self._point(name, kernel, own)
            kernels[name] = self._points[key]
        return Candidate(has_hints, kernels)

    def op(self, candidate: Candidate) -> Op:
        return with_choices(self._ops[candidate.has_hints], self._workload.number, candidate.choices)

    def _kernels_of(self, op: Op) -> dict[str, _Kernel]:
        """Those that have a schedule."""
        number, kind = self._workload.number, self._workload.subject.device.kind
        scalars = self._workload.sizing.scalars
        kernels = {"": _Kernel(op.programs[number], kind, scalars)}
        if isinstance(op, GraphOp):
            steps = plan_that_runs(op.graphs[number], self._options, Device(kind)).steps
            self.steps = [step.key if isinstance(step, Launch) else None for step in steps]
            kernels = {
                key: _Kernel(step.call.program, step.device.kind, _arguments(step, scalars))
                for key, step in zip(self.steps, steps, strict=True)
                if key and isinstance(step, Launch)
            }
        return {name: kernel for name, kernel in kernels.items() if _is_generated(kernel)}

    def _point(self, name: str, kernel: _Kernel, choices: Choices) -> _KernelPoint:
        recorders = {plan: _Recorder(own.choices) for plan, own in schedules_of(name, choices).items()}
        planned = scheduled(replace(kernel.program, schedules=recorders), kernel.kind, self._isa)
        running = plans_that_may_run(planned, kernel.scalars)
        changed, moves = {}, list[Move]()
        for plan, schedule in planned.schedules.items():
            nests = list(names_by_nest(running[plan])) if plan in running else None
            for key, chosen in schedule.choices.items():
                site, (options, default) = Site(name, plan, key), recorders[plan].offers[key]
                if chosen != default:
                    changed[site] = chosen
                if nests is not None:
                    moves += _moves(site, chosen, [*options, default], nests)
        # The emitter reads nothing but the plan, so equal plans give equal code.
        return _KernelPoint(changed, tuple(moves), hash(repr([*running.values()])))


def _is_generated(kernel: _Kernel) -> bool:
    by_hand = any(body.language == kernel.kind.language for body in kernel.program.passthrough)
    return bool(kernel.program.computed) and not by_hand


def _arguments(launch: Launch, scalars: Mapping[str, Scalar]) -> dict[str, Scalar]:
    call = launch.call
    known = {
        var.name: scalar(value, scalars)
        for var, value in call.arguments.items()
        if all(each.name in scalars for each in free_vars(value))
    }
    return known | {BATCH_SIZE.name: math.prod(shape_of(call.batch, scalars))}


def _moves(
    site: Site, chosen: Setting, options: Sequence[Setting], nests: Sequence[set[str]]
) -> Iterator[Move]:
    """A number's neighbours come before those further off. A subject in no nest may affect any."""
    kind, *subjects = site.key.split()
    touched = {n for n, names in enumerate(nests) if names.intersection(subjects)} or range(len(nests))
    options = list(dict.fromkeys(options))
    is_number = type(chosen) is int
    options = sorted(options) if is_number else options
    for value in (value for value in options if value != chosen):
        steps = abs(options.index(value) - options.index(chosen)) if is_number else 1
        is_unlikely = (kind in _SELDOM_WRONG and not value) or value == "root"
        yield Move(site, value, UNLIKELY if is_unlikely else steps * _RANKS.get(kind, 1), frozenset(touched))
