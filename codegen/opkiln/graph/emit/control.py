"""The kernel of a node with `if` or `while`: a table for `runtime/graph/control.c`."""

from opkiln.emit.jinja import render
from opkiln.emit.sources import Sources, runtime_sources
from opkiln.emit.text import c_comment
from opkiln.graph.model import Call, Control
from opkiln.ir.expressions import Var


def callee_symbol(graph: str) -> str:
    """Of its `ok_op`."""
    return f"ok_callee_{graph}"


def control_sources(call: Call, control: Control, symbol: str) -> Sources:
    signature, tensors = call.program.signature, call.program.tensors
    inputs = [port.name for port in signature.inputs]
    next_inputs = {output: inputs.index(port) for port, output in control.carry.items()}
    slots = [attr.var.name for attr in control.callees[0].op.signature.attrs]
    axes = [(n, *axis) for n, port in enumerate(signature.outputs) for axis in enumerate(port.shape)]
    sizes = [
        next((slot, output, axis) for output, axis, length in axes if length == Var(name))
        for slot, name in enumerate(signature.sizes[1 : 1 + len(signature.bindings)], 1)
    ]
    text = render(
        "graph/control.c.j2",
        symbol=symbol,
        summary=c_comment(control.summary),
        callees=[(callee_symbol(each.op.signature.name), each.number) for each in control.callees],
        condition=inputs.index(control.condition),
        attr_slots=[slots.index(name) for name in control.attrs],
        outputs=[(tensors[port.name].dtype.bytes, next_inputs.get(port.name)) for port in signature.outputs],
        sizes=sizes,
    )
    runtime = runtime_sources("graph", "control.[ch]") | runtime_sources("cpu", "copy.[ch]")
    return Sources({f"kernels/{symbol.removeprefix('ok_kernel_')}.c": text}) | runtime
