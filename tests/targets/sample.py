"""One op of each structure, with one dtype each, and the trials that every target must pass."""

import re
from functools import partial
from pathlib import Path
from random import Random

from opkiln.verify.compare import Checker
from opkiln.verify.layouts import packed, strided
from opkiln.verify.trials import Trials
from support import SPECS, quick_trials

STRICT = ("-Wall", "-Wextra", "-Werror")

# Each op's T. Its other type variables keep their first dtype.
SAMPLE = {
    "bias_gelu": "float32",  # a map with erf
    "layer_norm": "float32",  # row reductions
    "rms_norm": "float16",
    "momentum": "float64",  # in place
    "heat_step": "float32",  # a stencil
    "fed_avg": "float32",  # a column reduction
    "sparse_lengths_sum": "float32",  # a gather
    "nearest_centroid": "float32",  # argmin over a tile
    "matmul": "float32",
    "conv2d": "float32",
    "byte_product": None,
    "escape_time": None,  # a masked loop
}


def narrowed_spec(name):
    [path] = (path for folder in (SPECS, Path(__file__).parent) for path in folder.rglob(f"{name}.yaml"))

    def narrow(match):
        variable, first = match.groups()
        return f"  {variable}: [{SAMPLE[name] if variable == 'T' else first}]"

    return re.sub(r"^  (T|Index): \[(\w+).*\]$", narrow, path.read_text(), flags=re.MULTILINE)


class Exam:
    """The trials of `verify` for a kernel. The reference is the slow part, so targets share its results."""

    def __init__(self, op):
        [self.program] = op.programs
        trials = Trials(self.program, op.examples, Random(op.signature.name))
        with quick_trials(steps=5_000):
            trials.calibrate()
            self._trials = [*trials.standard(), *trials.large({})]

    def hold(self, function):
        checker = Checker(self.program, function)
        for trial in self._trials:
            checker.check(trial, packed)
            checker.check(trial, partial(strided, random=Random(checker.calls)))
        assert checker.compared > 1000
