"""Finds the *pairwise* tensors: a product of rows with rows, such as attention's scores, and the maps of it.

    score[i, j] = sum(q[i, d] * k[j, d] for d in range(D))
    weight[i, j] = exp(score[i, j] - top[i])

They grow with the square of the inputs, and any element costs only one short sum to compute again.
"""

from collections.abc import Sequence, Set

from opkiln.ir.checks import can_fail
from opkiln.ir.expressions import BATCH_INDEX
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads, reductions, tensors_read
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product

Pairwise = dict[str, Define]  # by target, in order; the first is a product


def find_pairwise(statements: Sequence[Define | Loop], seen: Set[str], context: Context) -> Pairwise | None:
    """The largest such set that has none of `seen`, if it is worth computing twice."""
    defines = [each for each in statements if isinstance(each, Define) and each.target not in seen]
    made = {each.target for each in statements if isinstance(each, Define)}
    sets: list[Pairwise] = []
    for define in defines:
        shape = context.tensors[define.target].shape
        alike = [each for each in sets if context.tensors[next(iter(each))].shape == shape]
        read = [each for each in alike if not tensors_read(define).isdisjoint(each)]
        if _extends(define, {name for each in read for name in each}, context):
            names = {define.target}.union(*read)
            sets = [each for each in sets if each not in read]
            sets.append({each.target: each for each in defines if each.target in names})
    return max((each for each in sets if _is_summed_away(each, made, context)), key=len, default=None)


def _extends(define: Define, earlier: Set[str], context: Context) -> bool:
    """Whether it is a product over its last two axes, or a map of the `earlier` tensors, or both."""
    if BATCH_INDEX in define.indices[-2:] or can_fail(define) or define.target in tensors_read(define):
        return False
    if any(at.indices != define.indices for at in loads(define.value) if at.tensor in earlier):
        return False
    if not any(reductions(define.value)):
        return bool(earlier)
    product = find_product(define, context)
    if not product or product.groups or not define.indices[1:] or len(list(reductions(define.value))) > 1:
        return False
    rows, columns = ({axis.var for axis in side.axes} for side in (product.rows, product.columns))
    first, second = define.indices[-2:]
    is_outer = (first in rows and second in columns) or (first in columns and second in rows)
    return is_outer and all(at.tensor not in earlier for at in loads(product.reduction))


def _is_summed_away(pairwise: Pairwise, made: Set[str], context: Context) -> bool:
    """As in a softmax or between batches of matrices. A hidden layer is about as large as its weights."""
    first = next(iter(pairwise.values()))
    product = find_product(first, context)
    has_statistics = any(
        at.tensor in made
        and len(at.indices) == len(first.indices) - 1
        and at.indices[:-1] == each.indices[:-2]
        for each in pairwise.values()
        for at in loads(each.value)
    )
    return len(pairwise) > 1 and (has_statistics or bool(product and product.shared))
