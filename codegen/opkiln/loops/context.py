"""What the passes over one plan share."""

from dataclasses import dataclass, field
from enum import StrEnum

from opkiln.ir.expressions import Expr, Var
from opkiln.loops.buffers import Buffer, Buffers, Home
from opkiln.passes.context import Context
from opkiln.passes.live_ranges import Span
from opkiln.spec.dtypes import DType


class Variant(StrEnum):
    """A kernel has a plan of each at most. The first that suits a call's sizes runs."""

    STEPPED = "stepped"  # fused, with the nests of sequential loops outlined, for long steps
    SPECIAL = "special"  # fused, for the short sizes that hints name
    FUSED = "fused"
    SPLIT = "split"  # statements apart and reductions in parts, for rows that are long and few


@dataclass
class PlanContext(Context):
    variant: Variant = Variant.FUSED
    is_callee: bool = False  # its caller sees to it that a failure changes no input
    buffers: Buffers = field(default_factory=dict)
    short_loops: set[Var] = field(default_factory=set)
    lengths: dict[Span, Expr] = field(default_factory=dict)  # the usual ones, of loops within tiles
    part_counts: set[Expr] = field(default_factory=set)  # of the reductions that are split

    def new_private(self, hint: str, dtype: DType, shape: tuple[Expr, ...]) -> Buffer:
        buffer = Buffer(self.fresh.name(hint), dtype, shape, Home.PRIVATE)
        self.buffers[buffer.name] = buffer
        return buffer
