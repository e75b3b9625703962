"""Which producers are computed in their consumer's tiles, and how many rows a tile has."""

from opkiln.backends.cpu.schedule.tiles import length_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import (
    all_of,
    floor_divide,
    integer,
    less,
    maximum,
    minimum,
    negation,
    product,
    whole_axis,
)
from opkiln.ir.expressions import BATCH_INDEX, Expr
from opkiln.ir.traverse import free_vars, loads, reductions
from opkiln.passes.context import Context
from opkiln.passes.contractions import is_contraction
from opkiln.passes.regions import SAME_ROWS
from opkiln.passes.tile_groups import Group, Member

_CACHED_BYTES = 256 << 10  # workspaces that stay in the L2 cache whole need no tiles
_SHORT_ROW = 64  # elements: a step of one such row costs more than it saves
_TILE_ELEMENTS = 8192
_ROWS_PER_HALO = 8  # so that at most an eighth of a producer is computed twice
_ROLLING_ROWS = 32
_LARGEST_ROW = 2**18  # elements: a larger one, such as a whole image, leaves the cache by itself
_FEW_TERMS = 48  # cost less to sum again than their result does to store across rows
NARROW_ROWS, NARROW_COLUMNS = 144, 96  # of tiles that follow a diagonal
_FEW_FILTERS, _FEW_POSITIONS = 12, 128
_PRODUCT_ROWS, _TALL_TILE = 96, 384
_FEWEST_TILES = 8
_BLOCK_COLUMNS = 512  # so that a tile's workspaces stay in the L2 cache


def worth_tiling(group: Group, context: Context) -> Group:
    """The last members of the group that pay, or none."""
    if not group:
        return ()
    products = [position for position, member in enumerate(group) if member.product]
    for head in products:
        if _saves_a_product(kept := group[head:], context):
            return kept
    stencil = group[products[-1] + 1 :] if products else group
    # A layer is dear to compute twice, so a group holds only the one that its last window reads.
    layers = [
        n
        for n, m in enumerate(stencil)
        if m.rows != SAME_ROWS and any(map(is_contraction, reductions(m.define.value)))
    ]
    stencil = stencil[max(layers, default=0) :]
    return stencil if _saves_a_stencil(stencil, context) else ()


def _saves_a_product(group: Group, context: Context) -> bool:
    """Whether its first product's columns are summed away. Layers of large weights are faster one by one."""
    head, *others = group
    if not head.is_private or any(member.rows != SAME_ROWS for member in group):
        return False
    shapes = ((member, context.tensors[member.name].shape) for member in group if member.is_private)
    if any((Polynomial.of(product(shape[m.row + 1 :])).constant or 0) > _LARGEST_ROW for m, shape in shapes):
        return False
    products = [member.product for member in group if member.product]
    has_weights = not all(each.shared for each in products)
    has_row_sums = any(any(reductions(m.define.value)) and not m.product for m in others)
    if products[1:]:
        return not has_weights or (has_row_sums and len(products) == 2 and group[-1].product is not None)
    rank = len(head.define.indices)
    return has_row_sums and all(len(m.define.indices) < rank for m in others if not m.is_private)


def _saves_a_stencil(group: Group, context: Context) -> bool:
    """Loop fusion does as well for a producer whose rows are those of its consumer."""
    if not any(member.rows != SAME_ROWS for member in group):
        return False
    root = group[-1]
    rank, is_batched = len(root.define.indices), root.define.indices[0] == BATCH_INDEX
    is_outer = all(axis < member.row for member in group for axis in member.shared)
    if not is_outer or root.row_index == BATCH_INDEX or (root.row == rank - 1 and rank > 1 + is_batched):
        return False
    # A row of a tensor that is transposed would be a column.
    if any(
        member.row == len(member.define.indices) - 1
        for member in group
        if len(member.define.indices) > root.row + 1
    ):
        return False
    tensors = [context.tensors[member.name] for member in group if member.is_private]
    size = Polynomial.of(0)
    for tensor in tensors:
        size += product([tensor.dtype.bytes, *tensor.shape])
    return size.constant is None or size.constant > _CACHED_BYTES


def convolution_is_wasteful(positions: Expr, filters: Expr, taps: Expr) -> Expr:
    """Few filters leave most of a vector empty. Few positions or taps do not repay the copies."""
    tests = (less(filters, _FEW_FILTERS), less(positions, _FEW_POSITIONS), less(taps, 2))
    return negation(all_of(map(negation, tests)))


def worth_mirroring(terms: Expr) -> Expr:
    return less(_FEW_TERMS, terms)


def worth_storing(operand: Expr, context: Context) -> bool:
    """Not one that only converts or masks an element, nor a window, which would grow."""
    reads = list(loads(operand))
    indices = (free_vars(index) - context.facts.symbols for read in reads for index in read.indices)
    return len(reads) > 1 and all(len(used) < 2 for used in indices) and not has_checks(operand)


def row_elements(member: Member, context: Context) -> Expr:
    shape = context.tensors[member.name].shape
    return product(size for axis, size in enumerate(shape) if axis not in (*member.shared, member.row))


def prefers_rolling(group: Group, context: Context) -> bool:
    length = Polynomial.of(row_elements(group[-1], context)).constant
    return length is None or length >= _SHORT_ROW


def has_short_rows(group: Group, context: Context) -> Expr:
    return less(row_elements(group[-1], context), _SHORT_ROW)


def rolling_rows(group: Group, context: Context) -> int:
    """The fewest that a task takes, since each starts with empty buffers."""
    root = group[-1]
    halo = int(max(Polynomial.of(member.rows.halo).offset / member.rows.scale for member in group))
    length = Polynomial.of(context.tensors[root.name].shape[root.row]).constant
    usual = max(_ROLLING_ROWS, _ROWS_PER_HALO * halo)
    return min(usual, max(length // _FEWEST_TILES, 2 * halo, 1)) if length else usual


def product_rows(group: Group, context: Context, is_blocked: bool) -> Expr:
    """Each tile reads the other operands anew. Weights are large, so in blocks they get tall tiles."""
    root = group[-1]
    has_weights = is_blocked and not all(member.product.shared for member in group if member.product)
    if most := context.decide(
        "tile-rows", root.name, (0, 24, 48, 96, 192, 384), 0 if has_weights else _PRODUCT_ROWS
    ):
        return integer(most)
    length = length_of(whole_axis(root.row_index, context.tensors[root.name].shape[root.row]))
    return minimum(maximum(floor_divide(length, _FEWEST_TILES), _PRODUCT_ROWS), _TALL_TILE)


def block_width(group: Group, context: Context) -> int:
    """Of the columns that fused reductions take at once, or 0 for whole rows."""
    length = Polynomial.of(context.tensors[group[0].name].shape[-1]).constant
    default = 0 if length is not None and length <= 2 * _BLOCK_COLUMNS else _BLOCK_COLUMNS
    return context.decide(
        "block-columns", group[-1].name, (0, 32, 128, 256, _BLOCK_COLUMNS, 1024, 2048), default
    )


def stencil_rows(group: Group, context: Context) -> Expr:
    root = group[-1]
    elements = context.decide(
        "tile-elements", root.name, (2048, _TILE_ELEMENTS, 32768, 131072), _TILE_ELEMENTS
    )
    rows = maximum(floor_divide(elements, maximum(row_elements(root, context), 1)), 1)
    for member in group:
        rows = maximum(rows, product([member.rows.halo, _ROWS_PER_HALO, member.rows.scale.denominator]))
    return rows
