"""Reverse mode, from a program's statements to those of its gradient.

    h[i] = exp(x[i])
    y[i] = h[i] * h[i]
becomes
    h[i] = exp(x[i])
    d_h[i] = d_y[i] * h[i] + d_y[i] * h[i]
    d_x[i] = d_h[i] * h[i]

Forward statements that the gradient does not read are dropped.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opkiln.autodiff.defines import reverse_define
from opkiln.autodiff.draft import Draft
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.floors import without_idle_floors
from opkiln.autodiff.loops import reverse_loop
from opkiln.autodiff.shifts import cancelling_shifts
from opkiln.autodiff.tape_to_expr import MAX_DEPTH, TOO_LARGE
from opkiln.ir.construct import constant
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import Load
from opkiln.ir.names import spelling
from opkiln.ir.program import Program, Tensor
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Define, Loop, Source
from opkiln.ir.traverse import bound_vars, depth, statement_expressions, tensors_read, tensors_written


@dataclass(frozen=True)
class Body:
    tensors: Mapping[str, Tensor]
    statements: tuple[Define | Loop, ...]


def reverse(
    program: Program,
    seeds: Mapping[str, str],
    results: Mapping[str, str],
    given: Collection[str] = (),
    kept: Sequence[str] = (),
) -> Body:
    """The statements that make the gradients `results` of inputs, from the gradients `seeds` of outputs.

    Both map the program's ports to new names. Outputs that are `given` are read, and not computed again.
    Those that are `kept` are computed even if no gradient needs them.
    """
    draft = Draft.of(program)
    for name, gradient in (*seeds.items(), *results.items()):
        draft.tensors[gradient] = Tensor(gradient, program.tensors[name].dtype, program.tensors[name].shape)
    try:
        _differentiate(program, seeds, results, draft)
        body = _needed(draft, list(results.values()), given, kept)
    except RecursionError:
        raise NoGradient(TOO_LARGE) from None
    if any(depth(expr) > MAX_DEPTH for statement in body for expr in statement_expressions(statement)):
        raise NoGradient(TOO_LARGE)

    signature = program.signature
    declared = [port.name for port in (*signature.inputs, *signature.workspaces)]
    used = {name for statement in body for name in (*tensors_written(statement), *tensors_read(statement))}
    used.update(declared, seeds.values())
    return Body({name: tensor for name, tensor in draft.tensors.items() if name in used}, body)


def _differentiate(
    program: Program, seeds: Mapping[str, str], results: Mapping[str, str], draft: Draft
) -> None:
    statements = without_idle_floors(program.computed, draft.names)
    cancelling = cancelling_shifts(statements, seeds)
    draft.active.update(results)
    for statement in statements:
        draft.add_forward(statement, cancelling)

    for name, seed in seeds.items():
        if name in draft.active:
            element = draft.element(name, draft.tensors[seed])
            draft.add_term(name, convert(element, element.dtype.computed_as))
    for statement in reversed(statements):
        if isinstance(statement, Define):
            reverse_define(statement, draft)
        else:
            reverse_loop(statement, draft)

    locations = {port.name: port.location for port in program.signature.inputs}
    for name, result in results.items():
        dtype, indices = draft.tensors[name].dtype, tuple(axis.var for axis in draft.axes(name))
        gradient = draft.finish(name, locations[name])
        value = gradient.at(indices) if gradient else constant(0, dtype.computed_as)
        source = Source(f"the gradient of {spelling(name)}", locations[name])
        draft.add(Define(result, indices, convert(value, dtype), source))


def _needed(
    draft: Draft, results: Sequence[str], given: Collection[str], kept: Sequence[str]
) -> tuple[Define | Loop, ...]:
    """The statements that `results` depend on, each after those that it reads."""
    producers = {name: producer for name, producer in draft.producers.items() if name not in given}
    # A result that only copies a workspace takes that workspace's place.
    renamed: dict[str, str] = {}
    for result in results:
        match producers[result]:
            case Define(value=Load(tensor)) if tensor in producers and tensor not in (*renamed, *kept):
                renamed[tensor] = result
    roots = [next((old for old, new in renamed.items() if new == result), result) for result in results]
    return tuple(
        Copy(tensors=renamed, fresh=draft.names).binding(dict.fromkeys(bound_vars(each))).statement(each)
        for each in draft.needed((*kept, *roots), given)
    )
