"""A group as a program in standard names, so that groups that do the same work are equal."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import replace

from opkiln.graph.model import Call
from opkiln.graph.planning.groups import Group
from opkiln.graph.planning.region import Region
from opkiln.graph.synthetic import synthetic_call
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Expr, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Program, Signature
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Opaque
from opkiln.ir.traverse import free_vars, reductions, statement_expressions
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.limits import MAX_PORTS


def group_call(name: str, group: Group, region: Region, buffers: Mapping[str, str], packed: set[str]) -> Call:
    """`buffers` has the buffer of each tensor that is a port, and `packed` those with known strides."""
    signature, names = region.context.program.signature, _Standard(region, buffers.keys())
    statements = [names.statement(statement) for statement in group.statements]
    requirements = [
        replace(t.requirement, condition=names.expr(t.requirement.condition)) for t in group.tests
    ]
    if len(buffers) > MAX_PORTS:
        message = f"the node `{[*group.nodes][-1]}` has {len(buffers)} tensors, and the limit is {MAX_PORTS}"
        raise SpecError([Diagnostic(signature.location, message, "join its inputs in several steps")])
    ports = {new: old for old, new in names.tensors.items() if old in buffers}
    call = synthetic_call(
        name,
        signature.location,
        signature,
        {new: buffers[old] for new, old in ports.items() if old not in group.writes},
        {new: buffers[old] for new, old in ports.items() if old in group.writes},
        (
            replace(region.tensors[old], name=new, is_packed=old in packed)
            for old, new in names.tensors.items()
        ),
        statements,
        requirements,
        tuple(group.guards),
    )
    return replace(call, program=_knowing(call.program, signature))


def _knowing(program: Program, graph: Signature) -> Program:
    """With the graph's requirements between its sizes, which show that a masked product may be tiled."""
    own = program.signature
    symbols = {*map(Var, own.sizes), *(attr.var for attr in own.attrs)}
    known = (
        each
        for each in graph.requirements
        if len(used := free_vars(each.condition)) > 1
        and used <= symbols
        and not graph.is_late(each.condition)
    )
    has_sums = any(any(reductions(expr)) for s in program.computed for expr in statement_expressions(s))
    return replace(program, signature=replace(own, requirements=tuple(known))) if has_sums else program


def kernel_name(program: Program, *more: object) -> str:
    """The same for programs that give the same code. A passthrough's code quotes its place in the spec."""
    signature = program.signature
    statements = [
        (each.source.text, *(value for key, value in vars(each).items() if key != "source"))
        for each in program.statements
        if not isinstance(each, Opaque)
    ]
    parts = (
        [(port.name, port.updates) for port in (*signature.inputs, *signature.outputs)],
        (signature.sizes, signature.attrs, signature.bindings, signature.hints, program.label),
        [each.condition for each in signature.requirements],
        [(each.condition, each.source.text) for each in program.requirements],
        (statements, program.tensors, program.guards, program.passthrough, more),
    )
    return f"{signature.name}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:10]}"


class SharedPrograms:
    """Groups that differ only in their names, of tensors, sizes or ops, all call the first one's program."""

    def __init__(self) -> None:
        self._firsts: dict[str, tuple[Program, _Numbered]] = {}

    def call(self, call: Call) -> Call:
        own = _Numbered()
        program, first = self._firsts.setdefault(own.structure(call.program), (call.program, own))
        ports = dict(zip(own.tensors, first.tensors, strict=True))
        symbols = dict(zip(own.variables, first.variables, strict=True))
        return Call(
            program,
            {ports[port]: buffer for port, buffer in call.inputs.items()},
            {ports[port]: buffer for port, buffer in call.outputs.items()},
            {symbols[var]: value for var, value in call.arguments.items()},
            call.batch,
        )


class _Numbered(Renaming):
    def __init__(self) -> None:
        self.tensors: dict[str, str] = {}
        self.variables: dict[Var, Var] = {BATCH_INDEX: BATCH_INDEX, BATCH_SIZE: BATCH_SIZE}

    def structure(self, program: Program) -> str:
        signature = program.signature
        statements = (self.statement(each) for each in program.computed)
        symbols = (*map(Var, signature.sizes), *(attr.var for attr in signature.attrs))
        parts = (
            [[value for key, value in vars(each).items() if key != "source"] for each in statements],
            [(self.expr(each.condition), each.source.text) for each in program.requirements],
            [self.expr(each.condition) for each in signature.requirements],
            [self.guard(guard) for guard in program.guards or ()],
            [
                (self.tensor(name), each.dtype, each.is_packed, [*map(self.expr, each.shape)])
                for name, each in program.tensors.items()
            ],
            [[self.tensor(port.name) for port in ports] for ports in (signature.inputs, signature.outputs)],
            [(self.variable(var), signature.hints.get(var.name)) for var in symbols],
            len(signature.sizes),
        )
        return repr(parts)

    def variable(self, var: Var) -> Expr:
        return self.variables.setdefault(var, Var(f"v{len(self.variables)}", var.dtype))

    def tensor(self, name: str) -> str:
        return self.tensors.setdefault(name, f"t{len(self.tensors)}")


class _Standard(Renaming):
    def __init__(self, region: Region, ports: Set[str]) -> None:
        self.region, self.ports = region, ports
        self.tensors: dict[str, str] = {}
        self._symbols = region.context.facts.symbols | {BATCH_INDEX}
        self._fresh = NameSupply(var.name for var in self._symbols)
        self._variables: dict[Var, Var] = {}
        self._counts: Counter[str] = Counter()

    def variable(self, var: Var) -> Expr:
        if var in self._symbols:
            return var
        if var not in self._variables:
            stem = spelling(var.name)
            self._counts[stem] += 1
            self._variables[var] = Var(f"{stem}.{self._counts[stem]}", var.dtype)
        return self._variables[var]

    def tensor(self, name: str) -> str:
        if name not in self.tensors:
            hints = self.region.hints if name in self.ports else self.region.makers
            stem = re.sub(r"\W", "_", hints.get(name) or spelling(name), flags=re.ASCII)
            self.tensors[name] = self._fresh.identifier(stem)
        return self.tensors[name]
