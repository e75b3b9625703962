"""Constant folding: nodes that depend on nothing but constants are run now.

    w = constant([4, 9]); s = sqrt(w); y = mul(x, s)
becomes
    s = constant([2, 3]); y = mul(x, s)
"""

import math
from collections.abc import Mapping

from opkiln.graph.model import Call, Constant, Graph, Node, Role
from opkiln.graph.simplify.editor import Editor
from opkiln.ir.expressions import Expr
from opkiln.ir.traverse import free_vars
from opkiln.reference import Array, Budget, OverBudget, Scalar, compute, scalar

# A result with more elements than both of these allow is cheaper to compute than to store and read.
_SMALL_RESULT = 1 << 16
_MAX_GROWTH = 2

# Folding is interpreted, so it is left to the kernels where it would hold up the build.
_FREE_TERMS = 5_000_000
_TERMS_PER_ELEMENT = 8
_FREE_STEPS = 100_000
_ELEMENTS_PER_STEP = 100


def fold_constants(graph: Graph) -> Graph:
    editor = Editor(graph)
    folded = []
    for node in editor.nodes():
        results = _results(node, editor) if _is_constant(node.call, editor) else None
        if results is None:
            editor.keep(node)
        else:
            editor.constants.update((value, Constant(array)) for value, array in results.items())
            editor.remove(node)
            folded.append(node.name)
    return editor.finish("folded into constants", folded)


def compute_call(
    call: Call,
    arrays: Mapping[str, Array],
    scalars: Mapping[str, Scalar] | None = None,
    batch: tuple[int, ...] | None = None,
    budget: Budget | None = None,
) -> dict[str, Array]:
    """The arrays of a call's output values, from those of its inputs, rounded as its kernel would.

    `scalars` are the graph's sizes and attrs. `batch` is the shape of the call's `...`, which must be given
    if that includes the graph's.
    """
    scalars = scalars or {}
    arguments = {var.name: scalar(expr, scalars) for var, expr in call.arguments.items()}
    inputs = {port: arrays[value] for port, value in call.inputs.items()}
    if batch is None:
        batch = tuple(int(scalar(size, scalars)) for size in call.batch)
    results = compute(call.program, inputs, arguments, budget=budget, batch=batch)
    return {value: results[port] for port, value in call.outputs.items()}


def _is_constant(call: Call, editor: Editor) -> bool:
    if call.has_effects or call.updates or not call.program.statements:
        return False
    if not all(value in editor.constants for value in call.inputs.values()):
        return False
    sizes = [size for value in call.outputs.values() for size in editor.values[value].tensor.shape]
    is_known = not any(map(free_vars, [*call.arguments.values(), *call.batch, *sizes]))
    return is_known and editor.overwritten.isdisjoint(call.outputs.values())


def _results(node: Node, editor: Editor) -> dict[str, Array] | None:
    """None if it is better left to run time, which is also where a failure belongs."""
    call = node.call
    arrays = {value: editor.constants[value].array for value in call.inputs.values()}
    shapes = {value: _numbers(editor.values[value].tensor.shape) for value in call.outputs.values()}
    read, written = sum(array.size for array in arrays.values()), sum(map(math.prod, shapes.values()))
    if node.role is not Role.CONVERSION and written > max(_SMALL_RESULT, _MAX_GROWTH * read):
        return None
    elements = read + written
    budget = Budget(_FREE_TERMS + _TERMS_PER_ELEMENT * elements, _FREE_STEPS + elements / _ELEMENTS_PER_STEP)
    try:
        results = compute_call(call, arrays, budget=budget)
    except (IndexError, ValueError, OverBudget):
        return None
    return {value: array.reshape(shapes[value]) for value, array in results.items()}


def _numbers(shape: tuple[Expr, ...]) -> tuple[int, ...]:
    return tuple(int(scalar(size, {})) for size in shape)
