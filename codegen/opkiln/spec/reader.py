"""From paths to a `SpecSet`: files, then documents, then ops and graphs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from opkiln.resources import STANDARD_LIBRARY
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.files import SpecText, spec_files
from opkiln.spec.loader import load_documents
from opkiln.spec.model import OpSpec, SpecSet
from opkiln.spec.ops import build_op
from opkiln.spec.portable import with_closures
from opkiln.spec.schemas import document_schema
from opkiln.spec.source import read_source, whole_path
from opkiln.spec.tree import Node
from opkiln.spec.validation import kind_of, validate

VERSION = 1

_START_AN_OP = "start with `op: my_op`, or run `opkiln new my_op` for a starter spec"


def read_paths(paths: Sequence[str | os.PathLike[str]]) -> SpecSet:
    diagnostics = [
        Diagnostic(
            whole_path(path), "this folder holds no .yaml or .yml file", "run `opkiln new my_op` in it"
        )
        for path in paths
        if not spec_files([path])
    ]
    ops = [op for path in spec_files(paths) for op in _read_file(path, diagnostics)]
    own = {op.name.value for op in ops if not _is_standard(op)}
    ops = [op for op in ops if not (op.name.value in own and _is_standard(op))]
    diagnostics.extend(_duplicate_ops(ops))
    return SpecSet(tuple(ops if diagnostics else with_closures(ops)), tuple(sorted(set(diagnostics))))


def _is_standard(op: OpSpec) -> bool:
    """A user's op hides such a one, so that a release can add to the library."""
    return Path(op.location.file).resolve().is_relative_to(STANDARD_LIBRARY)


def _read_file(path: Path | SpecText, diagnostics: list[Diagnostic]) -> Iterator[OpSpec]:
    try:
        source = read_source(path)
    except SpecError as error:
        diagnostics.extend(error.diagnostics)
        return
    reported = len(diagnostics)
    documents = load_documents(source, diagnostics)
    if not documents and len(diagnostics) == reported:
        diagnostics.append(Diagnostic(source.at(0, 0), "this file is empty: it defines no op", _START_AN_OP))
    for document in documents:
        if document.rejected:
            continue
        if refusal := _not_an_op(document):
            diagnostics.append(refusal)
        else:
            diagnostics.extend(validate(document))
            yield _build(document, diagnostics)


def _build(document: Node, diagnostics: list[Diagnostic]) -> OpSpec:
    if kind_of(document) == "op":
        return build_op(document, diagnostics)
    from opkiln.spec.graphs import build_graph

    return build_graph(document, diagnostics)


def _not_an_op(document: Node) -> Diagnostic | None:
    """Such a document gets one message, because validating it against the schema would give only noise."""
    if not isinstance(document.value, dict):
        fix = "put a line of `---` between two ops, and no `-` before them" if document.children else None
        message = f"a spec must be a mapping with an `op` key, not {document.describe()}"
        return Diagnostic(document.location, message, fix or _START_AN_OP)
    if not document.has("op") and not document.has("graph") and not _has_op_keys(document):
        fix = "move the file out of the spec folder, or start it with `op: my_op`"
        return Diagnostic(document.location, "this document is not a spec: it has no `op` key", fix)
    version = document.get("version")
    if version and isinstance(version.value, int | float) and version.value > VERSION:
        message = f"this spec is version {version.spelling}, but this opkiln reads only version {VERSION}"
        return Diagnostic(version.location, message, "upgrade opkiln")
    if document.has("nodes") and not document.has("op") and not document.has("graph"):
        message = "this document has `nodes`, but no `graph` key"
        return Diagnostic(document.value["nodes"].key_location, message, "start it with `graph: my_graph`")
    return None


def _has_op_keys(document: Node) -> bool:
    telling = {"nodes", *document_schema("op")["properties"]} - {"version", "doc"}
    return any(key.lower() in telling for key in document.value)


def _duplicate_ops(ops: Sequence[OpSpec]) -> Iterator[Diagnostic]:
    first: dict[str, OpSpec] = {}
    for op in ops:
        earlier = first.setdefault(op.name.value, op)
        if earlier is not op and op.name.value.isidentifier():
            message = f"the op `{op.name}` is already defined at {earlier.location}"
            yield Diagnostic(op.location, message, "rename one of the two, or remove it")
