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
    ExampleSpec,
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


def text_of(node: Node, key: str) -> Text | None:
    child = node.get(key)
    return child.text if child else None


def value_of(node: Node, key: str, default: Any) -> Any:
    child = node.get(key)
    return child.value if child else default


def doc_of(node: Node) -> str:
    return str(value_of(node, "doc", "")).strip()


def _accepted(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not node.rejected]


def _expressions(node: Node | None) -> tuple[Text, ...]:
    """A list, or a lone value that stands for a list of one."""
    if node is None:
        return ()
    return tuple(map(expression, _accepted(node.value if isinstance(node.value, list) else [node])))


class DocumentBuilder:
    """Reads the sections that ops and graphs share."""

    def __init__(self, document: Node, diagnostics: list[Diagnostic]) -> None:
        self.document = document
        self.diagnostics = diagnostics
        self.unreadable = {key for key, node in document.value.items() if node.rejected}
        if document.get("outputs") is None:
            self.unreadable.add("outputs")

    def report(self, location: Location, message: str, fix: str) -> None:
        self.diagnostics.append(Diagnostic(location, message, fix))

    def name(self, key: str) -> Text:
        name: Node | None = self.document.value.get(key)
        return name.text if name and name.spelling else Text("", (name or self.document).location)

    def examples(self) -> tuple[ExampleSpec, ...]:
        return self.items("examples", lambda node: build_example(node, self.diagnostics))

    def check_limits(self, spec: OpSpec, kind: str, most_ports: int) -> None:
        limits: list[tuple[Sequence[Named], int, str, str]] = [
            ((*spec.inputs, *spec.outputs), most_ports, "inputs and outputs", "stack tensors of one shape"),
            (spec.attrs, MAX_ATTRS, "attrs", "pass some of them in a tensor"),
        ]
        for entries, limit, what, fix in limits:
            if len(entries) > limit:
                message = f"this {kind} has {len(entries)} {what}, and the limit is {limit}"
                self.report(entries[limit].location, message, f"{fix}, or split the {kind}")

    def section(self, key: str, build: Callable[[Text, Node], T]) -> tuple[T, ...]:
        section = self.document.get(key)
        return tuple(build(node.key.text, node) for node in section.children if node.key) if section else ()

    def items(self, key: str, build: Callable[[Node], T | None]) -> tuple[T, ...]:
        section = self.document.get(key)
        items = [None if node.rejected else build(node) for node in section.children] if section else []
        if any(item is None for item in items):
            self.unreadable.add(key)
        return tuple(item for item in items if item is not None)

    def type_variable(self, name: Text, node: Node) -> TypeSpec:
        dtypes = () if node.rejected else tuple(DType(item.value) for item in _accepted(node.children))
        return TypeSpec(name, dtypes or None)

    def tensor(self, name: Text, node: Node) -> TensorSpec:
        if node.rejected:
            return TensorSpec(name)
        if isinstance(node.value, str):
            return TensorSpec(name, node.text)
        default = node.get("default")
        return TensorSpec(
            name,
            type=text_of(node, "type"),
            updates=text_of(node, "updates"),
            default=Value(default.value, default.location) if default else None,
            format=text_of(node, "format"),
            materialize=value_of(node, "materialize", True),
            doc=doc_of(node),
        )

    def dim(self, name: Text, node: Node) -> DimSpec:
        at_most = isinstance(node.value, dict)
        value = node.get("at_most") if at_most else node
        return DimSpec(name, expression(value) if value and not node.rejected else None, at_most)

    def attr(self, name: Text, node: Node) -> AttrSpec:
        if not node.is_sound:
            return AttrSpec(name)
        if choices := node.get("choices"):
            return AttrSpec(name, choices=self._choices(name, choices), doc=doc_of(node))
        default = node.get("default") if isinstance(node.value, dict) else node
        literal_type = _LITERAL_TYPES.get(type(default.value)) if default else None
        declared: AttrType | None = value_of(node, "type", literal_type)
        if declared is None or default is None:
            return AttrSpec(name, declared, doc=doc_of(node))
        if literal_type is None:
            return AttrSpec(name, declared, default.text, doc=doc_of(node))
        literal = self._literal(name, declared, default)
        return AttrSpec(name, declared, literal, doc=doc_of(node)) if literal else AttrSpec(name)

    def _literal(self, name: Text, declared: AttrType, node: Node) -> Value[bool | int | float] | None:
        actual = _LITERAL_TYPES[type(node.value)]
        if (declared, actual) == ("float", "int"):
            return Value(float(node.value), node.location)
        if declared != actual:
            wanted = {"int": "an integer", "float": "a number", "bool": "`true` or `false`"}[declared]
            message = f"`{name}` has type {declared}, but its default is the {actual} `{node.spelling}`"
            self.report(node.location, message, f"write {wanted}, or change the type to `{actual}`")
            return None
        return Value(node.value, node.location) if self._fits_int64(node) else None

    def _fits_int64(self, node: Node) -> bool:
        if type(node.value) is int and node.value > DType.INT64.highest:
            message = f"`{node.spelling}` does not fit in an int attr, which is an int64"
            self.report(node.location, message, "use a number below 2**63, or a float")
            return False
        return True

    def _choices(self, name: Text, node: Node) -> tuple[Value[str | int | float], ...] | None:
        for item in node.children:
            if isinstance(item.value, str) != isinstance(node.value[0].value, str):
                message = f"the choices of `{name}` mix names and numbers"
                self.report(item.location, message, "use only names, or only numbers")
                return None
            if isinstance(item.value, float) and not math.isfinite(item.value):
                message = f"the choice `{item.spelling}` is not finite"
                self.report(item.location, message, "use names, such as `[one, two, infinity]`")
                return None
            if not self._fits_int64(item):
                return None
        return tuple(Value(item.value, item.location) for item in node.children)


