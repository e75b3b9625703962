"""Failures as the arguments of a `printf`-like call."""

from collections.abc import Callable

from opkiln.emit.printer import Binding, C
from opkiln.emit.text import c_string
from opkiln.ir.checks import Failure
from opkiln.ir.expressions import Expr
from opkiln.spec.dtypes import DType


def failure_arguments(failure: Failure, show: Callable[[Expr], C]) -> list[str]:
    """The status, the format and its values."""
    conversions = [_conversion(value.dtype) for value in failure.values]
    text = failure.message.replace("%", "%%").format(*(specifier for specifier, _ in conversions))
    values = (
        f"({c_type}){show(value).at_least(Binding.UNARY)}"
        for value, (_, c_type) in zip(failure.values, conversions, strict=True)
    )
    return [f"OK_{failure.error.upper()}_ERROR", c_string(text), *values]


def _conversion(dtype: DType) -> tuple[str, str]:
    if dtype.is_float:
        return ("%.15g" if dtype is DType.FLOAT64 else "%.7g"), "double"
    return ("%llu", "unsigned long long") if dtype.is_unsigned else ("%lld", "long long")
