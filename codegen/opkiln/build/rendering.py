"""Rendered sources in the cache, so that editing one spec schedules and prints no other."""

from collections.abc import Callable

from opkiln.build.cache import Cache, Record
from opkiln.emit.sources import Sources


def cached_sources(cache: Cache, key: str, render: Callable[[], Sources]) -> Sources:
    if record := cache.recall(key):
        libraries, include_dirs = record.notes["libraries"], record.notes["include_dirs"]
        return Sources(cache.fetch_texts(record.files), tuple(libraries), tuple(include_dirs))
    sources = render()
    notes = {"libraries": list(sources.libraries), "include_dirs": list(sources.include_dirs)}
    cache.remember(key, Record(cache.store_texts(sources.files), notes=notes))
    return sources
