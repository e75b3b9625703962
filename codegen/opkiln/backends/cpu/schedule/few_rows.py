"""Products with narrow weights, of which a call may have only a row or two.

Those would not repay widening the weights into blocks, so each result is summed from them where they lie.
"""

from opkiln.backends.cpu.schedule.tiles import Tiler, Window, size_of
from opkiln.ir.construct import less
from opkiln.ir.expressions import Expr, Load
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads
from opkiln.loops.context import PlanContext
from opkiln.loops.steps import Block, If
from opkiln.passes.contractions import Product, Side, reads_panels
from opkiln.passes.live_ranges import Span
from opkiln.passes.narrow_sums import is_narrow, sum_by_lanes

_FEW = 3


class FewRowsTiler(Tiler):
    @staticmethod
    def of(define: Define, found: Product, lanes: int, context: PlanContext) -> "FewRowsTiler | None":
        sides = [side for side in (found.columns, found.rows) if _is_weights(side)]
        if (
            not sides
            or found.shared
            or found.groups
            or found.reduction.filters
            or reads_panels(found.reduction, context)
        ):
            return None
        weights = min(sides, key=lambda side: min(read.dtype.bytes for read in loads(side.value)))
        is_wanted = context.wants("few-rows", define.target)
        return FewRowsTiler(define, found, weights, lanes, context) if is_wanted else None

    def __init__(
        self, define: Define, found: Product, weights: Side, lanes: int, context: PlanContext
    ) -> None:
        super().__init__(define, found, context)
        self.weights, self.lanes = weights, lanes

    def _work(self, rows: Window, columns: Window, terms: Span) -> Block:
        many, few = (columns, rows) if self.weights is self.found.columns else (rows, columns)
        own, other = self._walk(many), self._walk(few)
        lowering = self._lowering(own, other)
        define = sum_by_lanes(self.define, self.lanes, self.context)
        lowering.store(define.target, define.indices, define.value)
        widest = max(loads(self.weights.value), key=lambda read: len(read.indices))
        outer, inner = (other, own) if many.axes[-1].var in free_vars(widest.indices[-1]) else (own, other)
        self.context.short_loops.add(other.run.var)
        direct = outer.around(inner.around(tuple(lowering.steps)))
        return (If(less(size_of(few.axes), _FEW + 1), direct, super()._work(rows, columns, terms)),)


def _is_weights(side: Side) -> bool:
    """A matrix that must be widened, and is no window."""
    own = {axis.var for axis in side.axes}
    subscripts: list[Expr] = [at for read in loads(side.value) for at in read.indices]
    is_plain = all(at in own or free_vars(at).isdisjoint(own) for at in subscripts)
    return is_narrow(side.value) and is_plain and not isinstance(side.value, Load) and bool(subscripts)
