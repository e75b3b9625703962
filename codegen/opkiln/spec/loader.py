"""Composes a file's documents with PyYAML, within the stated limits. Nothing is constructed or run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.composer import Composer

from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.limits import MAX_CHARACTERS, MAX_NESTING, MAX_VALUES
from opkiln.spec.scalars import CoreResolver
from opkiln.spec.source import SourceFile, refusal
from opkiln.spec.suggest import spelling_fix
from opkiln.spec.syntax import explain_syntax_error, too_deep
from opkiln.spec.tree import Node, TreeBuilder

# Only the parser's events are used: the C composer recurses with no limit.
EventParser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_DOCUMENT_START = re.compile(r"---(\s|$)")
_MAX_RESTARTS = 20


@dataclass(frozen=True)
class _Extent:
    """How much a node stands for once its aliases are expanded."""

    values: int
    characters: int
    depth: int


class _BoundedComposer(Composer, CoreResolver):
    def __init__(self, source: SourceFile) -> None:
        CoreResolver.__init__(self)
        self.source = source
        self.values = self.characters = 0

    def documents(self, first_row: int) -> Iterator[yaml.Node]:
        Composer.__init__(self)
        self.depth = self.deepest = 0
        self.extents: dict[yaml.Node, _Extent] = {}
        # Blank lines stand in for the skipped ones, so that marks stay true.
        parser = EventParser("\n" * first_row + self.source.text[self.source.line_starts[first_row] :])
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event
        while self.check_node():
            if node := self.get_node():
                yield node

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            self._charge(event, self._alias_extent(event))
            return super().compose_node(parent, index)

        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again; PyYAML does not.
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        self._charge(event, _Extent(1, len(getattr(event, "value", "")), 1))
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        if event.anchor:
            depth = self.deepest - self.depth
            self.extents[node] = _Extent(self.values - values, self.characters - characters, depth)
        self.deepest = max(self.deepest, deepest)
        return node

    def _alias_extent(self, event: Any) -> _Extent:
        name = event.anchor
        location = self.source.at(event.start_mark.line, event.start_mark.column, len(name) + 1)
        if name not in self.anchors:
            fix = spelling_fix(name, self.anchors, f"mark an earlier value of this document with `&{name}`")
            raise refusal(location, f"the alias `*{name}` has no anchor", fix)
        if self.anchors[name] not in self.extents:
            message = f"the alias `*{name}` stands inside its own anchor"
            raise refusal(location, message, "write the value out: a spec cannot contain itself")
        return self.extents[self.anchors[name]]

    def _charge(self, event: Any, extent: _Extent) -> None:
        self.values += extent.values
        self.characters += extent.characters
        self.deepest = max(self.deepest, self.depth + extent.depth)
        mark = event.start_mark
        if self.deepest > MAX_NESTING:
            raise SpecError([too_deep(self.source.at(mark.line, mark.column))])
        if self.is_spent:
            limit = f"{MAX_VALUES:,} values" if self.values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            message = f"with its aliases expanded, this file passes the limit of {limit}"
            fix = "use fewer aliases, split the file, or give large examples as `sizes`"
            raise refusal(self.source.at(mark.line, mark.column), message, fix)

    @property
    def is_spent(self) -> bool:
        return self.values > MAX_VALUES or self.characters > MAX_CHARACTERS


def load_documents(source: SourceFile, diagnostics: list[Diagnostic]) -> list[Node]:
    """The documents that are not empty. A syntax error costs its own document, and reading goes on."""
    composer, builder = _BoundedComposer(source), TreeBuilder(source, diagnostics)
    documents: list[Node] = []
    row: int | None = 0
    for _ in range(_MAX_RESTARTS):
        if row is None:
            break
        try:
            documents.extend(map(builder.build, composer.documents(row)))
            break
        except yaml.MarkedYAMLError as error:
            diagnostics.append(explain_syntax_error(source, error))
            row = _next_document(source, max(row + 1, error.problem_mark.line if error.problem_mark else 0))
        except SpecError as error:
            diagnostics.extend(error.diagnostics)
            if composer.is_spent:
                break
            row = _next_document(source, error.diagnostics[0].location.line)
    return [document for document in documents if document.value is not None]


def _next_document(source: SourceFile, first_row: int) -> int | None:
    rows = range(first_row, len(source.lines))
    return next((row for row in rows if _DOCUMENT_START.match(source.lines[row])), None)
