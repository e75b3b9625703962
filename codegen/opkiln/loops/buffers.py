"""The memory that loop nests read and write."""

from dataclasses import dataclass
from enum import StrEnum

from opkiln.ir.construct import product
from opkiln.ir.expressions import BATCH_SIZE, Expr, Var
from opkiln.spec.dtypes import DType


class Home(StrEnum):
    PORT = "port"  # the caller's, with any strides
    SHARED = "shared"  # packed, in the call's scratch
    PRIVATE = "private"  # packed, in each thread's scratch


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    home: Home
    is_updated: bool = False
    is_packed: bool = False  # a port whose strides follow from its shape

    @property
    def is_strided(self) -> bool:
        return self.home is Home.PORT and not self.is_packed

    @property
    def batched(self) -> bool:
        return self.shape[:1] == (BATCH_SIZE,)

    @property
    def port_strides(self) -> list[Var]:
        return [Var(f"{self.name}_stride{axis}.0") for axis in range(len(self.shape))]

    def stride(self, axis: int) -> Expr:
        return self.port_strides[axis] if self.is_strided else product(self.shape[axis + 1 :])


Buffers = dict[str, Buffer]
