"""Spec documents as text, laid out as a person would write them."""

from opkiln.onnx.documents import Specs
from opkiln.onnx.draft import Document
from opkiln.onnx.yaml_text import Lines, OneLine, yaml_text


def _laid_out(document: Document) -> Document:
    result = {key: value for key, value in document.items() if value is not None}
    if "requires" in result:
        result["requires"] = Lines(result["requires"])
    for key in result.keys() & {"attrs", "constants", "dims"}:
        result[key] = {name: OneLine(e) if isinstance(e, dict) else e for name, e in result[key].items()}
    if "nodes" in result:
        result["nodes"] = {
            name: {key: OneLine(value) if isinstance(value, dict) else value for key, value in node.items()}
            for name, node in result["nodes"].items()
        }
    return result


def spec_text(specs: Specs) -> str:
    return yaml_text(map(_laid_out, [specs.graph, *specs.ops]))
