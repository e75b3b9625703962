"""How a graph's pieces fit together. A package holds one of these as JSON, for each graph that is cut."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from opkiln.graph.parallel.model import Cut, ShardSizes
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Select, Var
from opkiln.ir.program import Attr, Choice, DerivedSize, SolvedSize, Tensor
from opkiln.spec.dtypes import DType

VERSION = 1  # of the records and the order of their fields


@dataclass(frozen=True)
class Routine:
    """An op of the package, as a worker calls it. Its errors start with `label` in place of its name.

    `keywords` has the size or attr that each keyword takes. `batch_input` only gives `...` its shape.
    """

    name: str
    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    updates: Mapping[str, str]
    keywords: Mapping[str, str]
    batch_input: str | None = None


@dataclass(frozen=True)
class Wiring:
    """Ports and their values. `scalars` and `batch` are in the graph's sizes and attrs."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    scalars: Mapping[str, Expr]
    batch: tuple[Expr, ...]
    device: str | None = None


@dataclass(frozen=True)
class Stage:
    """Nodes that run together, on one worker."""

    wiring: Wiring
    routine: Routine
    host: str | None
    has_effects: bool


@dataclass(frozen=True)
class Split:
    """`ranks` has each input's declared axes. With `length`, `rows` are the segments."""

    wiring: Wiring
    routine: Routine
    parts: int | None
    ranks: Mapping[str, int]
    rows: Cut
    origin: Var | None = None
    whole: Var | None = None
    length: str | None = None
    keys: Cut | None = None


@dataclass(frozen=True)
class Sharding:
    """`per_key` has the inputs that a shard needs only at its keys, each with its axes beyond the key's."""

    key: str
    tables: tuple[str, ...]
    rows: Expr
    parts: int | None
    per_key: Mapping[str, int]


@dataclass(frozen=True)
class Pool:
    """`partials` has the declared rank of each of the shards' results, and `identities` its empty value."""

    wiring: Wiring
    routine: Routine
    sharding: Sharding
    sizes: ShardSizes
    partials: Mapping[str, int]
    identities: Mapping[str, Const]
    combine: Routine


@dataclass(frozen=True)
class Update:
    wiring: Wiring
    routine: Routine
    sharding: Sharding
    sizes: ShardSizes


@dataclass(frozen=True)
class Fetch:
    wiring: Wiring
    routine: Routine
    sharding: Sharding
    slot: str
    fetched: Var


Sharded = Pool | Update | Fetch
Step = Stage | Split | Sharded


@dataclass(frozen=True)
class Variant:
    """One combination of dtypes and choices.

    `values` are those that steps exchange, and `constants` the files of those that are stored.
    """

    types: Mapping[str, str]
    choices: Mapping[str, Choice]
    values: Mapping[str, Tensor]
    constants: Mapping[str, str]
    steps: tuple[Step, ...]
    outputs: Mapping[str, str]


@dataclass(frozen=True)
class Manifest:
    """Without `variants`, the graph runs whole. A `refusal` says why it cannot be cut as it asks."""

    bindings: tuple[SolvedSize | DerivedSize | Attr, ...] = ()
    variants: tuple[Variant, ...] = ()
    host: str | None = None
    has_effects: bool = False
    refusal: str | None = None


_RECORDS: tuple[type, ...] = (
    *(Manifest, Variant, Wiring, Routine, Stage, Split, Sharding, Pool, Update, Fetch, Cut, ShardSizes),
    *(Tensor, SolvedSize, DerivedSize, Attr, Const, Var, Apply, Cast, Select, Let),
)
_KINDS = {record.__name__: record for record in _RECORDS}
_KIND = "@"  # no name in a spec is spelt so


def manifest_path(graph: str) -> str:
    return f"cluster/{graph}.json"


def to_json(manifest: Manifest) -> bytes:
    return json.dumps({"version": VERSION, "graph": _plain(manifest)}).encode() + b"\n"


def from_json(text: bytes) -> Manifest | None:
    """None if another version of opkiln wrote it."""
    document = json.loads(text)
    manifest: Manifest | None = _rebuilt(document["graph"]) if document["version"] == VERSION else None
    return manifest


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {
            _KIND: type(value).__name__,
            **{f.name: _plain(getattr(value, f.name)) for f in fields(value)},
        }
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _rebuilt(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_rebuilt, value))
    if not isinstance(value, dict):
        return value
    members = {key: _rebuilt(item) for key, item in value.items() if key != _KIND}
    if _KIND not in value:
        return members
    if "dtype" in members:
        members["dtype"] = DType(members["dtype"])
    return _KINDS[value[_KIND]](*members.values())
