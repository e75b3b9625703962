"""Checks a compiled gradient or tangent against central differences, one input and direction at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np

from opkiln.autodiff import gradient_name
from opkiln.autodiff.signatures import float_ports, gradient_op_name, tangent_op_name
from opkiln.build.options import parse_devices
from opkiln.ir.program import Op, Program
from opkiln.ir.statements import Opaque
from opkiln.ir.traverse import statement_expressions, walk
from opkiln.reference import Array, Expected, OverBudget, Undecidable, evaluate, storage_dtype
from opkiln.spec.dtypes import DType
from opkiln.target.devices import HOST, Device
from opkiln.verify import examples
from opkiln.verify.calls import Case, named_outputs, variant_function
from opkiln.verify.compare import Mismatch
from opkiln.verify.sizes import free_sizes
from opkiln.verify.subjects import Subject, subjects_of
from opkiln.verify.trials import Trials
from opkiln.verify.verdicts import Verdict
from opkiln.verify.widening import widened

_CASES = 3
_ATTEMPTS = 10
_SIZES = (2, 6)
_ELEMENTS = (None, 3, 1)  # moved by each direction; a few of them can avoid a kink that all of them cannot
_SHARP = 0.1  # a comparison counts if its tolerance is below this share of its terms' magnitudes

# By the narrowest float in use: the step of a difference, and the relative error of a kernel without a bound.
_STEPS = {DType.FLOAT64: 2.0**-20, DType.FLOAT32: 2.0**-9}
_ROUNDING = {
    DType.FLOAT64: 2.0**-48,
    DType.FLOAT32: 2.0**-21,
    DType.FLOAT16: 2.0**-11,
    DType.BFLOAT16: 2.0**-8,
}
_KERNEL_SLACK = 8

_Arrays = Mapping[str, Array]
# From an input and its change: the terms of the change in the weighted outputs, and a bound on their error.
_Predictor = Callable[[str, Array], tuple[Array, float | None]]
_UNUSABLE = (OverBudget, Undecidable, IndexError, ValueError)


def checked_pairs(
    op: Op, derived: Mapping[str, Op], order: int
) -> Iterator[tuple[str, Op | None, Op | None]]:
    """The name of each derivative up to `order`, the op that it is differenced from, and itself."""
    examples = tuple(replace(example, outputs={}) for example in op.examples)
    for count in range(max(order, 1)):
        name, higher = (tangent_op_name(op.signature.name, n) for n in (count, count + 1))
        lower = op if not count else derived.get(name) and replace(derived[name], examples=examples)
        for each in (gradient_op_name(name), higher)[: 1 + bool(order)]:
            yield each, lower, derived.get(each)


def verify_gradient(
    op: Op, gradient: Op, package: Any, seed: int = 0, device: Device | str | None = None
) -> Iterator[Verdict]:
    """`gradient` may be a tangent too. `package` holds both ops.

    An op without `compute` is differenced through its own kernel.
    """
    name = gradient.signature.name
    programs = {program.label: program for program in gradient.programs}
    for subject in subjects_of(op, parse_devices(str(device or HOST))[0]):
        if (program := programs.get(subject.program.label)) is None:
            continue
        random = Random(f"{seed} {name} {program.label}")
        trials = Trials(subject, [e for e in op.examples if examples.selects(e, subject.program)], random)
        if reason := _out_of_reach(subject, trials):
            yield Verdict(name, program.label, True, reason, skipped=True)
            continue
        kind = _Checker if gradient.signature.gradient_of else _TangentChecker
        checker = kind(subject.program, program, package, device, random)
        try:
            checker.run(_cases(subject.program, trials, random))
            passed, detail = checker.is_complete, checker.summary(trials.skip_reason)
        except Mismatch as mismatch:
            passed, detail = False, str(mismatch)
        yield Verdict(name, program.label, passed, detail)


def _out_of_reach(subject: Subject, trials: Trials) -> str | None:
    if not subject.program.statements:
        return "differences of a 16-bit kernel say nothing" if _narrowest(subject.program).is_half else None
    return None if trials.is_within_reach() else "the reference cannot afford even its smallest case"


def _narrowest(program: Program) -> DType:
    statements = (statement for statement in program.statements if not isinstance(statement, Opaque))
    dtypes = {
        node.dtype for each in statements for expr in statement_expressions(each) for node in walk(expr)
    }
    dtypes.update(tensor.dtype for tensor in program.tensors.values())
    return max(dtypes & _ROUNDING.keys(), key=_ROUNDING.__getitem__)


def _cases(program: Program, trials: Trials, random: Random) -> Iterator[Case]:
    if program.statements:
        trials.calibrate()
    for attempt in range(_ATTEMPTS):
        sizing = trials.fit(
            {name: random.randint(*_SIZES) for name in free_sizes(program)}, vary=attempt % 3 > 0
        )
        if sizing and trials.affords(sizing):
            yield Case("small", trials.inputs.draw(sizing, broadcast=attempt % 3 == 2), sizing.attrs(program))


@dataclass(frozen=True)
class _Slope:
    """Of the outputs' sum, weighted by their gradients.

    `bend` is large at a kink or a jump. `noise` bounds what rounding adds, and is large at a near-tie.
    """

    value: float
    bend: float
    noise: float
    magnitude: float


class _Checker:
    def __init__(
        self, forward: Program, backward: Program, package: Any, device: Device | str | None, random: Random
    ) -> None:
        self._forward, self._backward = forward, backward
        self._reference = widened(forward) if forward.statements else None
        self._kernel: Callable[[], Any] = lambda: variant_function(forward, package, device)
        self._gradient = variant_function(backward, package, device)
        self._generator = np.random.default_rng(random.getrandbits(64))
        signature = forward.signature
        self._outputs = [port.name for port in float_ports(signature.outputs, signature)]
        self._ports = self._counterparts([port.name for port in float_ports(signature.inputs, signature)])
        self._compared = dict.fromkeys(self._ports, 0)
        self._narrowest = _narrowest(forward)
        self._differenced = DType.FLOAT64 if self._reference else self._narrowest
        self._skipped = 0
        self._skip_reason = ""

    @property
    def is_complete(self) -> bool:
        return all(self._compared.values())

    def summary(self, skip_reason: str) -> str:
        if not self.is_complete:
            names = ", ".join(self._ports[name] for name, count in self._compared.items() if not count)
            reason = (
                self._skip_reason or skip_reason or "every direction met a kink, or there were no elements"
            )
            return (
                f"compared nothing of {names}: {reason}. Add `examples` with `ranges` where the op is smooth"
            )
        skipped = f", {self._skipped} skipped at kinks or for rounding" if self._skipped else ""
        return f"{sum(self._compared.values())} directions{skipped}"

    def run(self, cases: Iterator[Case]) -> None:
        done = 0
        for case in cases:
            with np.errstate(all="ignore"):
                done += self._check(case)
            if done >= _CASES and self.is_complete:
                return

    def _check(self, case: Case) -> bool:
        if not (centre := self._outputs_at(case, case.inputs)):
            return False
        seeds = {
            name: self._generator.standard_normal(output.value.shape).astype(self._dtype(name))
            for name, output in centre.items()
        }
        predict = self._predictor(case, seeds)
        for name in (name for name in self._compared if case.inputs[name].size):
            for count in _ELEMENTS:
                self._compare(case, name, count, centre, seeds, predict)
        return True

    def _counterparts(self, inputs: list[str]) -> dict[str, str]:
        """Each input that is varied, with the derivative's port for it."""
        results = {port.name for port in self._backward.signature.outputs}
        return {name: gradient_name(name) for name in inputs if gradient_name(name) in results}

    def _predictor(self, case: Case, seeds: _Arrays) -> _Predictor:
        actual, bounds = self._call(case, {gradient_name(name): seed for name, seed in seeds.items()})

        def predict(name: str, step: Array) -> tuple[Array, float | None]:
            port = self._ports[name]
            error = float(np.where(step == 0, 0, bounds[port] * np.abs(step)).sum()) if bounds else None
            return np.where(step == 0, 0, actual[port] * step), error

        return predict

    def _call(self, case: Case, more: _Arrays) -> tuple[_Arrays, _Arrays]:
        """The derivative's results, and their `_bounds`."""
        inputs = {**case.inputs, **more}
        try:
            actual = named_outputs(self._backward, self._gradient(**inputs, **case.attrs))
        except Exception as error:
            raise Mismatch(f"the call raised {type(error).__name__} ({error}); case: {case}") from error
        results = {name: np.asarray(array).astype(np.float64) for name, array in actual.items()}
        return results, self._bounds(inputs, case)

    def _compare(
        self,
        case: Case,
        name: str,
        count: int | None,
        centre: Mapping[str, Expected],
        seeds: _Arrays,
        predict: _Predictor,
    ) -> None:
        start = case.inputs[name].astype(np.float64)
        step = self._step(name, start, count)
        after, before = (self._outputs_at(case, {**case.inputs, name: start + way}) for way in (step, -step))
        if not after or not before:
            self._skipped += 1
            return
        slope = _slope(before, centre, after, seeds)
        terms, bound = predict(name, step)
        magnitude = max(slope.magnitude, float(np.abs(terms[np.isfinite(terms)]).sum()))
        usual = slope.bend + magnitude * (
            _ROUNDING[DType.FLOAT64] + _ROUNDING[self._narrowest] * _KERNEL_SLACK
        )
        if bound is None:
            tolerance = usual + slope.noise
        else:
            # The bound covers the kernel's roundings, but not those that the widened op leaves out.
            tolerance = slope.bend + slope.noise + bound
            tolerance += magnitude * (_ROUNDING[DType.FLOAT64] + _ROUNDING[self._narrowest])
        gap = abs(terms.sum() - slope.value)
        is_flat = magnitude == 0 and bool(np.isfinite(terms).all()) and np.isfinite(tolerance)
        if not (tolerance < _SHARP * magnitude or is_flat):
            # A loop that stops once it has converged always ends at a near-tie. It may agree all the same.
            if gap <= usual < _SHARP * magnitude:
                self._compared[name] += 1
            else:
                self._skipped += 1
        elif gap <= tolerance:
            self._compared[name] += 1
        else:
            length = float(np.linalg.norm(step))
            raise Mismatch(
                f"{self._ports[name]} gives the slope {terms.sum() / length:.6g} where differences"
                f" give {slope.value / length:.6g}, within {tolerance / length:.2g}; case: {case}"
            )

    def _step(self, name: str, start: Array, count: int | None) -> Array:
        """A small change of `count` elements, which the dtype of the differenced op holds exactly."""
        dtype = self._differenced
        sizes = self._generator.uniform(0.5, 1, start.shape) * (np.abs(start) + 0.25) * _STEPS[dtype]
        step = np.where(np.isfinite(start), sizes * self._generator.choice([-1, 1], start.shape), 0)
        if count is not None:
            step = step * (self._generator.permutation(start.size) < count).reshape(start.shape)
        return np.where(step == 0, 0, (start + step).astype(storage_dtype(dtype)) - start)

    def _outputs_at(self, case: Case, inputs: _Arrays) -> dict[str, Expected] | None:
        """None unless the op takes these inputs, and its float outputs are finite."""
        program = self._reference or self._forward
        arrays = {
            name: array.astype(storage_dtype(program.tensors[name].dtype)) for name, array in inputs.items()
        }
        try:
            if self._reference:
                outputs = dict(evaluate(program, arrays, case.attrs).outputs)
            else:
                returned = named_outputs(program, self._kernel()(**arrays, **case.attrs))
                values = {name: np.asarray(returned[name]).astype(np.float64) for name in self._outputs}
                rounding = _ROUNDING[self._narrowest]
                outputs = {name: Expected(value, np.abs(value) * rounding) for name, value in values.items()}
        except _UNUSABLE as error:
            self._skip_reason = str(error)
            return None
        if not all(np.isfinite(outputs[name].value).all() for name in self._outputs):
            self._skip_reason = "the op gave NaN or infinity"
            return None
        return {name: outputs[name] for name in self._outputs}

    def _bounds(self, inputs: _Arrays, case: Case) -> dict[str, Array]:
        """How far rounding may take a right kernel of the gradient, if the reference can run it."""
        if not self._backward.statements:
            return {}
        try:
            outputs = evaluate(self._backward, inputs, case.attrs, slack=_KERNEL_SLACK / 2).outputs
            bounds = {name: output.error for name, output in outputs.items()}
            if self._narrowest.is_half:  # the reference rounds each 16-bit store too, so that is in no bound
                wide = {name: _widened_array(array) for name, array in inputs.items()}
                for name, exact in evaluate(widened(self._backward), wide, case.attrs).outputs.items():
                    bounds[name] = bounds[name] + np.abs(exact.value - outputs[name].value.astype(np.float64))
        except _UNUSABLE:
            return {}
        return bounds

    def _dtype(self, name: str) -> np.dtype[Any]:
        return storage_dtype(self._forward.tensors[name].dtype)


