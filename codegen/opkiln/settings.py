"""What the environment decides for the generator."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("OPKILN_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("opkiln")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
