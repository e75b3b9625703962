"""Which names an op may declare."""

import keyword
import re
from collections.abc import Iterator, Sequence

from opkiln.frontend.functions import CONSTANTS, DTYPES
from opkiln.frontend.mistakes import Reporter
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.model import OpSpec, Text

# Parameters that the generated functions and methods have already.
_PARAMETERS = frozenset({"out", "device", "axis", "self", "check"})
_C_KEYWORDS = frozenset(
    {"alignas", "alignof", "asm", "auto", "bool", "case", "char", "const", "constexpr", "default", "do"}
    | {"double", "enum", "extern", "false", "float", "goto", "inline", "int", "long", "nullptr", "register"}
    | {"restrict", "short", "signed", "sizeof", "static", "static_assert", "struct", "switch", "thread_local"}
    | {"true", "typedef", "typeof", "union", "unsigned", "void", "volatile"}
)


def class_name(op: str) -> str:
    return "".join(word.capitalize() for word in op.split("_"))


def op_name_mistakes(ops: Sequence[OpSpec]) -> Iterator[Diagnostic]:
    classes: dict[str, OpSpec] = {}
    for op in ops:
        name = op.name.value
        earlier = classes.setdefault(class_name(name), op)
        if reserved := [word for word in (name, class_name(name)) if keyword.iskeyword(word)]:
            yield Diagnostic(op.location, f"`{reserved[0]}` is a Python keyword", f"call the op `{name}_op`")
        elif earlier.name != op.name:
            message = f"`{name}` and `{earlier.name}` would both have the class `{class_name(name)}`"
            yield Diagnostic(op.location, message, f"rename this op, or the one at {earlier.location}")


class Namespace:
    """An op's types, attrs, tensors and sizes share one set of names."""

    def __init__(self, reporter: Reporter, *, has_passthrough: bool) -> None:
        self.roles: dict[str, str] = {}
        self.ambiguous: set[str] = set()
        self._reporter = reporter
        self._has_passthrough = has_passthrough

    def declare(self, name: Text, role: str) -> None:
        """`role` is one of "type", "attr", "input", "workspace", "output" and "size"."""
        word = name.value
        if earlier := self.roles.get(word):
            self.ambiguous.add(word)
            fix = "rename one of them"
            if (earlier, role) == ("input", "output"):
                fix += f"; to write in place, declare `new_{word}: {{updates: {word}}}`"
            self._reporter.report(name.location, f"`{word}` is already {with_article(earlier)}", fix)
            return
        self.roles[word] = role
        if reason := self._objection(word, role):
            if keyword.iskeyword(word) or word in (BATCH_SIZE.name, *CONSTANTS) or role == "type":
                self.ambiguous.add(word)
            fix = "rename it; a name is ASCII letters, digits and `_`, and starts with a letter"
            if re.fullmatch(r"[A-Za-z]\w*", word, flags=re.ASCII):
                fix = f"rename it, for example to `{word}_`"
            self._reporter.report(name.location, f"`{word}` cannot name {with_article(role)}: {reason}", fix)

    def _objection(self, word: str, role: str) -> str | None:
        if not word.isidentifier() or not word.isascii():
            return "it is not an ASCII identifier"
        if word.startswith("_"):
            return "names that start with `_` are reserved"
        if keyword.iskeyword(word):
            return "it is a Python keyword"
        if word == BATCH_SIZE.name:
            return "it is the number of positions in `...`"
        if word in _PARAMETERS and role in ("input", "attr", "type"):
            return "the generated op has a parameter of that name"
        if word in CONSTANTS and role in ("attr", "size", "type"):
            return "it is a built-in constant"
        if word in (*DTYPES, "range") and role == "type":
            return "it is built in"
        if word in _C_KEYWORDS and self._has_passthrough:
            return "it is a keyword in C, and a passthrough body sees it"
        return None


def with_article(role: str) -> str:
    return f"{'an' if role[0] in 'aio' else 'a'} {role}"
