"""The length of an axis after a Resize by a scale.

ONNX Runtime rounds the product to float32 before it takes the floor. As a float32, 0.7 is a little less than
that, and yet it scales 10 to 7, whereas 0.53 scales 100 to 52.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from opkiln.onnx.draft import Draft
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.sizes import Dim, Size, minimum

# Up to this length, before and after, a symbolic axis is rounded as a fixed one is.
_LONGEST = 2**20
_SIMPLE_DENOMINATOR = 1000


def scaled_length(length: Dim, scale: float, draft: Draft) -> Dim:
    if not 0 < scale < math.inf:
        raise Unsupported("a scale must be positive")
    if not isinstance(length, Size):
        return int(np.float32(length) * np.float32(scale))
    exact = Fraction(scale)
    for ratio in (exact.limit_denominator(_SIMPLE_DENOMINATOR), exact):
        if _first_mismatch(ratio, scale) is None:
            return length * ratio.numerator // ratio.denominator
    # The product rounds up to an integer from half a unit in the last place below it.
    total, halves = length * exact.numerator, 0
    first = (_first_mismatch(exact, scale) or 1) * exact
    for power in range(max(int(first).bit_length() - 1, 0), _LONGEST.bit_length()):
        half = exact.denominator * 2**power // 2**24
        total += (half - halves) * minimum(length // math.ceil(2**power / exact), 1)
        halves = half
    scaled = total // exact.denominator
    return draft.named(scaled, "Scaled") if isinstance(scaled, Size) else scaled


@cache
def _first_mismatch(ratio: Fraction, scale: float) -> int | None:
    """The least length that `ratio`, with no rounding, scales to another length than `scale` does."""
    lengths = np.arange(int(_LONGEST / max(scale, 1)))
    rounded = (lengths.astype(np.float32) * np.float32(scale)).astype(np.int64)
    mismatches = np.flatnonzero(
        rounded != np.floor(lengths * float(ratio.numerator) / float(ratio.denominator))
    )
    return int(mismatches[0]) if mismatches.size else None
