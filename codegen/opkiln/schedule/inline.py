"""Computes workspaces where they are read, when that costs no more than storing them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from opkiln.ir.checks import Guard, can_fail
from opkiln.ir.construct import whole_axis
from opkiln.ir.expressions import TRANSCENDENTAL, Apply, Const, Expr, Let, Load, Range, Reduce, Var
from opkiln.ir.simplify import copy_of
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import (
    children,
    free_vars,
    inner_vars,
    loads,
    map_statement,
    reductions,
    replace_all,
    statement_expressions,
    tensors_read,
    transform,
    unconditional,
    walk,
)
from opkiln.schedule.context import Context
from opkiln.schedule.cost import TINY_TRIP
from opkiln.schedule.products import find_product

Statement = Define | Loop | Guard

_VIEW_NODES = 4  # a definition with one load and no more arithmetic than this is a view of that load
_MAX_NODES = 600
_MAX_JOINED = (64, 200)  # nodes: of two maps, which loop fusion joins anyway, and of a map and a reduction


def inline_workspaces(
    statements: Sequence[Statement],
    context: Context,
    forced: Set[str],
    *,
    kept: Set[str] = frozenset(),
    edges: Set[str] = frozenset(),
) -> list[Statement]:
    """`forced` workspaces are recomputed at each read, whatever it costs, and `kept` ones never.

    `edges` join the nodes of a graph. No author chose to have both ends in one body, so these are inlined
    only where it is sure to pay.
    """
    remaining = dict(enumerate(statements))
    places: defaultdict[str, set[int]] = defaultdict(set)  # of each tensor's readers
    for position, statement in remaining.items():
        for name in () if isinstance(statement, Guard) else tensors_read(statement):
            places[name].add(position)

    for position in range(len(statements)):
        producer = remaining[position]
        if not isinstance(producer, Define) or producer.target in kept:
            continue
        name = producer.target
        found = {n: s for n in sorted(places[name]) if isinstance(s := remaining.get(n), Define | Loop)}
        readers = list(found.values())
        if not _is_movable(producer, readers, context):
            continue
        if name in forced or (_joins_well if name in edges else _is_worth_inlining)(
            producer, readers, context
        ):
            del remaining[position]
            remaining |= {n: _inline(producer, reader, context) for n, reader in found.items()}
            for read in tensors_read(producer):
                places[read].update(found)
    return list(remaining.values())


def _is_worth_inlining(producer: Define, readers: list[Define | Loop], context: Context) -> bool:
    return _is_view(producer) or _is_read_once(producer, readers, context)


def _joins_well(producer: Define, readers: list[Define | Loop], context: Context) -> bool:
    """Views join their readers, and maps the reductions before and after them. Loop fusion does the rest."""
    if isinstance(producer.value, Load) or (_is_view(producer) and not any(loads(producer.value))):
        return True
    if len(readers) != 1 or not isinstance(reader := readers[0], Define):
        return _is_shifted_row(producer) and not any(_is_tiled(each, context) for each in readers)
    reducing = sum(any(reductions(value)) for value in (producer.value, reader.value))
    if (
        reducing == 2
        or sum(1 for v in (producer.value, reader.value) for _ in walk(v)) > _MAX_JOINED[reducing]
    ):
        return False
    is_in_sum = any(read.tensor == producer.target for r in reductions(reader.value) for read in loads(r))
    return not (is_in_sum and _is_tiled(reader, context)) and _is_read_once(producer, readers, context)


def _is_shifted_row(producer: Define) -> bool:
    """Such as `x[n, d] - mean[n]`, which costs less to work out again than to store."""
    match producer.value:
        case Apply("add" | "sub", (Load(indices=row), Load(indices=shift))):
            return len(row) > 1 and (row, shift) == (producer.indices, producer.indices[:-1])
    return False


def _is_movable(producer: Define, readers: list[Define | Loop], context: Context) -> bool:
    """A test must still run for every element, and recurrences and loops need real memory."""
    starts_loop = any(c.initial == producer.target for s in readers if isinstance(s, Loop) for c in s.carried)
    needs_memory = producer.target in context.results or producer in readers or starts_loop
    return not (needs_memory or can_fail(producer))


def _is_costly(expr: Expr) -> bool:
    functions = {node.function for node in walk(expr) if isinstance(node, Apply)}
    return any(reductions(expr)) or bool(functions & {*TRANSCENDENTAL, "pow", "random"})


def _is_view(producer: Define) -> bool:
    reads = list(loads(producer.value))
    arithmetic = sum(1 for _ in walk(producer.value)) - sum(1 for read in reads for _ in walk(read))
    return len(reads) <= 1 and arithmetic <= _VIEW_NODES and not _is_costly(producer.value)


def _is_read_once(producer: Define, readers: list[Define | Loop], context: Context) -> bool:
    if len(readers) != 1 or not isinstance(reader := readers[0], Define):
        return not readers
    if sum(1 for value in (producer.value, reader.value) for _ in walk(value)) > _MAX_NODES:
        return False
    own = tuple(map(whole_axis, reader.indices, context.tensors[reader.target].shape))
    reads = list(_reads(reader.value, producer.target, own))
    read, around = reads[0]
    if len(reads) > 1 and not _common_ancestor(read, reader, context):
        return False
    # The few steps of a tiny axis are unrolled, and share what does not depend on it.
    repeats = [span for span in around if span.var not in read.indices]
    if repeats and not (repeats == list(own[-1:]) and _is_tiny(own[-1]) and around != own):
        # A product computes each element of an operand once for a whole tile.
        return not any(reductions(producer.value)) and _feeds_product(read, reader, context)
    if not _is_tiled(producer, context):
        return True
    if repeats:
        return False
    if _is_tiled(reader, context) or reader.target in tensors_read(reader) or not reader.indices:
        return False
    # Inside a reduction, a product gets a tile of registers. Elsewhere it must stay a product.
    return around != own or _is_tiled(_inline(producer, reader, context), context)


def _is_tiny(axis: Range) -> bool:
    return isinstance(axis.stop, Const) and axis.stop.value <= TINY_TRIP


def _is_tiled(define: Define | Loop, context: Context) -> bool:
    return isinstance(define, Define) and find_product(define, context) is not None


def _feeds_product(read: Load, reader: Define, context: Context) -> bool:
    product = find_product(reader, context)
    return product is not None and read in walk(product.reduction)


def _reads(expr: Expr, tensor: str, around: tuple[Range, ...]) -> Iterator[tuple[Load, tuple[Range, ...]]]:
    if isinstance(expr, Load) and expr.tensor == tensor:
        yield expr, around
    inner = around + expr.ranges if isinstance(expr, Reduce) else around
    for child in children(expr):
        yield from _reads(child, tensor, inner)


def _common_ancestor(read: Load, reader: Define, context: Context) -> Expr | None:
    """The smallest part of the reader that holds all its reads of a tensor, if one element can serve them."""
    if any(other.tensor == read.tensor and other != read for other in loads(reader.value)):
        return None
    same_shape = context.tensors[read.tensor].shape == context.tensors[reader.target].shape
    if same_shape and read.indices == reader.indices:
        return reader.value  # it is safe to compute under any condition
    part = reader.value
    while len(inner := [child for child in children(part) if read in loads(child)]) == 1:
        part = inner[0]
    return part if read in unconditional(part) and not free_vars(read) & set(inner_vars(part)) else None


def _inline(producer: Define, reader: Define | Loop, context: Context) -> Define | Loop:
    def value_at(indices: Sequence[Expr]) -> Expr:
        if all(isinstance(index, Var) for index in indices):
            return copy_of(producer.value, dict(zip(producer.indices, indices, strict=True)), context.fresh)
        # A subscript with a test or a load is evaluated once, even where the producer does not use it.
        names = [context.fresh.var(index.name) for index in producer.indices]
        value = copy_of(producer.value, dict(zip(producer.indices, names, strict=True)), context.fresh)
        for name, index in zip(names, indices, strict=True):
            value = Let(name, index, value)
        return copy_of(value, {}, context.fresh)

    reads = [
        read for e in statement_expressions(reader) for read in loads(e) if read.tensor == producer.target
    ]
    if isinstance(reader, Define) and reads[1:] and (part := _common_ancestor(reads[0], reader, context)):
        shared: Var = context.fresh.var(producer.target, producer.value.dtype)
        once = Let(shared, value_at(reads[0].indices), replace_all(part, reads[0], shared))
        reader = replace(reader, value=replace_all(reader.value, part, once))
    else:

        def expand(expr: Expr) -> Expr:
            return (
                value_at(expr.indices) if isinstance(expr, Load) and expr.tensor == producer.target else expr
            )

        reader = map_statement(reader, lambda expr: transform(expr, expand))
    if producer.source.text in reader.source.text:
        return reader
    return replace(
        reader, source=replace(reader.source, text=f"{producer.source.text}\n{reader.source.text}")
    )
