"""An op's kernels as C files, with the run-time files that they need."""

from functools import cache
from pathlib import Path

from opkiln.backends.cpu.bodies import passthrough_for
from opkiln.backends.cpu.emit.kernel import ScheduleView, schedule_view
from opkiln.backends.cpu.schedule.libraries import Library
from opkiln.backends.cpu.schedule.pipeline import schedule, schedule_guards
from opkiln.emit.jinja import render
from opkiln.emit.layout import lay_out
from opkiln.emit.passthrough import packed_ports, passthrough_view
from opkiln.emit.simd import simd_sources
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.emit.text import c_comment, c_string
from opkiln.ir.program import Op, Program
from opkiln.passes.flat import FLAT_BATCH
from opkiln.target.devices import DeviceKind, kernel_symbol
from opkiln.target.isa import InstructionSet

_DRIVER = (
    "kernel.h",
    "loops.h",
    "walk.h",
    "tiny.h",
    "copy.h",
    "driver.c",
    "walk.c",
    "staging.c",
    "copy.c",
    "threads.c",
)
_PASSTHROUGH = ("layout.h", "packed.h", "packed.c")
_FLAT = ("layout.h", "flat.h", "flat.c")


def kernel_sources(op: Op, isa: InstructionSet) -> Sources:
    name, sources = op.signature.name, Sources()
    for number, program in enumerate(op.programs):
        sources |= program_sources(
            program, kernel_symbol(name, number, DeviceKind.CPU), isa, f"{name}.{number}"
        )
    return sources


def program_sources(program: Program, symbol: str, isa: InstructionSet, stem: str = "") -> Sources:
    """One kernel, in a file that is named `stem`, or else after its symbol."""
    path = f"kernels/{stem or symbol.removeprefix('ok_').removeprefix('kernel_')}"
    return (
        runtime_sources(".", "opkiln.h")
        | runtime_sources("cpu", *_DRIVER)
        | _kernel(program, symbol, path, isa)
    )


def _kernel(program: Program, symbol: str, path: str, isa: InstructionSet) -> Sources:
    signature = program.signature
    body = passthrough_for(program, isa)
    scheduled = schedule_guards(program, isa) if body else schedule(program, isa)
    view = schedule_view(scheduled, isa)
    inputs = [port.name for port in signature.inputs]
    common = {
        "op": signature.name,
        "symbol": symbol,
        "banner": c_comment(f"{signature.name} ({program.label})" if program.label else signature.name),
        "spec": c_comment(Path(signature.location.file).name),
        "isa": isa,
        "schedule": view,
        "may_share": [
            sum(1 << inputs.index(name) for name in scheduled.shareable.get(port.name, ()))
            for port in signature.outputs
        ]
        or [0],
        "lay_out": lay_out,
    }
    if body is None:
        sizes, runtime = scheduled.program.signature.sizes, _support(view, isa)
        if FLAT_BATCH.name in sizes:
            rows = sizes.index(FLAT_BATCH.name)
            text = render("kernel/flat.c.j2", **common, ports=packed_ports(program), rows=rows)
            runtime |= runtime_sources("cpu", *_FLAT)
        else:
            text = render("kernel/compute.c.j2", **common)
        return Sources({f"{path}.c": text}, interleaved=(f"{path}.c",) * view.has_long_chains) | runtime
    wrapper = {**common, "body": passthrough_view(program, body), "path": c_string(f"{path}.c")}
    files = {f"{path}.c": render("kernel/passthrough.c.j2", **wrapper)}
    beside_spec = str(Path(signature.location.file).resolve().parent)
    return (
        Sources(files, body.libraries, (beside_spec,))
        | runtime_sources("cpu", *_PASSTHROUGH)
        | _support(view, isa)
    )


def _support(view: ScheduleView, isa: InstructionSet) -> Sources:
    sources = simd_sources(isa, ["simd/scalar.h", *view.headers])
    if view.most_ports:
        sources |= runtime_sources("cpu", "steps.h", "steps.c")
    for library in view.products:
        sources |= micro_kernels(library, isa)
    return sources


@cache
def micro_kernels(library: Library, isa: InstructionSet) -> Sources:
    lanes = isa.vector_bytes * 8 // int(library.element[1:])
    vector, extended = f"{library.element}x{lanes}", library.extended(isa)
    # Two vectors of columns by as many rows as leave registers for the operands.
    rows = 6 if isa.registers == 16 else 12
    text = render(
        f"kernel/{library.template}.c.j2",
        library=library,
        extended=extended,
        V=vector,
        lanes=lanes,
        rows=rows,
        isa=isa,
    )
    own = Sources({f"runtime/{library.name}.c": text}) | (
        micro_kernels(extended, isa) if extended else Sources()
    )
    return own | runtime_sources("cpu", "product.h") | simd_sources(isa, [f"simd/{vector}.h"])
