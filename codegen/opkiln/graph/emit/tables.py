"""The view of a graph's plan that `graph/runner.c.j2` lays out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from opkiln.emit.names import Identifiers
from opkiln.emit.printer import ScalarPrinter, value_type
from opkiln.emit.symbols import call_fields, scalar_member
from opkiln.emit.text import c_comment, c_string
from opkiln.frontend.scope import ChoiceName
from opkiln.graph.counts import capacities, counts_made, open_sizes
from opkiln.graph.emit.staging import staging_buffers
from opkiln.graph.emit.weights import WeightFiles
from opkiln.graph.plan import Buffer, GraphPlan, Home, Launch, Transfer
from opkiln.graph.skipping import step_conditions
from opkiln.ir.construct import integer, product
from opkiln.ir.expressions import BATCH_SIZE, ONE, TRUE, Expr, Var
from opkiln.ir.program import DerivedSize
from opkiln.ir.traverse import free_vars, substitute
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.limits import MAX_OPEN_SIZE
from opkiln.target.devices import HOST, Device

_MAX_PLACES = 8  # OK_MAX_PLACES
_MAX_NAMED_NODES = 4
_LIMIT = integer(MAX_OPEN_SIZE)


@dataclass(frozen=True)
class BufferView:
    name: str
    home: Home
    number: int
    place: int
    element_bytes: int
    shape: list[int]
    fields: dict[str, int | bool]
    is_uploaded: bool


@dataclass(frozen=True)
class StepView:
    nodes: str
    place: int
    buffers: list[int]
    kernel: str | None = None
    flags: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    attrs: list[int] = field(default_factory=list)
    batch: list[int] = field(default_factory=list)
    counts: list[tuple[int, int, int, bool]] = field(default_factory=list)
    claims: list[int] = field(default_factory=list)
    condition: int | None = None


@dataclass(frozen=True)
class RouteView:
    """`symbols` declares the sizes and attrs that `terms` use."""

    places: list[Device]
    buffers: list[BufferView]
    steps: list[StepView]
    slot_count: int
    symbols: list[tuple[str, str, str]]
    terms: list[tuple[str, str]]

    @property
    def has_devices(self) -> bool:
        return self.places != [HOST]

    @property
    def has_uploads(self) -> bool:
        return any(buffer.is_uploaded for buffer in self.buffers)

    @property
    def has_counts(self) -> bool:
        return any(step.counts for step in self.steps)


def route_view(plan: GraphPlan, symbol_of: Callable[[Launch], str], weights: WeightFiles) -> RouteView:
    return _Tables(plan, symbol_of, weights).view()


class _Tables:
    def __init__(self, plan: GraphPlan, symbol_of: Callable[[Launch], str], weights: WeightFiles) -> None:
        self.plan, self.symbol_of, self.weights = plan, symbol_of, weights
        self.signature = plan.graph.signature
        launches = (step.device for step in plan.steps if isinstance(step, Launch))
        self.places = list(
            dict.fromkeys([plan.home, *(each.device for each in plan.buffers.values()), *launches])
        )
        self.numbers = {name: number for number, name in enumerate(plan.buffers)}
        self.staging_buffers = staging_buffers(plan)
        self.terms: dict[Expr, int] = {}
        self.open_sizes = open_sizes(self.signature)
        self.unclaimed = {name for name, buffer in plan.buffers.items() if buffer.is_late}

    def view(self) -> RouteView:
        if len(self.places) > _MAX_PLACES:
            message = f"this graph uses {len(self.places)} devices, and the limit is {_MAX_PLACES}"
            raise SpecError([Diagnostic(self.signature.location, message, "place its nodes on fewer")])
        buffers = [self._buffer(buffer) for buffer in self.plan.buffers.values()]
        steps = [self._launch(s) if isinstance(s, Launch) else self._transfer(s) for s in self.plan.steps]
        for number, condition in enumerate(step_conditions(self.plan)):
            if condition != TRUE:
                steps[number] = replace(steps[number], condition=self._terms([condition])[0])

        names, used = Identifiers(), {var for term in self.terms for var in free_vars(term)}
        for taken in ("call", "terms", "overflow"):
            names.unused(taken)
        # The plan could not work these out.
        formulas: dict[Var, Expr] = {}
        for size in (each for each in reversed(self.signature.bindings) if isinstance(each, DerivedSize)):
            if not size.at_most and Var(size.name) in used & self.signature.late_sizes:
                formulas[Var(size.name)] = self._chosen(size.value)
                used |= free_vars(formulas[Var(size.name)])
        symbols = [
            (value_type(var.dtype), names.declare(var, var.name), value)
            for var, value in call_fields(self.signature, "call").items()
            if var in used and var not in formulas
        ]
        printer = ScalarPrinter(names, {}, overflow="&overflow")
        for var, value in reversed(formulas.items()):
            symbols.append((value_type(var.dtype), names.declare(var, var.name), printer.scalar(value).text))
        terms = [(scalar_member(term), printer.scalar(term).text) for term in self.terms]
        return RouteView(self.places, buffers, steps, len(self.plan.slots), symbols, terms)

    def _terms(self, values: Iterable[Expr]) -> list[int]:
        return [self.terms.setdefault(value, len(self.terms)) for value in values]

    def _buffer(self, buffer: Buffer) -> BufferView:
        is_batched, is_weights = buffer.shape[:1] == (BATCH_SIZE,), buffer.home is Home.WEIGHTS
        shape = buffer.shape[is_batched:]
        number, offset = self.weights.add(self.plan.weights[buffer.name]) if is_weights else (buffer.place, 0)
        assert number is not None
        return BufferView(
            c_comment(buffer.name),
            buffer.home,
            number,
            self.places.index(buffer.device),
            buffer.dtype.bytes,
            self._terms(shape),
            {
                "is_batched": is_batched,
                "is_splat": buffer.is_splat,
                "is_late": buffer.is_late,
                "unit_axes": sum(1 << axis for axis, size in enumerate(shape) if size == ONE),
                "offset": offset,
                "is_staging": buffer.name in self.staging_buffers,
                "port": self.staging_buffers.get(buffer.name, 0),
            },
            is_uploaded=is_weights and buffer.device != HOST,
        )

    def _transfer(self, step: Transfer) -> StepView:
        target = self.plan.buffers[step.target]
        return StepView(
            c_string(f"copying '{step.source}' to {target.device}"),
            self.places.index(target.device),
            [self.numbers[step.source], self.numbers[step.target]],
            claims=self._claims([step.target]),
        )

    def _launch(self, launch: Launch) -> StepView:
        call, signature = launch.call, launch.call.program.signature
        buffers = {**call.inputs, **call.outputs}
        has_batch = call.batch[:1] == (BATCH_SIZE,)
        made = counts_made(call)
        counts = [self._count(signature.sizes.index(name), count) for name, count in made.items()]
        # A kernel starts with the capacities of its counts.
        limits = {Var(name): _LIMIT for name, count in made.items() if count in self.open_sizes}
        arguments = {**call.arguments, **limits}
        is_late = self.signature.is_late(*call.arguments.values(), *call.batch) or any(
            self.plan.buffers[name].is_late for name in buffers.values()
        )
        is_staging = not self.staging_buffers.keys().isdisjoint(buffers.values())
        flags = {"is_fused": launch.is_fused, "is_staging": is_staging, "has_batch": has_batch}
        flags |= {"is_late": is_late, "asks_for_outputs": call.control is not None}
        claims = self._claims(call.outputs.values())
        return StepView(
            c_string(_nodes_text(launch.nodes)),
            self.places.index(launch.device),
            [self.numbers[buffers[port.name]] for port in (*signature.inputs, *signature.outputs)],
            self.symbol_of(launch),
            [flag for flag, is_set in flags.items() if is_set],
            self._terms([product(call.batch), *(arguments[Var(name)] for name in signature.sizes[1:])]),
            self._terms(call.arguments[attr.var] for attr in signature.attrs),
            self._terms(call.batch[has_batch:]),
            counts,
            [] if call.control else claims,
        )

    def _claims(self, written: Iterable[str]) -> list[int]:
        first = [name for name in written if name in self.unclaimed]
        self.unclaimed.difference_update(first)
        return [self.numbers[name] for name in first]

    def _count(self, kernel_slot: int, count: Var) -> tuple[int, int, int, bool]:
        (capacity,) = self._terms([self._chosen(capacities(self.signature)[count])])
        return kernel_slot, self.signature.sizes.index(count.name), capacity, count in self.open_sizes

    def _chosen(self, formula: Expr) -> Expr:
        """With this variant's choices filled in."""
        choices = (ChoiceName(attr) for attr in self.signature.choices)
        chosen = {each.var: each.encode(self.plan.graph.choices[each.attr.name]) for each in choices}
        return substitute(formula, chosen)


def _nodes_text(nodes: tuple[str, ...]) -> str:
    named = ", ".join(f"'{node}'" for node in nodes[:_MAX_NAMED_NODES])
    more = f" and {len(nodes) - _MAX_NAMED_NODES} more" if nodes[_MAX_NAMED_NODES:] else ""
    return f"node{'s' if nodes[1:] else ''} {named}{more}" if nodes else ""
