"""Each distinct kernel of a plan, as its own target describes it."""

import textwrap

from opkiln.backends import cpu
from opkiln.graph.explain.wiring import Entry
from opkiln.graph.plan import GraphPlan, Launch
from opkiln.ir.program import Op
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import InstructionSet


class Kernels:
    def __init__(self, plan: GraphPlan, isa: InstructionSet, *, as_text: bool) -> None:
        self.described: dict[tuple[str, DeviceKind], Entry] = {}
        for position, step in enumerate(plan.steps, 1):
            if isinstance(step, Launch):
                key = step.kernel, step.device.kind
                if key not in self.described:
                    self.described[key] = _describe(step, isa, as_text=as_text)
                self.described[key]["steps"].append(position)

    def workspaces(self) -> list[Entry]:
        """Those that take memory in each kernel's usual plan."""
        return [
            {"kernel": kernel["name"], "device": kernel["device"], **entry}
            for kernel in self.described.values()
            for plan in kernel.get("plans", ())[:1]
            for entry in plan["memory"]
            if entry["storage"] != "registers"
        ]


def _describe(launch: Launch, isa: InstructionSet, *, as_text: bool) -> Entry:
    program, kind = launch.call.program, launch.device.kind
    op = Op(program.signature, (program,), ())
    if kind is DeviceKind.CPU:
        described, text = cpu.explain(op, isa), cpu.explain_text(op, isa) if as_text else ""
    else:
        from opkiln.backends import gpu

        described, text = gpu.explain(op, kind), gpu.explain_text(op, kind) if as_text else ""
    entry = {"name": launch.kernel, "device": str(kind), "steps": [], **described["kernels"][0]}
    return entry | {"text": _below_heading(text)} if as_text else entry


def _below_heading(text: str) -> str:
    """An op's text is its ports, a blank line, and a line that opens the kernel."""
    kernel = text.partition("\n\n")[2]
    return textwrap.dedent(kernel.partition("\n")[2]).rstrip()
