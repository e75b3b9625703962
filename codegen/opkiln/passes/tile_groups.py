"""Producer placement: finds the workspaces that can be computed in tiles of their consumer's rows.

    t[i, j] = x[i, j - 1] + x[i, j + 1]
    y[i, j] = t[i - 1, j] + t[i + 1, j]
becomes
    for each tile of i:
        t[i, j] = ... for the rows of the tile, and one more at each end
        y[i, j] = ... for the rows of the tile

A group grows backward from its last statement, and runs in that one's place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.ir.checks import Guard, can_fail
from opkiln.ir.construct import whole_axis
from opkiln.ir.expressions import BATCH_INDEX, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import reductions, tensors_read
from opkiln.passes.context import Context
from opkiln.passes.contractions import Product, find_product
from opkiln.passes.inline import Statement
from opkiln.passes.regions import SAME_ROWS, Rows, reads_in, rows_read

_MAX_MEMBERS = 24
_MAX_LAYERS = 2  # products with weights, which each tile reads whole
_MAX_DISTANCE = 64  # statements, from the last member back to the first


@dataclass(frozen=True)
class Member:
    """By their positions: the axes on which a tile has one place, and the one on which it has `rows`.

    A member that `is_private` is read only in its group, and so never exists in full.
    """

    define: Define
    shared: tuple[int, ...]
    row: int
    product: Product | None
    rows: Rows = SAME_ROWS
    is_private: bool = False

    @property
    def name(self) -> str:
        return self.define.target

    @property
    def shared_indices(self) -> list[Var]:
        return [self.define.indices[axis] for axis in self.shared]

    @property
    def row_index(self) -> Var:
        return self.define.indices[self.row]

    @property
    def leading_indices(self) -> list[Var]:
        """Of each side of its product, the first that is not shared. A tile can take a part of those."""
        sides = (self.product.rows, self.product.columns) if self.product else ()
        free = set(self.define.indices).difference(self.shared_indices)
        own = ([axis.var for axis in side.axes if axis.var in free] for side in sides)
        return [indices[0] for indices in own if indices]


Group = tuple[Member, ...]


@dataclass(frozen=True)
class Phase:
    """Definitions that were made to be a group. Their rows are on axis `row`, after the shared ones.

    The `copies` among them are pairwise.
    """

    names: tuple[str, ...]
    row: int
    copies: frozenset[str]


# From the most statements that could join a group to those that should, which are its last ones.
Policy = Callable[[Group, Context], Group]


def find_groups(
    statements: Sequence[Statement],
    kept: Set[str],
    policy: Policy,
    context: Context,
    phases: Sequence[Phase] = (),
) -> dict[str, Group]:
    """By the target of each one's last statement. The `kept` tensors must exist in full."""
    readers: defaultdict[str, set[int]] = defaultdict(set)
    for position, statement in enumerate(statements):
        for name in () if isinstance(statement, Guard) else tensors_read(statement):
            readers[name].add(position)
    free = {
        s.target: (n, find_product(s, context)) for n, s in enumerate(statements) if isinstance(s, Define)
    }
    groups: dict[str, Group] = {}
    for phase in phases:
        if group := _group_of(phase, statements, readers, kept, free):
            groups[group[-1].name] = group
            for member in group:
                del free[member.name]
    for position, root in reversed(list(enumerate(statements))):
        if not isinstance(root, Define) or root.target not in free or not tensors_read(root) & free.keys():
            continue
        grower = _Grower(statements, position, readers, kept, free, context)
        options = (policy(grower.grow(last), context) for last in _tilings(root, free[root.target][1]))
        group = max(options, key=lambda group: sum(member.is_private for member in group), default=())
        if group and context.wants("tile-producers", root.target):
            groups[root.target] = group
            for member in group:
                del free[member.name]
    return groups


def _group_of(
    phase: Phase,
    statements: Sequence[Statement],
    readers: Mapping[str, set[int]],
    kept: Set[str],
    free: Mapping[str, tuple[int, Product | None]],
) -> Group:
    """None, if later passes have put a reader among its members."""
    positions, members = {free[name][0] for name in phase.names}, []
    for position in sorted(positions):
        define = statements[position]
        assert isinstance(define, Define)
        outside = readers[define.target] - positions
        is_private = not outside and define.target not in kept
        member = Member(
            define, tuple(range(phase.row)), phase.row, free[define.target][1], is_private=is_private
        )
        if any(reader < max(positions) for reader in outside) or not _suits_product(member):
            return ()
        members.append(member)
    return tuple(members) if members[0].product else ()


