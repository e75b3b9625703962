"""The `examples` of a spec, as cases for one variant."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opkiln.ir.program import Example, Program
from opkiln.reference import Array, Expected, Result, Scalar, as_pairs, storage_dtype
from opkiln.reference.values import working_dtype
from opkiln.spec.dtypes import DType
from opkiln.verify.calls import Case, paired_ports

# Expected floats are written by hand, to a few digits. These are shares of an output's largest value.
TOLERANCES = {DType.FLOAT64: 1e-4, DType.FLOAT32: 1e-4, DType.FLOAT16: 4e-3, DType.BFLOAT16: 3e-2}


def selects(example: Example, program: Program) -> bool:
    """Expected outputs belong to one value of each choice; sizes and ranges to all that they do not name."""
    for choice in program.signature.choices:
        actual = program.choices[choice.name]
        if example.attrs.get(choice.name, choice.choices[0] if example.outputs else actual) != actual:
            return False
    if any(program.types[name] != dtype for name, dtype in example.types.items()):
        return False
    ports = {port.name: port for port in (*program.signature.inputs, *program.signature.outputs)}
    return all(
        _holds(program.declared_dtypes[name], values)
        for name, values in {**example.inputs, **example.outputs}.items()
        if ports[name].dtype in program.types.keys() - example.types.keys()
    )


def title(example: Example) -> str:
    return f"the example at {example.location}"


def given_case(example: Example, program: Program) -> Case:
    given = _in_parts(example.inputs, program)
    inputs = {name: _array(values, program.tensors[name].dtype) for name, values in given.items()}
    return Case(title(example), inputs, run_time_attrs(example, program))


def run_time_attrs(example: Example, program: Program) -> dict[str, Scalar]:
    return {k: v for k, v in example.attrs.items() if k not in program.choices and not isinstance(v, str)}


def gives_inputs(example: Example) -> bool:
    return bool(example.inputs or example.outputs)


def expected_result(example: Example, program: Program) -> Result:
    given = _in_parts(example.outputs, program)
    return Result({name: loosely(values, program.tensors[name].dtype) for name, values in given.items()})


def loosely(values: Any, dtype: DType, share: float | None = None) -> Expected:
    """Floats may differ by a `share` of the largest, which by default suits `dtype`."""
    value = np.array(values, working_dtype(dtype))
    scale = np.abs(value[np.isfinite(value)]).max(initial=0) or 1 if dtype.is_float else 0
    return Expected(value, np.full(value.shape, (share or TOLERANCES.get(dtype, 0)) * scale))


def _in_parts(given: Mapping[str, Any], program: Program) -> dict[str, Any]:
    paired = paired_ports(program)
    return {
        name: as_pairs(np.array(each, complex)) if name in paired else each for name, each in given.items()
    }


def _array(values: Any, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.array(values, working_dtype(dtype)).astype(storage_dtype(dtype))


def _holds(dtype: DType, values: Any) -> bool:
    """Whether whole numbers keep their values in `dtype`, and fractions stay fractions."""
    numbers = np.array(values, object).ravel().tolist()
    if dtype.is_complex or any(isinstance(number, complex) for number in numbers):
        return dtype.is_complex
    if not dtype.is_float:
        return all(dtype.lowest <= number <= dtype.highest and number % 1 == 0 for number in numbers)
    stored = _array(numbers, dtype).astype(np.float64)
    pairs = zip(numbers, stored.tolist(), strict=True)
    return not dtype.is_half or all(a == b or (a % 1 != 0 and abs(b) != np.inf) for a, b in pairs)
