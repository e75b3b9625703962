"""Whether an op may be run on parts of `...`, or on several calls' `...` at once."""

from collections.abc import Iterator
from dataclasses import replace

from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Expr, Load
from opkiln.ir.program import Op, Program, Signature
from opkiln.ir.statements import Define, For, Loop, Store
from opkiln.ir.traverse import children, step_expressions, walk_steps
from opkiln.package.interface import formulas_of

_POSITION = (BATCH_INDEX, BATCH_SIZE)


def why_not_blockwise(op: Op) -> str | None:
    """None if each position of `...` is computed alone, and the same way wherever it stands."""
    signature = op.signature
    if not any(port.batched for port in signature.inputs):
        return "it has no input with `...`"
    if whole := next((port for port in signature.outputs if not port.batched), None):
        return f"its output '{whole.name}' has no `...`"
    # Dtypes change nothing here.
    programs = {tuple(program.choices.values()): program for program in op.programs}.values()
    if any(_is_opaque(program) for program in programs):
        return "it has a passthrough body, which sees all of `...`"
    expressions = [*_formulas(signature), *(expr for program in programs for expr in _expressions(program))]
    if _depend_on_position(expressions):
        return "it depends on the position within `...`, or on its size"
    return None


def _is_opaque(program: Program) -> bool:
    return not program.statements or not all(isinstance(each, Define | Loop) for each in program.statements)


def _formulas(signature: Signature) -> Iterator[Expr]:
    for binding in signature.bindings:
        yield from formulas_of(binding)
    for port in signature.inputs + signature.workspaces + signature.outputs:
        yield from port.shape
    yield from (requirement.condition for requirement in signature.requirements)


def _expressions(program: Program) -> Iterator[Expr]:
    """Without the loop over `...`, and the subscripts that only say that a tensor has it."""
    yield from (requirement.condition for requirement in program.requirements)
    for statement in program.statements:
        if isinstance(statement, Define):
            yield statement.value
        elif isinstance(statement, Loop):
            for step in walk_steps(statement.body):
                if isinstance(step, Store):
                    yield from step_expressions(replace(step, indices=_core(step.indices)))
                elif not (isinstance(step, For) and step.range.var == BATCH_INDEX):
                    yield from step_expressions(step)


def _core(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return indices[1:] if indices[:1] == (BATCH_INDEX,) else indices


def _depend_on_position(pending: list[Expr]) -> bool:
    while pending:
        expr = pending.pop()
        if expr in _POSITION:
            return True
        pending += _core(expr.indices) if isinstance(expr, Load) else children(expr)
    return False
