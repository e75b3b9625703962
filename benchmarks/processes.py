"""Workers that run only while they are asked something: an idle thread pool spins against a busy one."""

import contextlib
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from typing import Any

from benchmarks.rows import ROOT


class Failure(Exception):
    """Something could not be measured. The message goes into the report."""


# Left to itself, glibc reuses freed results of up to 32 MiB in one run and faults them in afresh in the next,
# which can slow a peer tenfold. This holds it in the state that reuses them.
STEADY_MALLOC = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}

# Left to itself, JAX takes most of a GPU's memory, and multiplies matrices in TF32.
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}

THREADED_LIBRARIES = ("OMP", "OPKILN", "NUMBA", "OPENBLAS", "MKL")


def environment(**additions: str) -> dict[str, str]:
    """This process's, without settings that would keep OpenBLAS from choosing its best kernels."""
    handicaps = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in handicaps} | additions


class Process:
    """A worker, started when first needed, and again after a crash."""

    def __init__(
        self, module: str, device: str = "cpu", worker: str = "benchmarks.worker", threads: int | None = None
    ) -> None:
        self._command = sys.executable, "-m", worker, module
        self._settings = {"JAX_PLATFORMS": device, **(SHARED_GPU if device != "cpu" else {})}
        if threads:
            self._settings |= {f"{library}_NUM_THREADS": str(threads) for library in THREADED_LIBRARIES}
        self._child: subprocess.Popen[bytes] | None = None

    def ask(self, method: str, *arguments: object) -> Any:
        if self._child is None:
            self._start()
        self._signal(signal.SIGCONT)
        try:
            self._connection.send((method, arguments))
            value, error = self._connection.recv()
        except (EOFError, OSError):
            raise Failure(f"its process died with status {self.close()}") from None
        self._signal(signal.SIGSTOP)
        if error:
            raise Failure(error)
        return value

    def forget(self) -> None:
        """Frees the last row's arrays."""
        if self._child is not None:
            self.ask("forget")

    def close(self) -> int | None:
        if self._child is None:
            return None
        self._signal(signal.SIGKILL)
        self._connection.close()
        status, self._child = self._child.wait(), None
        return status

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # In a group of its own, a worker is paused with its children, and is hung up on if we are killed.
            self._child = subprocess.Popen(
                [*self._command, str(theirs.fileno())],
                cwd=ROOT,
                env=environment(**self._settings, TORCHINDUCTOR_COMPILE_THREADS="1", **STEADY_MALLOC),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)
