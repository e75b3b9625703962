"""From a program written in the declared axes of its blocked ports to one on their stored memory."""

from collections.abc import Mapping
from dataclasses import replace

from opkiln.frontend.layouts import Layout, relayout
from opkiln.ir.expressions import BATCH_SIZE, Expr, Load, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Program
from opkiln.ir.statements import Carried, Define, For, If, Loop, Source, Step, Store
from opkiln.ir.traverse import map_statement, substitute, transform


def in_stored_layouts(program: Program, constants: Mapping[Var, Expr], namer: NameSupply) -> Program:
    """The body works on plain tensors, which are views of the inputs and are packed into the outputs."""
    signature = program.signature
    ports = (*signature.inputs, *signature.workspaces, *signature.outputs)
    blocked = [port for port in ports if port.logical_shape is not None]
    if not blocked:
        return program

    body = [statement for statement in program.statements if isinstance(statement, Define | Loop)]
    written = {name for statement in body for name in _targets(statement)}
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
        plain = replace(declared, name=namer.version(port.name))
        tensors[plain.name], plain_names[port.name] = plain, plain.name
        if port in signature.inputs:
            source = Source(f"{port.name}, read from {port.format}", port.location)
            names = list(map(namer.written, plain_layout.index_names))
            before.append(relayout(port.name, layout, plain, plain_layout, names, source))
        else:
            source = Source(f"{port.name}, stored as {port.format}", port.location)
            names = list(map(namer.written, layout.index_names))
            after.append(relayout(plain.name, plain_layout, stored, layout, names, source))

    def from_storage(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in layouts:
            return replace(node, indices=layouts[node.tensor].place_of(node.indices))
        return node

    requirements = (replace(r, condition=transform(r.condition, from_storage)) for r in program.requirements)
    statements = (*before, *(_renamed(statement, plain_names) for statement in body), *after)
    return replace(program, tensors=tensors, requirements=tuple(requirements), statements=statements)


def _targets(statement: Define | Loop) -> list[str]:
    return [statement.target] if isinstance(statement, Define) else [c.tensor for c in statement.carried]


def _renamed(statement: Define | Loop, names: Mapping[str, str]) -> Define | Loop:
    def new(name: str) -> str:
        return names.get(name, name)

    def load(node: Expr) -> Expr:
        return replace(node, tensor=new(node.tensor)) if isinstance(node, Load) else node

    def step(old: Step) -> Step:
        match old:
            case Store():
                return replace(old, tensor=new(old.tensor))
            case For():
                return replace(old, body=tuple(map(step, old.body)))
            case If():
                return If(old.condition, tuple(map(step, old.then)), tuple(map(step, old.otherwise)))
        return old

    statement = map_statement(statement, lambda expr: transform(expr, load))
    if isinstance(statement, Define):
        return replace(statement, target=new(statement.target))
    carried = (Carried(new(c.tensor), c.initial and new(c.initial)) for c in statement.carried)
    return replace(statement, carried=tuple(carried), body=tuple(map(step, statement.body)))
