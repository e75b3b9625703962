"""Loop reversal: runs a loop again, saving what each step overwrites, and then backwards, restoring it.

    for t in range(T):
        h = h * x[t]
becomes
    for t in range(T):
        earlier_h[t] = h
        h = h * x[t]
    for t in range(T - 1, -1, -1):
        h = earlier_h[t]
        d_x[t] += d_h * h
        d_h = d_h * x[t]

Saved values that nothing reads are dropped, and so is all of the forward run that only they needed.
A long loop is cut into segments by `checkpoints`, and a parallel nest is reversed whole by `nests`.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from opkiln.autodiff import flow
from opkiln.autodiff.adjoints import Adjoint, Backprop
from opkiln.autodiff.checkpoints import Segments, state_of
from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.nests import reverse_nest
from opkiln.autodiff.sharing import worth_keeping
from opkiln.autodiff.signatures import gradient_name
from opkiln.autodiff.subscripts import trip_count
from opkiln.autodiff.tape import Tape
from opkiln.autodiff.tape_to_expr import ExprBuilder
from opkiln.autodiff.undo_log import Iteration, UndoLog, assignment
from opkiln.autodiff.views import View
from opkiln.ir import dependence
from opkiln.ir.construct import call, constant, equal, minus, plus, product
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ENDLESS, ONE, Expr, Load, Range, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import spelling
from opkiln.ir.renaming import Copy, Substitution
from opkiln.ir.statements import Assign, Carried, For, If, Loop, Step, Store
from opkiln.ir.traverse import step_expressions, walk_steps


def reverse_sequential(loop: Loop, gradients: Mapping[str, Gradient], draft: Draft) -> dict[str, Gradient]:
    """Adds to the gradients of what the loop reads, and returns those of its targets' starting values."""
    around: tuple[Iteration, ...] = ()
    body, batch = loop.body, None
    match loop.body:
        case (For(span, inner),) if span.var == BATCH_INDEX:
            body, batch, around = (
                inner,
                span,
                (Iteration(BATCH_INDEX, BATCH_INDEX, BATCH_SIZE, is_free=True),),
            )
    body = flow.with_stable_control(flow.without_breaks(body, draft.names), draft.names)
    reverser = _Reverser(loop, body, draft)
    if batch:
        reverser.check_batch()
    if not (steps := reverser.forward_and_backward(around)):  # the loop only adds constants
        return dict(gradients)

    written = dependence.writes(steps)
    copies = {
        c.tensor: draft.new_tensor(
            c.tensor, draft.tensors[c.tensor].dtype, draft.tensors[c.tensor].shape
        ).name
        for c in loop.carried
        if c.tensor in written
    }
    carried = [Carried(copies[c.tensor], c.initial) for c in loop.carried if c.tensor in copies]
    carried += (Carried(name, None) for name in (*reverser.log.tensors, *reverser.scratch) if name in written)
    starts = {}
    for name, total in reverser.totals.items():
        end = gradients.get(name)
        carried.append(Carried(total.tensor.name, end.tensor.name if end else None))
        if any(own.tensor == name for own in loop.carried):
            starts[name] = total
        else:
            draft.add_term(name, draft.element(name, total.tensor))
    steps = Copy(tensors=copies, fresh=draft.names).steps(steps)
    source = replace(loop.source, text=f"the gradient of {loop.source.text}")
    draft.add(Loop(tuple(carried), (For(batch, steps),) if batch else steps, source))
    return starts


