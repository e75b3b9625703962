"""Finds the sizes that must be multiples of a number, as the height in a U-Net must.

Declared as `32 * HeightOver32`, such a size halves exactly. As equations between quotients, the same
knowledge makes every proof about a subscript slow, and a build take minutes.
"""

import re
from typing import NamedTuple

from opkiln.onnx.draft import Draft
from opkiln.onnx.sizes import evaluate

_LARGEST_FACTOR = 256
# From here on, the sizes just below a multiple that rounding up would also let through are given up.
_COARSE_FACTOR = 8
# Sizes too large for any clamp at 0 to matter.
_TRIED = range(4 * _LARGEST_FACTOR, 6 * _LARGEST_FACTOR)


class Progression(NamedTuple):
    factor: int
    offset: int


def required_progressions(draft: Draft) -> dict[str, Progression]:
    return {name: found for name in draft.sizes if (found := _progression(_allowed(name, draft)))}


def _allowed(name: str, draft: Draft) -> list[int]:
    """The tried sizes that meet the equations in this size alone."""
    allowed, names = list(_TRIED), {*draft.sizes, *draft.dims.values(), *draft.open_sizes}
    for condition in draft.requires:
        left, is_equation, right = condition.partition(" == ")
        if is_equation and set(re.findall(r"\w+", condition)) & names == {name}:
            try:
                allowed = [n for n in allowed if evaluate(f"{left} - ({right})", {name: n}) == 0]
            except ZeroDivisionError:
                return []
    return allowed


def _progression(allowed: list[int]) -> Progression | None:
    for factor in range(1, _LARGEST_FACTOR + 1):
        offsets = {n % factor for n in allowed}
        if allowed == [n for n in _TRIED if n % factor in offsets]:
            if factor > 1 and len(offsets) == 1:
                return Progression(factor, *offsets)
            return Progression(factor, 0) if factor >= _COARSE_FACTOR and 0 in offsets else None
    return None
