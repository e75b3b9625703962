"""`opkiln.distribute`, and the callable that it returns."""

import inspect
import itertools
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, Self, TypeVar

import numpy

try:
    from distributed import Client
except ImportError as error:
    raise ImportError("opkiln.distribute needs Dask: in opkiln's folder, pip install '.[dask]'") from error

from opkiln.cluster.arguments import Arguments
from opkiln.cluster.attempt import Attempt, Interleaved
from opkiln.cluster.calls import CutCall, WholeCall
from opkiln.cluster.package import Package
from opkiln.cluster.placement import (
    Footprint,
    KeptTable,
    Placement,
    TableGroup,
    group_for_keeping,
    host_among,
)
from opkiln.cluster.upload import on_worker
from opkiln.cluster.worker import Array
from opkiln.cluster.workers import Cluster, Worker, WorkerLost

_ATTEMPTS = 5
_PAUSE_SECONDS = 0.2  # for the scheduler to hear of a loss
_Result = TypeVar("_Result")
_Work = Callable[[Attempt, Mapping[TableGroup, Sequence[Worker]]], _Result]


def distribute(
    graph: Any, client: Client, *, folder: str | os.PathLike[str] | None = None, timeout: float = 30
) -> "Remote":
    """Cuts `graph` at its annotations, sends its package to the workers, and returns it as a callable.

    `graph` is an instance of a generated class, the class, or the function. Workers read their rows of
    constant tables from the package's folder: `folder` is where they find it, if not where this process does.
    A call waits up to `timeout` seconds for a worker that it cannot do without.
    """
    package = Package.of(graph)
    if not isinstance(client, Client) or client.asynchronous:
        kind = "asynchronous" if isinstance(client, Client) else f"of type {type(client).__name__}"
        raise TypeError(f"distribute: 'client' must be a blocking dask.distributed.Client, but is {kind}")
    return Remote(package, client, os.fspath(folder or package.folder), timeout)


