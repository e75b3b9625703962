"""`opkiln bench`: the time of the public call, results allocated."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from opkiln.frontend.names import class_name
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Options
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.program import Example, Op, Program
from opkiln.reference import Array, Scalar
from opkiln.reference.binding import bind
from opkiln.target.devices import HOST, Device
from opkiln.verify import examples
from opkiln.verify.calls import Case, as_passed, named_outputs, updated_inputs, variant_function
from opkiln.verify.cost import cost
from opkiln.verify.sizes import Sizing, free_sizes
from opkiln.verify.steps import ComponentTiming, StepTiming, component_timings, plan_that_runs, step_timings
from opkiln.verify.subjects import Subject, subjects_of
from opkiln.verify.trials import Trials

_ELEMENTS = 1 << 22  # of the largest tensor, where the spec names no sizes
_TERMS = 1 << 28
_SECONDS = 0.2
_ROUNDS = range(3, 2000)
_CLOCK_TICK = 1e-9


@dataclass(frozen=True)
class Timing:
    """`seconds` is a median. `gigaflops` is None where the data decides how much is computed.

    Only a graph has `steps` and `components`.
    """

    op: str
    variant: str
    sizes: str
    seconds: float
    gigabytes_per_second: float
    gigaflops: float | None
    device: str = "cpu"
    steps: tuple[StepTiming, ...] = ()
    components: tuple[ComponentTiming, ...] = ()


def bench_op(
    op: Op, package: Any, device: Device | None = None, options: Options | None = None
) -> Iterator[Timing]:
    """A timing for each variant and each example with `sizes`; without any, at sizes that fill the caches.

    `options` are those that `package` was built with. Raises ValueError if no inputs can be found for the op.
    """
    for number, subject in enumerate(subjects_of(op, device or HOST)):
        program, plan = subject.program, None
        if not subject.has_body:
            continue
        if isinstance(op, GraphOp):
            plan = plan_that_runs(op.graphs[number], options or Options(), Device(subject.device.kind))
        own_examples = [example for example in op.examples if examples.selects(example, program)]
        function = variant_function(program, package, device)
        for case in _cases(subject, own_examples):
            step_seconds: list[float] = []
            if plan or subject.device != HOST:
                context = _bound(program, package, function.keywords, case)
                step_seconds = _medians(partial(context.time_steps, len(plan.steps) if plan else 1))
            # On a device, a call with NumPy arrays would mostly measure their copies.
            seconds = _call_seconds(program, function, case) if subject.device == HOST else sum(step_seconds)
            timing = _timing(subject, function, case, max(seconds, _CLOCK_TICK))
            steps = step_timings(plan, step_seconds) if plan else ()
            yield replace(timing, steps=steps, components=component_timings(plan, steps) if plan else ())


def _cases(subject: Subject, given: Sequence[Example]) -> Iterator[Case]:
    program = subject.program
    trials = Trials(subject, given, Random(0))
    if program.statements and (subject.graph is None or trials.is_within_reach()):
        trials.calibrate()

    sized = [e for e in given if not examples.gives_inputs(e) and (e.sizes or e.batch is not None)]
    for sizing in [trials.sized(example) for example in sized] or [filling_the_caches(trials)]:
        if sizing is None:
            raise ValueError(
                f"{program.signature.name}: found no sizes that meet the shapes and `requires`;"
                " add an example with `sizes` that do"
            )
        yield trials.case("bench", sizing)


def filling_the_caches(trials: Trials) -> Sizing | None:
    """Doubles each size in turn, for as long as memory and work stay moderate."""
    program = trials.program
    growing = free_sizes(program)
    best = trials.fit(dict.fromkeys(growing, 4))
    if best is not None and cost(program, best.scalars).terms > _TERMS:
        best = trials.fit(dict.fromkeys(growing, 1))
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


def _arguments(program: Program, case: Case) -> dict[str, Array]:
    return {**case.inputs, **{name: case.inputs[name].copy() for name in updated_inputs(program)}}


def _bound(program: Program, package: Any, settings: Mapping[str, Any], case: Case) -> Any:
    operation = getattr(package, class_name(program.signature.name))
    return operation(**settings, **case.attrs).bind(**as_passed(program, _arguments(program, case)))


def _medians(sample: Callable[[], Sequence[float]]) -> list[float]:
    """Of each figure that `sample` gives, after one call to warm up."""
    sample()
    samples: list[Sequence[float]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(samples) < _ROUNDS.start or (len(samples) < _ROUNDS.stop and time.perf_counter() < deadline):
        samples.append(sample())
    return [statistics.median(figures) for figures in zip(*samples, strict=True)]


def _call_seconds(program: Program, function: Callable[..., Any], case: Case) -> float:
    inputs = _arguments(program, case)
    arguments = {**inputs, **case.attrs}

    def sample() -> list[float]:
        for name in updated_inputs(program):  # repeated updates would drift to denormals or infinity
            inputs[name][...] = case.inputs[name]
        start = time.perf_counter()
        function(**arguments)
        return [time.perf_counter() - start]

    return _medians(sample)[0]


def _timing(subject: Subject, function: Callable[..., Any], case: Case, seconds: float) -> Timing:
    program = subject.program
    inputs = _arguments(program, case)
    outputs = named_outputs(program, function(**inputs, **case.attrs))
    moved = [*inputs.values(), *map(np.asarray, outputs.values()), *program.constants.values()]
    gigabytes = sum(array.nbytes for array in moved) / 1e9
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
        str(subject.device),
    )
