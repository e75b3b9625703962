"""Which entries of the cache are in use, so that eviction in any process leaves them.

A lease is a locked file that lists entries. The lock ends with its process, however that ends.
"""

import fcntl
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER = "leases"
_SUFFIX = ".lease"


@contextmanager
def locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Locks the folder itself: there is no lock file to leave behind, and a killed process lets go."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if another thread has forked
        os.close(descriptor)


class Lease:
    """Holds entries of the cache in `folder` until it is released or collected."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / _FOLDER
        self._path = self._folder / f"{os.urandom(8).hex()}{_SUFFIX}"
        self._names: set[str] = set()
        self._descriptors: list[int] = []
        self.release = weakref.finalize(self, _release, self._path, self._descriptors, os.getpid())

    def hold(self, names: Iterable[str]) -> None:
        """Call it before looking for the entries: what is there afterwards stays there."""
        names = set(names)
        if names <= self._names and self._path.exists():
            return
        with suppress(OSError):  # nothing is evicted from a cache that cannot be written
            self._folder.mkdir(parents=True, exist_ok=True)
            with locked(self._folder, fcntl.LOCK_SH):
                if not self._path.exists():  # at first, or since the cache was deleted
                    self._descriptors.append(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o666))
                    fcntl.flock(self._descriptors[-1], fcntl.LOCK_SH)
                    names |= self._names
                with open(self._path, "ab", buffering=0) as file:
                    file.write("".join(f"{name}\n" for name in names).encode())
            self._names |= names


def _release(path: Path, descriptors: list[int], owner: int) -> None:
    if os.getpid() == owner:  # a forked child shares its parent's lease
        with suppress(OSError):
            path.unlink()
    for descriptor in descriptors:
        os.close(descriptor)


@contextmanager
def leases_frozen(folder: Path) -> Iterator[None]:
    """No lease on the cache in `folder` grows until the block ends."""
    (folder / _FOLDER).mkdir(parents=True, exist_ok=True)
    with locked(folder / _FOLDER):
        yield


def held_names(folder: Path) -> set[str]:
    """For use under `leases_frozen`. Leases of processes that have ended are removed."""
    names: set[str] = set()
    for path in (folder / _FOLDER).glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError), open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                names.update(file.read().decode().split())
            else:
                path.unlink()
    return names
