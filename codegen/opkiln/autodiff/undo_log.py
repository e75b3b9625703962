"""The workspaces in which a loop's forward run saves values for its backward run, one for each iteration."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import partial

from opkiln.autodiff.draft import Draft
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.subscripts import trip_count
from opkiln.autodiff.views import View
from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import floor_divide, maximum, minus, plus
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import ZERO, Apply, Expr, Load, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import spelling
from opkiln.ir.statements import Assign, For, Step, Store
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_CORE_RANK


@dataclass(frozen=True)
class Iteration:
    """The number of an iteration of the loop over `index`, and a bound on it if sizes give one.

    The iterations of a loop that `is_free` may come in any order.
    """

    index: Var
    number: Expr
    limit: Expr | None
    is_free: bool = False


@dataclass(frozen=True)
class UndoLog:
    """`tensors` has the loops around each workspace's stores."""

    draft: Draft
    location: Location
    tensors: dict[str, tuple[Iteration, ...]] = field(default_factory=dict)

    def save(self, hint: str, value: Expr, around: tuple[Iteration, ...], steps: list[Step]) -> Load:
        element = self._new(hint, value.dtype, (), around).at(())
        steps.append(assignment(element, value))
        return element

    def copy(
        self, places: Iterable[Var | View], hint: str, around: tuple[Iteration, ...], facts: Facts
    ) -> tuple[Block, Block]:
        """The steps that save them, and those that restore them."""
        saves, restores = list[Step](), list[Step]()
        for place in places:
            if isinstance(place, Var):
                restores.append(
                    Assign(place, self.save(f"{hint}_{spelling(place.name)}", place, around, saves))
                )
                continue
            saved = self._new(
                f"{hint}_{spelling(place.tensor.name)}", place.tensor.dtype, place.shape, around
            )
            saves += place.each(partial(_copied, place, saved), self.draft.names, facts)
            restores += place.each(partial(_copied, saved, place), self.draft.names, facts)
        return tuple(saves), tuple(restores)

    def check(self, written: Set[Place]) -> None:
        """Only the workspaces that are still `written` need sizes."""
        for name in sorted(self.tensors.keys() & written):
            for iteration in (each for each in self.tensors[name] if each.limit is None):
                raise NoGradient(
                    f"the loop at {self.location} must be reversed, but no size bounds the iterations of"
                    f" `{spelling(iteration.index.name)}`; write its range as `range(min(count, Size))`"
                )
            tensor = self.draft.tensors[name]
            if len(tensor.shape) - tensor.batched > MAX_CORE_RANK:
                raise NoGradient(
                    f"the loop at {self.location} must be reversed, and is more than {MAX_CORE_RANK} deep"
                )

    def iteration(self, loop: For, facts: Facts) -> Iteration:
        span = loop.range
        gap = minus(span.var, span.start)
        number = minus(0, gap) if Polynomial.of(span.step).constant == -1 else floor_divide(gap, span.step)
        limit = next(self._limits(loop, number, facts), None)
        if limit is not None and not self.draft.facts.proves(Polynomial.of(limit)):
            limit = maximum(limit, 0)
        return Iteration(span.var, number, limit)

    def _new(self, hint: str, dtype: DType, shape: tuple[Expr, ...], around: tuple[Iteration, ...]) -> View:
        tensor = self.draft.new_tensor(
            hint, dtype, (*(iteration.limit or ZERO for iteration in around), *shape)
        )
        self.tensors[tensor.name] = around
        return View(tensor, (*(iteration.number for iteration in around), *[None] * len(shape)))

    def _limits(self, loop: For, number: Expr, facts: Facts) -> Iterator[Expr]:
        """Bounds on the number of iterations, the most certain first."""
        span, count = loop.range, trip_count(loop.range)
        counts = count.operands if isinstance(count, Apply) and count.function == "min" else ()
        yield from filter(facts.is_symbolic, (count, *counts))
        inside = facts.within(span)
        symbols = [var for var in facts.order if var in facts.symbols and var.dtype is span.var.dtype]
        for limit in (*symbols, *(plus(symbol, 1) for symbol in symbols)):
            if inside.is_static(number) and inside.proves(Polynomial.of(limit) - number - 1):
                yield limit
        # An index that runs along an axis has no more values than it. Saves are checked too.
        for access in dependence.accesses(loop.body):
            for index, size in zip(access.indices, self.draft.tensors[access.tensor].shape, strict=True):
                parts = Polynomial.of(index).linear_in(span.var)
                if parts and parts[0].constant:
                    yield size


def assignment(place: Load | Var, value: Expr) -> Step:
    return Assign(place, value) if isinstance(place, Var) else Store(place.tensor, place.indices, value)


def _copied(source: View, target: View, indices: tuple[Expr, ...]) -> Step:
    return assignment(target.at(indices), source.at(indices))
