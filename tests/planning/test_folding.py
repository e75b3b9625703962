"""Folded subscripts have the values that they had, at every position."""

import itertools
import random

import pytest

from opkiln.ir.construct import call, integer, plus, product
from opkiln.ir.expressions import Apply, Const, Select, Var
from opkiln.ir.facts import Facts
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define
from opkiln.ir.traverse import walk
from opkiln.passes.folding import fold_indices
from opkiln.spec.dtypes import DType

INDICES = tuple(map(Var, "ijk"))
FUNCTIONS = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "neg": int.__neg__,
    "floordiv": int.__floordiv__,
    "mod": int.__mod__,
    "lt": int.__lt__,
}


def value(expr, place):
    match expr:
        case Const():
            return expr.value
        case Var():
            return place[INDICES.index(expr)]
        case Select():
            return value(expr.then if value(expr.condition, place) else expr.otherwise, place)
    return FUNCTIONS[expr.function](*(value(operand, place) for operand in expr.operands))


def folded(expr, shape):
    tensors = {"y": Tensor("y", DType.INT64, tuple(map(integer, shape)))}
    return fold_indices(Define("y", INDICES, expr, None), tensors, Facts({}, frozenset(), frozenset())).value


def subscript(chooser, depth):
    terms = [product([index, chooser.choice([0, 1, 1, 2, 3, 4, 6, 12, -1, -4])]) for index in INDICES]
    total = plus(plus(terms[0], terms[1]), plus(terms[2], chooser.choice([0, 0, 1, -2, 12])))
    if depth:
        total = plus(total, product([subscript(chooser, depth - 1), chooser.choice([1, 2, 4])]))
    result = call(chooser.choice(["floordiv", "mod"]), total, integer(chooser.choice([2, 3, 4, 6, 12, -3])))
    is_tested = chooser.random() < 0.2
    return Select(call("lt", total, integer(chooser.randint(-5, 20))), result, total) if is_tested else result


@pytest.mark.parametrize("seed", range(4))
def test_random_subscripts_keep_their_values(seed):
    chooser = random.Random(seed)
    for _ in range(40):
        shape, expr = [chooser.randint(2, 4) for _ in INDICES], subscript(chooser, chooser.randint(0, 2))
        simpler = folded(expr, shape)
        for place in itertools.product(*map(range, shape)):
            assert value(simpler, place) == value(expr, place)


def test_a_reshape_and_its_inverse_leave_no_division():
    i, j, k = INDICES
    flat = plus(plus(product([i, 12]), product([j, 4])), k)
    row, column = (call(function, flat, integer(6)) for function in ("floordiv", "mod"))
    back = call("add", call("mul", row, integer(6)), column)
    assert folded(call("mod", call("floordiv", back, integer(4)), integer(3)), (2, 3, 4)) == j
    assert any(isinstance(node, Apply) and node.function == "mod" for node in walk(folded(column, (2, 3, 4))))
