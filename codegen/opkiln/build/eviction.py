"""Keeping the cache within its limit, by removing the least recently used entries that no lease holds."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opkiln.build.cache import Cache, write_atomically
from opkiln.build.leases import held_names, leases_frozen
from opkiln.settings import cache_folder, cache_limit

_HEX = "[0-9a-f]"
# Only what has these names is ever removed: the cache's folder may hold a user's files too.
_PATTERNS = (
    f"files/{_HEX * 2}/{_HEX * 32}*",
    f"records/{_HEX * 2}/{_HEX * 32}.json*",
    f"stamps/{_HEX * 32}*",
    f"packages/ops_{_HEX * 20}",
    f"onnx/{_HEX * 20}",
    "templates/*/__jinja2_*.cache",
)
_SIZE_FILE = "leases/size"  # a running total, so that a build need not list the cache
_LOW_WATER = 0.8  # of the limit: evicting this far makes the next listing a long way off


@dataclass(frozen=True)
class Entry:
    """A file, or a folder that goes as a whole."""

    path: Path
    size: int
    last_used_ns: int


@contextmanager
def opened_cache() -> Iterator[Cache]:
    """The cache, for one build. What the build uses stays, and others make room for it at the end."""
    limit = cache_limit()
    cache = Cache(cache_folder())
    try:
        yield cache
    finally:
        if cache.added:
            with suppress(OSError):  # the build's own outcome is what matters
                _account(cache.folder, cache.added, limit)
        cache.lease.release()


def clear(folder: Path) -> tuple[int, int]:
    """Removes all that is not in use. Returns the bytes that were freed, and those that stay."""
    if not folder.is_dir():
        return 0, 0
    with leases_frozen(folder):
        before = size_of(folder)
        after = _evict(folder, 0, 0)
    return max(before - after, 0), after


def size_of(folder: Path) -> int:
    return sum(entry.size for entry in entries(folder))


def entries(folder: Path) -> list[Entry]:
    """The least recently used first. A file was last used when any record that names it was."""
    found = {}
    for pattern in _PATTERNS:
        for path in folder.glob(pattern):
            with suppress(FileNotFoundError):  # a draft that has been renamed since
                found[path.name] = Entry(path, disk_usage(path), path.lstat().st_mtime_ns)
    for record in [entry for entry in found.values() if entry.path.suffix == ".json"]:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            for name in found.keys() & json.loads(record.path.read_bytes())["files"].values():
                if found[name].last_used_ns < record.last_used_ns:
                    found[name] = replace(found[name], last_used_ns=record.last_used_ns)
    return sorted(found.values(), key=lambda entry: entry.last_used_ns)


def disk_usage(path: Path) -> int:
    """Each link to a file counts for its share."""
    status = path.lstat()
    if path.is_dir() and not path.is_symlink():
        return status.st_blocks * 512 + sum(map(disk_usage, path.iterdir()))
    return max(status.st_size, status.st_blocks * 512) // max(status.st_nlink, 1)


def _account(folder: Path, added: int, limit: int) -> None:
    with leases_frozen(folder):
        with suppress(FileNotFoundError, ValueError):
            total = int((folder / _SIZE_FILE).read_bytes()) + added
            if total <= limit:
                write_atomically(folder / _SIZE_FILE, b"%d" % total)
                return
        _evict(folder, limit, int(limit * _LOW_WATER))


def _evict(folder: Path, limit: int, target: int) -> int:
    """Shrinks a cache that is over `limit` to `target`, and returns its size."""
    held = held_names(folder)
    listed = entries(folder)
    total = sum(entry.size for entry in listed)
    if total > limit:
        for entry in listed:
            # A draft's name starts with that of the entry that it is to become.
            if total > target and entry.path.name.partition(".")[0] not in held:
                total -= _remove(entry.path)
    write_atomically(folder / _SIZE_FILE, b"%d" % max(total, 0))
    return max(total, 0)


def _remove(path: Path) -> int:
    """Returns the bytes that this frees, which a file with another link does not."""
    freed = 0
    with suppress(FileNotFoundError):
        is_folder = path.is_dir() and not path.is_symlink()
        for each in (path, *(path.rglob("*") if is_folder else ())):
            status = each.lstat()
            if status.st_nlink == 1 or each.is_dir():
                freed += max(status.st_size, status.st_blocks * 512)
        shutil.rmtree(path) if is_folder else os.unlink(path)
    return freed
