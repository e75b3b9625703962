"""Definitions in sequential code, as the loop nests that they stand for.

    u[i] = u[(i + 1) % N]
becomes, where `u` has values already,
    for i in range(N): u2[i] = u[(i + 1) % N]
    for i in range(N): u[i] = u2[i]

A back end that runs such a nest as a definition again swaps the two buffers, and copies nothing.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.frontend.control import placed
from opkiln.frontend.elements import check_axes
from opkiln.frontend.lowering import Lowerer
from opkiln.frontend.state import BodyState
from opkiln.frontend.syntax import subscripts, value_names
from opkiln.frontend.targets import plain_subscripts
from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import BATCH_INDEX, Expr, Load, Range, Var
from opkiln.ir.program import Tensor
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Assign, For, Step, Store
from opkiln.ir.traverse import substitute
from opkiln.spec.suggest import did_you_mean


@dataclass(frozen=True)
class Nest:
    """`axes` has each index that runs by itself, with its axis in the first target, counted from the end."""

    statement: ast.Assign | ast.AugAssign
    targets: dict[str, ast.Subscript]
    axes: dict[str, int]

    @property
    def loops(self) -> ast.For:
        loop: ast.stmt = self.statement
        for index, axis in reversed(self.axes.items()):
            shape = ast.Attribute(ast.Name(next(iter(self.targets))), "shape")
            whole = ast.Call(ast.Name("range"), [ast.Subscript(shape, ast.Constant(axis))], [])
            loop = placed(ast.For(ast.Name(index), whole, [loop], []), loop)
        assert isinstance(loop, ast.For)
        return loop


def as_nest(state: BodyState, lowerer: Lowerer, statement: ast.stmt, around: Range | None) -> Nest | None:
    """If all its targets have the same new names as subscripts. `around` is the innermost loop's range."""
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return None
    sides = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    nodes = [node for side in sides for node in (side.elts if isinstance(side, ast.Tuple) else [side])]
    targets = {n.value.id: n for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.value, ast.Name)}
    if len(targets) < len(nodes) or not targets.keys() <= state.variant.writable.keys():
        return None
    found = [_free_axes(state, lowerer, target) for target in targets.values()]
    if not found[0] or any(axes.keys() != found[0].keys() for axes in found):
        return None

    sizes: dict[str, Expr] = {}
    for (name, target), axes in zip(targets.items(), found, strict=True):
        check_axes(lowerer, target, tensor := state.variant.writable[name])
        for index, axis in axes.items():
            if sizes.setdefault(index, tensor.tensor.shape[axis]) != tensor.tensor.shape[axis]:
                message = f"`{next(iter(targets))}` and `{name}` have different shapes"
                lowerer.fail(target, f"{message}, so one statement cannot define both", "write a loop")
    # After `for k ...: break`, a Python programmer means the one element where the search ended.
    is_whole = len(sizes) == len(tensor.axes) and sizes.keys() <= {
        name.id for name in value_names(statement.value)
    }
    if state.searching & sizes.keys() and not (around and is_whole):
        return None
    is_misspelt = around and any(_is_slip(lowerer, statement, *each, around) for each in sizes.items())
    return None if is_misspelt else Nest(statement, targets, found[0])


def _free_axes(state: BodyState, lowerer: Lowerer, target: ast.Subscript) -> dict[str, int]:
    nodes = subscripts(target)
    free = [name.id for name in value_names(target.slice) if state.is_free(lowerer, name.id)]
    axes = {
        n.id: axis - len(nodes) for axis, n in enumerate(nodes) if isinstance(n, ast.Name) and n.id in free
    }
    return axes if len(axes) == len(free) else {}


def _is_slip(
    lowerer: Lowerer, statement: ast.Assign | ast.AugAssign, index: str, size: Expr, around: Range
) -> bool:
    """As in `for i in range(N): y[j] = x[i]`, where `j` was surely meant to be `i`."""
    if any(name.id == index for name in value_names(statement.value)):
        return False
    own = (name for name, value in lowerer.inner.items() if getattr(value, "expr", None) == around.var)
    only_read = Counter(plain_subscripts(statement.value))
    is_unused = any(0 < only_read[name] == Counter(plain_subscripts(statement))[name] for name in own)
    return (is_unused and size == around.stop) or bool(len(index) > 1 and did_you_mean(index, lowerer.inner))


def with_old_values(state: BodyState, nest: Nest, loop: For, unset: Set[str]) -> Iterator[Step]:
    """`loop` is the lowered nest. Targets that are `unset` have no old values, and so are recurrences."""
    loops = [loop]
    while len(loops) < len(nest.axes):
        loops += (step for step in loops[-1].body if isinstance(step, For))
    free, body, copies = [each.range.var for each in loops], list(loops[-1].body), list[Step]()
    held = {step.var: step.value for step in body if isinstance(step, Assign)}
    for position, store in enumerate(body):
        if not isinstance(store, Store):
            continue
        target = nest.targets[store.tensor]
        own = replace(store, indices=tuple(substitute(index, held) for index in store.indices))
        reads = [read for read in dependence.all_loads([loop]) if read.tensor == store.tensor]
        leads = [_lead(read, own, free) for read in reads if read.indices != store.indices]
        if store.tensor in unset and any(lead is None or lead > 0 for lead in leads):
            message = (
                f"this is the first definition of `{store.tensor}`, so it can read only earlier elements"
            )
            state.lowerer.fail(target, message, "give it values first, or write a loop")
        if store.tensor in unset or all(lead == 0 for lead in leads):
            continue
        if dependence.reads(*own.indices) & dependence.writes([loop]):
            state.lowerer.fail(
                target, "this subscript changes as the statement runs", "put it in a local first"
            )
        new = _new_values(state, own, free)
        body[position] = replace(store, tensor=new.tensor, indices=new.indices)
        copies.append(replace(own, value=new))
    yield _around(loops, body)
    if copies:
        yield from Copy(fresh=state.lowerer.session.name_supply).step(_around(loops, copies))


def _lead(read: Load, store: Store, free: Sequence[Var]) -> int | None:
    """How far ahead of the store the read is, in row-major order; 0 if no other store can touch it."""
    offsets = [(Polynomial.of(a) - b).constant for a, b in zip(read.indices, store.indices, strict=True)]
    if any(offset and index not in free for offset, index in zip(offsets, store.indices, strict=True)):
        return 0
    return next((offset for offset in offsets if offset != 0), 0)


def _new_values(state: BodyState, store: Store, free: Sequence[Var]) -> Load:
    target = state.variant.writable[store.tensor].tensor
    sizes = dict(zip(store.indices, target.shape, strict=True))
    indices = (*[BATCH_INDEX] * target.batched, *free)
    name = state.lowerer.session.name_supply.version(target.name)
    state.temporaries[name] = Tensor(name, target.dtype, tuple(sizes[index] for index in indices))
    return Load(name, indices, target.dtype)


def _around(loops: Sequence[For], body: Sequence[Step]) -> Step:
    for loop in reversed(loops):
        body = [replace(loop, body=tuple(body))]
    return body[0]
