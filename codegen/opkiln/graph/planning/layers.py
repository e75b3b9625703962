"""Recognises layers: sums of data times constant weights, such as dense layers and convolutions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opkiln.graph.planning.region import Region, Statement
from opkiln.ir.expressions import ONE, ZERO, Apply, Cast, Expr, Load, Range, Reduce, Reducer, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import (
    children,
    free_vars,
    loads,
    replace_all,
    tensors_read,
    tensors_written,
    unconditional,
)
from opkiln.passes.contractions import dot_of
from opkiln.passes.pack_terms import pack_terms
from opkiln.spec.dtypes import DType
from opkiln.target.dots import Dot


@dataclass(frozen=True)
class Layer:
    """The weights' subscripts are `shared`, `column` and the summed indices, once each and in any order.

    The data does not depend on `column`, and does depend on each of `shared`.
    The weights may be 16-bit floats.
    """

    define: Define
    reduction: Reduce
    data: Load
    weights: Load
    column: Var
    shared: tuple[Var, ...]

    @property
    def summed(self) -> tuple[Var, ...]:
        return tuple(span.var for span in self.reduction.ranges)

    @property
    def product(self) -> Apply:
        assert isinstance(self.reduction.value, Apply)
        return self.reduction.value

    def array(self, region: Region, axes: Iterable[Var]) -> Any:
        """The weights, with their axes in this order and the data's dtype."""
        array = region.constants[self.weights.tensor].astype(self.data.dtype.value, copy=False)
        return array.transpose([self.weights.indices.index(a) for a in axes])

    def summing(self, data: Load, weights: Expr, clauses: Iterable[Range | Expr] | None = None) -> Define:
        """The same statement around another sum."""
        kept = self.reduction.clauses if clauses is None else tuple(clauses)
        operands = (data, weights) if self.product.operands[0] == self.data else (weights, data)
        reduction = Reduce(Reducer.SUM, kept, self.product.with_operands(operands))
        return replace(self.define, value=replace_all(self.define.value, self.reduction, reduction))


def find_layer(statement: Statement, region: Region) -> Layer | None:
    if not isinstance(statement, Define) or statement.target in tensors_read(statement):
        return None
    for node in unconditional(statement.value):
        if not (isinstance(node, Reduce) and node.reducer is Reducer.SUM and isinstance(node.value, Apply)):
            continue
        if dot_of(node) or (node.dtype.is_float and node.value.function in ("mul", "chain_mul")):
            for data, weights in (operands := node.value.operands, operands[::-1]):
                is_half = (
                    isinstance(weights, Cast) and weights.value.dtype.is_half and node.dtype is DType.FLOAT32
                )
                stored = children(weights)[0] if is_half else weights
                if (
                    isinstance(data, Load)
                    and isinstance(stored, Load)
                    and (layer := _layer(statement, node, data, stored, region))
                ):
                    return layer
    return None


def pack_integer_layers(region: Region, dots: Sequence[Dot]) -> None:
    """Only across nodes do a quantised layer's operands show how narrow they are."""
    region.statements = list(pack_terms(region.statements, region.context, dots, region.constants))
    nodes: tuple[str, ...] = ()
    for statement in reversed(region.statements):  # Each new one serves the node of the next.
        nodes = region.nodes.setdefault(tensors_written(statement)[0], nodes)


def rewrite_layers(region: Region, rewrite: Callable[[Layer, Region], Iterable[Statement] | None]) -> None:
    """`rewrite` gives the statements that take a layer's place, or None to leave it."""
    rewritten: list[Statement] = []
    for statement in region.statements:
        layer = find_layer(statement, region)
        rewritten += (layer and rewrite(layer, region)) or [statement]
    region.statements = rewritten


def _layer(define: Define, reduction: Reduce, data: Load, weights: Load, region: Region) -> Layer | None:
    if weights.tensor not in region.constants or not region.constants[weights.tensor].size:
        return None
    extents = dict(zip(weights.indices, region.tensors[weights.tensor].shape, strict=True))
    own = dict(zip(define.indices, region.tensors[define.target].shape, strict=True))
    outer = [index for index in define.indices if index in extents]
    columns = [index for index in outer if index not in free_vars(data)]
    is_whole = all(
        (span.start, span.stop, span.step) == (ZERO, extents.get(span.var), ONE) for span in reduction.ranges
    )
    is_plain = len(weights.indices) == len(outer) + len(reduction.ranges) and all(
        own[n] == extents[n] for n in outer
    )
    if not is_whole or not is_plain or len(columns) != 1:
        return None
    is_closed = free_vars(reduction) <= region.context.facts.symbols | own.keys()
    if not is_closed or any(columns[0] in free_vars(keep) or any(loads(keep)) for keep in reduction.filters):
        return None
    return Layer(define, reduction, data, weights, columns[0], tuple(n for n in outer if n != columns[0]))
