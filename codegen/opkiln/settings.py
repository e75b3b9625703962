"""What the environment decides for the generator."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opkiln.errors import BuildError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """The IR is many small objects and few cycles, so the usual collections take a seventh of a build."""
    usual = gc.get_threshold()
    is_ours = 0 < usual[0] < _ALLOCATIONS_BETWEEN_COLLECTIONS  # not if another thread's build has raised it
    if is_ours:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(*usual)


def cache_folder() -> Path:
    if chosen := os.environ.get("OPKILN_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("opkiln")


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get("OPKILN_CACHE_SIZE") or "5G"
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise BuildError(f"OPKILN_CACHE_SIZE is '{text}', which is no size: write it like 500M or 20G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
