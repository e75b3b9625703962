"""From a program to its plans for the CPU."""

from functools import partial

from opkiln.backends.cpu.schedule.plan import Plan
from opkiln.backends.cpu.schedule.planner import CpuPlanner
from opkiln.backends.cpu.schedule.stepped import SteppedPlanner
from opkiln.ir import statements as ir
from opkiln.ir.expressions import Expr
from opkiln.ir.program import Program
from opkiln.ir.traverse import tensors_written
from opkiln.loops.context import Variant
from opkiln.loops.driver import Kernel, plan_guards, plan_kernel, without_body
from opkiln.loops.stage import origins
from opkiln.passes.context import Observer, unobserved
from opkiln.passes.flat import flatten_batch
from opkiln.passes.outline import has_products, has_steps
from opkiln.passes.pipeline import normalise
from opkiln.target.isa import InstructionSet


def schedule(program: Program, isa: InstructionSet, observe: Observer = unobserved) -> Kernel[Plan]:
    normal = flatten_batch(normalise(program, observe))
    return plan_kernel(normal, partial(_Planner, observe=observe, isa=isa), specialises=True)


def schedule_guards(program: Program, isa: InstructionSet) -> Kernel[Plan]:
    return plan_guards(_Planner(normalise(without_body(program)), Variant.FUSED, unobserved, isa), program)


class _Planner(CpuPlanner):
    """Of a whole kernel. Unlike a callee, it may have a stepped plan."""

    def stepped(self) -> SteppedPlanner | None:
        context, work = self.context, dict[str, Expr]()
        loops = (each for each in context.program.computed if isinstance(each, ir.Loop))
        for loop in (each for each in loops if has_steps(each, context)):
            names = set(tensors_written(loop))
            nests = [nest for nest in self.plan.nests if any(each.name in names for each in nest.sources)]
            # Where threads share an axis across all the steps, they need not wait for each other.
            if nests and (not nests[-1].grid or has_products(loop, context)):
                work[origins(loop)[0].name] = nests[-1].total_work
        return SteppedPlanner(context.program, context.observe, self._isa, work) if work else None
