"""The table of operators.

A mapping takes a `Builder`, then the node's inputs by position, with None for an omitted one, and then its
attributes by keyword. Its signature is thus the list of the attributes that it understands; with `**`,
those are all that the schema declares. Defaults come from the operator's schema. It returns the outputs, or
None to leave the node to the schema's function body.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from onnx import defs

from opkiln.onnx.draft import Tensor

# The mappings were written against this opset. An operator that has changed since is not guessed at.
NEWEST_OPSET = 29

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Mapping:
    """`since` is the first version of the operator that `convert` is right for.

    One that `widens` gets 16-bit floats as float32, and its results are rounded once, at the end. Only one
    that `knows_narrow` gets integers of under 8 bits as `Narrow`. To the others they are bytes.
    """

    convert: Callable[..., Tensor | Sequence[Tensor] | None]
    since: int
    widens: bool
    knows_narrow: bool = False

    @cached_property
    def attributes(self) -> frozenset[str] | None:
        """None where it takes all that the schema declares."""
        parameters = inspect.signature(self.convert).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


# Both by `qualified` name. The schemas are those that the onnx package lacks, and are made when first needed.
MAPPINGS: dict[str, Mapping] = {}
VENDOR_SCHEMAS: dict[str, Callable[[], defs.OpSchema]] = {}


def qualified(domain: str, operator: str) -> str:
    return f"{domain}.{operator}" if domain else operator


def maps(
    operator: str, since: int = 1, *, widens: bool = False, knows_narrow: bool = False
) -> Callable[[Function], Function]:
    def register(convert: Function) -> Function:
        MAPPINGS[operator] = Mapping(convert, since, widens, knows_narrow)
        return convert

    return register
