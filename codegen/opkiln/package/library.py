"""The C that turns kernels into a library: each op's plan, and the table that the library exports."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opkiln.emit.devices import device_sources
from opkiln.emit.jinja import render
from opkiln.emit.simd import simd_sources
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.emit.text import c_string
from opkiln.graph.model import GraphOp
from opkiln.ir.conversion import cast_number
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.program import DerivedSize, Op, Port, Program, Signature, SolvedSize
from opkiln.package.interface import declaration, has_axis, kernel_strides, keyword_types, results
from opkiln.package.plan import Step, plan_steps, uses_c
from opkiln.spec.dtypes import DType
from opkiln.target.devices import DeviceKind, kernel_symbol
from opkiln.target.isa import InstructionSet

_NONE = "OK_NONE"


# The rows of the tables in `runtime/plan.h`. Their strings are C.
@dataclass(frozen=True)
class PortRow:
    name: str
    declaration: str
    type: int | str
    dtype: DType
    rank: int
    batched: bool
    partner: int | str
    defaults: tuple[str, ...]


@dataclass(frozen=True)
class TypeRow:
    name: str
    stride: int
    is_keyword: bool
    dtypes: tuple[DType, ...]


@dataclass(frozen=True)
class ChoiceRow:
    name: str
    stride: int
    spellings: tuple[str, ...]


@dataclass(frozen=True)
class AttrRow:
    name: str
    dtype: DType
    has_default: bool


@dataclass(frozen=True)
class SizeRow:
    name: str
    text: str = '""'
    uses: str = '""'
    at_most: bool = False
    is_open: bool = False
    port: int | str = _NONE


@dataclass(frozen=True)
class OpTables:
    name: str
    input_count: int
    output_count: int
    result_count: int
    kernel_count: int
    has_axis: bool
    ports: tuple[PortRow, ...]
    types: tuple[TypeRow, ...]
    choices: tuple[ChoiceRow, ...]
    attrs: tuple[AttrRow, ...]
    sizes: tuple[SizeRow, ...]
    kernels: tuple[str | None, ...]
    complex_ports: Mapping[str, list[int]]  # of each kernel that has any
    is_graph: bool
    steps: tuple[Step, ...]

    @property
    def has_final_sizes(self) -> bool:
        return any(size.at_most for size in self.sizes)

    @property
    def has_open_sizes(self) -> bool:
        return any(size.is_open for size in self.sizes)


def library_sources(
    ops: Sequence[Op], isa: InstructionSet, kinds: Sequence[DeviceKind] = (DeviceKind.CPU,)
) -> Sources:
    """What to link with the ops' kernels. The result exports `ok_exported_library` and nothing else."""
    devices = device_sources(kinds)
    tables = [_tables(op, kinds) for op in ops]
    plans = render(
        "package/plans.c.j2", ops=tables, has_cpu=DeviceKind.CPU in kinds, has_devices=bool(devices.files)
    )
    return (
        simd_sources(isa, ["simd/scalar.h"])
        | runtime_sources(".", "*.[ch]")
        | Sources({"plans.c": plans})
        | devices
    )


def callee_sources(op: Op, symbol: str) -> Sources:
    """The table of an op that other kernels call, on the CPU. It is `symbol` with the op's name for `%s`."""
    text = render("package/callee.c.j2", ops=[_tables(op, (DeviceKind.CPU,))], symbol=symbol)
    return Sources({f"graphs/{op.signature.name}.plan.c": text})


def _tables(op: Op, kinds: Sequence[DeviceKind]) -> OpTables:
    signature = op.signature
    strides = kernel_strides(signature)
    keywords = keyword_types(signature)
    ports = signature.inputs + signature.outputs + signature.workspaces
    return OpTables(
        name=signature.name,
        input_count=len(signature.inputs),
        output_count=len(signature.outputs),
        result_count=len(results(signature)),
        kernel_count=len(op.programs),
        has_axis=has_axis(signature),
        ports=tuple(_port_row(signature, port) for port in ports),
        types=tuple(
            TypeRow(c_string(name), strides[name], name in keywords, dtypes)
            for name, dtypes in signature.types.items()
        ),
        choices=tuple(
            ChoiceRow(c_string(c.name), strides[c.name], tuple(c_string(repr(value)) for value in c.choices))
            for c in signature.choices
        ),
        attrs=tuple(
            AttrRow(c_string(attr.var.name), attr.var.dtype, attr.default is not None)
            for attr in signature.attrs
        ),
        sizes=_size_rows(signature),
        kernels=tuple(
            kernel_symbol(signature.name, number, kind) if kind in kinds else None
            for kind in DeviceKind
            for number in range(len(op.programs))
        ),
        complex_ports={
            kernel_symbol(signature.name, number, kind): paired
            for kind in kinds
            for number, program in enumerate(op.programs)
            if (paired := _complex_ports(program))
        },
        is_graph=isinstance(op, GraphOp),
        steps=plan_steps(signature),
    )


def _complex_ports(program: Program) -> list[int]:
    dtypes = program.declared_dtypes
    ports = (*program.signature.inputs, *program.signature.outputs)
    return [number for number, port in enumerate(ports) if dtypes[port.name].is_complex]


def _port_row(signature: Signature, port: Port) -> PortRow:
    dtypes = signature.dtypes(port)
    partners = (
        position
        for position, other in enumerate(signature.inputs + signature.outputs)
        if other.updates == port.name or other.name == port.updates
    )
    return PortRow(
        name=c_string(port.name),
        declaration=c_string(declaration(port)),
        type=_NONE if isinstance(port.dtype, DType) else list(signature.types).index(port.dtype),
        dtype=dtypes[0],
        rank=len(port.shape),
        batched=port.batched,
        partner=next(partners, _NONE),
        defaults=() if port.default is None else tuple(_element(port.default, dtype) for dtype in dtypes),
    )


def _size_rows(signature: Signature) -> tuple[SizeRow, ...]:
    inputs = [port.name for port in signature.inputs]
    rows = [SizeRow(c_string(BATCH_SIZE.name))]
    for size in signature.bindings:
        if isinstance(size, SolvedSize):
            rows.append(SizeRow(c_string(size.name), port=inputs.index(size.input)))
        elif isinstance(size, DerivedSize):
            texts = c_string(size.name), c_string(size.text), uses_c(size.value)
            rows.append(SizeRow(*texts, size.at_most, size.is_open))
    return tuple(rows)


def _element(value: bool | int | float, dtype: DType) -> str:
    """An `ok_element` that holds `value`, cast as an assignment in a body would cast it."""
    if dtype.is_complex:
        return "{.zeros = {0, 0}}"
    number = cast_number(value, dtype)
    if dtype.is_float:
        # A bfloat16 is the upper half of a float32.
        packed = struct.pack({DType.FLOAT16: ">e", DType.FLOAT64: ">d"}.get(dtype, ">f"), number)
        number = int.from_bytes(packed[: dtype.bits // 8])
    return f"{{.bits{dtype.bits} = {int(number) % (1 << dtype.bits):#x}}}"
