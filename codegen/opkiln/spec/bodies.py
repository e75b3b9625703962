"""Refuses code whose line breaks YAML has changed: a lost break can turn a statement into a comment."""

import ast
import warnings

from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.syntax import body_without_bar
from opkiln.spec.tree import Node


def check_body(key: str, node: Node) -> Diagnostic | None:
    """A body of one line needs no `|`, and neither does quoted text that spells out its line breaks."""
    if node.style == "|":
        return None
    if node.style == ">":
        if len(node.text.runs) < 2:
            return None
        message = f"`>` joins the lines of `{key}` into one"
        return Diagnostic(node.source.at(*node.start), message, f"write `{key}: |`, which keeps them apart")
    if node.style and "\n" in node.value:
        return None

    wrapped = node.start[0] != node.end[0]
    if key == "compute":
        # YAML writers wrap a long line. That is harmless if the joined lines are one statement.
        harmed = wrapped and ("#" in node.value or not _is_python(node.value))
    else:
        # Above the value, YAML takes an `#include` for a comment.
        between = node.source.lines[node.key_location.line - 1 : node.start[0]]
        harmed = wrapped or any("#" in line for line in between)
    return body_without_bar(key, node.key_location) if harmed else None


def _is_python(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
