"""The process that measures rows, so that a fault on the device costs only one of them.

On a GPU a time is the device's, between events, with the L2 cache flushed before each call.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch

import opkiln
from benchmarks.contest import Outcome
from benchmarks.contestants import OPKILN
from benchmarks.handwritten.rows import COMPILED, Row, rows
from benchmarks.rows import LIBRARY
from benchmarks.worker import serve, time_round

SPEC = Path(__file__).with_name("ops.yaml")
ROUND_SECONDS = 0.06
TOLERANCES = {torch.bfloat16: 2e-2, torch.float32: 1e-4}  # of the norm

Tensors = Sequence[torch.Tensor]


class Worker:
    def __init__(self, device: str) -> None:
        self._device = device
        torch.backends.cudnn.allow_tf32 = False

    def measure(self, name: str, peers: Sequence[str], rounds: int) -> Outcome:
        """Each result is first held against that of eager torch, which therefore always runs."""
        torch.manual_seed(0)
        torch.compiler.reset()
        row = rows(self._device)[name]
        inputs = [each.requires_grad_(row.has_backward and each.is_floating_point()) for each in row.draw()]
        outcome = Outcome(name, ", ".join("x".join(map(str, each.shape)) for each in inputs), None)
        calls = {"torch": _call(row, partial(row.eager, **row.attrs), inputs)}
        expected = calls["torch"]()
        outcome.traffic = sum(each.nbytes for each in (*inputs, *expected))

        makers = {OPKILN: self._opkiln}
        if row.compiled and COMPILED in peers:
            makers[row.compiled] = _compiled
        for contestant, make in makers.items():
            try:
                call = _call(row, make(row, inputs), inputs)
                _require_agreement(call(), expected, inputs)
                calls[contestant] = call
            except Exception as error:
                outcome.failures[contestant] = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        for _ in range(rounds):
            for contestant, call in calls.items():
                outcome.rounds.setdefault(contestant, []).append(self._seconds(call))
        return outcome

    def _opkiln(self, row: Row, inputs: Tensors) -> Callable:
        spec = next(LIBRARY.glob(f"*/{row.op}.yaml"), SPEC)
        package = opkiln.load(spec, ops=[row.op], devices=self._device, gradients=row.has_backward)
        return partial(getattr(package, row.op), **row.attrs)

    def _seconds(self, call: Callable[[], Tensors]) -> float:
        if self._device == "cpu":
            return time_round(call, ROUND_SECONDS)
        from triton.testing import do_bench  # it comes with torch's builds for CUDA

        return do_bench(call, warmup=10, rep=1e3 * ROUND_SECONDS, return_mode="median") / 1e3


def _compiled(row: Row, inputs: Tensors) -> Callable:
    function = row.to_compile(*inputs, **row.attrs) if row.to_compile else partial(row.eager, **row.attrs)
    return torch.compile(function, dynamic=False)


def _call(row: Row, function: Callable, inputs: Tensors) -> Callable[[], Tensors]:
    """What is timed. It gives the first result, or the gradients of that for a seed that all share."""

    def forward() -> torch.Tensor:
        result = function(*inputs)
        return result[0] if isinstance(result, tuple) else result

    if not row.has_backward:
        return lambda: [forward()]
    leaves, result = [each for each in inputs if each.requires_grad], forward()
    seed = result.new_empty(result.shape).normal_(generator=torch.Generator(result.device).manual_seed(1))
    return lambda: torch.autograd.grad(forward(), leaves, seed)


def _require_agreement(results: Tensors, expected: Tensors, inputs: Tensors) -> None:
    tolerance = max(TOLERANCES.get(each.dtype, 0) for each in inputs)
    for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if got.shape != wanted.shape:
            raise ValueError(f"a result has the shape {tuple(got.shape)}, not {tuple(wanted.shape)}")
        error = float((got.double() - wanted.double()).norm() / wanted.double().norm())
        # A later gradient may be a long sum, or jump where rounding moves a sample into the next pixel.
        if not error < (tolerance if position == 0 else max(TOLERANCES.values())):
            raise ValueError(f"result {position} differs from torch's by {error:.2g} of its norm")


if __name__ == "__main__":
    serve(Worker(sys.argv[1]), Connection(int(sys.argv[2])))
