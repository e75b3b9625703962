"""Makes `...` an ordinary axis, for a program that sums over it, as the gradient of a bias does.

    grad_bias[d] = sum(g[..., d] for ... in range(Batch))
becomes
    grad_bias[d] = sum(g[n, d] for n in range(Batch))

Elsewhere the driver hands a nest one evenly strided run of `...` at a time, and a sum would see only that.
"""

from dataclasses import replace

from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Var
from opkiln.ir.program import Program
from opkiln.ir.renaming import Substitution
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import reductions, statement_expressions

FLAT_BATCH = Var("Batch.all")


def flatten_batch(program: Program) -> Program:
    statements = [each for each in program.statements if isinstance(each, Define | Loop)]
    found = (r for each in statements for expr in statement_expressions(each) for r in reductions(expr))
    if not any(span.var == BATCH_INDEX for reduction in found for span in reduction.ranges):
        return program

    signature, sizes = program.signature, _flat(0)
    return replace(
        program,
        signature=replace(signature, given_sizes=(*signature.given_sizes, FLAT_BATCH.name)),
        tensors={
            name: replace(t, shape=tuple(map(sizes.expr, t.shape))) for name, t in program.tensors.items()
        },
        requirements=tuple(
            replace(each, condition=sizes.expr(each.condition)) for each in program.requirements
        ),
        guards=program.guards and tuple(map(sizes.guard, program.guards)),
        statements=tuple(_flat(number).statement(each) for number, each in enumerate(statements, start=1)),
    )


def _flat(number: int) -> Substitution:
    return Substitution({BATCH_SIZE: FLAT_BATCH, BATCH_INDEX: Var(f"row.all{number}")})
