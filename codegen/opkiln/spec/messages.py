"""Words the JSON Schema's errors for someone who has never seen the schema."""

import re
from typing import Any

from jsonschema import ValidationError

from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.dtypes import DType, foreign_dtype_fix
from opkiln.spec.suggest import did_you_mean, listing, spelling_fix
from opkiln.spec.syntax import BODY_KEYS, body_without_bar, missing_space, odd_space
from opkiln.spec.tree import Node, shorten

_KINDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a bool",
}

# What other tools call the same thing, where spelling alone would not find it.
_OTHER_KEYS = {
    "op": ("name",),
    "doc": ("description", "docstring", "comment", "help"),
    "attrs": ("attributes", "params", "parameters"),
    "compute": ("body", "code", "kernel"),
    "function": ("body", "code", "kernel", "source"),
    "requires": ("constraints", "assert"),
    "choices": ("enum", "options", "values"),
    "language": ("lang",),
    "libraries": ("libs",),
    "at_most": ("max",),
    "nodes": ("steps", "layers", "ops"),
    "constants": ("weights", "initializers"),
    "after": ("depends_on", "deps", "dependencies"),
    "from": ("value", "source", "node"),
    "file": ("path",),
}
_OTHER_VALUES = {
    "float16": ("half", "fp16", "f16"),
    "bfloat16": ("bf16",),
    "float32": ("float", "single", "fp32", "f32"),
    "float64": ("double", "fp64", "f64"),
    "complex64": ("c64",),
    "complex128": ("c128",),
    "int32": ("i32",),
    "int64": ("int", "long", "i64"),
    "int": ("integer", "long", "int32", "int64"),
    "float": ("double", "real", "number"),
    "c": ("cpp", "c++", "cpu"),
}

# Real keys in the wrong place, by the key and a key that the place does allow.
_ONE_TYPE = "give the dtype and the shape together, as `type: float32[N, D]`"
_MISPLACED = {
    ("shape", "format"): _ONE_TYPE,
    ("dtype", "format"): _ONE_TYPE,
    ("optional", "format"): "an input is optional when it has a `default`, such as `default: 0`",
    ("default", "format"): "remove it: only an input can have a `default`",
    ("updates", "format"): "remove it: only an output can have `updates`",
    ("materialize", "format"): "remove it: only a workspace can have `materialize`",
    ("default", "choices"): "remove it, and put the default first in `choices`",
    ("op", "nodes"): "put a line of `---` between a graph and an op",
    ("compute", "nodes"): "a graph has no body: write this as an `op:`, and use it in a node",
    ("workspaces", "nodes"): "remove it: the values between a graph's nodes need no declaration",
    ("nodes", "compute"): "only a graph has nodes: start the document with `graph:` in place of `op:`",
    ("type", "from"): "remove it: the nodes decide the types of a graph's outputs",
    ("type", "choices"): "remove it: the choices give the type",
}


def _other_name(name: str, known: list[str], table: dict[str, tuple[str, ...]]) -> str | None:
    return next((ours for ours in known if name.casefold() in table.get(ours, ())), None)


def _misplaced(key: str, known: list[str]) -> str | None:
    return next((_MISPLACED[key, other] for other in known if (key, other) in _MISPLACED), None)


def intended_key(key: str, known: list[str], error: ValidationError) -> str | None:
    if _misplaced(key, known) or ":" in key:
        return None
    # `choices` picks its own branch of the schema, so the other branch does not list it.
    candidates = [*known, "choices"] if list(error.absolute_path)[:1] == ["attrs"] else known
    return _other_name(key, candidates, _OTHER_KEYS) or did_you_mean(key, candidates)


def unknown_key(
    child: Node, parent: Node, meant: str | None, known: list[str], error: ValidationError
) -> Diagnostic:
    key = child.key.spelling if child.key else ""
    if pasted := odd_space(child.source, child.key_location.line - 1):
        return pasted
    if ":" in key:
        return missing_space(shorten(key.partition(":")[0]), child.key_location)
    if misplaced := _misplaced(key, known):
        fix = misplaced
    elif meant:
        fix = f"did you mean `{meant}`?"
    elif parent.is_flow and child.value is None:
        fix = "inside `{...}`, put text that holds a comma in quotes"
    elif not error.absolute_path and isinstance(child.value, str) and child.value.endswith("]"):
        fix = "indent it under `inputs:`, `workspaces:` or `outputs:`"
    else:
        fix = f"the keys here are {listing(known, 'and')}"
    return Diagnostic(child.key_location, f"unknown key `{shorten(key)}`", fix)


def missing_key(node: Node, subject: str, key: str, fix: str) -> Diagnostic:
    if subject:
        return Diagnostic(node.key_location, f"`{subject}` has no `{key}`", fix)
    kind = "graph" if node.has("graph") else "op"
    return Diagnostic(node.value.get(kind, node).location, f"this {kind} has no `{key}`", fix)


