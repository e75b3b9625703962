"""Checking a call's keywords, and giving each the form that the binding reads."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy

from .places import Place
from .signature import Attr, Signature


def check_settings(signature: Signature, values: Sequence[Any]) -> tuple[Any, ...]:
    """`values` are the device, the axis if the op has one, the attrs, and the keyword types."""
    op = signature.name
    given = iter(values)
    checked: list[Any] = [_device(signature, next(given))]
    if signature.has_axis:
        checked.append(_integer(op, "axis", next(given)))
    checked += [_attr(op, attr, next(given)) for attr in signature.attrs]
    checked += [_dtype(op, name, signature.types[name], next(given)) for name in signature.keyword_types]
    return tuple(checked)


def either(options: Sequence[object]) -> str:
    """Such as `a, b or c`."""
    *first, last = map(str, options)
    return f"{', '.join(first)} or {last}" if first else last


def brief(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."


def _device(signature: Signature, device: object) -> str | None:
    """None leaves the choice to the arrays, where there is one to make."""
    op, built = signature.name, signature.devices
    if device is None:
        return "cpu" if built == ("cpu",) else None
    place = Place.parse(str(device))
    if place is None or place.kind not in built:
        advice = f"build the package with --device {place.kind}" if place else "a GPU is named as in 'cuda:1'"
        expected = either([repr(kind) for kind in built])
        raise RuntimeError(f"{op}: 'device' must be {expected}, but is {brief(device)}: {advice}")
    return str(place)


def _attr(op: str, attr: Attr, value: Any) -> Any:
    if isinstance(value, numpy.generic | numpy.ndarray) and value.ndim == 0 and value.dtype.kind not in "mM":
        value = value.item() if not hasattr(value, "mask") else value
    if value is None and attr.default is not None:
        is_formula = isinstance(attr.default, str) and not attr.choices
        return None if is_formula else attr.default
    if attr.type == "int":
        return _integer(op, attr.name, value)
    if attr.type == "float":
        return _real(op, attr.name, value)
    options = attr.choices or (False, True)
    if isinstance(value, str | int | float) and value in options:
        return options[options.index(value)]
    expected = either([repr(option) for option in options])
    raise ValueError(f"{op}: '{attr.name}' must be {expected}, but is {brief(value)}")


def _integer(op: str, name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{op}: '{name}' must be an integer, but is {brief(value)}") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{op}: '{name}' must fit in an int64, but is {brief(value)}")
    return number


def _real(op: str, name: str, value: Any) -> float:
    if getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise RuntimeError(
            f"{op}: '{name}' requires a gradient, but an attr gets none; "
            "declare it as a rank-0 input, or pass its .detach()"
        )
    # A string or an array would convert too, but neither is a number.
    if hasattr(value, "__float__") and not getattr(value, "shape", ()) and not hasattr(value, "mask"):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    raise ValueError(f"{op}: '{name}' must be a float, but is {brief(value)}")


def _dtype(op: str, name: str, allowed: Sequence[str], value: Any) -> str | None:
    if value is None:
        return None
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    try:
        spelling = value if isinstance(value, str) and value in allowed else numpy.dtype(value).name
    except (TypeError, ValueError, SyntaxError):
        spelling = brief(value)
    if spelling not in allowed:
        raise TypeError(f"{op}: '{name}' must be {either(allowed)}, but is {spelling}")
    return str(spelling)
