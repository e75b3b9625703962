"""From a program written in the declared axes of its blocked ports to one on their stored memory."""

from collections.abc import Mapping
from dataclasses import replace

from opkiln.frontend.layouts import Layout, relayout
from opkiln.ir.expressions import BATCH_SIZE, Expr, Load, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Program
from opkiln.ir.renaming import Substitution
from opkiln.ir.statements import Define, Source
from opkiln.ir.traverse import substitute, tensors_written, transform


def in_stored_layouts(program: Program, constants: Mapping[Var, Expr], name_supply: NameSupply) -> Program:
    """The body works on plain tensors, which are views of the inputs and are packed into the outputs."""
    signature = program.signature
    ports = (*signature.inputs, *signature.workspaces, *signature.outputs)
    blocked = [port for port in ports if port.logical_shape is not None]
    if not blocked:
        return program

    body = program.computed
    written = {name for statement in body for name in tensors_written(statement)}
    tensors = dict(program.tensors)
    layouts: dict[str, Layout] = {}
    plain_names: dict[str, str] = {}
    before: list[Define] = []
    after: list[Define] = []
    for port in blocked:
        declared = tensors[port.name]
        shape = (BATCH_SIZE,) * port.batched + tuple(substitute(axis, constants) for axis in port.shape)
        stored = tensors[port.name] = replace(declared, shape=shape)
        layout = layouts[port.name] = Layout(port.format, declared.dtype, declared.shape)
        if not body or (port not in signature.inputs and port.name not in written):
            continue
        plain_layout = replace(layout, format="NCHW")
        plain = replace(declared, name=name_supply.version(port.name))
        tensors[plain.name], plain_names[port.name] = plain, plain.name
        if port in signature.inputs:
            source = Source(f"{port.name}, read from {port.format}", port.location)
            names = list(map(name_supply.written, plain_layout.index_names))
            before.append(relayout(port.name, layout, plain, plain_layout, names, source))
        else:
            source = Source(f"{port.name}, stored as {port.format}", port.location)
            names = list(map(name_supply.written, layout.index_names))
            after.append(relayout(plain.name, plain_layout, stored, layout, names, source))

    def from_storage(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in layouts:
            return replace(node, indices=layouts[node.tensor].place_of(node.indices))
        return node

    requirements = (replace(r, condition=transform(r.condition, from_storage)) for r in program.requirements)
    statements = (*before, *map(Substitution(tensors=plain_names).statement, body), *after)
    return replace(program, tensors=tensors, requirements=tuple(requirements), statements=statements)
