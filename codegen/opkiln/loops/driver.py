"""The one driver, from a program to its plans: normalise, inline, lower, fuse, then a back end's passes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.expressions import FALSE, TRUE, Expr, Var
from opkiln.ir.guards import capacity_guard, counted_sizes, requirement_guard
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.schedule import Schedule
from opkiln.ir.traverse import tensors_written
from opkiln.loops.aliasing import shareable
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import PlanContext, Variant
from opkiln.loops.lower import Lowering
from opkiln.loops.needs import with_conditions
from opkiln.loops.shrink import shrink_workspaces
from opkiln.loops.stage import Stage, join_straight_lines, origins
from opkiln.loops.storage import assign_storage, initial_buffers
from opkiln.passes.choose import why_store
from opkiln.passes.context import Context, Observer
from opkiln.passes.contractions import find_product
from opkiln.passes.indices import with_simple_indices
from opkiln.passes.inline import Statement, inline_workspaces
from opkiln.passes.pack_terms import pack_terms
from opkiln.passes.specialise import specialise
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.target.dots import Dot

Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Kernel(Generic[Plan]):
    """`shareable` has, for each output, the inputs that may be the same array.

    As a program's own, the `schedules` make the same plans again. `variants` and `reasons` have an entry
    for each plan. A plan with one of the `conditions` runs only where that holds.
    """

    program: Program
    plans: tuple[Plan, ...]
    shareable: Mapping[str, frozenset[str]]
    schedules: Mapping[str, Schedule]
    reasons: tuple[Mapping[str | Var, str], ...]
    variants: tuple[Variant, ...] = (Variant.FUSED,)
    conditions: Mapping[Variant, Expr] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, frozenset[str]]:
        """`shareable`, by the buffer that each output is written to."""
        outputs = self.program.signature.outputs
        return {port.updates or port.name: self.shareable.get(port.name, frozenset()) for port in outputs}


class Planner(ABC, Generic[Plan]):
    """Makes one plan of a normal program. A back end fills in the steps that differ."""

    target: str
    dots: Sequence[Dot]
    plan: Plan
    condition: Expr = TRUE  # under which the plan suits a call

    def __init__(self, program: Program, variant: Variant, observe: Observer) -> None:
        self.name = f"{self.target} {variant}"
        schedule = program.schedules.get(self.name, Schedule())
        self.context = replace(PlanContext.of(program), variant=variant, schedule=schedule, observe=observe)

    def run(self, recomputed: Set[str]) -> None:
        context, observe = self.context, self.context.observe
        observe("inline", statements := self._inlined(self.statements(), recomputed))
        for statement in statements:
            if isinstance(statement, ir.Define) and find_product(statement, context):
                context.untiled.update([] if context.wants("tile", statement.target) else [statement.target])
        observe("separate", statements := self.separate(statements))
        initial_buffers(context)
        observe("lower", lowered := self.lower(statements))
        observe("assign_storage", apart := self.stored(assign_storage(lowered, context)))
        observe("fuse", fused := self.fuse(apart))
        serial = self.too_few_tasks(apart, fused) if context.variant is not Variant.SPLIT else set()
        observe("shrink", stages := shrink_workspaces(self.joined(fused), context))
        stages, signature = join_straight_lines(stages), context.program.signature
        is_skippable = signature.skippable and not context.is_callee
        self.plan = self.finish(with_conditions(stages, signature) if is_skippable else stages, serial)

    def statements(self) -> list[Statement]:
        """Among the tests that they and the declarations need."""
        program = self.context.program
        body: list[Statement] = [requirement_guard(r.condition, r.source.text) for r in program.requirements]
        self.context.observe(
            "pack_terms", packed := list(pack_terms(program.computed, self.context, self.dots))
        )
        for statement in packed:
            made = tensors_written(statement)
            body += (
                statement,
                *(capacity_guard(size) for size in counted_sizes(program) if size.name in made),
            )
        return [*(program.guards or ()), *body]

    def _inlined(self, statements: Sequence[Statement], recomputed: Set[str]) -> list[Statement]:
        def policy(
            producer: ir.Define, readers: Sequence[ir.Define | ir.Loop], context: Context
        ) -> str | None:
            return None if producer.target in recomputed else why_store(producer, readers, context)

        untouched = set(map(id, statements))
        return [
            s if id(s) in untouched or isinstance(s, Guard) else with_simple_indices(s, self.context)
            for s in inline_workspaces(statements, self.context, policy)
        ]

    def plain_stage(self, statement: Statement) -> Stage:
        context = self.context
        block = Lowering(context.tensors, context.facts, context.fresh).statement(statement)
        carried = statement.carried if isinstance(statement, ir.Loop) else ()
        return Stage(block, origins(statement), carried, is_guard=isinstance(statement, Guard))

    def too_few_tasks(self, apart: Sequence[Stage], fused: Sequence[Stage]) -> set[str]:
        """The names of the statements that the split plan parallelises better."""
        depths = {source.name: self.depth(stage) for stage in fused for source in stage.sources}
        return {s.name for stage in apart for s in stage.sources if self.depth(stage) > depths[s.name]}

    def stored(self, stages: list[Stage]) -> list[Stage]:
        """Once tensors have their buffers."""
        return stages

    def joined(self, stages: list[Stage]) -> list[Stage]:
        """Once loops are fused."""
        return stages

    def alone(self) -> "Planner[Plan] | None":
        """Another planner, if this plan is right only beside the split one."""
        return None

    def stepped(self) -> "Planner[Plan] | None":
        """Another planner, if this plan has parallel work inside a loop that is on one thread."""
        return None

    @abstractmethod
    def separate(self, statements: Sequence[Statement]) -> list[Statement]:
        """Contractions and the parts of long reductions become statements of their own."""

    @abstractmethod
    def lower(self, statements: Sequence[Statement]) -> list[Stage]: ...

    @abstractmethod
    def fuse(self, stages: Sequence[Stage]) -> list[Stage]: ...

    @abstractmethod
    def depth(self, stage: Stage) -> int:
        """How many of its loops threads can share."""

    @abstractmethod
    def finish(self, stages: Sequence[Stage], too_few_tasks: Set[str]) -> Plan: ...

    @abstractmethod
    def needs_split(self) -> bool:
        """Whether some sizes leave this plan with too few tasks."""

    @abstractmethod
    def buffers(self) -> Iterable[Buffer]:
        """Those that the plan uses."""

    @abstractmethod
    def may_share(self, source: str, target: str) -> bool: ...

    def broken_promises(self) -> set[str]:
        """The values of `materialize: false` workspaces that the plan stores in full."""
        promised = {port.name for port in self.context.program.signature.workspaces if not port.materialize}
        stored = (b.name for b in self.buffers() if b.home is Home.SHARED and b.shape) if promised else ()
        return {name for name in stored if spelling(name) in promised}


def plan_kernel(
    program: Program, planner: Callable[[Program, Variant], Planner[Plan]], specialises: bool = False
) -> Kernel[Plan]:
    """A fused plan. Those for long steps or hinted sizes precede it, and one for too few tasks follows."""
    recomputed: set[str] = set()
    (fused := planner(program, Variant.FUSED)).run(recomputed)
    while stored := fused.broken_promises() - recomputed:
        recomputed |= stored
        (fused := planner(program, Variant.FUSED)).run(recomputed)
    _refuse_stored(program, fused.broken_promises())

    planners = [fused]
    if fused.needs_split():
        (split := planner(program, Variant.SPLIT)).run(recomputed)
        if not split.broken_promises():
            planners.append(split)
        elif alone := fused.alone():
            alone.run(recomputed)
            planners = [alone]
    earlier = [fused.stepped()]
    if specialises and (found := specialise(program)):
        earlier.append(special := planner(found[0], Variant.SPECIAL))
        special.condition = found[1]
    for other in filter(None, reversed(earlier)):
        other.run(recomputed)
        planners[:0] = [] if other.broken_promises() or other.condition == FALSE else [other]
    return Kernel(
        program,
        tuple(each.plan for each in planners),
        shareable(program, lambda source, target: all(each.may_share(source, target) for each in planners)),
        {each.name: Schedule(each.context.choices) for each in planners},
        tuple(each.context.reasons for each in planners),
        tuple(each.context.variant for each in planners),
        {each.context.variant: each.condition for each in planners if each.condition != TRUE},
    )


def plan_guards(planner: Planner[Plan], program: Program) -> Kernel[Plan]:
    """`planner` has only the tests that must pass before the passthrough body of `program` runs."""
    planner.run(set())
    return Kernel(program, (planner.plan,), {}, {}, ({},))


def without_body(program: Program) -> Program:
    outputs = tuple(replace(port, updates=None) for port in program.signature.outputs)
    return replace(program, statements=(), signature=replace(program.signature, outputs=outputs))


def _refuse_stored(program: Program, stored: Set[str]) -> None:
    if stored:
        raise SpecError(
            Diagnostic(
                port.location,
                f"workspace `{port.name}` has `materialize: false`, but it must be stored in full: it is read"
                " in another order than it is written, and a loop, a recurrence or a checked index keeps it"
                " from being recomputed",
                "read it only at the position where it is written, or remove `materialize: false`",
            )
            for port in program.signature.workspaces
            if port.name in map(spelling, stored)
        )
