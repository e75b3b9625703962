"""A digest of what a program or a graph computes, whatever its comments, docs, lines or schedule."""

import base64
import hashlib
from collections.abc import Mapping, Set
from dataclasses import Field, fields, is_dataclass
from functools import cache
from typing import Any

from opkiln.ir.program import Signature
from opkiln.ir.statements import Source
from opkiln.spec.diagnostics import Location

_WORDS = {"doc", "text", "shape_text", "logical_text", "default_text", "message", "place", "notes"}
_TUNING = {"hints", "schedules"}
_WEIGHTS = {"constants"}  # new values of the same shape need no new schedule
_OTHER_VARIANTS = {"name", "types", "choices"}  # of a signature


def meaning(ir: object) -> str:
    return base64.b32encode(hashlib.sha256(repr(_essence(ir)).encode()).digest())[:12].decode().lower()


def _essence(node: object) -> object:
    """Leaves out fields at their defaults, so that the IR can gain one and leave digests as they are."""
    match node:
        case Location() | Source():
            return None
        case tuple() | list():
            return [_essence(each) for each in node]
        case Mapping():
            return sorted(repr((_essence(key), _essence(value))) for key, value in node.items())
        case Set():
            return sorted(repr(_essence(each)) for each in node)
        case _ if is_dataclass(node):
            kind: type = type(node)
            values = ((field, getattr(node, field.name)) for field in _telling_fields(kind))
            return [kind.__name__, *((f.name, _essence(v)) for f, v in values if not _is_default(v, f))]
    return node if node is None or isinstance(node, int | float) else str(node)


@cache
def _telling_fields(kind: type) -> list[Field[Any]]:
    ignored = _WORDS | _TUNING | _WEIGHTS | (_OTHER_VARIANTS if kind is Signature else set())
    return [field for field in fields(kind) if field.compare and field.name not in ignored]


def _is_default(value: object, field: Field[Any]) -> bool:
    default = field.default_factory() if callable(field.default_factory) else field.default
    return type(value) is type(default) and value == default
