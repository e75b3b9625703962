"""Running a whole program."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opkiln.ir.expressions import Var
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import DerivedSize, Port, Program, Requirement
from opkiln.ir.statements import Define, Loop, Opaque, Statement
from opkiln.ir.traverse import free_vars, loads, tensors_read
from opkiln.reference.binding import Binding, Refused, Scalar, Shape, bind, frame_of, scalar, shape_of
from opkiln.reference.casts import rounded
from opkiln.reference.definitions import run_definition
from opkiln.reference.loops import run_loop
from opkiln.reference.machine import Budget, Machine, Undecidable
from opkiln.reference.rounding import RoundingMachine
from opkiln.reference.values import Array, Value, storage_dtype, working_dtype
from opkiln.spec.limits import MAX_OPEN_SIZE


@dataclass(frozen=True)
class Expected:
    """An output. A right kernel is within `error` of `value`; an infinite error allows anything."""

    value: Array
    error: Array


@dataclass(frozen=True)
class Result:
    outputs: Mapping[str, Expected]
    may_fail: bool = False  # a near-tie chose what was read
    work: float = 0  # the terms of the busiest statement
    steps: int = 0  # as `Budget` counts them


def evaluate(
    program: Program,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Scalar] | None = None,
    *,
    budget: Budget | None = None,
    slack: float = 1.0,
    batch: Shape = (),
) -> Result:
    """Runs `compute`, and changes no input. `slack` multiplies the error allowed to each rounding.

    A complex input or output is `as_pairs`.
    `attrs` also holds any `given_sizes`, and the inputs' `...` broadcast against `batch`.
    Raises ValueError or IndexError where a kernel must, `Undecidable` where it may, and `OverBudget`.
    """
    binding = _bind(program, inputs, attrs or {}, batch)
    run = _Run(program, binding, Machine(budget, slack), budget or Budget())
    with np.errstate(all="ignore"):
        try:
            return run.result(inputs)
        except (IndexError, ValueError) as error:
            if run.machine.doubted:
                raise Undecidable(str(error)) from error
            raise


def compute(
    program: Program,
    inputs: Mapping[str, Array],
    attrs: Mapping[str, Scalar] | None = None,
    *,
    budget: Budget | None = None,
    batch: Shape = (),
) -> dict[str, Array]:
    """As `evaluate`, but gives the outputs that a kernel would: each operation rounds to its own dtype."""
    binding = _bind(program, inputs, attrs or {}, batch)
    with np.errstate(all="ignore"):
        result = _Run(program, binding, RoundingMachine(budget), budget or Budget()).result(inputs)
    return {name: output.value for name, output in result.outputs.items()}


def _bind(
    program: Program, inputs: Mapping[str, Array], attrs: Mapping[str, Scalar], batch: Shape
) -> Binding:
    for port in program.signature.inputs:
        if port.name not in inputs and port.default is None:
            raise TypeError(f"{program.signature.name} needs the input {port.name}")
    return bind(program, {name: array.shape for name, array in inputs.items()}, attrs, batch)


def _made_by(statement: Statement) -> list[str]:
    if isinstance(statement, Opaque):
        raise NotImplementedError("a passthrough body cannot be interpreted")
    return [statement.target] if isinstance(statement, Define) else [c.tensor for c in statement.carried]


def _read_by(requirement: Requirement) -> set[str]:
    return {load.tensor for load in loads(requirement.condition)}


def _lifetimes(program: Program) -> tuple[Mapping[int, list[Requirement]], Mapping[int, list[str]]]:
    """After each number of statements: the requirements to test, and then the tensors that are done with."""
    made: dict[str, int] = {}
    last_use: dict[str, int] = {}
    for done, statement in enumerate(program.statements, 1):
        made.update(dict.fromkeys(_made_by(statement), done))
        assert not isinstance(statement, Opaque)
        last_use.update(dict.fromkeys([*_made_by(statement), *tensors_read(statement)], done))

    tests, releases = defaultdict(list), defaultdict(list)
    for requirement in program.requirements:
        read = _read_by(requirement)
        sizes = free_vars(requirement.condition)
        for size in reversed(program.signature.bindings):
            if isinstance(size, DerivedSize) and Var(size.name) in sizes:
                sizes |= free_vars(size.value)
        awaited = [program.final_after.get(var.name, "") for var in sizes]
        done = max((made.get(name, 0) for name in (*read, *awaited)), default=0)
        tests[done].append(requirement)
        last_use.update((name, max(done, last_use.get(name, 0))) for name in read)
    results = {port.name for port in program.signature.outputs} | set(program.signature.sizes)
    for name in last_use.keys() - results:
        releases[last_use[name]].append(name)
    return tests, releases


@dataclass
class _Run:
    program: Program
    binding: Binding
    machine: Machine
    budget: Budget

    def result(self, inputs: Mapping[str, Array]) -> Result:
        signature = self.program.signature
        for port in signature.inputs:
            self.machine.tensors[port.name] = self._input(port, inputs.get(port.name))
        for name, array in self.program.constants.items():
            self.machine.tensors[name] = Value(np.asarray(array))
        work = self._execute_all(self.program.statements)
        counts = (size.name for size in counted_sizes(self.program))
        scalars = {**self.binding.scalars, **self._final_sizes(counts)}
        outputs = {port.name: self._output(port, scalars) for port in signature.outputs}
        return Result(outputs, self.machine.doubted, work, self.machine.steps)

    def _execute_all(self, statements: Sequence[Statement]) -> float:
        """Returns the terms of the busiest."""
        tests, releases = _lifetimes(self.program)
        self._check(tests[0])
        work: float = 0
        for done, statement in enumerate(statements, 1):
            work = max(work, self._execute(statement))
            made = _made_by(statement)
            if final := [size for size, last in self.program.final_after.items() if last in made]:
                self._settle(final)
            self._check(tests[done])
            for name in releases[done]:
                self.machine.tensors.pop(name, None)
        return work

    def _shape(self, name: str) -> tuple[int, ...]:
        shape = shape_of(self.program.tensors[name].shape, self.binding.scalars)
        if math.prod(shape) > self.budget.terms:
            self.machine.spend(math.prod(shape))
        return shape

    def _input(self, port: Port, array: Array | None) -> Value:
        dtype, shape = self.program.tensors[port.name].dtype, self._shape(port.name)
        if array is None:
            default = np.array(port.default).astype(working_dtype(dtype))
            return Value(np.broadcast_to(rounded(Value(default), dtype).data, shape))
        if array.dtype != storage_dtype(dtype):
            raise TypeError(f"{port.name} must be {dtype}, not {array.dtype}")
        if port.batched:
            array = np.broadcast_to(array, self.binding.batch + shape[1:]).reshape(shape)
        return Value(np.asarray(array))

    def _check(self, requirements: Iterable[Requirement]) -> None:
        for requirement in requirements:
            holds = self.machine.value(requirement.condition, frame_of(self.binding.scalars))
            if self.machine.doubts([holds]).any():
                raise Undecidable(requirement.source.text)
            if not holds.data.all():
                raise Refused(f"{self.program.signature.name} requires {requirement.source.text}")

    def _execute(self, statement: Statement) -> float:
        """Returns the number of terms."""
        machine, before = self.machine, self.machine.terms
        if isinstance(statement, Define):
            self._allocate(statement.target)
            run_definition(statement, machine, frame_of(self.binding.scalars))
        elif isinstance(statement, Loop):
            for carried in statement.carried:
                tensor = self._allocate(carried.tensor)
                if carried.initial is not None:
                    initial = machine.tensors[carried.initial]
                    tensor.data[...], tensor.bound[...] = initial.data, initial.bound
            run_loop(statement, machine, frame_of(self.binding.scalars))
        return machine.terms - before

    def _allocate(self, name: str) -> Value:
        self.machine.allocate(name, self.program.tensors[name].dtype, self._shape(name))
        return self.machine.tensors[name]

    def _final_sizes(self, names: Iterable[str]) -> dict[str, int]:
        sizes = {}
        for name in names:
            final, capacity = self.machine.tensors[name], self.binding.scalars.get(name, MAX_OPEN_SIZE)
            if final.bound.any():
                raise Undecidable(f"the final value of {name}")
            sizes[name] = int(final.data)
            if not 0 <= sizes[name] <= capacity:
                raise ValueError(f"{name} is {sizes[name]}, outside 0 to {capacity}")
        return sizes

    def _settle(self, names: Sequence[str]) -> None:
        """From here on these sizes have their final values, in tensors and in later capacities too."""
        scalars, tensors = {**self.binding.scalars, **self._final_sizes(names)}, self.machine.tensors
        for size in self.program.signature.bindings:
            if not isinstance(size, DerivedSize) or size.is_open or size.name in tensors:
                continue
            if all(var.name in scalars for var in free_vars(size.value)):
                scalars[size.name] = scalar(size.value, scalars)
        self.binding = replace(self.binding, scalars=scalars)
        for name, value in tensors.items():
            kept: tuple[Any, ...] = (..., *map(slice, shape_of(self.program.tensors[name].shape, scalars)))
            tensors[name] = Value(value.data[kept], None if value.error is None else value.error[kept])

    def _output(self, port: Port, scalars: Mapping[str, Scalar]) -> Expected:
        tensor = self.machine.tensors[port.name]
        dtype = self.program.tensors[port.name].dtype
        kept: tuple[Any, ...] = (..., *(slice(size) for size in shape_of(port.shape, scalars)))
        shape = self.binding.batch + tensor.data.shape[1:] if port.batched else tensor.data.shape
        value = tensor.data.reshape(shape)[kept].astype(storage_dtype(dtype), copy=False)
        return Expected(value, tensor.bound.reshape(shape)[kept])
