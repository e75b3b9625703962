"""What ONNX declares about an operator: its attributes, its types and its function body."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from opkiln.onnx.draft import ELEMENT_TYPES, Tensor, TensorSequence
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.narrow import Narrow
from opkiln.onnx.operators import MAPPINGS, NEWEST_OPSET, registry
from opkiln.onnx.operators.registry import VENDOR_SCHEMAS, qualified

Attributes = Mapping[str, AttributeProto]

# ONNX Runtime's optimiser writes these into opsets before the one that has them.
_EARLY_OPERATORS = {"LayerNormalization": 17}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


@cache
def find_schema(operator: str, domain: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(operator, opset, domain)
    except defs.SchemaError:
        if (name := qualified(domain, operator)) in _EARLY_OPERATORS:
            return defs.get_schema(operator, _EARLY_OPERATORS[name])
        return VENDOR_SCHEMAS[name]() if name in VENDOR_SCHEMAS else None


def opset_of(node: NodeProto, opsets: Mapping[str, int]) -> int:
    return opsets.get(domain_of(node.domain), 0)


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    return find_schema(node.op_type, domain_of(node.domain), opset_of(node, opsets))


def mapping_of(schema: defs.OpSchema) -> registry.Mapping | None:
    mapping = MAPPINGS.get(qualified(schema.domain, schema.name))
    return mapping if mapping and mapping.since <= schema.since_version <= NEWEST_OPSET else None


def has_body(schema: defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def defaults_of(schema: defs.OpSchema) -> dict[str, AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


def _attribute_type(declaration: Any) -> int:
    return int(declaration.type)


def violations(node: NodeProto, opsets: Mapping[str, int], attributes: Attributes) -> Iterator[str]:
    """What is wrong with a node, whatever its inputs are."""
    if (schema := schema_of(node, opsets)) is None:
        yield f"the operator {qualified(domain_of(node.domain), node.op_type)} is not supported"
        return
    mapping, name = mapping_of(schema), schema.name
    if mapping is None and not has_body(schema):
        version = f" in its version {schema.since_version}" if name in MAPPINGS and not schema.domain else ""
        yield f"the operator {name} is not supported{version}"
        return
    declared = schema.attributes
    understood = declared if mapping is None or mapping.attributes is None else mapping.attributes
    for key, attribute in attributes.items():
        if key not in declared and qualified(schema.domain, name) not in VENDOR_SCHEMAS:
            yield f"{name} has no attribute `{key}` in its version {schema.since_version}"
        elif key not in understood:
            yield f"{name}: the attribute `{key}` is not supported"
        elif attribute.type != (kind := _attribute_type(declared[key])):
            spelt = AttributeProto.AttributeType.Name(kind).lower()
            yield f"{name}: the attribute `{key}` must be of type {spelt}"
    for key in sorted(declared):
        if declared[key].required and key not in attributes:
            yield f"{name} needs the attribute `{key}`"
    if not schema.min_input <= len(node.input) <= schema.max_input:
        yield f"{name} cannot have {len(node.input)} inputs"
    if not schema.min_output <= len(node.output) <= schema.max_output:
        yield f"{name} cannot have {len(node.output)} outputs"


def check_inputs(schema: defs.OpSchema, inputs: Sequence[Tensor | None]) -> None:
    formals, bound = schema.inputs, dict[str, str]()
    for position, tensor in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if tensor is None:
            if formal.option != defs.OpSchema.FormalParameterOption.Optional:
                raise Unsupported(f"the input {formal.name} is missing")
            continue
        spelt = {"float32": "float", "float64": "double"}.get(tensor.dtype, tensor.dtype)
        spelt = tensor.kind.name if isinstance(tensor, Narrow) else spelt
        is_sequence = isinstance(tensor, TensorSequence)
        if (f"seq(tensor({spelt}))" if is_sequence else f"tensor({spelt})") not in formal.types:
            raise Unsupported(
                f"the input {formal.name} cannot be {'a sequence of ' * is_sequence}{tensor.dtype}"
            )
        if formal.is_homogeneous and bound.setdefault(formal.type_str, tensor.dtype) != tensor.dtype:
            raise Unsupported(f"the input {formal.name} must be {bound[formal.type_str]}, not {tensor.dtype}")


def function_body(
    node: NodeProto,
    schema: defs.OpSchema,
    opset: int,
    attributes: Attributes,
    inputs: Sequence[Tensor | None],
) -> FunctionProto:
    """The newest body that the opset has, or else the first that came later."""
    fixed = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = [*fixed, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    version = max((each for each in versions if each <= opset), default=min(versions, default=opset))
    body = b""
    if version in fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    elif versions:
        call = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
        for name, attribute in attributes.items():
            call.attribute.add().CopyFrom(attribute)
            call.attribute[-1].name = name
        types = [type_of(tensor).SerializeToString() for tensor in inputs]
        make = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        body = make(version, call.SerializeToString(), types)
    if not body:
        raise Unsupported("these inputs and attributes are not supported")
    function = FunctionProto()
    function.ParseFromString(body)
    return function


def type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in tensor.shape]
    if isinstance(tensor, TensorSequence):
        return helper.make_sequence_type_proto(
            helper.make_tensor_type_proto(ELEMENT_TYPES[tensor.dtype], None)
        )
    return helper.make_tensor_type_proto(ELEMENT_TYPES[tensor.dtype], shape)
