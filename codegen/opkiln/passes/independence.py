"""Loop versioning: marks the loops whose iterations keep apart, after a test where only that can tell.

    for i in range(M): a[i] = a[i + shift]
becomes
    if M <= shift or M + shift <= 0:
        for i in range(M), with no dependence through memory: a[i] = a[i + shift]
    else:
        for i in range(M): a[i] = a[i + shift]
"""

from dataclasses import replace

from opkiln.ir import dependence
from opkiln.ir.dependence import Block
from opkiln.ir.distances import apart_when
from opkiln.ir.expressions import FALSE, TRUE
from opkiln.ir.facts import Facts
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import For, If, Loop, Step
from opkiln.ir.traverse import walk_steps
from opkiln.passes.context import Context


def mark_independence(statement: Loop, context: Context) -> Loop:
    def block(steps: Block, facts: Facts) -> Block:
        return tuple(visit(step, facts) for step in steps)

    def visit(step: Step, facts: Facts) -> Step:
        if isinstance(step, If):
            test = step.condition
            return If(
                test, block(step.then, facts.assuming(test)), block(step.otherwise, facts.denying(test))
            )
        if not isinstance(step, For):
            return step
        loop = replace(step, body=block(step.body, facts.within(step.range)))
        if not any(isinstance(place, str) for place in dependence.carried_by(step)):
            return loop
        condition, marked = apart_when(step, facts), replace(loop, keeps_apart=True)
        if condition == TRUE:
            return marked
        if (
            condition == FALSE
            or not _could_be_vectorised(step)
            or not context.wants("version", step.range.var.name)
        ):
            return loop
        return If(condition, Copy(fresh=context.fresh).step(marked), (loop,))

    return replace(statement, body=block(statement.body, context.facts))


def _could_be_vectorised(loop: For) -> bool:
    carried = dependence.exposed_reads(loop.body) & dependence.writes(loop.body)
    is_innermost = not any(isinstance(step, For) for step in walk_steps(loop.body))
    return (
        is_innermost
        and not dependence.has_break(loop.body)
        and carried <= dependence.accumulators(loop.body).keys()
    )
