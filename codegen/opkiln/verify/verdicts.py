"""`opkiln verify`: one verdict for each variant of an op."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from opkiln.ir.program import Example, Op, Program
from opkiln.ir.reference import Scalar
from opkiln.verify import examples
from opkiln.verify.calls import variant_function
from opkiln.verify.compare import Checker, Mismatch
from opkiln.verify.layouts import packed, strided
from opkiln.verify.trials import Trial, Trials


@dataclass(frozen=True)
class Verdict:
    op: str
    variant: str
    passed: bool
    detail: str


def verify_op(op: Op, package: Any, seed: int = 0) -> Iterator[Verdict]:
    """`package` is a generated package that holds `op`. One seed always draws the same cases."""
    large_sizes: dict[str, Scalar] = {}
    for program in op.programs:
        random = Random(f"{seed} {op.signature.name} {program.label}")
        own_examples = [example for example in op.examples if examples.selects(example, program)]
        trials = Trials(program, own_examples, random)
        checker = Checker(program, variant_function(program, package))
        try:
            for trial in _trials(trials, own_examples, large_sizes):
                checker.check(trial, packed)
                checker.check(trial, partial(strided, random=random))
            passed, detail = checker.compared > 0, _summary(checker, trials)
        except Mismatch as mismatch:
            passed, detail = False, str(mismatch)
        yield Verdict(op.signature.name, program.label, passed, detail)


def _trials(trials: Trials, given: Sequence[Example], large_sizes: dict[str, Scalar]) -> Iterator[Trial]:
    program = trials.program
    for example in given:
        if example.outputs:
            yield Trial(examples.given_case(example, program), examples.expected_result(example, program))
    if not program.statements:
        return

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
    yield from trials.everyday()
    yield from trials.large(large_sizes)


def _summary(checker: Checker, trials: Trials) -> str:
    if not checker.compared:
        return f"compared nothing: {_advice(checker.program, trials.obstacle)}"
    refusals = f", {checker.refusals} rightly refused" if checker.refusals else ""
    return f"{checker.compared:,} elements in {checker.calls} calls{refusals}"


def _advice(program: Program, obstacle: str) -> str:
    if not program.statements:
        return "the op has no `compute` to hold it against. Add `examples` with `inputs` and `outputs`"
    reason = obstacle or "every result was empty, NaN or decided by a near-tie"
    return f"{reason}. Add `examples` with `sizes` and `ranges` that the op accepts, or with `inputs`"
