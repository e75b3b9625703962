"""Differentiates sequential code by running it again, noting what each step overwrites, and then undoing it.

While a step is undone, every tensor and local is as that step saw it. Notes that nothing reads are dropped,
and so is all of the second run that only they needed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opkiln.autodiff import flow
from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.sharing import worth_keeping
from opkiln.autodiff.signatures import gradient_name
from opkiln.autodiff.subscripts import trip_count
from opkiln.autodiff.sweep import Share, Sweep
from opkiln.autodiff.tape import Tape
from opkiln.autodiff.tape_to_expr import Speller
from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, constant, floor_divide, maximum, minus, plus, product
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Apply, Expr, Load, Range, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import spelling
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Assign, Carried, For, If, Loop, Step, Store
from opkiln.ir.traverse import walk_steps
from opkiln.spec.limits import MAX_CORE_RANK


@dataclass(frozen=True)
class _Turn:
    """The number of an iteration of the loop over `index`, and a bound on it if sizes give one."""

    index: Var
    number: Expr
    limit: Expr | None


def rewind(loop: Loop, gradients: Mapping[str, Gradient], draft: Draft) -> dict[str, Gradient]:
    """Adds to the gradients of what the loop reads, and returns those of its targets' starting values."""
    turns: tuple[_Turn, ...] = ()
    body, batch = loop.body, None
    match loop.body:
        case (For(span, inner),) if span.var == BATCH_INDEX:
            body, batch, turns = inner, span, (_Turn(BATCH_INDEX, BATCH_INDEX, BATCH_SIZE),)
    body = flow.with_stable_control(flow.without_breaks(body, draft.names), draft.names)
    rewinder = _Rewinder(loop, body, draft)
    if batch:
        rewinder.check_batch()
    if not (steps := rewinder.both_ways(turns)):  # the loop only adds constants
        return dict(gradients)

    written = dependence.writes(steps)
    twins = {
        c.tensor: draft.new_tensor(
            c.tensor, draft.tensors[c.tensor].dtype, draft.tensors[c.tensor].shape
        ).name
        for c in loop.carried
        if c.tensor in written
    }
    carried = [Carried(twins[c.tensor], c.initial) for c in loop.carried if c.tensor in twins]
    carried += (Carried(name, None) for name in rewinder.notes if name in written)
    starts = {}
    for name, total in rewinder.totals.items():
        end = gradients.get(name)
        carried.append(Carried(total.tensor.name, end.tensor.name if end else None))
        if any(own.tensor == name for own in loop.carried):
            starts[name] = total
        else:
            draft.add_term(name, draft.element(name, total.tensor))
    steps = Copy(tensors=twins, fresh=draft.names).steps(steps)
    source = replace(loop.source, text=f"the gradient of {loop.source.text}")
    draft.add(Loop(tuple(carried), (For(batch, steps),) if batch else steps, source))
    return starts


