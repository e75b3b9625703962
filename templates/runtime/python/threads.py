"""How many threads the kernels may use."""

import os
import warnings
from collections.abc import Iterator

_MOST_THREADS = 1024


def thread_limit(cores: int | None = None) -> int:
    """`cores` is OpenMP's count, which holds even once it has pinned this thread to one of them."""
    for variable in ("OPKILN_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP allows a list, with a number for each level of nesting.
        value = os.environ.get(variable, "").split(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return min(int(value), _MOST_THREADS)
        if value:
            message = f"{variable} is ignored: it must be a positive integer, but is {value!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    if cores is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cgroup_quotas()])


def cgroup_quotas(memberships: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> Iterator[int]:
    """The quota, in whole cores, of each control group that limits this process."""
    for line in _read(memberships).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        steps = group.rstrip("/").split("/")
        for depth in range(len(steps)):
            path = "/".join(steps[: depth + 1])
            if controllers:  # version 1
                words = [_read(f"{mount}/cpu{path}/cpu.cfs_{part}_us") for part in ("quota", "period")]
            else:
                words = _read(f"{mount}{path}/cpu.max").split()
            if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
                yield -(-int(words[0]) // int(words[1]))


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
