"""Turning what the caller passed into arrays of the right dtypes, or saying why that cannot be done."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy

from .settings import brief, either
from .signature import Array, Port, Signature
from .views import View

_FRAMEWORKS = {"torch": "torch", "jax": "JAX", "jaxlib": "JAX", "cupy": "CuPy", "dask": "Dask"}
_SEQUENCES = (list, tuple, range)
# Python's numbers in the order in which one can stand for the next, by NumPy's dtype for each.
_WEAK_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


class Dtypes:
    """The dtypes that a call's arguments have fixed so far."""

    def __init__(self, signature: Signature, keywords: Mapping[str, str | None]) -> None:
        self._signature = signature
        self._fixed = {name: (dtype, f"{name}={dtype}") for name, dtype in keywords.items() if dtype}

    @staticmethod
    def of_call(signature: Signature, settings: Sequence[Any]) -> "Dtypes":
        return Dtypes(
            signature, dict(zip(reversed(signature.keyword_types), reversed(settings), strict=False))
        )

    def chosen(self, variable: str) -> str:
        return self._fixed.get(variable, self._signature.types[variable])[0]

    def allowed(self, port: Port) -> tuple[str, ...]:
        if port.dtype in self._fixed:
            return self._fixed[port.dtype][:1]
        return self._signature.types.get(port.dtype, (port.dtype,))

    def reason(self, port: Port) -> str:
        is_open = len(self._signature.types.get(port.dtype, ())) > 1
        return f" to match {self._fixed[port.dtype][1]}" if is_open and port.dtype in self._fixed else ""

    def fix(self, port: Port, dtype: str) -> None:
        self._fixed.setdefault(port.dtype, (dtype, f"'{port.name}'"))

    def check(self, port: Port, array: Array | View, label: str, allowed: Sequence[str]) -> None:
        if _name_of(array.dtype) not in allowed:
            raise TypeError(
                f"{self._signature.name}: {label} must have dtype {either(allowed)}{self.reason(port)}, "
                f"but has {array.dtype}; arrays are never cast silently"
            )


def convert_inputs(signature: Signature, values: Sequence[Any], dtypes: Dtypes) -> list[Array | View | None]:
    """Arrays come first and fix the type variables. Python's numbers are weak, and follow them."""
    op = signature.name
    updated = {port.updates for port in signature.written}
    arrays: list[Array | View | None] = [None] * len(values)
    weak: list[tuple[int, type]] = []
    for position, (port, value) in enumerate(zip(signature.inputs, values, strict=True)):
        label = f"'{port.name}'"
        if port.name in updated:
            array = writable_array(op, f"{label}, which is updated,", value)
        elif value is None and port.default is not None:
            continue
        elif isinstance(value, View):
            array = value
        elif kind := _weak_kind(op, label, value):
            weak.append((position, kind))
            continue
        else:
            array = _array(op, label, value)
        dtypes.check(port, array, label, dtypes.allowed(port))
        dtypes.fix(port, _name_of(array.dtype))
        arrays[position] = array

    widest_first = sorted(weak, key=lambda entry: -list(_WEAK_DTYPES).index(entry[1]))
    for position, kind in widest_first:
        arrays[position] = _weak_array(op, signature.inputs[position], values[position], kind, dtypes)
    return arrays


def writable_array(op: str, label: str, value: object) -> Array | View:
    _refuse_foreign(op, label, [type(value)], is_nested=False)
    if not isinstance(value, numpy.ndarray | View):
        raise TypeError(f"{op}: {label} must be a NumPy array, but is of type {type(value).__name__}")
    if not (value.is_writable if isinstance(value, View) else value.flags.writeable):
        raise ValueError(f"{op}: {label} must be writable, but is read-only")
    return value if isinstance(value, View) else numpy.asarray(value)


@lru_cache(maxsize=64)
def _name_of(dtype: numpy.dtype[Any] | str) -> str:
    """NumPy works the name out anew each time, which takes longer than the rest of a small call."""
    return dtype if isinstance(dtype, str) else dtype.name


