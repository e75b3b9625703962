"""Builds an `OpSpec` from what passed the schema, and makes the checks that a schema cannot state."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from opkiln.spec.bodies import check_body
from opkiln.spec.diagnostics import Diagnostic, Location
from opkiln.spec.dtypes import DType
from opkiln.spec.examples import build_example, expression
from opkiln.spec.limits import MAX_ATTRS, MAX_PORTS
from opkiln.spec.model import (
    AttrSpec,
    AttrType,
    DimSpec,
    Named,
    OpSpec,
    PassthroughSpec,
    TensorSpec,
    Text,
    TypeSpec,
    Value,
)
from opkiln.spec.tree import Node

T = TypeVar("T")

_LITERAL_TYPES: dict[type, AttrType] = {bool: "bool", int: "int", float: "float"}


def build_op(document: Node, diagnostics: list[Diagnostic]) -> OpSpec:
    return _OpBuilder(document, diagnostics).build()


def _text(node: Node, key: str) -> Text | None:
    child = node.get(key)
    return child.text if child else None


def _value(node: Node, key: str, default: Any) -> Any:
    child = node.get(key)
    return child.value if child else default


def _doc(node: Node) -> str:
    return str(_value(node, "doc", "")).strip()


def _accepted(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not node.rejected]


def _expressions(node: Node | None) -> tuple[Text, ...]:
    """A list, or a lone value that stands for a list of one."""
    if node is None:
        return ()
    return tuple(map(expression, _accepted(node.value if isinstance(node.value, list) else [node])))


class _OpBuilder:
    def __init__(self, document: Node, diagnostics: list[Diagnostic]) -> None:
        self.document = document
        self.diagnostics = diagnostics
        self.unreadable = {key for key, node in document.value.items() if node.rejected}

    def build(self) -> OpSpec:
        document = self.document
        name = document.value.get("op")
        compute = self._body(document, "compute")
        if compute is None and (document.has("compute") or not document.has("passthrough")):
            self.unreadable.add("compute")
        if document.get("outputs") is None:
            self.unreadable.add("outputs")
        op = OpSpec(
            name.text if name and name.spelling else Text("", (name or document).location),
            doc=_doc(document),
            types=self._section("types", self._type),
            attrs=self._section("attrs", self._attr),
            inputs=self._section("inputs", self._tensor),
            workspaces=self._section("workspaces", self._tensor),
            outputs=self._section("outputs", self._tensor),
            dims=self._section("dims", self._dim),
            requires=self._items("requires", lambda node: node.text),
            compute=compute,
            passthrough=self._items("passthrough", self._passthrough),
            examples=self._items("examples", lambda node: build_example(node, self.diagnostics)),
            gradient=_text(document, "gradient"),
            unreadable=frozenset(self.unreadable),
        )
        self._limit((*op.inputs, *op.outputs), MAX_PORTS, "inputs and outputs", "stack tensors of one shape")
        self._limit(op.attrs, MAX_ATTRS, "attrs", "pass some of them in a tensor")
        return op

    def _report(self, location: Location, message: str, fix: str) -> None:
        self.diagnostics.append(Diagnostic(location, message, fix))

    def _limit(self, entries: Sequence[Named], limit: int, what: str, fix: str) -> None:
        if len(entries) > limit:
            message = f"this op has {len(entries)} {what}, and the limit is {limit}"
            self._report(entries[limit].location, message, f"{fix}, or split the op")

    def _section(self, key: str, build: Callable[[Text, Node], T]) -> tuple[T, ...]:
        section = self.document.get(key)
        return tuple(build(node.key.text, node) for node in section.children if node.key) if section else ()

    def _items(self, key: str, build: Callable[[Node], T | None]) -> tuple[T, ...]:
        section = self.document.get(key)
        items = [None if node.rejected else build(node) for node in section.children] if section else []
        if any(item is None for item in items):
            self.unreadable.add(key)
        return tuple(item for item in items if item is not None)

    def _type(self, name: Text, node: Node) -> TypeSpec:
        dtypes = () if node.rejected else tuple(DType(item.value) for item in _accepted(node.children))
        return TypeSpec(name, dtypes or None)

    def _tensor(self, name: Text, node: Node) -> TensorSpec:
        if node.rejected:
            return TensorSpec(name)
        if isinstance(node.value, str):
            return TensorSpec(name, node.text)
        default = node.get("default")
        return TensorSpec(
            name,
            type=_text(node, "type"),
            updates=_text(node, "updates"),
            default=Value(default.value, default.location) if default else None,
            format=_text(node, "format"),
            materialize=_value(node, "materialize", True),
            doc=_doc(node),
        )

    def _dim(self, name: Text, node: Node) -> DimSpec:
        at_most = isinstance(node.value, dict)
        value = node.get("at_most") if at_most else node
        return DimSpec(name, expression(value) if value and not node.rejected else None, at_most)

    def _attr(self, name: Text, node: Node) -> AttrSpec:
        if not node.is_sound:
            return AttrSpec(name)
        if choices := node.get("choices"):
            return AttrSpec(name, choices=self._choices(name, choices), doc=_doc(node))
        default = node.get("default") if isinstance(node.value, dict) else node
        literal_type = _LITERAL_TYPES.get(type(default.value)) if default else None
        declared: AttrType | None = _value(node, "type", literal_type)
        if declared is None or default is None:
            return AttrSpec(name, declared, doc=_doc(node))
        if literal_type is None:
            return AttrSpec(name, declared, default.text, doc=_doc(node))
        literal = self._literal(name, declared, default)
        return AttrSpec(name, declared, literal, doc=_doc(node)) if literal else AttrSpec(name)

    def _literal(self, name: Text, declared: AttrType, node: Node) -> Value[bool | int | float] | None:
        actual = _LITERAL_TYPES[type(node.value)]
        if (declared, actual) == ("float", "int"):
            return Value(float(node.value), node.location)
        if declared != actual:
            wanted = {"int": "an integer", "float": "a number", "bool": "`true` or `false`"}[declared]
            message = f"`{name}` has type {declared}, but its default is the {actual} `{node.spelling}`"
            self._report(node.location, message, f"write {wanted}, or change the type to `{actual}`")
            return None
        return Value(node.value, node.location) if self._fits_int64(node) else None

    def _fits_int64(self, node: Node) -> bool:
        if type(node.value) is int and node.value > DType.INT64.highest:
            message = f"`{node.spelling}` does not fit in an int attr, which is an int64"
            self._report(node.location, message, "use a number below 2**63, or a float")
            return False
        return True

    def _choices(self, name: Text, node: Node) -> tuple[Value[str | int | float], ...] | None:
        for item in node.children:
            if isinstance(item.value, str) != isinstance(node.value[0].value, str):
                message = f"the choices of `{name}` mix names and numbers"
                self._report(item.location, message, "use only names, or only numbers")
                return None
            if isinstance(item.value, float) and not math.isfinite(item.value):
                message = f"the choice `{item.spelling}` is not finite"
                self._report(item.location, message, "use names, such as `[one, two, infinity]`")
                return None
            if not self._fits_int64(item):
                return None
        return tuple(Value(item.value, item.location) for item in node.children)

    def _body(self, parent: Node, key: str) -> Text | None:
        node = parent.get(key)
        if node and (mistake := check_body(key, node)):
            self.diagnostics.append(mistake)
            return None
        return node.text if node else None

    def _passthrough(self, node: Node) -> PassthroughSpec | None:
        language, isa = _text(node, "language"), _text(node, "isa")
        function, preamble = self._body(node, "function"), self._body(node, "preamble")
        if language is None or function is None:
            return None
        for key in ("threads", "block") if language.value == "c" else ("isa",):
            if misplaced := node.get(key):
                owners = "`c`" if key == "isa" else "`cuda` and `opencl`"
                message = f"`{key}` means nothing to a `{language}` body"
                self._report(misplaced.key_location, message, f"remove it: it is for {owners} bodies")
        return PassthroughSpec(
            node.location,
            language,
            function,
            logical_type=_text(node, "logical_type"),
            isa=isa,
            preamble=preamble,
            libraries=_expressions(node.get("libraries")),
            threads=_expressions(node.get("threads")),
            block=_expressions(node.get("block")),
            effects=_value(node, "effects", False),
        )
