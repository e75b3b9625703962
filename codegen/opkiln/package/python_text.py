"""Users' values and text, made safe for the place in Python where they go."""

import math
from collections.abc import Mapping

Value = bool | int | float | str | None | tuple["Value", ...] | Mapping[str, "Value"]


def literal(value: Value) -> str:
    match value:
        case str():
            return '"' + _escaped(value).replace('"', '\\"').replace("\n", "\\n") + '"'
        case float() if math.isnan(value):
            return "_runtime.NAN"
        case float() if math.isinf(value):
            return "_runtime.INF" if value > 0 else "-_runtime.INF"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case Mapping():
            return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    return repr(value)


def docstring(text: str) -> str:
    """What can stand between triple quotes, if the closing ones are on a line of their own."""
    return _escaped(text).replace('"""', '\\"\\"\\"')


def _escaped(text: str) -> str:
    plain = (c if c == "\n" or (c.isprintable() and c != "\\") else ascii(c)[1:-1] for c in text)
    return "".join(plain)
