"""The result of scheduling one program."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

from opkiln.backends.cpu.schedule.grid import Footprint
from opkiln.backends.cpu.schedule.tiles import ProductShape
from opkiln.ir.construct import call
from opkiln.ir.expressions import FALSE, TRUE, Cast, Expr, Var
from opkiln.loops.buffers import Buffer
from opkiln.loops.driver import Kernel
from opkiln.loops.reasons import Reason
from opkiln.loops.scatter import GridAxis
from opkiln.loops.stage import Origin
from opkiln.loops.steps import Block, If
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Nest:
    """One pass over memory. `work` is the cost of one point of the grid, in cycles.

    `may_have_too_few_tasks` says that the next plan has more parallelism, should this grid be small.
    That plan is also the faster where this nest `is_wasteful`.
    """

    block: Block
    grid: tuple[GridAxis, ...]
    work: Expr
    footprints: tuple[Footprint, ...]
    sources: tuple[Origin, ...]
    products: tuple[ProductShape, ...] = ()
    may_have_too_few_tasks: bool = False
    is_wasteful: Expr = FALSE
    condition: Expr = TRUE  # without which a call does not need it
    serial_loop: Reason | None = None  # why it has one thread
    short_form: If | None = None  # all of `block`, where that chooses by the length of the rows

    @property
    def total_work(self) -> Expr:
        return reduce(
            partial(call, "mul"), (Cast(axis.extent, DType.FLOAT64) for axis in self.grid), self.work
        )


@dataclass(frozen=True)
class Plan:
    """Nests that run one after another. `derived` are the sizes that they add to the program's.

    `callees` are what the skeletons among the nests call.
    """

    nests: tuple[Nest, ...]
    buffers: Mapping[str, Buffer]
    derived: Mapping[Var, Expr]
    callees: tuple[Kernel["Plan"], ...] = ()
