"""Tiles contractions, which are sums whose two operands are both reused, through shared memory.

    y[m, n] = sum(a[m, k] * b[k, n] for k in range(K))
becomes
    block for rows, columns in tiles(M, N):
        for depth in slices(K):
            left, right = shared(a[rows, depth]), shared(b[depth, columns])
            total += left @ right
        y[rows, columns] = total

Sizes choose between two shapes of tile. Where even small ones are too few, the split plan cuts the sum.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from opkiln.backends.gpu.schedule.access import accesses
from opkiln.backends.gpu.schedule.cublas import plain_product
from opkiln.backends.gpu.schedule.model import Axis, Launch, Operand, Space, Tiles
from opkiln.backends.gpu.schedule.stages import FormStage, assigning, space_of
from opkiln.backends.gpu.schedule.tensor_cores import cores_for
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import (
    all_of,
    call,
    ceil_divide,
    floor_divide,
    identity,
    less,
    maximum,
    minimum,
    negation,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import FALSE, TRUE, ZERO, Cast, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import children, free_vars, loads, reductions, replace_all, unconditional
from opkiln.loops.accumulate import combined
from opkiln.loops.context import PlanContext
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import origins
from opkiln.loops.steps import Block, Declare, If
from opkiln.passes.contractions import Product, Side, dot_of, find_product
from opkiln.passes.split import Cut, split
from opkiln.target.dialects import Dialect

_SHAPES = {f"{rows}x{columns}": (rows, columns) for rows in (16, 64, 128) for columns in (64, 128)}
_LARGE, _SMALL, _FLAT = "128x128", "64x64", "16x128"
_BLOCKS = 128  # that fill a large device
_LEAST_PART = 256  # terms
_PART_UNIT = 32  # terms: a whole slice, and so whole chunks
_DEEP = 1024  # terms: from here on, cuBLAS's newer instructions should repay a pass over stored sums


class TiledStage(FormStage[Tiles]):
    pass


@dataclass(frozen=True)
class Contraction:
    """`term` is what `reduction` takes for the values `left` and `right` of the product's two sides.

    With a `part`, it is only the terms whose first index is in that part of this `length`.
    """

    product: Product
    reduction: Reduce
    left: Var
    right: Var
    term: Expr
    is_product: bool
    part: Range | None = None
    length: Expr = ZERO


def find_contraction(define: Define, context: PlanContext) -> Contraction | None:
    found = _product(define, context) or _pairing(define, context)
    # Before an input is updated, its checks run by themselves, which takes them in plain loops.
    updates = any(port.updates for port in context.program.signature.outputs)
    return None if updates and has_checks(define.value) else found


def split_contraction(
    define: Define, found: Contraction, context: PlanContext
) -> tuple[Define, Contraction, Define] | None:
    """Split-K: the sums of each part, their contraction, and the statement in terms of them."""
    sides = found.product
    if sides.groups:
        return None
    first, *others = space_of(sides.terms, context).axes
    spaces = (space_of(axes, context) for axes in (sides.shared, sides.rows.axes, sides.columns.axes))
    wanted = floor_divide(2 * _BLOCKS, maximum(_tile_count(spaces, _SHAPES[_SMALL]), 1))
    useful = floor_divide(Space((first, *others)).chunks, _LEAST_PART)
    count, unit = maximum(minimum(wanted, useful), 1), 1 if others else _PART_UNIT
    length = context.derive(
        "part_length", product([maximum(ceil_divide(first.extent, product([count, unit])), 1), unit])
    )
    parts = context.derive("parts", maximum(ceil_divide(first.extent, length), 1))
    partial, total = split(found.reduction, define, Cut(parts, length, 0), context)
    assert isinstance(partial.value, Reduce)
    own = replace(found, reduction=partial.value, part=whole_axis(partial.indices[0], parts), length=length)
    return partial, own, replace(define, value=replace_all(define.value, found.reduction, total))


def tiled_stage(define: Define, found: Contraction, dialect: Dialect, context: PlanContext) -> TiledStage:
    sides, reduction = found.product, found.reduction
    shared = (*filter(None, [found.part]), *sides.shared)
    total, around = (
        context.fresh.var("total", reduction.dtype),
        (*shared, *sides.rows.axes, *sides.columns.axes),
    )
    cores = cores_for(sides, context) if found.is_product and dialect.has_tensor_cores else None
    cores = cores if cores and context.wants("tensor-cores", define.target) else None
    parts, depth = cores.parts if cores else (1, 1), space_of(sides.terms, context)

    facts = context.facts.within(*around)
    term = Lowering(context.tensors, facts, context.fresh)
    added = combined(reduction.reducer, total, term.expr(found.term))
    finish = Lowering(context.tensors, facts, context.fresh, values=ChainMap({reduction: total}))
    # The parts of an infinite operand are no numbers.
    if max(parts) > 1 or (found.is_product and sides.needs_repair):
        is_wrong = negation(call("isfinite", total)) if max(parts) > 1 else call("isnan", total)
        finish.steps.append(If(is_wrong, assigning(total, reduction, around, context)))
    finish.store(define.target, define.indices, define.value)

    def operand(side: Side, value: Var, count: int) -> Operand:
        block = assigning(value, side.value, (*around, *sides.terms), context)
        is_along_depth = any(access.runs_along(sides.terms[-1].var) for access in accesses(block))
        is_along_side = any(access.runs_along(side.axes[-1].var) for access in accesses(block))
        return Operand(
            space_of(side.axes, context), depth, value, block, is_along_depth and not is_along_side, count
        )

    step = product([found.length, Space(depth.axes[1:]).chunks])
    first = product([found.part.var, step]) if found.part else ZERO
    form = Tiles(
        space_of(shared, context),
        operand(sides.rows, found.left, parts[0]),
        operand(sides.columns, found.right, parts[1]),
        (first, minimum(plus(first, step), depth.chunks) if found.part else depth.chunks),
        total,
        identity(reduction.reducer, reduction.dtype),
        (*term.steps, added),
        tuple(finish.steps),
        found.is_product,
        cores.instruction if cores else None,
    )
    return TiledStage.of(_grouped(form, sides, context), origins(define), context)


def tiled_launches(stage: TiledStage, dialect: Dialect, context: PlanContext) -> Iterator[Launch]:
    form, name = stage.form(context), stage.sources[0].name
    spaces, is_part = (form.shared, form.rows.space, form.columns.space), form.terms[0] != ZERO
    plain = plain_product(form, context.buffers) if dialect.has_cublas else None
    if plain and context.wants("cublas", name):
        is_deep = TRUE if plain.result or not form.instruction else less(_DEEP - 1, form.rows.depth.chunks)
        form = replace(form, offers_cublas=is_deep)
    is_long = less(4 * _LEAST_PART - 1, form.rows.depth.chunks)
    is_idle = all_of([less(_tile_count(spaces, _SHAPES[_SMALL]), _BLOCKS // 2), is_long])

    # The larger tiles of 64-bit sums would not fit in registers.
    shapes = [
        key for key, shape in _SHAPES.items() if form.total.dtype.bytes == 4 or shape[0] * shape[1] <= 64 * 64
    ]
    chosen = context.decide("tile-shape", name, ("by sizes", *shapes), "by sizes")
    is_filled = (less(64, space.chunks) for space in spaces[1:])
    usual, suits = (
        (_FLAT, less(form.rows.space.chunks, 17))
        if is_part
        else (_LARGE, all_of([*is_filled, less(_BLOCKS - 1, _tile_count(spaces, _SHAPES[_LARGE]))]))
    )
    suits = suits if usual in shapes else FALSE
    for key, condition in (
        {usual: suits, _SMALL: negation(suits)} if chosen == "by sizes" else {chosen: TRUE}
    ).items():
        tiles = (
            Axis(context.fresh.var(hint), ZERO, ceil_divide(space.chunks, size))
            for hint, space, size in zip(("row_tile", "column_tile"), spaces[1:], _SHAPES[key], strict=True)
        )
        if condition != FALSE:
            yield Launch(
                Space((*form.shared.axes, *tiles)),
                replace(form, shape=_SHAPES[key]),
                stage.block,
                stage.sources,
                # cuBLAS splits a sum by itself.
                too_few_tasks=is_idle if form.offers_cublas == FALSE else FALSE,
                condition=condition,
            )


def _tile_count(spaces: Iterable[Space], shape: tuple[int, int]) -> Expr:
    shared, rows, columns = spaces
    return product([shared.chunks, ceil_divide(rows.chunks, shape[0]), ceil_divide(columns.chunks, shape[1])])


def _product(define: Define, context: PlanContext) -> Contraction | None:
    if not (found := find_product(define, context)):
        return None
    left, right = (context.fresh.var(hint, found.reduction.dtype) for hint in ("left", "right"))
    function, operands = dot.name if (dot := dot_of(found.reduction)) else "mul", (left, right)
    term = call(function, *(operands[::-1] if found.is_swapped else operands))
    return Contraction(found, found.reduction, left, right, term, is_product=True)


def _pairing(define: Define, context: PlanContext) -> Contraction | None:
    """A sum or an extreme of any function of two elements, such as a distance, has the reuse of a product."""
    for reduction in (node for node in unconditional(define.value) if isinstance(node, Reduce)):
        reads = list(dict.fromkeys(_elements(reduction.value)))
        if len(reads) != 2 or reduction.filters or any(read.dtype is not reduction.dtype for read in reads):
            continue
        stand_in = Reduce(Reducer.SUM, reduction.clauses, call("mul", *reads))
        found = find_product(replace(define, value=replace_all(define.value, reduction, stand_in)), context)
        if not found or found.reduction != stand_in or found.groups:
            continue
        left, right = (context.fresh.var(hint, reduction.dtype) for hint in ("left", "right"))
        term = replace_all(replace_all(reduction.value, found.rows.value, left), found.columns.value, right)
        is_plain = not (any(loads(term)) or any(reductions(term)) or has_checks(term))
        is_plain &= reduction.reducer in (Reducer.SUM, Reducer.MAX, Reducer.MIN)
        if is_plain and free_vars(term) <= context.facts.symbols | {left, right}:
            return Contraction(found, reduction, left, right, term, is_product=False)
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
