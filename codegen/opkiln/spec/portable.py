"""Specs as plain data, which a package carries so that an exported model can hold its ops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opkiln.spec.model import Document, OpSpec

CALLEE_KEYS = ("op", "else")  # of a node


def name_of(document: Document) -> str:
    return str(document.get("op") or document.get("graph"))


def references(document: Document) -> Iterator[str]:
    """The ops, graphs and views that a valid document names."""
    if document.get("gradient"):
        yield document["gradient"]
    for node in (document.get("nodes") or {}).values():
        yield from (node[key] for key in CALLEE_KEYS if key in node)


def closure(name: str, documents: Mapping[str, Document]) -> tuple[Document, ...]:
    """The document called `name`, and then those of `documents` that it needs."""
    found: dict[str, Document] = {}
    pending = [name]
    while pending:
        if (name := pending.pop(0)) in documents and name not in found:
            found[name] = documents[name]
            pending += references(documents[name])
    return tuple(found.values())


def with_closures(specs: Sequence[OpSpec]) -> list[OpSpec]:
    """Of valid specs, each of which has only its own document so far."""
    documents = {spec.name.value: spec.documents[0] for spec in specs}
    return [replace(spec, documents=closure(spec.name.value, documents)) for spec in specs]


def without_native_code(document: Document) -> Document:
    """`compute` means the same as the passthrough bodies beside it, unless those have effects."""
    bodies = document.get("passthrough") or ()
    if not document.get("compute") or any(body.get("effects") for body in bodies):
        return document
    return {key: value for key, value in document.items() if key != "passthrough"}


def why_untrusted(document: Document) -> str | None:
    """What a document would do beyond computing on its inputs. It need not be valid."""
    if "passthrough" in document:
        return "has a passthrough body, which is native code"
    constants: Any = document.get("constants")
    if isinstance(constants, dict) and any(isinstance(c, dict) and "file" in c for c in constants.values()):
        return "reads constants from a file"
    return None
