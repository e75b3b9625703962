"""What is being verified: one variant of an op or a graph, on one device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opkiln.graph.inline import whole_program
from opkiln.graph.model import Graph, GraphOp
from opkiln.graph.simplify.dead import remove_dead
from opkiln.ir.dependence import accumulators, assignments, target_of
from opkiln.ir.program import Op, Program
from opkiln.ir.statements import Define, For, Loop, Store
from opkiln.ir.traverse import loads, walk_steps
from opkiln.target.devices import HOST, Device, DeviceKind

PASSTHROUGH_SLACK = 16.0  # its author may sum in sequence
REGROUPING_SLACK = 4.0  # another order of the same terms passes through other partial sums


@dataclass(frozen=True)
class Subject:
    """`program` is what the reference runs. Of a `graph` it leaves out the nodes that no build keeps."""

    program: Program
    device: Device = HOST
    graph: Graph | None = None

    @property
    def has_body(self) -> bool:
        """A graph may have nodes on any device."""
        return bool(self.graph or self.program.statements) or self.runs_passthrough

    @property
    def runs_passthrough(self) -> bool:
        """Such a kernel checks no subscript, and sums in whatever order its author chose."""
        if self.graph:
            return any(node.call.program.passthrough for node in self.graph.nodes)
        return any(body.language == self.device.kind.language for body in self.program.passthrough)

    @property
    def slack(self) -> float:
        """By how much the error allowed to each rounding is multiplied."""
        if self.runs_passthrough:
            return PASSTHROUGH_SLACK
        nodes = self.graph.nodes if self.graph else ()
        kinds = {self.device.kind, *(device.kind for node in nodes for device in node.devices)}
        regroups = _has_totals(self.program) or (kinds != {DeviceKind.CPU} and _accumulates(self.program))
        return REGROUPING_SLACK if regroups else 1.0

    @property
    def computed_part(self) -> Program:
        """The statements that there are, which tell what the inputs are used for."""
        if self.program.statements or not self.graph:
            return self.program
        nodes = tuple(node for node in self.graph.nodes if node.call.program.statements)
        return whole_program(replace(self.graph, nodes=nodes))

    @property
    def opaque_inputs(self) -> set[str]:
        """The inputs whose values may reach code that only a passthrough describes."""
        if self.program.statements:
            return set()
        if not self.graph:
            return {port.name for port in self.program.signature.inputs}
        reaching: set[str] = set()
        for call in (node.call for node in reversed(self.graph.nodes)):
            integers = (v for v in call.outputs.values() if self.graph.values[v].tensor.dtype.is_integer)
            if not call.program.statements or reaching.intersection(integers):
                reaching.update(call.inputs.values())
        return reaching


def subjects_of(op: Op, device: Device = HOST) -> Iterator[Subject]:
    graphs: Sequence[Graph | None] = op.graphs if isinstance(op, GraphOp) else [None] * len(op.programs)
    for program, graph in zip(op.programs, graphs, strict=True):
        if graph and len((live := remove_dead(graph)).nodes) < len(graph.nodes):
            yield Subject(whole_program(live), device, live)
        else:
            yield Subject(program, device, graph)


def _has_totals(program: Program) -> bool:
    """Whether a loop has a float total, which any device may regroup as a reduction."""
    steps = walk_steps(step for each in program.computed if isinstance(each, Loop) for step in each.body)
    for body in (step.body for step in steps if isinstance(step, For)):
        floats = {target_of(step) for step in assignments(body) if step.value.dtype.is_float}
        if floats & accumulators(body).keys():
            return True
    return False


def _accumulates(program: Program) -> bool:
    """Whether a loop or a recurrence adds into floats, which a GPU may do with atomics or a scan."""
    defines = (s for s in program.statements if isinstance(s, Define) and s.value.dtype.is_float)
    if any(load.tensor == define.target for define in defines for load in loads(define.value)):
        return True
    loops = (statement for statement in program.statements if isinstance(statement, Loop))
    stores = (step for loop in loops for step in walk_steps(loop.body) if isinstance(step, Store))
    return any(
        store.value.dtype.is_float and any(load.tensor == store.tensor for load in loads(store.value))
        for store in stores
    )
