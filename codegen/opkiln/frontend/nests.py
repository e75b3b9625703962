"""Definitions that need steps for each element, as the loop nests that they stand for.

    low[i], high[i] = bracket(x, key[i])
becomes
    for i in range(low.shape[-1]):
        low[i], high[i] = bracket(x, key[i])
"""

import ast
from collections.abc import Sequence, Set
from dataclasses import dataclass

from opkiln.frontend.control import placed
from opkiln.frontend.definitions import BATCH_FIX, as_definition, refuse_taken_indices
from opkiln.frontend.elements import check_axes
from opkiln.frontend.helpers import called_procedure
from opkiln.frontend.state import BodyState
from opkiln.frontend.targets import Target
from opkiln.ir.algebra import Polynomial
from opkiln.ir.dependence import all_loads, all_reads
from opkiln.ir.expressions import BATCH_INDEX
from opkiln.ir.statements import Step, Store
from opkiln.ir.traverse import walk_steps


@dataclass(frozen=True)
class Nest:
    statement: ast.Assign | ast.AugAssign
    targets: dict[str, Target]
    indices: list[str]


def as_nest(state: BodyState, statement: ast.stmt) -> Nest | None:
    """If it defines several tensors at once, or calls a procedure."""
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return None
    first, *others = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    has_call = any(called_procedure(state.lowerer, node) for node in ast.walk(statement.value))
    nodes = first.elts if isinstance(first, ast.Tuple) else [first] * has_call
    found = [as_definition(state, ast.Assign([node], statement.value)) for node in nodes]
    forms = list(filter(None, found))
    if others or not forms or len(forms) < len(found) or any(form[2] != forms[0][2] for form in forms):
        return None
    targets = {name.id: target for target, name, _ in forms}
    is_known = targets.keys() <= state.variant.writable.keys()
    return Nest(statement, targets, forms[0][2]) if is_known and (forms[0][2] or len(nodes) == 1) else None


def loops_of(state: BodyState, nest: Nest) -> ast.stmt:
    tensors, lowerer = state.variant.writable, state.lowerer
    first = next(iter(nest.targets))
    for name, target in nest.targets.items():
        refuse_taken_indices(state, target)
        if isinstance(target, ast.Subscript):
            check_axes(lowerer, target, tensors[name])
        if tensors[name].tensor.shape != tensors[first].tensor.shape:
            message = f"`{first}` and `{name}` have different shapes, so one statement cannot define both"
            lowerer.fail(target, message, "write a loop")
    loop: ast.stmt = nest.statement
    for axis, index in enumerate(reversed(nest.indices), 1):
        size = ast.Subscript(ast.Attribute(ast.Name(first), "shape"), ast.Constant(-axis))
        loop = placed(ast.For(ast.Name(index), ast.Call(ast.Name("range"), [size], []), [loop], []), loop)
    return loop


def check_nest(state: BodyState, nest: Nest, steps: Sequence[Step], defined_before: Set[str]) -> None:
    """Refuses what the loops would allow, and a definition does not mean."""
    for store in (step for step in walk_steps(steps) if isinstance(step, Store)):
        name, target = store.tensor, nest.targets[store.tensor]
        if BATCH_INDEX not in store.indices and BATCH_INDEX in all_reads(steps):
            state.lowerer.fail(target, f"`{name}` has no `...`, so its definition cannot use one", BATCH_FIX)
        for load in (load for load in all_loads(steps) if load.tensor == name):
            offsets = (
                (Polynomial.of(a) - b).constant for a, b in zip(load.indices, store.indices, strict=True)
            )
            lead = next((offset for offset in offsets if offset != 0), 0)
            is_old = lead == 0 and (name in defined_before or name in state.variant.updates)
            if not is_old and (lead is None or lead >= 0 or name in defined_before):
                message = (
                    f"this statement reads `{name}` at an element that it may or may not have defined yet"
                )
                state.lowerer.fail(
                    target, message, "keep the values that it reads in another tensor, or write a loop"
                )
