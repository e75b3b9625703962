"""`random` and `random_normal`, from the 64 bits that a seed and a counter give."""

import math

from opkiln.ir.construct import call
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import RANDOM, Cast, Expr, Let, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.terms import Term
from opkiln.spec.dtypes import DType

_PRECISION = {DType.FLOAT32: 24, DType.FLOAT64: 53}


def uniform(seed: Expr, counter: Expr, dtype: DType, names: NameSupply) -> Expr:
    """The top bits, as a fraction. They pass through int32, since few CPUs convert wider vectors."""
    bits = call(RANDOM, convert(seed, DType.UINT64), convert(counter, DType.UINT64))

    def fraction(field: Term, last_bit: int) -> Term:
        return Term(Cast(Cast(field.expr, DType.INT32), dtype)) * 2.0**-last_bit

    if dtype is DType.FLOAT32:
        return fraction(Term(bits) >> 40, 24).expr
    var = Var(names.written("bits"), DType.UINT64)
    return Let(var, bits, (fraction(Term(var) >> 40, 24) + fraction(Term(var) >> 11 & 2**29 - 1, 53)).expr)


def normal(seed: Expr, counter: Expr, dtype: DType, names: NameSupply) -> Expr:
    """The quantile at the middle of the uniform number's step, so that it is finite and symmetric."""
    centred = Term(uniform(seed, counter, dtype, names)) * 2 - (1 - 2.0 ** -_PRECISION[dtype])
    return (centred.apply("erfinv") * math.sqrt(2)).expr


DISTRIBUTIONS = {"random": uniform, "random_normal": normal}
