"""The spec that travels with an op in an exported ONNX model."""

import json

from opkiln.graph.model import GraphOp
from opkiln.ir.program import Op
from opkiln.spec.model import Document
from opkiln.spec.portable import closure, name_of, why_untrusted, without_native_code


def portable_documents(op: Op) -> tuple[Document, ...]:
    """The op's own, then all that it needs. Empty if an import would have to trust any of them."""
    used = op.ops.values() if isinstance(op, GraphOp) else ()
    known = {name_of(document): document for each in (*used, op) for document in each.documents}
    documents = tuple(map(without_native_code, closure(op.signature.name, known)))
    return () if op.signature.gradient_of or any(map(why_untrusted, documents)) else documents


def portable_spec(op: Op) -> str | None:
    return json.dumps(documents, separators=(",", ":")) if (documents := portable_documents(op)) else None
