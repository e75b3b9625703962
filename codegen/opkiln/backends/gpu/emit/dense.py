"""The usual call: rows that are contiguous and aligned, and hold whole chunks.

Any strides cost more instructions than most statements do, and a GPU has few to spare for each load. So CUDA
compiles a function's body twice, once with these assumptions as constants. OpenCL tests them as it runs.
"""

from dataclasses import dataclass, field

from opkiln.emit.printer import C, ternary
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, call, equal, integer
from opkiln.ir.expressions import Expr

IS_DENSE = C("ok_is_dense")


def if_dense(usual: int, otherwise: C) -> C:
    return ternary(IS_DENSE, C(str(usual)), otherwise)


@dataclass
class Dense:
    """What a function takes for granted where `IS_DENSE` is true.

    Some of its parameters have known `values`, some sizes are multiples, and some buffers start `aligned`.
    """

    is_assumed: bool = False
    values: dict[Expr, int] = field(default_factory=dict)
    aligned: set[str] = field(default_factory=set)
    _multiples: list[Expr] = field(default_factory=list)

    def assume_multiples(self, sizes: list[Expr], width: int) -> bool:
        """False, with nothing assumed, if one is known not to be a multiple of `width`."""
        constants = [Polynomial.of(size).constant for size in sizes]
        if any(constant and constant % width for constant in constants):
            return False
        unknown = (size for size, constant in zip(sizes, constants, strict=True) if constant is None)
        self.is_assumed = True
        self._multiples += (equal(call("mod", size, integer(width)), 0) for size in unknown)
        return True

    def assume_value(self, parameter: Expr, value: int) -> None:
        self.is_assumed = True
        self.values[parameter] = value

    @property
    def condition(self) -> Expr:
        """For the host to test. Only the device knows its addresses."""
        return all_of([*(equal(expr, value) for expr, value in self.values.items()), *self._multiples])
