"""Gradients run by the reference evaluator, which costs no compilation."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from opkiln.graph.gradient import derivative_ops, gradient_ops
from opkiln.graph.gradient.higher import up_to
from opkiln.graph.model import GraphOp
from opkiln.reference import as_pairs, evaluate
from opkiln.verify.gradients import checked_pairs, verify_gradient
from validators import check_program


def gradient_of(op, *others):
    gradients, reasons = gradient_ops([op, *others])
    assert op.signature.name not in reasons, reasons
    return gradients[0]


def first_variant(op):
    """With the first of each type variable's dtypes, and every choice."""
    types = {name: dtypes[:1] for name, dtypes in op.signature.types.items()}
    signature = replace(op.signature, types=types)
    kept = [n for n, p in enumerate(op.programs) if all(p.types[name] in types[name] for name in types)]
    programs = (
        replace(op.programs[n], signature=replace(op.programs[n].signature, types=types)) for n in kept
    )
    op = replace(op, signature=signature, programs=tuple(programs))
    if isinstance(op, GraphOp):
        op = replace(op, graphs=tuple(replace(op.graphs[n], signature=signature) for n in kept))
    return op


def function_of(op):
    """Called by keywords, as the generated function is. Complex results stay pairs."""

    def function(**arguments):
        inputs = {
            port.name: arguments.pop(port.name) for port in op.signature.inputs if port.name in arguments
        }
        inputs = {
            name: as_pairs(array) if array.dtype.kind == "c" else array for name, array in inputs.items()
        }
        program = next(
            program
            for program in op.programs
            if all(arguments.get(name, choice) == choice for name, choice in program.choices.items())
            if all(program.tensors[name].dtype == array.dtype.name for name, array in inputs.items())
        )
        return tuple(output.value for output in evaluate(program, inputs, arguments).outputs.values())

    return function


def verdicts(op, gradient):
    package = SimpleNamespace(**{gradient.signature.name: function_of(gradient)})
    return list(verify_gradient(op, gradient, package))


def assert_matches_differences(op, *others):
    found = verdicts(op, gradient_of(op, *others))
    assert found
    assert [verdict.detail for verdict in found if not verdict.passed or verdict.skipped] == []


def derivative_verdicts(op, *others, order=2):
    """Of each derivative beyond the gradient, held against differences of the one below it."""
    found, reasons = derivative_ops(op, [op, *others], up_to(order))
    assert not reasons
    for program in (program for each in found for program in each.programs if not isinstance(each, GraphOp)):
        check_program(program)
    pairs = checked_pairs(op, {each.signature.name: each for each in found}, order)
    return [verdict for _, lower, higher in pairs if higher for verdict in verdicts(lower, higher)]


def assert_derivatives_match(op, *others, order=2):
    found = derivative_verdicts(op, *others, order=order)
    assert found
    assert [(each.op, each.detail) for each in found if not each.passed or each.skipped] == []


def slopes(op, **arguments):
    """The gradients at float64 inputs, as lists. Each output's gradient is 1, unless it is given."""
    arrays = {
        name: np.array(value, float) if isinstance(value, list) else value
        for name, value in arguments.items()
    }
    inputs = {name: value for name, value in arrays.items() if not name.startswith("d_")}
    for port, value in zip(op.signature.outputs, function_of(op)(**inputs), strict=True):
        arrays.setdefault(f"d_{port.name}", np.ones_like(value))
    return [gradient.tolist() for gradient in function_of(gradient_of(op))(**arrays)]
