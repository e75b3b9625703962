"""The view of a schedule that `kernel/schedule.c.j2` lays out."""

from collections.abc import Set
from dataclasses import dataclass

from opkiln.backends.cpu.choose.cost import is_long_chain
from opkiln.backends.cpu.emit.polls import place_polls
from opkiln.backends.cpu.emit.prologue import Prologue, shared_buffers
from opkiln.backends.cpu.emit.vector_loops import NestBody
from opkiln.backends.cpu.schedule.grid import Footprint
from opkiln.backends.cpu.schedule.libraries import Library
from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.emit.lines import Line
from opkiln.emit.printer import C
from opkiln.emit.symbols import byte_count, port_numbers
from opkiln.emit.text import c_comment
from opkiln.emit.unused import without_unused
from opkiln.ir.expressions import BATCH_INDEX, FALSE, TRUE
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import Program
from opkiln.ir.traverse import free_vars
from opkiln.loops.buffers import Home
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel
from opkiln.loops.effects import breaks, effects
from opkiln.loops.stage import source_lines
from opkiln.loops.steps import BATCH_ORIGIN, BATCH_RUN, is_skeleton, loops_in
from opkiln.target.isa import InstructionSet


@dataclass(frozen=True)
class Function:
    prologue: list[Line]
    lines: list[Line]


@dataclass(frozen=True)
class OperandView:
    name: str
    port: int
    element_bytes: int
    rank: int
    flags: list[str]
    reaches: list[tuple[int, int, int] | None]


@dataclass(frozen=True)
class NestView:
    name: str
    comment: list[str]
    run: Function
    measure: list[Line]
    axes: list[tuple[C, int]]
    work: C
    is_wasteful: C | None
    is_needed: C | None
    private_bytes: list[C]
    operands: list[OperandView]
    flags: list[str]
    has_product: bool
    is_skeleton: bool


@dataclass(frozen=True)
class PlanView:
    """`counts` pairs each `at_most` size's slot with the workspace that holds its value."""

    name: str
    variant: Variant
    nests: list[NestView]
    prologue: list[Line]
    workspaces: list[tuple[str, C]]
    counts: list[tuple[int, int]]
    condition: tuple[list[Line], C] | None


@dataclass(frozen=True)
class ScheduleView:
    """`kernels` has the plans of each callee, and last the kernel's own, by the prefix of their names."""

    kernels: dict[str, list[PlanView]]
    headers: list[str]
    products: list[Library]
    has_long_chains: bool
    size_count: int
    most_ports: int  # of a callee; 0 without any


def schedule_view(schedule: Kernel[Plan], isa: InstructionSet) -> ScheduleView:
    headers: set[str] = set()
    callees = [callee for plan in schedule.plans for callee in plan.callees]
    kernels = {f"callee{number}_": callee for number, callee in enumerate(callees)} | {"": schedule}
    views = {
        prefix: [
            _plan_view(prefix, variant, each, plan, isa, headers)
            for variant, plan in zip(each.variants, each.plans, strict=True)
        ]
        for prefix, each in kernels.items()
    }
    nests = [nest for each in kernels.values() for plan in each.plans for nest in plan.nests]
    products = sorted({shape.library for nest in nests for shape in nest.products})
    has_long_chains = any(
        loop.vector and is_long_chain(loop) for nest in nests for loop in loops_in(nest.block)
    )
    most_ports = max((len(port_numbers(callee.program)) for callee in callees), default=0)
    return ScheduleView(
        views, sorted(headers), products, has_long_chains, len(schedule.program.signature.sizes), most_ports
    )


def _plan_view(
    prefix: str, variant: Variant, schedule: Kernel[Plan], plan: Plan, isa: InstructionSet, headers: set[str]
) -> PlanView:
    program, name, nests = schedule.program, prefix + variant, []
    for number, nest in enumerate(plan.nests):
        read_later = {buffer for later in plan.nests[number + 1 :] for buffer in effects(later.block).buffers}
        nests.append(_nest_view(f"{name}_{number}", schedule, plan, nest, read_later, isa, headers))
    prologue = Prologue(program, plan)
    shared = [buffer.name for buffer in shared_buffers(plan)]
    workspaces = [
        (c_comment(buffer.name), prologue.value(byte_count(buffer))) for buffer in shared_buffers(plan)
    ]
    sizes = program.signature.sizes
    counts = [
        (sizes.index(size.name), shared.index(size.name))
        for size in counted_sizes(program)
        if size.name in shared
    ]
    test = Prologue(program, plan)
    condition = (test.lines, test.value(holds)) if (holds := schedule.conditions.get(variant)) else None
    return PlanView(name, variant, nests, prologue.lines, workspaces, counts, condition)


