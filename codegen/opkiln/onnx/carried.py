"""The specs of the ops that a model holds as nodes of opkiln's domain.

A node carries its spec, but a model file is untrusted. So a carried spec may only compute on its inputs, and
it takes the graph's name as a prefix, which keeps it from hiding any other op. Whatever needs trust must be
among the specs that the user names.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from opkiln.graph.reading import read_all
from opkiln.ir.program import Op
from opkiln.onnx.draft import Callee, Draft
from opkiln.onnx.errors import ModelError, Unsupported
from opkiln.onnx.names import Namespace
from opkiln.onnx.yaml_text import yaml_text
from opkiln.resources import STANDARD_LIBRARY
from opkiln.spec import read_specs
from opkiln.spec.diagnostics import SpecError
from opkiln.spec.files import SpecText
from opkiln.spec.model import Document
from opkiln.spec.portable import CALLEE_KEYS, closure, name_of, references, why_untrusted, without_native_code

_LONGEST_NAME = 90
_ADVICE = "if you have its spec and trust it, name that with --specs"


class Callees:
    def __init__(self, trusted: Sequence[Op]) -> None:
        self._trusted = {op.signature.name: op.signature for op in trusted}
        self._carried: dict[tuple[str, bytes], Callee] = {}

    def find(self, name: str, spec: bytes) -> Callee:
        if name in self._trusted:
            return Callee(self._trusted[name], is_users=True)
        if not spec:
            raise Unsupported(
                f"the model has no spec for it, as for one with native code or files: {_ADVICE}"
            )
        if (name, spec) not in self._carried:
            try:
                self._carried[name, spec] = _read(name, spec)
            except RecursionError:
                raise Unsupported("its spec is nested too deeply") from None
        return self._carried[name, spec]


def _read(name: str, spec: bytes) -> Callee:
    try:
        documents = json.loads(spec)
    except ValueError:
        documents = None
    if not isinstance(documents, list) or not all(isinstance(each, dict) for each in documents):
        raise Unsupported("its spec is damaged: it must be a JSON list of ops and graphs")
    # Before they are read as specs, which would open the files that they name.
    for document in documents:
        if reason := why_untrusted(document):
            raise Unsupported(f"the spec in the model {reason}, and a model is not trusted: {_ADVICE}")
    try:
        ops = {op.signature.name: op for op in read_all([SpecText(yaml_text(documents), "its spec")])}
    except SpecError as error:
        raise Unsupported(f"its spec has a mistake: {error.diagnostics[0].message}") from None
    if name not in ops:
        raise Unsupported("its spec is that of another op")
    known = {name_of(each): each for each in documents}
    if missing := next((op.gradient for op in ops.values() if op.gradient not in (None, *known)), None):
        raise Unsupported(f"its spec lacks the gradient `{missing}`: {_ADVICE}")
    own = (each for each in closure(name, known) if not all(map(_is_standard, closure(name_of(each), known))))
    return Callee(ops[name].signature, tuple(map(dict, own)))


def _is_standard(document: Document) -> bool:
    return json.dumps(document) in _standard_texts(name_of(document))


@cache
def _standard_texts(name: str) -> list[str]:
    specs = read_specs(STANDARD_LIBRARY.rglob(f"{name}.yaml")).ops
    return [json.dumps(without_native_code(spec.documents[0])) for spec in specs]


def name_in_import(callee: Callee, graph: str, taken: Namespace, ops: dict[str, dict[str, Any]]) -> str:
    """Puts each of its documents into `ops` once, renamed."""

    def fresh(name: str) -> str:
        return taken.fresh(f"{graph}_{name}"[:_LONGEST_NAME].rstrip("_"))

    documents = callee.documents
    known = {name_of(each): each for each in documents}
    keys = {name: json.dumps(closure(name, known)) for name in known}
    names = {name: name_of(ops[key]) if key in ops else fresh(name) for name, key in keys.items()}
    for name, document in known.items():
        renamed = ops[keys[name]] = {**document, "op" if "op" in document else "graph": names[name]}
        if gradient := document.get("gradient"):
            renamed["gradient"] = names.get(gradient, gradient)
        if nodes := document.get("nodes"):
            renamed["nodes"] = {
                k: {**n, **{key: names.get(n[key], n[key]) for key in CALLEE_KEYS if key in n}}
                for k, n in nodes.items()
            }
    return names.get(callee.signature.name, callee.signature.name)


def check_names(draft: Draft, graph: str, trusted: Sequence[Op]) -> None:
    """A build looks a name up among its own specs first, and only then in the standard library."""
    standard = set[str]()
    for node in draft.nested_nodes():
        if node.callee and node.callee.documents:
            own = set(map(name_of, node.callee.documents))
            standard |= {name for each in node.callee.documents for name in references(each)} - own
        elif node.spec is None and not node.control and not (node.callee and node.callee.is_users):
            standard.add(node.callee.signature.name if node.callee else node.op)
    users = {op.signature.name: op for op in trusted}
    if graph in standard or graph in users:
        raise ModelError(f"the graph would hide the op `{graph}`, which it uses: choose another name")
    for name in sorted(standard & users.keys()):
        if not _is_standard(without_native_code(users[name].documents[0])):
            where = users[name].signature.location.file
            raise ModelError(f"`{name}` in {where} would hide the library's, which the graph uses: rename it")
