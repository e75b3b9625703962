"""The internal op with which a package sums a gradient back to the shape of a broadcast input."""

from collections.abc import Sequence

from opkiln.frontend.complex.parts import in_parts
from opkiln.ir.construct import whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Load, Reduce, Reducer, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Op, Port, Program, Signature, SolvedSize, Tensor
from opkiln.ir.statements import Define, Source
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType

SUM_AXIS = "sum_broadcast_axis"

_LOCATION = Location(SUM_AXIS, 0, 0)


def sum_axis_op(gradients: Sequence[Op]) -> Op | None:
    """`y[...] = sum(x[..., k] for k in range(K))`, if any of the gradients has `...`."""
    used = {
        program.declared_dtypes[port.name]
        for op in gradients
        for program in op.programs
        for port in op.signature.outputs
        if port.batched
    }
    if not used:
        return None
    dtypes = tuple(dtype for dtype in DType if dtype in used)
    size, k = Var("K"), Var("k")
    signature = Signature(
        name=SUM_AXIS,
        doc="Sum a gradient over an axis along which its input was broadcast.",
        location=_LOCATION,
        types={"T": dtypes},
        attrs=(),
        choices=(),
        inputs=(Port("x", "T", True, (size,), (size.name,), _LOCATION),),
        workspaces=(),
        outputs=(Port("y", "T", True, (), (), _LOCATION),),
        bindings=(SolvedSize(size.name, "x", 0, ONE, ZERO),),
        requirements=(),
    )

    def program(dtype: DType) -> Program:
        term = convert(Load("x", (BATCH_INDEX, k), dtype), dtype.computed_as)
        total = convert(Reduce(Reducer.SUM, (whole_axis(k, size),), term), dtype)
        define = Define(
            "y", (BATCH_INDEX,), total, Source("y[...] = sum(x[..., k] for k in range(K))", _LOCATION)
        )
        tensors = {"x": Tensor("x", dtype, (BATCH_SIZE, size)), "y": Tensor("y", dtype, (BATCH_SIZE,))}
        whole = Program(signature, {"T": dtype}, {}, tensors, (), (define,), ())
        return in_parts(whole, NameSupply(whole.names))

    return Op(signature, tuple(map(program, dtypes)), (), is_internal=True)
