"""What runs on a cluster's workers. It is sent to them as one file, so it may import nothing of opkiln's.

An *operand* is an array, None, or a dict that says how to come by an array; see `resolve`. Tasks never change
their operands, since Dask may run a task twice. The one exception is a kept shard, which has a journal.
"""

import importlib
import math
import os
import platform
import threading
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, BinaryIO

import numpy

Array = numpy.ndarray[Any, Any]
Operand = Any
ShardKey = tuple[str, int, int]  # the table, the part, and the number of parts

_CHUNK_BYTES = 1 << 22
_SEEK_BYTES = 1 << 16  # a gap between rows that is quicker to skip than to read


@dataclass
class _Caller:
    """What one caller has on this worker. Its attempts at calls are numbered."""

    shards: dict[ShardKey, Array] = field(default_factory=dict)
    attempt: int = 0
    abandoned: int = 0
    applied: dict[str, Any] = field(default_factory=dict)
    journal: list[tuple[Array, Array, Array]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


_identity = uuid.uuid4().hex  # a restarted worker may have the address of the old one
_lock = threading.RLock()
_packages: dict[str, ModuleType] = {}
_problems: dict[str, str | None] = {}  # by bundle
_callers: defaultdict[str, _Caller] = defaultdict(_Caller)
_shards: weakref.WeakValueDictionary[ShardKey, Array] = weakref.WeakValueDictionary()


# ---- Packages ----


def install(bundle: str, package: str, files: Mapping[str, bytes], scratch_folder: str) -> None:
    """A failure is kept for `report`, since raising it would stop a new worker from starting."""
    with _lock:
        try:
            module = _packages.get(package)
            folder = module.__path__[0] if module else os.path.join(scratch_folder, package)
            for name, data in {**files, "partial": b""}.items():
                _write(os.path.join(folder, name), data)
            importlib.invalidate_caches()
            _packages[package] = importlib.import_module(package)
            _problems[bundle] = None
        except (ImportError, OSError, SyntaxError) as error:
            machine = f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}"
            _problems[bundle] = f"({machine}): {str(error).replace(package, 'the package')}"


def _write(path: str, data: bytes) -> None:
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(f"{path}.draft", "wb") as file:
            file.write(data)
        os.replace(f"{path}.draft", path)


def report(bundle: str, dask_worker: Any) -> dict[str, Any] | None:
    """None if the bundle has not come.

    `free` is how many more bytes would not pause this worker, and `held` how many it has of each table.
    """
    if bundle not in _problems:
        return None
    memory = dask_worker.memory_manager
    limit = (memory.memory_limit or math.inf) * (memory.memory_pause_fraction or 1)
    return {
        "name": str(dask_worker.name),
        "identity": _identity,
        "free": limit - dask_worker.monitor.get_process_memory(),
        "held": _bytes_by_table(),
        "problem": _problems[bundle],
    }


def _bytes_by_table() -> dict[str, int]:
    """From copies, since a task may be adding a shard, and may hold the lock for as long as it reads one."""
    shards: dict[ShardKey, Array] = {}
    for caller in _callers.copy().values():
        shards |= caller.shards.copy()
    held: Counter[str] = Counter()
    for (table, _, _), shard in shards.items():
        held[table] += shard.nbytes
    return dict(held)


def _package(name: str) -> ModuleType:
    if name not in _packages:
        raise ConnectionError("the worker has not been sent the package")
    return _packages[name]


# ---- Operands ----


def resolve(operand: Operand) -> Any:
    match operand:
        case {"stored": path, "package": package, "dtype": dtype, "shape": shape}:
            return read_stored(os.path.join(_package(package).__path__[0], path), dtype, shape)
        case {"shard": key, "owner": owner, "source": source}:
            return _shard(owner, tuple(key), source)
        case {"slice": whole, "axis": axis, "begin": begin, "end": end, "step": step}:
            return resolve(whole)[(*[slice(None)] * axis, slice(begin, end, step))]
        case {"rows": whole, "at": rows, "axes": axes}:
            array = resolve(whole)
            return array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:])[rows]
        case {"sparse": values, "at": positions, "shape": shape, "fill": fill}:
            return _dense(resolve(values), positions, shape, fill)
        case {"joined": parts, "axis": axis}:
            return resolve(parts[0]) if len(parts) == 1 else numpy.concatenate([*map(resolve, parts)], axis)
        case {"stacked": parts, "axis": axis}:
            return numpy.stack([*map(resolve, parts)], axis)
        case {"interleaved": parts}:
            return _interleaved([*map(resolve, parts)])
    return operand


