"""One call of a generated op."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from opkiln.ir.program import Program
from opkiln.reference import Array, Scalar, as_complex, as_pairs
from opkiln.target.devices import Device


@dataclass(frozen=True)
class Case:
    """`inputs` leaves out the optional ones that are omitted, and `attrs` those left at their defaults."""

    title: str
    inputs: Mapping[str, Array]
    attrs: Mapping[str, Scalar]

    def __str__(self) -> str:
        arguments = [f"{name}{list(array.shape)}" for name, array in self.inputs.items()]
        arguments += [f"{name}={value}" for name, value in self.attrs.items()]
        return f"{self.title} ({', '.join(arguments)})"


def variant_function(program: Program, package: Any, device: Device | str | None = None) -> partial[Any]:
    """The op's function, with the keywords that select this program."""
    fixed = {port.dtype for port in program.signature.inputs}
    types = {name: dtype.value for name, dtype in program.types.items() if name not in fixed}
    where = {} if device is None else {"device": str(device)}
    function = getattr(package, program.signature.name)
    if paired_ports(program):
        function = partial(_call_on_pairs, program, function)
    return partial(function, **types, **program.choices, **where)


def paired_ports(program: Program) -> set[str]:
    """The complex ones. A case holds their parts, as the program does."""
    signature = program.signature
    return {port.name for port in (*signature.inputs, *signature.outputs) if port.is_paired}


def as_passed(program: Program, arguments: Mapping[str, Any]) -> dict[str, Any]:
    paired = paired_ports(program)
    return {name: as_complex(value) if name in paired else value for name, value in arguments.items()}


def _call_on_pairs(program: Program, function: Callable[..., Any], /, **arguments: Any) -> tuple[Array, ...]:
    results = named_outputs(program, function(**as_passed(program, arguments))).values()
    return tuple(as_pairs(each) if each.dtype.kind == "c" else each for each in results)


def omissible_inputs(program: Program) -> list[str]:
    """The optional inputs, but for those that may be needed to select this program."""
    signature = program.signature
    fixed = {port.dtype for port in signature.inputs if port.default is None}
    updated = updated_inputs(program)
    return [
        port.name
        for port in signature.inputs
        if port.default is not None and port.name not in updated
        if port.dtype in fixed or port.dtype not in signature.types
    ]


def updated_inputs(program: Program) -> dict[str, str]:
    """Each input that is written, and the output that it then holds."""
    return {port.updates: port.name for port in program.signature.outputs if port.updates}


def named_outputs(program: Program, returned: Any) -> dict[str, Any]:
    """Without the hidden outputs, which only the updated inputs hold."""
    names = [port.name for port in program.signature.outputs if not port.hidden]
    results = returned if isinstance(returned, tuple) else [returned][: len(names)]
    return dict(zip(names, results, strict=True))
