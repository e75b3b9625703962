"""The steps of a graph's gradient that a call can leave out, since no result that it wants needs them."""

from opkiln.graph.plan import GraphPlan, Home, Launch
from opkiln.ir.expressions import TRUE, Expr
from opkiln.ir.skips import any_unskipped


def step_conditions(plan: GraphPlan) -> list[Expr]:
    signature = plan.graph.signature
    if not signature.skippable:
        return [TRUE] * len(plan.steps)
    ports = [port.name for port in (*signature.inputs, *signature.outputs)]
    results = frozenset(ports[len(signature.inputs) :])
    held = (each for each in plan.buffers.values() if each.home is Home.PORT and each.place is not None)
    needs = {each.name: results & {ports[each.place or 0]} for each in held}
    conditions = []
    for step in reversed(plan.steps):
        if isinstance(step, Launch):
            reads, writes = list(step.call.inputs.values()), list(step.call.outputs.values())
        else:
            reads, writes = [step.source], [step.target]
        need = frozenset[str]().union(*(needs.get(name, ()) for name in writes))
        # One that no result needs is a test.
        need = need if need and not (isinstance(step, Launch) and step.call.has_effects) else results
        needs |= {name: need.union(needs.get(name, ())) for name in reads}
        conditions.append(TRUE if need == results else any_unskipped(need, signature))
    return conditions[::-1]
