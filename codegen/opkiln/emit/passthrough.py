"""The view of a C passthrough body that `kernel/passthrough.c.j2` lays out."""

from dataclasses import dataclass

from opkiln.emit.printer import literal, scalar_c
from opkiln.emit.symbols import byte_count, call_fields
from opkiln.emit.text import c_string
from opkiln.ir.expressions import Const
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import Choice, Program
from opkiln.ir.statements import Code, Opaque
from opkiln.loops.buffers import Buffer, Home
from opkiln.spec.dtypes import DType

_C_TYPES = {
    DType.BOOL: "bool",
    DType.FLOAT16: "ok_float16",
    DType.BFLOAT16: "ok_bfloat16",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}


@dataclass(frozen=True)
class Quoted:
    """Users' code, indented as in the spec, so that a compiler's lines and columns are the spec's."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Parameter:
    declaration: str
    argument: str


@dataclass(frozen=True)
class PackedPort:
    name: str
    element_bytes: int
    rank: int
    is_batched: bool
    is_written: bool
    updates: int


@dataclass(frozen=True)
class PassthroughView:
    typedefs: list[tuple[str, str]]
    parameters: list[Parameter]
    counted: list[tuple[str, int]]
    ports: list[PackedPort]
    workspace_bytes: list[str]
    preamble: Quoted | None
    function: Quoted


def packed_ports(program: Program) -> list[PackedPort]:
    signature = program.signature
    inputs = [port.name for port in signature.inputs]
    return [
        PackedPort(
            port.name,
            program.tensors[port.name].dtype.bytes,
            len(port.shape),
            port.batched,
            is_written=port.name not in inputs,
            updates=inputs.index(port.updates) if port.updates else -1,
        )
        for port in (*signature.inputs, *signature.outputs)
    ]


def passthrough_view(program: Program, body: Opaque) -> PassthroughView:
    signature = program.signature
    inputs = [port.name for port in signature.inputs]
    updated = {port.updates for port in signature.outputs}
    counted = [size.name for size in counted_sizes(program)]
    symbols = call_fields(signature, "ok_in")

    dtypes = program.declared_dtypes
    parameters = [
        Parameter(
            f"{'const ' * (name in inputs and name not in updated)}{_c_type(dtype)} *{name}",
            f"ok_pointers[{n}]",
        )
        for n, (name, dtype) in enumerate(dtypes.items())
    ]
    parameters += (
        Parameter(f"const {_c_type(var.dtype)} {var.name}", value)
        for var, value in symbols.items()
        if var.name not in counted
    )
    parameters += (_choice(name, choice) for name, choice in program.choices.items())
    workspaces = (
        Buffer(w.name, dtypes[w.name], program.tensors[w.name].shape, Home.SHARED)
        for w in signature.workspaces
    )
    return PassthroughView(
        typedefs=[(_c_type(dtype), name) for name, dtype in program.types.items()],
        parameters=parameters,
        counted=[(name, signature.sizes.index(name)) for name in counted],
        ports=packed_ports(program),
        workspace_bytes=[scalar_c(byte_count(workspace), symbols) for workspace in workspaces],
        preamble=_quoted(body.preamble) if body.preamble else None,
        function=_quoted(body.function),
    )


def _c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype, f"{dtype}_t")


def _choice(name: str, choice: Choice) -> Parameter:
    if isinstance(choice, str):
        return Parameter(f"const char *const {name}", c_string(choice))
    dtype = DType.FLOAT64 if isinstance(choice, float) else DType.INT64
    return Parameter(f"const {_c_type(dtype)} {name}", literal(Const(choice, dtype)).text)


def _quoted(code: Code) -> Quoted:
    margin = " " * (code.location.column - 1)
    lines = code.text.rstrip().split("\n")
    # A continued line is part of the one before it, and a margin would change its text.
    starts = (not previous.endswith("\\") for previous in ["", *lines])
    text = "\n".join(
        margin + line if line and is_start else line for line, is_start in zip(lines, starts, strict=False)
    )
    return Quoted(c_string(code.location.file), code.location.line, text)
