"""The plan in which sequential loops are skeletons, which call the nests inside them."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial, reduce

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.schedule.nests import schedule_skeleton
from opkiln.backends.cpu.schedule.plan import Nest, Plan
from opkiln.backends.cpu.schedule.planner import CpuPlanner
from opkiln.ir import statements as ir
from opkiln.ir.construct import call, constant
from opkiln.ir.expressions import FALSE, Expr
from opkiln.ir.program import Program
from opkiln.ir.traverse import walk_steps
from opkiln.loops.context import Variant
from opkiln.loops.driver import plan_kernel
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import is_skeleton
from opkiln.passes.callees import Callee
from opkiln.passes.context import Observer
from opkiln.passes.eliminations import tile_elimination
from opkiln.passes.inline import Statement
from opkiln.passes.outline import outline
from opkiln.passes.time_tiles import tile_time
from opkiln.spec.dtypes import DType
from opkiln.target.isa import InstructionSet

_WORK_PER_CALL = 8  # times what a call itself costs


class SteppedPlanner(CpuPlanner):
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
        tiled = tile_time(tile_elimination(statement, self.context), wanted, self.context)
        outlined = outline(tiled, wanted, self._callees, self.context)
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

    def _callee_planner(self, program: Program, variant: Variant) -> CpuPlanner:
        """Its choices are part of this plan's schedule."""
        planner, own = CpuPlanner(program, variant, self.context.observe, self._isa), self.context
        planner.context = replace(planner.context, is_callee=True, schedule=own.schedule, choices=own.choices)
        return planner


def _has_calls(statement: Statement) -> bool:
    return isinstance(statement, ir.Loop) and any(isinstance(s, ir.Call) for s in walk_steps(statement.body))
