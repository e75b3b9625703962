"""Inlining: computes a workspace where it is read.

    square[i] = x[i] * x[i]
    y = sum(square[k] for k in range(N))
becomes
    y = sum(x[k] * x[k] for k in range(N))
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from opkiln.ir.checks import Guard, can_fail
from opkiln.ir.expressions import Expr, Let, Load, Range, Var
from opkiln.ir.statements import Define, Loop, Source
from opkiln.ir.traverse import (
    children,
    free_vars,
    inner_vars,
    loads,
    map_statement,
    replace_all,
    statement_expressions,
    tensors_read,
    tensors_written,
    transform,
    unconditional,
)
from opkiln.passes.context import Context
from opkiln.passes.simplify import copy_of, simplify_expr

Statement = Define | Loop | Guard

# From a producer and its readers to the reason to store it, or None to compute it where it is read.
Policy = Callable[[Define, Sequence[Define | Loop], Context], str | None]


def inline_workspaces(
    statements: Sequence[Statement], context: Context, why_store: Policy
) -> list[Statement]:
    remaining = dict(enumerate(statements))
    places: defaultdict[str, set[int]] = defaultdict(set)  # of each tensor's readers
    for position, statement in remaining.items():
        for name in () if isinstance(statement, Guard) else tensors_read(statement):
            places[name].add(position)

    for position in range(len(statements)):
        producer = remaining[position]
        if isinstance(producer, Loop):
            context.reasons |= dict.fromkeys(tensors_written(producer), "a sequential loop writes it")
        if not isinstance(producer, Define) or producer.target in context.results | context.pinned:
            continue
        name = producer.target
        found = {n: s for n in sorted(places[name]) if isinstance(s := remaining.get(n), Define | Loop)}
        readers = list(found.values())
        if reason := _why_immovable(producer, readers):
            context.reasons[name] = reason
            continue
        reason = why_store(producer, readers, context)
        if context.decide("compute", name, ("inline", "root"), "root" if reason else "inline") == "root":
            context.reasons[name] = reason or "its schedule says so"
            continue
        del remaining[position]
        remaining |= {n: inline(producer, reader, context) for n, reader in found.items()}
        for read in tensors_read(producer):
            places[read].update(found)
    return list(remaining.values())


def _why_immovable(producer: Define, readers: Sequence[Define | Loop]) -> str | None:
    if producer in readers:
        return "it is a recurrence"
    if any(c.initial == producer.target for s in readers if isinstance(s, Loop) for c in s.carried):
        return "a sequential loop goes on from it"
    return "its subscripts are checked, and each check must run" if can_fail(producer) else None


def common_ancestor(read: Load, reader: Define, context: Context) -> Expr | None:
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


def inline(producer: Define, reader: Define | Loop, context: Context) -> Define | Loop:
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
    if isinstance(reader, Define) and reads[1:] and (part := common_ancestor(reads[0], reader, context)):
        shared: Var = context.fresh.var(producer.target, producer.value.dtype)
        once = Let(shared, value_at(reads[0].indices), replace_all(part, reads[0], shared))
        reader = replace(reader, value=replace_all(reader.value, part, simplify_expr(once, context.fresh)))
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


def define_over(
    hint: str, axes: Sequence[Range], value: Expr, source: Source, context: Context, same: Container[Var] = ()
) -> Define:
    """The reverse of inlining: a new workspace that holds `value` at each place of some whole axes."""
    tensor = context.new_tensor(hint, value.dtype, tuple(axis.stop for axis in axes))
    own = {axis.var: axis.var if axis.var in same else context.fresh.like(axis.var) for axis in axes}
    return Define(tensor.name, tuple(own.values()), copy_of(value, own, context.fresh), source)