class Remote:
    """A graph on a cluster. It is called like the graph, from any number of threads."""

    def __init__(self, package: Package, client: Client, folder: str, timeout: float) -> None:
        self.signature = package.generated.signature
        call = inspect.signature(package.generated.__call__)
        self.__signature__ = call.replace(parameters=list(call.parameters.values())[1:])
        self._package, self._folder, self._owner = package, folder, uuid.uuid4().hex
        make_bundle = package.pieces if package.manifest.variants else package.whole
        self._cluster = Cluster(client, make_bundle, package.name, timeout)
        self._placement = Placement(self._cluster, self._owner)
        self._hosts = package.hosts
        self._numbers = itertools.count(1)
        self._placing, self._keeping = threading.Lock(), threading.RLock()

        workers = self._retry(self._cluster.wait_for_workers)
        for host in self._hosts:
            if not host_among(host, workers):
                names = ", ".join(f"'{worker.name}'" for worker in workers)
                raise ValueError(
                    f"{package.name}: the host '{host}' is no worker of this cluster, which has {names}"
                )
        weakref.finalize(self, _release_soon, client, self._owner).atexit = False

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        """A call that fails changes nothing. One that loses a worker starts again."""
        arguments = Arguments(self._package, inputs, keywords)
        kept = {name: value for name, value in arguments.inputs.items() if isinstance(value, KeptTable)}
        for name, table in kept.items():
            if (table.owner, table.name) != (self._owner, name):
                raise ValueError(
                    f"{self._package.name}: '{name}' must be a table that this object keeps as '{name}'"
                )
        manifest = self._package.manifest
        call = (
            CutCall(arguments, manifest, self._owner, self._folder)
            if manifest.variants
            else WholeCall(arguments, manifest)
        )
        one_at_a_time: AbstractContextManager[Any] = self._keeping if kept else nullcontext()
        with one_at_a_time:
            results = self._retry(partial(self._attempt, call.footprints(), call.run))
            for port in self.signature.written:
                if port.updates in kept:
                    kept[port.updates].source = None
        return arguments.deliver(results)

    def keep(self, name: str, array: Array) -> KeptTable:
        """Scatters the table `name` once. Pass the result in its place; updates then stay on the workers.

        Until its first update, a lost shard is scattered again from `array`, which must not change meanwhile.
        """
        if numpy.iscomplexobj(array):
            raise TypeError(f"'{name}' is complex, and only a real table can be kept: pass it in each call")
        table = KeptTable(name, numpy.asarray(array), self._owner, self._gather)
        with self._keeping:
            footprints = {self._group(table): Footprint(table.shape[0], {}, [table])}
            self._placement.kept.add(table)
            self._retry(partial(self._attempt, footprints, lambda attempt, assigned: None))
        return table

    def as_task(self) -> Callable[..., Any]:
        """The whole graph as a pure function that Dask tasks of your own can call, on any worker."""
        package, cluster = self._package, self._cluster
        whole = Cluster(cluster.client, package.whole, package.name, cluster.timeout)
        self._retry(whole.wait_for_workers)
        return partial(on_worker("call"), whole.package, package.generated.__name__, dict(package.settings))

    def close(self) -> None:
        """Frees the shards on the workers. Kept tables that have been updated are lost."""
        with self._keeping, self._placing, suppress(OSError):
            for table in self._placement.kept:
                table.holders.clear()
            if self._cluster.client.status == "running":
                self._cluster.client.run(on_worker("release"), self._owner, on_error="ignore")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Remote {self._package.name}>"

    def _group(self, table: KeptTable) -> TableGroup:
        name, variants = table.name, self._package.manifest.variants
        is_input = name in (port.name for port in self.signature.inputs)
        groups = {group_for_keeping(name, variant) for variant in variants if is_input}
        group = groups.pop() if len(groups) == 1 else None
        if group is None or not table.shape:
            raise ValueError(
                f"{self._package.name}: only a table can be kept, an input that every node which takes it "
                f"shards in the same way, and '{name}' is not one"
            )
        return group

    def _gather(self, table: KeptTable) -> Array:
        def work(attempt: Attempt, _: object) -> Array:
            attempt.begin_step()
            shards = [
                attempt.submit("copy", table.operand(part), on=worker)
                for part, worker in sorted(table.holders.items())
            ]
            return attempt.fetch([Interleaved(shards)])[0]  # type: ignore[no-any-return]

        with self._keeping:
            footprints = {self._group(table): Footprint(table.shape[0], {}, [table])}
            return self._retry(partial(self._attempt, footprints, work))

    def _retry(self, action: Callable[[], _Result]) -> _Result:
        """Starts again whenever a worker is lost."""
        for _ in range(_ATTEMPTS):
            if self._cluster.client.status in ("closing", "closed"):
                raise RuntimeError(f"{self._package.name}: its Dask client is closed")
            try:
                return action()
            except WorkerLost as loss:
                cause = loss
                self._cluster.forget()
                time.sleep(_PAUSE_SECONDS)
        raise RuntimeError(
            f"{self._package.name}: the cluster lost a worker in each of {_ATTEMPTS} attempts ({cause}); "
            "no input has been updated"
        ) from cause

    def _attempt(self, footprints: Mapping[TableGroup, Footprint], work: _Work[_Result]) -> _Result:
        with self._placing:
            workers, assigned = self._placement.place(footprints, self._hosts)
        attempt = Attempt(self._cluster, workers, self._package.folder, next(self._numbers))
        kept = [
            (table, assigned[group]) for group, footprint in footprints.items() for table in footprint.kept
        ]
        try:
            for table, holders in kept:
                self._scatter_table(table, holders, attempt)
            return work(attempt, assigned)
        except BaseException as error:
            if attempt.has_updated:
                self._undo(attempt, [table for table, _ in kept])
            if isinstance(error, WorkerLost) and attempt.has_had_effects:
                raise RuntimeError(
                    f"{self._package.name}: {error}, and the call cannot start again, since a node with "
                    "`effects` may have run; no input has been updated"
                ) from None
            raise
        finally:
            attempt.close()

    def _scatter_table(self, table: KeptTable, assigned: Sequence[Worker], attempt: Attempt) -> None:
        """Sends the shards that are not where they belong."""
        missing = [part for part, worker in enumerate(assigned) if table.holders.get(part) != worker]
        if not missing and table.parts == len(assigned):
            return
        if table.source is None:
            raise RuntimeError(
                f"{self._package.name}: the kept table '{table.name}' has lost updates that only a worker "
                "had, so this call has changed nothing; keep the table again from your last copy"
            )
        if table.parts != len(assigned):
            table.parts, table.holders, missing = len(assigned), {}, list(range(len(assigned)))
        attempt.begin_step()
        for part in missing:
            shard = attempt.operand(table.source[part :: len(assigned)], assigned[part])
            attempt.submit("keep", self._owner, table.operand(part)["shard"], shard, on=assigned[part])
        attempt.finish()
        with self._placing:
            for part in missing:
                self._placement.note(table, part, assigned[part])

    def _undo(self, attempt: Attempt, tables: Sequence[KeptTable]) -> None:
        """A shard whose worker cannot confirm it is no longer to be trusted."""
        for worker in {worker for table in tables for worker in table.holders.values()}:
            try:
                self._cluster.run_on(on_worker("undo"), self._owner, attempt.number, to=[worker])
            except WorkerLost:
                for table in tables:
                    table.holders = {part: other for part, other in table.holders.items() if other != worker}


def _release_soon(client: Any, owner: str) -> None:
    """The collector may call this on any thread, so it must not wait."""

    async def release() -> None:
        with suppress(Exception):
            await client.sync(
                lambda: client.run(on_worker("release"), owner, on_error="ignore"), asynchronous=True
            )

    if client.status == "running":
        client.loop.add_callback(release)
