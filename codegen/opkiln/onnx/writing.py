"""Spec documents as text, laid out as a person would write them."""

from typing import Any

import yaml

from opkiln.onnx.documents import Specs
from opkiln.onnx.draft import Document


class _OneLine(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


class _Lines(list[str]):
    pass


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if text.endswith("\n") else None)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(_OneLine, lambda d, items: d.represent_mapping("tag:yaml.org,2002:map", items, True))
_Dumper.add_representer(list, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, True))
_Dumper.add_representer(_Lines, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, False))


def _laid_out(document: Document) -> Document:
    result = dict(document)
    if "requires" in result:
        result["requires"] = _Lines(result["requires"])
    for key in result.keys() & {"attrs", "constants"}:
        result[key] = {name: _OneLine(entry) for name, entry in result[key].items()}
    if "nodes" in result:
        result["nodes"] = {
            name: {key: _OneLine(value) if isinstance(value, dict) else value for key, value in node.items()}
            for name, node in result["nodes"].items()
        }
    return result


def spec_text(specs: Specs) -> str:
    documents = map(_laid_out, [specs.graph, *specs.ops])
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)
