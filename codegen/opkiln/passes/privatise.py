"""Array privatisation: a workspace that each iteration fills before reading it is that iteration's own.

    for i in range(N):
        for k in range(K): window[k] = x[i + k]
        ...
becomes
    for i in range(N), each with its own `window`:
        ...

The iterations are then independent, and each thread needs one copy.
"""

from collections.abc import Set
from dataclasses import replace

from opkiln.ir import dependence
from opkiln.ir.coverage import filling_loop
from opkiln.ir.statements import For, If, Loop, Step
from opkiln.passes.context import Context


def privatise_workspaces(statement: Loop, wanted: Set[str], context: Context) -> Loop:
    """`wanted` are the tensors that are read after the statement."""
    own: dict[int, list[str]] = {}
    for carried in statement.carried:
        tensor = context.tensors[carried.tensor]
        is_candidate = tensor.name not in wanted and tensor.shape and not tensor.batched
        if is_candidate and (loop := filling_loop(statement.body, tensor)):
            own.setdefault(id(loop), []).append(tensor.name)
    private: set[str] = set()

    def visit(step: Step) -> Step:
        if isinstance(step, If):
            return If(step.condition, tuple(map(visit, step.then)), tuple(map(visit, step.otherwise)))
        if not isinstance(step, For):
            return step
        loop, names = replace(step, body=tuple(map(visit, step.body))), own.get(id(step), [])
        shared = dependence.carried_by(step) - private - {*names} if names else set()
        # On a loop that stays sequential, it would gain nothing.
        if (
            not names
            or any(isinstance(place, str) for place in shared)
            or not context.wants("privatise", names[0])
        ):
            return loop
        private.update(names)
        return replace(loop, private=tuple(names))

    body = tuple(map(visit, statement.body))
    return Loop(
        tuple(each for each in statement.carried if each.tensor not in private), body, statement.source
    )
