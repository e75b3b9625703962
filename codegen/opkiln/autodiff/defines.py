"""The gradient of a definition or a recurrence."""

from dataclasses import replace

from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.gathers import add_contributions, gathered, keep_values
from opkiln.autodiff.sweep import Contribution, Share, Sweep
from opkiln.autodiff.tape import Scope, Tape
from opkiln.autodiff.tape_to_expr import Speller
from opkiln.ir.construct import call, integer, minus, whole_axis
from opkiln.ir.expressions import Load, Range, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Carried, Define, For, Loop, Source, Step, Store
from opkiln.ir.traverse import loads, reductions


def reverse_define(define: Define, draft: Draft) -> None:
    if not (gradient := draft.finish(define.target, define.source.location)):
        return
    is_recurrence = any(read.tensor == define.target for read in loads(define.value))
    if is_recurrence:
        gradient = _reverse_scan(define, gradient, draft)

    axes = _axes(define, draft)
    tape = Tape(draft.names)
    result = tape.record(define.value, axes)
    sweep = Sweep(tape, draft.active - {define.target})
    sweep.send(result, Share(tape.record(gradient.at(define.indices), axes), axes))
    contributions = sweep.contributions()

    element = Load(define.target, define.indices, define.value.dtype)
    source = replace(define.source, text=f"for the gradient of {define.source.text}")
    speller = keep_values(draft, tape, contributions, source, (result, element))
    add_contributions(draft, tape, speller, contributions)
    if isinstance(result, Var) and result in tape.entries and not is_recurrence:
        # The definition reads what is kept, rather than computing it a second time.
        draft.add(replace(define, value=speller.definition(result)))


def _axes(define: Define, draft: Draft) -> tuple[Range, ...]:
    return tuple(map(whole_axis, define.indices, draft.tensors[define.target].shape))


def _reverse_scan(define: Define, gradient: Gradient, draft: Draft) -> Gradient:
    """From the last element to the first, each hands its gradient on to the earlier ones that it read."""
    total = Gradient(draft.new_gradient(define.target))
    axes = draft.axes(define.target)
    if not (body := _taken_from_later(define, total, draft)):
        axes, body = _axes(define, draft), _handed_to_earlier(define, total, draft)
    if not body:
        return gradient

    own_reads = [read for read in loads(define.value) if read.tensor == define.target]
    for position, axis in reversed(list(enumerate(axes))):
        if any(read.indices[position] != define.indices[position] for read in own_reads):
            axis = Range(axis.var, minus(axis.stop, 1), integer(-1), integer(-1))
        body = (For(axis, body),)
    source = Source(f"the gradient of {spelling(define.target)}, in reverse", define.source.location)
    draft.add(Loop((Carried(total.tensor.name, gradient.tensor.name),), body, source))
    return total


def _to_earlier(define: Define, total: Gradient, tape: Tape, scope: Scope) -> list[Contribution]:
    result = tape.record(define.value, scope)
    sweep = Sweep(tape, {define.target})
    sweep.send(result, Share(tape.record(total.at(define.indices), scope), scope))
    return sweep.contributions()


def _taken_from_later(define: Define, total: Gradient, draft: Draft) -> tuple[Step, ...]:
    """Where an element has one reader, it takes its share, which can then wait for it in a register."""
    if any(reductions(define.value)):
        return ()
    tape = Tape(draft.names)
    match _to_earlier(define, total, tape, _axes(define, draft)):
        case [Contribution(Load() as read, share)]:
            found = gathered(draft, tape, Speller(tape, draft.names, {}), read, share)
            if found and not any(reductions(found)):
                element = draft.element(define.target, total.tensor)
                return (Store(element.tensor, element.indices, call("add", element, found)),)
    return ()


def _handed_to_earlier(define: Define, total: Gradient, draft: Draft) -> tuple[Step, ...]:
    tape = Tape(draft.names)
    contributions = _to_earlier(define, total, tape, ())
    speller = Speller(tape, draft.names, {})
    body: tuple[Step, ...] = ()
    for contribution in contributions:
        assert isinstance(contribution.place, Load)
        earlier = total.at(map(speller.expr, contribution.place.indices))
        value = call("add", earlier, speller.expr(contribution.share.value))
        body += (speller.nested(contribution.share.scope, Store(earlier.tensor, earlier.indices, value)),)
    return body
