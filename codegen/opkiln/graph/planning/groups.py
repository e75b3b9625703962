"""Cuts a region into kernels. Statements share one where the loop fuser can make a single pass of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opkiln.backends.cpu.schedule.producer_tiles import band_depth, completes, follows
from opkiln.graph.planning.region import Region, Statement, Test
from opkiln.ir.checks import Guard
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads, statement_expressions, tensors_read, tensors_written, walk
from opkiln.passes.contractions import find_product

_MAX_OPERATIONS = 400  # a longer pass gains nothing more from the memory it saves, and is slow to compile
_MAX_TENSORS = 48
_BAND_REACH = 32  # statements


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
    for unit in (*_with_bands(region), None):
        for test in [test for test in waiting if test.reads & made <= makers.keys()]:
            waiting.remove(test)
            groups.append(Group(tests=[test], nodes={test.node: None}, reads=test.reads, is_open=False))
            floor = len(groups)
        if unit is None:
            break
        first = unit[0]
        latest = max((makers[name] for name in tensors_read(first) if name in makers), default=-1)
        is_product = isinstance(first, Define) and find_product(first, region.context) is not None
        candidates = () if is_product else (n for n in (latest, len(groups) - 1) if n >= floor)
        chosen = next((n for n in candidates if _can_join(first, groups[n], region)), len(groups))
        if chosen == len(groups):
            groups.append(Group(is_open=not is_product))
        for statement in unit:
            groups[chosen].add(statement, region)
            makers |= dict.fromkeys(tensors_written(statement), chosen)

    needed = set(region.results)
    for group in reversed(groups):
        group.outputs = group.writes & needed
        needed |= group.reads
    return [*_guard_groups(region), *groups]


def _with_bands(region: Region) -> Iterator[Sequence[Statement]]:
    """Each statement by itself, but for those of a band, which all wait for its last one."""
    statements = region.statements
    bands: dict[int, list[Define]] = {}  # by the position of the last statement
    taken: set[str] = set()
    for position, statement in enumerate(statements):
        if position in bands:
            yield bands[position]
        elif not isinstance(statement, Define):
            yield [statement]
        elif statement.target not in taken:
            band, last = _band_from(
                statement, statements[position + 1 : position + _BAND_REACH], taken, region
            )
            if last:
                bands[position + last] = band
                taken.update(define.target for define in band)
            else:
                yield [statement]


def _band_from(
    head: Define, later: Sequence[Statement], taken: set[str], region: Region
) -> tuple[list[Define], int]:
    """The band, and how far after `head` it ends: 0 if there is none."""
    context, band = region.context, [head]
    depth = band_depth(head, context)
    for distance, statement in enumerate(later if depth else (), start=1):
        if tensors_read(statement).isdisjoint(define.target for define in band):
            continue
        if not isinstance(statement, Define) or statement.target in taken:
            break
        if not follows(statement, band, depth, context):
            break
        if find_product(statement, context):
            return [*band, statement], distance if completes(statement, band, depth, context) else 0
        band.append(statement)
    return [], 0


def _guard_groups(region: Region) -> Iterator[Group]:
    for node in dict.fromkeys(region.guards.values()):
        yield Group(guards=[guard for guard, its in region.guards.items() if its == node], nodes={node: None})


def _can_join(statement: Statement, group: Group, region: Region) -> bool:
    reads = tensors_read(statement)
    if not group.is_open or len(group.reads | group.writes | reads) >= _MAX_TENSORS:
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
