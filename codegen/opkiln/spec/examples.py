"""Builds the entries of `examples`."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.dtypes import DType
from opkiln.spec.messages import literal_fix
from opkiln.spec.model import Entry, ExampleSpec, Text, Value
from opkiln.spec.tree import Node, shorten

T = TypeVar("T")

_DIGITS = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
_COMPLEX = re.compile(rf"[-+]?({_DIGITS} *[-+] *)?{_DIGITS}[jJ]")


def build_example(node: Node, diagnostics: list[Diagnostic]) -> ExampleSpec | None:
    """None if any part has a mistake: what is left of such an example would only mislead later checks."""
    mistakes = [mistake for key in ("inputs", "outputs") for mistake in _array_mistakes(node, key)]
    mistakes.extend(_range_mistakes(node))
    diagnostics.extend(mistakes)
    if mistakes or not node.is_sound:
        return None

    sizes = node.get("sizes")
    batch = sizes.get("...") if sizes else None
    doc = node.get("doc")
    return ExampleSpec(
        node.location,
        attrs=_entries(node, "attrs", Node.plain),
        types=_entries(node, "types", lambda child: DType(child.value)),
        inputs=_entries(node, "inputs", array_of),
        outputs=_entries(node, "outputs", array_of),
        sizes=tuple(entry for entry in _entries(node, "sizes", Node.plain) if entry.name.value != "..."),
        batch=Value(tuple(batch.plain()), batch.location) if batch else None,
        ranges=_entries(
            node, "ranges", lambda child: (expression(child.value[0]), expression(child.value[1]))
        ),
        doc=doc.value.strip() if doc else "",
    )


def expression(node: Node) -> Text:
    """Text that Python can parse. YAML's `010` and `+.5e1` are numbers already, so they are spelt anew."""
    return node.text if isinstance(node.value, str) else Text(repr(node.value), node.location)


def _children(example: Node, key: str) -> list[Node]:
    section = example.get(key)
    return [child for child in section.children if not child.rejected] if section else []


def _entries(example: Node, key: str, convert: Callable[[Node], T]) -> tuple[Entry[T], ...]:
    children = _children(example, key)
    return tuple(Entry(child.key.text, convert(child), child.location) for child in children if child.key)


def _array_mistakes(example: Node, key: str) -> Iterator[Diagnostic]:
    for array in _children(example, key):
        name = shorten(array.key.spelling) if array.key else ""
        if array.is_sound and (mistake := array_mistake(name, array)):
            yield mistake


def array_mistake(name: str, array: Node) -> Diagnostic | None:
    level = [array]
    while level:
        for node in level:
            if not isinstance(node.value, list | bool | int | float) and not _is_complex(node):
                fix = literal_fix(node) or "write numbers, with commas between them"
                return Diagnostic(node.location, f"`{name}` must hold numbers, not {node.describe()}", fix)
            if _length(node) != _length(level[0]):
                message = f"`{name}` is ragged: this is {_length(node)}, but the first is {_length(level[0])}"
                return Diagnostic(node.location, message, "give every list at one depth the same length")
        level = [child for node in level for child in node.children]
    return None


def array_of(node: Node) -> Any:
    """Nested lists of numbers. YAML has no complex ones, so they come as text, such as `1+2j`."""
    if isinstance(node.value, list):
        return list(map(array_of, node.children))
    return complex(node.value.replace(" ", "")) if _is_complex(node) else node.value


def _is_complex(node: Node) -> bool:
    return isinstance(node.value, str) and bool(_COMPLEX.fullmatch(node.value))


def _length(node: Node) -> str:
    return f"a list of {len(node.value)}" if isinstance(node.value, list) else "a number"


def _range_mistakes(example: Node) -> Iterator[Diagnostic]:
    for bounds in _children(example, "ranges"):
        if not bounds.is_sound:
            continue
        numbers = [bound.value for bound in bounds.children if not isinstance(bound.value, str)]
        if not all(map(math.isfinite, numbers)):
            yield Diagnostic(bounds.location, "a range must be finite", "write bounds such as `[-1e6, 1e6]`")
        elif len(numbers) == 2 and numbers[0] >= numbers[1]:
            fix = "write `[low, high]` with low below high; high itself is never drawn"
            yield Diagnostic(bounds.location, "this range is empty", fix)
