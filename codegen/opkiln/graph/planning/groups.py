"""Cuts a region into kernels. Statements share one where the loop fuser can make a single pass of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opkiln.backends.cpu.choose.tiling import worth_tiling
from opkiln.graph.planning.region import Region, Statement, Test
from opkiln.ir.checks import Guard
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads, statement_expressions, tensors_read, tensors_written, walk
from opkiln.passes.contractions import find_product
from opkiln.passes.tile_groups import find_groups

_MAX_OPERATIONS = 400  # a longer pass gains nothing more from the memory it saves, and is slow to compile
MAX_TENSORS = 48


@dataclass
class Group:
    """Its tests come before its statements. Of what they make, `outputs` are read elsewhere."""

    statements: list[Statement] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    nodes: dict[str, None] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    is_open: bool = True
    operations: int = 0

    def add(self, statement: Statement, region: Region) -> None:
        self.statements.append(statement)
        self.operations += sum(1 for expr in statement_expressions(statement) for _ in walk(expr))
        self.reads |= tensors_read(statement)
        for name in tensors_written(statement):
            self.writes.add(name)
            self.nodes |= dict.fromkeys(region.nodes[name])


def form_groups(region: Region) -> list[Group]:
    """In the order to run them. A statement may join the group of its latest operand."""
    groups: list[Group] = []
    makers: dict[str, int] = {}
    floor = 0  # nothing moves ahead of a test
    made = {name for statement in region.statements for name in tensors_written(statement)}
    waiting = list(region.tests)
    for unit in (*_with_tile_groups(region), None):
        for test in [test for test in waiting if test.reads & made <= makers.keys()]:
            waiting.remove(test)
            if groups and groups[-1].tests and list(groups[-1].nodes) == [test.node] and not test.reads:
                groups[-1].tests.append(test)
                continue
            groups.append(Group(tests=[test], nodes={test.node: None}, reads=test.reads, is_open=False))
            floor = len(groups)
        if unit is None:
            break
        first = unit[0]
        latest = max((makers[name] for name in tensors_read(first) if name in makers), default=-1)
        is_tiled = bool(unit[1:] or (isinstance(first, Define) and find_product(first, region.context)))
        candidates = () if is_tiled else (n for n in (latest, len(groups) - 1) if n >= floor)
        chosen = next((n for n in candidates if _can_join(first, groups[n], region)), len(groups))
        if chosen == len(groups):
            groups.append(Group(is_open=not is_tiled))
        for statement in unit:
            groups[chosen].add(statement, region)
            makers |= dict.fromkeys(tensors_written(statement), chosen)

    needed = set(region.results)
    for group in reversed(groups):
        group.outputs = group.writes & needed
        needed |= group.reads
    return [*_guard_groups(region), *groups]


def _with_tile_groups(region: Region) -> Iterator[Sequence[Statement]]:
    """Each statement by itself, but for those that are tiled together, which all wait for their last one."""
    groups = find_groups(region.statements, region.kept, worth_tiling, region.context)
    members = {member.name for group in groups.values() for member in group}
    for statement in region.statements:
        if not isinstance(statement, Define) or statement.target not in members:
            yield [statement]
        elif group := groups.get(statement.target):
            yield [member.define for member in group]


def _guard_groups(region: Region) -> Iterator[Group]:
    for node in dict.fromkeys(region.guards.values()):
        yield Group(guards=[guard for guard, its in region.guards.items() if its == node], nodes={node: None})


def _can_join(statement: Statement, group: Group, region: Region) -> bool:
    reads = tensors_read(statement)
    if not group.is_open or len(group.reads | group.writes | reads) >= MAX_TENSORS:
        return False
    last, own = (region.nodes[tensors_written(each)[0]] for each in (group.statements[-1], statement))
    if last[-1] == own[0] and not _is_transform(statement) and not _is_transform(group.statements[-1]):
        return True  # the scheduler treats an op's statements as it does in the op's own kernel
    if group.operations >= _MAX_OPERATIONS or not isinstance(statement, Define):
        return False
    if not all(isinstance(each, Define) for each in group.statements):
        return False
    if reads.isdisjoint(group.writes):
        leading = region.tensors[statement.target].shape[:1]
        is_alike = all(region.tensors[name].shape[:1] == leading for name in group.writes)
        return is_alike and not reads.isdisjoint(group.reads - region.constants.keys())
    return all(_keeps_step(statement, name, region) for name in reads & group.writes)


def _is_transform(statement: Statement) -> bool:
    """Such a pass is large, and serves many layers if it has a kernel to itself."""
    return isinstance(statement, Loop) and any(each.overwrites for each in statement.carried)


def _keeps_step(reader: Define, name: str, region: Region) -> bool:
    """Whether the reader needs no more of the tensor at once than the row at its own position."""
    own, shape = region.tensors[reader.target].shape, region.tensors[name].shape
    depth = max(len(shape) - 1, min(len(shape), 1))
    reads = (load for load in loads(reader.value) if load.tensor == name)
    return own[:depth] == shape[:depth] and all(at.indices[:depth] == reader.indices[:depth] for at in reads)
