"""The one way in to the back ends: the kernels of an op or a graph, for one kind of device."""

from collections.abc import Sequence

from opkiln.backends import cpu
from opkiln.backends.cpu.bodies import passthrough_for
from opkiln.emit.jinja import render
from opkiln.emit.sources import Sources
from opkiln.emit.text import c_string
from opkiln.errors import compiling
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Options
from opkiln.ir.program import Op, Program
from opkiln.package.library import callee_sources
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.target.devices import DeviceKind, kernel_symbol
from opkiln.target.isa import InstructionSet


def kernel_sources(op: Op, kind: DeviceKind, isa: InstructionSet, options: Options) -> Sources:
    """They export `kernel_symbol(op, number, kind)` for each of the op's programs."""
    with compiling(op.signature.name):
        return _kernel_sources(op, kind, isa, options)


def _kernel_sources(op: Op, kind: DeviceKind, isa: InstructionSet, options: Options) -> Sources:
    if isinstance(op, GraphOp):
        from opkiln.graph.emit.control import callee_symbol
        from opkiln.graph.emit.sources import graph_sources

        sources = graph_sources(op, kind, isa, options)
        for callee in op.callees.values():
            sources |= graph_sources(callee, DeviceKind.CPU, isa, options)
            sources |= callee_sources(callee, callee_symbol("%s"))
        return sources

    name = op.signature.name
    symbols = [kernel_symbol(name, number, kind) for number in range(len(op.programs))]
    if missing := _missing_body(op.programs[0], kind, isa):
        check_bodies(op, options.devices, isa)
        text = render("kernel/absent.c.j2", symbols=symbols, message=c_string(f"{name}: {missing.message}"))
        return Sources({f"kernels/{name}.{kind}.c": text})
    if kind is DeviceKind.CPU:
        return cpu.kernel_sources(op, isa)

    from opkiln.backends import gpu

    return gpu.module_sources(name, dict(zip(symbols, op.programs, strict=True)), kind)


def check_bodies(op: Op, kinds: Sequence[DeviceKind], isa: InstructionSet) -> None:
    """An op must run on one of the devices at least. On the others, a call raises."""
    if not isinstance(op, GraphOp):
        missing = [_missing_body(op.programs[0], kind, isa) for kind in kinds]
        if all(missing):
            raise SpecError(filter(None, missing))


def _missing_body(program: Program, kind: DeviceKind, isa: InstructionSet) -> Diagnostic | None:
    try:
        if kind is DeviceKind.CPU:
            passthrough_for(program, isa)
        else:
            from opkiln.backends.gpu.emit import passthrough

            passthrough.passthrough_for(program, kind)
    except SpecError as error:
        return error.diagnostics[0]
    return None
