"""What the file of each op uses."""

from .loader import Package
from .operation import Context, Operation
from .signature import INF, NAN, Array, Attr, Port, Shape, ShapeLike, Signature

__all__ = [
    "INF",
    "NAN",
    "Array",
    "Attr",
    "Context",
    "Operation",
    "Package",
    "Port",
    "Shape",
    "ShapeLike",
    "Signature",
]
