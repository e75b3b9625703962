"""Size hints: the sizes and integer attrs that an op's examples take for usual."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from opkiln.ir.expressions import Const
from opkiln.ir.program import Example, Signature
from opkiln.spec.dtypes import DType

_FEWEST_POINTS = 2**12  # a smaller example is there to check results, and says nothing of real calls


def with_hints(signature: Signature, examples: Sequence[Example]) -> Signature:
    """From the largest example that gives `sizes`."""

    def points(example: Example) -> int:
        return prod((*example.sizes.values(), *(example.batch or ())))

    largest = max(examples, key=points, default=None)
    if largest is None or points(largest) < _FEWEST_POINTS:
        return signature
    hints = dict(largest.sizes)
    for attr in (attr for attr in signature.attrs if attr.var.dtype is DType.INT64):
        default = attr.default.value if isinstance(attr.default, Const) else None
        if isinstance(value := largest.attrs.get(attr.var.name, default), int):
            hints[attr.var.name] = value
    return replace(signature, hints=hints)
