"""From a node's `parallel` annotation to a division of its program, or to the reason why there is none."""

from opkiln.graph.model import Call, Graph, Node, Parallel, Scheme
from opkiln.graph.parallel.batches import split_by_batch
from opkiln.graph.parallel.model import Division, IllegalScheme
from opkiln.graph.parallel.pooling import shard_for_reading
from opkiln.graph.parallel.segments import split_by_length
from opkiln.graph.parallel.tables import Tables
from opkiln.graph.parallel.updates import shard_for_writing
from opkiln.ir.guards import counted_sizes
from opkiln.ir.traverse import tensors_written
from opkiln.spec.diagnostics import Diagnostic, SpecError

_NEEDS = {
    Scheme.SPLIT_BY_BATCH: "each position of the leading axis must be computed from that position alone",
    Scheme.SPLIT_BY_LENGTH: "each segment must be computed from its own keys alone",
    Scheme.SHARD: "a table must be touched only at the rows that `key` names",
}
_NEEDS[Scheme.SHARD_BY_NUMBER] = _NEEDS[Scheme.SHARD]
_ROLES = {"key": "the indices", "length": "the length of each segment"}


def check(node: Node, graph: Graph) -> None:
    """Raises `SpecError` unless the body of the node's op allows its scheme."""
    parallel = node.parallel
    if parallel is None or parallel.scheme is Scheme.NONE:
        return
    needed = {"key": parallel.key} if parallel.scheme is not Scheme.SPLIT_BY_BATCH else {}
    needed |= {"length": parallel.length} if parallel.scheme is Scheme.SPLIT_BY_LENGTH else {}
    for role in (role for role, port in needed.items() if port is None):
        fix = f"add `{role}: ...` under `parallel`, with the value that holds {_ROLES[role]}"
        message = f"`{parallel.scheme}` needs a `{role}` in node `{node.name}`"
        raise SpecError([Diagnostic(parallel.location, message, fix)])
    try:
        divide(node.call, parallel)
    except IllegalScheme as refusal:
        where = f" (at {refusal.location})" if refusal.location else ""
        message = f"node `{node.name}` cannot use `{parallel.scheme}` on `{node.op}`: {refusal.reason}{where}"
        fix = f"choose another scheme, or remove `parallel`; for this one, {_NEEDS[parallel.scheme]}"
        raise SpecError([Diagnostic(parallel.location, message, fix)]) from None


def divide(call: Call, parallel: Parallel) -> Division:
    program = call.program
    if call.has_effects:
        raise IllegalScheme("it has `effects`, which every piece would repeat")
    if not program.statements:
        raise IllegalScheme("it has no `compute`, and a passthrough body does not show what it touches")
    for size in counted_sizes(program):
        raise IllegalScheme(f"the size `{size.name}` is known only once all of it has run")
    if parallel.scheme is Scheme.SPLIT_BY_BATCH:
        return split_by_batch(program, has_batch_axes=bool(call.batch))

    key = _named_port(call, parallel.key, "key")
    if parallel.scheme is Scheme.SPLIT_BY_LENGTH:
        return split_by_length(program, key, _named_port(call, parallel.length, "length"))
    tables = Tables.of(program, key)
    if any(name in tables.names for statement in tables.statements for name in tensors_written(statement)):
        return shard_for_writing(tables)
    return shard_for_reading(tables)


def _named_port(call: Call, port: str | None, role: str) -> str:
    if port is None or port not in call.inputs:
        raise IllegalScheme(f"`{role}` must name one of the node's inputs")
    dtype = call.program.tensors[port].dtype
    if role == "length" and not dtype.is_integer:
        raise IllegalScheme(f"`{role}` names `{port}`, which holds {dtype} and not integers")
    return port
