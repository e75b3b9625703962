"""Outlining: the nests inside a sequential loop become programs of their own.

    for t in range(steps):
        for i in range(N): new[i] = u[(i + 1) % N]
        for i in range(N): u[i] = new[i]
becomes
    for t in range(steps):
        call_0(u[slot], u[1 - slot]); slot = 1 - slot

They then get the threads, tiles and fusion that statements at the top level do. What stays is the *skeleton*.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import prod

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_assertions
from opkiln.ir.construct import minus
from opkiln.ir.coverage import filling_loop
from opkiln.ir.dependence import Block
from opkiln.ir.expressions import BATCH_INDEX, Apply, Range, Var
from opkiln.ir.facts import Facts
from opkiln.ir.guards import counted_sizes
from opkiln.ir.statements import Assign, Carried, Define, For, If, Loop, Step
from opkiln.ir.traverse import bound_vars_in, clause_parts, reductions, step_expressions, walk_steps
from opkiln.passes.callees import Callee, Run, as_callee
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product
from opkiln.passes.slots import with_slots
from opkiln.passes.totals import as_parallel, with_own_totals

_FEW_ITERATIONS = 32  # a nest with no more, on all its axes, never repays a call


def has_steps(statement: Loop, context: Context) -> bool:
    """Whether it has a sequential loop with a parallel nest inside."""
    is_plain = not counted_sizes(context.program) and BATCH_INDEX not in bound_vars_in(statement.body)
    return is_plain and _holds_steps(statement.body, context.facts, context)


def has_products(statement: Loop, context: Context) -> bool:
    """Whether outlining would let a contraction in its steps be tiled."""
    callees: list[Callee] = []
    outline(statement, set(), callees, replace(context, tensors=dict(context.tensors)))
    return any(
        isinstance(each, Define) and find_product(each, Context.of(callee.program))
        for callee in callees
        for each in callee.program.computed
    )


def outline(
    statement: Loop, wanted: Set[str], callees: list[Callee], context: Context
) -> list[Define | Loop]:
    """Adds to `callees`. `wanted` are the tensors that are read after the statement."""
    outliner = _Outliner(statement, wanted, callees, context)
    body = outliner.block(statement.body, _Place(context.facts))
    used = dependence.all_reads(body) | dependence.writes(body)
    carried = [each for each in statement.carried if each.tensor in used or each.tensor in wanted]
    carried += (Carried(name, None, overwrites=True) for name in outliner.scalars)
    return with_slots(Loop(tuple(carried), body, statement.source), callees, context)


def _holds_steps(steps: Block, facts: Facts, context: Context, is_repeated: bool = False) -> bool:
    def holds(step: Step) -> bool:
        if isinstance(step, For) and not _is_parallel(step, facts, context):
            return _holds_steps(step.body, facts.within(step.range), context, is_repeated=True)
        if isinstance(step, If) and _holds_steps(step.then + step.otherwise, facts, context, is_repeated):
            return True
        return is_repeated and _may_be_long(step, facts)

    return any(map(holds, steps))


def _is_parallel(loop: For, facts: Facts, context: Context) -> bool:
    stored = (context.tensors[place] for place in dependence.writes([loop]) if isinstance(place, str))
    scratch = tuple(tensor.name for tensor in stored if filling_loop((loop,), tensor))
    return as_parallel(replace(loop, private=scratch), set(), facts, context) is not None


def _may_be_long(step: Step, facts: Facts) -> bool:
    """A lone loop whose length follows an outer index, as in a triangular solve, is not."""
    spans = (
        [*_own_ranges(step), *(span for s in walk_steps(step.body) for span in _own_ranges(s))]
        if isinstance(step, For)
        else list(_own_ranges(step))
    )
    lengths = [minus(span.stop, span.start) for span in spans]
    known = [Polynomial.of(length).constant for length in lengths]
    if not spans or (None not in known and prod(n or 0 for n in known) <= _FEW_ITERATIONS):
        return False
    is_band = isinstance(spans[0].stop, Apply) and spans[0].stop.function == "min"
    is_decided = all(map(facts.is_static, clause_parts(spans[0])))
    return is_decided and (len(spans) > 1 or facts.is_symbolic(lengths[0]) or is_band)


def _own_ranges(step: Step) -> Iterator[Range]:
    yield from [step.range] if isinstance(step, For) else ()
    yield from (span for expr in step_expressions(step) for each in reductions(expr) for span in each.ranges)


def _has_loops(step: Step) -> bool:
    return any(any(_own_ranges(inner)) for inner in walk_steps([step]))


@dataclass(frozen=True)
class _Place:
    """In the skeleton. `live` are the locals that may be read after the block."""

    facts: Facts
    loops: tuple[For, ...] = ()
    live: frozenset[Var] = frozenset()


@dataclass
class _Outliner:
    """`scalars` are the tensors through which locals go to callees and come back."""

    statement: Loop
    wanted: Set[str]
    callees: list[Callee]
    context: Context
    scalars: list[str] = field(default_factory=list)

    def block(self, steps: Block, place: _Place) -> Block:
        steps = tuple(new for step in steps for new in self._with_plain_test(step))
        done: list[Step] = []
        for stays, group in groupby(enumerate(steps), lambda pair: self._stays(pair[1], place)):
            positions = [position for position, _ in group]
            nests = [] if stays else [n for n in positions if _has_loops(steps[n])]
            for position in positions:
                live = place.live | dependence.exposed_reads(steps[position + 1 :], place.live)
                if not nests or not nests[0] <= position <= nests[-1]:
                    done.append(self._skeleton(steps[position], replace(place, live=live)))
                elif position == nests[-1]:
                    done += self._called(steps[nests[0] : position + 1], replace(place, live=live))
        return tuple(done)

    def _with_plain_test(self, step: Step) -> Block:
        if not (isinstance(step, If) and any(_own_ranges(step))):
            return (step,)
        holds = self.context.fresh.var("holds", step.condition.dtype)
        return Assign(holds, step.condition), replace(step, condition=holds)

    def _stays(self, step: Step, place: _Place) -> bool:
        if dependence.breaks_out([step]) or (
            has_assertions([step]) and not dependence.writes([step]) & self.context.tensors.keys()
        ):
            return True
        return _holds_steps((step,), place.facts, self.context, is_repeated=isinstance(step, If))

    def _skeleton(self, step: Step, place: _Place) -> Step:
        if isinstance(step, If):
            return If(step.condition, self.block(step.then, place), self.block(step.otherwise, place))
        if isinstance(step, For) and _holds_steps((step,), place.facts, self.context):
            live = place.live | dependence.exposed_reads(step.body)
            inside = _Place(place.facts.within(step.range), (*place.loops, step), live)
            return replace(step, body=self.block(step.body, inside))
        return step

    def _called(self, steps: Block, place: _Place) -> Block:
        """A total of the skeleton's loop stays there, where it is added up as accurately as any other."""
        own, totals = (
            with_own_totals(steps, place.loops[-1], place.facts, self.context) if place.loops else (steps, [])
        )
        inside = set(map(id, walk_steps(steps)))
        others = [step for step in walk_steps(self.statement.body) if id(step) not in inside]
        elsewhere = dependence.reads(*(expr for step in others for expr in step_expressions(step)))
        run = Run(
            (*(total.start for total in totals), *own),
            tuple(loop.range for loop in place.loops),
            place.facts,
            place.live | {total.own for total in totals},
            {*self.wanted, *elsewhere},
            self.statement.source,
        )
        if not (callee := as_callee(run, self.context)):
            return steps
        self.scalars += (scalar.tensor for scalar in callee.scalars.values())
        self.callees.append(callee)
        return (*callee.steps(len(self.callees) - 1), *(total.finish(total.own) for total in totals))
