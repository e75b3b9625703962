"""Validates a document against the JSON Schema, and marks the values that fail it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import jsonschema
from jsonschema import Draft202012Validator, ValidationError

from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.messages import intended_key, invalid_name, invalid_value, missing_key, unknown_key
from opkiln.spec.schemas import Kind, document_schema
from opkiln.spec.tree import Node, shorten


@cache
def _validator(kind: Kind) -> Any:
    # JSON Schema counts 2.0 as an integer. A spec does not: there the literal gives the type.
    checker = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    extend: Any = jsonschema.validators.extend
    return extend(Draft202012Validator, type_checker=checker)(document_schema(kind))


def kind_of(document: Node) -> Kind:
    return "graph" if document.has("graph") else "op"


def validate(document: Node) -> list[Diagnostic]:
    """Drops unknown keys, and renames misspelt ones so that their values get checked too."""
    diagnostics: list[Diagnostic] = []
    had_unknown_key: set[Node] = set()
    while True:
        failures = list(_failures(document))
        unknown = [failure for failure in failures if failure[2].validator == "additionalProperties"]
        if not unknown:
            break
        for node, _, error in unknown:
            diagnostics.extend(_repair_keys(node, error, had_unknown_key))

    # Rejection waits until all are reported, because one mapping may lack several keys.
    rejected: set[Node] = set()
    for node, subject, error in failures:
        if "propertyNames" in error.schema_path:
            diagnostics.append(invalid_name(node.value[error.instance], error))
        elif error.validator == "required":
            # Below the top level, an unknown key most likely stands for the one that is missing.
            if node is document or node not in had_unknown_key:
                diagnostics.extend(_missing_keys(node, subject, error))
        elif error.validator == "uniqueItems":
            diagnostics.extend(_repeats(node, subject))
        elif node not in rejected:
            rejected.add(node)
            diagnostics.append(invalid_value(node, subject, error))
    for node in rejected:
        node.rejected = True
    return diagnostics


def _failures(document: Node) -> Iterator[tuple[Node, str, ValidationError]]:
    """Each error with its node and that node's dotted path, unless the node has been reported before."""
    for error in _validator(kind_of(document)).iter_errors(document.plain()):
        trail, subject = [document], ""
        for step in error.absolute_path:
            trail.append(trail[-1].value[step])
            is_name = isinstance(step, str) and step.isidentifier()
            subject += f".{shorten(str(step))}" if is_name else f"[{shorten(str(step))}]"
        if not any(node.rejected for node in trail):
            yield trail[-1], subject.removeprefix("."), error


def _repair_keys(node: Node, error: ValidationError, had_unknown_key: set[Node]) -> Iterator[Diagnostic]:
    rule: Any = error.schema
    known = list(rule["properties"])
    repaired: dict[str, Node] = {}
    for key, child in node.value.items():
        if key in known:
            repaired[key] = child
            continue
        meant = intended_key(key, known, error)
        yield unknown_key(child, node, meant, known, error)
        if meant and meant not in node.value and meant not in repaired:
            repaired[meant] = child
        else:
            had_unknown_key.add(node)
            # After an empty section, it is likely one of that section's entries, not indented.
            previous = next(reversed(repaired.values()), None)
            if previous and previous.value is None:
                previous.rejected = True
    node.value = repaired


def _missing_keys(node: Node, subject: str, error: ValidationError) -> Iterator[Diagnostic]:
    rule: Any = error.schema
    for key in rule["required"]:
        if key not in node.value:
            fix = rule.get("x-fix") or _top_level_fix(key, kind_of(node))
            yield missing_key(node, subject, key, fix)


def _top_level_fix(key: str, kind: Kind) -> str:
    root = _validator(kind).schema
    return str((root["$defs"]["opName"] if key == "op" else root["properties"][key])["x-fix"])


def _repeats(node: Node, subject: str) -> Iterator[Diagnostic]:
    seen: set[Any] = set()
    for item in node.children:
        if not isinstance(item.value, dict | list | bool):
            if item.value in seen:
                item.rejected = True
                message = f"`{subject}` lists `{shorten(item.spelling)}` twice"
                yield Diagnostic(item.location, message, "remove one of the two")
            seen.add(item.value)
