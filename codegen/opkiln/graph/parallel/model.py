"""How a scheme divides one program. Threads and a cluster's workers follow the same division."""

from collections.abc import Mapping
from dataclasses import dataclass

from opkiln.ir.expressions import Const, Var
from opkiln.ir.program import Program
from opkiln.spec.diagnostics import Location


class IllegalScheme(Exception):
    """What in a body rules a scheme out, and where it is written."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(reason)
        self.reason, self.location = reason, location


@dataclass(frozen=True)
class Cut:
    """The ports that each piece gets a slice of, and the size that tells it how long that is.

    `axes` counts from the end, so that `...` does not matter; None stands for the first axis of `...`.
    """

    size: Var
    axes: Mapping[str, int | None]


@dataclass(frozen=True)
class BatchSplit:
    """`piece` has the ports and attrs of the whole, and its sizes first.

    Where the body cares, `origin` is the piece's first position and `whole` the size of all of `...`.
    """

    piece: Program
    rows: Cut
    origin: Var | None = None
    whole: Var | None = None


@dataclass(frozen=True)
class LengthSplit:
    """Each piece is the same program on fewer segments, and on the keys that `length` gives them."""

    piece: Program
    length: str
    segments: Cut
    keys: Cut


@dataclass(frozen=True)
class ShardSizes:
    """Shard `part` of `parts` has `rows` rows: `part`, `part + parts`, and so on."""

    rows: Var
    part: Var
    parts: Var


@dataclass(frozen=True)
class Pooling:
    """`shard` reduces the rows that it has. `combine` takes each of its outputs with an axis of parts added.

    A shard reads the `per_key` ports only at the positions of its own keys. Keys that are out of range are
    the first shard's. `identities` has what each of its outputs is where it has no key.
    """

    key: str
    tables: tuple[str, ...]
    sizes: ShardSizes
    shard: Program
    per_key: tuple[str, ...]
    combine: Program
    identities: Mapping[str, Const]


@dataclass(frozen=True)
class RowUpdate:
    """`shard` has the ports of the whole, and writes the rows that it has. `tables` includes the outputs.

    Keys that are out of range are every shard's, so that all of them fail before any writes.
    """

    key: str
    tables: tuple[str, ...]
    sizes: ShardSizes
    shard: Program
    per_key: tuple[str, ...]


@dataclass(frozen=True)
class Lookup:
    """Rows that are not reduced are fetched from their shards, and `rest` does all the arithmetic.

    Its tables hold only the fetched rows. Its input `slot` has each key's place among those, or the key
    itself if that is out of range.
    """

    key: str
    tables: tuple[str, ...]
    slot: str
    fetched: Var
    rest: Program


Division = BatchSplit | LengthSplit | Pooling | RowUpdate | Lookup
