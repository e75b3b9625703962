"""Plain data as YAML, in the styles that specs use."""

from collections.abc import Iterable
from typing import Any

import yaml


class OneLine(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


class Lines(list[str]):
    pass


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(OneLine, lambda d, items: d.represent_mapping("tag:yaml.org,2002:map", items, True))
_Dumper.add_representer(list, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, True))
_Dumper.add_representer(Lines, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, False))


def yaml_text(documents: Iterable[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)
