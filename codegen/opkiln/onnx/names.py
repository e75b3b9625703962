"""Names that a spec may use, made from a model's."""

import keyword
import re
import unicodedata

_LONGEST = 80
_RESERVED = frozenset({"out", "device", "axis", "self", "check", "inf", "nan", "pi", "Batch"})
_WORD = re.compile(r"MatMul|[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+")


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", text.removeprefix("onnx::")).encode("ascii", "ignore").decode()
    return [word.lower() for word in _WORD.findall(plain)]


def snake_case(text: str, kind: str) -> str:
    """`kind` stands before, or in place of, a name that does not start with a letter."""
    name = "_".join(_words(text))[-_LONGEST:].lstrip("_")
    return name if name[:1].isalpha() else f"{kind}_{name}".rstrip("_")


def size_name(text: str) -> str:
    name = "".join(word.capitalize() for word in _words(text))[:_LONGEST]
    if name == "Batch":
        return "BatchSize"
    return name if name[:1].isalpha() else f"Size{name}"


def scopes(node_name: str) -> tuple[str, ...]:
    """The groups of a node named like `/encoder/layer.0/MatMul`."""
    return tuple(snake_case(part, "block") for part in node_name.split("/")[:-1] if part)


def modules(namespace: str) -> tuple[str, ...]:
    """The groups of a node whose metadata says `: Net/encoder: Encoder/relu: aten.relu.default`."""
    return tuple(snake_case(part.partition(":")[0], "block") for part in namespace.split("/")[1:-1])


def is_descriptive(name: str) -> bool:
    """Whether a value's name is more than an exporter's serial number."""
    return not re.fullmatch(r"|onnx::.*|val_\d+", name)


class Namespace:
    def __init__(self) -> None:
        self._taken: set[str] = set()

    def fresh(self, hint: str) -> str:
        stem = f"{hint}_" if keyword.iskeyword(hint) or hint in _RESERVED else hint
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{hint}_{count}"
        self._taken.add(name)
        return name
