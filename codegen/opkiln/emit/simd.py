"""The headers under `simd/`: scalar and vector functions, written once and rendered for each type.

Besides Jinja's syntax, these templates have five placeholders. They keep the C legible, and cost nothing
to compile, which thousands of Jinja expressions would:

    $V  the vector type      $M  its mask, the signed integer vector of the same shape
    $E  the element type     $U  the unsigned integer vector of the same shape
    $N  the number of lanes
"""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from opkiln.emit.jinja import render
from opkiln.emit.sources import Sources
from opkiln.resources import TEMPLATES
from opkiln.target.isa import InstructionSet

LANES = (2, 4, 8, 16, 32, 64)
WIDEST_TYPEDEF_BYTES = 128

_VECTOR_HEADER = re.compile(r"simd/(?P<type>\w+?)(?P<math>_math)?\.h")
_INCLUDE = re.compile(r'^#include "(simd/.+)"$', re.MULTILINE)
_LINE_WIDTH = 110


@dataclass(frozen=True)
class Element:
    """A scalar type. `kind` is `f` for a float, `i` for a signed and `u` for an unsigned integer."""

    kind: str
    bits: int

    def __str__(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def c_type(self) -> str:
        if self.kind == "f":
            return "float" if self.bits == 32 else "double"
        return f"{'u' if self.kind == 'u' else ''}int{self.bits}_t"

    def builtin(self, function: str) -> str:
        """The compiler's name for a libm function of this float type."""
        return f"__builtin_{function}{'f' if self.bits == 32 else ''}"


@dataclass(frozen=True)
class Vector:
    element: Element
    lanes: int

    def __str__(self) -> str:
        return f"{self.element}x{self.lanes}"

    @property
    def bytes(self) -> int:
        return self.element.bits // 8 * self.lanes

    def of(self, kind: str, bits: int | None = None) -> "Vector":
        """As many lanes of another element, by default one of the same width."""
        return Vector(Element(kind, bits or self.element.bits), self.lanes)

    def each(self, pattern: str) -> str:
        """A C list with one item for each lane, whose number replaces `#`."""
        return c_list(pattern.replace("#", str(lane)) for lane in range(self.lanes))

    def swap(self, size: int) -> list[int]:
        """The shuffle that exchanges neighbouring groups of `size` lanes."""
        return [lane ^ size for lane in range(self.lanes)]

    def spread(self, start: int) -> list[int]:
        """The shuffle that interleaves the lanes of two vectors, from lane `start` of each."""
        return [start + lane // 2 + lane % 2 * self.lanes for lane in range(self.lanes)]

    def resize(self, value: str, bits: int) -> str:
        """C that converts signed lanes of this width to `bits`, in steps: GCC scalarises a larger one."""
        width = self.element.bits
        while width != bits:
            width = width * 2 if width < bits else width // 2
            value = f"SIMD_CONVERT({value}, {self.of('i', width)})"
        return value


FLOATS = (Element("f", 32), Element("f", 64))
INTEGERS = tuple(Element(kind, bits) for kind in "iu" for bits in (8, 16, 32, 64))


def vectors(widest_bytes: int) -> tuple[Vector, ...]:
    """Every vector type up to a size."""
    every = (Vector(element, lanes) for element in FLOATS + INTEGERS for lanes in LANES)
    return tuple(vector for vector in every if vector.bytes <= widest_bytes)


def c_list(items: Iterable[object]) -> str:
    """Items with commas between them; a long list goes on lines of its own."""
    words = [str(item) for item in items]
    if len(line := ", ".join(words)) <= _LINE_WIDTH // 2:
        return line
    per_line = max(1, (_LINE_WIDTH - 8) // (max(map(len, words)) + 2))
    rows = (", ".join(words[start : start + per_line]) for start in range(0, len(words), per_line))
    return "\n" + textwrap.indent(",\n".join(rows), " " * 8)


def simd_sources(isa: InstructionSet, headers: Iterable[str]) -> Sources:
    """The named headers, such as `simd/f32x8_math.h`, and all that they include."""
    files: dict[str, str] = {}
    pending = list(headers)
    while pending:
        path = pending.pop()
        if path not in files:
            files[path] = _header(isa, path)
            pending += _INCLUDE.findall(files[path])
    return Sources(dict(sorted(files.items())))


@cache
def _header(isa: InstructionSet, path: str) -> str:
    if path == "simd/types.h":
        return render("simd/types.h.j2", elements=FLOATS + INTEGERS, vectors=vectors(WIDEST_TYPEDEF_BYTES))
    if path == "simd/scalar.h":
        return render("simd/scalar.h.j2", floats=FLOATS, integers=INTEGERS, section=_render_scalar)

    available = {str(vector): vector for vector in vectors(isa.vector_bytes)}
    match = _VECTOR_HEADER.fullmatch(path)
    if match and (vector := available.get(match["type"])):
        if not match["math"]:
            return _render_vector("simd/vector.h.j2", vector, isa=isa, integers=INTEGERS)
        if vector.element in FLOATS:
            return _render_vector("simd/math.h.j2", vector, isa=isa, polynomials=_polynomials())
    raise ValueError(f"{isa.name} has no header {path}")


def _render_scalar(template: str, element: Element) -> str:
    return render(template, e=element, integers=INTEGERS).replace("$E", str(element))


def _render_vector(template: str, vector: Vector, **view: Any) -> str:
    text = render(template, v=vector, e=vector.element, c_list=c_list, **view)
    placeholders = {
        "$V": vector,
        "$E": vector.element,
        "$N": vector.lanes,
        "$M": vector.of("i"),
        "$U": vector.of("u"),
    }
    for placeholder, value in placeholders.items():
        text = text.replace(placeholder, str(value))
    return text.replace(" \n", "\n")


@cache
def _polynomials() -> Any:
    """Coefficients from the constant up, by group and name, as `tools/fit_polynomials.py` fits them."""
    return json.loads((TEMPLATES / "simd/math/polynomials.json").read_text(encoding="utf-8"))
