"""The combinations of dtypes and choices, and what the declared names mean in each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from opkiln.frontend.declarations import Declarations
from opkiln.frontend.limits import MAX_VARIANTS
from opkiln.frontend.mistakes import TooLarge
from opkiln.frontend.promotion import Value
from opkiln.frontend.scope import BATCH, BROKEN, Binding, ChoiceName, Refused, TensorName, TypeName
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, Expr, Var
from opkiln.ir.program import Choice, Tensor
from opkiln.ir.traverse import substitute
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.model import OpSpec


@dataclass(frozen=True)
class Variant:
    types: Mapping[str, DType]
    choices: Mapping[str, Choice]
    constants: Mapping[Var, Expr]  # what the signature's variables for choices are here
    names: Mapping[str, Binding]
    writable: Mapping[str, TensorName]  # workspaces, outputs and `at_most` sizes
    updates: Mapping[str, str]  # output to input
    results: Mapping[str, Location]  # what a body must write
    sizes: tuple[str, ...]
    integer_attrs: tuple[Var, ...]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: b.tensor for name, b in self.names.items() if isinstance(b, TensorName)}


def variants(spec: OpSpec, declared: Declarations) -> Iterator[Variant]:
    signature = declared.signature
    dtypes = list(signature.types.values())
    choices = [attr.choices for attr in signature.choices]
    if (count := math.prod(map(len, dtypes + choices))) > MAX_VARIANTS:
        message = f"this op's types and choices make {count} kernels, and the limit is {MAX_VARIANTS}"
        raise TooLarge(spec.location, message, "list fewer dtypes, or make a choice a run-time attr")
    for types, chosen in product(product(*dtypes), product(*choices)):
        by_name = {attr.name: choice for attr, choice in zip(signature.choices, chosen, strict=True)}
        yield _variant(spec, declared, dict(zip(signature.types, types, strict=True)), by_name)


def _variant(
    spec: OpSpec, declared: Declarations, types: dict[str, DType], chosen: dict[str, Choice]
) -> Variant:
    signature = declared.signature
    # What the signature's expressions may not use is bound below, unless its declaration has a mistake.
    names: dict[str, Binding] = {
        name: BROKEN if isinstance(b, Refused) else b for name, b in declared.names.items()
    }
    names.update((name, TypeName(dtype)) for name, dtype in types.items())
    constants: dict[Var, Expr] = {}
    for attr in signature.choices:
        names[attr.name] = choice = ChoiceName(attr, chosen[attr.name])
        constants[choice.var] = choice.encode(chosen[attr.name])

    tensors = {}
    ports = (*signature.inputs, *signature.workspaces, *signature.outputs)
    for port in ports:
        dtype = port.dtype if isinstance(port.dtype, DType) else types[port.dtype]
        if spec.compute is not None and any(port is workspace for workspace in signature.workspaces):
            dtype = dtype.computed_as
        declared_shape = port.logical_shape or port.shape
        shape = (BATCH_SIZE,) * port.batched + tuple(substitute(axis, constants) for axis in declared_shape)
        tensors[port.name] = TensorName(Tensor(port.name, dtype, shape), port.logical_text or port.shape_text)
    for name in declared.capacities:
        if declared.names[name] != BROKEN:
            tensors[name] = TensorName(Tensor(name, DType.INT64, ()), weak=True)
    names.update(tensors)

    names[BATCH_SIZE.name] = Value(BATCH_SIZE, weak=True)
    if any(port.batched for port in ports) or len(signature.inputs) < len(spec.inputs):
        names[BATCH] = Value(BATCH_INDEX, weak=True)
    else:
        names[BATCH] = Refused("no tensor of this op has `...`", "use the named indices, as in `i * D + d`")

    inputs = {port.name for port in signature.inputs}
    return Variant(
        types,
        chosen,
        constants,
        names,
        {name: tensor for name, tensor in tensors.items() if name not in inputs},
        {port.name: port.updates for port in signature.outputs if port.updates},
        {**{port.name: port.location for port in signature.outputs}, **declared.capacities},
        signature.sizes,
        tuple(attr.var for attr in signature.attrs if attr.var.dtype.is_integer),
    )
