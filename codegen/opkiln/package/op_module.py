"""The view of the Python file that holds one op's function and class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opkiln.frontend.names import class_name
from opkiln.ir.expressions import Const
from opkiln.ir.program import Attr, ChoiceAttr, DerivedSize, Op, Port, Signature
from opkiln.package.autocast import autocast_rule
from opkiln.package.blocks import why_not_blockwise
from opkiln.package.docstrings import SCALAR_TYPES, class_doc, function_doc, title
from opkiln.package.interface import (
    axes_text,
    has_axis,
    keyword_types,
    results,
    returns_tuple,
    sizing_names,
)
from opkiln.package.lengths import Lengths, result_lengths
from opkiln.package.portable import portable_spec
from opkiln.package.python_text import Value, docstring, literal
from opkiln.target.devices import DeviceKind


@dataclass(frozen=True)
class OpModule:
    """Its strings are Python. `keywords` are the settings, in the order of `binding/arguments.h`."""

    name: str
    cls: str
    title: str
    function_doc: str
    class_doc: str
    input_names: list[str]
    inputs: list[str]
    attrs: list[str]
    out: str
    options: list[str]
    keywords: tuple[str, ...]
    hidden: tuple[str, ...]
    result: str
    output_fields: list[str]
    ports: Mapping[str, list[str]]
    attr_rows: list[str]
    types: str
    keyword_types: str
    has_axis: bool
    devices: str
    gradient_of: str
    skippable: str
    has_final_sizes: bool
    not_blockwise: str
    autocast: str
    casts_valid_calls: bool
    spec: str
    lengths: Lengths | None
    returns_tuple: bool
    is_internal: bool

    @property
    def keyword_tuple(self) -> str:
        return literal(self.keywords)

    @property
    def settings(self) -> str:
        return ", ".join("0" if name in self.hidden else name for name in self.keywords)


def op_module(op: Op, kinds: Sequence[DeviceKind]) -> OpModule:
    signature = op.signature
    cls = class_name(signature.name)
    settings = [attr.var.name for attr in signature.attrs]
    settings += [choice.name for choice in signature.choices] + list(keyword_types(signature))
    axis = ["axis"] if has_axis(signature) else []
    writer = _Parameters(signature)

    shown = results(signature)
    result = f"{cls}.Outputs" if returns_tuple(signature) else "_runtime.Array"
    out_type = f"{writer.builtin('tuple')}[_runtime.Array | None, ...]"
    if len(shown) == 1:
        out_type = f"_runtime.Array | {writer.builtin('tuple')}[_runtime.Array]"
    groups = {
        "inputs": signature.inputs,
        "workspaces": signature.workspaces,
        "outputs": shown,
        "hidden_outputs": signature.outputs[len(shown) :],
    }
    return OpModule(
        name=signature.name,
        cls=cls,
        title=title(op),
        function_doc=docstring(function_doc(op, kinds)),
        class_doc=docstring(class_doc(op, kinds)),
        input_names=[port.name for port in signature.inputs],
        inputs=writer.inputs(),
        attrs=writer.attrs(),
        out=f"out: {out_type} | None = None",
        options=[
            *(f"{name}: {writer.builtin('int')} = -1" for name in axis),
            f"device: {writer.builtin('str')} | None = None",
        ],
        keywords=("device", *axis, *settings),
        hidden=tuple(attr.var.name for attr in signature.attrs if attr.is_hidden),
        result=result,
        output_fields=[port.name for port in shown],
        ports={group: [_port_row(port) for port in ports] for group, ports in groups.items()},
        attr_rows=_attr_rows(signature),
        types=literal({name: tuple(map(str, dtypes)) for name, dtypes in signature.types.items()}),
        keyword_types=literal(keyword_types(signature)),
        has_axis=has_axis(signature),
        devices=literal(tuple(kind.value for kind in kinds)),
        gradient_of=literal(signature.gradient_of),
        skippable=literal(signature.skippable),
        has_final_sizes=any(isinstance(size, DerivedSize) and size.at_most for size in signature.bindings),
        not_blockwise=literal(why_not_blockwise(op)),
        autocast=literal(rule := autocast_rule(op)),
        casts_valid_calls=rule in ("lower", "float32"),
        spec=literal(portable_spec(op)),
        lengths=result_lengths(signature),
        returns_tuple=returns_tuple(signature),
        is_internal=op.is_internal,
    )


@dataclass(frozen=True)
class _Parameters:
    """Writes the parameters that come from the spec."""

    signature: Signature

    def builtin(self, name: str) -> str:
        """An op may be called `int`, and its function then hides the builtin."""
        return f"_builtins.{name}" if name == self.signature.name else name

    def inputs(self) -> list[str]:
        """After an optional input, Python wants a default for a required one too. The call refuses it."""
        updated = {port.updates for port in self.signature.outputs}
        parameters = []
        has_defaults = False
        for port in self.signature.inputs:
            has_defaults |= port.default is not None
            kind = "_runtime.Array" if port.name in updated else "_numpy.ArrayLike"
            parameters.append(f"{port.name}: {kind}{' | None = None' if has_defaults else ''}")
        return parameters

    def attrs(self) -> list[str]:
        signature = self.signature
        return [
            *(self._attr(attr) for attr in signature.attrs if not attr.is_hidden),
            *map(self._choice, signature.choices),
            *map(self._keyword_type, keyword_types(signature)),
        ]

    def _attr(self, attr: Attr) -> str:
        parameter = f"{attr.var.name}: {self.builtin(SCALAR_TYPES[attr.var.dtype])}"
        if isinstance(attr.default, Const):
            return f"{parameter} = {literal(attr.default.value)}"
        return parameter if attr.default is None else f"{parameter} | None = None"

    def _choice(self, choice: ChoiceAttr) -> str:
        options = [literal(value) for value in choice.choices if not isinstance(value, float)]
        kinds = [f"_typing.Literal[{', '.join(options)}]"] if options else []
        if len(options) < len(choice.choices):
            kinds.append(self.builtin("float"))
        return f"{choice.name}: {' | '.join(kinds)} = {literal(choice.choices[0])}"

    def _keyword_type(self, name: str) -> str:
        """Without a value, it leaves the choice to an optional input of that type."""
        if any(port.dtype == name for port in self.signature.inputs):
            return f"{name}: _numpy.DTypeLike | None = None"
        return f"{name}: _numpy.DTypeLike = {literal(str(self.signature.types[name][0]))}"


def _arguments(*positional: Value, **optional: Value) -> str:
    given = [f"{name}={literal(value)}" for name, value in optional.items() if value is not None]
    return ", ".join([*map(literal, positional), *given])


def _port_row(port: Port) -> str:
    return _arguments(
        port.name,
        str(port.dtype),
        tuple(int(text) if text.isdecimal() else text for text in axes_text(port)),
        format=None if port.format == "ND" else port.format,
        doc=port.doc or None,
        default=port.default,
        updates=port.updates,
    )


def _attr_rows(signature: Signature) -> list[str]:
    sizing = sizing_names(signature)

    def row(name: str, kind: str, doc: str, **facts: Value) -> str:
        return _arguments(name, kind, **facts, doc=doc or None, sizes_tensors=name in sizing or None)

    rows = [
        row(a.var.name, SCALAR_TYPES[a.var.dtype], a.doc, default=_default(a), is_hidden=a.is_hidden or None)
        for a in signature.attrs
    ]
    rows += [row(c.name, "choice", c.doc, default=c.choices[0], choices=c.choices) for c in signature.choices]
    return rows


def _default(attr: Attr) -> Value:
    if isinstance(attr.default, Const):
        return attr.default.value
    return None if attr.default is None else attr.default_text
