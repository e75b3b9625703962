"""The CPU's part in the driver: from statements to loop nests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial, reduce

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.choose.reductions import cut, cut_loop, worth_splitting
from opkiln.backends.cpu.choose.tiling import worth_tiling
from opkiln.backends.cpu.schedule.columns import ColumnSum, join_column_sums, separate_column_sums
from opkiln.backends.cpu.schedule.convolutions import Convolution, find_convolution
from opkiln.backends.cpu.schedule.grid import carve_grid
from opkiln.backends.cpu.schedule.nests import schedule_nest, schedule_skeleton
from opkiln.backends.cpu.schedule.panels import PanelTiler, tiler_for
from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.backends.cpu.schedule.producer_tiles import GroupTiler
from opkiln.backends.cpu.schedule.product_groups import ProductGroupTiler
from opkiln.backends.cpu.schedule.tiles import TiledStage
from opkiln.backends.cpu.schedule.triangular_tiles import TriangularTiler
from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.construct import call, constant
from opkiln.ir.expressions import FALSE, Expr
from opkiln.ir.program import Program
from opkiln.ir.traverse import clause_parts, loads, tensors_read, walk_steps
from opkiln.loops.aliasing import may_share, update_in_place
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel, Planner, plan_guards, plan_kernel, without_body
from opkiln.loops.effects import effects
from opkiln.loops.fuse import fuse_inside, fuse_stages
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import BATCH_RUN, Block, is_skeleton
from opkiln.passes.callees import Callee
from opkiln.passes.context import Observer, unobserved
from opkiln.passes.contractions import find_product, separate_products
from opkiln.passes.edges import peel_edges
from opkiln.passes.flat import flatten_batch
from opkiln.passes.independence import mark_independence
from opkiln.passes.inline import Statement
from opkiln.passes.outline import has_products, has_steps, outline
from opkiln.passes.pipeline import normalise
from opkiln.passes.privatise import privatise_workspaces
from opkiln.passes.split import split_reductions, splittable
from opkiln.passes.tile_groups import find_groups
from opkiln.passes.time_tiles import tile_time
from opkiln.passes.totals import split_totals
from opkiln.spec.dtypes import DType
from opkiln.target.isa import InstructionSet

_WORK_PER_CALL = 8  # times what a call itself costs


def schedule(program: Program, isa: InstructionSet, observe: Observer = unobserved) -> Kernel[Plan]:
    normal = flatten_batch(normalise(program, observe))
    return plan_kernel(normal, partial(_Planner, observe=observe, isa=isa), specialises=True)


def schedule_guards(program: Program, isa: InstructionSet) -> Kernel[Plan]:
    return plan_guards(_Planner(normalise(without_body(program)), Variant.FUSED, unobserved, isa), program)


class _Planner(Planner[Plan]):
    target = "cpu"

    def __init__(self, program: Program, variant: Variant, observe: Observer, isa: InstructionSet) -> None:
        super().__init__(program, variant, observe)
        self.context.facts = self.context.facts.with_symbols(BATCH_RUN)
        self._isa, self._is_fused = isa, variant is not Variant.SPLIT
        self._column_sums: dict[str, ColumnSum] = {}
        self._groups: dict[str, GroupTiler] = {}
        self._convolutions: dict[str, Convolution] = {}
        self._splittable: set[str] = set()
        self._with_steps: dict[str, ir.Loop] = {}
        self._block: Block = ()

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
        if not context.is_callee and has_steps(statement, context):
            self._with_steps[origins(statement)[0].name] = statement
        parts = split_totals(
            privatise_workspaces(statement, wanted, context), context, partial(cut_loop, context=context)
        )
        return [mark_independence(part, context) for part in parts]

    def _grouped(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        """With one product in each statement. The last statement of a group stands for all of it."""
        context = self.context
        apart = [
            each
            for statement in statements
            for each in (
                separate_products(statement, context) if isinstance(statement, ir.Define) else [statement]
            )
        ]
        groups = find_groups(apart, context.results, worth_tiling, context) if self._is_fused else {}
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
        if product := find_product(statement, self.context):
            tiler = TriangularTiler.of(statement, product, self.context)
            block, shape = (tiler or tiler_for(statement, product, self.context)).nest()
            return TiledStage(block, origins(statement), products=(shape,))
        return self.plain_stage(peel_edges(statement, self.context))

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
        nests = tuple(self._nest(stage, too_few_tasks) for stage in stages)
        used = {name for nest in nests for name in effects(nest.block).buffers}
        return Plan(nests, {name: b for name, b in context.buffers.items() if name in used}, context.derived)

    def _nest(self, stage: Stage, too_few_tasks: Set[str]) -> Nest:
        return schedule_nest(stage, self._isa, self.context, too_few_tasks)

    def stepped(self) -> "_Planner | None":
        context, work = self.context, dict[str, Expr]()
        for nest in self.plan.nests:
            for name in self._with_steps.keys() & {source.name for source in nest.sources}:
                # Where threads share an axis across all the steps, they need not wait for each other.
                if not nest.grid or has_products(self._with_steps[name], context):
                    work[name] = nest.total_work
        return _SteppedPlanner(context.program, context.observe, self._isa, work) if work else None

    def needs_split(self) -> bool:
        return any(nest.may_have_too_few_tasks for nest in self.plan.nests)

    def buffers(self) -> Iterable[Buffer]:
        return self.plan.buffers.values()

    def may_share(self, source: str, target: str) -> bool:
        return may_share(self._block, source, target)


class _SteppedPlanner(_Planner):
    """Outlines the statements of `work`, which has what each costs on one thread."""

    def __init__(
        self, program: Program, observe: Observer, isa: InstructionSet, work: Mapping[str, Expr]
    ) -> None:
        super().__init__(program, Variant.STEPPED, observe, isa)
        self._work, self._callees = work, list[Callee]()
        self._skeletons: dict[str, Expr] = {}

    def _parallel_loop(self, statement: ir.Loop, wanted: Set[str]) -> Iterable[Statement]:
        if not (work := self._work.get(origins(statement)[0].name)):
            return super()._parallel_loop(statement, wanted)
        outlined = outline(tile_time(statement, wanted, self.context), wanted, self._callees, self.context)
        self._skeletons |= {origins(each)[0].name: work for each in outlined if _has_calls(each)}
        return outlined

    def _stage(self, statement: Statement) -> Stage:
        stage = super()._stage(statement)
        return replace(stage, is_fixed=True) if _has_calls(statement) else stage

    def _nest(self, stage: Stage, too_few_tasks: Set[str]) -> Nest:
        if not is_skeleton(stage.block):
            return super()._nest(stage, too_few_tasks)
        return schedule_skeleton(stage, self._skeletons[stage.sources[0].name], self.context)

    def finish(self, stages: Sequence[Stage], too_few_tasks: Set[str]) -> Plan:
        plan, context = super().finish(stages, too_few_tasks), self.context
        skeletons = [stage.block for stage in stages if is_skeleton(stage.block)]
        least = context.decide("work-per-call", "steps", (0, 2, _WORK_PER_CALL, 32), _WORK_PER_CALL)
        calls = (
            call("mul", constant(least, DType.FLOAT64), cost.work(block, context, set(), 1))
            for block in skeletons
        )
        add = partial(call, "add")
        self.condition = (
            call("lt", reduce(add, calls), reduce(add, self._skeletons.values())) if skeletons else FALSE
        )
        callees = (
            plan_kernel(each.program, self._callee_planner, specialises=True) for each in self._callees
        )
        return replace(plan, callees=tuple(callees))

    def _callee_planner(self, program: Program, variant: Variant) -> _Planner:
        """Its choices are part of this plan's schedule."""
        planner, own = _Planner(program, variant, self.context.observe, self._isa), self.context
        planner.context = replace(planner.context, is_callee=True, schedule=own.schedule, choices=own.choices)
        return planner


def _has_calls(statement: Statement) -> bool:
    return isinstance(statement, ir.Loop) and any(isinstance(s, ir.Call) for s in walk_steps(statement.body))


def _tensors_needed(statement: Statement) -> set[str]:
    if not isinstance(statement, Guard):
        return tensors_read(statement)
    parts = (
        statement.condition,
        *statement.failure.values,
        *(p for r in statement.ranges for p in clause_parts(r)),
    )
    return {read.tensor for part in parts for read in loads(part)}
