"""Programs as device code and host code, with the run-time files that they need."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opkiln.backends.gpu.emit.host import PlanView, plan_view
from opkiln.backends.gpu.emit.library import prelude
from opkiln.backends.gpu.emit.module import Module
from opkiln.backends.gpu.emit.passthrough import BodyView, body_view, passthrough_for
from opkiln.backends.gpu.emit.symbols import HostSymbols
from opkiln.backends.gpu.schedule.pipeline import schedule, schedule_guards
from opkiln.emit.devices import device_sources
from opkiln.emit.jinja import render
from opkiln.emit.layout import lay_out
from opkiln.emit.passthrough import PackedPort, packed_ports
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.emit.text import c_comment, c_string
from opkiln.ir.program import Program
from opkiln.target.devices import DeviceKind
from opkiln.target.dialects import DIALECTS, HOST

_RUNTIME = ("fault.h", "fault.c", "job.h", "job.c", "views.h", "views.c")
_CUBLAS = ("cublas_api.h", "cublas.h", "cublas.c")


@dataclass(frozen=True)
class KernelView:
    symbol: str
    op: str
    label: str
    ports: list[PackedPort]
    plans: list[PlanView]
    may_share: list[int]
    body: BodyView | None

    @property
    def can_fail(self) -> bool:
        return any(launch.sites for plan in self.plans for launch in plan.launches)

    @property
    def may_copy(self) -> bool:
        """Whether a port can have strides that only a packed copy makes fit."""
        return self.body is not None or any(port.is_batched for port in self.ports)


def module_sources(name: str, programs: Mapping[str, Program], kind: DeviceKind) -> Sources:
    """One file of device code and one of host code, which exports an `ok_kernel` under each key.

    Each passthrough body has a file to itself, since its preamble may define anything.
    """
    module = Module(re.sub(r"\W", "_", name), DIALECTS[kind])
    specs = dict.fromkeys(Path(program.signature.location.file).name for program in programs.values())
    banner = render(
        "gpu/banner.j2", name=c_comment(name), kind=kind, specs=c_comment(", ".join(specs))
    ).strip()
    kernels = [
        _kernel(symbol, program, kind, module, f"{module.name}_body{number}", banner)
        for number, (symbol, program) in enumerate(programs.items())
    ]
    copies = any(kernel.may_copy for kernel in kernels) or not module.entries
    copy = module.add(render("gpu/forms/copy.j2")).number if copies else -1

    uses_cublas = any(
        launch.product for kernel in kernels for plan in kernel.plans for launch in plan.launches
    )
    code = render("gpu/kernels.c.j2", module=module, kernels=kernels, copy=copy, lay_out=lay_out)
    host = render(
        "gpu/host.c.j2", banner=banner, uses_cublas=uses_cublas, prelude=prelude([code], HOST), code=code
    )
    files = {module.path: module.text(banner), f"kernels/{module.stem}_host.c": host}
    files |= {kernel.body.module.path: kernel.body.text for kernel in kernels if kernel.body}
    folders = (
        Path(p.signature.location.file).resolve().parent
        for p in programs.values()
        if passthrough_for(p, kind)
    )
    own = Sources(files, include_dirs=tuple(dict.fromkeys(map(str, folders))))
    return own | runtime_sources("gpu", *_RUNTIME, *_CUBLAS * uses_cublas) | device_sources([kind])


def _kernel(
    symbol: str, program: Program, kind: DeviceKind, module: Module, body_name: str, banner: str
) -> KernelView:
    signature, body = program.signature, passthrough_for(program, kind)
    scheduled = schedule_guards(program, kind) if body else schedule(program, kind)
    symbols = [HostSymbols(program, plan) for plan in scheduled.plans]
    inputs = [port.name for port in signature.inputs]
    return KernelView(
        symbol,
        c_string(signature.name),
        c_comment(f"{signature.name} ({program.label})" if program.label else signature.name),
        packed_ports(program),
        [plan_view(program, plan, module, own) for plan, own in zip(scheduled.plans, symbols, strict=True)],
        [
            sum(1 << inputs.index(name) for name in scheduled.shareable.get(p.name, ()))
            for p in signature.outputs
        ],
        body_view(program, body, Module(body_name, module.dialect), symbols[0], banner) if body else None,
    )
