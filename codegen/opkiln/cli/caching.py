"""`cache`: what the cache holds, and clearing it."""

import json

from opkiln.build.eviction import clear, entries
from opkiln.cli.words import count, size
from opkiln.errors import BuildError
from opkiln.settings import cache_folder, cache_limit


def report_cache(*, clears: bool, as_json: bool) -> str:
    """Returns what to tell the user."""
    folder, limit = cache_folder(), cache_limit()
    try:
        freed, kept = clear(folder) if clears else (0, 0)
        listed = entries(folder)
    except OSError as error:
        raise BuildError(f"cannot use {error.filename or folder} ({error.strerror})") from None
    total = sum(entry.size for entry in listed)
    packages = sum(entry.path.parent.name == "packages" for entry in listed)
    if as_json:
        return json.dumps({"folder": str(folder), "bytes": total, "limit": limit, "packages": packages})
    if clears:
        in_use = f" Running processes are using the other {size(kept)}." if listed else ""
        return f"Removed {size(freed)} from {folder}.{in_use}"
    return f"{folder} holds {size(total)} of at most {size(limit)}, with {count(packages, 'loaded package')}."
