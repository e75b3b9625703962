"""Tiles contractions, which are sums whose two operands are both reused, through shared memory.

    y[m, n] = sum(a[m, k] * b[k, n] for k in range(K))
becomes
    block for rows, columns in tiles(M, N, 64):
        for depth in slices(K):
            left, right = shared(a[rows, depth]), shared(b[depth, columns])
            total += left @ right
        y[rows, columns] = total
"""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, replace

from opkiln.backends.gpu.schedule.access import accesses
from opkiln.backends.gpu.schedule.model import Axis, Launch, Operand, Space, Tiles
from opkiln.backends.gpu.schedule.reductions import lower_reductions
from opkiln.backends.gpu.schedule.stages import as_pieces, axis_of, for_device, pieces_of
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call, ceil_divide, less, maximum, minimum, plus, product
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import children, free_vars, loads, reductions, replace_all, unconditional
from opkiln.loops.accumulate import combined
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import Assign, Block, Declare, If
from opkiln.passes.contractions import Product, Side, dot_of, find_product

TILE = 64  # rows, and columns


@dataclass(frozen=True, kw_only=True)
class TiledStage(Stage):
    """The blocks of `form` are stale: those of the stage have the buffers' final names."""

    form: Tiles


@dataclass(frozen=True)
class _Contraction:
    """`term` is what `reduction` adds for the values `left` and `right` of the product's two sides."""

    product: Product
    reduction: Reduce
    left: Var
    right: Var
    term: Expr


def tiled_stage(define: Define, context: PlanContext) -> TiledStage | None:
    found = _product(define, context) or _pairing(define, context)
    if found is None:
        return None
    sides, reduction = found.product, found.reduction
    total = context.fresh.var("total", reduction.dtype)
    facts = context.facts.within(*sides.shared, *sides.rows.axes, *sides.columns.axes)

    def assigning(var: Var, value: Expr, ranges: Iterable[Range] = ()) -> Block:
        lowering = Lowering(context.tensors, facts.within(*ranges), context.fresh)
        lowered = lowering.expr(value)
        return (*lowering.steps, Assign(var, lowered))

    term = Lowering(context.tensors, facts, context.fresh)
    added = combined(Reducer.SUM, total, term.expr(found.term))
    finish = Lowering(context.tensors, facts, context.fresh, values=ChainMap({reduction: total}))
    if reduction is sides.reduction and sides.needs_repair:
        finish.steps.append(If(call("isnan", total), assigning(total, reduction)))
    finish.store(define.target, define.indices, define.value)

    def space(ranges: Iterable[Range]) -> Space:
        return Space(tuple(axis_of(span.var, span.start, span.stop, context) for span in ranges))

    def operand(side: Side, value: Var) -> Operand:
        block = assigning(value, side.value, reduction.ranges)
        is_along_depth = any(access.runs_along(reduction.ranges[-1].var) for access in accesses(block))
        is_along_side = any(access.runs_along(side.axes[-1].var) for access in accesses(block))
        return Operand(space(side.axes), value, block, is_along_depth and not is_along_side)

    form = Tiles(
        space(sides.shared),
        space(reduction.ranges),
        operand(sides.rows, found.left),
        operand(sides.columns, found.right),
        total,
        (*term.steps, added),
        tuple(finish.steps),
        is_product=reduction is sides.reduction,
    )
    form = _grouped(form, sides, context)
    block = as_pieces(form.rows.block, form.columns.block, form.term, form.finish)
    # Before an input is updated, its checks run by themselves, which takes them in plain loops.
    if effects(block).can_fail and any(port.updates for port in context.program.signature.outputs):
        return None
    return TiledStage(for_device(block, context), origins(define), is_fixed=True, form=form)


def tiled_launch(stage: TiledStage, context: PlanContext) -> Launch:
    rows, columns, term, finish = (lower_reductions(piece, context.fresh) for piece in pieces_of(stage.block))
    form = replace(
        stage.form,
        rows=replace(stage.form.rows, block=rows),
        columns=replace(stage.form.columns, block=columns),
        term=term,
        finish=finish,
    )
    tiles = (
        Axis(context.fresh.var(hint), ZERO, ceil_divide(side.space.chunks, TILE))
        for hint, side in (("row_tile", form.rows), ("column_tile", form.columns))
    )
    return Launch(Space((*form.shared.axes, *tiles)), form, stage.block, stage.sources)


def _product(define: Define, context: PlanContext) -> _Contraction | None:
    if not (found := find_product(define, context)):
        return None
    left, right = (context.fresh.var(hint, found.reduction.dtype) for hint in ("left", "right"))
    return _Contraction(
        found,
        found.reduction,
        left,
        right,
        call(
            dot.name if (dot := dot_of(found.reduction)) else "mul",
            *((right, left) if found.is_swapped else (left, right)),
        ),
    )


def _pairing(define: Define, context: PlanContext) -> _Contraction | None:
    """A sum of any function of two elements, such as a distance, has the reuse of a product."""
    for reduction in (node for node in unconditional(define.value) if isinstance(node, Reduce)):
        reads = list(dict.fromkeys(_elements(reduction.value)))
        if len(reads) != 2 or reduction.filters or any(read.dtype is not reduction.dtype for read in reads):
            continue
        stand_in = replace(reduction, value=call("mul", *reads))
        found = find_product(replace(define, value=replace_all(define.value, reduction, stand_in)), context)
        if not found or found.reduction != stand_in or found.groups:
            continue
        left, right = (context.fresh.var(hint, reduction.dtype) for hint in ("left", "right"))
        term = replace_all(replace_all(reduction.value, found.rows.value, left), found.columns.value, right)
        is_plain = not (any(loads(term)) or any(reductions(term)) or has_checks(term))
        if is_plain and free_vars(term) <= context.facts.symbols | {left, right}:
            return _Contraction(found, reduction, left, right, term)
    return None


def _elements(expr: Expr) -> list[Expr]:
    """The loads, each with its conversion. Those that a condition guards are not among them."""
    if isinstance(expr.value if isinstance(expr, Cast) else expr, Load):
        return [expr]
    parts = (expr.condition,) if isinstance(expr, Select) else children(expr)
    return [element for part in parts for element in _elements(part)]


def _grouped(form: Tiles, sides: Product, context: PlanContext) -> Tiles:
    """Each group is a product of its own: the group is a shared axis, and one side counts within it."""
    if not (groups := sides.groups):
        return form
    is_rows = form.rows.space.variables == {groups.axis}
    side = form.rows if is_rows else form.columns
    (whole,) = side.space.axes
    # A quotient by zero is zero, which makes one group of everything.
    length = Select(less(0, groups.size), minimum(groups.size, whole.extent), whole.extent)
    size = context.derive("group_size", maximum(length, 1))
    member = context.fresh.var("member")

    def within(block: Block) -> Block:
        position = Declare(groups.axis, plus(product([groups.var, size]), member))
        return position, If(less(groups.axis, whole.extent), block)

    side = replace(side, space=Space((Axis(member, ZERO, size),)), block=within(side.block))
    return replace(
        form,
        shared=Space((*form.shared.axes, Axis(groups.var, ZERO, ceil_divide(whole.extent, size)))),
        rows=side if is_rows else form.rows,
        columns=form.columns if is_rows else side,
        finish=within(form.finish),
    )
