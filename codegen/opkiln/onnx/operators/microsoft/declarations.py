"""Schemas for ONNX Runtime's own operators, which the onnx package lacks.

    @declares("BiasGelu", "T T -> T")
    def bias_gelu(g, x, bias): ...

Each word is the type of an input or an output: a dtype or one of `_TYPES`, then `?` if it is optional or `*`
for any number. `-name` is an input that is refused, which the mapping does not get. The attributes are the
mapping's keywords, with their annotations and defaults.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import UnionType
from typing import Any

from onnx import AttributeProto, defs, helper

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.registry import VENDOR_SCHEMAS, Function, maps, qualified

DOMAIN = "com.microsoft"

_FLOATS, _BYTES = ("float", "float16", "bfloat16", "double"), ("int8", "uint8")
_TYPES = {
    **dict.fromkeys(["T", "U"], _FLOATS),
    **dict.fromkeys(["A", "B", "C"], _BYTES),
    "Integer": (*_BYTES, "int16", "uint16", "int32"),
    "Packed": ("uint8", "int4", "uint4"),
    "Index": ("int32", "int64"),
    "Any": (*_FLOATS, *_BYTES, "int32", "int64"),
}
_ATTRIBUTE_TYPES: dict[object, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
}

_Schema: Any = defs.OpSchema
_OPTIONS = {"?": _Schema.FormalParameterOption.Optional, "*": _Schema.FormalParameterOption.Variadic}


def declares(
    operator: str,
    types: str,
    *,
    domain: str = DOMAIN,
    widens: bool = False,
    knows_narrow: bool = False,
    like: str | None = None,
    only: Mapping[str, object] | None = None,
) -> Callable[[Function], Function]:
    """It also has the attributes of the standard operator `like`, and those of `only` at one value each."""
    inputs, outputs = (side.split() for side in types.split("->"))

    def register(convert: Function) -> Function:
        name = qualified(domain, operator)
        VENDOR_SCHEMAS[name] = partial(_schema, operator, domain, inputs, outputs, convert, like, only or {})
        maps(name, widens=widens, knows_narrow=knows_narrow)(partial(_converted, convert, inputs, only or {}))
        return convert

    return register


def _converted(
    convert: Callable[..., Any],
    words: list[str],
    only: Mapping[str, object],
    g: Builder,
    *inputs: Tensor | None,
    **attributes: Any,
) -> Any:
    for name, usual in only.items():
        if (value := attributes.pop(name, usual)) != usual:
            raise Unsupported(f"{name}={value} is not supported")
    refused = {position: word[1:] for position, word in enumerate(words) if word.startswith("-")}
    for position, name in refused.items():
        if any(inputs[position : position + 1]):
            raise Unsupported(f"the input {name} is not supported")
    padded = [*inputs, *[None] * (len(words) - len(inputs))]
    return convert(g, *(x for position, x in enumerate(padded) if position not in refused), **attributes)


def _schema(
    operator: str,
    domain: str,
    inputs: list[str],
    outputs: list[str],
    convert: Callable[..., Any],
    like: str | None,
    only: Mapping[str, object],
) -> defs.OpSchema:
    _, *parameters = inspect.signature(convert).parameters.values()
    names = (each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    formals = [
        _formal(word[1:], "Any?") if word.startswith("-") else _formal(next(names, f"at position {n}"), word)
        for n, word in enumerate(inputs)
    ]
    attributes = dict(defs.get_schema(like).attributes) if like else {}
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY:
            kind = each.annotation.__args__[0] if isinstance(each.annotation, UnionType) else each.annotation
            attributes[each.name] = _Schema.Attribute(
                each.name, _Schema.AttrType(_ATTRIBUTE_TYPES[kind]), required=each.default is each.empty
            )
    for name, value in only.items():
        attributes[name] = _Schema.Attribute(name, helper.make_attribute(name, value))
    schema: defs.OpSchema = _Schema(
        operator,
        domain,
        1,
        inputs=formals,
        outputs=[_formal(f"output{n}", word) for n, word in enumerate(outputs)],
        type_constraints=[
            (name, [f"tensor({each})" for each in dtypes], "") for name, dtypes in _TYPES.items()
        ],
        attributes=list(attributes.values()),
    )
    return schema


def _formal(name: str, word: str) -> Any:
    kind = word.rstrip("?*")
    return _Schema.FormalParameter(
        name,
        kind if kind in _TYPES else f"tensor({kind})",
        param_option=_OPTIONS.get(word[-1], _Schema.FormalParameterOption.Single),
        is_homogeneous=kind != "Any",
    )