def dtype_named(name: str) -> Any:
    if name == "bfloat16":
        return numpy.dtype(importlib.import_module("ml_dtypes").bfloat16)
    return numpy.dtype(name)


def read_stored(path: str, dtype: str, shape: Sequence[int]) -> Array:
    if not math.prod(shape):
        return numpy.empty(shape, dtype_named(dtype))
    stored: Array = numpy.asarray(numpy.memmap(path, numpy.uint8, "r")).view(dtype_named(dtype))
    return stored.reshape(shape)


def _dense(values: Array, positions: Array, shape: Sequence[int], fill: float) -> Array:
    array = numpy.zeros((math.prod(shape), *values.shape[1:]), values.dtype)
    if fill:
        array[...] = fill
    array[positions] = values
    return array.reshape((*shape, *values.shape[1:]))


def _interleaved(parts: Sequence[Array]) -> Array:
    whole = numpy.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    for number, part in enumerate(parts):
        whole[number :: len(parts)] = part
    return whole


# ---- Shards ----


def _shard(owner: str, key: Any, source: Mapping[str, Any] | None) -> Array:
    caller = _callers[owner]
    if key not in caller.shards:
        if source is None:
            raise ConnectionError("the worker does not have its shard of a kept table")
        # Callers share shards, but each opens its own file: a wrong folder must not pass while another
        # caller happens to hold the rows.
        with _lock, _table_file(**source) as file:
            shard = _shards.get(key)
            if shard is None:
                _, part, parts = key
                shard = _shards[key] = _read_shard(file, part, parts, source["dtype"], source["shape"])
            caller.shards[key] = shard
    return caller.shards[key]


