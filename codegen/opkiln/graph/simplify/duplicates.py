"""Common subexpression elimination, of equal nodes and of constants that are one array.

    a = exp(x); b = exp(x); y = add(a, b)
becomes
    a = exp(x); y = add(a, a)
"""

from collections.abc import Hashable
from dataclasses import replace

from opkiln.graph.model import Graph, Node, Role
from opkiln.graph.simplify.editor import Editor
from opkiln.ir.program import Program
from opkiln.ir.statements import Define


def merge_duplicates(graph: Graph) -> Graph:
    editor = Editor(graph)
    changes = _merge_constants(graph, editor)
    programs = _ProgramNumbers()
    firsts: dict[Hashable, Node] = {}
    for node in editor.nodes():
        call = node.call
        first = node
        if not (call.has_effects or call.updates) and editor.overwritten.isdisjoint(call.outputs.values()):
            wiring = frozenset(call.inputs.items()), frozenset(call.arguments.items()), call.batch
            first = firsts.setdefault((programs.number(call.program), wiring, _annotations(node)), node)
        if first is node:
            editor.keep(node)
        else:
            editor.remove(node, {value: first.call.outputs[port] for port, value in call.outputs.items()})
            changes.append(f"{node.name} into {first.name}")
    return editor.finish("merged duplicates", changes)


def _merge_constants(graph: Graph, editor: Editor) -> list[str]:
    """A graph that is nested twice brings its constants twice."""
    firsts: dict[Hashable, str] = {}
    replacements = {}
    for name, constant in graph.constants.items():
        if name not in editor.overwritten:
            value = graph.values[name]
            origin = (constant.file, constant.key) if constant.file else id(constant.array)
            first = firsts.setdefault((origin, replace(value, tensor=replace(value.tensor, name=""))), name)
            if first != name:
                replacements[name] = first
    editor.replace_values(replacements)
    return [f"{name} into {first}" for name, first in replacements.items()]


def _annotations(node: Node) -> Hashable:
    """Nodes that the spec wants run in different ways, or may place apart, both stay."""
    if node.role is Role.CONVERSION:
        return None
    scheme = node.parallel and (node.parallel.scheme, node.parallel.parts, node.parallel.key)
    return node.devices, scheme, node.host, node.component


class _ProgramNumbers:
    """Programs get the same number if they differ only in where they were written."""

    def __init__(self) -> None:
        self._by_identity: dict[int, int] = {}
        self._by_meaning: dict[Hashable, int] = {}

    def number(self, program: Program) -> int:
        if id(program) not in self._by_identity:
            self._by_identity[id(program)] = self._by_meaning.setdefault(
                _meaning(program), len(self._by_meaning)
            )
        return self._by_identity[id(program)]


def _meaning(program: Program) -> Hashable:
    signature = program.signature
    return (
        signature.name,
        tuple((port.name, repr(port.default)) for port in (*signature.inputs, *signature.outputs)),
        tuple(program.choices.items()),
        tuple(program.tensors.values()),
        tuple(requirement.condition for requirement in program.requirements),
        tuple((s.target, s.indices, s.value) if isinstance(s, Define) else s for s in program.statements),
        program.passthrough,
    )
