"""A GPU plan as data, and as text for people."""

from collections.abc import Callable
from typing import Any

from opkiln.backends.gpu.emit.passthrough import passthrough_for
from opkiln.backends.gpu.emit.symbols import HostSymbols
from opkiln.backends.gpu.schedule.model import Atomic, FusedTiles, Launch, Plan, Scan, Space, Teams, Tiles
from opkiln.backends.gpu.schedule.pair_passes import TILE_ROWS
from opkiln.backends.gpu.schedule.pipeline import schedule
from opkiln.backends.gpu.schedule.teams import distributed_loops
from opkiln.backends.gpu.schedule.workspaces import private_buffers, shared_buffers
from opkiln.backends.ports import described_ports, in_registers
from opkiln.emit.jinja import render
from opkiln.ir.checks import Failure
from opkiln.ir.expressions import FALSE, TRUE, Expr
from opkiln.ir.names import spelling
from opkiln.ir.program import Op, Program
from opkiln.ir.schedule import Schedule
from opkiln.loops.buffers import Buffer
from opkiln.loops.effects import effects
from opkiln.loops.reasons import sentences, why_stored
from opkiln.loops.stage import source_lines
from opkiln.loops.steps import Check, walk_block
from opkiln.target.devices import DeviceKind

_SPLIT_PLAN_USE = "when rows or tiles are too few to fill the device, or too long for registers"


def explain(op: Op, kind: DeviceKind) -> dict[str, Any]:
    signature = op.signature
    ports = described_ports(signature)
    kernels = [explain_program(program, kind) for program in op.programs]
    return {"op": signature.name, "device": kind.value, "ports": ports, "kernels": kernels}


def explain_text(op: Op, kind: DeviceKind) -> str:
    return render("gpu/explain.txt.j2", **explain(op, kind))


def explain_program(program: Program, kind: DeviceKind) -> dict[str, Any]:
    if body := passthrough_for(program, kind):
        described = {"language": body.language, "isa": None, "logical_type": body.logical_type}
        return {"variant": program.label, "passthrough": described, "plans": []}
    kernel = schedule(program, kind)
    plans = [
        {
            **_plan(kernel.program, plan, number),
            "why": sentences(
                why_stored(shared_buffers(plan), kernel.program, kernel.reasons[number]), program
            ),
            "schedule": dict(own.choices),
            "origin": str(program.schedules.get(name, Schedule())),
        }
        for number, (plan, (name, own)) in enumerate(zip(kernel.plans, kernel.schedules.items(), strict=True))
    ]
    return {"variant": program.label, "passthrough": None, "plans": plans}


def _plan(program: Program, plan: Plan, number: int) -> dict[str, Any]:
    symbols = HostSymbols(program, plan)

    def spelt(size: Expr) -> str:
        return symbols.value(size).text.replace("i64_", "").replace("batch_size", "Batch")

    memory = [_memory(buffer, "full", spelt) for buffer in shared_buffers(plan)]
    private = (buffer for launch in plan.launches for buffer in private_buffers(launch, plan))
    memory += (_memory(buffer, "per point", spelt) for buffer in private)
    memory += in_registers(program, stored={entry["name"] for entry in memory})
    return {
        "when": _SPLIT_PLAN_USE
        if number
        else "always"
        if plan.unfit == FALSE
        else "always, unless a later plan applies",
        "checks": [_message(guard.failure) for guard in plan.guards],
        "launches": [_launch(launch, program, spelt) for launch in plan.launches],
        "memory": memory,
    }


def _memory(buffer: Buffer, storage: str, spelt: Callable[[Expr], str]) -> dict[str, Any]:
    shape = list(map(spelt, buffer.shape))
    return {"name": spelling(buffer.name), "storage": storage, "dtype": str(buffer.dtype), "shape": shape}


def _launch(launch: Launch, program: Program, spelt: Callable[[Expr], str]) -> dict[str, Any]:
    form, steps = launch.form, list(walk_block(launch.block))
    shared: list[Space] = []
    notes = []
    if isinstance(form, Teams):
        shared = [distributed.space for distributed in distributed_loops(form.phases)]
        if form.registers:
            notes.append(f"rows held in registers: {', '.join(map(spelling, form.registers))}")
    elif isinstance(form, Scan):
        shared = [form.along]
        notes.append("a parallel prefix scan, which groups the terms differently from a sequential loop")
    elif isinstance(form, Tiles):
        shared = [form.rows.space, form.columns.space]
        notes.append(f"a tiled contraction: {_tiles(form)}, from slices of both operands in shared memory")
        if form.offers_cublas != FALSE:
            notes.append("cuBLAS makes the sums of a large call, if it is installed")
    elif isinstance(form, FusedTiles):
        shared = [Space((form.row, form.column))]
        notes.append(f"products fused with the sums over them: {_tiles(form)}, which stay in registers")
        notes += ["with a running maximum"] * bool(form.top)
        notes += ["masked tiles are skipped"] * bool(effects(form.span).reads & set(TILE_ROWS))
    if launch.repeats:
        notes.append(
            f"the host starts it for each {', '.join(spelling(each.var.name) for each in launch.repeats)}"
        )
    if launch.condition != TRUE:
        notes.append(f"used if {spelt(launch.condition)}")
    if any(isinstance(step, Atomic) for step in steps):
        notes.append("atomic updates, in an order that may vary from call to call")
    return {
        "statements": source_lines(launch.sources),
        "form": "fused" if isinstance(form, FusedTiles) else type(form).__name__.lower(),
        "grid": [spelling(axis.var.name) for axis in launch.grid.axes],
        "shared_out": list(dict.fromkeys(spelling(axis.var.name) for space in shared for axis in space.axes)),
        "lanes": max(space.width for space in (launch.grid, *shared)),
        "checks": list(dict.fromkeys(_message(step.failure) for step in steps if isinstance(step, Check))),
        "notes": notes,
        "why": sentences([launch.serial_loop], program),
    }


def _tiles(form: Tiles | FusedTiles) -> str:
    cores = f" on tensor cores ({form.instruction})" if form.instruction else ""
    return f"tiles of {form.shape[0]} by {form.shape[1]}{cores}"


def _message(failure: Failure) -> str:
    return failure.message.format(*["<n>"] * len(failure.values))
