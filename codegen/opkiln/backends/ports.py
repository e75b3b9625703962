"""An op's ports as data, for `explain` on any device."""

from collections.abc import Set
from typing import Any

from opkiln.ir.pairs import unpaired_signature
from opkiln.ir.program import Program, Signature


def described_ports(signature: Signature) -> list[dict[str, Any]]:
    signature = unpaired_signature(signature)
    sections = {"input": signature.inputs, "workspace": signature.workspaces, "output": signature.outputs}
    return [
        {
            "role": role,
            "name": port.name,
            "dtype": str(port.dtype),
            "shape": ["..."] * port.batched + list(port.shape_text),
            "format": port.format,
            "updates": port.updates,
        }
        for role, declared in sections.items()
        for port in declared
    ]


def in_registers(program: Program, stored: Set[str]) -> list[dict[str, Any]]:
    """The declared workspaces that a plan gives no memory."""
    return [
        {
            "name": port.name,
            "storage": "registers",
            "dtype": str(program.tensors[port.name].dtype),
            "shape": [],
        }
        for port in program.signature.workspaces
        if port.name not in stored
    ]
