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
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opkiln.autodiff import flow
from opkiln.autodiff.adjoints import Adjoint, Backprop
from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.sharing import worth_keeping
from opkiln.autodiff.signatures import gradient_name
from opkiln.autodiff.subscripts import trip_count
from opkiln.autodiff.tape import Tape
from opkiln.autodiff.tape_to_expr import ExprBuilder
from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, constant, floor_divide, maximum, minus, plus, product
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ENDLESS, ONE, ZERO, Apply, Expr, Load, Range, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import spelling
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Assign, Carried, For, If, Loop, Step, Store
from opkiln.ir.traverse import walk_steps
from opkiln.spec.limits import MAX_CORE_RANK


@dataclass(frozen=True)
class _Iteration:
    """The number of an iteration of the loop over `index`, and a bound on it if sizes give one."""

    index: Var
    number: Expr
    limit: Expr | None


def reverse_sequential(loop: Loop, gradients: Mapping[str, Gradient], draft: Draft) -> dict[str, Gradient]:
    """Adds to the gradients of what the loop reads, and returns those of its targets' starting values."""
    around: tuple[_Iteration, ...] = ()
    body, batch = loop.body, None
    match loop.body:
        case (For(span, inner),) if span.var == BATCH_INDEX:
            body, batch, around = inner, span, (_Iteration(BATCH_INDEX, BATCH_INDEX, BATCH_SIZE),)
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
    carried += (Carried(name, None) for name in reverser.saved if name in written)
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
        self.saved: dict[str, tuple[_Iteration, ...]] = {}

        mentioned = [*(c.tensor for c in loop.carried), *(read.tensor for read in dependence.all_loads(body))]
        self.totals = {
            name: Gradient(draft.new_gradient(name))
            for name in dict.fromkeys(mentioned)
            if name in self._active
        }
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

    def forward_and_backward(self, around: tuple[_Iteration, ...]) -> Block:
        forward, backward = self._block(self._body, around, self._draft.facts)
        lasting = [var for var in self._locals if var not in self._temporaries]
        forward = (*map(_cleared, lasting), *forward)
        backward = (*(_cleared(self._local_totals[v]) for v in lasting if v in self._active), *backward)

        backward = flow.sliced({total.tensor.name for total in self.totals.values()}, backward)
        forward = flow.sliced(dependence.all_reads(backward) - set(self._temporaries), forward)
        for name in sorted(self.saved.keys() & dependence.writes(forward)):
            self._check_saved(self.saved[name])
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

    def _check_saved(self, around: tuple[_Iteration, ...]) -> None:
        place = self._loop.source.location
        for iteration in around:
            if iteration.limit is None:
                raise NoGradient(
                    f"the loop at {place} must be reversed, but no size bounds the iterations of"
                    f" `{spelling(iteration.index.name)}`; write its range as `range(min(count, Size))`"
                )
        if sum(iteration.index != BATCH_INDEX for iteration in around) > MAX_CORE_RANK:
            raise NoGradient(f"the loop at {place} must be reversed, and is more than {MAX_CORE_RANK} deep")

    def _block(self, steps: Block, around: tuple[_Iteration, ...], facts: Facts) -> tuple[Block, Block]:
        """The forward steps, which save what they overwrite, and the backward steps, which restore it."""
        forward: list[Step] = []
        prologue: list[Step] = []
        backward: list[Step] = []
        for position, step in enumerate(steps):
            match step:
                case Assign(var, value) if var in self._temporaries:
                    forward.append(step)
                    if dependence.reads(value) & dependence.writes(steps[position:]) - set(self._temporaries):
                        value = self._save(var.name, var, around, forward)
                    prologue.append(Assign(var, value))
                    if var in self._active:
                        prologue.append(_cleared(self._local_totals[var]))
                        backward[:0] = self._propagate(step.value, self._local_totals[var])
                case Assign() | Store():
                    place = dependence.element_of(step)
                    old = self._save(f"earlier_{spelling(_name(place))}", place, around, forward)
                    forward.append(step)
                    backward[:0] = (_set(place, old), *self._overwrite(place, step.value))
                case If(condition, then, otherwise):
                    taken = self._block(then, around, facts.assuming(condition))
                    skipped = self._block(otherwise, around, facts.denying(condition))
                    forward.append(If(condition, taken[0], skipped[0]))
                    backward.insert(0, If(condition, taken[1], skipped[1]))
                case For(span) if span.stop == ENDLESS:
                    for var in self._searched(step):
                        backward.insert(0, Assign(var, self._save(var.name, var, around, forward)))
                    forward.append(step)
                case For(span, body):
                    forward_body, backward_body = self._block(
                        body, (*around, self._iteration(step, facts)), facts.within(span)
                    )
                    forward.append(For(span, forward_body))
                    is_free = dependence.carried_by(step) <= self._unordered
                    backward.insert(0, For(span if is_free else _reversed(span), backward_body))
        return tuple(forward), (*prologue, *backward)

    def _searched(self, loop: For) -> list[Var]:
        """The locals that a `while` loop changes. With no gradient through them, it is undone all at once."""
        changed = dependence.writes([loop])
        if not changed.isdisjoint(self._active) or not all(isinstance(place, Var) for place in changed):
            raise NoGradient(
                f"a `while` in the loop at {self._loop.source.location} must be reversed, but no size bounds"
                " its iterations; write it as `for k in range(limit)` with a `break`"
            )
        return [var for var in self._locals if var in changed and var not in self._temporaries]

    def _save(self, hint: str, value: Expr, around: tuple[_Iteration, ...], steps: list[Step]) -> Load:
        tensor = self._draft.new_tensor(hint, value.dtype, (iteration.limit or ZERO for iteration in around))
        self.saved[tensor.name] = around
        element = Load(tensor.name, tuple(iteration.number for iteration in around), value.dtype)
        steps.append(_set(element, value))
        return element

    def _iteration(self, loop: For, facts: Facts) -> _Iteration:
        span = loop.range
        gap = minus(span.var, span.start)
        number = minus(0, gap) if Polynomial.of(span.step).constant == -1 else floor_divide(gap, span.step)
        limit = next(self._limits(loop, number, facts), None)
        if limit is not None and not self._draft.facts.proves(Polynomial.of(limit)):
            limit = maximum(limit, 0)
        return _Iteration(span.var, number, limit)

    def _limits(self, loop: For, number: Expr, facts: Facts) -> Iterator[Expr]:
        """Bounds on the number of iterations, the most certain first."""
        span, count = loop.range, trip_count(loop.range)
        counts = count.operands if isinstance(count, Apply) and count.function == "min" else ()
        yield from filter(facts.is_symbolic, (count, *counts))
        inside = facts.within(span)
        symbols = [var for var in facts.order if var in facts.symbols and var.dtype is span.var.dtype]
        for limit in (*symbols, *(plus(symbol, 1) for symbol in symbols)):
            if inside.is_static(number) and inside.proves(Polynomial.of(limit) - number - 1):
                yield limit
        # An index that runs along an axis has no more values than it. Saves are checked too.
        for access in dependence.accesses(loop.body):
            for index, size in zip(access.indices, self._draft.tensors[access.tensor].shape, strict=True):
                parts = Polynomial.of(index).linear_in(span.var)
                if parts and parts[0].constant:
                    yield size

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
                additions.append(builder.nested(adjoint.scope, _set(total, call("add", total, amount))))
        if replacing and own != seed:
            steps.append(_set(replacing, own))
        return (*steps, *additions)


def _name(place: Load | Var) -> str:
    return place.name if isinstance(place, Var) else place.tensor


def _set(place: Load | Var, value: Expr) -> Step:
    return Assign(place, value) if isinstance(place, Var) else Store(place.tensor, place.indices, value)


def _cleared(var: Var) -> Step:
    return Assign(var, constant(0, var.dtype))


def _reversed(span: Range) -> Range:
    last = plus(span.start, product([minus(trip_count(span), ONE), span.step]))
    return Range(span.var, last, minus(span.start, span.step), minus(0, span.step))
