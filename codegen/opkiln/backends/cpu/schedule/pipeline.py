"""The CPU's part in the driver: from statements to loop nests."""

from collections.abc import Iterable, Sequence, Set

from opkiln.backends.cpu.choose.reductions import cut, worth_splitting
from opkiln.backends.cpu.schedule.columns import ColumnSum, join_column_sums, separate_column_sums
from opkiln.backends.cpu.schedule.grid import carve_grid
from opkiln.backends.cpu.schedule.nests import schedule_nest
from opkiln.backends.cpu.schedule.panels import tiler_for
from opkiln.backends.cpu.schedule.plan import Plan
from opkiln.backends.cpu.schedule.producer_tiles import find_band, lower_band
from opkiln.backends.cpu.schedule.tiles import ProductStage
from opkiln.ir import statements as ir
from opkiln.ir.program import Program
from opkiln.loops.aliasing import may_share
from opkiln.loops.buffers import Buffer
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel, Planner, plan_guards, plan_kernel, without_body
from opkiln.loops.effects import effects
from opkiln.loops.fuse import fuse_inside, fuse_stages
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import BATCH_RUN, Block
from opkiln.passes.context import Observer, unobserved
from opkiln.passes.contractions import find_product, separate_products
from opkiln.passes.edges import peel_edges
from opkiln.passes.flat import flatten_batch
from opkiln.passes.inline import Statement
from opkiln.passes.pipeline import normalise
from opkiln.passes.split import split_reductions, splittable
from opkiln.target.isa import InstructionSet


def schedule(program: Program, isa: InstructionSet, observe: Observer = unobserved) -> Kernel[Plan]:
    normal = flatten_batch(normalise(program, observe))
    return plan_kernel(normal, lambda variant: _Planner(normal, variant, observe, isa))


def schedule_guards(program: Program, isa: InstructionSet) -> Kernel[Plan]:
    return plan_guards(_Planner(normalise(without_body(program)), Variant.FUSED, unobserved, isa), program)


class _Planner(Planner[Plan]):
    target = "cpu"

    def __init__(self, program: Program, variant: Variant, observe: Observer, isa: InstructionSet) -> None:
        super().__init__(program, variant, observe)
        self.context.facts = self.context.facts.with_symbols(BATCH_RUN)
        self._isa, self._is_fused = isa, variant is Variant.FUSED
        self._column_sums: dict[str, ColumnSum] = {}
        self._splittable: set[str] = set()
        self._block: Block = ()

    def separate(self, statements: Sequence[Statement]) -> list[Statement]:
        context, result = self.context, list[Statement]()
        for statement in statements:
            if not isinstance(statement, ir.Define):
                result.append(statement)
                continue
            for define in separate_products(statement, context):
                if self._is_fused and define.indices:
                    self._splittable.update(
                        define.target for r in splittable(define, context) if worth_splitting(r, define)
                    )
                    result.append(define)
                else:
                    result += split_reductions(
                        define, context, worth_splitting, lambda r, d: cut(r, d, context)
                    )
        if self._is_fused:
            result, self._column_sums = separate_column_sums(result, context)
        return result

    def lower(self, statements: Sequence[Statement]) -> list[Stage]:
        context, stages, position = self.context, [], 0
        while position < len(statements):
            band = find_band(statements, position, context) if self._is_fused else []
            band = band if band and context.wants("tile-producers", band[0].target) else []
            stages.append(
                lower_band(band, statements, context) if band else self._stage(statements[position])
            )
            position += len(band) or 1
        return stages

    def _stage(self, statement: Statement) -> Stage:
        if not isinstance(statement, ir.Define):
            return self.plain_stage(statement)
        if product := find_product(statement, self.context):
            block, shape = tiler_for(statement, product, self.context).nest()
            return ProductStage(block, origins(statement), products=(shape,))
        return self.plain_stage(peel_edges(statement, self.context.facts))

    def fuse(self, stages: Sequence[Stage]) -> list[Stage]:
        context = self.context
        return fuse_stages(stages, context) if self._is_fused else [fuse_inside(s, context) for s in stages]

    def depth(self, stage: Stage) -> int:
        return len(carve_grid(stage.block, self.context)[1])

    def too_few_tasks(self, apart: Sequence[Stage], fused: Sequence[Stage]) -> set[str]:
        bands = (stage for stage in apart if isinstance(stage, ProductStage) and stage.products[1:])
        names = {source.name for stage in bands for source in stage.sources}
        names.update(self._column_sums, (each.target for each in self._column_sums.values()))
        return super().too_few_tasks(apart, fused) | self._splittable | names

    def joined(self, stages: list[Stage]) -> list[Stage]:
        return join_column_sums(stages, self._column_sums, self.context)

    def finish(self, stages: Sequence[Stage], too_few_tasks: Set[str]) -> Plan:
        context, self._block = self.context, tuple(step for stage in stages for step in stage.block)
        nests = tuple(schedule_nest(stage, self._isa, context, too_few_tasks) for stage in stages)
        used = {name for nest in nests for name in effects(nest.block).buffers}
        return Plan(nests, {name: b for name, b in context.buffers.items() if name in used}, context.derived)

    def needs_split(self) -> bool:
        return any(nest.may_have_too_few_tasks for nest in self.plan.nests)

    def buffers(self) -> Iterable[Buffer]:
        return self.plan.buffers.values()

    def may_share(self, source: str, target: str) -> bool:
        return may_share(self._block, source, target)
