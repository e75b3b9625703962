"""Rendered sources in the cache, so that editing one spec schedules and prints no other."""

from collections.abc import Callable

from opkiln.build.cache import Cache, Record
from opkiln.emit.sources import Sources

_LISTS = ("libraries", "include_dirs", "interleaved")


def cached_sources(cache: Cache, key: str, render: Callable[[], Sources]) -> Sources:
    if record := cache.recall(key):
        return Sources(
            cache.fetch_texts(record.files), **{name: tuple(record.notes[name]) for name in _LISTS}
        )
    sources = render()
    notes = {name: list(getattr(sources, name)) for name in _LISTS}
    cache.remember(key, Record(cache.store_texts(sources.files), notes=notes))
    return sources
