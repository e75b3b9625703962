"""From nodes to a region: their statements, checked, with the graph's sizes and constants filled in."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from opkiln.graph.counts import capacities
from opkiln.graph.inline import Inlined, inline_call
from opkiln.graph.model import Graph, Node, Role
from opkiln.graph.planning.region import Region, Statement, Test
from opkiln.ir.checks import Checked
from opkiln.ir.construct import constant
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import ONE, TRUE, ZERO, Expr, Load, Range, Reduce, Var
from opkiln.ir.facts import Facts
from opkiln.ir.guards import counted_sizes
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Attr, Program, Requirement, Signature, Tensor
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import map_statement, statement_expressions, tensors_written, walk
from opkiln.passes.bounds import BoundsChecker
from opkiln.passes.context import Context
from opkiln.passes.folding import fold_constants, fold_decided
from opkiln.passes.pipeline import normalise
from opkiln.passes.rematerialise import rematerialise
from opkiln.passes.simplify import simplify, simplify_expr
from opkiln.target.devices import Device, DeviceKind


@dataclass
class Gatherer:
    """Subscripts are checked in each op's own terms, so proofs and messages are those of a plain call."""

    graph: Graph
    fresh: NameSupply = field(default_factory=NameSupply)
    _checked: dict[int, Program] = field(default_factory=dict)

    def __post_init__(self) -> None:
        graph = self.graph
        # Its outputs are left out: a region has results of its own.
        signature = replace(_with_open_counts(graph.signature), outputs=())
        self._whole = Program(signature, graph.types, graph.choices, {}, (), (), ())
        self._facts = Facts.of(self._whole)

    def can_fuse(self, node: Node, device: Device) -> bool:
        """Otherwise the node runs as its op's own kernel."""
        call, program = node.call, node.call.program
        is_foreign = any(body.language == device.kind.language for body in program.passthrough)
        has_promise = not all(port.materialize for port in program.signature.workspaces)
        if is_foreign or has_promise or node.parallel or call.updates or counted_sizes(program):
            return False
        # An axis of length 1 or an omitted input drops its subscript, and a check must not go with it.
        checked = self._checked_program(node)
        statements = [each for each in checked.statements if isinstance(each, Statement)]
        if (
            device.kind is DeviceKind.CPU
            and statements[3:]
            and rematerialise(statements, Context.of(checked))[1]
        ):
            return False  # Its passes over a product would be cut apart.
        if not (checks := _count_checks(statements, checked.requirements)):
            return True
        inlined, tensors = self._inlined(node)
        squeezer = _Squeezer(tensors, {})
        requirements = [replace(r, condition=squeezer.expr(r.condition)) for r in inlined.requirements]
        return _count_checks(map(squeezer.statement, inlined.statements), requirements) == checks

    def empty_region(self, results: Set[str]) -> Region:
        return Region(Context(self._whole, self._facts, self.fresh, {}), set(results))

    def requirements(self) -> Region:
        """The graph's own, on the values of its inputs."""
        region = self.empty_region(set())
        tensors = {port.name: self.graph.values[port.name].tensor for port in self.graph.signature.inputs}
        region.tensors.update({name: squeezed(tensor) for name, tensor in tensors.items()})
        checker = BoundsChecker(replace(self._whole, tensors=tensors), self._facts)
        for requirement in self.graph.requirements:
            condition = self._tidy(_Squeezer(tensors, {}).expr(checker.condition(requirement.condition)))
            region.tests.append(Test(replace(requirement, condition=condition), ""))
        region.guards = dict.fromkeys(checker.entry_guards(), "")
        return region

    def region(self, nodes: Sequence[Node], results: Set[str]) -> Region:
        region = self.empty_region(results)
        for node in nodes:
            self._add(node, region)
        return region

    def _inlined(self, node: Node) -> tuple[Inlined, dict[str, Tensor]]:
        """With every tensor that it touches."""
        graph, call = self.graph, replace(node.call, program=self._checked_program(node))
        inlined = inline_call(call, graph.values, self.fresh)
        ports = (*call.inputs.items(), *call.outputs.items())
        tensors = {value: graph.values[value].tensor for _, value in ports}
        for tensor in inlined.tensors:
            tensors[tensor.name] = replace(tensor, shape=tuple(self._tidy(size) for size in tensor.shape))
        return inlined, tensors

    def _add(self, node: Node, region: Region) -> None:
        graph, call = self.graph, node.call
        inlined, tensors = self._inlined(node)
        region.tensors.update({name: squeezed(tensor) for name, tensor in tensors.items()})
        arrays = {name: graph.constants[name].array.squeeze() for name in tensors if name in graph.constants}
        region.constants |= arrays
        # Names that like layers share, so that they can share a kernel too.
        region.hints |= {value: port for port, value in (*call.inputs.items(), *call.outputs.items())}
        region.makers |= dict.fromkeys(call.outputs.values(), node.op)

        for statement in inlined.statements:
            source = replace(statement.source, text=f"{node.op}: {statement.source.text}")
            statement = replace(_Squeezer(tensors, arrays).statement(statement), source=source)
            region.statements.append(simplify(map_statement(statement, fold_constants), self.fresh))
            region.nodes |= dict.fromkeys(tensors_written(statement), (node.name,))
        for requirement in inlined.requirements:
            condition = self._tidy(_Squeezer(tensors, arrays).expr(requirement.condition))
            region.tests.append(Test(replace(requirement, condition=condition), node.name))
        for guard in inlined.guards:
            if (condition := fold_decided(self._tidy(guard.condition), self._facts)) != TRUE:
                region.guards.setdefault(replace(guard, condition=condition), node.name)

    def _tidy(self, expr: Expr) -> Expr:
        return fold_constants(simplify_expr(fold_constants(expr), self.fresh))

    def _checked_program(self, node: Node) -> Program:
        program = node.call.program
        if node.role is not Role.OP:
            return program  # inside its input by construction
        if id(program) not in self._checked:
            self._checked[id(program)] = normalise(program)
        return self._checked[id(program)]