def _refuse_foreign(op: str, label: str, types: Iterable[type], is_nested: bool) -> None:
    for base in (base for kind in types for base in kind.__mro__):
        if base.__name__ == "MaskedArray":
            raise TypeError(
                f"{op}: {label} must be a plain array, but is a masked array, whose mask would be ignored; "
                "pass its .filled(value) or its .data"
            )
        framework = _FRAMEWORKS.get(str(base.__module__).partition(".")[0])
        if framework and is_nested:
            raise TypeError(
                f"{op}: {label} must be one array, or a list of numbers, "
                f"but holds a {framework} {base.__name__}"
            )
        if framework:
            raise TypeError(
                f"{op}: {label} must be an array of NumPy or of the call's one framework, "
                f"but is a {framework} {base.__name__}"
            )


def _leaf_types(value: object) -> set[type]:
    """The types of what a nested sequence holds. One that contains itself is left for NumPy to refuse."""
    types: set[type] = set()
    seen: set[int] = set()
    pending: list[Any] = [[value]]
    while pending:
        sequence = pending.pop()
        if id(sequence) not in seen:
            seen.add(id(sequence))
            found = set(map(type, sequence))
            types |= found
            if any(issubclass(kind, _SEQUENCES) for kind in found):
                pending += [item for item in sequence if isinstance(item, _SEQUENCES)]
    return {kind for kind in types if not issubclass(kind, _SEQUENCES)}


def _weak_kind(op: str, label: str, value: object) -> type | None:
    """`bool`, `int`, `float` or `complex`, if `value` is made of Python's own numbers and nothing else."""
    types = _leaf_types(value)
    _refuse_foreign(op, label, types, is_nested=isinstance(value, _SEQUENCES))
    if any(issubclass(kind, numpy.generic) or not issubclass(kind, int | float | complex) for kind in types):
        return None
    for inexact in (complex, float):
        if any(issubclass(kind, inexact) for kind in types):
            return inexact
    return int if types - {bool} else bool


def _array(op: str, label: str, value: object, dtype: Any = None) -> Array:
    try:
        array = numpy.asarray(value, dtype)
    except OverflowError:
        raise ValueError(f"{op}: {label} must fit in {dtype}, but is {brief(value)}") from None
    except ValueError as error:
        raise ValueError(f"{op}: {label} must be a rectangular array: {error}") from None
    if array.dtype.kind in "OSU" and not isinstance(value, numpy.ndarray):
        raise TypeError(f"{op}: {label} must be an array, a number or a list of them, but is {brief(value)}")
    return array


def _can_hold(dtype: str, kind: type) -> bool:
    if kind is bool or "complex" in dtype:
        return True
    return kind is not complex and ("float" in dtype or (kind is int and "int" in dtype))


def _weak_array(op: str, port: Port, value: object, kind: type, dtypes: Dtypes) -> Array:
    """Where no array decides, this takes NumPy's dtype for the numbers, or else the nearest of the op's."""
    allowed = dtypes.allowed(port)
    integers = [dtype for dtype in allowed if "int" in dtype]
    floats = [dtype for dtype in allowed if "float" in dtype] or ["complex128"]
    preferred = (_WEAK_DTYPES[kind], "int64", *integers, "float64", *floats, *allowed)
    dtype = next((name for name in preferred if name in allowed and _can_hold(name, kind)), None)
    if dtype is None:
        numbers = "complex numbers" if kind is complex else f"{kind.__name__}s"
        raise TypeError(
            f"{op}: '{port.name}' must have dtype {either(allowed)}{dtypes.reason(port)}, "
            f"but holds Python {numbers}: {brief(value)}"
        )
    dtypes.fix(port, dtype)
    if dtype == "bfloat16":
        import ml_dtypes

        return _array(op, f"'{port.name}'", value, "float64").astype(ml_dtypes.bfloat16)
    return _array(op, f"'{port.name}'", value, dtype)
