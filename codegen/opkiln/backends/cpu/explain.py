"""A plan as data, and as text for people."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opkiln.backends.cpu.bodies import passthrough_for
from opkiln.backends.cpu.emit.prologue import Prologue
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.backends.ports import described_ports, in_registers
from opkiln.emit.jinja import render
from opkiln.ir.expressions import TRUE, Expr, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Op, Program
from opkiln.ir.schedule import Schedule
from opkiln.ir.text import spell
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel
from opkiln.loops.effects import effects
from opkiln.loops.reasons import sentences, why_scalar_loops, why_stored
from opkiln.loops.stage import source_lines
from opkiln.loops.steps import Block, Call, Check, If, Loop, Multiply, Step, walk_block
from opkiln.target.isa import InstructionSet


def explain(op: Op, isa: InstructionSet) -> dict[str, Any]:
    signature = op.signature
    ports = described_ports(signature)
    kernels = [explain_program(program, isa) for program in op.programs]
    return {"op": signature.name, "device": "cpu", "isa": isa.name, "ports": ports, "kernels": kernels}


def explain_text(op: Op, isa: InstructionSet) -> str:
    return render("explain.txt.j2", **explain(op, isa))


def explain_program(program: Program, isa: InstructionSet) -> dict[str, Any]:
    if body := passthrough_for(program, isa):
        described = {"language": body.language, "isa": body.isa, "logical_type": body.logical_type}
        return {"variant": program.label, "passthrough": described, "plans": []}
    scheduled = schedule(program, isa)
    described_plans = [
        {**plan, "schedule": dict(own.choices), "origin": str(program.schedules.get(name, Schedule()))}
        for plan, (name, own) in zip(_plans(scheduled), scheduled.schedules.items(), strict=True)
    ]
    return {"variant": program.label, "passthrough": None, "plans": described_plans}


def _plans(kernel: Kernel[Plan]) -> list[dict[str, Any]]:
    uses = {
        Variant.STEPPED: "when each step of a sequential loop is long enough to repay a call",
        Variant.SPECIAL: f"when {spell(kernel.conditions.get(Variant.SPECIAL, TRUE))}",
        Variant.FUSED: "unless another plan applies" if kernel.plans[1:] else "always",
        Variant.SPLIT: "when there are under 8 rows for threads, or tiles would not pay",
    }
    return [
        {
            "when": uses[variant],
            **_plan(kernel.program, plan, reasons),
            "callees": list(map(_plans, plan.callees)),
        }
        for plan, reasons, variant in zip(kernel.plans, kernel.reasons, kernel.variants, strict=True)
    ]


def _plan(program: Program, plan: Plan, reasons: Mapping[str | Var, str]) -> dict[str, Any]:
    scratch = [buffer for buffer in plan.buffers.values() if buffer.home is not Home.PORT]
    owners = {name: nest for nest in plan.nests for name in effects(nest.block).buffers}
    memory = [_memory(buffer, _speller(program, plan, owners[buffer.name])) for buffer in scratch]
    memory += in_registers(program, stored={entry["name"] for entry in memory})
    nests = [_nest(nest, program, _speller(program, plan, nest), reasons) for nest in plan.nests]
    return {
        "nests": nests,
        "memory": memory,
        "why": sentences(why_stored(scratch, program, reasons), program),
    }


def _speller(program: Program, plan: Plan, nest: Nest) -> Callable[[Expr], str]:
    symbols = Prologue(program, plan, nest)
    return lambda size: re.sub(r"\b((ok_)?product\d*\.|i64_)", "", symbols.value(size).text)


def _memory(buffer: Buffer, spelt: Callable[[Expr], str]) -> dict[str, Any]:
    storage = "per thread" if buffer.home is Home.PRIVATE else "full"
    return {
        "name": spelling(buffer.name),
        "storage": storage,
        "dtype": str(buffer.dtype),
        "shape": list(map(spelt, buffer.shape)),
    }


def _nest(
    nest: Nest, program: Program, spelt: Callable[[Expr], str], reasons: Mapping[str | Var, str]
) -> dict[str, Any]:
    narrow = nest.short_form
    steps = list(walk_block(nest.block))
    notes = []
    if nest.products[1:]:
        notes.append(
            "a tile of rows at a time goes through all of these, so what lies between is never whole"
        )
    if nest.products:
        notes.append(
            "a tiled product: packed operands, register tiles, and the rest of the statement on each tile"
        )
        notes.append("the factors of each term are grouped by operand, and terms are added in blocks")
    if nest.products and any(isinstance(step, If) and step.is_rare for step in steps):
        notes.append("an element that comes out NaN is summed again, without the terms that count as zero")
    checks = dict.fromkeys(
        step.failure.message.format(*["<n>"] * len(step.failure.values))
        for step in steps
        if isinstance(step, Check)
    )
    scalar = why_scalar_loops(narrow.otherwise if narrow else nest.block, reasons)
    return {
        "statements": source_lines(nest.sources),
        "threads_over": [spelling(axis.var.name) for axis in nest.grid],
        "loops": _loops(narrow.otherwise if narrow else nest.block),
        "short_rows": {"when": spelt(narrow.condition), "loops": _loops(narrow.then)} if narrow else None,
        "checks": list(checks),
        "notes": notes,
        "why": sentences((*scalar, nest.serial_loop), program),
    }


def _loops(block: Block) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for step in block:
        if isinstance(step, If) and not step.is_rare:
            found += _loops(step.then + step.otherwise)
        elif isinstance(step, Loop):
            found.append(
                {
                    "index": spelling(step.var.name),
                    "lanes": step.vector.lanes if step.vector else 1,
                    "copies": step.copies,
                    "is_in_cache": step.is_in_cache,
                    "multiplies": any(isinstance(inner, Multiply) for inner in step.body),
                    "calls": [inner.callee + 1 for inner in _own_steps(step.body) if isinstance(inner, Call)],
                    "loops": _loops(step.body),
                }
            )
    return found


def _own_steps(block: Block) -> Iterator[Step]:
    for step in block:
        yield from _own_steps(step.then + step.otherwise) if isinstance(step, If) else (step,)