def invalid_name(child: Node, error: ValidationError) -> Diagnostic:
    rule: Any = error.schema
    name = shorten(str(error.instance))
    if pasted := odd_space(child.source, child.key_location.line - 1):
        return pasted
    if error.validator == "maxLength":
        return Diagnostic(child.key_location, _too_long(name, rule), "shorten it")
    if ":" in name:
        return missing_space(name.partition(":")[0], child.key_location)
    return Diagnostic(child.key_location, f"`{name}` is not a valid name", rule["x-fix"])


def _too_long(name: str, rule: Any) -> str:
    return f"`{name}` is longer than the limit of {rule['maxLength']} characters"


def invalid_value(node: Node, subject: str, error: ValidationError) -> Diagnostic:
    rule: Any = error.schema
    if error.validator == "enum":
        return _not_listed(node, subject, rule)
    fix = rule["x-fix"]
    match error.validator:
        case "type":
            return _wrong_type(node, subject, rule)
        case "pattern" if node.spelling.strip():
            message = f"`{shorten(node.spelling)}` is not {rule['title']}"
            if "snake_case" in rule["title"] and re.fullmatch(
                rule["pattern"], snake := _snake_case(node.value)
            ):
                fix = f"did you mean `{snake}`?"
        case "maxLength":
            message, fix = _too_long(shorten(node.spelling), rule), "shorten it"
        case "const":
            message = f"`{subject}` must be {rule['const']}, not {node.describe()}"
        case "minimum" | "maximum" as bound:
            side = "least" if bound == "minimum" else "most"
            message = f"`{subject}` must be at {side} {rule[bound]}, not {node.spelling}"
        case "minItems" | "maxItems" if node.value:
            count = len(node.value)
            amount = "few" if error.validator == "minItems" else "many"
            message = f"`{subject}` has {count} {'entry' if count == 1 else 'entries'}, which is too {amount}"
        case _:
            message = f"`{subject}` is empty"
    return Diagnostic(node.location, message, fix)


def _snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.strip())
    return re.sub(r"[-. ]+", "_", words).lower()


def _not_listed(node: Node, subject: str, rule: Any) -> Diagnostic:
    options = rule["enum"]
    if not isinstance(node.value, str):
        message = f"`{subject}` must be one {rule['title']}, not {node.describe()}"
        return Diagnostic(node.location, message, f"use {listing(options)}")
    ours = _other_name(node.value, options, _OTHER_VALUES)
    foreign = foreign_dtype_fix(node.value) if DType.FLOAT32 in options else None
    fix = f"did you mean `{ours}`?" if ours else foreign or spelling_fix(node.value, options)
    return Diagnostic(node.location, f"unknown {rule['title']} `{shorten(node.value)}`", fix)


def _wrong_type(node: Node, subject: str, rule: Any) -> Diagnostic:
    key = node.key.spelling if node.key else ""
    if rule.get("title") == "code" and key in BODY_KEYS and (node.children or _only_comments(node)):
        return body_without_bar(key, node.key_location)
    types = [rule["type"]] if isinstance(rule["type"], str) else rule["type"]
    if not node.style and (pasted := odd_space(node.source, node.start[0])):
        return pasted
    if "object" in types and not node.style and (found := re.match(r"(\w+):\S", node.spelling)):
        return missing_space(found[1], node.location)
    if node.value is None and not node.spelling:
        return Diagnostic(node.location, f"`{subject}` is empty", rule["x-fix"])

    kinds = [_KINDS[name] for name in types if name != "null"]
    expected = rule.get("title") or " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
    message = f"`{subject}` must be {expected}, not {node.describe()}"
    respelt = literal_fix(node) if {"number", "integer", "boolean"} & set(types) else None
    return Diagnostic(node.location, message, respelt or rule["x-fix"])


def _only_comments(node: Node) -> bool:
    """`preamble: #include <math.h>` is an empty value and a comment."""
    row, column = node.end
    following = node.source.line(row)[column:].strip() or node.source.line(row + 1).strip()
    return node.value is None and following.startswith("#")


def literal_fix(node: Node) -> str | None:
    """For text that was meant as a number or a bool."""
    if not isinstance(node.value, str):
        return None
    text = node.value.strip().lower()
    if found := re.fullmatch(r"([-+]?)(inf|nan)(inity)?", text):
        return f"YAML spells it `{found[1] if found[2] == 'inf' else ''}.{found[2]}`"
    if text in ("yes", "on", "no", "off"):
        return f"write `{'true' if text in ('yes', 'on') else 'false'}`"
    if not re.fullmatch(r"true|false|[-+]?[0-9.][0-9._,]*(e[-+]?[0-9]+)?", text):
        return None
    if "_" in text or "," in text:
        return "write the number without separators, and with `.` as its decimal point"
    return "remove the quotes" if node.style else None
