"""Identifiers that are free in C, C++, CUDA and OpenCL alike."""

import re

from opkiln.emit.names import Identifiers
from opkiln.ir.names import spelling

_KEYWORDS = """
    and and_eq bitand bitor catch class compl concept const_cast consteval constinit decltype delete
    dynamic_cast explicit export friend mutable namespace new noexcept not not_eq operator or or_eq private
    protected public reinterpret_cast requires static_cast template this throw try typeid typename using
    virtual xor xor_eq kernel global local constant generic read_only write_only read_write uniform pipe
    complex imaginary quad vec_step threadIdx blockIdx blockDim gridDim warpSize stdin stdout stderr errno
    assert math_errhandling
""".split()  # noqa: SIM905
# What the templates declare.
_OWN = """
    point slot member team live chunk pass round shown thread slice place job words addresses sums
    n_ i_ j_ k_ lane_
""".split()  # noqa: SIM905
# Vector types, and anything that looks like one of the headers' many macros.
_FOREIGN = re.compile(
    r"(u?(char|short|int|long)|half|float|double|bool)\d*|_.*|(cl|CL|cuda|CUDA|M|L|P|as)_?[A-Z_].*|[A-Z][A-Z\d_]{2,}"
)


class PortableIdentifiers(Identifiers):
    """A `function_wide` name stays taken after the block in which it is first wanted."""

    def __init__(self) -> None:
        super().__init__()
        self._reserved = {*_KEYWORDS, *_OWN}

    def unused(self, name: str) -> str:
        stem = spelling(name)
        stem = f"the_{stem}".replace("__", "_") if _FOREIGN.fullmatch(stem) else stem
        while (chosen := super().unused(stem)) in self._reserved:
            continue
        return chosen

    def function_wide(self, name: str) -> str:
        chosen = self.unused(name)
        self._reserved.add(chosen)
        return chosen
