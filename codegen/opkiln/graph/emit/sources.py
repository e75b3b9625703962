"""A graph as C: the tables that run it, each of its kernels once, and its weights."""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from operator import or_
from pathlib import Path

from opkiln.backends import cpu
from opkiln.emit.jinja import render
from opkiln.emit.simd import simd_sources
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.emit.text import c_comment
from opkiln.graph.emit.control import control_sources
from opkiln.graph.emit.tables import route_view
from opkiln.graph.emit.weights import WeightFiles
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Launch, Options
from opkiln.graph.planning import plans_by_preference
from opkiln.progress import counted, stage
from opkiln.target.devices import Device, DeviceKind, kernel_symbol
from opkiln.target.isa import InstructionSet


def graph_sources(op: GraphOp, kind: DeviceKind, isa: InstructionSet, options: Options) -> Sources:
    """For calls whose arrays are on a device of this kind."""
    name, weights = op.signature.name, WeightFiles()
    symbol_of = partial(_symbol, f"{name}_{kind}")
    launches: dict[str, Launch] = {}
    variants, has_devices = [], False
    for number, (graph, program) in enumerate(zip(op.graphs, op.programs, strict=True)):
        with stage(f"Planning {name}"):
            plans = plans_by_preference(graph, options, Device(kind))
        launches |= {
            symbol_of(step): step for plan in plans for step in plan.steps if isinstance(step, Launch)
        }
        routes = [route_view(plan, symbol_of, weights) for plan in plans]
        has_devices |= any(route.has_devices for route in routes)
        variants.append(
            {"symbol": kernel_symbol(name, number, kind), "label": c_comment(program.label), "routes": routes}
        )

    files = weights.files()
    tables = render(
        "graph/runner.c.j2",
        name=name,
        kind=kind,
        spec=c_comment(Path(op.signature.location.file).name),
        kernels=launches,
        callers=[symbol for symbol, launch in launches.items() if launch.call.control],
        files=[(path, len(data)) for path, data in files],
        variants=variants,
        has_devices=has_devices,
    )
    runtime = ["blocks.h", "runner.h", "runner.c", *["weights.c"] * bool(files)]
    runtime += ["devices.c", "uploads.h", "uploads.c"] * has_devices
    own = Sources({f"graphs/{name}.{kind}.c": tables}, weights=dict(files)) | runtime_sources(
        "graph", *runtime
    )
    return reduce(or_, _kernels(f"{name}_{kind}", launches, isa), own | simd_sources(isa, ["simd/scalar.h"]))


def _symbol(module: str, launch: Launch) -> str:
    """Graphs share their CPU kernels. On a device, each has a module of its own."""
    kind = launch.device.kind
    return f"ok_kernel_{launch.kernel}" if kind is DeviceKind.CPU else f"ok_{kind}_{module}_{launch.kernel}"


def _kernels(module: str, launches: Mapping[str, Launch], isa: InstructionSet) -> Iterator[Sources]:
    for symbol, launch in counted("Scheduling kernels", launches.items()):
        if launch.call.control:
            yield control_sources(launch.call, launch.call.control, symbol)
        elif launch.parallel:
            from opkiln.graph import parallel

            yield parallel.kernel_sources(launch, symbol, isa)
        elif launch.device.kind is DeviceKind.CPU:
            yield cpu.program_sources(launch.call.program, symbol, isa)
    for kind in (DeviceKind.CUDA, DeviceKind.OPENCL):
        if programs := {
            symbol: each.call.program for symbol, each in launches.items() if each.device.kind is kind
        }:
            from opkiln.backends import gpu

            yield gpu.module_sources(f"graph_{module}", programs, kind)
