"""The supply of names that differ from all others in a program."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import count

from opkiln.ir.expressions import BATCH_INDEX, Var
from opkiln.spec.dtypes import DType


def spelling(name: str) -> str:
    """A name as the user wrote it, without the suffix that makes it unique."""
    return name.partition(".")[0] or "batch"


class NameSupply:
    """The spec's own names become `d`, `d.2`, `d.3`; those that passes make up are `d.1'`, `d.2'`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._last: Counter[str] = Counter()

    def name(self, hint: str) -> str:
        return self._numbered(spelling(hint) + ".{}'", first=1)

    def var(self, hint: str, dtype: DType = DType.INT64) -> Var:
        return Var(self.name(hint), dtype)

    def like(self, var: Var) -> Var:
        """There is only one batch index."""
        return var if var == BATCH_INDEX else self.var(var.name, var.dtype)

    def written(self, name: str) -> str:
        """For a local or an index, which may be spelt in ways that the back ends' languages lack."""
        stem = re.sub(r"^[_\d]+", "", re.sub(r"\W", "", name.partition(".")[0], flags=re.ASCII)) or "v"
        if stem in self._taken:
            return self._numbered(stem + ".{}", first=2)
        self._taken.add(stem)
        return stem

    def identifier(self, stem: str) -> str:
        """For a port, a size or a node, which callers see: `stem`, `stem2`, `stem3`."""
        if stem in self._taken:
            return self._numbered(stem + "{}", first=2)
        self._taken.add(stem)
        return stem

    def version(self, tensor: str) -> str:
        return self._numbered(tensor + ".{}", first=1)

    def _numbered(self, pattern: str, first: int) -> str:
        for number in count(max(self._last[pattern] + 1, first)):
            if (name := pattern.replace("{}", str(number))) not in self._taken:
                break
        self._last[pattern] = number
        self._taken.add(name)
        return name
