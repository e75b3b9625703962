"""Threads that run the most urgent job first. The jobs wait on compilers, so the GIL is no limit."""

import itertools
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import PriorityQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]


class PriorityPool:
    def __init__(self, workers: int) -> None:
        self._queue: PriorityQueue[tuple[float, int, _Job | None]] = PriorityQueue()
        self._arrival = itertools.count()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit(self, urgency: float, job: Callable[[], T], after: Iterable[Future[Any]] = ()) -> Future[T]:
        """The job joins the queue once all of `after` are done, so no thread is spent on waiting."""
        future: Future[T] = Future()
        awaited = iter(list(after))

        def enqueue(_: object = None) -> None:
            if unfinished := next((other for other in awaited if not other.done()), None):
                unfinished.add_done_callback(enqueue)
            else:
                self._queue.put((-urgency, next(self._arrival), (job, future)))

        enqueue()
        return future

    def close(self) -> None:
        """Waits for the jobs that have started, and drops the others."""
        for _ in self._threads:
            self._queue.put((-math.inf, next(self._arrival), None))
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while entry := self._queue.get()[2]:
            job, future = entry
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
