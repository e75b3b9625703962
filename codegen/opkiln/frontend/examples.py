"""`examples`, checked against the signature."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from opkiln.frontend.blocked import carried_names
from opkiln.frontend.declarations import Declarations
from opkiln.frontend.mistakes import attempt, counted, each
from opkiln.frontend.syntax import parse_expression
from opkiln.ir.conversion import fits, widened
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Attr, Choice, ChoiceAttr, Example, Port, SolvedSize
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.model import Entry, ExampleSpec, Text
from opkiln.spec.suggest import listing, spelling_fix

Item = TypeVar("Item")
Meaning = TypeVar("Meaning")

_WANTED = {DType.BOOL: "`true` or `false`", DType.INT64: "an integer", DType.FLOAT64: "a number"}


def lower_example(spec: ExampleSpec, declared: Declarations) -> Example:
    return _ExampleChecker(spec, declared).check()


class _ExampleChecker:
    def __init__(self, spec: ExampleSpec, declared: Declarations) -> None:
        self.spec = spec
        self.declared = declared
        self.signature = declared.signature
        self.report = declared.session.reporter.report
        self.types: dict[str, DType] = {}
        self.lengths: dict[str, int] = {}

    def check(self) -> Example:
        spec, signature = self.spec, self.signature
        for entry, dtypes in self._known(spec.types, signature.types, "a type variable"):
            if entry.value in dtypes:
                self.types[entry.name.value] = entry.value
            else:
                self.report(
                    entry.location, f"`{entry.name}` cannot be {entry.value}", f"use {listing(dtypes)}"
                )

        attrs: dict[str, Attr | ChoiceAttr] = {attr.var.name: attr for attr in signature.attrs}
        attrs.update((attr.name, attr) for attr in signature.choices)
        values = {e.name.value: self._attr(e, attr) for e, attr in self._known(spec.attrs, attrs, "an attr")}
        solved = {size.name: size for size in signature.bindings if isinstance(size, SolvedSize)}
        carried = dict.fromkeys(carried_names(signature))
        known_sizes = self._known(spec.sizes, {**solved, **carried}, "a size that inputs give")
        sizes = {entry.name.value: entry.value for entry, _ in known_sizes}
        self.lengths.update(sizes)
        values.update((name, sizes.pop(name)) for name in carried if name in sizes)

        inputs = {port.name: port for port in signature.inputs}
        for entry, port in self._known(spec.inputs, inputs, "an input"):
            self._check_array(entry, port)
        for entry, port in self._known(spec.outputs, {p.name: p for p in signature.outputs}, "an output"):
            self._check_array(entry, port)
        ranges = {}
        for bounds, _ in self._known(spec.ranges, inputs, "an input"):
            if lowered := attempt(lambda texts: each(self._bound, texts), bounds.value):
                ranges[bounds.name.value] = (lowered[0], lowered[1])
        self._check_complete()
        return Example(
            spec.location,
            values,
            self.types,
            {entry.name.value: entry.value for entry in spec.inputs},
            {entry.name.value: entry.value for entry in spec.outputs},
            sizes,
            spec.batch.value if spec.batch else None,
            ranges,
        )

    def _known(
        self, entries: Iterable[Entry[Item]], meanings: Mapping[str, Meaning], what: str
    ) -> list[tuple[Entry[Item], Meaning]]:
        known = []
        for entry in entries:
            if entry.name.value in meanings:
                known.append((entry, meanings[entry.name.value]))
            else:
                fix = spelling_fix(entry.name.value, meanings) if meanings else "remove it"
                self.report(
                    entry.name.location, f"`{entry.name}` is not {what} in `{self.signature.name}`", fix
                )
        return known

    def _attr(self, entry: Entry[bool | Choice], attr: Attr | ChoiceAttr) -> bool | Choice:
        value = entry.value
        if isinstance(attr, ChoiceAttr):
            if value in attr.choices and not isinstance(value, bool):
                return attr.choices[attr.choices.index(value)]
            fix = spelling_fix(str(value), map(str, attr.choices))
            self.report(entry.location, f"`{value}` is not a choice of `{attr.name}`", fix)
            return value
        dtype = attr.var.dtype
        accepted = {DType.BOOL: (bool,), DType.INT64: (int,), DType.FLOAT64: (int, float)}[dtype]
        if isinstance(value, str) or type(value) not in accepted or not fits(value, dtype):
            self.report(entry.location, f"`{entry.name}` cannot be `{value}`", f"write {_WANTED[dtype]}")
            return value
        return float(value) if dtype.is_float else value

    def _check_array(self, entry: Entry[Any], port: Port) -> None:
        shape, level = [], [entry.value]
        while level and isinstance(level[0], list):
            shape.append(len(level[0]))
            level = [item for items in level for item in items]

        # Nested lists cannot show the axes that follow an empty one.
        rank = len(port.shape)
        if (len(shape) < rank and level) or (len(shape) > rank and not port.batched):
            least = "at least " if port.batched else ""
            message = f"`{port.name}` has {least}{counted(rank, 'axis', 'axes')}, but this has {len(shape)}"
            self.report(entry.location, message, "nest one list for each axis")
        elif level:
            self._check_lengths(entry.location, port, shape[len(shape) - rank :])

        dtype = port.dtype if isinstance(port.dtype, DType) else self.types.get(port.dtype)
        dtypes = (dtype,) if dtype else self.signature.types[port.dtype]
        misfit = next((value for value in level if not any(fits(value, d) for d in dtypes)), None)
        if misfit is not None:
            message = f"`{port.name}` holds `{misfit}`, which does not fit {listing(dtypes)}"
            self.report(entry.location, message, "change the value, or the tensor's dtype")

    def _check_lengths(self, location: Location, port: Port, lengths: list[int]) -> None:
        for axis, length in zip(port.shape, lengths, strict=True):
            if isinstance(axis, Var) and self.lengths.setdefault(axis.name, length) != length:
                message = (
                    f"`{port.name}` makes `{axis.name}` {length}, but it is already {self.lengths[axis.name]}"
                )
                self.report(location, message, f"give `{axis.name}` one length throughout the example")

    def _bound(self, text: Text) -> Expr:
        expression = parse_expression(text, self.declared.session.reporter)
        lowerer = self.declared.lowerer(expression)
        return lowerer.bounded(widened(lowerer.value(expression.node).expr), expression.node)

    def _check_complete(self) -> None:
        spec, signature = self.spec, self.signature
        if spec.batch and not any(port.batched for port in signature.inputs):
            self.report(spec.batch.location, f"no input of `{signature.name}` has `...`", "remove it")
        if not spec.inputs and not spec.outputs:
            return
        for key, entries, required in (
            ("inputs", spec.inputs, [port.name for port in signature.inputs if port.default is None]),
            ("attrs", spec.attrs, [attr.var.name for attr in signature.attrs if attr.default is None]),
        ):
            given = {entry.name.value for entry in (*entries, *spec.sizes)}
            misspelt = given - self.declared.names.keys()
            if (missing := [name for name in required if name not in given]) and not misspelt:
                message = f"this example gives no value for {listing(missing, 'and')}"
                self.report(spec.location, message, f"add it under the example's `{key}`")
