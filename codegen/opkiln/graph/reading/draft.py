"""One variant of a graph, while its nodes are being inferred."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from opkiln.frontend.mistakes import Abandoned, Reporter, TooLarge
from opkiln.graph.counts import counts_behind, counts_made
from opkiln.graph.formats import BLOCKED_FORMATS, conversion, stored_shape
from opkiln.graph.inline import shape_in_graph
from opkiln.graph.model import Call, Constant, Node, Role, Value
from opkiln.graph.reading.annotations import Annotations
from opkiln.graph.reading.sizes import Sizes
from opkiln.graph.reading.wiring import Wire, WiredNode
from opkiln.graph.synthetic import requiring_call
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Choice, Tensor
from opkiln.ir.text import spell, spell_shape
from opkiln.spec.diagnostics import Location, SpecError
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_GRAPH_NODES
from opkiln.spec.model import Text

Shape = tuple[Expr, ...]


@dataclass(frozen=True)
class Operand:
    """A value, with the words that named it."""

    value: Value
    text: Text

    @property
    def name(self) -> str:
        return self.value.tensor.name

    @property
    def dtype(self) -> DType:
        return self.value.tensor.dtype

    @property
    def shape(self) -> Shape:
        return declared_shape(self.value)

    @property
    def described(self) -> str:
        return f"`{self.text}` {spell_shape(self.shape)}"


def declared_shape(value: Value) -> Shape:
    return value.logical_shape or value.tensor.shape


def new_value(name: str, dtype: DType, shape: Shape, format: str = "ND") -> Value:
    """`shape` is as it would be declared."""
    if format in BLOCKED_FORMATS:
        return Value(Tensor(name, dtype, stored_shape(shape, format, dtype)), format, shape)
    return Value(Tensor(name, dtype, shape), format)


@dataclass(frozen=True)
class Site:
    """The node or the output that something is made for.

    What is made beside it is named `owner:purpose`, which no spec can spell.
    """

    name: str
    location: Location
    annotations: Annotations = field(default_factory=Annotations)

    @staticmethod
    def of(node: WiredNode) -> "Site":
        return Site(node.name, node.spec.location, node.annotations)

    def beside(self, purpose: str) -> "Site":
        """It runs wherever its neighbours do."""
        shared = Annotations(host=self.annotations.host, component=self.annotations.component)
        return Site(f"{self.name}:{purpose}", self.location, shared)


@dataclass
class Draft:
    """`by_key` has the value of each wire's key, and `ends` the nodes that finish each node of the spec."""

    types: Mapping[str, DType]
    choices: Mapping[str, Choice]
    sizes: Sizes
    reporter: Reporter = field(default_factory=Reporter)
    values: dict[str, Value] = field(default_factory=dict)
    constants: dict[str, Constant] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    by_key: dict[str, str] = field(default_factory=dict)
    ends: dict[str, tuple[str, ...]] = field(default_factory=dict)
    shared_constants: dict[Constant, str] = field(default_factory=dict)  # of nested graphs
    _counters: dict[Var, str] = field(default_factory=dict)  # the node that makes each count
    _tested: set[Expr] = field(default_factory=set)

    def add_value(self, value: Value) -> Value:
        self.values[value.tensor.name] = value
        return value

    def add_node(self, node: Node) -> None:
        if not self.sizes.counts and not self.sizes.signature.late_sizes:
            self._append(node)
            return
        self._check_room(node)
        self._append(replace(node, after=(*node.after, *self._add_late_tests())))
        self._counters |= dict.fromkeys(counts_made(node.call).values(), node.name)
        self._add_late_tests()

    def _check_room(self, node: Node) -> None:
        call, sizes = node.call, self.sizes
        if not sizes.counts:
            return
        lengths = [size for each in call.program.tensors.values() for size in shape_in_graph(each, call)]
        made = (count for count in counts_made(call).values() if count in sizes.counts)
        lengths += (sizes.added[count.name].value for count in made)
        for length in map(sizes.fold, lengths):
            if not sizes.has_room(length):
                message = (
                    f"`{node.name}` has an axis of length `{spell(length)}`, but memory can be planned "
                    "only for lengths that plainly grow with an `at_most` size"
                )
                fix = "use the size in sums, products, `min`, `max` and `//`, or split the graph here"
                self.reporter.fail(node.location, message, fix)

    def _add_late_tests(self) -> list[str]:
        """A node for the requirements on counts, as soon as those are made. Returns its name, if any."""
        signature, ready, after = self.sizes.signature, [], set[str]()
        for condition in [each for each in self.sizes.late if each not in self._tested]:
            if (counts := counts_behind(signature, condition)) <= self._counters.keys():
                self._tested.add(condition)
                ready.append(self.sizes.late[condition])
                after |= {self._counters[count] for count in counts}
        if not ready:
            return []
        requirements = [requirement for _, requirement in ready]
        name = f"{ready[0][0]}:size_{len(self._tested)}"
        call, verdict = requiring_call(signature, requirements, [], name)
        self.add_value(verdict)
        self._append(Node(name, "sizes", call, requirements[0].source.location, Role.VIEW, (*sorted(after),)))
        for requirement in requirements:
            self.sizes.learn(requirement.condition)
        return [name]

    def _append(self, node: Node) -> None:
        if len(self.nodes) >= MAX_GRAPH_NODES:
            message = (
                f"with its nested graphs flattened, this graph passes the limit of {MAX_GRAPH_NODES:,} nodes"
            )
            raise TooLarge(self.sizes.signature.location, message, "split it into several graphs")
        self.nodes.append(node)

    def add_call(self, site: Site, op: str, call: Call, role: Role, after: tuple[str, ...] = ()) -> None:
        notes = site.annotations
        placement = notes.devices, notes.device_location, notes.parallel, notes.host, notes.component
        self.add_node(Node(site.name, op, call, site.location, role, after, *placement))

    def after(self, node: WiredNode) -> tuple[str, ...]:
        ends = (end for wire in node.after for end in self.ends.get(str(wire.producer), ()))
        return tuple(dict.fromkeys(ends))

    def operand(self, wire: Wire) -> Operand:
        if wire.key not in self.by_key:
            raise Abandoned
        return Operand(self.values[self.by_key[wire.key]], wire.text)

    def in_format(self, operand: Operand, format: str, site: Site, port: str) -> Operand:
        """`ND` matches any plain format. Where it meets a blocked one, it stands for NCHW."""
        own = operand.value.format
        if (
            operand.dtype.is_complex
            or own == format
            or ("ND" in (own, format) and not {own, format} & set(BLOCKED_FORMATS))
        ):
            return operand
        format = "NCHW" if format == "ND" else format
        helper = site.beside(f"{port}_to_{format}")
        signature, location = self.sizes.signature, operand.text.location
        if format in BLOCKED_FORMATS and any(map(self.sizes.is_counted, operand.shape)):
            message = f"`{operand.text}` has an `at_most` size, so it cannot be stored as `{format}`"
            self.reporter.fail(location, message, "use a plain format, such as NCHW")
        try:
            call, value = conversion(operand.value, format, f"{helper.name}/y", signature, location)
        except SpecError as error:
            mistake = error.diagnostics[0]
            message = mistake.message.replace(f"`{operand.name}`", f"`{operand.text}`")
            self.reporter.fail(mistake.location, message, mistake.fix)
        self.add_call(helper, call.program.signature.name, call, Role.CONVERSION)
        return replace(operand, value=self.add_value(value))
