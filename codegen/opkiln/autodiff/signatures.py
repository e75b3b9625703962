"""The signatures of `<op>_grad` and `<op>_jvp`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opkiln.autodiff.errors import NoGradient
from opkiln.ir.guards import counted_sizes
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Op, Port, Program, Signature
from opkiln.spec.limits import MAX_PORTS


def gradient_name(name: str) -> str:
    return f"d_{name}"


def gradient_op_name(op: str) -> str:
    return f"{op}_grad"


def tangent_name(name: str) -> str:
    return f"t_{name}"


def tangent_op_name(op: str, count: int) -> str:
    """Of the op that takes `count` tangents of each input."""
    return f"{op}_jvp{count if count > 1 else ''}" if count else op


def float_ports(ports: tuple[Port, ...], signature: Signature) -> list[Port]:
    """Those that have a gradient: those that are, or can be, floats or complex."""
    return [
        port for port in ports if not port.hidden and any(d.part.is_float for d in signature.dtypes(port))
    ]


def gradient_port(port: Port) -> Port:
    doc = f"The gradient with respect to `{port.name}`."
    return replace(port, name=gradient_name(port.name), doc=doc, default=None, updates=None)


def gradient_signature(op: Op, most_ports: int = MAX_PORTS, by: Collection[str] | None = None) -> Signature:
    """`by` names the inputs that get a gradient, if not all floats do."""
    signature = op.signature
    inputs, outputs = _differentiated(op, by)
    for port in (*inputs, *outputs):
        if (name := gradient_name(port.name)) in signature.names:
            raise NoGradient(
                f"the gradient of `{port.name}` is called `{name}`, so `{name}` needs another name"
            )
    return replace(
        _derived(signature, map(gradient_port, outputs), map(gradient_port, inputs), most_ports),
        name=gradient_op_name(signature.name),
        doc=f"The gradients of the float inputs of `{signature.name}`, from those of its float outputs.",
        gradient_of=signature.name,
    )


@dataclass(frozen=True)
class TangentPorts:
    """The signature of a tangent op, and the tangent of each of the op's `inputs` and `outputs`."""

    signature: Signature
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def tangent_ports(
    op: Op, name: str, by: Collection[str], most_ports: int = MAX_PORTS, taken: Iterable[str] = ()
) -> TangentPorts:
    """The op's inputs and an optional tangent for each of `by` give a tangent for each float output."""
    signature = op.signature
    inputs, outputs = _differentiated(op, by)
    # The names of their gradients must be free too.
    used = {*signature.names, *taken, *(each for program in op.programs for each in program.names)}
    fresh = NameSupply(used | {each.removeprefix(gradient_name("")) for each in used})

    def tangent(port: Port, default: int | None) -> Port:
        own, doc = fresh.identifier(tangent_name(port.name)), f"The tangent of `{port.name}`."
        return replace(port, name=own, doc=doc, default=default, updates=None)

    seeds = {port.name: tangent(port, 0) for port in inputs}
    results = {port.name: tangent(port, None) for port in outputs}
    derived = replace(
        _derived(signature, seeds.values(), results.values(), most_ports),
        name=name,
        doc=f"The tangents of the float outputs of `{signature.name}`, from those of its float inputs.",
        gradient_of=None,
    )
    return TangentPorts(derived, *({old: new.name for old, new in each.items()} for each in (seeds, results)))


def _differentiated(op: Op, by: Collection[str] | None) -> tuple[Sequence[Port], Sequence[Port]]:
    signature = op.signature
    inputs, outputs = float_ports(signature.inputs, signature), float_ports(signature.outputs, signature)
    if not inputs or not outputs:
        raise NoGradient(f"it has no float {'output' if inputs else 'input'}")
    if counted := counted_sizes(op.programs[0]):
        raise NoGradient(f"data decides its size `{counted[0].name}`, which is declared with `at_most`")
    return [port for port in inputs if by is None or port.name in by], outputs


def _derived(signature: Signature, seeds: Iterable[Port], results: Iterable[Port], most: int) -> Signature:
    inputs, outputs = (*signature.inputs, *seeds), tuple(results)
    if (count := len(inputs) + len(outputs)) > most:
        raise NoGradient(f"the derivative would have {count} inputs and outputs, and the limit is {most}")
    differentiated = {port.dtype for port in (*inputs[len(signature.inputs) :], *outputs)}
    return replace(
        signature,
        types={
            name: tuple(dtype for dtype in dtypes if dtype.part.is_float or name not in differentiated)
            for name, dtypes in signature.types.items()
        },
        inputs=inputs,
        workspaces=tuple(replace(port, materialize=True) for port in signature.workspaces),
        outputs=outputs,
    )


def is_variant_of(program: Program, gradient: Signature) -> bool:
    """Whether the gradient has a kernel for this program of the op."""
    return all(dtype in gradient.types[name] for name, dtype in program.types.items())