class _Rewinder:
    def __init__(self, loop: Loop, body: Block, draft: Draft) -> None:
        self._loop = loop
        self._body = body
        self._draft = draft
        self._temporaries = dependence.temporaries(body)
        self._unordered: set[Place] = {*self._temporaries, *flow.added_to(body)}
        self._active = self._find_active()
        self.notes: dict[str, tuple[_Turn, ...]] = {}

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
        """The positions of `...` are rewound one by one, so none may depend on another."""
        for carried in self._loop.carried:
            if not (self._draft.tensors[carried.tensor].batched or carried.tensor in self._unordered):
                raise NoGradient(
                    f"the loop at {self._loop.source.location} carries `{spelling(carried.tensor)}` from one"
                    " position of `...` to the next; declare that axis with a size"
                )

    def both_ways(self, turns: tuple[_Turn, ...]) -> Block:
        forward, backward = self._block(self._body, turns, self._draft.facts)
        lasting = [var for var in self._locals if var not in self._temporaries]
        forward = (*map(_cleared, lasting), *forward)
        backward = (*(_cleared(self._local_totals[v]) for v in lasting if v in self._active), *backward)

        backward = flow.only_for({total.tensor.name for total in self.totals.values()}, backward)
        forward = flow.only_for(dependence.all_reads(backward) - set(self._temporaries), forward)
        for name in sorted(self.notes.keys() & dependence.writes(forward)):
            self._check_note(self.notes[name])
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

    def _check_note(self, turns: tuple[_Turn, ...]) -> None:
        place = self._loop.source.location
        for turn in turns:
            if turn.limit is None:
                raise NoGradient(
                    f"the loop at {place} must be rewound, but no size bounds the steps of"
                    f" `{spelling(turn.index.name)}`; write its range as `range(min(count, Size))`"
                )
        if sum(turn.index != BATCH_INDEX for turn in turns) > MAX_CORE_RANK:
            raise NoGradient(f"the loop at {place} must be rewound, and is more than {MAX_CORE_RANK} deep")

    def _block(self, steps: Block, turns: tuple[_Turn, ...], facts: Facts) -> tuple[Block, Block]:
        """The steps with their notes, and the steps that undo them."""
        forward: list[Step] = []
        prologue: list[Step] = []
        backward: list[Step] = []
        for position, step in enumerate(steps):
            match step:
                case Assign(var, value) if var in self._temporaries:
                    forward.append(step)
                    if dependence.reads(value) & dependence.writes(steps[position:]) - set(self._temporaries):
                        value = self._note(var.name, var, turns, forward)
                    prologue.append(Assign(var, value))
                    if var in self._active:
                        prologue.append(_cleared(self._local_totals[var]))
                        backward[:0] = self._propagate(step.value, self._local_totals[var])
                case Assign() | Store():
                    place = dependence.element_of(step)
                    old = self._note(f"earlier_{spelling(_name(place))}", place, turns, forward)
                    forward.append(step)
                    backward[:0] = (_set(place, old), *self._overwrite(place, step.value))
                case If(condition, then, otherwise):
                    taken = self._block(then, turns, facts.assuming(condition))
                    skipped = self._block(otherwise, turns, facts.denying(condition))
                    forward.append(If(condition, taken[0], skipped[0]))
                    backward.insert(0, If(condition, taken[1], skipped[1]))
                case For(span, body):
                    doing, undoing = self._block(body, (*turns, self._turn(step, facts)), facts.within(span))
                    forward.append(For(span, doing))
                    is_free = dependence.carried_by(step) <= self._unordered
                    backward.insert(0, For(span if is_free else _reversed(span), undoing))
        return tuple(forward), (*prologue, *backward)

    def _note(self, hint: str, value: Expr, turns: tuple[_Turn, ...], steps: list[Step]) -> Load:
        tensor = self._draft.new_tensor(hint, value.dtype, (turn.limit or ZERO for turn in turns))
        self.notes[tensor.name] = turns
        element = Load(tensor.name, tuple(turn.number for turn in turns), value.dtype)
        steps.append(_set(element, value))
        return element

    def _turn(self, loop: For, facts: Facts) -> _Turn:
        span = loop.range
        gap = minus(span.var, span.start)
        number = minus(0, gap) if Polynomial.of(span.step).constant == -1 else floor_divide(gap, span.step)
        limit = next(self._limits(loop, number, facts), None)
        if limit is not None and not self._draft.facts.proves(Polynomial.of(limit)):
            limit = maximum(limit, 0)
        return _Turn(span.var, number, limit)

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
        # An index that runs along an axis has no more values than it. Stores into notes are checked too.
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
        sweep = Sweep(tape, self._active)
        sweep.send(result, Share(seed, ()))
        contributions = sweep.contributions()
        shared = worth_keeping(tape, contributions, lambda var: not tape.entries[var].scope)
        kept = {var: names.like(var) for var in shared}
        speller = Speller(tape, names, kept)

        steps: list[Step] = [Assign(local, speller.definition(var)) for var, local in kept.items()]
        additions = []
        own: Expr = constant(0, seed.dtype)
        for contribution in contributions:
            place, share = contribution.place, contribution.share
            if isinstance(place, Load):
                place = replace(place, indices=tuple(map(speller.expr, place.indices)))
            total, amount = self._total(place), speller.expr(share.value)
            if total == replacing and not share.scope:
                own = amount
            else:
                additions.append(speller.nested(share.scope, _set(total, call("add", total, amount))))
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
