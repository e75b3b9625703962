"""Turns the YAML parser's complaints into the mistake that was probably made.

The C and Python parsers word and place their errors differently, so the text of the file decides.
"""

import re
from collections.abc import Iterator

import yaml

from opkiln.spec.diagnostics import Diagnostic, Location
from opkiln.spec.limits import MAX_NESTING
from opkiln.spec.source import SourceFile

BODY_KEYS = ("compute", "function", "preamble")

_KEY = re.compile(r"(?P<margin> *(?:- +)*)(?P<key>[\w.]+) *:(?: +|$)(?P<rest>.*)")
_SUBSCRIPTED = re.compile(r"(?:[\[{,]|: ) *([\w(][^\[\]{},:'\"]{0,80}\[[^\[\]]{0,200}\][^\[\]{},:'\"]{0,80})")
_NO_SPACE = re.compile(r" *(?:- +)?([A-Za-z_]\w*):(?=\S)")
_ODD_SPACE = re.compile(r" *(?:-|(?:- +)?\w+:)?([^\S \t])")
_UNQUOTED = re.compile(r"[^\s\"'\[{|>&#]")


def body_without_bar(key: str, location: Location) -> Diagnostic:
    return Diagnostic(
        location,
        f"`{key}` has no `|`, so YAML does not keep its lines as they are written",
        f"write `{key}: |`, and indent the code below it",
    )


def too_deep(location: Location) -> Diagnostic:
    message = f"values are nested deeper than the limit of {MAX_NESTING} levels"
    return Diagnostic(location, message, "flatten them, or close a bracket that was left open")


