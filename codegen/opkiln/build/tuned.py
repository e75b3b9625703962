"""Giving ops the schedules that their files hold. An entry that does not fit is ignored, with a notice."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opkiln.backends.cpu.schedule.pipeline import schedule as schedule_for_cpu
from opkiln.build.schedule_file import Choices, Entry, read_entries
from opkiln.errors import BuildError, BuildWarning, compiling
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Launch, Options
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.meaning import meaning
from opkiln.ir.program import Op, Program, Signature
from opkiln.ir.schedule import Schedule
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel
from opkiln.spec.files import schedules_path
from opkiln.target.devices import Device, DeviceKind
from opkiln.target.isa import InstructionSet

Tuned = Mapping[str, Sequence[Entry]]  # by op

PLANS = [f"{backend} {variant}" for backend in ("cpu", "gpu") for variant in Variant]


class _Stale(BuildError):
    """Why an entry no longer fits its op."""


def target_name(kind: DeviceKind, isa: InstructionSet) -> str:
    return f"{kind} {isa.name}" if kind is DeviceKind.CPU else str(kind)


def digest_of(op: Op, number: int) -> str:
    return meaning(op.graphs[number] if isinstance(op, GraphOp) else op.programs[number])


def entries_for(
    ops: Sequence[Op],
    kinds: Sequence[DeviceKind] = (),
    isas: Sequence[InstructionSet] = (),
    *,
    is_whole: bool = False,
) -> Tuned:
    """Notes each variant that is tuned, but for none of these targets.

    Where `ops` are the whole of their specs, it also notes entries for ops that are gone.
    """
    targets = list(dict.fromkeys(target_name(kind, isa) for kind in kinds for isa in isas))
    homes = {op.signature.name: op.signature.location.file for op in ops}
    tuned: dict[str, list[Entry]] = {}
    for spec in dict.fromkeys(homes.values()):
        for entry in read_entries(schedules_path(spec)):
            if homes.get(entry.op) == spec:
                tuned.setdefault(entry.op, []).append(entry)
            elif is_whole:
                _notice(entry, f"{Path(spec).name} has no such op", "delete the entry, or correct its `op`")
    for entries in tuned.values() if targets else ():
        for variant in dict.fromkeys(entry.variant for entry in entries):
            own = [entry for entry in entries if entry.variant == variant]
            if not any(entry.target in targets for entry in own):
                reason = f"it is for {' and '.join(e.target for e in own)}, not {' or '.join(targets)}"
                _notice(own[0], reason, "run `opkiln tune` for this target too")
    return tuned


def with_entries(
    op: Op, entries: Iterable[Entry], kind: DeviceKind, isa: InstructionSet, options: Options
) -> Op:
    """The op as it is built for one target."""
    for entry in (entry for entry in entries if entry.target == target_name(kind, isa)):
        try:
            with compiling(entry.op):
                tuned = _with_entry(op, entry, kind, isa, options)
        except _Stale as stale:
            _notice(entry, str(stale), "run `opkiln tune` again, or delete the entry")
        else:
            op = tuned
    return op


def with_hints(op: Op, number: int, sizes: Mapping[str, int]) -> Op:
    """For the variant at `number` alone."""

    def hinted(signature: Signature) -> Signature:
        return replace(signature, hints={name: n for name, n in sizes.items() if name != BATCH_SIZE.name})

    if isinstance(op, GraphOp):
        return _with_variant(op, number, signature=hinted(op.graphs[number].signature))
    return _with_variant(op, number, signature=hinted(op.programs[number].signature))


def with_choices(op: Op, number: int, choices: Choices, origin: str = "", kernels: Iterable[str] = ()) -> Op:
    """The plans of a graph's `kernels` get the `origin` even where they have no choices."""
    if not isinstance(op, GraphOp):
        return _with_variant(op, number, schedules=schedules_of("", choices, origin))
    names = {*kernels, *(site.kernel for site in choices)}
    return _with_variant(op, number, schedules={name: schedules_of(name, choices, origin) for name in names})


def schedules_of(kernel: str, choices: Choices, origin: str = "") -> dict[str, Schedule]:
    return {
        plan: Schedule(
            {site.key: value for site, value in choices.items() if site[:2] == (kernel, plan)}, origin
        )
        for plan in PLANS
    }


def scheduled(program: Program, kind: DeviceKind, isa: InstructionSet) -> Kernel[Any]:
    if kind is DeviceKind.CPU:
        return schedule_for_cpu(program, isa)
    from opkiln.backends.gpu.schedule.pipeline import schedule

    return schedule(program, kind)


def _with_variant(op: Op, number: int, **changes: Any) -> Op:
    if isinstance(op, GraphOp):
        graphs = (replace(each, **changes) if n == number else each for n, each in enumerate(op.graphs))
        return replace(op, graphs=tuple(graphs))
    programs = (replace(each, **changes) if n == number else each for n, each in enumerate(op.programs))
    return replace(op, programs=tuple(programs))


def _with_entry(op: Op, entry: Entry, kind: DeviceKind, isa: InstructionSet, options: Options) -> Op:
    subjects = [replace(entry, variant=program.label).subject for program in op.programs]
    if entry.subject not in subjects:
        raise _Stale("the op has no such variant")
    number = subjects.index(entry.subject)
    if entry.digest != digest_of(op, number):
        raise _Stale("the op has changed since it was tuned")

    op = with_hints(op, number, entry.sizes) if entry.has_hints else op
    kernels = _kernels(op, number, kind, options)
    for name in dict.fromkeys(site.kernel for site in entry.choices):
        if not any(key == name for key, _ in kernels):
            raise _Stale(f"the plan has no kernel `{name}`")
        made = {
            (plan, *choice)
            for (key, device), program in kernels.items()
            if key == name and program.computed
            for plan, schedule in scheduled(
                replace(program, schedules=schedules_of(name, entry.choices)), device, isa
            ).schedules.items()
            for choice in schedule.choices.items()
        }
        for site, value in entry.choices.items():
            if site.kernel == name and (site.plan, site.key, value) not in made:
                raise _Stale(f"the plan `{site.plan}` does not offer `{site.key}: {value}`")

    sizes = ", ".join(f"{name}={size}" for name, size in entry.sizes.items())
    origin = f"{Path(entry.location.file).name}:{entry.location.line}, tuned" + (sizes and f" at {sizes}")
    return with_choices(op, number, entry.choices, origin, (key for key, _ in kernels))


def _kernels(
    op: Op, number: int, kind: DeviceKind, options: Options
) -> dict[tuple[str, DeviceKind], Program]:
    if not isinstance(op, GraphOp):
        return {("", kind): op.programs[number]}
    from opkiln.graph.planning import plans_by_preference

    steps = (
        step for plan in plans_by_preference(op.graphs[number], options, Device(kind)) for step in plan.steps
    )
    return {(step.key, step.device.kind): step.call.program for step in steps if isinstance(step, Launch)}


def _notice(entry: Entry, reason: str, fix: str) -> None:
    place = f"{entry.location.file}:{entry.location.line}"
    warnings.warn(
        f"{place}: the schedule of {entry} is ignored, since {reason}: {fix}", BuildWarning, stacklevel=2
    )