class _OpBuilder(DocumentBuilder):
    def build(self) -> OpSpec:
        document = self.document
        compute = self._body(document, "compute")
        if compute is None and (document.has("compute") or not document.has("passthrough")):
            self.unreadable.add("compute")
        op = OpSpec(
            self.name("op"),
            doc=doc_of(document),
            types=self.section("types", self.type_variable),
            attrs=self.section("attrs", self.attr),
            inputs=self.section("inputs", self.tensor),
            workspaces=self.section("workspaces", self.tensor),
            outputs=self.section("outputs", self.tensor),
            dims=self.section("dims", self.dim),
            requires=self.items("requires", lambda node: node.text),
            compute=compute,
            passthrough=self.items("passthrough", self._passthrough),
            examples=self.examples(),
            gradient=text_of(document, "gradient"),
            unreadable=frozenset(self.unreadable),
            autocast=value_of(document, "autocast", None),
            is_private=value_of(document, "private", False),
            documents=(document.plain(),),
        )
        self.check_limits(op, "op", MAX_PORTS)
        return op

    def _body(self, parent: Node, key: str) -> Text | None:
        node = parent.get(key)
        if node and (mistake := check_body(key, node)):
            self.diagnostics.append(mistake)
            return None
        return node.text if node else None

    def _passthrough(self, node: Node) -> PassthroughSpec | None:
        language, isa = text_of(node, "language"), text_of(node, "isa")
        function, preamble = self._body(node, "function"), self._body(node, "preamble")
        if language is None or function is None:
            return None
        for key in ("threads", "block") if language.value == "c" else ("isa",):
            if misplaced := node.get(key):
                owners = "`c`" if key == "isa" else "`cuda` and `opencl`"
                message = f"`{key}` means nothing to a `{language}` body"
                self.report(misplaced.key_location, message, f"remove it: it is for {owners} bodies")
        return PassthroughSpec(
            node.location,
            language,
            function,
            logical_type=text_of(node, "logical_type"),
            isa=isa,
            preamble=preamble,
            libraries=_expressions(node.get("libraries")),
            threads=_expressions(node.get("threads")),
            block=_expressions(node.get("block")),
            effects=value_of(node, "effects", False),
        )
