"""Scalars by the YAML 1.2 core schema. PyYAML's own rules are 1.1's, where `no` is false and `1e-5` text."""

import math
import re

from yaml.resolver import BaseResolver

Scalar = bool | int | float | str | None

TAG = "tag:yaml.org,2002:"
MERGE = TAG + "merge"

_PATTERNS = {
    TAG + "null": re.compile(r"(~|null|Null|NULL|)\Z"),
    TAG + "bool": re.compile(r"(true|True|TRUE|false|False|FALSE)\Z"),
    TAG + "int": re.compile(r"([-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+)\Z"),
    TAG + "float": re.compile(
        r"([-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))\Z"
    ),
    MERGE: re.compile(r"<<\Z"),
}


class CoreResolver(BaseResolver):
    # The key None means "whatever the first character".
    yaml_implicit_resolvers = {None: list(_PATTERNS.items())}  # noqa: RUF012


def scalar_value(tag: str, text: str) -> Scalar:
    """Raises ValueError where the tag is unknown or does not fit, and OverflowError past 64 bits."""
    if tag in (TAG + "str", MERGE):
        return text
    if tag not in _PATTERNS or not _PATTERNS[tag].match(text):
        raise ValueError(tag)
    match tag.removeprefix(TAG):
        case "bool":
            return text.lower() == "true"
        case "int":
            return _integer(text)
        case "float":
            return _real(text)
    return None


def _integer(text: str) -> int:
    try:
        value = int(text, 0 if text.startswith(("0o", "0x")) else 10)
    except ValueError:  # Python refuses to convert thousands of digits.
        raise OverflowError(text) from None
    if not -(1 << 63) <= value < 1 << 64:
        raise OverflowError(text)
    return value


def _real(text: str) -> float:
    if text.lower().endswith(("inf", "nan")):
        return float(text.replace(".", ""))
    if math.isinf(value := float(text)):
        raise OverflowError(text)
    return value
