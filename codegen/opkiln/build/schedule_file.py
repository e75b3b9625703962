"""The file beside a spec in which `opkiln tune` keeps its winners: YAML, with a document for each."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from opkiln.build.cache import write_atomically
from opkiln.ir.schedule import Setting
from opkiln.spec.diagnostics import Diagnostic, Location, SpecError
from opkiln.spec.loader import load_documents
from opkiln.spec.source import read_source, refusal
from opkiln.spec.suggest import spelling_fix
from opkiln.spec.tree import Node, shorten

_HEADER = "# Written by `opkiln tune`, to be committed. Delete an entry to go back to the default schedule.\n"
_REQUIRED = ("op", "target", "digest", "sizes")
_KEYS = (*_REQUIRED, "variant", "hints", "plans", "kernels")
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})( |\r?$)", re.MULTILINE)
_START_OVER = "or delete the entry and run `opkiln tune` again"


class Site(NamedTuple):
    """Where a choice is made. `kernel` is the `Launch.key` within a graph, and empty for an op."""

    kernel: str
    plan: str
    key: str


Choices = Mapping[Site, Setting]


@dataclass(frozen=True)
class Entry:
    """The `choices` that differ from the defaults, for the program of `op` whose label is `variant`.

    `target` is such as `cpu avx2` or `cuda`, and `digest` is of the program's meaning. It was measured at
    `sizes`, which also take the place of the op's hints if it `has_hints`.
    """

    op: str
    variant: str
    target: str
    digest: str
    sizes: Mapping[str, int]
    has_hints: bool = True
    choices: Choices = field(default_factory=dict)
    location: Location = field(default=Location("", 0, 0), compare=False)

    @property
    def subject(self) -> tuple[str, ...]:
        """A file has one entry for each."""
        return (self.op, *sorted(self.variant.split(", ")), self.target)

    def __str__(self) -> str:
        return f"`{self.op}`" + (f" ({self.variant})" if self.variant else "")


def read_entries(path: str) -> list[Entry]:
    """There are none without a file. Raises `SpecError` for a damaged one."""
    if not os.path.exists(path):
        return []
    source = read_source(Path(path))
    if conflict := _CONFLICT.search(source.text):
        fix = "keep one side of each conflict and remove the markers, or delete the file and tune again"
        raise refusal(source.at_offset(conflict.start()), "this schedule file has a merge conflict", fix)
    mistakes: list[Diagnostic] = []
    documents = load_documents(source, mistakes)
    if mistakes:
        raise SpecError(mistakes)
    entries: dict[tuple[str, ...], Entry] = {}
    for entry in map(_entry, documents):
        if (first := entries.setdefault(entry.subject, entry)) is not entry:
            message = f"{entry} already has a schedule for {entry.target}, on line {first.location.line}"
            raise refusal(entry.location, message, "delete one of the two entries")
    return list(entries.values())


def save_entry(path: str, entry: Entry) -> None:
    """In place of any for the same subject. The others stay."""
    entries = {each.subject: each for each in (*read_entries(path), entry)}
    write_atomically(Path(path), _text(entries[subject] for subject in sorted(entries)).encode())


def _text(entries: Iterable[Entry]) -> str:
    def dump(fields: Mapping[str, Any], flow: bool | None = False) -> str:
        kept = {key: value for key, value in fields.items() if value is not None}
        return yaml.safe_dump(kept, sort_keys=False, default_flow_style=flow, width=1000) if kept else ""

    def document(entry: Entry) -> str:
        kernels: dict[str, dict[str, dict[str, Setting]]] = {}
        for site, value in sorted(entry.choices.items()):
            kernels.setdefault(site.kernel, {}).setdefault(site.plan, {})[site.key] = value
        plans, hints = kernels.pop("", None), None if entry.has_hints else False
        return (
            dump({"op": entry.op, "variant": entry.variant or None})
            + dump({"target": entry.target, "digest": entry.digest})
            + dump({"sizes": dict(sorted(entry.sizes.items()))}, flow=None)
            + dump({"hints": hints, "plans": plans, "kernels": kernels or None})
        )

    return _HEADER + "---\n".join(map(document, entries))


def _entry(document: Node) -> Entry:
    fields = _mapping(document, "an entry")
    for key, node in fields.items():
        if key not in _KEYS:
            raise refusal(
                node.key_location, f"an entry has no key `{shorten(key)}`", spelling_fix(key, _KEYS)
            )
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise refusal(document.location, f"this entry lacks `{missing[0]}`", f"restore it, {_START_OVER}")

    def text(key: str) -> str:
        return str(_scalar(fields[key], key, "text", str)) if key in fields else ""

    kernels = {"": fields["plans"]} if "plans" in fields else {}
    kernels |= _mapping(fields["kernels"], "`kernels`") if "kernels" in fields else {}
    choices = {
        Site(kernel, plan, key): _scalar(value, key, "a whole number, a word, true or false", int, str, bool)
        for kernel, plans in kernels.items()
        for plan, schedule in _mapping(plans, f"`{shorten(kernel or 'plans')}`").items()
        for key, value in _mapping(schedule, f"`{shorten(plan)}`").items()
    }
    sizes = _mapping(fields["sizes"], "`sizes`")
    return Entry(
        text("op"),
        text("variant"),
        text("target"),
        text("digest"),
        {name: int(_scalar(size, name, "a whole number", int)) for name, size in sizes.items()},
        "hints" not in fields or bool(_scalar(fields["hints"], "hints", "true or false", bool)),
        choices,
        document.location,
    )


def _mapping(node: Node, what: str) -> dict[str, Node]:
    """It may be left empty, as when its last line is deleted."""
    if not isinstance(node.value, dict | None):
        message = f"{what} must be a mapping, not {node.describe()}"
        raise refusal(node.location, message, f"write `name: value` pairs, {_START_OVER}")
    return node.value or {}


def _scalar(node: Node, key: str, expected: str, *kinds: type) -> Setting:
    if type(node.value) not in kinds:
        message = f"`{shorten(key)}` must be {expected}, not {node.describe()}"
        raise refusal(node.location, message, f"correct it, {_START_OVER}")
    value: Setting = node.value
    return value
