"""Picks a node's program by the dtypes of its inputs and by its choices."""

from collections.abc import Mapping

from opkiln.frontend.mistakes import each
from opkiln.graph.reading.draft import Draft, Operand
from opkiln.graph.reading.settings import Settings
from opkiln.ir.expressions import Const
from opkiln.ir.program import Choice, ChoiceAttr, Port, Signature
from opkiln.ir.text import spell
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import listing


def program_number(
    node: str, signature: Signature, settings: Settings, operands: Mapping[str, Operand], draft: Draft
) -> int:
    """Its place among the op's programs."""
    types = _types(node, signature, settings, operands, draft)
    number = 0
    for name, dtypes in signature.types.items():
        number = number * len(dtypes) + dtypes.index(types.get(name, dtypes[0]))
    for attr in signature.choices:
        number = number * len(attr.choices) + attr.choices.index(_choice(attr, settings, draft))
    return number


def _types(
    node: str, signature: Signature, settings: Settings, operands: Mapping[str, Operand], draft: Draft
) -> dict[str, DType]:
    types: dict[str, DType] = {}
    origins: dict[str, str] = {}
    for name, given in settings.types.items():
        types[name] = given if isinstance(given, DType) else draft.types[given]
        origins[name] = f"the attr `{name}`"
        if types[name] not in signature.types[name]:
            message = f"`{name}` of `{signature.name}` cannot be {types[name]}"
            draft.reporter.fail(settings.locations[name], message, f"use {listing(signature.types[name])}")

    def bind(port: Port) -> None:
        operand = operands[port.name]
        allowed = (port.dtype,) if isinstance(port.dtype, DType) else signature.types[port.dtype]
        if port.dtype in types and types[port.dtype] != operand.dtype:
            problem = f"must have the dtype of {origins[port.dtype]}, which is {types[port.dtype]}"
        elif operand.dtype not in allowed:
            problem = f"({signature.name}) takes {listing(allowed)}"
        else:
            if not isinstance(port.dtype, DType) and port.dtype not in types:
                types[port.dtype] = operand.dtype
                origins[port.dtype] = f"`{operand.text}` at `{node}.{port.name}`"
            return
        message = f"`{operand.text}` is {operand.dtype}, but `{node}.{port.name}` {problem}"
        fix = "declare it with that dtype, or convert it with a `cast` node"
        draft.reporter.fail(operand.text.location, message, fix)

    each(bind, [port for port in signature.inputs if port.name in operands])
    return types


def _choice(attr: ChoiceAttr, settings: Settings, draft: Draft) -> Choice:
    given = settings.choices.get(attr.name, attr.choices[0])
    if isinstance(given, ChoiceAttr):
        given = draft.choices[given.name]
    elif not isinstance(given, str | int | float):
        value = draft.sizes.fold_written(given)
        if not isinstance(value, Const):
            message = f"`{attr.name}` is compiled in, but `{spell(value)}` is known only at run time"
            fix = f"use {listing(attr.choices)}, or an attr of the graph that has `choices`"
            draft.reporter.fail(settings.locations[attr.name], message, fix)
        given = value.value
    if given not in attr.choices:
        message = f"`{given}` is not a choice of `{attr.name}`"
        draft.reporter.fail(settings.locations[attr.name], message, f"use {listing(attr.choices)}")
    return given
