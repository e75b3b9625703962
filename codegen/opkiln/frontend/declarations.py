"""What an op declares, checked once for all of its variants."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opkiln.frontend.blocked import blocked_port, carried_attrs
from opkiln.frontend.functions import CONSTANTS
from opkiln.frontend.lowering import Lowerer, Session
from opkiln.frontend.mistakes import Abandoned, Reporter, TooLarge, attempt
from opkiln.frontend.names import Namespace, with_article
from opkiln.frontend.ports import (
    TensorType,
    check_port,
    parse_type,
    resolve_dtype,
    spelling,
    updated_input,
)
from opkiln.frontend.promotion import Value, operand
from opkiln.frontend.scope import BATCH, BROKEN, Binding, ChoiceName, Refused, TypeName
from opkiln.frontend.sizes import Formula, solve_sizes
from opkiln.frontend.syntax import Expression, identifiers, parse_expression, value_names
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import BATCH_SIZE, ZERO, Const, Expr, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Attr, ChoiceAttr, DerivedSize, OpenSize, Port, Signature
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_SIZES
from opkiln.spec.model import AttrSpec, DimSpec, OpSpec, TensorSpec, Text

_ATTR_DTYPES = {"int": DType.INT64, "float": DType.FLOAT64, "bool": DType.BOOL}
_DECLARING_KEYS = frozenset({"types", "attrs", "inputs", "workspaces", "outputs", "dims"})


@dataclass(frozen=True)
class Declarations:
    """`names` is the scope of the signature's expressions. After a mistake, `signature` is partial."""

    signature: Signature
    names: Mapping[str, Binding]
    session: Session
    capacities: Mapping[str, Location]  # the `at_most` sizes

    def lowerer(self, expression: Expression, *, knows_batch: bool = False) -> Lowerer:
        batch = {BATCH_SIZE.name: Value(BATCH_SIZE, weak=True)} if knows_batch else {}
        return Lowerer(self.session, expression.snippet, self.names, batch)


def lower_size(lowerer: Lowerer, node: ast.expr) -> Expr:
    size = lowerer.bounded(lowerer.integer(node, "a size"), node)
    if isinstance(size, Const) and size.value < 0:
        lowerer.fail(
            node, "a size cannot be negative", "give the axis a name, such as `N`, to accept any length"
        )
    return size


def declare(spec: OpSpec, reporter: Reporter) -> Declarations:
    return _Declarer(spec, reporter).declare()


