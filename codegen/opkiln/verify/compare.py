"""Running a kernel on a trial, and judging what it did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opkiln.ir.program import Program
from opkiln.reference import Array, Expected, Result, as_complex, as_pairs
from opkiln.reference.values import distance
from opkiln.verify.calls import named_outputs, paired_ports, updated_inputs
from opkiln.verify.trials import Trial


class Mismatch(Exception):
    pass


@dataclass
class Checker:
    """`compared` counts only the elements whose tolerance was tight enough to say something.

    In a graph, nodes that do not depend on each other may fail in any order, after others have written.
    """

    program: Program
    function: Callable[..., Any]
    is_graph: bool = False
    calls: int = 0
    compared: int = 0
    refusals: int = 0

    def check(self, trial: Trial, layout: Callable[[Array], Array]) -> None:
        paired = paired_ports(self.program)
        inputs = {
            name: as_pairs(layout(as_complex(array))) if name in paired else layout(array)
            for name, array in trial.case.inputs.items()
        }
        try:
            self._check(trial, inputs)
        except Mismatch as mismatch:
            strides = ", ".join(
                f"{name}{[stride // array.itemsize for stride in array.strides]}"
                for name, array in inputs.items()
                if not array.flags.c_contiguous
            )
            where = f"{trial.case}, with strides {strides}" if strides else trial.case
            raise Mismatch(f"{mismatch}; case: {where}") from mismatch.__cause__

    def _check(self, trial: Trial, inputs: Mapping[str, Array]) -> None:
        self.calls += 1
        outcome, updated = trial.outcome, updated_inputs(self.program)
        try:
            returned = self.function(**inputs, **trial.case.attrs)
        except Exception as error:
            self._check_failure(outcome, error)
            _check_unchanged(trial, inputs, tuple(updated) if self.is_graph else ())
            return
        if not isinstance(outcome, Result):
            raise Mismatch(f"expected {_kind(outcome).__name__} ({outcome}), but the call succeeded")

        hidden = {output: inputs[name] for name, output in updated.items() if name in inputs}
        outputs = hidden | named_outputs(self.program, returned)
        for name, expected in outcome.outputs.items():
            self._compare(name, np.asarray(outputs[name]), expected)
        for name, output in updated.items():
            if name in inputs and inputs[name].tobytes() != np.asarray(outputs[output]).tobytes():
                raise Mismatch(f"{name} does not hold {output} after the call")
        _check_unchanged(trial, inputs, tuple(updated))

    def _check_failure(self, outcome: Result | Exception, error: Exception) -> None:
        raised = f"the call raised {type(error).__name__} ({error})"
        if not isinstance(outcome, Result):
            if not isinstance(error, (IndexError, ValueError) if self.is_graph else _kind(outcome)):
                raise Mismatch(f"expected {_kind(outcome).__name__} ({outcome}), but {raised}") from error
            self.refusals += 1
        elif not (outcome.may_fail and isinstance(error, IndexError | ValueError)):
            raise Mismatch(raised) from error

    def _compare(self, name: str, actual: Array, expected: Expected) -> None:
        dtype = self.program.tensors[name].dtype
        if (actual.dtype.name, actual.shape) != (dtype.value, expected.value.shape):
            raise Mismatch(
                f"{name} is {actual.dtype}{list(actual.shape)}, not {dtype}{list(expected.value.shape)}"
            )
        with np.errstate(all="ignore"):
            wrong = distance(np.atleast_1d(actual), np.atleast_1d(expected.value)) > expected.error
            size = np.abs(expected.value.astype(np.float64))
        if wrong.any():
            place = tuple(map(int, np.argwhere(wrong)[0]))[: actual.ndim]
            raise Mismatch(
                f"{name}{list(place)} is {actual[place].item()!r}, expected {expected.value[place].item()!r}"
                f" within {expected.error[place]:.2g} ({wrong.sum()} of {wrong.size} elements differ)"
            )
        sharp = expected.error < np.maximum(size, 1) / 2 if dtype.is_float else expected.error == 0
        self.compared += int(np.count_nonzero(sharp))


def _kind(error: Exception) -> type[Exception]:
    return IndexError if isinstance(error, IndexError) else ValueError


def _check_unchanged(trial: Trial, inputs: Mapping[str, Array], updated: tuple[str, ...]) -> None:
    for name, array in inputs.items():
        if name not in updated and array.tobytes() != trial.case.inputs[name].tobytes():
            raise Mismatch(f"the call changed {name}")