def explain_syntax_error(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic:
    if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and has a limit of its own.
        return too_deep(source.at(*_position(source, error)))
    characters = (_tab, _odd_space, _code_fence)
    for explain in (*characters, _body, _unquoted_brackets, _unclosed, _missing_space, _unquoted_text):
        if diagnostic := explain(source, error):
            return diagnostic
    if "block" in (error.context or "") or "mapping values" in (error.problem or ""):
        message = "this line does not fit the lines above it"
        fix = "line it up with the other entries of its section, as `key: value` or `- item` like them"
    elif "simple key" in (error.context or ""):
        message, fix = "this line has no `:`", "write `key: value`, or indent the line under its key"
    else:
        message = f"this is not valid YAML: {error.problem}"
        fix = "check the indentation and the brackets, and put text with special characters in quotes"
    return Diagnostic(source.at(*_position(source, error)), message, fix)


def _position(source: SourceFile, error: yaml.MarkedYAMLError) -> tuple[int, int]:
    # A key without a colon is noticed only on a later line.
    mark = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
    return (min(mark.line, len(source.lines) - 1), mark.column) if mark else (0, 0)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _rows_above(source: SourceFile, row: int) -> Iterator[int]:
    """Upwards, without blank lines and comments."""
    return (above for above in range(row - 1, -1, -1) if source.line(above).strip()[:1] not in ("", "#"))


def _tab(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    row, column = _position(source, error)
    if source.line(row)[column : column + 1] != "\t":
        return None
    message = "YAML does not allow a tab for indentation"
    return Diagnostic(source.at(row, column), message, "replace the tabs in this file with spaces")


def _odd_space(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    row, _ = _position(source, error)
    for candidate in (row, next(_rows_above(source, row), row)):
        if diagnostic := odd_space(source, candidate):
            return diagnostic
    return None


def odd_space(source: SourceFile, row: int) -> Diagnostic | None:
    """Text pasted from a web page or a word processor has no-break spaces."""
    found = _ODD_SPACE.match(source.line(row))
    if not found:
        return None
    message = f"U+{ord(found[1]):04X} looks like a space, but YAML does not read it as one"
    fix = "replace each one in this file with an ordinary space"
    return Diagnostic(source.at(row, found.start(1)), message, fix)


def _code_fence(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    row, _ = _position(source, error)
    if not source.line(row).startswith("```"):
        return None
    fix = "delete the lines that start with ```"
    return Diagnostic(source.at(row, 0, 3), "this is a Markdown code fence, not YAML", fix)


def _body(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    """Finds a body that holds the error, or that the error's line was meant to be part of."""
    row, _ = _position(source, error)
    line = source.line(row)
    shallowest = len(line) + 1  # The least indentation between the candidate key and the error's line.
    for above in (row, *_rows_above(source, row)):
        found = _KEY.match(source.line(above))
        if found and found["key"] in BODY_KEYS and len(found["margin"]) < shallowest:
            key, margin = found["key"], len(found["margin"])
            inside = above == row or _indent(line) > margin
            if not re.match(r"(&\S+ +)?[|]", found["rest"]):
                return body_without_bar(key, source.at(above, margin, len(key))) if inside else None
            if above == row:
                message = f"the code of `{key}` starts on the line of its `|`"
                fix = "move it to the next line, and indent it"
                return Diagnostic(source.at(*_position(source, error)), message, fix)
            if not inside and (_KEY.match(line) or line.lstrip().startswith("- ")):
                return None
            message = f"this line is indented too little to be part of `{key}`"
            fix = f"indent the body deeper than `{key}:`, and no line of it less than the first"
            return Diagnostic(source.at(row, _indent(line), len(line.strip())), message, fix)
        if above != row:
            shallowest = min(shallowest, _indent(source.line(above)))
    return None


def _unquoted_brackets(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    row, column = _position(source, error)
    line = source.line(row)
    for found in _SUBSCRIPTED.finditer("," + line):  # The comma opens a line that continues a collection.
        before = line[: found.start(1) - 1]
        is_open = before.count("[") + before.count("{") > before.count("]") + before.count("}")
        if found.start(1) <= column < found.end(1) and (is_open or "flow" in (error.context or "")):
            text = found[1].rstrip()
            message = f"inside `{{...}}` or `[...]`, YAML reads the brackets of `{text}` as a list"
            location = source.at(row, found.start(1) - 1, len(text))
            return Diagnostic(location, message, f'put it in quotes: "{text}"')
    return None


def _unclosed(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    if not error.context_mark:
        return None
    row, column = error.context_mark.line, error.context_mark.column
    opener = source.line(row)[column : column + 1]
    if "quoted scalar" in (error.context or ""):
        if "escape" in (error.problem or "") or "hex" in (error.problem or ""):
            message = "inside double quotes, a backslash starts an escape, and this text has an invalid one"
            return Diagnostic(source.at(row, column), message, "use single quotes, or double the backslash")
        return Diagnostic(source.at(row, column), "this quote is never closed", f"add the closing {opener}")
    if "flow" in (error.context or "") and opener in ("[", "{"):
        closer = "]" if opener == "[" else "}"
        message = f"this `{opener}` is not closed, or a comma is missing inside it"
        return Diagnostic(
            source.at(row, column), message, f"separate entries with `,` and end with `{closer}`"
        )
    return None


def missing_space(key: str, location: Location) -> Diagnostic:
    return Diagnostic(location, f"there is no space after `{key}:`", f"write `{key}: ` and then the value")


def _missing_space(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    row, _ = _position(source, error)
    for candidate in (row, next(_rows_above(source, row), row)):
        if found := _NO_SPACE.match(source.line(candidate)):
            return missing_space(found[1], source.at(candidate, found.end(1)))
    return None


def _unquoted_text(source: SourceFile, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    row, column = _position(source, error)
    found = _KEY.match(source.line(row))
    if not found or column < found.start("rest") or not found["rest"]:
        return None
    character = source.line(row)[column : column + 1]
    if character == ":" and _UNQUOTED.match(found["rest"]):
        message = f"YAML reads this `:` as the end of a key, not as part of `{found['key']}`"
    elif column == found.start("rest"):
        message = "a value without quotes cannot start with this character"
    else:
        message = f"YAML ends the value of `{found['key']}` before this point"
    fix = f"put the whole value in quotes, or write `{found['key']}: |` with the text indented below it"
    return Diagnostic(source.at(row, column), message, fix)
