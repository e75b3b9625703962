"""The small functions that generated code calls. A file gets only those that it uses, to compile quickly.

Most are the CPU's own scalar functions, so that the devices cannot disagree with it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from opkiln.emit.jinja import render
from opkiln.emit.simd import FLOATS, INTEGERS, Element
from opkiln.target.dialects import Dialect

# What a device may lack, by a word that shows its use.
FLOAT64, ATOMICS64 = "OK_HAS_FLOAT64", "OK_HAS_ATOMICS64"
_FEATURES = {"f64": FLOAT64, "ok_swap64": ATOMICS64}

_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(
    r"^(?:/\*(?:(?!\*/).)*\*/\n)?OK_FUNCTION [^(\n]*?(?P<name>\w+)\((?:[^\n]*\}|.*?\n\})$",
    re.DOTALL | re.MULTILINE,
)
_CHUNK_FUNCTION = re.compile(r"(?P<element>[fiu]\d+)x(?P<width>\d+)_(load|store)(_apart)?")


@dataclass(frozen=True)
class _Float(Element):
    math: str

    def builtin(self, function: str) -> str:
        return self.math.format(name=function, suffix="f" if self.bits == 32 else "")


def prelude(texts: Iterable[str], dialect: Dialect) -> str:
    """The dialect's macros, and every function that `texts` need."""
    used = _closure(_words(" ".join(texts)), dialect)
    needs = {name: features(text, dialect) for name, text in used.items()}
    # A function needs all that its callees do, so this order still defines them first.
    ordered = sorted(used, key=lambda name: (len(needs[name]), needs[name]))
    groups = [(need, [used[name] for name in names]) for need, names in groupby(ordered, needs.__getitem__)]
    return render("gpu/prelude.j2", dialect=dialect.name, groups=groups).strip()


def features(text: str, dialect: Dialect) -> tuple[str, ...]:
    """The macros that must be true for `text` to compile."""
    words = _words(text)
    words += _words(" ".join(_closure(words, dialect).values()))
    return tuple(macro for word, macro in _FEATURES.items() if word in words)


@cache
def _words(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_WORD.findall(_COMMENT.sub("", text))))


def _closure(words: Iterable[str], dialect: Dialect) -> dict[str, str]:
    """The definitions that `words` name, each after those that it calls."""
    found: dict[str, str] = {}
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name not in seen and (text := _definition(name, dialect)):
            seen.add(name)
            for word in _words(text):
                visit(word)
            found[name] = text

    for word in words:
        visit(word)
    return found


def _definition(name: str, dialect: Dialect) -> str | None:
    if match := _CHUNK_FUNCTION.fullmatch(name):
        return _chunk_functions(match["element"], int(match["width"]))[name]
    return _definitions(dialect).get(name)


@cache
def _chunk_functions(element: str, width: int) -> dict[str, str]:
    alignment = min(int(element[1:]) // 8 * width, 16)
    return _parse(render("gpu/library/chunk.h.j2", E=element, width=width, alignment=alignment))


@cache
def _definitions(dialect: Dialect) -> dict[str, str]:
    """A later definition replaces an earlier one of the same name."""
    floats = [_Float(element.kind, element.bits, dialect.math) for element in FLOATS]

    def section(template: str, element: Element) -> str:
        return render(template, e=element, integers=INTEGERS).replace("$E", str(element))

    text = render(
        "gpu/library/all.h.j2", floats=floats, integers=INTEGERS, section=section, dialect=dialect.name
    )
    return _parse(re.sub(r"\bSIMD_(INLINE|FUNCTION)\b", "OK_FUNCTION", text.replace("SIMD_HARDLY", "")))


def _parse(text: str) -> dict[str, str]:
    return {match["name"]: match[0] for match in _DEFINITION.finditer(text)}
