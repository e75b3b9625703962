"""Progress bars for long imports and builds. Outside `showing_progress`, they do nothing."""

import itertools
import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Only on a terminal. The bars are erased at the end."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    count = TaskProgressColumn("{task.completed:.0f}/{task.total:.0f}")
    columns = ("{task.description}", BarColumn(), count, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


@contextmanager
def stage(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar that lasts as long as the block. Gives the function that advances it."""
    if (bars := _bars.get()) is None:
        yield lambda: None
        return
    task = bars.add_task(description, total=total)
    try:
        yield lambda: bars.advance(task)
    finally:
        bars.remove_task(task)


def counted(description: str, items: Collection[T]) -> Iterator[T]:
    with stage(description, len(items)) as advance:
        for item in items:
            yield item
            advance()


def job_counter(description: str) -> Callable[[Future[Any]], None]:
    """Gives a function that adds a job to a bar, which shows from the first job on."""
    if (bars := _bars.get()) is None:
        return lambda job: None
    task, totals = bars.add_task(description, total=None, visible=False), itertools.count(1)

    def add(job: Future[Any]) -> None:
        bars.update(task, total=next(totals), visible=True)
        job.add_done_callback(lambda _: bars.advance(task))

    return add
