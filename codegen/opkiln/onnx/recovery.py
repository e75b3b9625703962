"""Shapes that a model works out from sizes by more than polynomials: with floats, or with an unknown sign.

Such arithmetic first becomes nodes, which are right for every call. Only if a shape then depends on it are
those nodes read back as size expressions, for which a call may have to meet a condition. An element that
data decides stays an `Element`, and those beside it are still read.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opkiln.onnx.draft import SHAPE_ELEMENTS, Array, Draft, Element, Node, Tensor
from opkiln.onnx.sizes import Dim, Size, at_most, ceil_div, maximum, minimum
from opkiln.spec.dtypes import DType

# A product with a float of many bits, such as 0.7, is rounded, and its floor may not be the fraction's.
_FINEST_FRACTION = 256
_LARGE_SIZE = 2**24
_WIDE_ENOUGH = (DType.BOOL, DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)
_MOVES = ("sizes", "reshape", "broadcast", "transpose", "concat", "slice")


class _Opaque(Exception):
    """No size expression is sure to give the value."""


@dataclass(frozen=True)
class _Ratio:
    """`bottom` is positive. A bool is 0 or 1."""

    top: Dim
    bottom: Dim = 1

    @property
    def exact(self) -> tuple[Dim, int]:
        """Its parts, if a float holds it. Any other quotient is good only for rounding to an integer."""
        if isinstance(self.bottom, Size) or self.bottom.bit_count() != 1:
            raise _Opaque
        return self.top, self.bottom


def recovered(tensor: Tensor, draft: Draft) -> Array | None:
    """For each element a size, or else an `Element` that is equal to it. None unless there are few."""
    if (found := _Evaluator(draft).elements(tensor)) is None:
        return None

    def size(each: _Ratio | Element, own: Element) -> int | Size | Element:
        return each if isinstance(each, Element) else each.top if each.bottom == 1 else own

    return _each(size, found, _own_elements(tensor, found.shape))


def _own_elements(tensor: Tensor, shape: tuple[int, ...]) -> Array:
    return _each(partial(Element, tensor), np.arange(math.prod(shape)).reshape(shape))


def _attempted(rule: Callable[..., _Ratio | Element], own: Element, *operands: Any) -> _Ratio | Element:
    if rule is _chosen and isinstance(operands[0], _Ratio) and isinstance(taken := operands[0].top, int):
        chosen: _Ratio | Element = operands[1 if taken else 2]
        return chosen
    try:
        return own if any(isinstance(each, Element) for each in operands) else rule(*operands)
    except _Opaque:
        return own


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _ratio_of(number: Any) -> _Ratio:
    if isinstance(number, Size):
        return _Ratio(number)
    if not np.isfinite(number):
        raise _Opaque
    ratio = _Ratio(*number.as_integer_ratio())
    if not at_most(ratio.bottom, _FINEST_FRACTION):
        raise _Opaque
    return ratio


def _aligned(a: _Ratio, b: _Ratio) -> tuple[Dim, Dim, int]:
    """Both tops, over one bottom."""
    (a_top, a_bottom), (b_top, b_bottom) = a.exact, b.exact
    bottom = max(a_bottom, b_bottom)
    return a_top * (bottom // a_bottom), b_top * (bottom // b_bottom), bottom


def _termwise(function: Callable[[Dim, Dim], Dim]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    def combine(a: _Ratio, b: _Ratio) -> _Ratio:
        left, right, bottom = _aligned(a, b)
        return _Ratio(function(left, right), bottom)

    return combine


def _product(a: _Ratio, b: _Ratio) -> _Ratio:
    (a_top, a_bottom), (b_top, b_bottom) = a.exact, b.exact
    return _Ratio(a_top * b_top, a_bottom * b_bottom)


def _chosen(condition: _Ratio, a: _Ratio, b: _Ratio) -> _Ratio:
    left, right, bottom = _aligned(a, b)
    return _Ratio(right + condition.top * (left - right), bottom)


def _grows(size: Dim) -> bool:
    """Whether only small sizes make it negative, as with `H - 1`."""
    return at_most(0, size, least=_LARGE_SIZE)


_PLAIN: dict[str, Callable[..., _Ratio]] = {
    "add": _termwise(lambda a, b: a + b),
    "subtract": _termwise(lambda a, b: a - b),
    "maximum": _termwise(maximum),
    "minimum": _termwise(minimum),
    "remainder": _termwise(lambda a, b: a % b if b != 0 else 0),
    "multiply": _product,
    "square": lambda x: _product(x, x),
    "negative": lambda x: _Ratio(-x.top, x.bottom),
    "absolute": lambda x: _Ratio(maximum(x.top, -x.top), x.bottom),
    "relu": lambda x: _Ratio(maximum(x.top, 0), x.bottom),
    "floor": lambda x: _Ratio(x.top // x.bottom),
    "ceil": lambda x: _Ratio(ceil_div(x.top, x.bottom)),
    "where": _chosen,
    "logical_not": lambda x: _Ratio(1 - x.top),
    "logical_and": _product,
    "logical_or": _termwise(maximum),
    "xor": _termwise(lambda a, b: a + b - 2 * a * b),
}


class _Evaluator:
    """Goes by the names that `Builder` and the elementwise mappings give to their ops."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._known: dict[Tensor, Array | None] = {}
        less = self._less
        self._rules: dict[str, Callable[..., _Ratio]] = {
            **_PLAIN,
            "divide": self._quotient,
            "truncating_divide": lambda a, b: self._truncated(self._quotient(a, b)),
            "cast": lambda x: x,
            "to_float32": lambda x: x,
            "to_float64": lambda x: _Ratio(*x.exact),
            "to_int32": self._truncated,
            "to_int64": self._truncated,
            "sign": lambda x: _Ratio(less(_Ratio(0), x) - less(x, _Ratio(0))),
            "less": lambda a, b: _Ratio(less(a, b)),
            "greater": lambda a, b: _Ratio(less(b, a)),
            "less_equal": lambda a, b: _Ratio(1 - less(b, a)),
            "greater_equal": lambda a, b: _Ratio(1 - less(a, b)),
            "equal": lambda a, b: _Ratio(1 - less(a, b) - less(b, a)),
        }

    def elements(self, tensor: Tensor) -> Array | None:
        if tensor not in self._known:
            self._known[tensor] = self._elements(tensor)
        return self._known[tensor]

    def _elements(self, tensor: Tensor) -> Array | None:
        shape = tuple(size for size in tensor.shape if isinstance(size, int))
        if len(shape) < tensor.rank or math.prod(shape) > SHAPE_ELEMENTS:
            return None
        found = own = _own_elements(tensor, shape)
        if tensor.dtype in _WIDE_ENOUGH and not (tensor.sources and tensor.dtype.is_float):
            if tensor.data is not None:
                found = _each(partial(_attempted, _ratio_of), own, tensor.data)
            elif tensor.node is not None:
                found = self._result(tensor.node, own)
        opened = self._draft.opened
        return _each(lambda each: _Ratio(opened[each]) if each in opened else each, found)

    def _result(self, node: Node, own: Array) -> Array:
        if node.op not in self._rules and node.op not in _MOVES:
            return own
        operands = [each for each in map(self.elements, node.operands) if each is not None]
        if len(operands) < len(node.operands):
            return own
        attrs, shape = node.attrs, own.shape
        match node.op:
            case "sizes":
                return np.array([_Ratio(size) for size in attrs.values()], object)
            case "reshape":
                return operands[0].reshape(shape)
            case "broadcast":
                return np.broadcast_to(operands[0], shape)
            case "transpose":
                return operands[0].transpose(attrs["axes"])
            case "concat":
                return np.concatenate(operands, attrs["axis"])
            case "slice" if not any(isinstance(bound, Size) for bound in attrs.values()):
                span = slice(attrs.get("start"), attrs.get("stop"), attrs.get("step"))
                return operands[0][(*[slice(None)] * attrs["axis"], span)]
            case op if op in self._rules:
                return _each(partial(_attempted, self._rules[op]), own, *operands)
        return own

    def _quotient(self, a: _Ratio, b: _Ratio) -> _Ratio:
        top, bottom, _ = _aligned(a, b)
        if at_most(bottom, -1):
            top, bottom = -top, -bottom
        if bottom == 0 or not _grows(bottom):
            raise _Opaque
        self._draft.require_at_most(1, bottom)
        return _Ratio(top // bottom) if top % bottom == 0 else _Ratio(top, bottom)

    def _truncated(self, x: _Ratio) -> _Ratio:
        if x.bottom == 1:
            return x
        if isinstance(x.top, Size) and _grows(x.top):
            self._draft.require_at_most(0, x.top)
            return _Ratio(x.top // x.bottom)
        return _Ratio(maximum(x.top, 0) // x.bottom - maximum(-x.top, 0) // x.bottom)

    def _less(self, a: _Ratio, b: _Ratio) -> Dim:
        """Exporters test sizes for being negative, which as a rule they are not."""
        left, right, _ = _aligned(a, b)
        if isinstance(left, Size) and isinstance(right, int) and (right < 0 or (right == 0 and _grows(left))):
            self._draft.require_at_most(0, left)
            return 0
        if isinstance(right, Size) and isinstance(left, int) and left < 0:
            self._draft.require_at_most(0, right)
            return 1
        return minimum(maximum(right - left, 0), 1)
