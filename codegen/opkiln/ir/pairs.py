"""How programs store complex tensors: as floats, with a last axis for the real and the imaginary part."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from opkiln.ir.expressions import Const
from opkiln.ir.program import Port, Signature, Tensor
from opkiln.spec.dtypes import DType

PARTS = Const(2, DType.INT64)


def paired_tensor(tensor: Tensor) -> Tensor:
    if not tensor.dtype.is_complex:
        return tensor
    return replace(tensor, dtype=tensor.dtype.part, shape=(*tensor.shape, PARTS))


def unpaired_tensor(tensor: Tensor, port: Port) -> Tensor:
    """The reverse, for the tensor at a port."""
    return replace(tensor, dtype=tensor.dtype.complex, shape=tensor.shape[:-1]) if port.is_paired else tensor


def paired_signature(signature: Signature, types: Mapping[str, DType]) -> Signature:
    """An op's signature as its program for `types` has it."""

    def paired(port: Port) -> Port:
        dtype = port.dtype if isinstance(port.dtype, DType) else types[port.dtype]
        if port.is_paired or not dtype.is_complex:
            return port
        return replace(port, shape=(*port.shape, PARTS), shape_text=(*port.shape_text, "2"), is_paired=True)

    return _with_ports(signature, paired)


def unpaired_signature(signature: Signature) -> Signature:
    def unpaired(port: Port) -> Port:
        if not port.is_paired:
            return port
        return replace(port, shape=port.shape[:-1], shape_text=port.shape_text[:-1], is_paired=False)

    return _with_ports(signature, unpaired)


def _with_ports(signature: Signature, change: Callable[[Port], Port]) -> Signature:
    old = signature.inputs, signature.workspaces, signature.outputs
    inputs, workspaces, outputs = new = tuple(tuple(map(change, ports)) for ports in old)
    return (
        signature if new == old else replace(signature, inputs=inputs, workspaces=workspaces, outputs=outputs)
    )
