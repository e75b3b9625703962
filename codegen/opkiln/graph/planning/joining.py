"""Inlines across nodes with the scheduler's own pass, and tidies the subscripts that views leave behind."""

import math
from collections.abc import Sequence, Set
from functools import partial

from opkiln.graph.planning.constants import lengths
from opkiln.graph.planning.groups import MAX_TENSORS
from opkiln.graph.planning.region import Region, Statement, live_statements
from opkiln.ir.expressions import Expr, Load, Range
from opkiln.ir.statements import Define
from opkiln.ir.traverse import tensors_read, tensors_written
from opkiln.passes.choose import why_store, why_store_edge
from opkiln.passes.context import Context
from opkiln.passes.indices import with_simple_indices
from opkiln.passes.inline import inline_workspaces


def join_nodes(region: Region, edges: Set[str]) -> None:
    """`edges` are the values of the graph, as opposed to the workspaces of its ops."""
    region.statements = [_tidied(each, region) for each in live_statements(region.statements, region.kept)]
    # Views go first, or a transpose would draw in the statement before it, and change that one's layout.
    computed = {
        s.target for s in region.statements if isinstance(s, Define) and not isinstance(s.value, Load)
    }
    _inline(region, edges, region.kept | computed)
    # Twice, because a value's two readers can have become one, as in `x * sigmoid(x)`.
    for _ in range(2):
        _inline(region, edges, region.kept)


def _inline(region: Region, edges: Set[str], kept: Set[str]) -> None:
    def policy(producer: Define, readers: Sequence[Statement], context: Context) -> str | None:
        if producer.target in kept:
            return "it is kept"
        reads = tensors_read(producer)
        if len(reads) > 1 and any(len(reads | tensors_read(each)) > MAX_TENSORS for each in readers):
            return "a kernel would have too many ports"
        return (why_store_edge if producer.target in edges else why_store)(producer, readers, context)

    statements = region.statements
    joined = inline_workspaces(statements, region.context, policy)
    untouched = set(map(id, statements))
    region.statements = [
        each if id(each) in untouched else _tidied(each, region)
        for each in joined
        if isinstance(each, Statement)
    ]

    stored = {name for statement in region.statements for name in tensors_written(statement)}
    for statement in statements:
        inlined = sorted(name for name in tensors_read(statement) - stored if name in region.nodes)
        for name in tensors_written(statement):
            helpers = (node for other in (*inlined, name) for node in region.nodes[other])
            region.nodes[name] = tuple(dict.fromkeys(helpers))


def _tidied(statement: Statement, region: Region) -> Statement:
    return with_simple_indices(statement, region.context, partial(_reshaped, region))


def _reshaped(region: Region, old: Range, new: tuple[Range, Range], load: Expr) -> Expr:
    """A constant's axis is split with the range that runs over it."""
    if not (isinstance(load, Load) and load.tensor in region.constants and old.var in load.indices):
        return load
    axis, array = load.indices.index(old.var), region.constants[load.tensor]
    parts = lengths(tuple(span.stop for span in new))
    if not parts or min(parts) < 2 or math.prod(parts) != array.shape[axis]:
        return load
    array = array.reshape(*array.shape[:axis], *parts, *array.shape[axis + 1 :])
    indices = (*load.indices[:axis], *(span.var for span in new), *load.indices[axis + 1 :])
    return Load(region.new_constant("weight", load.dtype, array).name, indices, load.dtype)
