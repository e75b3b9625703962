"""The docstrings of an op's function and class."""

import textwrap
from collections.abc import Sequence

from opkiln.graph.model import GraphOp
from opkiln.ir.program import Attr, DerivedSize, Op, Port, Signature
from opkiln.package.interface import declaration, has_axis, keyword_types, results
from opkiln.spec.dtypes import DType
from opkiln.target.devices import DeviceKind

SCALAR_TYPES = {DType.BOOL: "bool", DType.INT64: "int", DType.FLOAT64: "float"}


def function_doc(op: Op, kinds: Sequence[DeviceKind]) -> str:
    signature = op.signature
    out = _entry("out", "where to write the result; a tuple if there are several outputs")
    keywords = [*_attrs(signature), out, *_options(signature, kinds)]
    return _summary(op) + _sections(op, keywords)


def class_doc(op: Op, kinds: Sequence[DeviceKind]) -> str:
    signature = op.signature
    about = f"\n\nHolds the keywords of `{signature.name}`. An instance is called with the inputs and `out`."
    return _summary(op) + about + _sections(op, [*_attrs(signature), *_options(signature, kinds)])


def title(op: Op) -> str:
    return f"The {'graph' if isinstance(op, GraphOp) else 'op'} {op.signature.name}."


def _summary(op: Op) -> str:
    return op.signature.doc.strip() or title(op)


def _sections(op: Op, keywords: list[str]) -> str:
    signature = op.signature
    dims = [size for size in signature.bindings if isinstance(size, DerivedSize)]
    # A graph's program has its nodes' requirements too, in names that mean nothing to its caller.
    requirements = (
        signature.requirements + (op.graphs if isinstance(op, GraphOp) else op.programs)[0].requirements
    )
    sections = {
        "Inputs": [_port(port) for port in signature.inputs],
        "Keywords": keywords,
        "Returns": [_port(port) for port in results(signature)],
        "Updates in place": [str(port.updates) for port in signature.outputs if port.hidden],
        "Types": [_entry(name, ", ".join(dtypes)) for name, dtypes in signature.types.items()],
        "Sizes": [_entry(size.name, size.meaning) for size in dims],
        "Requires": list(dict.fromkeys(requirement.source.text.strip() for requirement in requirements)),
    }
    filled = {heading: "\n".join(entries) for heading, entries in sections.items() if entries}
    return "".join(f"\n\n{heading}:\n{textwrap.indent(body, '    ')}" for heading, body in filled.items())


def _entry(name: str, facts: str, doc: str = "") -> str:
    line = f"{name}: {facts}"
    return f"{line}\n{textwrap.indent(doc.strip(), '    ')}" if doc.strip() else line


def _port(port: Port) -> str:
    facts = [declaration(port)]
    if port.format != "ND":
        facts.append(port.format)
    if port.default is not None:
        facts.append(f"optional, reads as {port.default}")
    if port.updates:
        facts.append(f"which is {port.updates}, updated in place")
    return _entry(port.name, ", ".join(facts), port.doc)


def _attr(attr: Attr) -> str:
    default = "required" if attr.default is None else f"default {attr.default_text}"
    return _entry(attr.var.name, f"{SCALAR_TYPES[attr.var.dtype]}, {default}", attr.doc)


def _attrs(signature: Signature) -> list[str]:
    entries = [_attr(attr) for attr in signature.attrs if not attr.is_hidden]
    for choice in signature.choices:
        facts = f"one of {', '.join(map(repr, choice.choices))}; the first is the default"
        entries.append(_entry(choice.name, facts, choice.doc))
    for name in keyword_types(signature):
        entries.append(_entry(name, f"a dtype, default {signature.types[name][0]}"))
    return entries


def _options(signature: Signature, kinds: Sequence[DeviceKind]) -> list[str]:
    axis = [_entry("axis", "where the axis after `...` stands in the arrays, default -1")]
    device = _entry("device", " or ".join(f"'{kind}'" for kind in kinds))
    return [*(axis if has_axis(signature) else []), device]
