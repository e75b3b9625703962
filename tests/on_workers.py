"""Clusters on this machine's loopback, and functions for `Client.run`."""

import logging
import os
import signal
import socket
import struct
import sys
from contextlib import contextmanager, suppress

_BYTES_RECEIVED = 128  # where `tcpi_bytes_received` is in Linux's `struct tcp_info`


@contextmanager
def local_client(workers, memory_limit=0):
    """Its workers cannot import opkiln."""
    from support import require_module

    require_module("distributed")
    import dask
    from distributed import Client, LocalCluster

    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        # Else a worker that is killed twice may be given up while it restarts.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            memory_limit=memory_limit,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            preload="import sys; sys.modules['opkiln'] = None",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _runner():
    (module,) = (module for name, module in sys.modules.items() if name.startswith("opkiln_worker_"))
    return module


def shard_bytes(owner):
    return sum(shard.nbytes for shard in _runner()._callers[owner].shards.values())


def leave_room(size, dask_worker):
    """From now on this worker has `size` bytes for further shards, and nothing else counts."""
    memory, shards = dask_worker.memory_manager, _runner()._shards
    earlier = set(shards)
    memory.memory_limit = size / memory.memory_pause_fraction
    dask_worker.monitor.get_process_memory = lambda: sum(
        shard.nbytes for key, shard in shards.items() if key not in earlier
    )


def lift_limit(dask_worker):
    dask_worker.memory_manager.memory_limit = None
    del dask_worker.monitor.get_process_memory


def start_log():
    """From now on, `logged` gives the label and the first input's shape of each op that this worker calls."""
    runner = _runner()
    invoke = vars(runner).setdefault("plain_invoke", runner._invoke)
    runner.log = []

    def logging_invoke(job, arrays):
        runner.log.append((job["label"], {port: getattr(a, "shape", None) for port, a in arrays.items()}))
        return invoke(job, arrays)

    runner._invoke = logging_invoke


def logged():
    return _runner().log


def die_after_next_op():
    """This worker does the work, and is killed before it can say so."""
    runner = _runner()
    invoke = runner._invoke

    def fatal_invoke(job, arrays):
        invoke(job, arrays)
        os.kill(os.getpid(), signal.SIGKILL)

    runner._invoke = fatal_invoke


def bytes_received():
    """By each of this process's TCP connections."""
    counts = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            link = os.readlink(f"/proc/self/fd/{name}")
            if link.startswith("socket:"):
                with socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as connection:
                    facts = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED + 8)
                counts[link] = struct.unpack_from("Q", facts, _BYTES_RECEIVED)[0]
    return counts
