"""The result of scheduling one program."""

from collections.abc import Mapping
from dataclasses import dataclass

from opkiln.ir.expressions import Expr, Var
from opkiln.loops.reasons import Reason
from opkiln.loops.stage import Origin
from opkiln.schedule.buffers import Buffer
from opkiln.schedule.grid import Footprint, GridAxis
from opkiln.schedule.steps import Block, If
from opkiln.schedule.tiles import ProductShape


@dataclass(frozen=True)
class Nest:
    """One pass over memory. `work` is the cost of one point of the grid, in cycles.

    `may_starve` says that the next plan has more parallelism, should this grid turn out to be small.
    """

    block: Block
    grid: tuple[GridAxis, ...]
    work: Expr
    footprints: tuple[Footprint, ...]
    sources: tuple[Origin, ...]
    products: tuple[ProductShape, ...] = ()
    may_starve: bool = False
    serial_loop: Reason | None = None  # why it has one thread
    short_form: If | None = None  # all of `block`, where that chooses by the length of the rows


@dataclass(frozen=True)
class Plan:
    """Nests that run one after another. `derived` are the sizes that they add to the program's."""

    nests: tuple[Nest, ...]
    buffers: Mapping[str, Buffer]
    derived: Mapping[Var, Expr]