@contextmanager
def _table_file(path: str, dtype: str, shape: Sequence[int], label: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size != math.prod(shape) * dtype_named(dtype).itemsize:
                raise OSError("the file has the wrong size")
            yield file
    except OSError as error:
        raise RuntimeError(
            f"{label}: a worker on {platform.node()} cannot read its rows from {path} "
            f"({error.strerror or error}); copy the package's folder to every host, "
            "and give distribute() that path as `folder`"
        ) from None


def _read_shard(file: BinaryIO, part: int, parts: int, dtype: str, shape: Sequence[int]) -> Array:
    """In small reads: the pages of a mapped file would count against the worker's memory."""
    shard = numpy.empty((len(range(part, shape[0], parts)), *shape[1:]), dtype_named(dtype))
    if not shard.size:
        return shard
    rows = shard.reshape(len(shard), -1).view(numpy.uint8)
    row_bytes = rows.shape[1]
    stride = row_bytes * parts
    at_once = 1 if stride - row_bytes > _SEEK_BYTES else max(_CHUNK_BYTES // stride, 1)
    for first in range(0, len(rows), at_once):
        chunk = rows[first : first + at_once]
        file.seek(first * stride + part * row_bytes)
        data = file.read((len(chunk) - 1) * stride + row_bytes)
        chunk[...] = numpy.ndarray(chunk.shape, numpy.uint8, data, strides=(stride, 1))
    return shard


def keep(owner: str, key: Any, operand: Operand) -> None:
    """A second run must not undo the updates since the first."""
    with _lock:
        if tuple(key) not in _callers[owner].shards:
            shard = numpy.array(resolve(operand), order="C")
            _callers[owner].shards[tuple(key)] = _shards[tuple(key)] = shard


def copy(operand: Operand) -> Array:
    return numpy.array(resolve(operand))


def retain(owner: str, wanted: Mapping[str, Sequence[ShardKey]], dask_worker: Any) -> None:
    """Drops the caller's shards, but for those that `wanted` lists under this worker's address."""
    keys = set(wanted.get(dask_worker.address, ()))
    caller = _callers[owner]
    caller.shards = {key: shard for key, shard in caller.shards.items() if key in keys}


def release(owner: str) -> None:
    _callers.pop(owner, None)


def undo(owner: str, attempt: int) -> None:
    """Takes back the attempt's updates, and refuses those that are still to come."""
    caller = _callers[owner]
    with caller.lock:
        caller.abandoned = max(caller.abandoned, attempt)
        while caller.attempt == attempt and caller.journal:
            shard, rows, before = caller.journal.pop()
            shard[rows] = before


# ---- Calls ----


def call(package: str, cls: str, settings: Mapping[str, Any], /, *inputs: Any, **keywords: Any) -> Any:
    """The op as a pure function: it updates copies. Several results are a plain tuple."""
    signature = getattr(_package(package), cls).signature
    updated = {port.updates for port in signature.written}
    positions = {number for number, port in enumerate(signature.inputs) if port.name in updated}
    given = [numpy.array(value) if number in positions else value for number, value in enumerate(inputs)]
    named = {name: numpy.array(value) if name in updated else value for name, value in keywords.items()}
    results = getattr(_package(package), signature.name)(*given, **{**settings, **named})
    return tuple(results) if isinstance(results, tuple) else results


def run(job: Mapping[str, Any], operands: Mapping[str, Operand]) -> Any:
    """Calls one op. The result is its one output, or a list of them. That of a kept shard is None.

    A job with `identities` leaves out the rows that hold nothing else. One with a `journal` may update kept
    shards, and does so once however often it runs.
    """
    updates = job["updates"]
    kept = {
        port for port in updates.values() if isinstance(operands[port], dict) and "shard" in operands[port]
    }
    arrays = {port: resolve(operand) for port, operand in operands.items()}
    arrays |= {port: numpy.array(arrays[port]) for port in updates.values() if port not in kept}
    if job["batch_input"]:
        arrays[job["batch_input"]] = numpy.broadcast_to(numpy.False_, job["batch"])

    def invoke() -> Any:
        found = _invoke(job, arrays)
        if "identities" in job:
            found = [*map(_sparse, found, map(job["identities"].get, job["outputs"]))]
        results = [
            None if updates.get(port) in kept else arrays[updates[port]] if port in updates else found[number]
            for number, port in enumerate(job["outputs"])
        ]
        return results[0] if len(results) == 1 else results

    if not kept:
        return invoke()
    entry = job["journal"]
    caller = _callers[entry["owner"]]
    with caller.lock:
        if entry["attempt"] <= caller.abandoned or entry["attempt"] < caller.attempt:
            raise ConnectionError("the call that this update belongs to is over")
        if entry["attempt"] > caller.attempt:
            caller.attempt, caller.applied, caller.journal = entry["attempt"], {}, []
        if entry["update"] not in caller.applied:
            rows = _own_rows(arrays[entry["key"]], entry["part"], entry["parts"], entry["rows"])
            caller.journal += ((arrays[port], rows, arrays[port][rows]) for port in kept)
            caller.applied[entry["update"]] = invoke()
        return caller.applied[entry["update"]]


def _sparse(array: Array, identity: Any) -> Operand:
    if array.ndim < 2 or not array.size:
        return array
    rows = array.reshape(-1, array.shape[-1])
    positions = numpy.flatnonzero((rows != identity).any(1)).astype(position_dtype(len(rows)))
    return {"sparse": rows[positions], "at": positions, "shape": list(array.shape[:-1]), "fill": identity}


def position_dtype(count: int) -> Any:
    return numpy.uint32 if count < 2**32 else numpy.int64


def _own_rows(keys: Array, part: int, parts: int, rows: int) -> Array:
    keys = keys.astype(numpy.int64).ravel()
    return numpy.unique(keys[(keys >= 0) & (keys < rows) & (keys % parts == part)] // parts)


def _invoke(job: Mapping[str, Any], arrays: Mapping[str, Any]) -> Sequence[Array]:
    try:
        results = _package(job["package"])._package.find(job["op"])(**arrays, **job["keywords"])
    except (ValueError, IndexError, TypeError, MemoryError, RuntimeError) as error:
        prefix = f"{job['op']}: "
        if not str(error).startswith(prefix):
            raise
        raise type(error)(job["label"] + str(error).removeprefix(prefix)) from None
    return results if isinstance(results, tuple) else (results,)


def pick(results: Sequence[Any], number: int) -> Any:
    return results[number]
