"""An op's interface, as its spec declares it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int | None, ...]
ShapeLike: TypeAlias = Sequence[int | None] | Array

INF = float("inf")
NAN = float("nan")


def is_inexact(dtype: str) -> bool:
    """Whether it is a float or a complex dtype, and so can have a gradient."""
    return "float" in dtype or "complex" in dtype


class Port(NamedTuple):
    """A tensor. `dtype` is a dtype's name or a type variable, and `shape` may start with `"..."`."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    format: str = "ND"
    doc: str = ""
    default: bool | int | float | None = None
    updates: str | None = None

    @property
    def is_batched(self) -> bool:
        return self.shape[:1] == ("...",)

    @property
    def rank(self) -> int:
        """Without `...`."""
        return len(self.shape) - self.is_batched


class Attr(NamedTuple):
    """A scalar. `type` is `int`, `float`, `bool` or `choice`.

    `default` is None if the attr is required, and the formula's text if it depends on sizes.
    One that `is_hidden` is the package's own, and no keyword of the op.
    """

    name: str
    type: str
    default: bool | int | float | str | None = None
    choices: tuple[int | float | str, ...] = ()
    doc: str = ""
    sizes_tensors: bool = False
    is_hidden: bool = False


class Signature(NamedTuple):
    """`keyword_types` are the type variables that no required input fixes.

    `hidden_outputs` are a graph's updates of its inputs that are not results. `devices` were built for.
    With `has_final_sizes`, some size is `at_most`. `not_blockwise` says why `...` cannot be cut into parts.
    The hidden attrs of a gradient have a bit for each of its `skippable` ports.
    `autocast` is the op's rule under torch's: `lower`, `widest`, `float32` or `none`.
    """

    name: str
    inputs: tuple[Port, ...]
    workspaces: tuple[Port, ...]
    outputs: tuple[Port, ...]
    hidden_outputs: tuple[Port, ...]
    attrs: tuple[Attr, ...]
    types: Mapping[str, tuple[str, ...]]
    keyword_types: tuple[str, ...]
    has_axis: bool
    devices: tuple[str, ...]
    gradient_of: str | None
    skippable: tuple[str, ...]
    has_final_sizes: bool
    not_blockwise: str | None
    autocast: str

    @property
    def written(self) -> tuple[Port, ...]:
        return self.outputs + self.hidden_outputs

    @property
    def has_float_outputs(self) -> bool:
        dtypes = (dtype for port in self.written for dtype in self.types.get(port.dtype, [port.dtype]))
        return any(map(is_inexact, dtypes))