class _TangentChecker(_Checker):
    """A step is far too small for a 16-bit tangent, so that is the step scaled by a power of 2."""

    def _counterparts(self, inputs: list[str]) -> dict[str, str]:
        tangents = self._backward.signature.inputs[len(self._forward.signature.inputs) :]
        return {name: port.name for name, port in zip(inputs, tangents, strict=False)}

    def _step(self, name: str, start: Array, count: int | None) -> Array:
        scale = _STEPS[self._differenced]
        return (super()._step(name, start, count) / scale).astype(self._dtype(name)).astype(
            np.float64
        ) * scale

    def _predictor(self, case: Case, seeds: _Arrays) -> _Predictor:
        scale = _STEPS[self._differenced]
        ports = zip(self._backward.signature.outputs, seeds.values(), strict=True)
        weights = {port.name: seed.astype(np.float64) * scale for port, seed in ports}

        def predict(name: str, step: Array) -> tuple[Array, float | None]:
            actual, bounds = self._call(case, {self._ports[name]: (step / scale).astype(self._dtype(name))})
            terms = np.concatenate([(actual[port] * weight).ravel() for port, weight in weights.items()])
            errors = (float((bounds[port] * np.abs(weight)).sum()) for port, weight in weights.items())
            return terms, sum(errors) if bounds else None

        return predict


def _widened_array(array: Array) -> Array:
    return array if array.dtype.kind in "biu" else array.astype(np.float64)


def _slope(
    before: Mapping[str, Expected],
    centre: Mapping[str, Expected],
    after: Mapping[str, Expected],
    seeds: _Arrays,
) -> _Slope:
    """Whatever a gradient may give at a kink lies between the two one-sided differences."""
    value = bend = noise = magnitude = 0.0
    for name, seed in seeds.items():
        weights = seed.astype(np.float64)
        rise, fall = after[name].value - centre[name].value, centre[name].value - before[name].value
        errors = np.where((rise == 0) & (fall == 0), 0, after[name].error + before[name].error)
        value += float((weights * (rise + fall) / 2).sum())
        bend += float(np.abs(weights * (rise - fall)).sum())
        noise += float((np.abs(weights) * errors).sum())
        magnitude += float(np.abs(weights * (rise + fall) / 2).sum())
    return _Slope(value, bend, noise, magnitude)
