"""The workers that have the package, and tasks on them.

Tasks are tied to workers, since shards are. Dask would hold such a task for ever if its worker died, so
whoever waits here also watches the workers, and raises `WorkerLost` for the caller to start again.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, Future, KilledWorker

from opkiln.cluster.package import Bundle
from opkiln.cluster.upload import on_worker, plugin_for, with_worker

_WATCH_SECONDS = 0.1
_DISRUPTIONS: tuple[type[BaseException], ...] = (
    OSError,
    KilledWorker,
    concurrent.futures.CancelledError,
    asyncio.CancelledError,
)


class WorkerLost(Exception):
    """A worker or its data went away. The work can be done again."""


@dataclass(frozen=True)
class Worker:
    address: str
    name: str
    identity: str
    free: float = field(compare=False)
    held: Mapping[str, int] = field(compare=False)

    def room_for(self, tables: Iterable[str]) -> float:
        """In bytes, as of its last report. What it holds of these tables is used again, or dropped."""
        return self.free + sum(self.held.get(table, 0) for table in tables)

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name == self.address else f"'{self.name}' at {self.address}"


@contextmanager
def disruptions_as_lost(*others: type[Exception]) -> Iterator[None]:
    kinds = _DISRUPTIONS + others
    try:
        yield
    except kinds as error:
        raise WorkerLost(str(error) or type(error).__name__) from error


class Cluster:
    """`label` starts every message. `timeout` is how long to wait for workers that are needed."""

    def __init__(self, client: Client, make_bundle: Callable[[], Bundle], label: str, timeout: float) -> None:
        self.client: Any = client  # most of its methods have no types
        self.label, self.timeout = label, timeout
        self._make_bundle = make_bundle
        bundle = make_bundle()
        self.package, self._bundle = bundle.package, bundle.name
        self._known: dict[str, Worker] = {}
        self._lock = threading.Lock()

    def wait_for_workers(self, is_enough: Callable[[Sequence[Worker]], bool] = bool) -> list[Worker]:
        """The workers, as soon as they are enough, or once the time is up. There is at least one."""
        deadline = time.monotonic() + self.timeout
        while True:
            workers = self._present()
            is_late = time.monotonic() > deadline
            if workers and (is_late or is_enough(workers)):
                return workers
            if is_late:
                raise RuntimeError(
                    f"{self.label}: the cluster has had no workers for {self.timeout:g} seconds"
                )
            time.sleep(_WATCH_SECONDS)

    def forget(self) -> None:
        """Has the workers report again. After a loss, an address may belong to a new process."""
        with self._lock:
            self._known = {}

    def _present(self) -> list[Worker]:
        with self._lock, disruptions_as_lost():
            addresses = list(self.client.nthreads())
            if new := [address for address in addresses if address not in self._known]:
                reports = self._reports(new)
                if None in reports.values():
                    self.client.register_plugin(plugin_for(self._make_bundle()), name=self._bundle)
                    reports = self._reports(new)
                self._known |= {a: self._admit(a, report) for a, report in reports.items() if report}
            self._known = {address: self._known[address] for address in addresses if address in self._known}
            return sorted(self._known.values(), key=lambda worker: (len(worker.name), worker.name))

    def _reports(self, addresses: list[str]) -> dict[str, Any]:
        """None from a worker that lacks the package, and nothing from one that cannot be reached."""
        ask = with_worker("report", self._bundle)
        answers = self.watch(lambda: self.client.run(ask, workers=addresses, on_error="return"), addresses)
        for answer in answers.values():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}

    def _admit(self, address: str, report: dict[str, Any]) -> Worker:
        worker = Worker(address, report["name"], report["identity"], report["free"], report["held"])
        if report["problem"]:
            raise RuntimeError(
                f"{self.label}: the worker {worker} cannot run this package {report['problem']}"
            )
        return worker

    def submit(self, function: str, *arguments: Any, among: Iterable[Worker]) -> Future[Any]:
        key, addresses = f"{self.label}-{uuid.uuid4().hex}", [worker.address for worker in among]
        with disruptions_as_lost():
            future: Future[Any] = self.client.submit(
                on_worker(function), *arguments, key=key, workers=addresses
            )
        return future

    def scatter(self, array: Any, among: Sequence[Worker]) -> Future[Any]:
        addresses = [worker.address for worker in among]
        with disruptions_as_lost(KeyError):  # the scheduler's word for a worker that has left
            (future,) = self.watch(lambda: self.client.scatter([array], addresses, hash=False), addresses)
        return future  # type: ignore[no-any-return]

    def wait(self, future: Any, workers: Sequence[Worker]) -> None:
        """Raises the task's error, if it has one."""
        while future.status != "finished":
            try:
                error = future.exception(timeout=_WATCH_SECONDS)
            except TimeoutError:
                self._check([worker.address for worker in workers])
                continue
            if error is not None:
                with disruptions_as_lost():
                    raise error
            if future.status in ("cancelled", "lost"):
                raise WorkerLost(f"a task was {future.status}")

    def gather(self, nested: Any, workers: Sequence[Worker]) -> Any:
        return self.watch(lambda: self.client.gather(nested), [worker.address for worker in workers])

    def run_on(self, function: Callable[..., Any], *arguments: Any, to: Sequence[Worker]) -> None:
        """Calls `function` on each of the workers, outside the queue of tasks."""
        addresses = [worker.address for worker in to]
        self.watch(lambda: self.client.run(function, *arguments, workers=addresses), addresses)

    def watch(self, start: Callable[[], Awaitable[Any]], addresses: Sequence[str]) -> Any:
        """On the client's own loop its methods return awaitables, which can be abandoned."""

        async def outcome() -> Any:
            return await self.client.sync(start, asynchronous=True)

        pending = asyncio.run_coroutine_threadsafe(outcome(), self.client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([pending], _WATCH_SECONDS).done and not pending.cancelled():
                self._check(addresses)
            with disruptions_as_lost():
                return pending.result()
        finally:
            pending.cancel()

    def _check(self, addresses: Sequence[str]) -> None:
        with disruptions_as_lost():
            present = self.client.nthreads()
        for address in addresses:
            if address not in present:
                raise WorkerLost(f"the worker at {address} left")
