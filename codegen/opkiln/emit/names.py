"""C identifiers: the spec's own names wherever C allows them."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import count

from opkiln.ir.names import spelling

_TAKEN = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern
    false float for goto if inline int long nullptr register restrict return short signed sizeof static
    static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile
    while NULL offsetof linux unix i386 main task grid bytes scratch product result left right lane
""".split()  # noqa: SIM905
_TAKEN_PATTERN = re.compile(
    r"(ok|OK|SIMD|simd|OPKILN)_.*|[fiu](8|16|32|64)(x\d+)?(_.*)?|.*_t|[A-Z0-9_]+_(MIN|MAX|C|WIDTH)"
)


class Identifiers:
    """A scoped symbol table. A name is free again after its block, so sibling loops can both use `d`."""

    def __init__(self) -> None:
        self._spelt: dict[Hashable, str] = {}
        self._in_scope = set(_TAKEN)

    def __getitem__(self, key: Hashable) -> str:
        return self._spelt[key]

    def __setitem__(self, key: Hashable, text: str) -> None:
        self._spelt[key] = text

    def declare(self, key: Hashable, name: str) -> str:
        self[key] = self.unused(name)
        return self[key]

    def unused(self, name: str) -> str:
        stem = re.sub(r"\W", "_", spelling(name))
        if _TAKEN_PATTERN.fullmatch(stem):
            stem = f"the_{stem}_"
        numbered = (f"{stem}{'_' if stem[-1].isdigit() else ''}{number}" for number in count(2))
        chosen = stem if stem not in self._in_scope else next(n for n in numbered if self._is_free(n))
        self._in_scope.add(chosen)
        return chosen

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = set(self._in_scope)
        yield
        self._in_scope = outer

    def _is_free(self, name: str) -> bool:
        return name not in self._in_scope and not _TAKEN_PATTERN.fullmatch(name)
