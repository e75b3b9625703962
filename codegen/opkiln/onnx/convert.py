"""From a model to a draft: walks the nodes, expands functions, and collects all that is refused."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from opkiln.ir.program import Op
from opkiln.onnx import schemas
from opkiln.onnx.builder import Builder
from opkiln.onnx.carried import Callees
from opkiln.onnx.draft import Array, Draft, Origin, Tensor, constant
from opkiln.onnx.errors import ModelError, NotKnown, Problem, Unsupported
from opkiln.onnx.exported import DOMAIN, exported_call
from opkiln.onnx.interface import SizeNames, call_inputs, declared_dtype
from opkiln.onnx.loading import tensor_of
from opkiln.onnx.multiples import Progression, required_progressions
from opkiln.onnx.names import modules, scopes, snake_case
from opkiln.onnx.narrow import (
    NARROW_TYPES,
    in_bytes,
    narrow,
    operands_in_bytes,
    results_narrowed,
    stored_dtype,
)
from opkiln.onnx.operators.lockstep import Varying, in_lockstep
from opkiln.onnx.order import sorted_positions
from opkiln.onnx.precision import can_widen, narrowed, widened
from opkiln.onnx.stand_ins import REFUSED, StandIns
from opkiln.progress import counted
from opkiln.spec.limits import MAX_GRAPH_PORTS, MAX_SIZES

_DEEPEST_CALL = 32
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class _Skipped(Exception):
    """An input comes from a node that has been reported already."""


@dataclass(frozen=True)
class _Scope:
    """Where a node stands: in the model's graph, in a subgraph, or in the body of a call.

    A value that is None could not be made. Inside a body, `place` and `origin` are those of the call.
    """

    values: ChainMap[str, Tensor | None]
    opsets: Mapping[str, int]
    attributes: schemas.Attributes = field(default_factory=dict)
    omitted: frozenset[str] = frozenset()
    place: str = ""
    origin: Origin | None = None
    depth: int = 0
    is_speculative: bool = False


def convert(
    model: onnx.ModelProto,
    title: str = "the model",
    file: Path | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    values: Mapping[str, Array] | None = None,
    sizes: Mapping[str, int] | None = None,
    trusted: Sequence[Op] = (),
) -> Draft:
    """`shapes` and `values` of inputs specialise the draft, as do `sizes`. External data lies by `file`."""

    callees = Callees(trusted)

    def converted(steps: Mapping[str, Progression]) -> _Conversion:
        conversion = _Conversion(model, file, sizes or {}, steps, callees)
        conversion.run(shapes or {}, values or {})
        return conversion

    conversion = converted({})
    if not conversion.problems and (steps := required_progressions(conversion.draft)):
        conversion = converted(steps)
    if conversion.problems:
        names = ", ".join(conversion.input_sizes)
        would_help = names and any(problem.needs == frozenset() for problem in conversion.problems)
        advice = f"Fixing some of the sizes {names} may help: --size NAME=N" if would_help else ""
        # What must be fixed may be an open size.
        deciding = conversion.draft.deciding_inputs - {REFUSED}
        problems = (
            p if p.needs is None else replace(p, needs=p.needs | deciding) for p in conversion.problems
        )
        raise ModelError(f"cannot import {title}:", problems, advice)
    return conversion.draft


class _Conversion:
    def __init__(
        self,
        model: onnx.ModelProto,
        file: Path | None,
        sizes: Mapping[str, int],
        steps: Mapping[str, Progression],
        callees: Callees,
    ) -> None:
        self.draft = Draft()
        self.problems: list[Problem] = []
        self.input_sizes: tuple[str, ...] = ()
        self._model = model
        self._file = file
        self._callees = callees
        self._sizes = SizeNames(self.draft, sizes, steps)
        self._stand_ins = StandIns(model, self._sizes)
        self._subgraphs_entered = 0
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    def run(self, shapes: Mapping[str, tuple[int, ...]], values: Mapping[str, Array]) -> None:
        graph = self._model.graph
        scope = _Scope(ChainMap(), schemas.opsets_of(self._model))
        if (opset := scope.opsets.get("", 0)) > onnx.defs.onnx_opset_version():
            self.problems.append(
                Problem(f"opset {opset} is newer than the installed onnx package", "the model")
            )
        for value in call_inputs(graph):
            name = value.name
            scope.values[name] = None
            with self._reporting(f"input {name!r}"):
                dtype = declared_dtype(value)
                shape = shapes[name] if name in shapes else self._sizes.shape(value)
                self.draft.inputs[name] = Tensor(dtype, shape, name=name, sources=frozenset([name]))
                x = constant(values[name], dtype, name) if name in values else self.draft.inputs[name]
                scope.values[name] = narrow(x, NARROW_TYPES.get(value.type.tensor_type.elem_type))
        self._sizes.check_fixed()
        self.input_sizes = tuple(self.draft.sizes)
        self._walk_graph(graph, scope)
        for value in graph.output:
            with self._reporting(f"output {value.name!r}"):
                if value.type.tensor_type.elem_type or _is_container(value):
                    declared_dtype(value)
                builder = Builder(self.draft, Origin(snake_case(value.name, "output")))
                self.draft.outputs.append(
                    (value.name, builder.stored(in_bytes(builder, _read(value.name, scope))))
                )
        if (ports := len(call_inputs(graph)) + len(graph.output)) > MAX_GRAPH_PORTS:
            advice = "stack those of one shape, such as the caches of the layers"
            message = f"there are {ports} inputs and outputs, and the limit is {MAX_GRAPH_PORTS} ({advice})"
            self.problems.append(Problem(message, "the graph"))
        if (sizes := len(self.draft.sizes) + len(self.draft.dims) + len(self.draft.open_sizes)) >= MAX_SIZES:
            message = f"there are {sizes} symbolic sizes, and the limit is {MAX_SIZES - 1}"
            self.problems.append(Problem(message, "the graph", frozenset()))
        if not graph.output:
            self.problems.append(Problem("there are no outputs", "the graph"))

    @contextmanager
    def _reporting(self, place: str, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except _Skipped:
            pass
        except NotKnown as error:
            # What a refused node makes of constants alone might have been known.
            if error.inputs != {REFUSED}:
                self.problems.append(Problem(f"{prefix}{error}", place, error.inputs - {REFUSED}))
        except Unsupported as error:
            self.problems.append(Problem(f"{prefix}{error}", place))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            # Mappings take for granted that a node has the ranks and the list lengths that ONNX prescribes.
            self.problems.append(
                Problem(f"{prefix}the inputs and attributes do not fit together ({error})", place)
            )

    def _walk_graph(self, graph: GraphProto, scope: _Scope) -> None:
        for proto in graph.initializer:
            scope.values[proto.name] = None
            with self._reporting(f"initializer {proto.name!r}"):
                scope.values[proto.name] = tensor_of(proto, self._file)
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = None
            self.problems.append(
                Problem("sparse tensors are not supported", f"initializer {sparse.values.name!r}")
            )
        self._walk(graph.node, scope)

    def _walk(self, nodes: Sequence[NodeProto], scope: _Scope) -> None:
        order = list(sorted_positions(nodes))
        for position in order if scope.place else counted("Converting nodes", order):
            node = nodes[position]
            place = scope.place or (f"node {node.name!r}" if node.name else f"node {position} (unnamed)")
            results = self._results(node, replace(scope, place=place))
            scope.values.update({name: y for name, y in zip_longest(node.output, results) if name})

    def _results(self, node: NodeProto, scope: _Scope) -> Sequence[Tensor | None]:
        """For a node that is refused, stand-ins, so that those after it are examined too."""
        reported, entered = len(self.problems), self._subgraphs_entered
        with self._reporting(scope.place, f"{node.op_type}: "):
            return self._convert_node(node, scope)
        if entered == self._subgraphs_entered:
            # With the values that the node needs, it may never take the branch that is wrong.
            needs = self.problems[-1].needs if self.problems[reported:] else None
            self.problems += [
                Problem(m, scope.place, needs) for m in self._survey(_nodes_inside(node), scope)
            ]
        if scope.is_speculative:
            return []
        schema = schemas.schema_of(node, scope.opsets)
        return self._stand_ins.outputs(node, schema, scope.values, is_in_main_graph=scope.origin is None)

    def _convert_node(self, node: NodeProto, scope: _Scope) -> Sequence[Tensor | None]:
        attributes = _resolved(node, scope)
        origin = _origin(node, scope.origin)
        if node.domain == DOMAIN:
            builder = Builder(self.draft, origin, schemas.opset_of(node, scope.opsets), len(node.output))
            arguments = [None if _is_omitted(name, scope) else _read(name, scope) for name in node.input]
            return exported_call(builder, node.op_type, arguments, attributes, self._callees)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {each.name: each for each in function.attribute_proto}
            unknown = attributes.keys() - {*function.attribute, *defaults}
            self._refuse(scope, [f"{node.op_type} has no attribute `{name}`" for name in sorted(unknown)])
            for name in node.input:
                if not _is_omitted(name, scope):
                    with suppress(_Skipped):  # the body is examined even so
                        _read(name, scope)
            pairs = zip(function.input, node.input, strict=False)
            given = {formal: scope.values[name] for formal, name in pairs if not _is_omitted(name, scope)}
            return self._call(function, node, given, defaults | attributes, replace(scope, origin=origin))

        self._refuse(scope, list(schemas.violations(node, scope.opsets, attributes)))
        schema, opset = schemas.schema_of(node, scope.opsets), schemas.opset_of(node, scope.opsets)
        assert schema is not None
        for name in _DTYPE_ATTRIBUTES:
            if name in attributes and attributes[name].i:
                stored_dtype(attributes[name].i)
        inputs = [None if _is_omitted(name, scope) else _read(name, scope) for name in node.input]
        schemas.check_inputs(schema, inputs)

        complete = schemas.defaults_of(schema) | attributes
        wanted = max((n + 1 for n, name in enumerate(node.output) if name), default=1)
        builder = Builder(self.draft, origin, schema.since_version, wanted)
        if mapping := schemas.mapping_of(schema):
            understood = [
                name for name in complete if mapping.attributes is None or name in mapping.attributes
            ]
            keywords = {
                name: self._decoded(complete[name], replace(scope, origin=origin)) for name in understood
            }
            is_varying = any(isinstance(each, Varying) for each in inputs)
            convert = partial(in_lockstep, schema.name) if is_varying else mapping.convert
            operands = inputs if mapping.knows_narrow else operands_in_bytes(builder, schema, inputs)
            operands = widened(builder, operands) if mapping.widens else operands
            if (results := convert(builder, *operands, **keywords)) is not None:
                results = [results] if isinstance(results, Tensor) else results
                if len(results) < wanted:
                    raise Unsupported(f"only {len(results)} of its outputs are supported")
                results = results if mapping.knows_narrow else results_narrowed(schema, inputs, results)
                return narrowed(builder, schema, inputs, results) if mapping.widens else results
        operands = widened(builder, inputs) if can_widen(schema, inputs) else inputs
        body = schemas.function_body(node, schema, opset, attributes, operands)
        given = {formal: x for formal, x in zip(body.input, operands, strict=False) if x}
        outputs = self._call(body, node, given, complete, replace(scope, origin=origin))
        return narrowed(builder, schema, inputs, outputs)

    def _refuse(self, scope: _Scope, messages: Sequence[str]) -> None:
        self.problems += [Problem(message, scope.place) for message in messages]
        if messages:
            raise _Skipped

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        given: dict[str, Tensor | None],
        attributes: schemas.Attributes,
        scope: _Scope,
    ) -> list[Tensor | None]:
        if scope.depth >= _DEEPEST_CALL:
            raise ModelError(
                f"the function {node.op_type} calls itself, or nests more than {_DEEPEST_CALL} deep"
            )
        inner = _Scope(
            ChainMap(given),
            {**scope.opsets, **schemas.opsets_of(function)},
            attributes,
            frozenset(function.input) - given.keys(),
            scope.place,
            scope.origin,
            scope.depth + 1,
            scope.is_speculative,
        )
        self._walk(function.node, inner)
        for formal, actual in zip(function.output, node.output, strict=False):
            if actual and formal not in inner.values:
                raise Unsupported(f"the output {formal} is not supported")
        return [inner.values.get(name) for name in function.output]

    def _decoded(self, attribute: AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return partial(self._inline, attribute.g, scope)
            case AttributeProto.TENSOR:
                return tensor_of(attribute.t, self._file)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in attribute.strings]
            case AttributeProto.FLOAT:
                return float(str(np.float32(attribute.f)))  # as it was written: 1e-05
        return onnx.helper.get_attribute_value(attribute)

    def _inline(
        self,
        graph: GraphProto,
        scope: _Scope,
        inputs: Sequence[Tensor],
        *,
        speculative: bool = False,
        into: Draft | None = None,
        unless: frozenset[str] | None = None,
    ) -> list[Tensor]:
        if speculative and scope.is_speculative:
            raise Unsupported("speculative conversions do not nest")
        given: dict[str, Tensor | None] = {v.name: x for v, x in zip(call_inputs(graph), inputs, strict=True)}
        inner = replace(scope, values=scope.values.new_child(given))
        reported = len(self.problems)
        self._subgraphs_entered += not speculative and unless is None
        outer, self.draft = self.draft, into or self.draft
        try:
            self._walk_graph(graph, replace(inner, is_speculative=True) if speculative else inner)
        finally:
            self.draft = outer
        if unless is not None:
            found = self.problems[reported:]
            self.problems[reported:] = [
                replace(p, needs=(unless - {REFUSED}) | (p.needs or set())) for p in found
            ]
        if speculative and (refusals := self.problems[reported:]):
            del self.problems[reported:]
            raise Unsupported(refusals[0].message)
        return [_read(value.name, inner) for value in graph.output]

    def _survey(self, nodes: Iterable[NodeProto], scope: _Scope) -> Iterator[str]:
        """What is wrong in subgraphs that a refusal kept from being converted, whatever their inputs are."""
        for node in nodes:
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                if scope.depth < _DEEPEST_CALL:
                    opsets = {**scope.opsets, **schemas.opsets_of(function)}
                    inner = replace(scope, opsets=opsets, attributes=_resolved(node, scope))
                    yield from self._survey(function.node, replace(inner, depth=scope.depth + 1))
            elif node.domain != DOMAIN:
                yield from schemas.violations(node, scope.opsets, _resolved(node, scope))
            yield from self._survey(_nodes_inside(node), scope)


def _nodes_inside(node: NodeProto) -> list[NodeProto]:
    return [inner for attribute in node.attribute for inner in attribute.g.node]


def _is_container(value: onnx.ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") not in (None, "tensor_type")


def _is_omitted(name: str, scope: _Scope) -> bool:
    return not name or (name in scope.omitted and name not in scope.values)


def _read(name: str, scope: _Scope) -> Tensor:
    if name not in scope.values:
        raise Unsupported(f"nothing makes the value {name!r}, or it depends on itself")
    if (tensor := scope.values[name]) is None:
        raise _Skipped
    return tensor


def _resolved(node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """In a function's body, an attribute may refer to one of the call's, and is absent if that is."""
    pairs = (
        (a.name, scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else a) for a in node.attribute
    )
    return {name: attribute for name, attribute in pairs if attribute is not None}


def _origin(node: NodeProto, outer: Origin | None) -> Origin:
    name = snake_case(node.name.removeprefix("node_") or node.op_type, snake_case(node.op_type, "node"))
    if outer is None:
        namespace = next((entry.value for entry in node.metadata_props if entry.key == "namespace"), "")
        return Origin(name, scopes(node.name) or modules(namespace))
    return Origin(snake_case(f"{outer.name}_{name}", "node"), outer.component)
