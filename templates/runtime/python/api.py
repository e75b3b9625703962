"""What the module of each op uses."""

from numpy import ndarray

from .operation import Context, Operation
from .signature import INF, NAN, Array, Attr, Port, Shape, ShapeLike, Signature
from .tracing import call_traced, is_traced

__all__ = [
    "INF",
    "NAN",
    "Array",
    "Attr",
    "Context",
    "Operation",
    "Port",
    "Shape",
    "ShapeLike",
    "Signature",
    "call_traced",
    "is_traced",
    "ndarray",
]
