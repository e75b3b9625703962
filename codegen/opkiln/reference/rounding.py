"""A machine that rounds where a kernel does, and so needs no error bounds. Constants are folded on it."""

import numpy as np

from opkiln.ir.expressions import Apply, Cast, Expr, Reduce
from opkiln.reference.casts import cast
from opkiln.reference.floats import plain_float
from opkiln.reference.frames import Frame
from opkiln.reference.machine import Machine, Place
from opkiln.reference.values import Array, Value, storage_dtype
from opkiln.spec.dtypes import DType


class RoundingMachine(Machine):
    """Tensors are held in their own dtypes. Functions and sums are worked out in float64 and rounded once."""

    def value(self, expr: Expr, frame: Frame) -> Value:
        match expr:
            case Apply(function, operands) if operands[0].dtype.is_float:
                data = plain_float(function, [self.value(operand, frame).data for operand in operands])
                return Value(_rounded(data, expr.dtype))
            case Cast(source, dtype) if source.dtype.is_float and dtype.is_float:
                return Value(_rounded(self.value(source, frame).data, dtype))
            case Cast(source, dtype):
                return Value(cast(self.value(source, frame), source.dtype, dtype).data)
            case Reduce():
                return Value(_rounded(super().value(expr, frame).data, expr.dtype))
        return super().value(expr, frame)

    def allocate(self, name: str, dtype: DType, shape: tuple[int, ...]) -> None:
        self.tensors[name] = Value(np.zeros(shape, storage_dtype(dtype)))

    def store(self, name: str, place: Place, value: Value, dtype: DType) -> None:
        self.tensors[name].data[place] = value.data if place else value.data[0]


def _rounded(data: Array, dtype: DType) -> Array:
    if not dtype.is_float or dtype is DType.FLOAT64:
        return data
    return data.astype(storage_dtype(dtype)).astype(np.float64)
