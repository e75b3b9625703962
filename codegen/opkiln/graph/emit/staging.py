"""Finds the buffers that a graph needs only where a port is not packed.

A transfer between devices takes packed memory, and a port may have any strides. So a plan copies the port
to or from a *staging buffer* beside the transfer. The runner leaves that copy out where it can.
"""

from collections import Counter
from itertools import pairwise

from opkiln.graph.counts import capacities, counts_in
from opkiln.graph.plan import Buffer, GraphPlan, Home, Launch, Transfer
from opkiln.ir.expressions import Load
from opkiln.ir.program import Signature
from opkiln.ir.statements import Define


def staging_buffers(plan: GraphPlan) -> dict[str, int]:
    """For each, the position of its port in the call."""
    uses = Counter(name for step in plan.steps for name in _ends(step))
    found = {}
    for first, second in pairwise(plan.steps):
        if isinstance(second, Transfer) and _is_copy(first) and _ends(first)[1] == second.source:
            port, staging = (plan.buffers[name] for name in _ends(first))
        elif isinstance(first, Transfer) and _is_copy(second) and _ends(second)[0] == first.target:
            staging, port = (plan.buffers[name] for name in _ends(second))
            if not _may_overwrite(port, plan.graph.signature):
                continue
        else:
            continue
        is_between = port.home is Home.PORT and staging.home is Home.ARENA and uses[staging.name] == 2
        if is_between and not port.is_late and (port.dtype, port.shape) == (staging.dtype, staging.shape):
            assert port.place is not None
            found[staging.name] = port.place
    return found


def _may_overwrite(port: Buffer, signature: Signature) -> bool:
    """A copy spares an input after a deferred failure, and what lies past a count. A transfer would not."""
    is_input = port.place in range(len(signature.inputs))
    return not is_input and not counts_in(port.shape, capacities(signature).keys())


def _ends(step: Launch | Transfer) -> tuple[str, ...]:
    if isinstance(step, Transfer):
        return step.source, step.target
    return *step.call.inputs.values(), *step.call.outputs.values()


def _is_copy(step: Launch | Transfer) -> bool:
    """Whether it is one of the router's own copies, which do the work of no node."""
    if isinstance(step, Transfer) or step.nodes or step.call.program.guards or len(_ends(step)) != 2:
        return False
    match step.call.program.statements:
        case (Define(_, indices, Load(_, read)),):
            return read == indices
    return False
