"""Works out an op's sizes from the shapes at a node: what its plan does at each call, but in symbols."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from opkiln.frontend.blocked import declared_signature
from opkiln.frontend.mistakes import counted, each
from opkiln.frontend.scope import ChoiceName
from opkiln.graph.reading.draft import Draft, Operand, Shape, Site
from opkiln.graph.reading.settings import Settings
from opkiln.graph.reading.shapes import broadcast, how_to_match, is_batched, named_axes
from opkiln.ir.construct import call
from opkiln.ir.expressions import ONE, ZERO, Const, Expr, Var
from opkiln.ir.pairs import unpaired_signature
from opkiln.ir.program import Attr, DerivedSize, Port, Program, Requirement, SolvedSize
from opkiln.ir.text import spell, spell_shape
from opkiln.ir.traverse import free_vars, substitute
from opkiln.spec.suggest import listing


@dataclass(frozen=True)
class Solution:
    """`shapes` are those of the outputs, as they would be declared."""

    arguments: Mapping[Var, Expr]
    batch: Shape
    shapes: Mapping[str, Shape]


def solve(
    site: Site, program: Program, settings: Settings, operands: Mapping[str, Operand], draft: Draft
) -> Solution:
    return _Solver(site, program, settings, operands, draft).solve()


class _Solver:
    def __init__(
        self, site: Site, program: Program, settings: Settings, operands: Mapping[str, Operand], draft: Draft
    ) -> None:
        self.node, self.location = site.name, site.location
        self.signature = declared_signature(unpaired_signature(program.signature), settings.scalars)
        self.settings, self.operands, self.draft, self.sizes = settings, operands, draft, draft.sizes
        self.inputs = {port.name: port for port in self.signature.inputs if port.name in operands}
        choices = (ChoiceName(attr) for attr in self.signature.choices)
        self.chosen = {choice.var: choice.encode(program.choices[choice.attr.name]) for choice in choices}
        self.known: dict[Var, Expr] = dict(self.chosen)
        self.unchecked = [(free_vars(each.condition), each) for each in self.signature.requirements]

    def solve(self) -> Solution:
        signature = self.signature
        each(self._check_rank, self.inputs.values())
        batch = self._batch()
        for attr in signature.attrs:
            if attr.var.name in self.settings.scalars:
                self.known[attr.var] = self.sizes.fold_written(self.settings.scalars[attr.var.name])
            elif isinstance(attr.default, Const):
                self.known[attr.var] = attr.default
            elif attr.default is None:
                message = (
                    f"`{self.node}` gives no value for `{attr.var.name}`, which `{signature.name}` needs"
                )
                self._fail(message, "add it under the node's `attrs`")
        # A requirement is checked as early as it can be: it explains more than a negative size does.
        for binding in signature.bindings:
            self._check_requirements()
            self._bind(binding)
        each(self._check_axes, self.inputs.values())
        self._check_requirements()

        made = [port for port in (*signature.inputs, *signature.workspaces) if port.name not in self.inputs]
        shapes = {port.name: self._shape(port, batch) for port in (*made, *signature.outputs)}
        arguments = {var: value for var, value in self.known.items() if var not in self.chosen}
        return Solution(arguments, batch, shapes)

    def _fail(self, message: str, fix: str) -> NoReturn:
        self.draft.reporter.fail(self.location, message, fix)

    def _value(self, expr: Expr) -> Expr:
        return self.known[expr] if isinstance(expr, Var) else self.sizes.fold(substitute(expr, self.known))

    def _own_axes(self, port: Port) -> Shape:
        shape = self.operands[port.name].shape
        return shape[len(shape) - len(port.shape) :]

    def _declaration(self, port: Port) -> str:
        return f"`{self.node}.{port.name}` [{', '.join(('...',) * port.batched + tuple(port.shape_text))}]"

    def _check_rank(self, port: Port) -> None:
        operand, rank = self.operands[port.name], len(port.shape)
        named, is_open = named_axes(operand.shape), is_batched(operand.shape)
        if named >= rank if port.batched else named == rank and not is_open:
            return
        wanted = ("at least " if port.batched else "") + counted(rank, "axis", "axes")
        message = f"{operand.described} does not fit {self._declaration(port)}, which takes {wanted}"
        fix = "name the axes that `...` stands for" if is_open else "change its rank with a `reshape` node"
        self.draft.reporter.fail(operand.text.location, message, fix)

    def _batch(self) -> Shape:
        parts = {}
        for name, port in self.inputs.items():
            if port.batched:
                operand = self.operands[name]
                parts[name] = operand, operand.shape[: len(operand.shape) - len(port.shape)]
        batch = broadcast(parts, self.node, self.draft)
        for updated in (port.updates for port in self.signature.outputs if port.updates in parts):
            operand, own = parts[str(updated)]
            if len(own) < len(batch) or any(a == ONE != b for a, b in zip(own, batch, strict=True)):
                message = (
                    f"`{self.node}` updates {operand.described} in place, "
                    f"so its leading axes cannot be broadcast to {spell_shape(batch)}"
                )
                fix = "give it the full shape, or reduce the other inputs to its own"
                self.draft.reporter.fail(operand.text.location, message, fix)
        return batch

    def _bind(self, binding: SolvedSize | DerivedSize | Attr) -> None:
        if isinstance(binding, Attr):
            if binding.var not in self.known and binding.default is not None:
                self.known[binding.var] = self._value(binding.default)
        elif isinstance(binding, SolvedSize):
            self.known[Var(binding.name)] = self._solved(binding)
        elif binding.is_open:
            self.known[Var(binding.name)] = self.sizes.opened(self.node, binding.name, self.location)
        else:
            value = self._value(binding.value)
            self._check_natural(value, f"the size `{binding.name}`", f"{binding.name} = {binding.text}")
            name = self.sizes.counted if binding.at_most else self.sizes.kept_small
            self.known[Var(binding.name)] = name(value, self.node, binding.name, self.location)

    def _solved(self, size: SolvedSize) -> Expr:
        port = self.inputs[size.input]
        length = self._own_axes(port)[size.axis]
        if size.factor == ONE and size.offset == ZERO:
            return length
        operand, text = self.operands[port.name], port.shape_text[size.axis]
        why = self.node, f"an axis of {port.name} is {text}", operand.text.location
        rest = call("sub", length, self._value(size.offset))
        value = self.sizes.divide(rest, self._value(size.factor), *why)
        if value is None or not self.sizes.require(call("ge", value, ZERO), *why):
            message = (
                f"{operand.described} does not fit {self._declaration(port)}: "
                f"no `{size.name}` makes `{text}` equal {spell(length)}"
            )
            self.draft.reporter.fail(operand.text.location, message, "correct the shape")
        return value

    def _check_axes(self, port: Port) -> None:
        operand = self.operands[port.name]
        for axis, text, length in zip(port.shape, port.shape_text, self._own_axes(port), strict=True):
            wanted = self._value(axis)
            reason = f"an axis of {port.name} is {text}"
            if self.sizes.equate(length, wanted, self.node, reason, operand.text.location):
                continue
            problem = f"{spell(length)} is not {spell(wanted)}"
            if origins := self._origins(axis):
                problem = f"`{text}` is {spell(length)} here, but {spell(wanted)} by {' and '.join(origins)}"
            message = f"{operand.described} does not fit {self._declaration(port)}: {problem}"
            self.draft.reporter.fail(operand.text.location, message, how_to_match(length, wanted, self.draft))

    def _origins(self, expr: Expr) -> list[str]:
        """The inputs and attrs that decide `expr`."""
        names = {var.name for var in free_vars(expr)}
        origins = []
        for binding in reversed(self.signature.bindings):
            if isinstance(binding, DerivedSize) and binding.name in names:
                names |= {var.name for var in free_vars(binding.value)}
            elif isinstance(binding, SolvedSize) and binding.name in names:
                origins.append(f"{self.operands[binding.input].described} at `{self.node}.{binding.input}`")
        attrs = [f"the attr `{a.var.name}`" for a in self.signature.attrs if a.var.name in names]
        return [*dict.fromkeys(reversed(origins)), *attrs]

    def _check_requirements(self) -> None:
        ready = [requirement for needs, requirement in self.unchecked if needs <= self.known.keys()]
        self.unchecked = [entry for entry in self.unchecked if not entry[0] <= self.known.keys()]
        each(self._check_requirement, ready)

    def _check_requirement(self, requirement: Requirement) -> None:
        text = requirement.source.text
        reason = f"{self.signature.name} requires {text}"
        if self.sizes.require(self._value(requirement.condition), self.node, reason, self.location):
            return
        variables = sorted(free_vars(requirement.condition) - self.chosen.keys(), key=lambda var: var.name)
        values = listing((f"{var.name} = {spell(self.known[var])}" for var in variables), "and")
        message = f"`{self.signature.name}` requires `{text}`, which fails at `{self.node}`"
        self._fail(message + (f", where {values}" if values else ""), "correct the node's attrs or inputs")

    def _check_natural(self, value: Expr, subject: str, reason: str) -> None:
        if not self.sizes.require(call("ge", value, ZERO), self.node, reason, self.location):
            message = f"{subject} of `{self.node}` would be negative: {reason}, which is {spell(value)}"
            self._fail(message, "correct the node's attrs or inputs")

    def _shape(self, port: Port, batch: Shape) -> Shape:
        axes: list[Expr] = []
        for axis, text in zip(port.shape, port.shape_text, strict=True):
            size = self._value(axis)
            if not (isinstance(axis, Var) and axis.name in self.signature.sizes):
                self._check_natural(size, "a shape", f"an axis of {port.name} is {text}")
                size = self.sizes.kept_small(size, self.node, f"{port.name}_{len(axes)}", self.location)
            axes.append(size)
        return (*(batch if port.batched else ()), *axes)
