"""Running a built candidate: to check its results, and to time it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from opkiln.frontend.names import class_name
from opkiln.reference import Array
from opkiln.reference.values import distance
from opkiln.target.devices import HOST
from opkiln.tune.builds import Built
from opkiln.tune.workload import Workload
from opkiln.verify.calls import as_passed, named_outputs, updated_inputs, variant_function
from opkiln.verify.compare import Checker, Mismatch
from opkiln.verify.examples import TOLERANCES
from opkiln.verify.layouts import packed

Timer = Callable[[], Sequence[float]]  # the seconds of each step of one call

_SAMPLE_SECONDS = 0.002  # quicker calls are repeated
_NEAR_TIES = 1e-3  # the share of integer results, such as an argmin's, that rounding may change


class Runner:
    def __init__(self, built: Built, workload: Workload, steps: int) -> None:
        self._built, self._workload, self._steps = built, workload, steps
        self._function = variant_function(built.program, built.package, workload.subject.device)

    def results(self) -> dict[str, Array]:
        program, inputs = self._built.program, self._inputs()
        returned = named_outputs(program, self._function(**inputs, **self._workload.case.attrs))
        updated = {output: inputs[name] for name, output in updated_inputs(program).items()}
        return {name: np.asarray(array) for name, array in (updated | returned).items()}

    def check_small(self) -> None:
        """Against the reference. Raises `Mismatch`."""
        if trial := self._workload.trial:
            Checker(self._built.program, self._function, bool(self._workload.subject.graph)).check(
                trial, packed
            )

    def check(self, expected: Mapping[str, Array]) -> None:
        """Against the results of another schedule, from which only rounding sets it apart."""
        tensors = self._built.program.tensors.values()
        share = max((TOLERANCES.get(tensor.dtype, 0) for tensor in tensors), default=0)
        for name, actual in self.results().items():
            if wrong := _count_wrong(actual, expected[name], share):
                raise Mismatch(f"{wrong} of the {actual.size} elements of {name} differ from the default's")

    def timer(self) -> Timer:
        """Of the public call. A graph is timed by step, and a device without its copies."""
        workload, program, inputs = self._workload, self._built.program, self._inputs()
        attrs, call = workload.case.attrs, partial(self._function, **inputs, **workload.case.attrs)

        def whole_call() -> Sequence[float]:
            started = time.perf_counter()
            call()
            return [time.perf_counter() - started]

        measure: Timer = whole_call
        if workload.subject.graph or workload.subject.device != HOST:
            operation = getattr(self._built.package, class_name(program.signature.name))
            measure = partial(
                operation(**self._function.keywords, **attrs).bind(**as_passed(program, inputs)).time_steps,
                self._steps,
            )

        def once() -> Sequence[float]:
            for name in updated_inputs(program):  # repeated updates would drift to denormals or infinity
                inputs[name][...] = workload.case.inputs[name]
            return measure()

        started = time.perf_counter()
        once()
        repeats = math.ceil(_SAMPLE_SECONDS / (time.perf_counter() - started))
        return lambda: list(np.median([once() for _ in range(repeats)], axis=0))

    def _inputs(self) -> dict[str, Array]:
        inputs = self._workload.case.inputs
        return {**inputs, **{name: inputs[name].copy() for name in updated_inputs(self._built.program)}}


def _count_wrong(actual: Array, expected: Array, share: float) -> int:
    """Floats may differ by a `share` of the largest."""
    if actual.shape != expected.shape:
        return max(actual.size, 1)
    differs = np.atleast_1d(actual != expected)
    count = np.count_nonzero(differs)
    if expected.dtype.kind in "biu":
        return int(count) if count > (_NEAR_TIES * actual.size if share else 0) else 0
    if not count:
        return 0
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    with np.errstate(all="ignore"):
        gaps = distance(np.atleast_1d(actual)[differs], np.atleast_1d(expected)[differs])
    return int(np.count_nonzero(gaps > share * largest))
