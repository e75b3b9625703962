"""The view of the host's side of a kernel, which `gpu/host.c.j2` lays out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from opkiln.backends.gpu.emit.functions import device_function
from opkiln.backends.gpu.emit.module import Module
from opkiln.backends.gpu.emit.printer import to_word
from opkiln.backends.gpu.emit.symbols import HostSymbols
from opkiln.backends.gpu.schedule.cublas import Matrices, PlainProduct, plain_product
from opkiln.backends.gpu.schedule.model import (
    BLOCK_BITS,
    FusedTiles,
    Launch,
    Plan,
    Scan,
    Teams,
    Threads,
    Tiles,
)
from opkiln.backends.gpu.schedule.workspaces import private_buffers, shared_buffers
from opkiln.emit.lines import Line
from opkiln.emit.messages import failure_arguments
from opkiln.emit.printer import C, prefix
from opkiln.emit.symbols import byte_count
from opkiln.emit.text import c_comment, c_string
from opkiln.ir.checks import Failure
from opkiln.ir.construct import any_of, call, constant, integer
from opkiln.ir.expressions import FALSE, ONE, TRUE, Cast, Expr, Select
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import Program
from opkiln.loops.buffers import Buffer
from opkiln.loops.effects import effects
from opkiln.loops.stage import source_lines
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class ProductView:
    """`sizes` and `matrices` are the fields of an `ok_product`."""

    sizes: dict[str, C]
    matrices: dict[str, list[str]]
    is_folded: bool
    sums_dtype: str
    is_offered: C | None


@dataclass(frozen=True)
class LaunchView:
    """`private` has the name of each private buffer, and its bytes for one point."""

    comment: list[str]
    function: int
    needs: tuple[str, ...]
    points: C
    bits: C
    words: list[C]
    addresses: list[str]
    sites: list[tuple[str, str]]
    private: list[tuple[str, C]]
    product: ProductView | None
    is_needed: C | None
    shared_bytes: int


@dataclass(frozen=True)
class RepeatView:
    var: str
    start: C
    stop: C
    steps: list["LaunchView | RepeatView"]


@dataclass(frozen=True)
class PlanView:
    """`counts` pairs each `at_most` size's slot with the workspace that holds its value."""

    prologue: list[Line]
    unfit: C | None
    guards: list[tuple[C, list[str]]]
    workspaces: list[tuple[str, C]]
    steps: list[LaunchView | RepeatView]
    launches: list[LaunchView]
    counts: list[tuple[int, str]]


def plan_view(program: Program, plan: Plan, module: Module, symbols: HostSymbols) -> PlanView:
    value, shared = symbols.value, shared_buffers(plan)
    unfit = None if plan.unfit == FALSE else value(plan.unfit)
    guards = [(prefix("!", value(g.condition)), failure_arguments(g.failure, value)) for g in plan.guards]
    workspaces = [(symbols.names.declare(b.name, b.name), value(_bytes_needed(b, plan))) for b in shared]
    launches: list[LaunchView] = []

    def steps(inside: Sequence[Launch], depth: int) -> Iterator[LaunchView | RepeatView]:
        for repeats, group in groupby(inside, lambda launch: launch.repeats[depth : depth + 1]):
            run = list(group)
            for repeat in repeats:
                ends = value(repeat.start), value(repeat.stop)
                yield RepeatView(symbols.counter(repeat.var), *ends, list(steps(run, depth + 1)))
            for launch in () if repeats else run:
                launches.append(_launch_view(launch, program, plan, module, symbols))
                yield launches[-1]

    counts = [
        (program.signature.sizes.index(size.name), symbols.names[size.name])
        for size in counted_sizes(program)
        if any(buffer.name == size.name for buffer in shared)
    ]
    return PlanView(symbols.lines, unfit, guards, workspaces, list(steps(plan.launches, 0)), launches, counts)


def _bytes_needed(buffer: Buffer, plan: Plan) -> Expr:
    """None, in a call that skips all the launches that use it."""
    users = (launch for launch in plan.launches if buffer.name in effects(launch.block).buffers)
    is_used = any_of(TRUE if launch.repeats else launch.condition for launch in users)
    size = byte_count(buffer)
    return size if is_used == TRUE else Select(is_used, size, constant(0, size.dtype))


def words_of(parameters: Iterable[Expr], symbols: HostSymbols) -> list[C]:
    return [to_word(symbols.value(expr), expr.dtype) for expr in parameters]


def _launch_view(
    launch: Launch, program: Program, plan: Plan, module: Module, symbols: HostSymbols
) -> LaunchView:
    form = launch.form
    plain = None
    if isinstance(form, Tiles) and form.offers_cublas != FALSE:
        plain = plain_product(form, dict(plan.buffers))
    function = device_function(launch, program, plan, takes_sums=bool(plain and not plain.result))
    entry = module.add(function.text)
    bits = (
        form.bits
        if isinstance(form, Teams | Scan)
        else integer(0 if isinstance(form, Threads) else BLOCK_BITS)
    )
    private = []
    for buffer in (buffer for buffer in private_buffers(launch, plan) if buffer.name in function.buffers):
        size = byte_count(buffer)
        if buffer.name in launch.per_thread:
            size = call("mul", size, Cast(call("shl", ONE, bits), DType.FLOAT64))
        private.append((symbols.names.declare(buffer.name, buffer.name), symbols.value(size)))
    return LaunchView(
        comment=list(map(c_comment, source_lines(launch.sources))),
        function=entry.number,
        needs=entry.needs,
        points=symbols.value(launch.grid.chunks),
        bits=symbols.value(bits),
        words=words_of(function.parameters, symbols),
        addresses=[symbols.names[name] for name in function.buffers] + ["sums"] * function.takes_sums,
        sites=_sites(function.failures),
        private=private,
        shared_bytes=form.shared_bytes if isinstance(form, Tiles | FusedTiles) else 0,
        is_needed=None if launch.condition == TRUE else symbols.value(launch.condition),
        product=_product_view(plain, form, symbols) if plain and isinstance(form, Tiles) else None,
    )


def _sites(failures: Sequence[Failure]) -> list[tuple[str, str]]:
    """The status and the format of each `ok_fault_site`."""

    def conversion(dtype: DType) -> str:
        return {DType.FLOAT32: "%f", DType.FLOAT64: "%d"}.get(dtype, "%u" if dtype.is_unsigned else "%i")

    def text(failure: Failure) -> str:
        return failure.message.replace("%", "%%").format(
            *(conversion(value.dtype) for value in failure.values)
        )

    return [(f"OK_{failure.error.upper()}_ERROR", c_string(text(failure))) for failure in failures]


def _product_view(plain: PlainProduct, form: Tiles, symbols: HostSymbols) -> ProductView:
    def fields(side: Matrices) -> list[str]:
        strides = (symbols.value(stride).text for stride in side.strides)
        return [symbols.names[side.buffer.name], f"OK_{side.buffer.dtype.upper()}", *strides]

    spaces = {
        "count": form.shared,
        "rows": form.rows.space,
        "columns": form.columns.space,
        "depth": form.rows.depth,
    }
    sides = {"left": plain.left, "right": plain.right, "result": plain.result}
    return ProductView(
        {name: symbols.value(space.chunks) for name, space in spaces.items()},
        {name: fields(side) for name, side in sides.items() if side},
        plain.is_folded,
        f"OK_{form.total.dtype.upper()}",
        None if form.offers_cublas == TRUE else symbols.value(form.offers_cublas),
    )
