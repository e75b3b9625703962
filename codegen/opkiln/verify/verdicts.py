"""`opkiln verify`: one verdict for each variant of an op."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from opkiln.build.options import parse_devices
from opkiln.graph.model import GraphOp
from opkiln.ir.program import Example, Op, Program
from opkiln.reference import Scalar
from opkiln.target.devices import HOST, Device
from opkiln.verify import examples
from opkiln.verify.calls import variant_function
from opkiln.verify.compare import Checker, Mismatch
from opkiln.verify.layouts import packed, strided
from opkiln.verify.stepwise import Stepwise
from opkiln.verify.subjects import subjects_of
from opkiln.verify.trials import Trial, Trials

_STEPWISE_CASES = 3


@dataclass(frozen=True)
class Verdict:
    """A kernel is `skipped` where its op has no body for the device. That is no failure."""

    op: str
    variant: str
    passed: bool
    detail: str
    skipped: bool = False


def verify_op(op: Op, package: Any, seed: int = 0, device: Device | str | None = None) -> Iterator[Verdict]:
    """`package` is a generated package that holds `op`. One seed always draws the same cases."""
    large_sizes: dict[str, Scalar] = {}
    for subject in subjects_of(op, parse_devices(str(device or HOST))[0]):
        program = subject.program
        if not subject.has_body:
            yield Verdict(op.signature.name, program.label, True, f"no body for {subject.device.kind}", True)
            continue
        random = Random(f"{seed} {op.signature.name} {program.label}")
        own_examples = [example for example in op.examples if examples.selects(example, program)]
        trials = Trials(subject, own_examples, random)
        checker = Checker(program, variant_function(program, package, device), subject.graph is not None)
        try:
            _check(_written_trials(program, own_examples), checker, random)
            by_hand = checker.compared
            if program.statements and (subject.graph is None or trials.is_within_reach()):
                _check(_drawn_trials(trials, own_examples, large_sizes), checker, random)
            if isinstance(op, GraphOp) and subject.graph and checker.compared == by_hand:
                judge = Stepwise(subject, subject.graph, op.ops).judge
                _check(filter(None, map(judge, trials.small_cases(_STEPWISE_CASES))), checker, random)
            passed, detail = checker.compared > 0, _summary(checker, trials)
        except Mismatch as mismatch:
            passed, detail = False, str(mismatch)
        yield Verdict(op.signature.name, program.label, passed, detail)


def _check(trials: Iterable[Trial], checker: Checker, random: Random) -> None:
    for trial in trials:
        checker.check(trial, packed)
        checker.check(trial, partial(strided, random=random))


def _written_trials(program: Program, given: Sequence[Example]) -> Iterator[Trial]:
    for example in given:
        if example.outputs:
            yield Trial(examples.given_case(example, program), examples.expected_result(example, program))


def _drawn_trials(
    trials: Trials, given: Sequence[Example], large_sizes: dict[str, Scalar]
) -> Iterator[Trial]:
    program = trials.program
    trials.calibrate()
    for example in given:
        if examples.gives_inputs(example):
            case = examples.given_case(example, program)
        elif (sizing := trials.sized(example)) is None:
            raise Mismatch(f"the sizes of {examples.title(example)} do not meet the shapes and `requires`")
        elif trials.affords(sizing):
            case = trials.case(examples.title(example), sizing)
        else:
            continue
        if trial := trials.judge(case):
            yield trial
    yield from trials.standard()
    yield from trials.large(large_sizes)


def _summary(checker: Checker, trials: Trials) -> str:
    if not checker.compared:
        return f"compared nothing: {_advice(checker.program, trials.skip_reason)}"
    refusals = f", {checker.refusals} rightly refused" if checker.refusals else ""
    return f"{checker.compared:,} elements in {checker.calls} calls{refusals}"


def _advice(program: Program, skip_reason: str) -> str:
    if not program.statements:
        return "the op has no `compute` to hold it against. Add `examples` with `inputs` and `outputs`"
    reason = skip_reason or "every result was empty, NaN or decided by a near-tie"
    return f"{reason}. Add `examples` with `sizes` and `ranges` that the op accepts, or with `inputs`"
