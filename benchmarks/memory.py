"""`python -m benchmarks.memory ROW` prints the bytes that a first call touches beyond inputs and outputs.

That is the rise in peak resident memory, so it includes threads' stacks and the kernel's code. Linux only.
"""

import ctypes
import re
import sys
from pathlib import Path

import opkiln
from benchmarks.groups import GROUPS
from benchmarks.rows import Row

PR_SET_THP_DISABLE = 41


def status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def extra_bytes(row: Row) -> int:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # Huge pages round up by megabytes.
    function = getattr(opkiln.load(row.task.spec), row.task.op)
    inputs = row.inputs()
    libc.malloc_trim(0)  # Or the call could use freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_bytes("VmRSS")
    result = function(*inputs, **row.task.attrs)
    return status_bytes("VmHWM") - before - (0 if row.task.updates else result.nbytes)


if __name__ == "__main__":
    rows = {row.name: row for row in (*GROUPS["table"], *GROUPS["attention"])}
    print(extra_bytes(rows[sys.argv[1]]))
