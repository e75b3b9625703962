"""What the formulas of an op's lengths call, for torch's symbolic numbers as for Python's."""

import math
from typing import Any

from .torch_arrays import torch

min, max = torch.sym_min, torch.sym_max
real, whole = torch.sym_float, torch.sym_int


def floordiv(a: Any, b: Any) -> Any:
    return a // b if b != 0 else 0


def mod(a: Any, b: Any) -> Any:
    return a % b if b != 0 else 0


def abs(a: Any) -> Any:
    return max(a, -a)


def floor(a: Any) -> Any:
    return real(math.floor(a))


def ceil(a: Any) -> Any:
    return real(math.ceil(a))


def trunc(a: Any) -> Any:
    return real(math.trunc(a))


def at_most(capacity: Any) -> Any:
    """A length that only a run will tell. An open size has None for its capacity."""
    if not isinstance(capacity, torch.SymInt):
        return torch.library.get_ctx().new_dynamic_size(max=capacity) if capacity != 0 else 0
    length = torch.library.get_ctx().new_dynamic_size()
    torch._check(length <= capacity)
    return length
