"""Definitions: `y[i, j] = ...`, where each index runs over its axis."""

import ast
from collections.abc import Iterable
from dataclasses import replace

from opkiln.frontend.elements import check_axes
from opkiln.frontend.functions import CONSTANTS
from opkiln.frontend.helpers import called_procedure
from opkiln.frontend.lowering import Lowerer
from opkiln.frontend.mistakes import Abandoned, Reporter, attempt
from opkiln.frontend.promotion import Value
from opkiln.frontend.scope import BATCH, ChoiceName, Refused, TensorName
from opkiln.frontend.state import BodyState
from opkiln.frontend.steps import check_stored
from opkiln.frontend.syntax import is_ellipsis, subscripts, value_names
from opkiln.frontend.targets import Target
from opkiln.ir.algebra import Polynomial
from opkiln.ir.conversion import cast_number, convert, widened
from opkiln.ir.expressions import BATCH_INDEX, Apply, Const, Expr, Load, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads
from opkiln.spec.dtypes import DType

BATCH_FIX = "give the target a leading `...`, or store from a loop, which runs once for each position"


def as_definition(state: BodyState, statement: ast.stmt) -> tuple[Target, ast.Name, list[str]] | None:
    """The target, its tensor's name and its indices, if `statement` has the form of a definition."""
    match statement:
        case ast.Assign(targets=[ast.Name() as name]) | ast.AugAssign(target=ast.Name() as name):
            return (name, name, []) if name.id in state.variant.writable else None
        case (
            ast.Assign(targets=[ast.Subscript(value=ast.Name() as name) as target])
            | ast.AugAssign(target=ast.Subscript(value=ast.Name() as name) as target)
        ):
            nodes = [node for node in subscripts(target) if not is_ellipsis(node)]
            indices = [node.id for node in nodes if isinstance(node, ast.Name)]
            if len(set(indices)) == len(nodes) and not _sets_one_element(state, statement.value, indices):
                return target, name, indices
    return None


def targets_with_steps(state: BodyState, statement: ast.stmt) -> dict[str, Target]:
    """Of a definition that calls a procedure or has several targets, and so is lowered as loops."""
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return {}
    first, *others = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    has_call = any(called_procedure(state.lowerer, node) for node in ast.walk(statement.value))
    nodes = first.elts if isinstance(first, ast.Tuple) else [first] * has_call
    found = [as_definition(state, ast.Assign([node], statement.value)) for node in nodes]
    forms = [form for form in found if form and form[1].id in state.variant.writable]
    if others or not forms or len(forms) < len(found) or not (forms[0][2] or len(nodes) == 1):
        return {}
    return {name.id: target for target, name, _ in forms}


def lower_definition(
    state: BodyState, statement: ast.Assign | ast.AugAssign, target: Target, name: ast.Name, names: list[str]
) -> Define:
    refuse_taken_indices(state, target)
    tensor = attempt(_tensor, state, target, name)
    is_first = name.id not in state.written
    if tensor is None or not tensor.weak:  # A size that is not yet assigned reads as 0 instead.
        state.mark_written([name.id])

    state.searching.difference_update(names)
    lowerer = state.lowerer_for(state.lowerer, target)
    indices = tuple(lowerer.fresh(index) for index in names)
    lowerer = lowerer.within({n: Value(var, weak=True) for n, var in zip(names, indices, strict=True)})
    if tensor and tensor.tensor.batched:
        indices = (BATCH_INDEX, *indices)
    elif tensor:
        refusal = Refused(f"`{name.id}` has no `...`, so its definition cannot use one", BATCH_FIX)
        lowerer = replace(lowerer, outer={**lowerer.outer, BATCH: refusal})

    value = lowerer.value(statement.value)
    if tensor is None:
        raise Abandoned
    lowerer.bounded(value.expr, statement.value)
    if is_first:
        _check_recurrence(lowerer, value.expr, name.id, indices)

    with lowerer.blaming(statement):
        if isinstance(statement, ast.AugAssign):
            old = _old_value(state, lowerer, target, tensor, indices, is_first=is_first)
            value = lowerer.operate(statement.op, old, value, statement.value)
        check_stored(tensor, value)
    expr = value.real if value.real and tensor.tensor.dtype.part.is_float else value.expr
    expr = _within_final_sizes(state, lowerer, target, tensor, indices, expr)
    state.mark_written([name.id])
    return Define(name.id, indices, convert(expr, tensor.tensor.dtype), lowerer.snippet.source(statement))


