"""The signature of `<op>_grad`."""

from dataclasses import replace

from opkiln.autodiff.errors import NoGradient
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import Op, Port, Program, Signature
from opkiln.spec.limits import MAX_PORTS


def gradient_name(name: str) -> str:
    return f"d_{name}"


def gradient_op_name(op: str) -> str:
    return f"{op}_grad"


def float_ports(ports: tuple[Port, ...], signature: Signature) -> list[Port]:
    """Those that have a gradient: those that are, or can be, floats or complex."""
    return [
        port for port in ports if not port.hidden and any(d.part.is_float for d in signature.dtypes(port))
    ]


def gradient_port(port: Port) -> Port:
    doc = f"The gradient with respect to `{port.name}`."
    return replace(port, name=gradient_name(port.name), doc=doc, default=None, updates=None)


def gradient_signature(op: Op, most_ports: int = MAX_PORTS) -> Signature:
    signature = op.signature
    inputs, outputs = float_ports(signature.inputs, signature), float_ports(signature.outputs, signature)
    if not inputs or not outputs:
        raise NoGradient(f"it has no float {'output' if inputs else 'input'}")
    if counted := counted_sizes(op.programs[0]):
        raise NoGradient(f"data decides its size `{counted[0].name}`, which is declared with `at_most`")
    seeds, results = tuple(map(gradient_port, outputs)), tuple(map(gradient_port, inputs))
    if (count := len(signature.inputs) + len(seeds) + len(results)) > most_ports:
        raise NoGradient(f"the gradient would have {count} inputs and outputs, and the limit is {most_ports}")
    for port in (*inputs, *outputs):
        if (name := gradient_name(port.name)) in signature.names:
            raise NoGradient(
                f"the gradient of `{port.name}` is called `{name}`, so `{name}` needs another name"
            )

    differentiated = {port.dtype for port in (*inputs, *outputs)}
    return replace(
        signature,
        name=gradient_op_name(signature.name),
        doc=f"The gradients of the float inputs of `{signature.name}`, from those of its float outputs.",
        types={
            name: tuple(dtype for dtype in dtypes if dtype.part.is_float or name not in differentiated)
            for name, dtypes in signature.types.items()
        },
        inputs=signature.inputs + seeds,
        workspaces=tuple(replace(port, materialize=True) for port in signature.workspaces),
        outputs=results,
        gradient_of=signature.name,
    )


def is_variant_of(program: Program, gradient: Signature) -> bool:
    """Whether the gradient has a kernel for this program of the op."""
    return all(dtype in gradient.types[name] for name, dtype in program.types.items())
