"""The device functions of one file."""

from dataclasses import dataclass, field

from opkiln.backends.gpu.emit.functions import NAME
from opkiln.backends.gpu.emit.library import features, prelude
from opkiln.emit.jinja import render
from opkiln.target.dialects import Dialect


@dataclass(frozen=True)
class Entry:
    """`needs` are the features that a device must have for it."""

    number: int
    name: str
    text: str
    needs: tuple[str, ...]


@dataclass
class Module:
    """Kernels that need the very same function share it, so that it compiles once."""

    name: str
    dialect: Dialect
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        return f"{self.name}_{self.dialect.name}"

    @property
    def path(self) -> str:
        return f"kernels/{self.stem}{self.dialect.suffix}"

    def add(self, text: str) -> Entry:
        if text not in self.entries:
            name = f"ok_{self.name}_{len(self.entries)}"
            needs = features(text, self.dialect)
            self.entries[text] = Entry(len(self.entries), name, text.replace(NAME, name).strip(), needs)
        return self.entries[text]

    def text(self, banner: str) -> str:
        opening = prelude(self.entries, self.dialect)
        return render("gpu/module.j2", banner=banner, prelude=opening, entries=self.entries.values())
