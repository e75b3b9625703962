"""The element types of the spec language."""

import re
from enum import StrEnum
from functools import cached_property

_FAMILIAR = {"float": "float32", "double": "float64", "half": "float16", "int": "int32", "long": "int64"}
_FAMILIAR |= {"cfloat": "complex64", "csingle": "complex64", "cdouble": "complex128", "complex": "complex128"}


class DType(StrEnum):
    """Members are in the order of `ok_dtype` in the kernel ABI."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"

    @cached_property
    def bits(self) -> int:
        return int("".join(filter(str.isdigit, self.value)) or 8)

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_complex(self) -> bool:
        return "complex" in self.value

    @cached_property
    def part(self) -> "DType":
        """That of `.real`."""
        return DType(f"float{self.bits // 2}") if self.is_complex else self

    @property
    def complex(self) -> "DType":
        """For float32, float64, and the complex dtypes that they are the parts of."""
        return DType(f"complex{2 * self.part.bits}")

    @cached_property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def is_unsigned(self) -> bool:
        return self.value.startswith("uint")

    @cached_property
    def computed_as(self) -> "DType":
        return DType.FLOAT32 if self.is_half else self

    @property
    def lowest(self) -> int | float:
        if self.is_float:
            return float("-inf")
        return -(1 << self.bits - 1) if self.is_integer and not self.is_unsigned else 0

    @property
    def highest(self) -> int | float:
        if self.is_float:
            return float("inf")
        return (1 << self.bits) - 1 + self.lowest if self.is_integer else 1


def foreign_dtype_fix(name: str) -> str | None:
    """What to write for a dtype of another library, which is neither a slip nor a type variable."""
    if name in _FAMILIAR:
        return f"did you mean `{_FAMILIAR[name]}`?"
    if re.fullmatch(r"complex(16|32|192|256)|chalf|clongdouble", name):
        return "the complex dtypes are `complex64`, which is two float32, and `complex128`"
    if re.fullmatch(
        r"u?int(2|4|128)|float(4|8|96|128)(_\w+)?|str|string|object|(datetime|timedelta)64", name
    ):
        return f"the dtypes are {', '.join(DType)}"
    return None
