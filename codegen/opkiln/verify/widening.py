"""A program with every float as float64, so that small differences of its results mean something."""

from dataclasses import replace

import numpy as np

from opkiln.ir.expressions import Cast, Const, Expr, Load, Var
from opkiln.ir.program import Program
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Opaque
from opkiln.spec.dtypes import DType


def widened(program: Program) -> Program:
    widening = _Widening()
    floats = {name for name, tensor in program.tensors.items() if tensor.dtype.is_float}
    return replace(
        program,
        tensors={
            name: replace(t, dtype=DType.FLOAT64) if name in floats else t
            for name, t in program.tensors.items()
        },
        requirements=tuple(replace(r, condition=widening.expr(r.condition)) for r in program.requirements),
        statements=tuple(widening.statement(s) for s in program.statements if not isinstance(s, Opaque)),
        constants={
            name: np.asarray(array, np.float64) if name in floats else array
            for name, array in program.constants.items()
        },
    )


class _Widening(Renaming):
    def variable(self, var: Var) -> Expr:
        return Var(var.name, DType.FLOAT64) if var.dtype.is_float else var

    def expr(self, expr: Expr) -> Expr:
        expr = super().expr(expr)
        if isinstance(expr, Const | Load | Cast) and expr.dtype.is_float:
            return replace(expr, dtype=DType.FLOAT64)
        return expr
