"""What the module of each op uses."""

from numpy import ndarray

from .operation import Context, Operation
from .signature import INF, NAN, Array, Attr, Port, Shape, ShapeLike, Signature
from .tracing import call_intercepted, is_intercepted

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
    "call_intercepted",
    "is_intercepted",
    "ndarray",
]
