"""`opkiln bench`: the time of the public call, results allocated."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.program import Example, Op, Program
from opkiln.ir.reference import Array, Scalar
from opkiln.ir.reference.binding import bind
from opkiln.verify import examples, fills
from opkiln.verify.calls import Case, named_outputs, updated_inputs, variant_function
from opkiln.verify.cost import cost
from opkiln.verify.sizes import Sizing, free_sizes
from opkiln.verify.trials import Trials

_ELEMENTS = 1 << 22  # of the largest tensor, where the spec names no sizes
_TERMS = 1 << 28
_SECONDS = 0.2
_ROUNDS = range(3, 2000)


@dataclass(frozen=True)
class Timing:
    """`seconds` is a median. `gigaflops` is None where the data decides how much is computed."""

    op: str
    variant: str
    sizes: str
    seconds: float
    gigabytes_per_second: float
    gigaflops: float | None


def bench_op(op: Op, package: Any) -> Iterator[Timing]:
    """A timing for each variant and each example with `sizes`; without any, at sizes that fill the caches.

    Raises ValueError if no inputs can be found for the op.
    """
    for program in op.programs:
        own_examples = [example for example in op.examples if examples.selects(example, program)]
        function = variant_function(program, package)
        for case in _cases(program, own_examples):
            yield _timing(program, function, case)


def _cases(program: Program, given: Sequence[Example]) -> Iterator[Case]:
    trials = Trials(program, given, Random(0))
    if program.statements:
        trials.calibrate()
    else:  # nothing says what its integers mean, and 0 is the safest subscript
        for name in trials.inputs.fills:
            if program.tensors[name].dtype.is_integer and trials.inputs.fills[name] is not fills.shares:
                trials.inputs.fills[name] = fills.zeros

    sized = [e for e in given if not examples.gives_inputs(e) and (e.sizes or e.batch is not None)]
    for sizing in [trials.sized(example) for example in sized] or [_filling_the_caches(trials)]:
        if sizing is None:
            raise ValueError(
                f"{program.signature.name}: found no sizes that meet the shapes and `requires`;"
                " add an example with `sizes` that do"
            )
        yield trials.case("bench", sizing)


def _filling_the_caches(trials: Trials) -> Sizing | None:
    """Doubles each size in turn, for as long as memory and work stay moderate."""
    program = trials.program
    growing = free_sizes(program)
    best = trials.fit(dict.fromkeys(growing, 4))
    while best is not None and growing:
        name = growing.pop(0)
        larger = trials.fit({**best.chosen, name: 2 * best.chosen[name]}, pinned=[name])
        if larger is None or larger.largest_tensor(program) > _ELEMENTS or larger.chosen[name] > _ELEMENTS:
            continue
        if cost(program, larger.scalars).terms <= _TERMS and _volume(larger) > _volume(best):
            best = larger
            growing.append(name)
    return best


def _volume(sizing: Sizing) -> Scalar:
    return sum(sizing.chosen.values())


def _timing(program: Program, function: Callable[..., Any], case: Case) -> Timing:
    updated = {name: case.inputs[name].copy() for name in updated_inputs(program)}
    arguments = {**case.inputs, **updated, **case.attrs}
    outputs = named_outputs(program, function(**arguments))
    moved: list[Array] = [*case.inputs.values(), *map(np.asarray, outputs.values())]
    gigabytes = sum(array.nbytes for array in moved) / 1e9
    del outputs, moved

    samples: list[float] = []
    while len(samples) < _ROUNDS.start or (sum(samples) < _SECONDS and len(samples) < _ROUNDS.stop):
        for name, array in updated.items():  # repeated updates would drift to denormals or infinity
            array[...] = case.inputs[name]
        start = time.perf_counter()
        function(**arguments)
        samples.append(time.perf_counter() - start)
    seconds = statistics.median(samples)

    scalars = bind(program, {name: array.shape for name, array in case.inputs.items()}, case.attrs).scalars
    names = sorted(free_sizes(program), key=lambda name: name != BATCH_SIZE.name)
    flops = cost(program, scalars).flops
    return Timing(
        program.signature.name,
        program.label,
        ", ".join(f"{name}={scalars[name]}" for name in names),
        seconds,
        gigabytes / seconds,
        None if flops is None else flops / 1e9 / seconds,
    )
