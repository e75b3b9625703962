"""The gradient of a `Loop`. One that only adds into its targets needs no reversal:

    for i in range(N):
        y[k[i]] += x[i]
becomes
    d_x[i] = d_y[k[i]]
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from opkiln.autodiff import flow
from opkiln.autodiff.adjoints import Adjoint, Backprop
from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.gathers import add_contributions, keep_values
from opkiln.autodiff.loop_reversal import reverse_sequential
from opkiln.autodiff.tape import Scope, Tape
from opkiln.ir import dependence
from opkiln.ir.construct import negation
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import Expr, Load, Var
from opkiln.ir.statements import Assign, Carried, For, If, Loop, Store


def reverse_loop(loop: Loop, draft: Draft) -> None:
    finished = {
        carried.tensor: draft.finish(carried.tensor, loop.source.location) for carried in loop.carried
    }
    gradients = {name: gradient for name, gradient in finished.items() if gradient}
    if not gradients:
        return
    if _only_adds(loop):
        _reverse_additions(loop, gradients, draft)
    else:
        gradients = reverse_sequential(loop, gradients, draft)
    for carried in loop.carried:
        if carried.initial in draft.active and carried.tensor in gradients:
            _pass_to_initial(carried, gradients[carried.tensor], draft)


def _only_adds(loop: Loop) -> bool:
    unordered = {*flow.added_to(loop.body), *dependence.temporaries(loop.body)}
    return not dependence.has_break(loop.body) and dependence.writes(loop.body) <= unordered


def _reverse_additions(loop: Loop, gradients: Mapping[str, Gradient], draft: Draft) -> None:
    """The gradient of a scatter-add is a gather. It needs no order, and none of the running totals."""
    tape = Tape(draft.names)

    def recorded(
        steps: dependence.Block, scope: Scope, values: dict[Var, Expr]
    ) -> Iterator[tuple[Expr, Adjoint]]:
        for step in steps:
            match step:
                case Assign(var, value):
                    values[var] = tape.record(value, scope, values)
                case Store(tensor, indices, value) if tensor in gradients:
                    seed = tape.record(gradients[tensor].at(indices), scope, values)
                    yield tape.record(value, scope, values), Adjoint(seed, scope)
                case For(span, body):
                    yield from recorded(body, (*scope, tape.clause(span, scope, values)), values)
                case If(condition, then, otherwise):
                    test = tape.record(condition, scope, values)
                    yield from recorded(then, (*scope, test), values)
                    yield from recorded(otherwise, (*scope, negation(test)), values)

    results = list(recorded(loop.body, (), {}))
    backprop = Backprop(tape, draft.active - {carried.tensor for carried in loop.carried})
    for result, adjoint in results:
        backprop.add_adjoint(result, adjoint)
    contributions = backprop.contributions()
    source = replace(loop.source, text=f"for the gradient of {loop.source.text}")
    add_contributions(draft, tape, keep_values(draft, tape, contributions, source), contributions)


def _pass_to_initial(carried: Carried, gradient: Gradient, draft: Draft) -> None:
    assert carried.initial is not None
    initial = draft.tensors[carried.initial]
    element: Load = draft.element(initial.name, gradient.tensor)
    draft.add_term(initial.name, convert(element, initial.dtype.computed_as))