def _with_open_counts(signature: Signature) -> Signature:
    """Fused kernels see a count's final value, so no proof may take it for its capacity.

    Nor may one rely on the formula of a late size, which is not known to be natural until it is tested.
    """
    unknown = capacities(signature).keys() | signature.late_sizes
    counts = [name for name in signature.sizes if Var(name) in unknown]
    bindings = tuple(each for each in signature.bindings if isinstance(each, Attr) or each.name not in counts)
    return replace(signature, bindings=bindings, given_sizes=(*signature.given_sizes, *counts))


def _count_checks(statements: Iterable[Statement], requirements: Iterable[Requirement]) -> int:
    expressions = [expr for statement in statements for expr in statement_expressions(statement)]
    expressions += (requirement.condition for requirement in requirements)
    return sum(isinstance(part, Checked) for expr in expressions for part in walk(expr))


def squeezed(tensor: Tensor) -> Tensor:
    return replace(tensor, shape=tuple(size for size in tensor.shape if size != ONE))


class _Squeezer(Renaming):
    """Drops axes and ranges of length 1, and writes out the constants that have no other axis."""

    def __init__(self, tensors: Mapping[str, Tensor], arrays: Mapping[str, Any]) -> None:
        self.tensors, self.arrays = tensors, arrays
        self.zeros: set[Var] = set()

    def variable(self, var: Var) -> Expr:
        return ZERO if var in self.zeros else var

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        shape = self.tensors[tensor].shape
        return tuple(self.expr(index) for index, size in zip(indices, shape, strict=True) if size != ONE)

    def statement(self, statement: Define | Loop) -> Define | Loop:
        if isinstance(statement, Define):
            axes = zip(statement.indices, self.tensors[statement.target].shape, strict=True)
            self.zeros.update(index for index, size in axes if size == ONE)
        return super().statement(statement)

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.tensor in self.arrays and not self.arrays[expr.tensor].shape:
            return convert(constant(self.arrays[expr.tensor].item(), expr.dtype.computed_as), expr.dtype)
        if isinstance(expr, Reduce) and expr.clauses == expr.ranges + expr.filters:
            units = [span for span in expr.ranges if _is_unit(span)][: len(expr.ranges) - 1]
            self.zeros.update(span.var for span in units)
            expr = replace(expr, clauses=tuple(clause for clause in expr.clauses if clause not in units))
        return super().expr(expr)


def _is_unit(span: Range) -> bool:
    return (span.start, span.stop, span.step) == (ZERO, ONE, ONE)
