"""Takes a band of rows through a product, the row ops after it and the next product, before the next band.

What lies between the products, such as the scores of an attention, then never exists in full.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opkiln.backends.cpu.schedule.panels import tiler_for
from opkiln.backends.cpu.schedule.tiles import Band, ProductShape, ProductStage, length_of
from opkiln.ir.checks import Guard, has_checks
from opkiln.ir.construct import ceil_divide, maximum, minimum, minus, plus, product, whole_axis
from opkiln.ir.expressions import BATCH_INDEX, ZERO, Expr, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define
from opkiln.ir.traverse import loads, reductions, substitute, tensors_read
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.fuse import fuse_stages
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import Block, Declare, Loop, reindex
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product
from opkiln.passes.inline import Statement

_BAND_ROWS = 96  # each band packs the right operands anew, and its workspaces should stay in the L2 cache


def band_depth(statement: Statement, context: Context) -> int:
    """How many axes precede the columns, in a product of shared axes, rows and columns. Else 0."""
    found = find_product(statement, context) if isinstance(statement, Define) else None
    if not isinstance(statement, Define) or not found or found.groups or has_checks(statement.value):
        return 0
    axes = tuple(axis.var for axis in (*found.shared, *found.rows.axes, *found.columns.axes))
    is_plain = axes == statement.indices and len(found.shared) == len(axes) - 2 and axes[-2] != BATCH_INDEX
    return len(axes) - 1 if is_plain else 0


def follows(statement: Statement, band: Sequence[Define], depth: int, context: Context) -> bool:
    """Whether it reads what the band makes, and of that only its own rows."""
    if not isinstance(statement, Define) or has_checks(statement.value):
        return False
    made = {define.target for define in band}
    reads = [load for load in loads(statement.value) if load.tensor in made]
    return (
        context.tensors[statement.target].shape[:depth] == context.tensors[band[0].target].shape[:depth]
        and statement.target not in tensors_read(statement)
        and bool(reads)
        and all(load.indices[:depth] == statement.indices[:depth] for load in reads)
    )


def completes(statement: Define, band: Sequence[Define], depth: int, context: Context) -> bool:
    """Whether this product ends a band that pays. Plain layers of large weights are faster one by one."""
    has_row_sums = any(any(reductions(define.value)) for define in band[1:])
    return band_depth(statement, context) == depth and (depth > 1 or has_row_sums)


def find_band(statements: Sequence[Statement], start: int, context: PlanContext) -> list[Define]:
    head = statements[start]
    depth = band_depth(head, context)
    if not depth or not isinstance(head, Define):
        return []
    band = [head]
    for statement in statements[start + 1 :]:
        if not isinstance(statement, Define) or not follows(statement, band, depth, context):
            break
        if find_product(statement, context):
            return [*band, statement] if completes(statement, band, depth, context) else []
        band.append(statement)
    return []


def lower_band(defines: Sequence[Define], statements: Sequence[Statement], context: PlanContext) -> Stage:
    head, fresh = defines[0], context.fresh
    *shared, rows, _ = map(whole_axis, head.indices, context.tensors[head.target].shape)
    most = context.decide("tile-rows", head.target, (24, 48, _BAND_ROWS, 192), _BAND_ROWS)
    count = context.derive("bands", maximum(ceil_divide(rows.stop, most), 1))
    height = context.derive("band_rows", ceil_divide(rows.stop, count))
    number, first, stop = (fresh.var(hint) for hint in ("band", "band_start", "band_stop"))
    band = Band(first, stop, height)

    stages: list[Stage] = []
    shapes: list[ProductShape] = []
    for define in defines:
        common: dict[Var, Expr] = dict(zip(define.indices, head.indices[: len(shared)], strict=False))
        indices = (*head.indices[: len(shared)], *define.indices[len(shared) :])
        define = replace(define, indices=indices, value=substitute(define.value, common))
        if found := find_product(define, context):
            block, shape = tiler_for(define, found, context, len(shapes)).nest(band)
            shapes.append(shape)
            stages.append(Stage(block, is_fixed=True))
        else:
            stages.append(Stage(_rows(define, len(shared), band, context)))
    body = tuple(step for stage in fuse_stages(stages, context) for step in stage.block)

    others = (each for each in statements if each not in defines and not isinstance(each, Guard))
    wanted = context.results.union(*map(tensors_read, others))
    private = tuple(define.target for define in defines if define.target not in wanted)
    for name in private:
        buffer = context.buffers[name]
        context.buffers[name] = replace(
            buffer, shape=(height, *buffer.shape[len(shared) + 1 :]), home=Home.PRIVATE
        )
        body = reindex(body, name, lambda at: (minus(at[len(shared)], first), *at[len(shared) + 1 :]))

    setup = (
        Declare(first, product([number, height])),
        Declare(stop, minimum(plus(first, height), rows.stop)),
    )
    block = (Loop(number, ZERO, count, (*setup, *body), private=private, is_known_independent=True),)
    for axis in reversed(shared):
        block = (Loop(axis.var, ZERO, length_of(axis), block, is_known_independent=True),)
    return ProductStage(
        block, tuple(o for define in defines for o in origins(define)), products=tuple(shapes)
    )


def _rows(define: Define, shared: int, band: Band, context: PlanContext) -> Block:
    axes = list(map(whole_axis, define.indices, context.tensors[define.target].shape))
    facts = context.facts.within(*axes[: shared + 1])
    lowering = Lowering(context.tensors, facts, context.fresh, spelling(define.target))
    store = partial(Lowering.store, tensor=define.target, indices=define.indices, value=define.value)
    row = context.fresh.var(axes[shared].var.name)
    lowering.values[axes[shared].var] = row
    lowering.clauses([*axes[shared + 1 :]], store)
    return (Loop(row, band.first, band.stop, tuple(lowering.steps)),)
