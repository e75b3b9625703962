"""`<op>_grad` for an op with a `compute` body."""

from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.programs import reverse
from opkiln.autodiff.signatures import float_ports, gradient_name, gradient_signature, is_variant_of
from opkiln.ir.pairs import paired_signature
from opkiln.ir.program import Op, Program

ONLY_PASSTHROUGH = "it has only passthrough bodies; add `compute`, or name a hand-written op in `gradient`"


def derived_op(op: Op) -> Op:
    """Raises `NoGradient`."""
    signature, forward = gradient_signature(op), op.signature
    seeds = {port.name: gradient_name(port.name) for port in float_ports(forward.outputs, forward)}
    results = {port.name: gradient_name(port.name) for port in float_ports(forward.inputs, forward)}

    def derived(program: Program) -> Program:
        if not program.statements:
            raise NoGradient(ONLY_PASSTHROUGH)
        body = reverse(program, seeds, results)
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
