"""The standard library in a sample of its dtypes, since compiling all of them takes CI too long."""

import fcntl
import os
import re
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import opkiln
from support import SPECS, quick_compiler

# Every op keeps float32, and what is no float. Between them, these take each structure into each other dtype.
ALSO = {
    "bfloat16": (
        *("add", "gelu", "softmax", "layer_norm", "fully_connected", "linear_ce", "attention", "lstm"),
        *("selective_scan", "reduce_sum", "max_pool2d", "top_k", "adamw", "scatter_add", "cast"),
    ),
    "float16": (
        *("power", "less", "log_softmax", "rms_norm", "matmul", "conv2d", "argmax", "sort", "dropout"),
        *("sparse_lengths_sum", "sparse_lengths_mean", "sparse_lengths_weighted_sum"),
    ),
    "float64": (
        *("add", "exp", "remainder", "bias_gelu", "softmax", "add_layer_norm", "matmul", "average_pool2d"),
        *("reduce_prod", "cumsum", "adam", "heat_step", "gather", "top_k"),
    ),
}


def write_sample():
    """All workers share the folder, so a file that is up to date is left alone."""
    with _one_worker_at_a_time("specs") as shared:
        folder = shared / "sampled" / "specs"
        for path in SPECS.glob("*/*"):
            copy = folder / path.relative_to(SPECS)
            text = _narrowed(path).encode() if path.suffix == ".yaml" else path.read_bytes()
            if not copy.exists() or copy.read_bytes() != text:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(text)
    return folder


@cache
def built_once(specs):
    """The sample is not optimised, which would take five times as long: `targets/` tests the optimisers."""
    with _one_worker_at_a_time("library"), nullcontext() if specs == SPECS else quick_compiler():
        return opkiln.load(specs)


@contextmanager
def _one_worker_at_a_time(name):
    shared = Path(os.environ["OPKILN_CACHE_DIR"])
    shared.mkdir(parents=True, exist_ok=True)
    with open(shared / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield shared


def _narrowed(path):
    dropped = {dtype for dtype, names in ALSO.items() if path.stem not in names}

    def narrow(match):
        return f"{match[1]}[{', '.join(dtype for dtype in match[2].split(', ') if dtype not in dropped)}]"

    return re.sub(r"^(  \w+: )\[(float32, .*)\]$", narrow, path.read_text("utf-8"), flags=re.MULTILINE)