class _Reverser:
    def __init__(self, loop: Loop, body: Block, draft: Draft) -> None:
        self._loop = loop
        self._body = body
        self._draft = draft
        self._temporaries = dependence.temporaries(body)
        self._unordered: set[Place] = {*self._temporaries, *flow.added_to(body)}
        self._active = self._find_active()
        self.log, self.scratch = UndoLog(draft, loop.source.location), list[str]()

        mentioned = [*(c.tensor for c in loop.carried), *(read.tensor for read in dependence.all_loads(body))]
        self.totals = {
            name: Gradient(draft.new_gradient(name))
            for name in dict.fromkeys(mentioned)
            if name in self._active
        }
        self._total_names = {total.tensor.name for total in self.totals.values()}
        self._locals = list(dict.fromkeys(step.var for step in walk_steps(body) if isinstance(step, Assign)))
        self._local_totals = {
            var: draft.names.var(gradient_name(var.name), var.dtype.computed_as)
            for var in self._locals
            if var in self._active
        }

    def check_batch(self) -> None:
        """The positions of `...` are reversed one by one, so none may depend on another."""
        for carried in self._loop.carried:
            if not (self._draft.tensors[carried.tensor].batched or carried.tensor in self._unordered):
                raise NoGradient(
                    f"the loop at {self._loop.source.location} carries `{spelling(carried.tensor)}` from one"
                    " position of `...` to the next; declare that axis with a size"
                )

    def forward_and_backward(self, around: tuple[Iteration, ...]) -> Block:
        forward, backward = self._block(self._body, around, self._draft.facts, is_last=True)
        lasting = [var for var in self._locals if var not in self._temporaries]
        forward = (*map(_cleared, lasting), *forward)
        backward = (*(_cleared(self._local_totals[v]) for v in lasting if v in self._active), *backward)

        backward = flow.sliced(self._total_names, backward)
        forward = flow.sliced(dependence.all_reads(backward) - set(self._temporaries), forward)
        self.log.check(dependence.writes(forward + backward))
        return Copy(fresh=self._draft.names).binding(self._temporaries).steps(forward) + backward

    def _find_active(self) -> set[Place]:
        own = {carried.tensor for carried in self._loop.carried}
        active: set[Place] = {*(self._draft.active - own)}
        active.update(c.tensor for c in self._loop.carried if c.initial in active)
        floats = [step for step in dependence.assignments(self._body) if step.value.dtype.is_float]
        while (
            more := {dependence.target_of(step) for step in floats if dependence.reads(step.value) & active}
            - active
        ):
            active |= more
        return active

    def _block(
        self, steps: Block, around: tuple[Iteration, ...], facts: Facts, is_last: bool = False
    ) -> tuple[Block, Block]:
        """The forward steps, which save what they overwrite, and the backward steps, which restore it.

        If it `is_last`, its backward steps run right after its forward ones.
        """
        forward: list[Step] = []
        prologue: list[Step] = []
        backward: list[Step] = []
        for position, step in enumerate(steps):
            match step:
                case Assign(var, value) if var in self._temporaries:
                    forward.append(step)
                    if dependence.reads(value) & dependence.writes(steps[position:]) - set(self._temporaries):
                        value = self.log.save(var.name, var, around, forward)
                    prologue.append(Assign(var, value))
                    if var in self._active:
                        prologue.append(_cleared(self._local_totals[var]))
                        backward[:0] = self._propagate(step.value, self._local_totals[var])
                case Assign() | Store():
                    place = dependence.element_of(step)
                    old = self.log.save(f"earlier_{spelling(_name(place))}", place, around, forward)
                    forward.append(step)
                    backward[:0] = (assignment(place, old), *self._overwrite(place, step.value))
                case If(condition, then, otherwise):
                    taken = self._block(then, around, facts.assuming(condition))
                    skipped = self._block(otherwise, around, facts.denying(condition))
                    forward.append(If(condition, taken[0], skipped[0]))
                    backward.insert(0, If(condition, taken[1], skipped[1]))
                case For(span) if span.stop == ENDLESS:
                    for var in self._searched(step):
                        backward.insert(0, Assign(var, self.log.save(var.name, var, around, forward)))
                    forward.append(step)
                case For():
                    ends = is_last and position == len(steps) - 1
                    ahead, back = self._nest(step, around, facts) or self._for(step, around, facts, ends)
                    forward += ahead
                    backward[:0] = back
        return tuple(forward), (*prologue, *backward)

    def _nest(self, loop: For, around: tuple[Iteration, ...], facts: Facts) -> tuple[Block, Block] | None:
        """Only where no loop around it can have the threads."""
        own = {place for place in dependence.writes([loop]) if isinstance(place, Var)}
        if any(iteration.is_free for iteration in around) or not own <= self._private_to(loop):
            return None
        if not (
            found := reverse_nest(
                loop, self.totals, self._local_totals, facts, self._loop.source, self._draft
            )
        ):
            return None
        self.scratch += found.scratch
        saves, restores = self.log.copy(found.written, "earlier", around, facts)
        return (*saves, *self._renamed((loop,), sorted(own, key=str))), (*restores, *found.steps)

    def _for(
        self, loop: For, around: tuple[Iteration, ...], facts: Facts, is_last: bool
    ) -> tuple[Block, Block]:
        iteration, private = self.log.iteration(loop, facts), self._private_to(loop)
        state = iteration.limit and state_of(loop, iteration.limit, self._body, self._draft.tensors, private)
        if iteration.limit and state:
            return self._checkpointed(loop, iteration.limit, state, around, facts)
        is_free = dependence.carried_by(loop) <= self._unordered | private
        inside = (*around, replace(iteration, is_free=is_free))
        forward, backward = self._iteration(loop, inside, facts, is_last and is_free)
        if is_last and is_free:  # As one loop, it keeps its threads.
            shared = {name for name in dependence.writes([loop]) if name in self._read_outside(loop)}
            return (), (For(loop.range, sum(self._joined(forward, backward, shared), ())),)
        return (For(loop.range, forward),), (For(loop.range if is_free else _reversed(loop.range), backward),)

    def _iteration(
        self, loop: For, around: tuple[Iteration, ...], facts: Facts, is_last: bool = False
    ) -> tuple[Block, Block]:
        """Each run has its own copies of the locals that no other iteration reads."""
        own = [var for var in self._locals if var in self._private_to(loop) and var not in self._temporaries]
        forward, backward = self._block(loop.body, around, facts.within(loop.range), is_last)
        saves, restores = self.log.copy(own, "last", around, facts)
        totals = [self._local_totals[var] for var in own if var in self._active]
        return (
            self._renamed((*map(_cleared, own), *forward, *saves), own),
            self._renamed((*restores, *map(_cleared, totals), *backward), (*own, *totals)),
        )

    def _joined(
        self, forward: Block, backward: Block, restored: Set[Place] = frozenset()
    ) -> tuple[Block, Block]:
        """What the totals need of two blocks that will run one after the other."""
        backward = flow.sliced({*self._total_names, *self._local_totals.values(), *restored}, backward)
        forward = flow.sliced(dependence.all_reads(backward) - set(self._temporaries), forward)
        return self._renamed(
            forward, (v for v in self._temporaries if v in dependence.writes(forward))
        ), backward

    def _renamed(self, steps: Block, own: Iterable[Var]) -> Block:
        return Copy(fresh=self._draft.names).binding(own).steps(steps)

    def _checkpointed(
        self, loop: For, limit: Expr, state: list[Var | View], around: tuple[Iteration, ...], facts: Facts
    ) -> tuple[Block, Block]:
        names, span = self._draft.names, loop.range
        cut = Segments.of(span, limit, facts.is_symbolic(trip_count(span)), names)
        saves, restores = self.log.copy(
            state, "checkpoint", (*around, Iteration(span.var, cut.all.var, cut.most)), facts
        )
        # A segment's log is used up before the next one's, or the next run of this loop, begins.
        step = Iteration(span.var, call("mod", cut.steps.var, cut.length), cut.length)
        logged, backward = self._iteration(loop, (*(each for each in around if each.is_free), step), facts)
        numbered = Substitution({span.var: cut.index})
        logged, backward = self._joined(logged, backward)
        replay = For(cut.steps, numbered.steps(logged))
        plain = self._renamed(loop.body, (var for var in self._locals if var in self._private_to(loop)))
        forward = For(cut.all, (*saves, For(cut.steps, numbered.steps(plain))))
        undo = For(_reversed(cut.steps), numbered.steps(backward))
        at_start = If(equal(cut.all.var, 0), restores)
        return (forward,), (For(_reversed(cut.all), (*restores, replay, undo, at_start)),)

    def _private_to(self, loop: For) -> set[Place]:
        """The locals whose values pass neither between its iterations nor out of it."""
        own: set[Place] = {place for place in dependence.writes(loop.body) if isinstance(place, Var)}
        return own - dependence.exposed_reads(loop.body) - self._read_outside(loop)

    def _read_outside(self, loop: For) -> set[Place]:
        inside = set(map(id, walk_steps(loop.body)))
        others = (step for step in walk_steps(self._body) if id(step) not in inside)
        return dependence.reads(*(expr for step in others for expr in step_expressions(step)))

    def _searched(self, loop: For) -> list[Var]:
        """The locals that a `while` loop changes. With no gradient through them, it is undone all at once."""
        changed = dependence.writes([loop])
        if not changed.isdisjoint(self._active) or not all(isinstance(place, Var) for place in changed):
            raise NoGradient(
                f"a `while` in the loop at {self._loop.source.location} must be reversed, but no size bounds"
                " its iterations; write it as `for k in range(limit)` with a `break`"
            )
        return [var for var in self._locals if var in changed and var not in self._temporaries]

    def _total(self, place: Load | Var) -> Load | Var:
        if isinstance(place, Var):
            return self._local_totals[place]
        return self.totals[place.tensor].at(place.indices)

    def _overwrite(self, place: Load | Var, value: Expr) -> Block:
        """The old value of `place` matters only as far as the new one was made from it."""
        if (place if isinstance(place, Var) else place.tensor) not in self._active:
            return ()
        total = self._total(place)
        seed = self._draft.names.var(gradient_name(_name(place)), total.dtype)
        return (Assign(seed, total), *self._propagate(value, seed, replacing=total))

    def _propagate(self, value: Expr, seed: Var, replacing: Load | Var | None = None) -> Block:
        names = self._draft.names
        tape = Tape(names, self._local_totals)
        result = tape.record(value, ())
        backprop = Backprop(tape, self._active)
        backprop.add_adjoint(result, Adjoint(seed, ()))
        contributions = backprop.contributions()
        shared = worth_keeping(tape, contributions, lambda var: not tape.entries[var].scope)
        kept = {var: names.like(var) for var in shared}
        builder = ExprBuilder(tape, names, kept)

        steps: list[Step] = [Assign(local, builder.definition(var)) for var, local in kept.items()]
        additions = []
        own: Expr = constant(0, seed.dtype)
        for contribution in contributions:
            place, adjoint = contribution.place, contribution.adjoint
            if isinstance(place, Load):
                place = replace(place, indices=tuple(map(builder.expr, place.indices)))
            total, amount = self._total(place), builder.expr(adjoint.value)
            if total == replacing and not adjoint.scope:
                own = amount
            else:
                additions.append(builder.nested(adjoint.scope, assignment(total, call("add", total, amount))))
        if replacing and own != seed:
            steps.append(assignment(replacing, own))
        return (*steps, *additions)


def _name(place: Load | Var) -> str:
    return place.name if isinstance(place, Var) else place.tensor


def _cleared(var: Var) -> Step:
    return Assign(var, constant(0, var.dtype))


def _reversed(span: Range) -> Range:
    last = plus(span.start, product([minus(trip_count(span), ONE), span.step]))
    return Range(span.var, last, minus(span.start, span.step), minus(0, span.step))
