"""A body in a device's own language, as a file of its own, and the launch that starts it."""

from dataclasses import dataclass

from opkiln.backends.gpu.emit.functions import HEADER_WORDS
from opkiln.backends.gpu.emit.host import words_of
from opkiln.backends.gpu.emit.library import FLOAT64, prelude
from opkiln.backends.gpu.emit.module import Module
from opkiln.backends.gpu.emit.symbols import HostSymbols
from opkiln.emit.jinja import render
from opkiln.emit.passthrough import passthrough_view
from opkiln.emit.printer import C, literal
from opkiln.emit.symbols import byte_count
from opkiln.emit.text import c_string
from opkiln.ir.construct import integer
from opkiln.ir.expressions import ONE, Cast, Const, Expr, Var
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import Program
from opkiln.ir.statements import Opaque
from opkiln.loops.buffers import Buffer, Home
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.dtypes import DType
from opkiln.target.devices import DeviceKind

_USUAL_BLOCKS = {0: (1,), 1: (256,), 2: (16, 16), 3: (8, 8, 4)}
_TYPES = {DType.BOOL: "ok_bool", DType.FLOAT32: "float", DType.FLOAT64: "double"}


@dataclass(frozen=True)
class BodyView:
    """`counts` has the slot of each `at_most` size, and its name."""

    module: Module
    function: str
    text: str
    needs: tuple[str, ...]
    workspaces: list[C]
    port_count: int
    counts: list[tuple[int, str]]
    words: list[C]
    threads: list[C]
    block: list[C]


def passthrough_for(program: Program, kind: DeviceKind) -> Opaque | None:
    """The device's own body, or None for `compute`."""
    own = next((body for body in program.passthrough if body.language == kind.language), None)
    if own or program.statements or not program.passthrough:
        return own
    at_hand = ", ".join(dict.fromkeys(body.language for body in program.passthrough))
    message = f"op `{program.signature.name}` has no body for the device {kind}; it has only {at_hand}"
    fix = f"add `compute`, or a passthrough with `language: {kind.language}`"
    raise SpecError([Diagnostic(program.signature.location, message, fix)])


def body_view(program: Program, body: Opaque, module: Module, symbols: HostSymbols, banner: str) -> BodyView:
    signature, dtypes = program.signature, program.declared_dtypes
    read_only = {port.name for port in signature.inputs} - {port.updates for port in signature.outputs}
    counted = [size.name for size in counted_sizes(program)]
    scalars = [Var(name) for name in signature.sizes if name not in counted]
    scalars += (attr.var for attr in signature.attrs)
    # A float attr comes in both widths, for a device without float64.
    words: list[Expr] = []
    declarations = []
    for var in scalars:
        declarations.append((var.dtype.value, var.name, HEADER_WORDS + len(words)))
        words += [var, Cast(var, DType.FLOAT32)] if var.dtype.is_float else [var]

    quoted = passthrough_view(program, body)
    view = {
        "banner": banner,
        "path": c_string(module.path),
        "name": f"ok_{module.name}",
        "dialect": module.dialect.name,
        "dtypes": {*dtypes.values(), *program.types.values()},
        "typedefs": [(_c_type(dtype), name) for name, dtype in program.types.items()],
        "pointers": [
            ("const " * (name in read_only) + _c_type(dtype), name) for name, dtype in dtypes.items()
        ],
        "counted": counted,
        "scalars": declarations,
        "choices": [_choice(name, choice) for name, choice in program.choices.items()],
        "word_count": HEADER_WORDS + len(words),
        "preamble": quoted.preamble,
        "function": quoted.function,
    }
    opening = prelude([render("gpu/passthrough.j2", prelude="", **view)], module.dialect)
    threads, block = _launch_shape(body)
    shapes = {port.name: program.tensors[port.name].shape for port in signature.workspaces}
    return BodyView(
        module,
        f"ok_{module.name}",
        render("gpu/passthrough.j2", prelude=opening, **view),
        (FLOAT64,) * (DType.FLOAT64 in dtypes.values()),
        [symbols.value(byte_count(Buffer(name, dtypes[name], s, Home.SHARED))) for name, s in shapes.items()],
        len(signature.inputs) + len(signature.outputs),
        [(signature.sizes.index(name), name) for name in counted],
        words_of(words, symbols),
        list(map(symbols.value, threads)),
        list(map(symbols.value, block)),
    )


def _launch_shape(body: Opaque) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Without `threads` there is one block, and without `block` either it has one thread."""
    block = body.block or tuple(map(integer, _USUAL_BLOCKS[len(body.threads)]))
    threads, block = ((*sizes, ONE, ONE)[:3] for sizes in (body.threads or block, block))
    return threads, block


def _c_type(dtype: DType) -> str:
    return _TYPES.get(dtype, f"ok_{dtype}" if dtype.is_half else f"{dtype}_t")


def _choice(name: str, choice: str | int | float) -> tuple[str, str, str]:
    if isinstance(choice, str):
        return "ok_text", name, c_string(choice)
    dtype = DType.FLOAT64 if isinstance(choice, float) else DType.INT64
    return "ok_real" if dtype.is_float else "int64_t", name, literal(Const(choice, dtype)).text
