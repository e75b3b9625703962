"""A kernel that runs a node's pieces on this machine's threads. `graph/parts.h` has the tables' layout."""

from dataclasses import dataclass
from pathlib import Path

from opkiln.backends.cpu.sources import program_sources
from opkiln.emit.jinja import render
from opkiln.emit.printer import scalar_c
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.emit.symbols import call_fields
from opkiln.emit.text import c_comment, c_string
from opkiln.graph.model import Scheme
from opkiln.graph.parallel.derived import can_fail
from opkiln.graph.parallel.division import divide
from opkiln.graph.parallel.model import BatchSplit, Cut, LengthSplit, Lookup, Pooling, RowUpdate
from opkiln.graph.plan import Launch
from opkiln.ir.expressions import Var
from opkiln.ir.program import Port, Program
from opkiln.target.isa import InstructionSet


@dataclass(frozen=True)
class _SplitPort:
    name: str
    element_bytes: int
    cut: str
    axis: int
    rank: int
    is_updated: bool


@dataclass(frozen=True)
class _ShardPort:
    """`source` is a port of the whole, or else the number of a partial result."""

    name: str
    role: str
    source: int
    element_bytes: int


@dataclass(frozen=True)
class _Partial:
    name: str
    element_bytes: int
    is_batched: bool
    shape: list[str]


def kernel_sources(launch: Launch, symbol: str, isa: InstructionSet) -> Sources:
    """An `ok_kernel` with the ports, sizes and attrs of the launch's program."""
    program, parallel = launch.call.program, launch.parallel
    assert parallel
    view: dict[str, object]
    if parallel.scheme is Scheme.NONE:
        kind, kernels, view = "alone", {"whole": program}, {}
    else:
        match divide(launch.call, parallel):
            case BatchSplit() | LengthSplit() as split:
                kind, kernels, view = "split", {"piece": split.piece}, _split_view(program, split)
            case Pooling() as pooling:
                kernels = {"shard": pooling.shard, "combine": pooling.combine}
                kind, view = "shards", _shards_view(program, pooling)
            case RowUpdate() as update:
                kind, kernels, view = "shards", {"shard": update.shard}, _shards_view(program, update)
            case Lookup():
                # All shards are in the one memory, so no row has to be fetched.
                return program_sources(program, symbol, isa)

    signature = program.signature
    text = render(
        f"graph/parts_{kind}.c.j2",
        symbol=symbol,
        op=c_string(signature.name),
        banner=c_comment(f"{signature.name} under `{parallel.scheme}`"),
        spec=c_comment(Path(signature.location.file).name),
        parts=parallel.parts or 0,
        output_count=len(signature.outputs),
        **view,
    )
    sources = Sources({f"kernels/{symbol.removeprefix('ok_').removeprefix('kernel_')}.c": text})
    if kind != "alone":
        sources |= runtime_sources("graph", "parts.[ch]", f"parts_{kind}.c")
    for name, kernel in kernels.items():
        sources |= program_sources(kernel, f"{symbol}_{name}", isa)
    return sources


def _ports(program: Program) -> tuple[Port, ...]:
    return (*program.signature.inputs, *program.signature.outputs)


def _slot(program: Program, size: Var | None) -> int | None:
    return program.signature.sizes.index(size.name) if size else None


def _split_view(program: Program, split: BatchSplit | LengthSplit) -> dict[str, object]:
    piece, names = split.piece, [port.name for port in _ports(program)]
    updated = {port.updates for port in program.signature.outputs if port.updates}
    is_batch = isinstance(split, BatchSplit)
    rows = split.rows if isinstance(split, BatchSplit) else split.segments
    keys = split.keys if isinstance(split, LengthSplit) else Cut(rows.size, {})

    def row(port: Port) -> _SplitPort:
        axis = {**rows.axes, **keys.axes}.get(port.name, 0)
        cut = "OK_CUT_KEYS" if port.name in keys.axes else "OK_CUT_ROWS"
        cut = "OK_CUT_BATCH" if axis is None else cut if axis else "OK_UNCUT"
        element_bytes = program.tensors[port.name].dtype.bytes
        return _SplitPort(
            c_comment(port.name), element_bytes, cut, axis or 0, len(port.shape), port.name in updated
        )

    slots = {"rows": _slot(piece, rows.size), "keys": None, "origin": None, "whole_batch": None}
    length: int | None = None
    is_signed = False
    if isinstance(split, BatchSplit):
        slots |= {"origin": _slot(piece, split.origin), "whole_batch": _slot(piece, split.whole)}
    else:
        slots["keys"] = _slot(piece, keys.size)
        length, is_signed = names.index(split.length), not program.tensors[split.length].dtype.is_unsigned
    return {
        "ports": [row(port) for port in _ports(program)],
        "slots": slots,
        "length": length,
        "is_signed": is_signed,
        "needs_backup": bool(updated) and (not is_batch or can_fail(piece)),
    }


def _shards_view(program: Program, division: Pooling | RowUpdate) -> dict[str, object]:
    names = [port.name for port in _ports(program)]
    shard, sizes = division.shard, division.sizes
    combine = division.combine if isinstance(division, Pooling) else None
    partials = [port.name for port in shard.signature.outputs] if combine else []

    def rows(kernel: Program) -> list[_ShardPort]:
        return [row(port.name, kernel.tensors[port.name].dtype.bytes) for port in _ports(kernel)]

    def row(name: str, element_bytes: int) -> _ShardPort:
        if name in partials:
            return _ShardPort(name, "OK_PARTIAL", partials.index(name), element_bytes)
        role = "OK_TABLE" if name in division.tables else "OK_SHARED"
        return _ShardPort(name, role, names.index(name), element_bytes)

    symbols = call_fields(program.signature, "call")
    tensors = (shard.tensors[name] for name in partials)
    return {
        "kernels": {"shard": rows(shard), **({"combine": rows(combine)} if combine else {})},
        "partials": [
            _Partial(t.name, t.dtype.bytes, t.batched, [scalar_c(n, symbols) for n in t.shape[t.batched :]])
            for t in tensors
        ],
        "table": names.index(division.tables[0]),
        "slots": {
            "rows": _slot(shard, sizes.rows),
            "part": _slot(shard, sizes.part),
            "parts": _slot(shard, sizes.parts),
            "combined_parts": _slot(combine, sizes.parts) if combine else None,
        },
    }
