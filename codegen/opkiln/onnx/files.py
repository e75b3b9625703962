"""Puts an import's files into a folder, and loses no edit to those of an earlier one."""

import hashlib
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import safetensors.numpy

from opkiln.onnx.documents import Specs
from opkiln.onnx.errors import ModelError
from opkiln.onnx.writing import spec_text

_SIGNATURE = b"# Written by `opkiln import-onnx`."
_BANNER = _SIGNATURE + b" Edit it freely: importing again keeps a copy of a file that has changed.\n"


@dataclass(frozen=True)
class Written:
    """`paths` has the spec first. `kept` says where each file that was in the way has been moved."""

    paths: list[Path]
    kept: dict[Path, Path]

    @property
    def messages(self) -> list[str]:
        return [f"{path} may hold edits, so it is kept as {copy}" for path, copy in self.kept.items()]


def write_specs(specs: Specs, folder: Path) -> Written:
    """Each file appears whole or not at all."""
    spec, weights = folder / f"{specs.name}.yaml", folder / f"{specs.name}.safetensors"
    arrays = {weights: safetensors.numpy.save(specs.weights)} if specs.weights else {}
    text = spec_text(specs).encode()
    files = {spec: _header(text, _checksum(arrays[weights]) if arrays else b"none") + text, **arrays}
    try:
        for path in files:
            if path.exists() and not (spec.is_file() and _SIGNATURE in spec.read_bytes()):
                raise ModelError(f"{path} is in the way: move it, or choose another folder or name")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
            for path, content in files.items():
                Path(staging, path.name).write_bytes(content)
            kept = _move_aside(_worth_keeping(files, spec, weights))
            for path in files:
                Path(staging, path.name).replace(path)
    except OSError as error:
        raise ModelError(f"cannot write to {folder} ({error.strerror or error})") from None
    return Written(list(files), kept)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()


def _header(text: bytes, weights_checksum: bytes) -> bytes:
    return _BANNER + b"# Checksums of the rest and of the weights: %s %s\n" % (
        _checksum(text),
        weights_checksum,
    )


def _worth_keeping(files: dict[Path, bytes], spec: Path, weights: Path) -> list[Path]:
    """The files that would change, unless the checksums show them to be as an import left them.

    An edited spec needs the weights that it was written for.
    """
    if not spec.is_file():
        return []
    old = spec.read_bytes()
    *header, text = old.split(b"\n", 2)
    weights_checksum = b"".join(header).rpartition(b" ")[2]
    is_edited = old != _header(text, weights_checksum) + text
    kept = [spec] if is_edited else []
    if weights in files and weights.exists() and (arrays := weights.read_bytes()) != files[weights]:
        kept += [weights] if is_edited or _checksum(arrays) != weights_checksum else []
    return kept


def _move_aside(paths: list[Path]) -> dict[Path, Path]:
    """To names that hold no earlier copy, and that a build of the folder does not read."""
    choices = ({path: path.with_name(f"{path.name}.{number}.bak") for path in paths} for number in count(1))
    moves = next(each for each in choices if not any(map(Path.exists, each.values())))
    return {path: path.rename(copy) for path, copy in moves.items()}
