"""What is tuned: one variant of an op on one device, with inputs of the sizes asked for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from opkiln.errors import BuildError
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.program import Example, Op, Program
from opkiln.passes.specialise import SHORT
from opkiln.reference import Result, Scalar
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import spelling_fix
from opkiln.target.devices import Device
from opkiln.verify import examples
from opkiln.verify.bench import filling_the_caches
from opkiln.verify.calls import Case
from opkiln.verify.cost import cost
from opkiln.verify.sizes import Sizing, drawn_attrs, fit, free_sizes
from opkiln.verify.subjects import Subject, subjects_of
from opkiln.verify.trials import Trial, Trials

_SMALL_SIZES = (67, 37, 19, 7, 2)  # each leaves a tail; the first that the reference can afford is taken
_SMALL_TERMS = 1_000_000


@dataclass(frozen=True)
class Wishes:
    """As the user gave them. `settings` has attrs and type variables."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)

    def check_names(self, ops: Sequence[Op]) -> None:
        """Each must mean something to one of the ops."""
        sizes = [name for op in ops for name in (*free_sizes(op.programs[0]), *_int_attrs(op.programs[0]))]
        settings = [name for op in ops for name in _settings(op.programs[0])]
        for what, given, known in (("size", self.sizes, sizes), ("attr or type", self.settings, settings)):
            for name in given:
                if name not in known:
                    fix = spelling_fix(name, dict.fromkeys(known)) if known else "there are none"
                    raise BuildError(f"there is no {what} `{name}` to set: {fix}")


@dataclass(frozen=True)
class Workload:
    """`subject` is the variant at `number`. `case` is timed, and the reference has answered `trial`."""

    op: Op
    number: int
    subject: Subject
    sizing: Sizing
    case: Case
    trial: Trial | None

    @property
    def program(self) -> Program:
        return self.op.programs[self.number]

    @property
    def sizes(self) -> dict[str, int]:
        names = sorted({*free_sizes(self.program), *_int_attrs(self.program)})
        return {name: int(self.sizing.scalars[name]) for name in names}


def workload_of(op: Op, device: Device, wishes: Wishes) -> Workload:
    """What `wishes` leave open is as in the largest example, or else fills the caches as `bench` does."""
    number = _variant(op, wishes)
    subject = list(subjects_of(op, device))[number]
    own = [example for example in op.examples if examples.selects(example, subject.program)]
    trials = Trials(subject, own, Random(0))
    has_reference = bool(subject.program.statements) and (subject.graph is None or trials.is_within_reach())
    if has_reference:
        trials.calibrate()
    sizing = _sizing(trials, _largest(own), wishes)
    trial = _small_trial(trials, sizing) if has_reference else None
    try:
        return Workload(op, number, subject, sizing, trials.case("tune", sizing), trial)
    except (MemoryError, ValueError) as error:
        raise BuildError(f"cannot make inputs for `{op.signature.name}` at these sizes: {error}") from None


def _int_attrs(program: Program) -> list[str]:
    return [attr.var.name for attr in program.signature.attrs if attr.var.dtype is DType.INT64]


def _settings(program: Program) -> list[str]:
    return [*program.types, *program.choices, *(attr.var.name for attr in program.signature.attrs)]


def _largest(given: Iterable[Example]) -> Example | None:
    sized = (e for e in given if not examples.gives_inputs(e) and (e.sizes or e.batch is not None))
    return max(sized, key=lambda e: math.prod((*e.sizes.values(), *(e.batch or ()))), default=None)


def _variant(op: Op, wishes: Wishes) -> int:
    numbers = list(range(len(op.programs)))
    for name, wanted in wishes.settings.items():
        values = [str({**program.types, **program.choices}.get(name, wanted)) for program in op.programs]
        if wanted not in values:
            fix = spelling_fix(wanted, dict.fromkeys(values))
            raise BuildError(f"`{name}` of `{op.signature.name}` cannot be {wanted}: {fix}")
        numbers = [number for number in numbers if values[number] == wanted]
    example = _largest(e for e in op.examples if any(examples.selects(e, op.programs[n]) for n in numbers))
    return next(n for n in numbers if example is None or examples.selects(example, op.programs[n]))


def _sizing(trials: Trials, example: Example | None, wishes: Wishes) -> Sizing:
    program = trials.program
    free = free_sizes(program)
    given: dict[str, Scalar] = {k: n for k, n in wishes.sizes.items() if k in (*free, *_int_attrs(program))}
    for var in (attr.var for attr in program.signature.attrs if attr.var.name in wishes.settings):
        given[var.name] = _attr_value(var.name, wishes.settings[var.name], var.dtype)

    if example:
        usual = trials.sized(example)
    else:
        usual = trials.fit({name: given[name] for name in free}) if given.keys() >= set(free) else None
        usual = usual or filling_the_caches(trials)
    random = Random(0)
    target = {**dict.fromkeys(free, 1), **drawn_attrs(program, random, vary=False)}
    target |= {**(usual.chosen if usual else {}), **given}
    batch = (int(target[BATCH_SIZE.name]),) if BATCH_SIZE.name in target else None
    if not (sizing := fit(program, target, random, pinned=given, batch=batch)):
        asked = ", ".join(f"{name}={value}" for name, value in given.items())
        raise BuildError(
            f"found no sizes{asked and f' with {asked}'} that meet the shapes and `requires` of"
            f" `{program.signature.name}`: give `--size` values that do"
        )
    return sizing


def _attr_value(name: str, text: str, dtype: DType) -> Scalar:
    try:
        if dtype is DType.BOOL:
            return bool(["false", "true"].index(text.lower()))
        return float(text) if dtype.is_float else int(text)
    except ValueError:
        expected = "true or false" if dtype is DType.BOOL else "a number" if dtype.is_float else "an integer"
        raise BuildError(f"the attr `{name}` takes {expected}, not '{text}'") from None


def _small_trial(trials: Trials, sizing: Sizing) -> Trial | None:
    """Short sizes stay as they are, so that a special plan is among what is checked."""
    long = [name for name in free_sizes(trials.program) if sizing.chosen[name] > SHORT]
    for most in _SMALL_SIZES:
        small = trials.fit({**sizing.chosen, **{name: min(sizing.chosen[name], most) for name in long}})
        if small and cost(trials.program, small.scalars).terms <= _SMALL_TERMS:
            trial = trials.judge(trials.case("small sizes", small))
            if trial and isinstance(trial.outcome, Result):
                return trial
    return None
