"""The CPU's part in the driver: from statements to loop nests."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

from opkiln.backends.cpu.choose.reductions import cut, cut_loop, worth_splitting
from opkiln.backends.cpu.choose.tiling import worth_tiling
from opkiln.backends.cpu.schedule.columns import ColumnSum, join_column_sums, separate_column_sums
from opkiln.backends.cpu.schedule.convolutions import Convolution, find_convolution
from opkiln.backends.cpu.schedule.few_rows import FewRowsTiler
from opkiln.backends.cpu.schedule.grid import carve_grid
from opkiln.backends.cpu.schedule.nests import schedule_nest
from opkiln.backends.cpu.schedule.panels import PanelTiler, tiler_for
from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.backends.cpu.schedule.producer_tiles import GroupTiler
from opkiln.backends.cpu.schedule.product_groups import ProductGroupTiler
from opkiln.backends.cpu.schedule.tiles import TiledStage
from opkiln.backends.cpu.schedule.triangular_tiles import TriangularTiler
from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.expressions import FALSE
from opkiln.ir.program import Program
from opkiln.ir.traverse import clause_parts, loads, tensors_read
from opkiln.loops.aliasing import may_share, update_in_place
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import Variant
from opkiln.loops.driver import Planner
from opkiln.loops.effects import effects
from opkiln.loops.fuse import fuse_inside, fuse_stages
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import BATCH_RUN, Block
from opkiln.passes.context import Observer
from opkiln.passes.contractions import find_product, separate_products
from opkiln.passes.edges import peel_edges
from opkiln.passes.independence import mark_independence
from opkiln.passes.inline import Statement
from opkiln.passes.narrow_sums import deinterleave, sum_by_lanes
from opkiln.passes.operands import without_tf32
from opkiln.passes.polyphase import decompose
from opkiln.passes.privatise import privatise_workspaces
from opkiln.passes.rematerialise import rematerialise
from opkiln.passes.split import split_reductions, splittable
from opkiln.passes.tile_groups import Phase, find_groups
from opkiln.passes.totals import split_totals
from opkiln.spec.dtypes import DType
from opkiln.target.isa import InstructionSet


class CpuPlanner(Planner[Plan]):
    target = "cpu"

    def __init__(self, program: Program, variant: Variant, observe: Observer, isa: InstructionSet) -> None:
        super().__init__(program, variant, observe)
        self.context.facts = self.context.facts.with_symbols(BATCH_RUN)
        self._isa, self.dots, self._is_fused = isa, isa.dots, variant is not Variant.SPLIT
        self._column_sums: dict[str, ColumnSum] = {}
        self._groups: dict[str, GroupTiler] = {}
        self._convolutions: dict[str, Convolution] = {}
        self._splittable: set[str] = set()
        self._phases: list[Phase] = []
        self._block: Block = ()

    def statements(self) -> list[Statement]:
        statements = [s if isinstance(s, Guard) else without_tf32(s) for s in super().statements()]
        if self._is_fused:
            statements, self._phases = rematerialise(statements, self.context)
            self.context.pinned.update(name for phase in self._phases for name in phase.names)
            self.context.observe("rematerialise", statements)
        return statements

    def separate(self, statements: Sequence[Statement]) -> list[Statement]:
        context, result = self.context, list[Statement]()
        for statement in self._grouped(list(self._with_parallel_loops(statements))):
            if not isinstance(statement, ir.Define) or statement.target in self._groups:
                result.append(statement)
            elif self._is_fused and statement.indices:
                if any(worth_splitting(each, statement) for each in splittable(statement, context)):
                    self._splittable.add(statement.target)
                result.append(statement)
            else:
                result += split_reductions(
                    statement, context, worth_splitting, lambda r, d: cut(r, d, context)
                )
        if self._is_fused:
            result, self._column_sums = separate_column_sums(result, self._groups.keys(), context)
        return result

    def _with_parallel_loops(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        context = self.context
        for position, statement in enumerate(statements):
            if not isinstance(statement, ir.Loop):
                yield statement
                continue
            wanted = context.results.union(*map(_tensors_needed, statements[position + 1 :]))
            yield from self._parallel_loop(statement, wanted)

    def _parallel_loop(self, statement: ir.Loop, wanted: Set[str]) -> Iterable[Statement]:
        context = self.context
        parts = split_totals(
            privatise_workspaces(statement, wanted, context), context, partial(cut_loop, context=context)
        )
        return [mark_independence(part, context) for part in parts]

    def _grouped(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        """With one product in each statement. The last statement of a group stands for all of it."""
        context = self.context
        apart = list(statements)
        for rewrite in (deinterleave, separate_products, *[decompose] * self._is_fused):
            apart = [
                new
                for old in apart
                for new in (rewrite(old, context) if isinstance(old, ir.Define) else [old])
            ]
        groups = (
            find_groups(apart, context.results, worth_tiling, context, self._phases) if self._is_fused else {}
        )
        members = {member.name for group in groups.values() for member in group}
        for statement in apart:
            if not isinstance(statement, ir.Define):
                yield statement
            elif statement.target not in members:
                yield from (*self._copies_for(statement), statement)
            elif group := groups.get(statement.target):
                self._groups[statement.target] = tiler = (
                    ProductGroupTiler if group[0].product else GroupTiler
                )(group, context)
                yield from (*tiler.prelude, statement)

    def _copies_for(self, define: ir.Define) -> tuple[ir.Define, ...]:
        product = find_product(define, self.context) if self._is_fused else None
        if not (found := product and find_convolution(define, product, self.context)):
            return ()
        self._convolutions[define.target] = found
        return found.copies

    def lower(self, statements: Sequence[Statement]) -> list[Stage]:
        stages, buffers = list(map(self._stage, statements)), self.context.buffers
        for name in (name for stage in stages for name in effects(stage.block).private):
            buffers[name] = replace(buffers[name], home=Home.PRIVATE)
        return stages

    def _stage(self, statement: Statement) -> Stage:
        if not isinstance(statement, ir.Define):
            return self.plain_stage(statement)
        if group := self._groups.get(statement.target):
            return group.stage()
        if found := self._convolutions.get(statement.target):
            block, shape = PanelTiler(statement, found.product, self.context).nest()
            return TiledStage(block, origins(statement), products=(shape,), is_wasteful=found.is_wasteful)
        context, lanes = self.context, self._isa.vector_bytes // DType.FLOAT32.bytes
        if product := find_product(statement, context):
            tiler = TriangularTiler.of(statement, product, context) or FewRowsTiler.of(
                statement, product, lanes, context
            )
            block, shape = (tiler or tiler_for(statement, product, context)).nest()
            return TiledStage(block, origins(statement), products=(shape,))
        return self.plain_stage(peel_edges(sum_by_lanes(statement, lanes, context), context))

    def fuse(self, stages: Sequence[Stage]) -> list[Stage]:
        context = self.context
        return fuse_stages(stages, context) if self._is_fused else [fuse_inside(s, context) for s in stages]

    def depth(self, stage: Stage) -> int:
        return len(carve_grid(stage.block, self.context)[1])

    def too_few_tasks(self, apart: Sequence[Stage], fused: Sequence[Stage]) -> set[str]:
        names = {*self._groups, *(name for name, c in self._convolutions.items() if c.is_wasteful != FALSE)}
        names.update(self._column_sums, (each.target for each in self._column_sums.values()))
        return super().too_few_tasks(apart, fused) | self._splittable | names

    def joined(self, stages: list[Stage]) -> list[Stage]:
        return update_in_place(join_column_sums(stages, self._column_sums, self.context), self.context)

    def finish(self, stages: Sequence[Stage], too_few_tasks: Set[str]) -> Plan:
        context, self._block = self.context, tuple(step for stage in stages for step in stage.block)
        nests = tuple(
            replace(self._nest(stage, too_few_tasks), condition=stage.condition) for stage in stages
        )
        used = {name for nest in nests for name in effects(nest.block).buffers}
        return Plan(nests, {name: b for name, b in context.buffers.items() if name in used}, context.derived)

    def _nest(self, stage: Stage, too_few_tasks: Set[str]) -> Nest:
        return schedule_nest(stage, self._isa, self.context, too_few_tasks)

    def needs_split(self) -> bool:
        return any(nest.may_have_too_few_tasks for nest in self.plan.nests)

    def buffers(self) -> Iterable[Buffer]:
        return self.plan.buffers.values()

    def may_share(self, source: str, target: str) -> bool:
        return may_share(self._block, source, target)


def _tensors_needed(statement: Statement) -> set[str]:
    if not isinstance(statement, Guard):
        return tensors_read(statement)
    parts = (
        statement.condition,
        *statement.failure.values,
        *(p for r in statement.ranges for p in clause_parts(r)),
    )
    return {read.tensor for part in parts for read in loads(part)}
