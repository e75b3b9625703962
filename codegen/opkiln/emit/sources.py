"""Generated C, as the build receives it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from opkiln.resources import RUNTIME


@dataclass(frozen=True)
class Sources:
    """Files by their path below one folder, which is also the include path.

    Each `.c` file is compiled by itself. Where several ops name the same path, the text is the same.
    `libraries` and `include_dirs` are what passthrough bodies need. The `interleaved` files have long
    chains of arithmetic, which gain from the compiler's instruction scheduler; tiles of registers lose by it.

    A `.cu` file is compiled by nvcc, and a `.cl` file is kept as text. Either is linked in as the bytes from
    `ok_image_<stem>` up to `ok_image_<stem>_end`, then a NUL. `weights` are files that kernels map.
    """

    files: Mapping[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    interleaved: tuple[str, ...] = ()
    weights: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def __or__(self, other: "Sources") -> "Sources":
        return Sources(
            {**self.files, **other.files},
            tuple(dict.fromkeys(self.libraries + other.libraries)),
            tuple(dict.fromkeys(self.include_dirs + other.include_dirs)),
            self.interleaved + other.interleaved,
            {**self.weights, **other.weights},
        )


@cache
def runtime_sources(folder: str, *patterns: str) -> Sources:
    """Files of `templates/runtime/<folder>`. Generated code has those of `.` and `cpu` in `runtime/`."""
    target = "runtime" if folder in (".", "cpu") else folder
    paths = (path for pattern in patterns for path in sorted((RUNTIME / folder).glob(pattern)))
    return Sources({f"{target}/{path.name}": path.read_text(encoding="utf-8") for path in paths})