def _nest_view(
    name: str,
    schedule: Kernel[Plan],
    plan: Plan,
    nest: Nest,
    read_later: Set[str],
    isa: InstructionSet,
    headers: set[str],
) -> NestView:
    program, inside = schedule.program, effects(nest.block)
    buffers = [buffer for buffer in plan.buffers.values() if buffer.name in inside.buffers]
    streamable = {
        use.buffer
        for use in nest.footprints
        if use.is_overwritten and not plan.buffers[use.buffer].is_updated
    }

    is_batched = BATCH_RUN in inside.reads or any(loop.var == BATCH_INDEX for loop in loops_in(nest.block))
    is_batched |= any(buffer.batched for buffer in buffers)
    is_sequential = not nest.products and BATCH_RUN in inside.reads and not _has_free_batch(nest)
    rescans = any(axis.rescans for axis in nest.grid)
    polls = place_polls(nest, is_divisible=not (is_sequential or rescans))

    opening = Prologue(program, plan, nest)
    strides = (buffer.stride(axis) for buffer in buffers for axis in range(len(buffer.shape)))
    opening.need(inside.reads | {var for stride in strides for var in free_vars(stride)})
    for buffer in buffers:
        opening.pointer(buffer, is_written=buffer.name in inside.stores)
    body = NestBody(
        opening.printer,
        inside.assigned,
        set(),
        isa.vector_bytes,
        streamable - read_later,
        schedule.aliases,
        headers,
        # An omitted input is a broadcast, and tiles are too small for the driver to give them a dense copy.
        any_stride={
            port.name for port in program.signature.inputs if port.default is not None and nest.products
        },
        polls=polls,
    )
    lines = body.block(nest.block)
    run = Function(without_unused(opening.lines, lines), lines)

    measure = Prologue(program, plan, nest)
    flags = {
        "is_batched": is_batched,
        "is_sequential": is_sequential,
        "is_ordered": BATCH_ORIGIN in inside.reads
        or any(b.batched and (b.home is Home.SHARED or b.is_packed) for b in buffers),
        "may_have_too_few_tasks": nest.may_have_too_few_tasks,
        "shares_work": any(axis.shares_work for axis in nest.grid),
        "rescans": rescans,
        "polls": bool(polls),
        "breaks": any(breaks(loop.body) for loop in loops_in(nest.block)),
    }
    return NestView(
        name=name,
        comment=list(map(c_comment, source_lines(nest.sources))),
        run=run,
        axes=[(measure.value(axis.extent), axis.granule) for axis in nest.grid],
        work=measure.value(nest.work),
        is_wasteful=None if nest.is_wasteful == FALSE else measure.value(nest.is_wasteful),
        is_needed=None if nest.condition == TRUE else measure.value(nest.condition),
        private_bytes=[
            measure.value(byte_count(buffer)) for buffer in buffers if buffer.home is Home.PRIVATE
        ],
        measure=measure.lines,
        operands=[_operand_view(use, program, plan, nest) for use in nest.footprints],
        flags=[flag for flag, is_set in flags.items() if is_set],
        has_product=bool(nest.products),
        is_skeleton=is_skeleton(nest.block),
    )


def _has_free_batch(nest: Nest) -> bool:
    return any(axis.var == BATCH_INDEX for axis in nest.grid)


def _operand_view(use: Footprint, program: Program, plan: Plan, nest: Nest) -> OperandView:
    buffer = plan.buffers[use.buffer]
    slots = {axis.var: slot for slot, axis in enumerate(nest.grid)}
    flags = {
        "is_batched": buffer.batched,
        "is_written": use.is_written,
        "is_overwritten": use.is_overwritten,
        "wants_unit_stride": use.wants_unit_stride,
    }
    return OperandView(
        use.buffer,
        port_numbers(program)[use.buffer],
        buffer.dtype.bytes,
        len(buffer.shape),
        [flag for flag, is_set in flags.items() if is_set],
        [(slots[reach.grid_axis], reach.before, reach.after) if reach else None for reach in use.reaches],
    )
