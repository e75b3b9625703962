"""A spec file's text, and places in it."""

import json
import os
import re
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from yaml.reader import Reader

from opkiln.spec.diagnostics import Diagnostic, Location, SpecError
from opkiln.spec.files import SpecText
from opkiln.spec.limits import MAX_FILE_BYTES
from opkiln.spec.suggest import did_you_mean

# The line ends that PyYAML counts, so that its marks index `SourceFile.lines`.
LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


@dataclass(frozen=True)
class SourceFile:
    name: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return LINE_BREAK.split(self.text)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in LINE_BREAK.finditer(self.text))]

    def line(self, row: int) -> str:
        return self.lines[row] if row < len(self.lines) else ""

    def at(self, row: int, column: int, width: int = 1) -> Location:
        """`row` and `column` count from 0, as in PyYAML's marks."""
        return Location(self.name, row + 1, column + 1, self.line(row), max(width, 1))

    def at_offset(self, offset: int) -> Location:
        before = LINE_BREAK.split(self.text[:offset])
        return self.at(len(before) - 1, len(before[-1]))


def refusal(location: Location, message: str, fix: str) -> SpecError:
    return SpecError([Diagnostic(location, message, fix)])


def whole_path(path: str | os.PathLike[str]) -> Location:
    return Location(os.fspath(path), 0, 0)


def read_source(path: Path | SpecText) -> SourceFile:
    name = os.fspath(path)
    data = path.text.encode(errors="surrogatepass") if isinstance(path, SpecText) else _read_bytes(path)
    if len(data) > MAX_FILE_BYTES:
        message = f"this file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise refusal(
            whole_path(path), message, "split it into several files, or give large examples as `sizes`"
        )
    # JSON and YAML 1.2 tell UTF-8, UTF-16 and UTF-32 apart by the same rule.
    encoding = json.detect_encoding(data)
    try:
        source = SourceFile(name, data.decode(encoding))
    except UnicodeDecodeError as error:
        readable = error.object[: error.start].decode(encoding, "replace")
        location = SourceFile(name, data.decode(encoding, "replace")).at_offset(len(readable))
        message = f"byte 0x{error.object[error.start]:02X} is not valid {error.encoding.upper()}"
        raise refusal(location, message, "save the file as UTF-8") from None
    if control := Reader.NON_PRINTABLE.search(source.text):
        message = f"YAML does not allow the control character U+{ord(control[0]):04X}"
        raise refusal(source.at_offset(control.start()), message, "delete it")
    return source


def _read_bytes(path: Path) -> bytes:
    place = whole_path(path)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            os.listdir(path)  # Only a folder that could not be listed gets here. This raises the cause.
        if not stat.S_ISREG(mode):
            raise refusal(place, "this is not a regular file", "name a .yaml file, or a folder of them")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise refusal(place, "there is no such file or folder", _missing_path_fix(path)) from None
    except OSError as error:
        message = f"this path cannot be read: {error.strerror}"
        raise refusal(place, message, "check the path and its permissions") from None


def _missing_path_fix(path: Path) -> str:
    try:
        match = did_you_mean(path.name, os.listdir(path.parent))
    except OSError:
        match = None
    return f"did you mean `{path.with_name(match)}`?" if match else "name a .yaml file, or a folder of them"
