"""The cache: files stored under their own digest, and records of the files that each step of a build made.

Every write is one rename and every read is checked, so builders need no lock, and damage is only a miss.
A build leases each entry before it looks for it, so that eviction takes nothing that it has found.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opkiln.build.leases import Lease

UNSETTLED = "unsettled"  # in place of the digest of a file that changed while it was in use

# A file this large is hashed once, and known from then on by what the file system says of it.
LARGE_BYTES = 4 << 20
_BLOCK_BYTES = 64 << 10
_DISK_BLOCK_BYTES = 4096
_CLOCK_TICK_NS = 50_000_000


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def key_of(*parts: object) -> str:
    """A digest of values that JSON can hold."""
    return digest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: str | Path) -> str | None:
    """None for a file that cannot be read."""
    try:
        # `hashlib.file_digest` would clear a large buffer for each of a package's many small files.
        with open(path, "rb", buffering=0) as file:
            hashed = hashlib.sha256()
            while block := file.read(_BLOCK_BYTES):
                hashed.update(block)
        return hashed.hexdigest()[:32]
    except OSError:
        return None


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


@dataclass(frozen=True)
class Record:
    """The result of a step: the digests of the `files` that it made, by name.

    `reads` has the digests of files outside the step's key that it turned out to need, such as headers.
    """

    files: Mapping[str, str]
    reads: Mapping[str, str] = field(default_factory=dict)
    notes: Mapping[str, list[str]] = field(default_factory=dict)


class Cache:
    """One build's view of the cache folder. Each file is hashed once, so the next build needs a new one.

    `added` estimates the bytes that the build has put there.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lease = Lease(folder)
        self.added = 0
        self._digests: dict[str, str | None] = {}

    def path(self, name: str) -> Path:
        """Where the file with this digest is."""
        return self.folder / "files" / name[:2] / name

    def store(self, data: bytes) -> str:
        name = digest(data)
        self.lease.hold([name])
        if not self._holds(name):
            self._write(self.path(name), data)
            self.note_written(self.path(name), name)
        return name

    def store_texts(self, texts: Mapping[str, str]) -> dict[str, str]:
        return {name: self.store(text.encode(errors="surrogateescape")) for name, text in texts.items()}

    def fetch_texts(self, files: Mapping[str, str]) -> dict[str, str]:
        return {
            name: self.path(file).read_bytes().decode(errors="surrogateescape")
            for name, file in files.items()
        }

    def remember(self, key: str, record: Record) -> Record:
        self.lease.hold([key])
        self._write(self._record_path(key), json.dumps(vars(record)).encode())
        return record

    def recall(self, key: str) -> Record | None:
        """The record, if its files are intact and what it read has not changed."""
        try:
            record = Record(**json.loads(self._record_path(key).read_bytes()))
            self.lease.hold([key, *record.files.values()])
            current = all(self._digest(path) == seen for path, seen in record.reads.items())
            if not (current and all(map(self._holds, record.files.values()))):
                return None
        except (OSError, ValueError, TypeError, AttributeError):
            return None
        _mark_used(self._record_path(key))
        return record

    def use_folder(self, folder: Path) -> None:
        """For an entry that is a folder, before it is written or read."""
        self.lease.hold([folder.name])
        _mark_used(folder)

    def count(self, size: int) -> None:
        """Notes a new file of `size` bytes."""
        self.added += size + _DISK_BLOCK_BYTES

    def observe(self, paths: Iterable[str], since_ns: int) -> dict[str, str]:
        """`reads` for a step that began at `since_ns`. A file that changed meanwhile will never match."""

        def settled(path: str) -> bool:
            return os.path.exists(path) and os.stat(path).st_ctime_ns < since_ns

        return {path: (settled(path) and self._digest(path)) or UNSETTLED for path in paths}

    def current_digest(self, path: str | Path) -> str | None:
        """As `file_digest`, but a large file that has been seen before is not read again."""
        try:
            status = os.stat(path)
        except OSError:
            return None
        if status.st_size < LARGE_BYTES:
            return file_digest(path)
        stamp = self._stamp_path(status)
        with suppress(OSError, ValueError):
            return str(json.loads(stamp.read_bytes()))
        # A second write within one tick of the file system's clock would leave the same stamp.
        is_settled = status.st_ctime_ns + _CLOCK_TICK_NS < time.time_ns()
        found = file_digest(path)
        if found and is_settled:
            with suppress(OSError):
                write_atomically(stamp, json.dumps(found).encode())
        return found

    def note_written(self, path: Path, name: str) -> None:
        """Notes the digest of a file that has just been written."""
        self._digests[str(path)] = name
        with suppress(OSError):  # a cache that cannot be written is only slower
            status = path.stat()
            if status.st_size >= LARGE_BYTES:
                write_atomically(self._stamp_path(status), json.dumps(name).encode())

    def _write(self, path: Path, data: bytes) -> None:
        self.count(len(data))
        write_atomically(path, data)

    def _stamp_path(self, status: os.stat_result) -> Path:
        times = (status.st_mtime_ns, status.st_ctime_ns)
        return self.folder / "stamps" / key_of(status.st_dev, status.st_ino, status.st_size, times)

    def _record_path(self, key: str) -> Path:
        return self.folder / "records" / key[:2] / f"{key}.json"

    def _holds(self, name: str) -> bool:
        return self._digest(str(self.path(name))) == name

    def _digest(self, path: str) -> str | None:
        if path not in self._digests:
            self._digests[path] = self.current_digest(path)
        return self._digests[path]
