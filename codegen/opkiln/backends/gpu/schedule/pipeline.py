"""The GPU's part in the driver: from statements to launches."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

from opkiln.backends.gpu.schedule.atomics import with_atomics
from opkiln.backends.gpu.schedule.fused_tiles import FusedStage, fused_launches, fused_stage
from opkiln.backends.gpu.schedule.grid import find_grid
from opkiln.backends.gpu.schedule.launches import launch_of
from opkiln.backends.gpu.schedule.model import BATCH, HOST_SYMBOLS, Launch, Plan, Threads
from opkiln.backends.gpu.schedule.pairwise import Pairwise
from opkiln.backends.gpu.schedule.scans import (
    Prefix,
    ScanStage,
    find_prefix,
    scan_launch,
    scan_stage,
    split_prefix,
)
from opkiln.backends.gpu.schedule.speculation import record_loop
from opkiln.backends.gpu.schedule.split import split_define, split_guard, totals_of
from opkiln.backends.gpu.schedule.stages import PLAIN_BATCH, FormStage, for_device
from opkiln.backends.gpu.schedule.tiles import (
    Contraction,
    TiledStage,
    find_contraction,
    split_contraction,
    tiled_launches,
    tiled_stage,
)
from opkiln.backends.gpu.schedule.time_loops import TimeStage, has_time_loop, time_launches
from opkiln.backends.gpu.schedule.workspaces import shared_buffers
from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.construct import all_of, any_of, less
from opkiln.ir.expressions import FALSE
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
from opkiln.passes.narrow_sums import deinterleave
from opkiln.passes.pipeline import normalise
from opkiln.passes.split import splittable
from opkiln.target.devices import DeviceKind
from opkiln.target.dialects import DIALECTS, Dialect
from opkiln.target.dots import GPU_DOTS


def schedule(program: Program, kind: DeviceKind, observe: Observer = unobserved) -> Kernel[Plan]:
    return plan_kernel(
        normalise(program, observe), partial(_Planner, observe=observe, dialect=DIALECTS[kind])
    )


def schedule_guards(program: Program, kind: DeviceKind) -> Kernel[Plan]:
    tests = normalise(without_body(program))
    return plan_guards(_Planner(tests, Variant.FUSED, unobserved, DIALECTS[kind], is_alone=True), program)


class _Planner(Planner[Plan]):
    """A plan that `is_alone` has no other to fall back on, so it holds no rows that may be too long."""

    target, dots = "gpu", GPU_DOTS

    def __init__(
        self, program: Program, variant: Variant, observe: Observer, dialect: Dialect, is_alone: bool = False
    ) -> None:
        super().__init__(program, variant, observe)
        context = self.context
        context.facts = context.facts.with_symbols(*HOST_SYMBOLS).assuming(less(-1, BATCH))
        self._is_alone, self._is_fused = is_alone, variant is Variant.FUSED
        self._guards: list[Guard] = []
        self._scans: dict[str, Prefix] = {}
        self._splittable: set[str] = set()
        self._loops: set[str] = set()
        self._dialect, self._pairwise = dialect, Pairwise()
        self._parts_of_sums: dict[str, Contraction] = {}

    def alone(self) -> Planner[Plan]:
        return _Planner(
            self.context.program, Variant.FUSED, self.context.observe, self._dialect, is_alone=True
        )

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
        statements = [statement for statement in statements if statement not in self._guards]
        if self._is_fused:
            self.context.observe("fuse_pairwise", statements := self._pairwise.fuse(statements, self.context))
        return statements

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
        elif statement.target in self._pairwise.inside:
            yield from [statement] * (statement.target in self._pairwise.passes)
        elif statement.target in self._pairwise.proofs:
            yield from split_define(statement, context)
        elif (prefix := find_prefix(statement, context)) and context.wants("scan", statement.target):
            self._splittable.update([] if prefix.factor else [statement.target])
            for part in [prefix] if self._is_fused or prefix.factor else split_prefix(prefix, context):
                self._scans |= {part.target: part} if isinstance(part, Prefix) else {}
                yield replace(statement, target=part.target) if isinstance(part, Prefix) else part
        else:
            for whole in deinterleave(statement, context, runs_last=False):
                for define in separate_products(whole, context):
                    yield from self._cut(define)

    def _cut(self, define: ir.Define) -> Iterable[ir.Define]:
        """In the split plan, into the parts of its sums."""
        context, found = self.context, find_contraction(define, self.context)
        self._splittable.update([define.target] if found or splittable(define, context) else ())
        if self._is_fused or not found:
            return [define] if self._is_fused else split_define(define, context)
        if not (context.wants("split", define.target) and (cut := split_contraction(define, found, context))):
            return [define]
        sums, own, rest = cut
        self._parts_of_sums[sums.target] = own
        return sums, rest

    def lower(self, statements: Sequence[Statement]) -> list[Stage]:
        return list(map(self._stage, statements))

    def _stage(self, statement: Statement) -> Stage:
        context, pairwise = self.context, self._pairwise
        if isinstance(statement, ir.Define):
            name, has_cores = statement.target, self._dialect.has_tensor_cores and not self._is_alone
            if name in self._scans:
                return scan_stage(self._scans[name], context)
            if name in pairwise.passes:
                return fused_stage(
                    pairwise.passes[name], pairwise.sources[name], pairwise.maps, has_cores, context
                )
            if found := self._parts_of_sums.get(name) or find_contraction(statement, context):
                return tiled_stage(statement, found, self._dialect, context)
        stage = self.plain_stage(statement)
        return replace(stage, block=for_device(stage.block, context))

    def stored(self, stages: list[Stage]) -> list[Stage]:
        return [
            stage if isinstance(stage, FormStage) else self._stepped(with_atomics(stage, self.context))
            for stage in stages
        ]

    def _stepped(self, stage: Stage) -> Stage:
        """Notes the loops that the split plan runs in another way."""
        context, names = self.context, [source.name for source in stage.sources]
        if self._loops.isdisjoint(names) or not stage.block:
            return stage
        is_timed = has_time_loop(stage.block, context)
        if is_timed or record_loop(find_grid(stage.block, context)[1], context):
            self._splittable.update(names)
        if self._is_fused or not (is_timed and context.wants("host-loop", names[0])):
            return stage
        return TimeStage(fuse_inside(stage, context).block, stage.sources, stage.carried, is_fixed=True)

    def fuse(self, stages: Sequence[Stage]) -> list[Stage]:
        """The split plan fuses only neighbours, and only if that costs neither of them a grid axis.

        So does a plan with pairwise passes: the split plan stores their tensors, so it is no help.
        """
        if self._is_fused and not self._pairwise.passes:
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
        return 0 if isinstance(stage, FormStage) else len(find_grid(stage.block, self.context)[0])

    def too_few_tasks(self, apart: Sequence[Stage], fused: Sequence[Stage]) -> set[str]:
        found = super().too_few_tasks(apart, fused)
        # Beside a loop that is as serial as it ever was, they would gain nothing.
        serial = self._loops - found
        for names in ({source.name for source in stage.sources} for stage in fused):
            found -= names if names & serial else set()
        return set() if self._pairwise.passes else found | self._splittable

    def finish(self, stages: Sequence[Stage], too_few_tasks: Set[str]) -> Plan:
        context = self.context
        launches = tuple(
            replace(launch, condition=all_of([launch.condition, stage.condition]))
            for stage in stages
            for launch in self._launches(stage)
        )
        reasons = [launch.spills for launch in launches]
        reasons += (
            each.too_few_tasks for each in launches if any(s.name in too_few_tasks for s in each.sources)
        )
        unfit = FALSE if self._is_alone else any_of(reasons)
        return Plan(
            tuple(self._guards), launches, context.buffers, context.facts.symbols, context.derived, unfit
        )

    def _launches(self, stage: Stage) -> Iterable[Launch]:
        context = self.context
        match stage:
            case ScanStage():
                return [scan_launch(stage, context)]
            case TiledStage():
                return tiled_launches(stage, self._dialect, context)
            case FusedStage():
                return fused_launches(stage, context)
            case TimeStage():
                return time_launches(stage, context)
        return filter(None, [launch_of(stage, context, may_hold_rows=self._is_fused and not self._is_alone)])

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
