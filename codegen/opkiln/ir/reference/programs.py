"""Running a whole program."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opkiln.ir.program import DerivedSize, Port, Program
from opkiln.ir.reference.binding import Binding, Refused, Scalar, bind, frame_of, shape_of
from opkiln.ir.reference.casts import rounded
from opkiln.ir.reference.definitions import run_definition
from opkiln.ir.reference.loops import run_loop
from opkiln.ir.reference.machine import Budget, Machine, Undecidable
from opkiln.ir.reference.values import Array, Value, storage_dtype, working_dtype
from opkiln.ir.statements import Define, Loop, Statement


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
) -> Result:
    """Runs `compute`, and changes no input. `slack` multiplies the error allowed to each rounding.

    Raises ValueError or IndexError where a kernel must, `Undecidable` where it may, and `OverBudget`.
    """
    for port in program.signature.inputs:
        if port.name not in inputs and port.default is None:
            raise TypeError(f"{program.signature.name} needs the input {port.name}")
    binding = bind(program, {name: array.shape for name, array in inputs.items()}, attrs or {})
    run = _Run(program, binding, Machine(budget, slack), budget or Budget())
    with np.errstate(all="ignore"):
        try:
            return run.result(inputs)
        except (IndexError, ValueError) as error:
            if run.machine.doubted:
                raise Undecidable(str(error)) from error
            raise


@dataclass(frozen=True)
class _Run:
    program: Program
    binding: Binding
    machine: Machine
    budget: Budget

    def result(self, inputs: Mapping[str, Array]) -> Result:
        signature = self.program.signature
        for port in signature.inputs:
            self.machine.tensors[port.name] = self._input(port, inputs.get(port.name))
        self._check_requirements()
        work = max(map(self._execute, self.program.statements), default=0)
        scalars = {**self.binding.scalars, **self._final_sizes()}
        outputs = {port.name: self._output(port, scalars) for port in signature.outputs}
        return Result(outputs, self.machine.doubted, work, self.machine.steps)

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
        data = array.astype(working_dtype(dtype))
        if port.batched:
            data = np.broadcast_to(data, self.binding.batch + shape[1:]).reshape(shape)
        return Value(data)

    def _check_requirements(self) -> None:
        for requirement in self.program.requirements:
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
        else:
            raise NotImplementedError("a passthrough body cannot be interpreted")
        return machine.terms - before

    def _allocate(self, name: str) -> Value:
        self.machine.allocate(name, self.program.tensors[name].dtype, self._shape(name))
        return self.machine.tensors[name]

    def _final_sizes(self) -> dict[str, int]:
        sizes = {}
        for size in self.program.signature.bindings:
            if isinstance(size, DerivedSize) and size.at_most:
                final, capacity = self.machine.tensors[size.name], self.binding.scalars[size.name]
                if final.bound.any():
                    raise Undecidable(f"the final value of {size.name}")
                sizes[size.name] = int(final.data)
                if not 0 <= sizes[size.name] <= capacity:
                    raise ValueError(f"{size.name} is {sizes[size.name]}, outside 0 to {capacity}")
        return sizes

    def _output(self, port: Port, scalars: Mapping[str, Scalar]) -> Expected:
        tensor = self.machine.tensors[port.name]
        dtype = self.program.tensors[port.name].dtype
        kept: tuple[Any, ...] = (..., *(slice(size) for size in shape_of(port.shape, scalars)))
        shape = self.binding.batch + tensor.data.shape[1:] if port.batched else tensor.data.shape
        value = tensor.data.reshape(shape)[kept].astype(storage_dtype(dtype))
        return Expected(value, tensor.bound.reshape(shape)[kept])
