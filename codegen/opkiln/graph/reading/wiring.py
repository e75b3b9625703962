"""Resolves the names in a graph's nodes: ops, ports, values and control edges."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from opkiln.frontend.blocked import carried_names
from opkiln.frontend.declarations import Declarations
from opkiln.frontend.mistakes import Abandoned, attempt
from opkiln.graph.counts import counts_behind
from opkiln.graph.model import GraphOp
from opkiln.graph.reading.annotations import Annotations, read_annotations
from opkiln.graph.reading.library import Library
from opkiln.graph.reading.settings import Settings, SettingsReader
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Op
from opkiln.spec.diagnostics import Location
from opkiln.spec.graph_model import GraphSpec, NodeSpec
from opkiln.spec.model import Entry, Text
from opkiln.spec.suggest import listing, spelling_fix

# Each view's scalar attrs, list attrs, and those that it must be given.
VIEWS: dict[str, tuple[tuple[str, ...], ...]] = {
    "reshape": ((), ("shape",), ("shape",)),
    "broadcast": ((), ("shape",), ("shape",)),
    "transpose": ((), ("axes",), ()),
    "slice": (("axis", "start", "stop", "step"), (), ()),
    "concat": (("axis",), (), ()),
}

CONDITION = "if"  # the port for that key's value; no input can have the name

_MAX_SUGGESTIONS = 50  # each one searches all of the graph's names


@dataclass(frozen=True)
class Wire:
    """`key` is the name of an input or a constant, or `node/port`."""

    key: str
    text: Text
    producer: str | None = None


@dataclass(frozen=True)
class Flow:
    """What `if`, `else`, `while`, `carry` and `shapes` say. `sizes` are the named open ones that it gives."""

    graphs: tuple[GraphOp, ...]
    repeated_while: str | None
    carry: Mapping[str, str]
    shapes: Mapping[str, tuple[Location, tuple[Expr, ...]]]
    sizes: frozenset[Var]


@dataclass(frozen=True)
class WiredNode:
    """A view has no `op`, and the ports of `concat` are numbered. A mistake leaves no `settings`."""

    spec: NodeSpec
    op: Op | None = None
    inputs: Mapping[str, Wire] = field(default_factory=dict)
    after: tuple[Wire, ...] = ()
    settings: Settings | None = None
    annotations: Annotations = field(default_factory=Annotations)
    size: Var | None = None  # the open size that it reads from `x`, in place of an op
    flow: Flow | None = None

    @property
    def name(self) -> str:
        return self.spec.name.value

    @property
    def edges(self) -> list[Wire]:
        return [wire for wire in (*self.inputs.values(), *self.after) if wire.producer]

    @property
    def updates(self) -> dict[str, str]:
        """The output for each connected input that is updated."""
        ports = self.op.signature.outputs if self.op else ()
        return {port.updates: port.name for port in ports if port.updates and port.updates in self.inputs}


@dataclass(frozen=True)
class Wiring:
    """`has_all_edges` is false after a mistake that may have lost one."""

    nodes: tuple[WiredNode, ...]
    results: Mapping[str, Wire]
    has_all_edges: bool


def output_key(node: str, port: str) -> str:
    return f"{node}/{port}"


def wire(spec: GraphSpec, declared: Declarations, library: Library) -> Wiring:
    return _Resolver(spec, declared, library).wire()


class _Resolver:
    def __init__(self, spec: GraphSpec, declared: Declarations, library: Library) -> None:
        self.spec = spec
        self.library = library
        self.reporter = declared.session.reporter
        self.settings = SettingsReader(declared)
        signature = declared.signature
        self.signature = signature
        self.scalars = {*signature.sizes, *(attr.var.name for attr in signature.attrs)}
        self.roles: dict[str, str] = {}
        self.ops: dict[str, Op | None] = {}
        self.outputs: dict[str, tuple[str, ...]] = {}  # of the nodes whose op is known
        self.has_all_edges = True
        self.suggestions = 0
        self.makers: dict[Var, str] = {}  # the node that gives each open size

    def wire(self) -> Wiring:
        spec = self.spec
        for role, entries in (
            ("an input", spec.inputs),
            ("a constant", spec.constants),
            ("a node", spec.nodes),
        ):
            for entry in entries:
                if (earlier := self.roles.setdefault(entry.name.value, role)) != role:
                    self.has_all_edges = False
                    message = f"`{entry.name}` is already {earlier}"
                    self.reporter.report(entry.location, message, "rename one of them")
        for node in spec.nodes:
            attempt(self._find_op, node)
        readers = []
        for dim in spec.dims:
            if dim.source and not self._is_axis_of(dim.name, dim.source):
                readers.append(self._size_reader(dim.name, dim.source))
                self.makers[Var(dim.name.value)] = readers[-1].name
            elif dim.source:
                self.makers[Var(dim.name.value)] = dim.source.value
        nodes = (*readers, *(self._after_its_sizes(self._node(node)) for node in spec.nodes))
        sources = zip(spec.outputs, spec.sources, strict=True)
        results = {output.name.value: attempt(self._value, text) for output, text in sources if text}
        return Wiring(nodes, {name: wire for name, wire in results.items() if wire}, self.has_all_edges)

    def _find_op(self, node: NodeSpec) -> None:
        name = node.name.value
        if node.op is None:
            self.has_all_edges = False
        elif node.op.value in self.library:
            op = self.ops[name] = self.library.use(node.op, self.reporter)
            self.outputs[name] = tuple(port.name for port in op.signature.outputs if not port.hidden)
        elif node.op.value in VIEWS:
            self.ops[name], self.outputs[name] = None, ("y",)
        else:
            advice = f"define it in a spec that is built with this one; the views are {listing(VIEWS, 'and')}"
            fix = self._suggestion(node.op.value, [*self.library.names, *VIEWS], advice)
            self.reporter.report(node.op.location, f"unknown op `{node.op}`", fix)

    def _node(self, spec: NodeSpec) -> WiredNode:
        name = spec.name.value
        is_known, op = name in self.ops, self.ops.get(name)
        texts = self._port_texts(spec) | ({CONDITION: spec.condition} if spec.condition else {})
        wires = {port: attempt(self._value, text) for port, text in texts.items()}
        edges = [attempt(self._control_edge, text) for text in spec.after]
        inputs = {port: wire for port, wire in wires.items() if wire}
        self.has_all_edges &= len(inputs) == len(wires) and None not in edges
        after = tuple(edge for edge in edges if edge)
        if not is_known:
            return WiredNode(spec, None, inputs, after)

        is_sound = self._check_ports(spec, op) and len(inputs) == len(wires)
        settings = attempt(self._settings, spec, op)
        ports = {wire.key: port for port, wire in reversed(inputs.items())}
        annotations = read_annotations(
            spec, ports, lambda text: self._value(text).key, self.reporter, is_nested=isinstance(op, GraphOp)
        )
        flow = None
        if spec.condition or spec.otherwise or spec.repeated_while or spec.carry or spec.shapes:
            is_sound &= (flow := attempt(self._flow, spec, op)) is not None
        return WiredNode(spec, op, inputs, after, settings if is_sound else None, annotations, flow=flow)

    def _flow(self, spec: NodeSpec, op: Op | None) -> Flow:
        fail, keys = self.reporter.fail, (spec.condition, spec.otherwise, spec.repeated_while, spec.carry)
        if tuple(map(bool, keys)) not in ((True, True, False, False), (False, False, True, True)):
            fix = "give it `if` and `else`, or `while` and `carry`; `shapes` goes with either"
            fail(spec.location, f"`{spec.name}` is neither a branch nor a loop", fix)
        assert spec.op is not None
        graphs = [self._graph(name) for name in (spec.op, spec.otherwise) if name]
        inputs, outputs = [port.name for port in graphs[0].signature.inputs], self.outputs[spec.name.value]
        carry = {entry.name.value: entry.value.value for entry in spec.carry}
        mentions = [(entry.name, "input", inputs) for entry in spec.carry]
        mentions += [(entry.value, "output", [*outputs]) for entry in spec.carry]
        mentions += [(entry.name, "output", [*outputs]) for entry in spec.shapes]
        for name, role, known in mentions:
            if name.value not in known:
                fail(name.location, f"`{spec.op}` has no {role} `{name}`", spelling_fix(name.value, known))
        if len(set(carry.values())) < len(carry):
            fail(spec.location, f"`{spec.name}` carries one output twice", "give each input its own output")
        if (going := spec.repeated_while) and going.value not in carry:
            fail(going.location, f"`{going}` is not carried, so no step can change it", "add it to `carry`")
        shapes = {entry.name.value: (entry.location, self.settings.shape(entry)) for entry in spec.shapes}
        sizes = frozenset(size for size, maker in self.makers.items() if maker == spec.name.value)
        return Flow(tuple(graphs), going.value if going else None, carry, shapes, sizes)

    def _graph(self, name: Text) -> GraphOp:
        op = self.library.use(name, self.reporter) if name.value in self.library else None
        if not isinstance(op, GraphOp):
            fix = (
                "wrap it in one"
                if op or name.value in VIEWS
                else spelling_fix(name.value, self.library.names)
            )
            self.reporter.fail(name.location, f"`if` and `while` run graphs, and `{name}` is none", fix)
        return op

    def _is_axis_of(self, size: Text, node: Text) -> bool:
        shapes = (entry.value for each in self.spec.nodes if each.name == node for entry in each.shapes)
        return any(
            isinstance(shape, tuple) and size.value in (axis.value for axis in shape) for shape in shapes
        )

    def _size_reader(self, size: Text, source: Text) -> WiredNode:
        spec, wire = NodeSpec(Text(f"{size}:size", size.location)), attempt(self._value, source)
        self.has_all_edges &= wire is not None
        if wire is None:
            return WiredNode(spec, size=Var(size.value))
        return WiredNode(spec, inputs={"x": wire}, settings=Settings({}), size=Var(size.value))

    def _after_its_sizes(self, node: WiredNode) -> WiredNode:
        if not self.makers or node.settings is None:
            return node
        uses = [(node.settings.locations[attr], each) for attr, each in node.settings.expressions.items()]
        if flow := node.flow:
            uses += [
                (at, [size for size in shape if size not in flow.sizes]) for at, shape in flow.shapes.values()
            ]
        edges = [
            Wire(self.makers[size], Text(size.name, location), self.makers[size])
            for location, expressions in uses
            for size in sorted(counts_behind(self.signature, *expressions), key=lambda size: size.name)
        ]
        return replace(node, after=(*node.after, *edges))

    def _settings(self, spec: NodeSpec, op: Op | None) -> Settings:
        if op is not None:
            return self.settings.of_op(spec, op.signature, optional=carried_names(op.signature))
        return self.settings.of_view(spec, *VIEWS[str(spec.op)])

    def _port_texts(self, spec: NodeSpec) -> dict[str, Text]:
        texts = {}
        for entry in spec.inputs:
            if isinstance(entry.value, Text):
                texts[entry.name.value] = entry.value
            else:
                texts |= {f"{entry.name}[{number}]": text for number, text in enumerate(entry.value)}
        return texts

    def _check_ports(self, spec: NodeSpec, op: Op | None) -> bool:
        ports = {port.name: port.default is None for port in op.signature.inputs} if op else {"x": True}
        given = {entry.name.value: entry for entry in spec.inputs}
        unknown = [entry for name, entry in given.items() if name not in ports]
        for entry in unknown:
            self._unknown_port(spec, entry, ports, op)
        lists = [entry for entry in spec.inputs if isinstance(entry.value, tuple) and entry not in unknown]
        if op is None and str(spec.op) == "concat":
            lists = []
        for entry in lists:
            message = f"`{spec.name}.{entry.name}` takes one value, not a list"
            self.reporter.report(entry.location, message, "join the values with a `concat` node first")
        missing = [name for name, is_required in ports.items() if is_required and name not in given]
        if missing and not unknown:
            are = "input {} is" if len(missing) == 1 else "inputs {} are"
            message = f"the {are.format(listing(missing, 'and'))} not connected in `{spec.name}` ({spec.op})"
            self.reporter.report(spec.location, message, f"add `{missing[0]}: ...` under the node's `inputs`")
        return not (unknown or lists or missing)

    def _unknown_port(
        self, spec: NodeSpec, entry: Entry[Text | tuple[Text, ...]], ports: Iterable[str], op: Op | None
    ) -> None:
        name = entry.name.value
        fix = spelling_fix(name, ports, f"its inputs are {listing(ports, 'and')}") if ports else "remove it"
        if op and any(attr.var.name == name for attr in op.signature.attrs):
            fix = "move it to the node's `attrs`"
        self.reporter.report(entry.name.location, f"`{spec.op}` has no input `{name}`", fix)

    def _value(self, text: Text) -> Wire:
        name = text.value
        node, _, port = name.rpartition(".")
        if name in self.roles and port in self.outputs.get(node, ()):
            message = f"`{name}` is both {self.roles[name]} and an output of the node `{node}`"
            self.reporter.fail(text.location, message, "rename one of them")
        if self.roles.get(name) in ("an input", "a constant"):
            return Wire(name, text)
        if name not in self.roles:
            return self._port_of_node(text)
        outputs = self.outputs.get(name, ("",))
        if len(outputs) > 1:
            fix = f"pick one: {listing(f'{name}.{port}' for port in outputs)}"
            self.reporter.fail(text.location, f"`{name}` has {len(outputs)} outputs", fix)
        return Wire(output_key(name, outputs[0]), text, name)

    def _port_of_node(self, text: Text, what: str = "value") -> Wire:
        node, _, port = text.value.rpartition(".")
        if self.roles.get(node) != "a node":
            if self.spec.unreadable & {"inputs", "constants", "nodes"}:
                raise Abandoned
            advice = (
                "name an input, a constant, a node or `node.output`" if what == "value" else "name a node"
            )
            if what == "value" and text.value in self.scalars:
                fix = "ports take tensors: give it to an attr of the node, or make it an input of rank 0"
                self.reporter.fail(text.location, f"`{text}` is an attr or a size, not a value", fix)
            names = self._spellings if what == "value" else self.outputs
            fix = self._suggestion(text.value, names, advice)
            self.reporter.fail(text.location, f"unknown {what} `{text}`", fix)
        if node in self.outputs and port not in self.outputs[node]:
            fix = f"use {listing(f'{node}.{other}' for other in self.outputs[node])}"
            self.reporter.fail(text.location, f"the node `{node}` has no output `{port}`", fix)
        return Wire(output_key(node, port), text, node)

    def _control_edge(self, text: Text) -> Wire:
        role = self.roles.get(text.value)
        if role not in (None, "a node"):
            fix = "list the nodes that must run first"
            self.reporter.fail(text.location, f"`{text}` is {role}, not a node", fix)
        return Wire(text.value, text, text.value) if role else self._port_of_node(text, "node")

    @cached_property
    def _spellings(self) -> list[str]:
        return [*self.roles, *(f"{node}.{port}" for node, ports in self.outputs.items() for port in ports)]

    def _suggestion(self, name: str, candidates: Iterable[str], otherwise: str) -> str:
        self.suggestions += 1
        return (
            spelling_fix(name, candidates, otherwise) if self.suggestions <= _MAX_SUGGESTIONS else otherwise
        )
