"""The GPU's part in the driver: from statements to launches."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import reduce

from opkiln.backends.gpu.schedule.atomics import with_atomics
from opkiln.backends.gpu.schedule.grid import find_grid
from opkiln.backends.gpu.schedule.launches import launch_of
from opkiln.backends.gpu.schedule.model import BATCH, HOST_SYMBOLS, Launch, Plan, Threads
from opkiln.backends.gpu.schedule.scans import (
    Prefix,
    ScanStage,
    find_prefix,
    scan_launch,
    scan_stage,
    split_prefix,
)
from opkiln.backends.gpu.schedule.split import split_define, split_guard, totals_of
from opkiln.backends.gpu.schedule.stages import PLAIN_BATCH, for_device
from opkiln.backends.gpu.schedule.tiles import TiledStage, tiled_launch, tiled_stage
from opkiln.backends.gpu.schedule.workspaces import shared_buffers
from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.construct import call, less
from opkiln.ir.expressions import FALSE, Expr
from opkiln.ir.program import Program
from opkiln.loops.aliasing import may_share
from opkiln.loops.buffers import Buffer
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel, Planner, plan_guards, plan_kernel, without_body
from opkiln.loops.effects import effects
from opkiln.loops.fuse import fuse_inside, fuse_stages
from opkiln.loops.stage import Stage, origins
from opkiln.passes.context import Observer, unobserved
from opkiln.passes.contractions import separate_products
from opkiln.passes.inline import Statement
from opkiln.passes.pipeline import normalise
from opkiln.passes.split import splittable
from opkiln.target.dots import GPU_DOTS


def schedule(program: Program, observe: Observer = unobserved) -> Kernel[Plan]:
    normal = normalise(program, observe)
    return plan_kernel(normal, lambda program, variant: _Planner(program, variant, observe))


def schedule_guards(program: Program) -> Kernel[Plan]:
    tests = normalise(without_body(program))
    return plan_guards(_Planner(tests, Variant.FUSED, unobserved, is_alone=True), program)


class _Planner(Planner[Plan]):
    """A plan that `is_alone` has no other to fall back on, so it holds no rows in registers."""

    target, dots = "gpu", GPU_DOTS

    def __init__(self, program: Program, variant: Variant, observe: Observer, is_alone: bool = False) -> None:
        super().__init__(program, variant, observe)
        context = self.context
        context.facts = context.facts.with_symbols(*HOST_SYMBOLS).assuming(less(-1, BATCH))
        self._is_alone, self._is_fused = is_alone, variant is Variant.FUSED
        self._guards: list[Guard] = []
        self._scans: dict[str, Prefix] = {}
        self._splittable: set[str] = set()
        self._loops: set[str] = set()

    def alone(self) -> Planner[Plan]:
        return _Planner(self.context.program, Variant.FUSED, self.context.observe, is_alone=True)

    def statements(self) -> list[Statement]:
        """The host makes the tests on sizes."""
        statements = [
            PLAIN_BATCH.guard(s) if isinstance(s, Guard) else PLAIN_BATCH.statement(s)
            for s in super().statements()
        ]
        tensors, is_symbolic = self.context.tensors, self.context.facts.is_symbolic
        tensors |= {
            name: replace(t, shape=tuple(map(PLAIN_BATCH.expr, t.shape))) for name, t in tensors.items()
        }
        self._guards = [
            s
            for s in statements
            if isinstance(s, Guard)
            and not s.ranges
            and all(map(is_symbolic, (s.condition, *s.failure.values)))
        ]
        return [statement for statement in statements if statement not in self._guards]

    def separate(self, statements: Sequence[Statement]) -> list[Statement]:
        return [part for statement in statements for part in self._parts(statement)]

    def _parts(self, statement: Statement) -> Iterator[Statement]:
        context = self.context
        if isinstance(statement, ir.Loop):
            self._loops.update(origin.name for origin in origins(statement))
            yield statement
        elif isinstance(statement, Guard):
            self._splittable.update(
                statement.sources if self._is_fused and totals_of(statement, context) else ()
            )
            yield from [statement] if self._is_fused else split_guard(statement, context)
        elif (prefix := find_prefix(statement, context)) and context.wants("scan", statement.target):
            self._splittable.add(statement.target)
            for part in [prefix] if self._is_fused else split_prefix(prefix, context):
                self._scans |= {part.target: part} if isinstance(part, Prefix) else {}
                yield replace(statement, target=part.target) if isinstance(part, Prefix) else part
        else:
            for define in separate_products(statement, context):
                self._splittable.update([define.target] if splittable(define, context) else ())
                is_whole = self._is_fused or tiled_stage(define, context)
                yield from [define] if is_whole else split_define(define, context)

    def lower(self, statements: Sequence[Statement]) -> list[Stage]:
        return list(map(self._stage, statements))

    def _stage(self, statement: Statement) -> Stage:
        if isinstance(statement, ir.Define) and statement.target in self._scans:
            return scan_stage(self._scans[statement.target], self.context)
        if isinstance(statement, ir.Define) and (tiled := tiled_stage(statement, self.context)):
            return tiled
        stage = self.plain_stage(statement)
        return replace(stage, block=for_device(stage.block, self.context))

    def stored(self, stages: list[Stage]) -> list[Stage]:
        return [with_atomics(stage, self.context) for stage in stages]

    def fuse(self, stages: Sequence[Stage]) -> list[Stage]:
        """The split plan fuses only neighbours, and only if that costs neither of them a grid axis."""
        if self._is_fused:
            return fuse_stages(stages, self.context)
        done: list[Stage] = []
        for stage in stages:
            pair = [*done[-1:], stage]
            merged = fuse_stages(pair, self.context)
            if len(merged) == 1 and all(self.depth(merged[0]) >= self.depth(own) for own in pair):
                done[-1:] = merged
            else:
                done.append(fuse_inside(stage, self.context))
        return done

    def depth(self, stage: Stage) -> int:
        return (
            0 if isinstance(stage, ScanStage | TiledStage) else len(find_grid(stage.block, self.context)[0])
        )

    def too_few_tasks(self, apart: Sequence[Stage], fused: Sequence[Stage]) -> set[str]:
        found = super().too_few_tasks(apart, fused)
        # Beside a loop that is as serial as it ever was, they would gain nothing.
        serial = self._loops - found
        for names in ({source.name for source in stage.sources} for stage in fused):
            found -= names if names & serial else set()
        return found | self._splittable

    def finish(self, stages: Sequence[Stage], too_few_tasks: Set[str]) -> Plan:
        context, found = self.context, zip(map(self._launch, stages), stages, strict=True)
        launches = tuple(replace(launch, condition=stage.condition) for launch, stage in found if launch)
        reasons = [launch.spills for launch in launches]
        reasons += (
            each.too_few_tasks for each in launches if any(s.name in too_few_tasks for s in each.sources)
        )
        unfit = FALSE if self._is_alone else _any_of(reasons)
        return Plan(
            tuple(self._guards), launches, context.buffers, context.facts.symbols, context.derived, unfit
        )

    def _launch(self, stage: Stage) -> Launch | None:
        if isinstance(stage, ScanStage):
            return scan_launch(stage, self.context)
        if isinstance(stage, TiledStage):
            return tiled_launch(stage, self.context)
        return launch_of(stage, self.context, may_hold_rows=self._is_fused and not self._is_alone)

    def needs_split(self) -> bool:
        return self.plan.unfit != FALSE

    def buffers(self) -> Iterable[Buffer]:
        return shared_buffers(self.plan)

    def may_share(self, source: str, target: str) -> bool:
        # Only within one thread do reads and writes keep their order.
        launches = self.plan.launches
        together = (launch for launch in launches if not isinstance(launch.form, Threads))
        if any({source, target} <= effects(launch.block).buffers for launch in together):
            return False
        return may_share(tuple(step for launch in launches for step in launch.block), source, target)


def _any_of(conditions: Sequence[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    return reduce(lambda a, b: call("or", a, b), kept) if kept else FALSE
