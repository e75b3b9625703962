"""What the environment decides for the generator."""

import os
import re
from pathlib import Path

from opkiln.errors import BuildError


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
