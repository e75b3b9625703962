"""Which workspaces are computed where they are read. Each function gives the reason to store one, or None."""

from collections.abc import Iterator, Sequence

from opkiln.ir.construct import whole_axis
from opkiln.ir.expressions import TINY_TRIP, TRANSCENDENTAL, Apply, Cast, Const, Expr, Load, Range, Reduce
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import children, loads, reductions, tensors_read, walk
from opkiln.passes.context import Context
from opkiln.passes.contractions import dot_of, find_product, reads_panels
from opkiln.passes.inline import common_ancestor, inline
from opkiln.spec.dtypes import DType

_VIEW_NODES = 4  # a definition with one load and no more arithmetic than this is a view of that load
_MASK_NODES = 16  # of one that reads nothing, such as a mask
_MAX_NODES = 600
_MAX_JOINED = (64, 200)  # nodes: of two maps, which loop fusion joins anyway, and of a map and a reduction
_TOO_LARGE = "with its reader it would be too large a statement"


def why_store(producer: Define, readers: Sequence[Define | Loop], context: Context) -> str | None:
    starts = {carried.initial for each in readers if isinstance(each, Loop) for carried in each.carried}
    if starts & tensors_read(producer):
        return "a loop reads it while it changes the tensor that it comes from"
    products = [] if isinstance(producer.value, Load) else [_packed(each, context) for each in readers]
    if any(read.tensor == producer.target for total in products if total for read in loads(total)):
        return "it is an operand of a packed product"
    is_broadcast = any(
        isinstance(each, Define) and len(each.indices) > len(producer.indices) for each in readers
    )
    if is_broadcast and _narrows_floats(producer.value):
        return "it is narrower than what it comes from, so its readers get more lanes"
    return None if _is_view(producer) else _why_not_read_once(producer, readers, context)


def why_store_edge(producer: Define, readers: Sequence[Define | Loop], context: Context) -> str | None:
    """Between nodes. No author chose to have both ends in one body, so inlining must be sure to pay.

    Views join their readers, and maps the reductions before and after them. Loop fusion does the rest.
    """
    if isinstance(producer.value, Load) or (_is_view(producer) and not any(loads(producer.value))):
        return None
    if len(readers) != 1 or not isinstance(reader := readers[0], Define):
        is_cheap = _is_shifted_row(producer) and not any(_is_tiled(each, context) for each in readers)
        return None if is_cheap else "several statements read it"
    reducing = sum(any(reductions(value)) for value in (producer.value, reader.value))
    if reducing == 2 or _size(producer, reader) > _MAX_JOINED[reducing]:
        return _TOO_LARGE
    is_in_sum = any(read.tensor == producer.target for r in reductions(reader.value) for read in loads(r))
    if is_in_sum and _is_tiled(reader, context):
        return "it is an operand of a tiled product"
    return _why_not_read_once(producer, readers, context)


def _why_not_read_once(producer: Define, readers: Sequence[Define | Loop], context: Context) -> str | None:
    if not readers:
        return None
    if len(readers) > 1 or not isinstance(reader := readers[0], Define):
        return "several statements read it" if readers[1:] else "a sequential loop reads it"
    if _size(producer, reader) > _MAX_NODES:
        return _TOO_LARGE
    own = tuple(map(whole_axis, reader.indices, context.tensors[reader.target].shape))
    (read, around), *others = _reads(reader.value, producer.target, own)
    if others and not common_ancestor(read, reader, context):
        return f"`{spelling(reader.target)}` reads it in several places"
    # The few steps of a tiny axis are unrolled, and share what does not depend on it.
    repeats = [span for span in around if span.var not in read.indices]
    again = f"each element is read again for each {', '.join(f'`{spelling(s.var.name)}`' for s in repeats)}"
    if repeats and not (repeats == list(own[-1:]) and _is_tiny(own[-1]) and around != own):
        # A product computes each element of an operand once for a whole tile.
        return (
            None if not any(reductions(producer.value)) and _feeds_product(read, reader, context) else again
        )
    if not _is_tiled(producer, context):
        return None
    is_plain = not (repeats or _is_tiled(reader, context) or reader.target in tensors_read(reader))
    # Inside a reduction, a product gets a tile of registers. Elsewhere, or if packed, it must stay a product.
    is_inside = around != own and not _packed(producer, context)
    if is_plain and reader.indices and (is_inside or _is_tiled(inline(producer, reader, context), context)):
        return None
    return "it is a tiled product, and its reader cannot run on each tile"


def _size(*defines: Define) -> int:
    return sum(1 for define in defines for _ in walk(define.value))


def _is_shifted_row(producer: Define) -> bool:
    """Such as `x[n, d] - mean[n]`, which costs less to work out again than to store."""
    match producer.value:
        case Apply("add" | "sub", (Load(indices=row), Load(indices=shift))):
            return len(row) > 1 and (row, shift) == (producer.indices, producer.indices[:-1])
    return False


def _is_costly(expr: Expr) -> bool:
    functions = {node.function for node in walk(expr) if isinstance(node, Apply)}
    return any(reductions(expr)) or bool(functions & {*TRANSCENDENTAL, "pow", "random"})


def _is_view(producer: Define) -> bool:
    reads = list(loads(producer.value))
    arithmetic = sum(1 for _ in walk(producer.value)) - sum(1 for read in reads for _ in walk(read))
    return (
        len(reads) <= 1
        and arithmetic <= (_VIEW_NODES if reads else _MASK_NODES)
        and not _is_costly(producer.value)
    )


def _narrows_floats(value: Expr) -> bool:
    match value:
        case Cast(Load(dtype=DType.FLOAT64)):
            return value.dtype is DType.FLOAT32
    return False


def _is_tiny(axis: Range) -> bool:
    return isinstance(axis.stop, Const) and axis.stop.value <= TINY_TRIP


def _is_tiled(define: Define | Loop, context: Context) -> bool:
    return isinstance(define, Define) and find_product(define, context) is not None


def _packed(statement: Define | Loop, context: Context) -> Reduce | None:
    """Its sum, if that is a product whose operands were laid out for the micro-kernel to read in place."""
    if not isinstance(statement, Define):
        return None
    totals = (each for each in reductions(statement.value) if dot_of(each) or reads_panels(each, context))
    return next(totals, None)


def _feeds_product(read: Load, reader: Define, context: Context) -> bool:
    product = find_product(reader, context)
    return product is not None and read in walk(product.reduction)


def _reads(expr: Expr, tensor: str, around: tuple[Range, ...]) -> Iterator[tuple[Load, tuple[Range, ...]]]:
    if isinstance(expr, Load) and expr.tensor == tensor:
        yield expr, around
    inner = around + expr.ranges if isinstance(expr, Reduce) else around
    for child in children(expr):
        yield from _reads(child, tensor, inner)
