"""Which steps must run once for each copy of an unrolled loop, and which serve all its copies at once."""

from collections.abc import Sequence

from opkiln.ir.expressions import Expr, Var
from opkiln.ir.traverse import free_vars
from opkiln.loops.effects import breaks, effects
from opkiln.loops.steps import Assign, Block, Declare, If, Loop, Step, Store, blocks, own_expressions


class Copies:
    """The copies leave the loops of `under_masks` together, once the last lane has."""

    def __init__(self, loop: Loop, under_masks: Sequence[Loop] = ()) -> None:
        self.loop, self.under_masks = loop, under_masks
        inside = effects(loop.body)
        # A variable from outside is changed by one copy after another.
        self._own: set[Var] = {loop.var} | (inside.assigned - inside.declared)
        self._own |= effects(step for inner in under_masks for step in inner.body).written
        count = 0
        while count != len(self._own):
            count = len(self._own)
            self._spread(loop.body)

    def repeats(self, step: Step) -> bool:
        """A loop or branch that does not is shared: the copies go through it side by side."""
        if isinstance(step, Declare | Assign) and step.var in self._own:
            return True
        is_irregular = isinstance(step, Loop) and breaks(step.body) and step not in self.under_masks
        return is_irregular or isinstance(step, Store) or any(map(self._differs, own_expressions(step)))

    def _differs(self, expr: Expr) -> bool:
        return not self._own.isdisjoint(free_vars(expr))

    def _spread(self, block: Block) -> None:
        for step in block:
            if self.repeats(step):
                self._own |= effects([step]).written - {self.loop.first}
            elif isinstance(step, If | Loop):
                for inner in blocks(step):
                    self._spread(inner)