def check_positions(statements: Iterable[Define | Loop], reporter: Reporter) -> None:
    """Of statements that read locals from tensors: a target without `...` cannot read one that has it."""
    for define in (
        each for each in statements if isinstance(each, Define) and BATCH_INDEX not in each.indices
    ):
        for name in sorted(
            {spelling(read.tensor) for read in loads(define.value) if BATCH_INDEX in read.indices}
        ):
            target = spelling(define.target)
            message = f"`{target}` has no `...`, but `{name}` differs from one position to the next"
            reporter.report(define.source.location, message, BATCH_FIX)


def _is_fresh(state: BodyState, name: str) -> bool:
    binding = state.lowerer.find(name)
    is_unset_local = isinstance(binding, Refused) and name in state.locals
    return is_unset_local or (binding is None and name not in CONSTANTS)


def _sets_one_element(state: BodyState, value: ast.expr, indices: list[str]) -> bool:
    """As `onehot[best] = 1` does. In `mean[b] = total[b] / count[b]`, a local `b` is likelier an accident."""
    taken = {index for index in indices if not _is_fresh(state, index)}
    if not all(_is_variable(state, index) for index in taken):
        return True
    like_indices = state.in_subscripts | {name.id for name in value_names(value)}
    return bool(taken) and len(taken) == len(indices) and not taken & like_indices


def _is_variable(state: BodyState, name: str) -> bool:
    """A local, an attr or a scalar tensor. A size is never meant as an index."""
    binding = state.lowerer.find(name)
    if isinstance(binding, TensorName):
        return not binding.weak and not binding.tensor.shape
    return isinstance(binding, Value | ChoiceName) and name not in state.variant.sizes


def refuse_taken_indices(state: BodyState, target: Target) -> None:
    for index in subscripts(target) if isinstance(target, ast.Subscript) else ():
        if isinstance(index, ast.Name) and not _is_fresh(state, index.id):
            state.lowerer.fail(
                index,
                f"`{index.id}` already has a value, so it cannot run over this axis",
                f"give the index a new name; or, to set one element, write `int64({index.id})` here",
            )


def _tensor(state: BodyState, target: Target, name: ast.Name) -> TensorName:
    tensor = state.target(state.lowerer, name, target)
    assert tensor is not None
    if isinstance(target, ast.Subscript):
        check_axes(state.lowerer, target, tensor)
    return tensor


def _old_value(
    state: BodyState,
    lowerer: Lowerer,
    target: Target,
    tensor: TensorName,
    indices: tuple[Var, ...],
    *,
    is_first: bool,
) -> Value:
    name = tensor.tensor.name
    if is_first and tensor.weak:
        return lowerer.value(target if isinstance(target, ast.Name) else target.value)
    if is_first and name not in state.variant.updates:
        fix = f"assign with `=`, or define `{name}` first; only inside a loop does it start from zero"
        lowerer.fail(target, f"`{name}` has no value to update", fix)
    source = state.variant.updates[name] if is_first else name
    return Value(Load(source, indices, tensor.tensor.dtype, lowerer.snippet.locate(target)), tensor.weak)


def _check_recurrence(lowerer: Lowerer, value: Expr, name: str, indices: tuple[Var, ...]) -> None:
    for load in loads(value):
        if load.tensor != name or load.location is None:
            continue
        offsets = [
            (Polynomial.of(read) - own).constant for read, own in zip(load.indices, indices, strict=True)
        ]
        # The first axis that differs decides the row-major order. None is an offset known only at run time.
        lead = next((offset for offset in offsets if offset != 0), 0)
        if lead is not None and lead >= 0:
            which = "the element that is being defined" if lead == 0 else "an element that is defined later"
            lowerer.session.reporter.report(
                load.location,
                f"this reads `{name}` at {which}",
                "a recurrence reads earlier elements, such as `[i - 1]`; for any other order, write a loop",
            )


def _within_final_sizes(
    state: BodyState,
    lowerer: Lowerer,
    target: Target,
    tensor: TensorName,
    indices: tuple[Var, ...],
    value: Expr,
) -> Expr:
    """Past an `at_most` size, an element is zero and its definition reads nothing."""
    for index, axis in zip(indices, tensor.tensor.shape, strict=True):
        if isinstance(axis, Var) and axis.name in state.variant.writable:
            if axis.name not in state.written:
                message = f"this defines `{tensor.tensor.name}` over `{axis.name}`, which is still 0"
                lowerer.fail(target, message, f"assign `{axis.name}` in an earlier statement")
            value = widened(value)
            size = Load(axis.name, (), DType.INT64, lowerer.snippet.locate(target))
            value = Select(Apply("lt", (index, size)), value, Const(cast_number(0, value.dtype), value.dtype))
    return value
