"""The yardstick: every core copies between ready buffers. The one input is how many bytes to move."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_helpers = ThreadPoolExecutor(CORES)


def ways(task):
    return [np.copyto]


def bind(function, task, inputs, out):
    share = int(inputs[0]) // (2 * CORES)  # Each byte is read, and written.
    own, *others = [(np.ones(share, np.uint8), np.ones(share, np.uint8)) for _ in range(CORES)]

    def call():
        copies = [_helpers.submit(function, *pair) for pair in others]
        function(*own)
        for copy in copies:
            copy.result()
        return ()

    return call
