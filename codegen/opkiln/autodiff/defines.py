"""The gradient of a definition. That of a recurrence is a scan in reverse:

    y[t] = x[t] + (a * y[t - 1] if t > 0 else 0)
becomes
    d_x[t] = d_y[t]
    for t in range(T - 1, -1, -1):
        d_x[t] += a * d_x[t + 1] if t + 1 < T else 0
"""

from dataclasses import replace

from opkiln.autodiff.adjoints import Adjoint, Backprop, Contribution
from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.gathers import add_contributions, gathered, keep_values
from opkiln.autodiff.tape import Scope, Tape
from opkiln.autodiff.tape_to_expr import ExprBuilder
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
    backprop = Backprop(tape, draft.active - {define.target})
    backprop.add_adjoint(result, Adjoint(tape.record(gradient.at(define.indices), axes), axes))
    contributions = backprop.contributions()

    element = Load(define.target, define.indices, define.value.dtype)
    source = replace(define.source, text=f"for the gradient of {define.source.text}")
    builder = keep_values(draft, tape, contributions, source, (result, element))
    add_contributions(draft, tape, builder, contributions)
    if isinstance(result, Var) and result in tape.entries and not is_recurrence:
        # The definition reads what is kept, rather than computing it a second time.
        draft.add(replace(define, value=builder.definition(result)))


def _axes(define: Define, draft: Draft) -> tuple[Range, ...]:
    return tuple(map(whole_axis, define.indices, draft.tensors[define.target].shape))


def _reverse_scan(define: Define, gradient: Gradient, draft: Draft) -> Gradient:
    """From the last element to the first, each propagates its gradient to the earlier ones that it read."""
    total = Gradient(draft.new_gradient(define.target))
    axes = draft.axes(define.target)
    if not (body := _gather_steps(define, total, draft)):
        axes, body = _axes(define, draft), _scatter_steps(define, total, draft)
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
    backprop = Backprop(tape, {define.target})
    backprop.add_adjoint(result, Adjoint(tape.record(total.at(define.indices), scope), scope))
    return backprop.contributions()


def _gather_steps(define: Define, total: Gradient, draft: Draft) -> tuple[Step, ...]:
    """Where an element has one reader, it gathers from that one, whose gradient is still in a register."""
    if any(reductions(define.value)):
        return ()
    tape = Tape(draft.names)
    match _to_earlier(define, total, tape, _axes(define, draft)):
        case [Contribution(Load() as read, adjoint)]:
            found = gathered(draft, tape, ExprBuilder(tape, draft.names, {}), read, adjoint)
            if found and not any(reductions(found)):
                element = draft.element(define.target, total.tensor)
                return (Store(element.tensor, element.indices, call("add", element, found)),)
    return ()


def _scatter_steps(define: Define, total: Gradient, draft: Draft) -> tuple[Step, ...]:
    tape = Tape(draft.names)
    contributions = _to_earlier(define, total, tape, ())
    builder = ExprBuilder(tape, draft.names, {})
    body: tuple[Step, ...] = ()
    for contribution in contributions:
        assert isinstance(contribution.place, Load)
        earlier = total.at(map(builder.expr, contribution.place.indices))
        value = call("add", earlier, builder.expr(contribution.adjoint.value))
        body += (builder.nested(contribution.adjoint.scope, Store(earlier.tensor, earlier.indices, value)),)
    return body
