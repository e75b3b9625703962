"""Signatures for the ops that workers call. Those are given whatever their own inputs do not show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opkiln.graph.pieces.manifest import Routine
from opkiln.graph.synthetic import port_of
from opkiln.ir.construct import constant
from opkiln.ir.expressions import BATCH_SIZE, ONE, ZERO, Expr, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Attr, Choice, DerivedSize, Op, Port, Program, Signature, SolvedSize, Tensor
from opkiln.ir.traverse import substitute
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_ATTRS, MAX_PORTS


class Uncuttable(Exception):
    """The graph runs on one machine, but its pieces could not."""


@dataclass(frozen=True)
class Interface:
    """`batch_input` is the tensor of the routine's input of that name, if it has one."""

    signature: Signature
    routine: Routine
    batch_input: Tensor | None


def interface(
    name: str,
    label: str,
    signature: Signature,
    choices: Mapping[str, Choice],
    fresh: NameSupply,
    most_ports: int = MAX_PORTS,
) -> Interface:
    """For one variant of `signature`, whose ports have their dtypes and choices filled in."""
    chosen = _numbers(choices)
    derived = {size.name: size for size in signature.bindings if isinstance(size, DerivedSize)}
    attrs = [Attr(attr.var, None) for attr in signature.attrs]
    keywords = {attr.var.name: attr.var.name for attr in attrs}
    bindings: list[SolvedSize | DerivedSize | Attr] = []
    for size in signature.sizes[1:]:
        if size in derived:
            continue
        if solved := _solved(size, signature.inputs):
            bindings.append(solved)
            continue
        keyword = fresh.identifier(f"{spelling(size)}_size")
        keywords[keyword] = size
        attrs.append(Attr(Var(keyword), None))
        bindings.append(DerivedSize(size, Var(keyword), keyword))
    bindings += (replace(size, value=substitute(size.value, chosen)) for size in derived.values())

    ports = (*signature.inputs, *signature.outputs)
    batch_input = (
        Tensor(fresh.identifier("batch"), DType.BOOL, (BATCH_SIZE,))
        if any(p.batched for p in ports)
        else None
    )
    if len(attrs) > MAX_ATTRS or len(ports) + bool(batch_input) > most_ports:
        raise Uncuttable(f"a piece would need more than {most_ports} ports or {MAX_ATTRS} sizes and attrs")
    routine = Routine(
        name,
        label,
        tuple(port.name for port in signature.inputs),
        tuple(port.name for port in signature.outputs),
        {port.name: port.updates for port in signature.outputs if port.updates},
        keywords,
        batch_input.name if batch_input else None,
    )
    callable_signature = Signature(
        name,
        "",
        signature.location,
        {},
        tuple(attrs),
        (),
        (*signature.inputs, *([port_of(batch_input, signature.location)] if batch_input else [])),
        signature.workspaces,
        signature.outputs,
        tuple(bindings),
        tuple(replace(each, condition=substitute(each.condition, chosen)) for each in signature.requirements),
    )
    return Interface(callable_signature, routine, batch_input)


def op_of(name: str, label: str, program: Program) -> tuple[Op, Routine]:
    def concrete(ports: Iterable[Port]) -> tuple[Port, ...]:
        return tuple(_concrete(port, program) for port in ports)

    signature = program.signature
    signature = replace(
        signature,
        inputs=concrete(signature.inputs),
        workspaces=concrete(signature.workspaces),
        outputs=concrete(signature.outputs),
    )
    made = interface(
        name, label, signature, program.choices, NameSupply({*signature.names, *program.tensors})
    )
    tensors = {**program.tensors, **({made.batch_input.name: made.batch_input} if made.batch_input else {})}
    callable_program = replace(program, signature=made.signature, tensors=tensors)
    return Op(made.signature, (callable_program,), (), is_internal=True), made.routine


def _concrete(port: Port, program: Program) -> Port:
    dtype = program.declared_dtypes[port.name].part
    shape = program.tensors[port.name].shape[port.batched :]
    return replace(
        port, dtype=dtype, shape=shape, format="ND", logical_shape=None, logical_text=(), is_paired=False
    )


def _solved(size: str, inputs: Sequence[Port]) -> SolvedSize | None:
    for port in inputs:
        if port.default is None and Var(size) in port.shape:
            return SolvedSize(size, port.name, port.shape.index(Var(size)), ONE, ZERO)
    return None


def _numbers(choices: Mapping[str, Choice]) -> dict[Var, Expr]:
    numbers = {name: value for name, value in choices.items() if not isinstance(value, str)}
    dtypes = (DType.INT64, DType.FLOAT64)
    return {Var(name, dtype): constant(value, dtype) for name, value in numbers.items() for dtype in dtypes}
