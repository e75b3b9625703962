"""What the search needs to know of a back end's plans: which one a call runs, and its nests."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.backends.gpu.schedule.model import BATCH, BATCH_RUN
from opkiln.ir.expressions import BATCH_SIZE, TRUE, Expr, Var
from opkiln.ir.traverse import free_vars
from opkiln.loops import steps
from opkiln.loops.driver import Kernel
from opkiln.loops.effects import effects
from opkiln.passes.flat import FLAT_BATCH
from opkiln.reference import Scalar, scalar

# As the CPU's run time has them. Were they to differ, the search would only spend its time on another plan.
_FEW_POINTS, _HEAVY_WORK, _UNSHARED_SHARE = 8, 100e3, 0.125


class _Undecided(Exception):
    """It depends on the data, the threads or the device."""


def plans_that_may_run(kernel: Kernel[Any], scalars: Mapping[str, Scalar]) -> dict[str, Any]:
    """By name. There is just one, wherever these sizes and attrs decide."""
    batch = scalars.get(BATCH_SIZE.name, 1)
    known = {**scalars, **{var.name: batch for var in (BATCH, BATCH_RUN, steps.BATCH_RUN, FLAT_BATCH)}}
    found: dict[str, Any] = {}
    for name, variant, plan in zip(kernel.schedules, kernel.variants, kernel.plans, strict=True):
        sizes = _Sizes(known, plan.derived)
        try:
            if not sizes(kernel.conditions.get(variant, TRUE)):
                continue
            if plan is kernel.plans[-1] or not _gives_way(plan, sizes):
                return found | {name: plan}
        except _Undecided:
            found[name] = plan
    return found | {name: plan}


def names_by_nest(plan: Any) -> Iterator[set[str]]:
    """The loops, tensors and statements of each nest or launch, which are the subjects of choices."""
    for nest in plan.nests if isinstance(plan, Plan) else plan.launches:
        loops = (loop.var.name for loop in steps.loops_in(nest.block))
        yield {*loops, *effects(nest.block).buffers, *(source.name for source in nest.sources)}
    for callee in plan.callees if isinstance(plan, Plan) else ():
        yield from (names for own in callee.plans for names in names_by_nest(own))


class _Sizes:
    def __init__(self, known: Mapping[str, Scalar], derived: Mapping[Var, Expr]) -> None:
        self._known, self._derived = dict(known), derived

    def __call__(self, expr: Expr) -> Scalar:
        for var in free_vars(expr):
            if var.name not in self._known:
                if var not in self._derived:
                    raise _Undecided
                self._known[var.name] = self(self._derived[var])
        try:
            return scalar(expr, self._known)
        except KeyError:  # a function that only the host's C has
            raise _Undecided from None


def _gives_way(plan: Any, sizes: _Sizes) -> bool:
    if not isinstance(plan, Plan):
        return bool(sizes(plan.unfit))

    def work(nest: Nest) -> float:
        return sizes(nest.work) * math.prod(sizes(axis.extent) for axis in nest.grid)

    def has_too_few_tasks(nest: Nest) -> bool:
        shares_work = any(axis.shares_work for axis in nest.grid)
        pieces = (math.ceil(sizes(axis.extent) / (1 if shares_work else axis.granule)) for axis in nest.grid)
        return bool(sizes(nest.is_wasteful) or math.prod(pieces) < _FEW_POINTS) and work(nest) >= _HEAVY_WORK

    unshared = [nest for nest in plan.nests if nest.may_have_too_few_tasks and has_too_few_tasks(nest)]
    return bool(unshared) and sum(map(work, unshared)) > _UNSHARED_SHARE * sum(map(work, plan.nests))
