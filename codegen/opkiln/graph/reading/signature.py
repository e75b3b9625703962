"""The one signature of a graph, from the drafts of all its variants."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NoReturn

from opkiln.frontend.declarations import Declarations
from opkiln.frontend.mistakes import each
from opkiln.frontend.scope import ChoiceName
from opkiln.graph.formats import stored_shape
from opkiln.graph.model import Value
from opkiln.graph.reading.draft import Draft, declared_shape
from opkiln.graph.reading.shapes import is_batched, named_axes
from opkiln.ir.construct import call
from opkiln.ir.expressions import TRUE, ZERO, Expr, Select
from opkiln.ir.program import ChoiceAttr, DerivedSize, Port, Requirement, Signature
from opkiln.ir.text import spell, spell_shape
from opkiln.ir.traverse import free_vars
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.graph_model import GraphSpec
from opkiln.spec.limits import MAX_CORE_RANK, MAX_GRAPH_PORTS
from opkiln.spec.model import TensorSpec
from opkiln.spec.suggest import listing


@dataclass(frozen=True)
class Outcome:
    """A finished draft. `results` has the value of each output, and `updated` that of each updated input."""

    draft: Draft
    results: Mapping[str, Value]
    updated: Mapping[str, Value]

    def outputs(self, signature: Signature) -> dict[str, str]:
        values = {
            p.name: self.updated[p.updates] if p.updates else self.results[p.name] for p in signature.outputs
        }
        return {name: value.tensor.name for name, value in values.items()}


def whole_signature(spec: GraphSpec, declared: Declarations, outcomes: Sequence[Outcome]) -> Signature:
    return _Merger(spec, declared, outcomes).merge()


class _Merger:
    def __init__(self, spec: GraphSpec, declared: Declarations, outcomes: Sequence[Outcome]) -> None:
        self.spec, self.declared, self.outcomes = spec, declared, outcomes
        self.signature = declared.signature
        self.drafts = [outcome.draft for outcome in outcomes]
        self.inputs = {port.name: port for port in self.signature.inputs}
        # The updated inputs that no output has claimed yet, by the name of their last value.
        self.unlisted = {value.tensor.name: name for name, value in outcomes[0].updated.items()}

    def merge(self) -> Signature:
        signature, sizes = self.signature, self._added_sizes()
        outputs = each(self._output, self.spec.outputs)
        taken = {*self.declared.names, *(size.name for size in sizes), *self.drafts[0].values}
        for name in self.unlisted.values():
            hidden = next(n for number in count() if (n := f"new_{name}{'_' * number}") not in taken)
            taken.add(hidden)
            outputs.append(replace(self.inputs[name], name=hidden, doc="", updates=name, hidden=True))
        if (ports := len(outputs) + len(self.inputs)) > MAX_GRAPH_PORTS:
            message = f"counting updated inputs twice, this graph has {ports} ports"
            message += f", and the limit is {MAX_GRAPH_PORTS}"
            self._fail(self.spec.location, message, "stack tensors of one shape, or split the graph")
        early = (each for each in signature.requirements if not signature.is_late(each.condition))
        return replace(
            signature,
            outputs=tuple(outputs),
            bindings=(*signature.bindings, *sizes),
            requirements=(*early, *self._requirements()),
        )

    def _fail(self, location: Location, message: str, fix: str) -> NoReturn:
        self.declared.session.reporter.fail(location, message, fix)

    def _output(self, spec: TensorSpec) -> Port:
        name = spec.name.value
        values = [outcome.results[name] for outcome in self.outcomes]
        first, shapes = values[0], [declared_shape(value) for value in values]
        if updated := self.unlisted.pop(first.tensor.name, None):
            return replace(
                self.inputs[updated], name=name, location=spec.location, doc=spec.doc, updates=updated
            )

        forms = {(len(shape), is_batched(shape), v.format) for shape, v in zip(shapes, values, strict=True)}
        if len(forms) > 1:
            message = f"the rank or the format of `{name}` depends on the graph's types and choices"
            self._fail(spec.location, message, "give it one shape with `reshape`, and one `format`")
        if named_axes(shapes[0]) > (most := MAX_CORE_RANK - any(v.tensor.dtype.is_complex for v in values)):
            message = f"`{name}` is {spell_shape(shapes[0])}, and the limit is {most} axes"
            self._fail(spec.location, message, "let `...` stand for the leading ones")
        for value, draft in zip(values, self.drafts, strict=True):
            if value.tensor.dtype.is_complex and draft.sizes.signature.is_late(*value.tensor.shape):
                message = f"`{name}` is complex, so no size that is read from a value can be in its shape"
                self._fail(spec.location, message, "return its real and imaginary parts")
        batched = is_batched(shapes[0])
        shape = tuple(self._by_choice(axis) for axis in zip(*shapes, strict=True))[batched:]
        format = spec.format.value if spec.format and first.format == "ND" else first.format
        port = Port(
            name,
            self._dtype(spec, values),
            batched,
            shape,
            tuple(map(spell, shape)),
            spec.location,
            spec.doc,
            format,
        )
        return self._stored(port, values) if first.logical_shape else port

    def _stored(self, port: Port, values: Sequence[Value]) -> Port:
        shapes = {stored_shape(port.shape, port.format, value.tensor.dtype) for value in values}
        if len(shapes) > 1:
            message = (
                f"`{port.format}` has blocks of 32 for some dtypes of `{port.name}`, and of 16 for others"
            )
            self._fail(port.location, message, "give the one-byte dtypes a graph of their own")
        (shape,) = shapes
        logical = replace(port, logical_shape=port.shape, logical_text=port.shape_text)
        return replace(logical, shape=shape, shape_text=tuple(map(spell, shape)))

    def _dtype(self, spec: TensorSpec, values: Sequence[Value]) -> DType | str:
        dtypes = [value.tensor.dtype for value in values]
        if len(set(dtypes)) == 1:
            return dtypes[0]
        variables = [name for name in self.signature.types if dtypes == [d.types[name] for d in self.drafts]]
        if not variables:
            message = f"`{spec.name}` is {listing(dict.fromkeys(dtypes))}, and no type variable says which"
            self._fail(spec.location, message, "convert it with a `cast` node")
        return variables[0]

    def _by_choice(self, values: Sequence[Expr]) -> Expr:
        """One expression with the value that each variant has. Types never change a size."""
        return _selection(list(zip(self.drafts, values, strict=True)), self.signature.choices)

    def _added_sizes(self) -> list[DerivedSize]:
        sizes = {name: size for draft in self.drafts for name, size in draft.sizes.added.items()}
        for name, size in sizes.items():
            own = (draft.sizes.added.get(name) for draft in self.drafts)
            value = self._by_choice([added.value if added else ZERO for added in own])
            sizes[name] = size if size.is_open else replace(size, value=value, text=spell(value))
        ordered: list[DerivedSize] = []
        while sizes:
            ready = (
                name
                for name, size in sizes.items()
                if not any(v.name in sizes for v in free_vars(size.value))
            )
            ordered.append(sizes.pop(next(ready)))
        return ordered

    def _requirements(self) -> Iterator[Requirement]:
        own = [{r.condition: r for r in draft.sizes.requirements} for draft in self.drafts]
        for condition, requirement in {c: r for needs in own for c, r in needs.items()}.items():
            guarded = self._by_choice([condition if condition in needs else TRUE for needs in own])
            yield replace(requirement, condition=guarded)


def _selection(values: Sequence[tuple[Draft, Expr]], attrs: Sequence[ChoiceAttr]) -> Expr:
    if not attrs or all(value == values[0][1] for _, value in values):
        return values[0][1]
    attr, choice = attrs[0], ChoiceName(attrs[0])
    branches = {
        chosen: _selection([entry for entry in values if entry[0].choices[attr.name] == chosen], attrs[1:])
        for chosen in attr.choices
    }
    result = last = branches[attr.choices[-1]]
    for chosen, branch in reversed(branches.items()):
        if branch != last:
            result = Select(call("eq", choice.var, choice.encode(chosen)), branch, result)
    return result
