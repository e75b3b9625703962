"""Cases that an op accepts, and what the reference makes of them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.program import Example, Program
from opkiln.reference import Budget, OverBudget, Refused, Result, Scalar, Undecidable, evaluate
from opkiln.verify.calls import Case, omissible_inputs
from opkiln.verify.cost import cost
from opkiln.verify.examples import run_time_attrs
from opkiln.verify.inputs import Inputs
from opkiln.verify.sizes import Sizing, drawn_attrs, fit, free_sizes
from opkiln.verify.subjects import Subject

THREADED_WORK = 300_000

_BUDGET = Budget(terms=4_200_000, steps=25_000)
_GROWTH_BUDGET = Budget(terms=_BUDGET.terms, steps=12_000)
_REPEATS_SLACK = 4
_EXAMPLE_BUDGET = Budget(terms=30_000_000, steps=400_000)
_MODEL_TERMS = 200_000_000  # enough for a few tokens of a small transformer
_TAILS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_MODEST = 20_000  # the product of a standard case's sizes
_INFORMATIVE = 0.9
_ATTEMPTS = 4
_FILL_ATTEMPTS = 40
_SCORED_DRAWS = 5


@dataclass(frozen=True)
class Trial:
    case: Case
    outcome: Result | IndexError | ValueError


class Trials:
    """Draws one variant's cases. `skip_reason` is the latest reason that a draw was of no use."""

    def __init__(self, subject: Subject | Program, examples: Sequence[Example], random: Random) -> None:
        subject = subject if isinstance(subject, Subject) else Subject(subject)
        self.program = program = subject.program
        self.inputs = Inputs(subject, examples, random)
        self._is_unchecked, self._slack = subject.runs_passthrough, subject.slack
        self.skip_reason = ""
        self._random = random
        self._sizes = free_sizes(program)
        # Attrs that only an example knows good values for.
        required = {attr.var.name for attr in program.signature.attrs if attr.default is None}
        self._hints = {
            name: value
            for example in reversed(examples)
            for name, value in run_time_attrs(example, program).items()
            if name in required and name not in self._sizes
        }

    def judge(self, case: Case, budget: Budget = _EXAMPLE_BUDGET, slack: float = 1) -> Trial | None:
        """None where the reference cannot tell, or where the case is unsafe to run."""
        try:
            result = evaluate(
                self.program, case.inputs, case.attrs, budget=budget, slack=max(self._slack, slack)
            )
            return Trial(case, result)
        except OverBudget:
            self.skip_reason = "the reference ran out of its budget"
        except Undecidable as doubt:
            self.skip_reason = f"a near-tie decides {doubt}"
        except (IndexError, ValueError) as error:
            self.skip_reason = str(error)
            if isinstance(error, Refused) or not self._is_unchecked:
                return Trial(case, error)
        return None

    def calibrate(self) -> None:
        """Finds how to fill each input so that the op neither refuses it nor answers with NaN."""
        inputs = self.inputs
        first = dict(inputs.fills)
        best, best_score = first, -1.0
        for attempt in range(_FILL_ATTEMPTS):
            inputs.fills = {
                name: options[attempt] if attempt < 3 else self._random.choice(options)
                for name, options in inputs.options.items()
            }
            if (score := self._score()) > best_score:
                best, best_score = inputs.fills, score
            if score >= _INFORMATIVE:
                break
        # Only some of the inputs needed the milder fill.
        for name in [name for name in first if best[name] is not first[name]]:
            inputs.fills = {**best, name: first[name]}
            if self._score() >= min(best_score, _INFORMATIVE):
                best = inputs.fills
        inputs.fills = best

    def standard(self) -> Iterator[Trial]:
        """Tiny, empty and long shapes, and those with tails; then extreme values and bad indices."""
        yield from self._tries("all sizes 1", dict.fromkeys(self._sizes, 1))
        yield from self._tries("tiny", self._between(1, 3), vary=True)
        for name in self._some_sizes(4):
            yield from self._tries("empty", {**self._between(2, 9), name: 0}, pinned=[name])
        for turn, tail in enumerate(self._random.sample(_TAILS, len(_TAILS))):
            favoured = self._sizes[turn % len(self._sizes) :][:1] if self._sizes else []
            yield from self._tries(
                "tails", self._with_tails(dict.fromkeys(favoured, tail)), vary=turn % 2 == 1
            )
        for name in self._some_sizes(4):
            yield from self._tries("long", self._with_tails({name: self._random.randint(260, 1100)}))
        for _ in range(2):
            yield from self._special_values()

    def large(self, hint: dict[str, Scalar]) -> Iterator[Trial]:
        """Grows one size at a time until the work is worth threads. `hint` remembers the sizes reached."""
        if hint and (trial := self._grown(hint)):
            yield trial
            return
        chosen, best = self._complete(self._between(3, 6), vary=False), None
        appetite = {name: self._random.uniform(0.2, 1) for name in self._sizes}
        setbacks = dict.fromkeys(self._sizes, 0)
        work, steps = 0.0, 0
        while work < THREADED_WORK and (growing := [name for name in setbacks if setbacks[name] < 2]):
            [name] = self._random.choices(growing, [appetite[n] / 8 ** setbacks[n] for n in growing])
            target = self._enlarged(chosen, name, 1.3 * THREADED_WORK / max(work, 1))
            trial = self._grown(target)
            if trial is None or not isinstance(trial.outcome, Result) or target[name] <= chosen[name]:
                setbacks[name] += 1
                continue
            if trial.outcome.work <= work:  # such as the rows of a table
                appetite[name] /= 2
            if trial.outcome.steps < 0.75 * steps:  # such as more bins, which leave room for more labels
                setbacks = dict.fromkeys(setbacks, 0)
            chosen, best, work, steps = target, trial, trial.outcome.work, trial.outcome.steps
        if best is not None:
            hint.update(chosen)
            yield best

    def is_within_reach(self) -> bool:
        """Whether the reference can afford even the smallest case. A large model is beyond it."""
        sizing = fit(self.program, self._complete(dict.fromkeys(self._sizes, 1), vary=False), Random(0))
        return sizing is None or cost(self.program, sizing.scalars).terms <= _BUDGET.terms / 16

    def small_cases(self, count: int) -> Iterator[Case]:
        """With sizes of about 1, 3, 9 and so on. After the first, only those that are affordable."""
        for turn in range(count):
            sizing = self.fit(self._between(3**turn, 3**turn + turn))
            if sizing is not None and (turn == 0 or cost(self.program, sizing.scalars).terms <= _MODEL_TERMS):
                yield self.case("node by node", sizing)

    def sized(self, example: Example) -> Sizing | None:
        """The sizes of an example that gives no inputs."""
        given: dict[str, Scalar] = {k: v for k, v in example.sizes.items() if k in self._sizes}
        given |= run_time_attrs(example, self.program)
        if example.batch is not None:
            given[BATCH_SIZE.name] = math.prod(example.batch)
        target = self._complete(self._between(5, 9), vary=False) | given
        return fit(self.program, target, self._random, pinned=given, batch=example.batch)

    def affords(self, sizing: Sizing) -> bool:
        return sizing.largest_tensor(self.program) <= _BUDGET.terms and (
            cost(self.program, sizing.scalars).terms <= _EXAMPLE_BUDGET.terms
        )

    def case(self, title: str, sizing: Sizing, vary: bool = False) -> Case:
        omitted = [name for name in omissible_inputs(self.program) if vary and self._random.random() < 0.6]
        return Case(title, self.inputs.draw(sizing, omitted, broadcast=vary), sizing.attrs(self.program))

    def fit(
        self, target: Mapping[str, Scalar], pinned: Collection[str] = (), vary: bool = False
    ) -> Sizing | None:
        sizing = fit(self.program, self._complete(target, vary), self._random, pinned=pinned)
        if sizing is None:
            self.skip_reason = "no sizes were found that meet the shapes and `requires`"
        return sizing

    def _complete(self, sizes: Mapping[str, Scalar], vary: bool) -> dict[str, Scalar]:
        return {**drawn_attrs(self.program, self._random, vary), **self._hints, **sizes}

    def _between(self, low: int, high: int) -> dict[str, Scalar]:
        return {name: self._random.randint(low, high) for name in self._sizes}

    def _some_sizes(self, most: int) -> list[str]:
        return self._random.sample(self._sizes, min(most, len(self._sizes)))

    def _terms(self, target: Mapping[str, Scalar]) -> float:
        sizing = self.fit(target)
        return 0 if sizing is None else cost(self.program, sizing.scalars).terms

    def _with_tails(self, given: Mapping[str, int]) -> dict[str, Scalar]:
        """Sizes with tails. To keep the case quick, those not `given` shrink first."""
        sizes = {name: self._random.choice(_TAILS) for name in self._sizes} | dict(given)
        while math.prod(sizes.values()) > _MODEST or self._terms(sizes) > 8 * _MODEST:
            if spare := [name for name in sizes if name not in given and sizes[name] > 2]:
                name = self._random.choice(spare)
                sizes[name] = self._random.randint(2, min(sizes[name] - 1, 6))
            elif spare := [name for name in given if sizes[name] > 8]:
                sizes[spare[0]] = sizes[spare[0]] // 2 + 1
            else:
                break
        return dict(sizes)

    def _enlarged(self, chosen: Mapping[str, Scalar], name: str, wanted: float) -> dict[str, Scalar]:
        """One size a few times larger, but so that the work grows by little more than `wanted`."""
        factor, most = self._random.uniform(2.5, 5), wanted * self._terms(chosen)
        while True:
            target = {**chosen, name: int(chosen[name] * factor + 1) | 1}
            if factor < 1.2 or self._terms(target) <= most:
                return target
            factor **= 0.75

    def _tries(
        self, title: str, target: Mapping[str, Scalar], pinned: Collection[str] = (), vary: bool = False
    ) -> Iterator[Trial]:
        """Draws until one succeeds. Those that fail are trials too: the kernel must refuse them."""
        for attempt in range(_ATTEMPTS):
            sizing = self.fit(target, pinned, vary and attempt < _ATTEMPTS - 1)
            if sizing is None or not self.affords(sizing):
                continue
            trial = self.judge(self.case(title, sizing, vary), _BUDGET)
            if trial is not None:
                yield trial
            if trial is None or isinstance(trial.outcome, Result):
                return

    def _special_values(self) -> Iterator[Trial]:
        if (sizing := self.fit(self._with_tails({}))) is None or not self.affords(sizing):
            return
        usual = self.case("", sizing)
        variations = {"strides of 0": self.inputs.with_repeats(usual.inputs)}
        if not self._is_unchecked:
            variations["extreme values"] = self.inputs.with_extremes(usual.inputs)
            variations["a bad index"] = self.inputs.with_bad_index(usual.inputs, sizing) or {}
        for title, inputs in variations.items():
            # Equal terms round the same way, so their errors add up rather than cancel.
            slack = _REPEATS_SLACK if title == "strides of 0" else 1
            if inputs and (trial := self.judge(Case(title, inputs, usual.attrs), _BUDGET, slack)):
                yield trial

    def _grown(self, target: dict[str, Scalar]) -> Trial | None:
        """A trial that succeeds. `target` is updated to the sizes that it has."""
        sizing = self.fit(target)
        if sizing is None or not self.affords(sizing) or any(target[n] > _BUDGET.terms for n in self._sizes):
            return None
        trial = self.judge(self.case("large", sizing), _GROWTH_BUDGET)
        if trial is None or not isinstance(trial.outcome, Result):
            return None
        target.update(sizing.chosen)
        return trial

    def _score(self) -> float:
        """The worst of a few draws, since one may meet a requirement by luck."""
        score = 1.0
        for _ in range(_SCORED_DRAWS):
            if (score := min(score, self._informative_share())) < _INFORMATIVE:
                break
        return score

    def _informative_share(self) -> float:
        """The share of the least informative output that is a number; -1 for a failure."""
        sizing = self.fit(self._between(5, 9))
        if sizing and cost(self.program, sizing.scalars).terms > _BUDGET.terms / 16:
            sizing = self.fit(self._between(1, 2))
        trial = self.judge(self.case("", sizing), _BUDGET) if sizing else None
        if trial is None or not isinstance(trial.outcome, Result):
            return -1.0
        outputs = [output for output in trial.outcome.outputs.values() if output.value.size]
        shares = (np.mean(np.isfinite(o.error) & (o.value == o.value)) for o in outputs)
        return float(min(shares, default=0.0))
