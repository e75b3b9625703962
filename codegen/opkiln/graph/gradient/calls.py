"""The call that differentiates one node: derived from its program, or written by hand."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from opkiln.autodiff import NoGradient, gradient_name, reverse
from opkiln.autodiff.ops import ONLY_PASSTHROUGH
from opkiln.autodiff.programs import Body
from opkiln.autodiff.signatures import gradient_op_name, tangent_name, tangent_op_name
from opkiln.autodiff.tangent_programs import forward as push_forward
from opkiln.graph.gradient.keys import counterparts, written_for
from opkiln.graph.model import Call
from opkiln.graph.synthetic import port_of
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Op, Program
from opkiln.ir.statements import Define
from opkiln.ir.traverse import loads, substitute, tensors_read, tensors_written


@dataclass(frozen=True)
class Derived:
    """`call` has no outputs yet. `results` has the port whose gradient or tangent each of them is."""

    call: Call
    results: Mapping[str, str]


def derived_backward(call: Call, seeds: Mapping[str, str], wanted: Collection[str]) -> Derived:
    """`seeds` has the value that holds each output's gradient, for the outputs that have one."""
    name = gradient_op_name(call.program.signature.name)
    return _derived(call, seeds, wanted, name, gradient_name, reverse)


def derived_tangent(call: Call, seeds: Mapping[str, str], wanted: Collection[str]) -> Derived:
    """`seeds` has the value that holds each input's tangent, for the inputs that have one."""
    name = tangent_op_name(call.program.signature.name, 1)
    return _derived(call, seeds, wanted, name, tangent_name, push_forward)


def _derived(
    call: Call,
    seeds: Mapping[str, str],
    wanted: Collection[str],
    op_name: str,
    port_name: Callable[[str], str],
    derive: Callable[[Program, Mapping[str, str], Mapping[str, str], Collection[str]], Body],
) -> Derived:
    program, forward = call.program, call.program.signature
    if not program.statements:
        raise NoGradient(ONLY_PASSTHROUGH)
    fresh = NameSupply({*program.tensors, *forward.names})
    names = {port: fresh.identifier(port_name(port)) for port in (*seeds, *wanted)}
    # Later nodes' derivatives need most outputs anyway, so reading one is cheaper than making it again.
    given = [s.target for s in program.statements if isinstance(s, Define) and s.target in call.outputs]
    body = derive(
        program, {port: names[port] for port in seeds}, {port: names[port] for port in wanted}, given
    )

    read = {name for statement in body.statements for name in tensors_read(statement)}
    own = {port.name: port for port in forward.inputs}
    values = {
        **call.inputs,
        **{port: call.outputs[port] for port in given},
        **{names[port]: value for port, value in seeds.items()},
    }
    inputs = [name for name in dict.fromkeys((*own, *values)) if name in read]
    signature = replace(
        forward,
        name=op_name,
        inputs=tuple(own.get(name) or port_of(body.tensors[name], forward.location) for name in inputs),
        workspaces=(),
        outputs=tuple(port_of(body.tensors[names[port]], forward.location) for port in wanted),
    )
    used = read.union(names[port] for port in wanted)
    idle = {port.name for port in (*forward.inputs, *forward.workspaces)}.union(values) - used
    made = {name for statement in body.statements for name in tensors_written(statement)}
    gradient = Program(
        signature,
        program.types,
        program.choices,
        {name: tensor for name, tensor in body.tensors.items() if name in made or name not in idle},
        tuple(
            each for each in program.requirements if all(r.tensor in inputs for r in loads(each.condition))
        ),
        body.statements,
        (),
    )
    wired = {name: values[name] for name in inputs if name in values}
    return Derived(replace(call, program=gradient, inputs=wired, outputs={}), {names[p]: p for p in wanted})


def written_backward(call: Call, written: Op, values: Mapping[str, str]) -> Derived:
    """`values` has all that the hand-written op may read, by the names that it would use."""
    found = written_for(call.program, written)
    _, results = counterparts(call.program.signature)
    inputs = {port.name: values[port.name] for port in written.signature.inputs if port.name in values}
    arguments = {var: substitute(value, call.arguments) for var, value in found.arguments.items()}
    return Derived(
        Call(found.program, inputs, {}, arguments, call.batch),
        {name: port.name for name, port in results.items()},
    )
