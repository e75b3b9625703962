"""Array data flow: whether steps fill a tensor before they read it, so that its old values are dead."""

from collections.abc import Sequence

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Checked
from opkiln.ir.construct import minus
from opkiln.ir.dependence import Block
from opkiln.ir.expressions import ONE, Expr, Range
from opkiln.ir.program import Tensor
from opkiln.ir.statements import For, Step, Store
from opkiln.ir.traverse import step_expressions


def is_scratch(steps: Block, tensor: Tensor) -> bool:
    return _fills(steps, tensor) or filling_loop(steps, tensor) is not None


def filling_loop(steps: Block, tensor: Tensor) -> For | None:
    """The innermost loop around all uses of the tensor, if each iteration fills it anew."""
    match [step for step in steps if _uses(step, tensor)]:
        case [For() as loop] if tensor.name not in dependence.reads(*step_expressions(loop)):
            return filling_loop(loop.body, tensor) or (loop if _fills(loop.body, tensor) else None)
    return None


def _uses(step: Step, tensor: Tensor) -> bool:
    return tensor.name in dependence.all_reads([step]) | dependence.writes([step])


def _fills(steps: Block, tensor: Tensor, around: tuple[Range, ...] = ()) -> bool:
    """Whether the first of the steps that uses the tensor writes all of it, and reads none."""
    step = next((step for step in steps if _uses(step, tensor)), None)
    if (
        step is None
        or tensor.name in dependence.all_reads([step])
        or (around and dependence.breaks_out(steps))
    ):
        return False
    if isinstance(step, For):
        return step.range.step == ONE and _fills(step.body, tensor, (*around, step.range))
    return isinstance(step, Store) and _covers(step.indices, tensor.shape, around)


def _covers(indices: Sequence[Expr], shape: Sequence[Expr], around: Sequence[Range]) -> bool:
    """Each subscript counts through its axis, by one loop or as the digits of several."""
    left = list(around)
    for index, size in zip(indices, shape, strict=True):
        rest, covered = (
            Polynomial.of(index.operands[0] if isinstance(index, Checked) else index),
            Polynomial.of(1),
        )
        while span := next(
            (s for s in left if (parts := rest.linear_in(s.var)) and parts[0] == covered), None
        ):
            rest -= covered * minus(span.var, span.start)
            covered *= minus(span.stop, span.start)
            left.remove(span)
        if rest.terms or covered != Polynomial.of(size):
            return False
    return not left