def _tilings(root: Define, product: Product | None) -> Iterator[Member]:
    """Any axis but the last can hold the rows. Those before it are shared, or all others, or only `...`."""
    rank, batch = len(root.indices), (0,) * (root.indices[:1] == (BATCH_INDEX,))
    for row in range(rank):
        others = tuple(axis for axis in range(rank) if axis != row)
        for shared in dict.fromkeys([others[:row], others[:-1], others, batch if row else ()]):
            if row == 0 or shared[: len(batch)] == batch:
                yield Member(root, shared, row, product)


@dataclass(frozen=True)
class _Grower:
    statements: Sequence[Statement]
    position: int
    readers: Mapping[str, set[int]]
    kept: Set[str]
    free: Mapping[str, tuple[int, Product | None]]  # the definitions in no group yet, with their positions
    context: Context

    def grow(self, root: Member) -> Group:
        members = {self.position: root} if _suits_product(root) else {}
        candidates = self._neighbours(root.define) if members else set()
        while candidates := {n for n in candidates if self.position - _MAX_DISTANCE < n < min(members)}:
            candidates.remove(position := max(candidates))
            define, layers = (
                self.statements[position],
                sum(1 for m in members.values() if m.product and not m.product.shared),
            )
            # Nothing moves past a test, which must be decided before what follows it.
            has_test = any(isinstance(s, Guard) for s in self.statements[position : min(members)])
            if has_test or len(members) == _MAX_MEMBERS or layers == _MAX_LAYERS:
                break
            if not isinstance(define, Define) or define.target not in self.free:
                continue
            outside = self.readers[define.target] - members.keys()
            if all(reader > self.position for reader in outside):
                is_private = not outside and define.target not in self.kept
                if member := self._member(define, tuple(members.values()), is_private):
                    members[position] = member
                    candidates |= self._neighbours(define)
        return tuple(reversed(members.values()))

    def _neighbours(self, define: Define) -> set[int]:
        """The statements that make or read a workspace which it reads."""
        names = tensors_read(define) & self.free.keys()
        return {position for name in names for position in (self.free[name][0], *self.readers[name])}

    def _member(self, define: Define, later: Group, is_private: bool) -> Member | None:
        readers = [member for member in later if define.target in tensors_read(member.define)]
        found = self._producer(define, readers) if readers else self._sibling(define, later)
        if not found or not _suits_product(found) or can_fail(define):
            return None
        shape, whole = self.context.tensors[define.target].shape, self.context.tensors[later[0].name].shape
        if [shape[axis] for axis in found.shared] != [whole[axis] for axis in later[0].shared]:
            return None
        if (define.indices[0] == BATCH_INDEX) and 0 not in (*found.shared, found.row):
            return None
        # Tiles of a tensor that is stored in full must cover it, and not overlap.
        is_aligned = found.rows == SAME_ROWS and shape[found.row] == whole[later[0].row]
        return replace(found, is_private=is_private) if is_private or is_aligned else None

    def _producer(self, define: Define, readers: Sequence[Member]) -> Member | None:
        reads = [
            (reader, load, around)
            for reader in readers
            for load, around in reads_in(reader.define.value)
            if load.tensor == define.target
        ]
        axes = range(len(define.indices))
        shared = tuple(
            next((a for a in axes if all(at.indices[a] == m.shared_indices[n] for m, at, _ in reads)), -1)
            for n in range(len(readers[0].shared))
        )
        for row in (axis for axis in axes if axis not in shared and -1 not in shared):
            found = []
            for reader, load, around in reads:
                span = whole_axis(reader.row_index, self.context.tensors[reader.name].shape[reader.row])
                size = self.context.tensors[define.target].shape[row]
                read = rows_read(load.indices[row], size, span, around, self.context)
                found.append(read and reader.rows.then(read))
            rows = found[0]
            for other in found:
                rows = rows and other and rows.joined(other)
            if rows:
                return Member(define, shared, row, self.free[define.target][1], rows)
        return None

    def _sibling(self, define: Define, later: Group) -> Member | None:
        """Another result, which reads a workspace that a member does and has the last one's outer axes."""
        root = later[0]
        has_axes = len(define.indices) > max((root.row, *root.shared))
        return Member(define, root.shared, root.row, self.free[define.target][1]) if has_axes else None


def _suits_product(member: Member) -> bool:
    """A product's tiles run over one side's first axis. A recurrence has no tiles."""
    if not (product := member.product):
        return member.name not in tensors_read(member.define)
    is_plain = not product.groups and len(list(reductions(member.define.value))) == 1
    has_shared = all(axis.var in member.shared_indices for axis in product.shared)
    return is_plain and has_shared and len(sides := member.leading_indices) == 2 and member.row_index in sides
