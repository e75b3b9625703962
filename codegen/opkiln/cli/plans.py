"""`check` and `explain`: all that happens before a compiler runs."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from opkiln.backends import cpu
from opkiln.backends.cpu.schedule.pipeline import schedule as schedule_for_cpu
from opkiln.backends.gpu.schedule.pipeline import schedule as schedule_for_gpu
from opkiln.build.options import Planning
from opkiln.build.selection import contents_of, graph_options, select_ops
from opkiln.build.toolchain import host_set
from opkiln.build.tuned import Tuned, entries_for, with_entries
from opkiln.errors import BuildError, compiling
from opkiln.graph.gradient import SUM_AXIS
from opkiln.graph.model import GraphOp
from opkiln.graph.placement import has_body
from opkiln.graph.plan import Launch
from opkiln.graph.planning import plan_graph
from opkiln.ir.program import Op, Program
from opkiln.loops.text import Transcript
from opkiln.package.kernels import check_bodies
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.suggest import spelling_fix
from opkiln.target.devices import Device, DeviceKind
from opkiln.target.isa import INSTRUCTION_SETS, InstructionSet

Plan = TypeVar("Plan")


def check_specs(
    paths: Sequence[str],
    isa: str | None,
    devices: str | None = None,
    place: Sequence[str] | None = None,
    gradients: bool = False,
    derivatives: int = 0,
) -> Sequence[Op]:
    """The ops and graphs. Some mistakes, such as a `materialize: false` that cannot hold, need a schedule."""
    planning = Planning.parse(devices or "cpu", place, gradients=gradients, derivatives=derivatives)
    target = _instruction_set(isa)
    ops = select_ops(paths, (), planning)
    tuned = entries_for(ops, is_whole=True)

    def check(op: Op) -> list[object]:
        own = planning if devices else with_needed_devices(planning, op)
        return [_explain(op, tuned, kind, own, target, as_json=True) for kind in _kinds(op, own, target)]

    _each(contents_of(ops, planning).ops, check)
    return ops


def explain_specs(
    paths: Sequence[str],
    names: Sequence[str],
    planning: Planning,
    isa: str | None,
    *,
    as_json: bool,
    adds_devices: bool = False,
) -> str:
    """A plan for each op on each device. A graph has one, with its ports on the first of the devices."""
    target = _instruction_set(isa)
    ops, tuned = _read(paths, names, planning, target)

    def explain(op: Op) -> list[Any]:
        own = with_needed_devices(planning, op) if adds_devices else planning
        kinds = _kinds(op, own, target)[: 1 if isinstance(op, GraphOp) else None]
        return [_explain(op, tuned, kind, own, target, as_json=as_json) for kind in kinds]

    plans = [plan for each in _each(ops, explain) for plan in each]
    return json.dumps(plans, indent=2) if as_json else "\n\n".join(text.rstrip() for text in plans)


def explain_passes(paths: Sequence[str], names: Sequence[str], planning: Planning, isa: str | None) -> str:
    """For each kernel of each op and graph."""
    target = _instruction_set(isa)
    ops, tuned = _read(paths, names, planning, target)

    def transcripts(op: Op) -> list[str]:
        texts = []
        for name, program, kind in _kernels(op, tuned, planning, target):
            transcript = Transcript()
            if kind is DeviceKind.CPU:
                schedule_for_cpu(program, target, transcript)
            else:
                schedule_for_gpu(program, kind, transcript)
            texts.append(f"## {name} on {kind}{f' ({program.label})' if program.label else ''}\n{transcript}")
        return texts

    return "\n\n".join(text for texts in _each(ops, transcripts) for text in texts)


def _read(
    paths: Sequence[str], names: Sequence[str], planning: Planning, isa: InstructionSet
) -> tuple[list[Op], Tuned]:
    written = select_ops(paths, names, planning)
    tuned = entries_for(written, planning.kinds, [isa], is_whole=not names)
    return [op for op in contents_of(written, planning).ops if op.signature.name != SUM_AXIS], tuned


def _kernels(
    op: Op, tuned: Tuned, planning: Planning, isa: InstructionSet
) -> Iterator[tuple[str, Program, DeviceKind]]:
    """Those with a `compute` body."""
    name, options = op.signature.name, graph_options(planning, isa)
    for kind in planning.kinds[: 1 if isinstance(op, GraphOp) else None]:
        own = with_entries(op, tuned.get(name, ()), kind, isa, options)
        found = [(name, program, kind) for program in own.programs]
        if isinstance(own, GraphOp):
            steps = (step for graph in own.graphs for step in plan_graph(graph, options, Device(kind)).steps)
            launches = {step.kernel: step for step in steps if isinstance(step, Launch)}
            found = [(kernel, step.call.program, step.device.kind) for kernel, step in launches.items()]
        yield from (each for each in found if each[1].computed)


def with_needed_devices(planning: Planning, op: Op) -> Planning:
    """Adds the kinds of device that `op` cannot do without."""
    needed = {*planning.kinds, *(device.kind for _, device in planning.place), *_needed_kinds(op)}
    return replace(planning, kinds=tuple(kind for kind in DeviceKind if kind in needed))


def _needed_kinds(op: Op) -> Iterator[DeviceKind]:
    def first_kind(program: Program, choices: Iterable[DeviceKind]) -> list[DeviceKind]:
        able = [kind for kind in choices if has_body(program, kind)]
        return [] if DeviceKind.CPU in able else able[:1]

    if not isinstance(op, GraphOp):
        yield from first_kind(op.programs[0], DeviceKind)
        return
    for node in (node for graph in op.graphs for node in graph.nodes):
        yield from first_kind(node.call.program, [device.kind for device in node.devices] or DeviceKind)


def _kinds(op: Op, planning: Planning, isa: InstructionSet) -> list[DeviceKind]:
    """Those on which it has a plan."""
    check_bodies(op, planning.kinds, isa)
    return [kind for kind in planning.kinds if isinstance(op, GraphOp) or has_body(op.programs[0], kind)]


def _explain(
    op: Op, tuned: Tuned, kind: DeviceKind, planning: Planning, isa: InstructionSet, *, as_json: bool
) -> Any:
    options = graph_options(planning, isa)
    op = with_entries(op, tuned.get(op.signature.name, ()), kind, isa, options)
    if isinstance(op, GraphOp):
        from opkiln.graph import explain as graphs

        return (graphs.explain if as_json else graphs.explain_text)(op, options, Device(kind), isa)
    if kind is DeviceKind.CPU:
        return (cpu.explain if as_json else cpu.explain_text)(op, isa)
    from opkiln.backends import gpu

    return (gpu.explain if as_json else gpu.explain_text)(op, kind)


def _instruction_set(isa: str | None) -> InstructionSet:
    """Nothing is compiled, so any architecture's will do."""
    if isa is not None and isa not in INSTRUCTION_SETS:
        raise BuildError(f"unknown instruction set `{isa}`: {spelling_fix(isa, INSTRUCTION_SETS)}")
    return INSTRUCTION_SETS[isa] if isa else host_set()


def _each(ops: Iterable[Op], plan: Callable[[Op], Plan]) -> list[Plan]:
    """Raises one `SpecError` with the mistakes of all."""
    plans = []
    mistakes: list[Diagnostic] = []
    for op in ops:
        try:
            with compiling(op.signature.name):
                plans.append(plan(op))
        except SpecError as error:
            mistakes += error.diagnostics
    if mistakes:
        raise SpecError(mistakes)
    return plans
