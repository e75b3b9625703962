"""Steps inside a vector loop. Where lanes part ways, all of them go both ways, under masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.emit.body import Body, Pending
from opkiln.backends.cpu.emit.vectors import Mask, VectorPrinter
from opkiln.backends.cpu.schedule.pairs import are_pair
from opkiln.emit import lines as c
from opkiln.emit.messages import failure_arguments
from opkiln.emit.printer import OPERATORS, Binding, C, infix, prefix
from opkiln.ir.construct import negation
from opkiln.ir.expressions import Apply, Expr, Var
from opkiln.loops.effects import breaks
from opkiln.loops.steps import (
    Assign,
    Block,
    Break,
    Check,
    Declare,
    If,
    Loop,
    Step,
    Store,
    own_loads,
    walk_block,
)
from opkiln.spec.dtypes import DType

_CHEAP_BRANCH = 12  # a branch this cheap is run for no lanes rather than tested


@dataclass
class MaskedBody(Body):
    printer: VectorPrinter
    streamed: dict[Store, str] = field(default_factory=dict)  # the flag that says whether it streams
    visible: set[Var] = field(default_factory=set)
    blended: set[Var] = field(default_factory=set)  # declared outside the innermost mask
    running: str | None = None  # the mask of the lanes that have not left the innermost loop
    all_running: C | None = None  # if copies go through that loop together: the `or` of their masks

    @property
    def delays_stores(self) -> bool:
        return cost.is_long_chain(self.printer.lanes.loop)

    def is_slow(self, step: Step) -> bool:
        loop = self.printer.lanes.loop
        is_link = isinstance(step, Declare) and cost.is_slow(step.value)
        return is_link and loop.copies > 1 and cost.has_several_chains(loop)

    def type_of(self, var: Var) -> str:
        return self.printer.type(var.dtype) if self._varies(var) else super().type_of(var)

    def value_for(self, var: Var, value: Expr) -> C:
        return self.printer.vector(value) if self._varies(var) else self.printer.scalar(value)

    def run(self, steps: Block, pending: Pending) -> list[c.Line]:
        is_in_branch = self.running is not None and len(self.printer.mask.names) > 1
        for position, step in enumerate(steps[:-1], 1):
            if is_in_branch and breaks((step,)):
                # All the lanes of this branch may just have left.
                before, remain = (
                    super().run(steps[:position], pending),
                    self.printer.any(self.printer.active()),
                )
                return [*before, c.Branch(remain, self.block(steps[position:], pending))]
        for at, pair in enumerate(pairwise(steps)):
            if are_pair(*pair) and self.printer.can_store_pair(steps[at]):
                before = super().run(steps[:at], pending)
                return [*before, c.Call(self.printer.store_pair(*pair)), *self.run(steps[at + 2 :], pending)]
        return super().run(steps, pending)

    def step(self, step: Step, pending: Pending) -> list[c.Line]:
        printer = self.printer
        match step:
            case Declare(var):
                self.visible.add(var)
            case Assign(var, value) if var in self.blended and self._varies(var):
                name = C(printer.names[var])
                return [c.Assignment(name, printer.blend(printer.vector(value), name, var.dtype))]
            case Store(buffer, indices, value):
                return [c.Call(printer.store(buffer, indices, value, self.streamed.get(step)))]
            case Check(condition, failure) if any(map(self._varies, (condition, *failure.values))):
                failing = self._among_active(prefix("~", printer.vector(condition)))
                arguments = failure_arguments(failure, printer.in_lane)
                return [
                    c.LaneTest(self._mask_type, failing, arguments, self._outcome_inside(condition) is True)
                ]
            case If(condition) if self._varies(condition):
                return self._branch(step, pending)
            case Break() if self.running:
                running = C(self.running)
                staying = infix(running, OPERATORS["and"], prefix("~", printer.active()))
                leave = [] if self.all_running else [c.Leave(unless=printer.any(running))]
                return [c.Assignment(running, staying), *leave]
        return super().step(step, pending)

    def each_copy(self, run: Block, opened: Pending, pending: Pending) -> list[c.Line]:
        lines = super().each_copy(run, opened, pending)
        if self.all_running and breaks(run):
            lines.append(c.Leave(unless=self.printer.any(self.all_running)))
        return lines

    def loop(self, loop: Loop, pending: Pending) -> list[c.Line]:
        outer, (self.running, self.all_running) = (self.running, self.all_running), (None, None)
        if self.printer.lanes.diverges(loop.body):
            name, active = self.printer.names.unused("running"), self.printer.active()
            if pending:
                count = pending[-1].copies.loop.copies
                lines: list[c.Line] = [c.Array(self._mask_type, name, [count], active)]
                joined = " | ".join(f"{name}[{copy}]" for copy in range(count))
                self.all_running = C(f"ok_inside ? {joined} : {name}[0]", Binding.LOOSE)
                self.running = f"{name}[{pending[-1].counter}]"
            else:
                lines, self.running = [c.Variable(self._mask_type, name, active, is_const=False)], name
            with self._under(Mask((self.running,), is_full_inside=False)):
                lines += super().loop(loop, pending)
        else:
            lines = super().loop(loop, pending)
        self.running, self.all_running = outer
        return lines

    @property
    def _mask_type(self) -> str:
        return self.printer.type(DType.BOOL)

    def _varies(self, expr: Expr) -> bool:
        return self.printer.lanes.varies(expr)

    def _among_active(self, mask: C) -> C:
        return infix(self.printer.active(), OPERATORS["and"], mask)

    @contextmanager
    def _under(self, mask: Mask) -> Iterator[None]:
        outer = self.printer.mask, self.blended
        self.printer.mask, self.blended = mask, set(self.visible)
        yield
        self.printer.mask, self.blended = outer

    def _branch(self, step: If, pending: Pending) -> list[c.Line]:
        outcome = self._outcome_inside(step.condition)
        taken = self.printer.names.unused("taken")
        lines: list[c.Line] = [
            c.Variable(self._mask_type, taken, self._among_active(self.printer.vector(step.condition)))
        ]
        if not step.otherwise:
            return lines + self._side(taken, step.then, outcome, pending)
        skipped = self.printer.names.unused("skipped")
        lines.append(c.Variable(self._mask_type, skipped, self._among_active(prefix("~", C(taken)))))
        lines += self._side(taken, step.then, outcome, pending)
        return lines + self._side(skipped, step.otherwise, None if outcome is None else not outcome, pending)

    def _side(self, mask: str, block: Block, is_taken_inside: bool | None, pending: Pending) -> list[c.Line]:
        is_full = self.printer.mask.is_full_inside and is_taken_inside is True
        tests = [self.printer.any(C(mask)).text] if self._needs_a_lane(block) else []
        if is_taken_inside is False:
            condition = " && ".join(["!ok_inside", *tests])
        else:
            condition = " || ".join(["ok_inside", *tests] if is_full and tests else tests)
        with self._under(Mask((mask, self.running) if self.running else (mask,), is_full)):
            if condition or pending:
                return [c.Branch(condition or "true", self.block(block, pending))]
            return self.run(block, pending)

    def _needs_a_lane(self, block: Block) -> bool:
        """Whether a branch is unsafe, or too slow, to run when no lane takes it."""
        steps = list(walk_block(block))
        if any(not self._varies(load) for step in steps for load in own_loads(step)):
            return True
        return (
            any(isinstance(s, Loop | Check) for s in steps)
            or sum(map(cost.scalar_cost, steps)) > _CHEAP_BRANCH
        )

    def _outcome_inside(self, condition: Expr) -> bool | None:
        """What a condition gives on the fast path of the vector loop, if that is known."""
        if isinstance(condition, Apply) and condition.function in ("and", "or"):
            outcomes = set(map(self._outcome_inside, condition.operands))
            decisive = condition.function == "or"
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        assumed = dict(self.printer.plan.assumed)
        return not assumed[negation(condition)] if negation(condition) in assumed else assumed.get(condition)
