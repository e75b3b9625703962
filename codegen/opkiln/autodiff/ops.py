"""`<op>_grad` and `<op>_jvp` for an op with a `compute` body."""

from collections.abc import Callable, Collection

from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.programs import Body, reverse
from opkiln.autodiff.signatures import (
    float_ports,
    gradient_name,
    gradient_signature,
    is_variant_of,
    tangent_ports,
)
from opkiln.autodiff.tangent_programs import forward
from opkiln.ir.pairs import paired_signature
from opkiln.ir.program import Op, Program, Signature

ONLY_PASSTHROUGH = "it has only passthrough bodies; add `compute`, or name a hand-written op in `gradient`"


def derived_op(op: Op, by: Collection[str] | None = None) -> Op:
    """`by` names the inputs that get a gradient, if not all floats do. Raises `NoGradient`."""
    signature, own = gradient_signature(op, by=by), op.signature
    seeds = {port.name: gradient_name(port.name) for port in float_ports(own.outputs, own)}
    inputs = (port.name for port in float_ports(own.inputs, own))
    results = {name: gradient_name(name) for name in inputs if by is None or name in by}
    return _with_bodies(op, signature, lambda program: reverse(program, seeds, results))


def tangent_op(op: Op, name: str, by: Collection[str]) -> Op:
    """Forward mode along the inputs `by`. Raises `NoGradient`."""
    ports = tangent_ports(op, name, by)
    return _with_bodies(op, ports.signature, lambda program: forward(program, ports.inputs, ports.outputs))


def _with_bodies(op: Op, signature: Signature, derive: Callable[[Program], Body]) -> Op:
    def derived(program: Program) -> Program:
        if not program.statements:
            raise NoGradient(ONLY_PASSTHROUGH)
        body = derive(program)
        return Program(
            paired_signature(signature, program.types),
            program.types,
            program.choices,
            body.tensors,
            program.requirements,
            body.statements,
            (),
        )

    return Op(signature, tuple(derived(p) for p in op.programs if is_variant_of(p, signature)), ())
