"""The scales of a Resize, and the lengths that they give.

ONNX Runtime rounds the product to float32 before it takes the floor. As a float32, 0.7 is a little less than
that, and yet it scales 10 to 7, whereas 0.53 scales 100 to 52.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import TypeAlias

import numpy as np

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Draft, Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.sizes import Dim, Size, minimum, product
from opkiln.spec.dtypes import DType

# A number, or a scalar that the run gives.
Real: TypeAlias = float | Tensor

# Up to this length, before and after, a symbolic axis is rounded as a fixed one is.
_LONGEST = 2**20
_SIMPLE_DENOMINATOR = 1000


def reals(g: Builder, vector: Tensor, what: str) -> list[Real]:
    """Constants that were concatenated with data are still numbers."""
    if vector.data is not None:
        return g.numbers(vector, what)
    if vector.node and vector.node.op == "concat" and not vector.node.callee:
        return [each for part in vector.node.operands for each in reals(g, part, what)]
    return [g.element(vector, n) for n in range(g.fixed(product(vector.shape), f"the length of {what}"))]


def scaled(g: Builder, length: Dim, scale: Real) -> Dim:
    if not isinstance(scale, Tensor):
        return scaled_length(length, scale, g.draft)
    (count,) = g.generate(
        "scaled_length",
        "The length of an axis after a resize.",
        {"scale": (scale, "")},
        {"count": (DType.INT64, "")},
        "assert 0 < scale < inf\ncount = int64(float32(length) * scale)",
        attrs={"length": length},
    )
    return g.opened(count, "Length")


def in_proportion(g: Builder, old: Sequence[Dim], sizes: Tensor, policy: str) -> tuple[list[Dim], Real]:
    """The lengths that keep the aspect ratio, and their one scale."""
    if (pick := {"not_larger": min, "not_smaller": max}.get(policy)) is None:
        raise Unsupported(f"keep_aspect_ratio_policy={policy} is not supported")
    fixed = [length for length in old if isinstance(length, int)]
    if len(fixed) == len(old) and sizes.data is not None and not sizes.is_symbolic:
        pairs = zip(g.numbers(sizes, "sizes"), fixed, strict=True)
        factor = pick(np.float32(new / length) for new, length in pairs)
        return [int(float(factor * np.float32(length)) + 0.5) for length in fixed], float(factor)
    scale, lengths = g.generate(
        "keep_aspect_ratio",
        f"The scale and the lengths with which an image is {policy.replace('_', ' ')} than `new`.",
        {"old": (constant(old, DType.INT64), "N"), "new": (sizes, "N")},
        {"scale": (DType.FLOAT32, ""), "lengths": (DType.INT64, "N")},
        f"scale = {pick.__name__}(float32(new[n]) / float32(old[n]) for n in range(N))\n"
        "lengths[n] = int64(float64(scale * float32(old[n])) + 0.5)",
    )
    return [g.opened(lengths, "Length", n) for n in range(len(old))], scale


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
