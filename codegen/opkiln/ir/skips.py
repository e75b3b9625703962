"""The tests on the hidden attrs by which a call of a gradient skips ports. See `Signature.skippable`."""

from collections import Counter
from collections.abc import Collection
from functools import partial, reduce

from opkiln.ir.construct import call, integer
from opkiln.ir.expressions import FALSE, TRUE, Expr
from opkiln.ir.program import Signature

BITS = 62  # in each attr


def any_unskipped(ports: Collection[str], signature: Signature) -> Expr:
    if not set(ports) <= set(signature.skippable):
        return TRUE
    attrs, masks = [attr.var for attr in signature.attrs if attr.is_hidden], Counter[int]()
    for position, name in enumerate(signature.skippable):
        masks[position // BITS] += (name in ports) << position % BITS
    tests: list[Expr] = [
        call("ne", call("and", attrs[word], integer(mask)), integer(mask))
        for word, mask in masks.items()
        if mask
    ]
    return reduce(partial(call, "or"), tests) if tests else FALSE
