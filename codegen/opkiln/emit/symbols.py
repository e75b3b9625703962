"""Where the kernel ABI keeps each size, attr and port."""

from opkiln.ir.construct import call, constant
from opkiln.ir.expressions import Cast, Const, Expr, Var
from opkiln.ir.program import Program, Signature
from opkiln.loops.buffers import Buffer
from opkiln.spec.dtypes import DType


def port_numbers(program: Program) -> dict[str, int]:
    signature = program.signature
    return {port.name: number for number, port in enumerate((*signature.inputs, *signature.outputs))}


def call_fields(signature: Signature, call: str) -> dict[Var, str]:
    """Each size and attr, as a field of the struct that `call` points at."""
    fields = {Var(name): f"{call}->sizes[{slot}]" for slot, name in enumerate(signature.sizes)}
    for slot, attr in enumerate(signature.attrs):
        fields[attr.var] = f"{call}->attrs[{slot}].{scalar_member(attr.var)}"
    return fields


def scalar_member(value: Expr) -> str:
    """Of an `ok_scalar`."""
    return "real" if value.dtype.is_float else "integer"


def byte_count(buffer: Buffer) -> Expr:
    """In float64, which cannot overflow. The driver refuses whatever is too large to be exact."""
    total: Expr = constant(buffer.dtype.bytes, DType.FLOAT64)
    for size in buffer.shape:
        total = call(
            "mul",
            total,
            constant(size.value, DType.FLOAT64) if isinstance(size, Const) else Cast(size, DType.FLOAT64),
        )
    return total
