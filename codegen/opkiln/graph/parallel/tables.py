"""The tables that a key indexes, and the expressions with which a shard finds its own rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from opkiln.graph.parallel.accesses import Access, Statement, accesses, described, plain_statements
from opkiln.graph.parallel.derived import resized, tested_tensors, unused_name
from opkiln.graph.parallel.model import IllegalScheme, ShardSizes
from opkiln.ir.checks import checked
from opkiln.ir.construct import all_of, call, less
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Program, Tensor
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Loop
from opkiln.ir.traverse import loads, statement_expressions


@dataclass(frozen=True)
class Tables:
    """`names` has every value of every table. Each is touched only at rows that `key` names."""

    program: Program
    statements: Sequence[Statement]
    key: str
    names: tuple[str, ...]
    sizes: ShardSizes

    @staticmethod
    def of(program: Program, key: str) -> "Tables":
        statements = plain_statements(program)
        touched = [access for statement in statements for access in accesses(statement)]
        indexed = [a.tensor for a in touched if a.indices and _key_load(a.indices[0], key)]
        if not indexed:
            raise IllegalScheme(f"no tensor has `{key}[…]` itself as its first subscript")
        sizes = ShardSizes(*(Var(unused_name(stem, program)) for stem in ("ShardRows", "Part", "Parts")))
        tables = Tables(program, statements, key, _with_versions(indexed, statements), sizes)
        tables._check(touched)
        return tables

    @property
    def rows(self) -> Expr:
        return self.program.tensors[self.names[0]].shape[0]

    @property
    def ports(self) -> tuple[str, ...]:
        signature = self.program.signature
        return tuple(port.name for port in (*signature.inputs, *signature.outputs) if port.name in self.names)

    def _check(self, touched: Iterable[Access]) -> None:
        for access in touched:
            if access.tensor in self.names and not _key_load(access.indices[0], self.key):
                raise IllegalScheme(
                    f"{described(access)} at a row that `{self.key}` does not name", access.location
                )
        for name in self.names:
            if name == self.key:
                raise IllegalScheme(f"`{name}` is its own table")
            if self.program.tensors[name].shape[0] != self.rows:
                first, other = spelling(self.names[0]), spelling(name)
                raise IllegalScheme(
                    f"`{self.key}` indexes both `{first}` and `{other}`, whose lengths may differ"
                )
            if name in tested_tensors(self.program):
                raise IllegalScheme(f"`requires` reads the table `{name}`")

    def keys_in(self, touched: Iterable[Access]) -> list[Expr]:
        """The different subscripts that pick a table's row."""
        return list(dict.fromkeys(access.indices[0] for access in touched if access.tensor in self.names))

    def position(self, row: Expr) -> tuple[Expr, ...]:
        """The subscripts of the key that `row` is."""
        load = _key_load(row, self.key)
        assert load
        return load.indices

    def with_rows(self, rows: Var) -> dict[str, Tensor]:
        tensors = self.program.tensors
        return {**tensors, **{name: resized(tensors[name], 0, rows) for name in self.names}}

    def is_own(self, row: Expr, if_invalid: Expr, is_always_read: bool) -> Expr:
        """Whether this shard has `row`. `if_invalid` decides for a key that names no row, or is not there."""
        is_mine = call("eq", call("mod", row, self.sizes.parts), self.sizes.part)
        is_own = Select(_inside([row], [self.rows]), is_mine, if_invalid)
        if is_always_read:
            return is_own
        return Select(_inside(self.position(row), self.program.tensors[self.key].shape), is_own, if_invalid)

    @property
    def is_first(self) -> Expr:
        return call("eq", self.sizes.part, ZERO)

    def tested(self, row: Expr, table: str) -> Expr:
        """`row`, with the test and the message that it would have as a subscript of the whole table."""
        updates = {port.name: port.updates for port in self.program.signature.outputs}
        shown = updates.get(spelling(table)) or spelling(table)
        reads = (
            load for each in self.program.computed for e in statement_expressions(each) for load in loads(e)
        )
        location = next((load.location for load in reads if load.tensor == table), None)
        message = f"index {{}} is out of range for axis 0 of {shown}, whose size is {{}}"
        return checked(row, self.rows, message, location)

    def in_shard(self, statement: Statement) -> Statement:
        def local_row(row: Expr, table: str) -> Expr:
            return call("floordiv", self.tested(row, table), self.sizes.parts)

        return RowMapping(self.names, local_row).statement(statement)

    def per_key(self, owned: Iterable[tuple[Access, Expr | None]], inputs: Iterable[str]) -> tuple[str, ...]:
        """The inputs that a shard reads only at its own keys' positions.

        `owned` has the shard's accesses, each with the row that is known to be its own there.
        """
        key_shape = self.program.tensors[self.key].shape
        candidates = {
            name
            for name in inputs
            if name not in self.names and self.program.tensors[name].shape[: len(key_shape)] == key_shape
        }
        candidates -= tested_tensors(self.program)
        for access, row in owned:
            if row is None or access.indices[: len(key_shape)] != self.position(row):
                candidates.discard(access.tensor)
        return tuple(sorted(candidates))


@dataclass(frozen=True)
class RowMapping(Renaming):
    """Rewrites the first subscript of each access to a table."""

    tables: tuple[str, ...]
    new_row: Callable[[Expr, str], Expr]

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        indices = super().subscripts(tensor, indices)
        return (self.new_row(indices[0], tensor), *indices[1:]) if tensor in self.tables else indices


def _key_load(index: Expr, key: str) -> Load | None:
    load = index.value if isinstance(index, Cast) else index
    return load if isinstance(load, Load) and load.tensor == key else None


def _with_versions(names: Iterable[str], statements: Sequence[Statement]) -> tuple[str, ...]:
    """Adds what loops start them from, and what loops make of them."""
    links = list(_links(statements))
    found = dict.fromkeys(names)
    while joined := [pair for pair in links if (pair[0] in found) != (pair[1] in found)]:
        found.update(dict.fromkeys(name for pair in joined for name in pair))
    return tuple(found)


def _links(statements: Sequence[Statement]) -> Iterator[tuple[str, str]]:
    for statement in statements:
        if isinstance(statement, Loop):
            yield from ((each.initial, each.tensor) for each in statement.carried if each.initial)


def _inside(indices: Iterable[Expr], sizes: Iterable[Expr]) -> Expr:
    pairs = zip(indices, sizes, strict=True)
    return all_of(test for index, size in pairs for test in (less(-1, index), less(index, size)))