class _Declarer:
    def __init__(self, spec: OpSpec, reporter: Reporter) -> None:
        self.spec = spec
        self.reporter = reporter
        self.namespace = Namespace(reporter, has_passthrough=bool(spec.passthrough))
        self.names: dict[str, Binding] = {}
        self.session = Session(reporter, NameSupply(()), set(), in_signature=True)
        self.types = {t.name.value: t.dtypes for t in spec.types if t.dtypes}
        self.capacities = {dim.name.value: dim.location for dim in spec.dims if dim.at_most}
        self.formulas: dict[str, Formula] = {}
        self.shapes_complete = "inputs" not in spec.unreadable

    def declare(self) -> Declarations:
        spec = self.spec
        self._declare_names()
        input_types = [self._written_type(tensor) for tensor in spec.inputs]
        sizes = self._discover_sizes(input_types)
        self._doubt_undeclared(input_types)
        self.names.update(dict.fromkeys(self.namespace.ambiguous, BROKEN))

        attrs = tuple(self._attr(attr) for attr in spec.attrs if attr.type)
        for dim in spec.dims:
            attempt(self._dim, dim)
        written = dict(zip((tensor.name.value for tensor in spec.inputs), input_types, strict=True))
        inputs = [attempt(self._port, t, written[t.name.value], is_input=True) for t in spec.inputs]
        self.shapes_complete &= None not in inputs
        known = {port.name: port for port in inputs if port}
        workspaces = [attempt(self._result, tensor, written, known) for tensor in spec.workspaces]
        outputs = [attempt(self._result, tensor, written, known) for tensor in spec.outputs]

        carried = carried_attrs(sizes, self.formulas, list(known.values()))
        attrs += carried
        for attr in carried:
            del sizes[attr.var.name]

        # Where a shape was lost, a size may only seem to have no source.
        bindings = solve_sizes(
            sizes if self.shapes_complete else {}, self.formulas, list(known.values()), self.reporter
        )
        signature = Signature(
            spec.name.value,
            spec.doc,
            spec.location,
            {name: dtypes for name, dtypes in self.types.items() if self.names[name] != BROKEN},
            attrs,
            tuple(binding.attr for binding in self.names.values() if isinstance(binding, ChoiceName)),
            tuple(known.values()),
            tuple(filter(None, workspaces)),
            tuple(filter(None, outputs)),
            bindings,
            requirements=(),
        )
        self._check_batch(signature)
        return Declarations(signature, self.names, self.session, self.capacities)

    def _declare_names(self) -> None:
        spec, names = self.spec, self.names
        for variable in spec.types:
            self.namespace.declare(variable.name, "type")
            names[variable.name.value] = TypeName() if variable.dtypes else BROKEN
        for attr in spec.attrs:
            self.namespace.declare(attr.name, "attr")
            name = attr.name.value
            names[name] = Value(Var(name, _ATTR_DTYPES[attr.type]), weak=True) if attr.type else BROKEN
            if attr.choices:
                names[name] = ChoiceName(ChoiceAttr(name, tuple(c.value for c in attr.choices), attr.doc))
        for role, tensors in (
            ("input", spec.inputs),
            ("workspace", spec.workspaces),
            ("output", spec.outputs),
        ):
            for tensor in tensors:
                self.namespace.declare(tensor.name, role)
                names[tensor.name.value] = Refused(
                    f"`{tensor.name}` is {with_article(role)}, and a size or a default cannot read one",
                    "use sizes and attrs; for a size that data decides, declare `{at_most: N}` under `dims`",
                )
        for dim in spec.dims:
            self.namespace.declare(dim.name, "size")
            names[dim.name.value] = Value(Var(dim.name.value), weak=True)
            if dim.at_most:
                names[dim.name.value] = Refused(
                    f"`{dim.name}` is known only once the body has run",
                    "use it alone, as an axis of an output or a workspace",
                )
        fix = "use it in `compute`, `requires` or a passthrough; to name an axis, choose another name"
        names[BATCH_SIZE.name] = Refused("`Batch` is the number of positions in `...`, not an axis", fix)
        names[BATCH] = Refused("`...` cannot be used here", "use sizes and attrs")

    def _written_type(self, tensor: TensorSpec) -> TensorType | None:
        return attempt(parse_type, tensor.type, self.reporter) if tensor.type else None

    def _discover_sizes(self, input_types: list[TensorType | None]) -> dict[str, Location]:
        sizes = {}
        for axis in (axis for written in input_types if written for axis in written.axes):
            for node in value_names(axis.node):
                if node.id not in self.names and (node is axis.node or node.id not in CONSTANTS):
                    sizes[node.id] = axis.snippet.locate(node)
                    self.namespace.declare(Text(node.id, sizes[node.id]), "size")
                    self.names[node.id] = Value(Var(node.id), weak=True)
        if (count := len(sizes) + len(self.spec.dims)) >= MAX_SIZES:
            message = f"this op has {count} named sizes, and the limit is {MAX_SIZES - 1}"
            raise TooLarge(self.spec.location, message, "write some `dims` out where they are used")
        return sizes

    def _doubt_undeclared(self, input_types: list[TensorType | None]) -> None:
        """Collects the names that an unreadable declaration may have been meant to give."""
        spec = self.spec
        texts = [t.type for t in (*spec.inputs, *spec.workspaces, *spec.outputs)] + [
            d.value for d in spec.dims
        ]
        texts += [attr.default for attr in spec.attrs if isinstance(attr.default, Text)]
        in_sizes = identifiers(" ".join(text.value for text in texts if text))
        in_code = identifiers(" ".join(text.value for text in (spec.compute, *spec.requires) if text))
        doubtful = self.session.doubtful
        if spec.unreadable & _DECLARING_KEYS:
            doubtful |= in_sizes | in_code
        for tensor, written in zip(spec.inputs, input_types, strict=True):
            if tensor.type is None:
                doubtful |= in_sizes | {name for name in in_code if name[0].isupper()}
            elif written is None:
                doubtful |= identifiers(tensor.type.value)

    def _lowerer(self, expression: Expression) -> Lowerer:
        return Lowerer(self.session, expression.snippet, self.names)

    def _attr(self, spec: AttrSpec) -> Attr:
        assert spec.type is not None
        var, default = Var(spec.name.value, _ATTR_DTYPES[spec.type]), spec.default
        if not isinstance(default, Text):
            constant = Const(default.value, var.dtype) if default else None
            return Attr(var, constant, repr(default.value) if default else "", spec.doc)
        value = attempt(self._default, var, default) or convert(ZERO, var.dtype)
        attr = Attr(var, value, " ".join(default.value.split()), spec.doc)
        if not isinstance(value, Const):
            self.formulas[var.name] = Formula(attr, value, default.location)
        return attr

    def _default(self, var: Var, text: Text) -> Expr:
        expression = parse_expression(text, self.reporter)
        lowerer, node = self._lowerer(expression), expression.node
        value = lowerer.value(node)
        if var.dtype == DType.INT64 and value.dtype.is_float:
            message = f"`{var.name}` is an int, but its default is {value.dtype}"
            lowerer.fail(node, message, "divide with `//`, or make it `type: float`")
        with lowerer.blaming(node):
            return lowerer.bounded(operand(value, var.dtype), node)

    def _dim(self, dim: DimSpec) -> None:
        if dim.source is not None:
            size: DerivedSize = OpenSize.named(dim.name.value, dim.source.value)
            self.formulas[size.name] = Formula(size, size.value, dim.location)
        elif dim.value is not None:
            expression = parse_expression(dim.value, self.reporter)
            value = lower_size(self._lowerer(expression), expression.node)
            size = DerivedSize(dim.name.value, value, spelling(expression), dim.at_most)
            self.formulas[size.name] = Formula(size, value, dim.location)

    def _port(self, spec: TensorSpec, written: TensorType | None, *, is_input: bool) -> Port:
        if written is None:
            raise Abandoned
        shape = [attempt(self._axis, axis, is_input=is_input) for axis in written.axes]
        self.shapes_complete &= not (is_input and None in shape)
        dtype = resolve_dtype(written.dtype, self.spec, self.reporter)
        if spec.name.value in self.namespace.ambiguous or self.names.get(dtype) == BROKEN:
            raise Abandoned
        port = Port(
            spec.name.value,
            dtype,
            written.batched,
            tuple(axis or ZERO for axis in shape),
            tuple(map(spelling, written.axes)),
            spec.location,
            spec.doc,
            spec.format.value if spec.format else "ND",
            spec.default.value if spec.default else None,
            materialize=spec.materialize,
        )
        check_port(port, spec, self.types, self.reporter)
        return blocked_port(port, spec, self.types, self.capacities, self.reporter)

    def _axis(self, axis: Expression, *, is_input: bool) -> Expr:
        if isinstance(axis.node, ast.Name) and axis.node.id in self.capacities and not is_input:
            return Var(axis.node.id)
        return lower_size(self._lowerer(axis), axis.node)

    def _result(
        self, spec: TensorSpec, written: Mapping[str, TensorType | None], inputs: Mapping[str, Port]
    ) -> Port:
        own = self._written_type(spec)
        if spec.updates is None:
            return self._port(spec, own, is_input=False)
        name = updated_input(spec, self.spec, self.reporter).name.value
        inherited = written[name]
        if name not in inputs or inherited is None or spec.name.value in self.namespace.ambiguous:
            raise Abandoned
        if own and spec.type and not own.same_as(inherited):
            message = f"`{spec.name}` updates `{name}`, so it must have the same type"
            self.reporter.report(spec.type.location, message, "leave `type` out")
        if spec.format and spec.format.value != inputs[name].format:
            message = f"`{spec.name}` updates `{name}`, so it must have the same format"
            self.reporter.report(spec.format.location, message, "leave `format` out")
        return replace(inputs[name], name=spec.name.value, location=spec.location, doc=spec.doc, updates=name)

    def _check_batch(self, signature: Signature) -> None:
        if not self.shapes_complete or any(
            port.batched and port.default is None for port in signature.inputs
        ):
            return
        ports = (*signature.outputs, *signature.workspaces)
        if port := next((port for port in ports if port.batched), None):
            message = f"`{port.name}` has `...`, but no required input has one to give its shape"
            self.reporter.report(
                port.location, message, "start an input's shape with `...`, or name these axes"
            )
