"""Ports in the blocked formats: declared by their NCHW shape, and passed in their stored one.

Padding hides some declared sizes. One that nothing else gives becomes an attr, which a caller passes and a
graph works out from the shapes that it knows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from opkiln.frontend.layouts import BLOCKED_FORMATS, FRACTAL_ROWS, Layout, channel_block
from opkiln.frontend.mistakes import Reporter
from opkiln.frontend.sizes import Formula, try_solving
from opkiln.ir.construct import call
from opkiln.ir.expressions import ZERO, Const, Expr, Var
from opkiln.ir.program import Attr, DerivedSize, Port, Requirement, Signature, SolvedSize
from opkiln.ir.statements import Source
from opkiln.ir.traverse import free_vars
from opkiln.spec.dtypes import DType
from opkiln.spec.model import TensorSpec


def blocked_port(
    port: Port,
    spec: TensorSpec,
    types: Mapping[str, tuple[DType, ...]],
    capacities: Collection[str],
    reporter: Reporter,
) -> Port:
    """`port` comes with its declared shape."""
    if spec.format is None or port.format not in BLOCKED_FORMATS:
        return port
    dtypes = (port.dtype,) if isinstance(port.dtype, DType) else types[port.dtype]
    if len(set(map(channel_block, dtypes))) > 1:
        message = f"`{port.format}` has blocks of 32 for some dtypes of `{port.dtype}`, and of 16 for others"
        reporter.fail(spec.format.location, message, "give the one-byte dtypes an op of their own")
    if any(Var(name) in port.shape for name in capacities):
        message = f"`{port.name}` has an `at_most` size, so it cannot be stored as `{port.format}`"
        reporter.fail(spec.format.location, message, "use a plain format, such as `NCHW`")
    shape = Layout(port.format, dtypes[0], port.shape).shape
    text = _stored_text(port, shape, channel_block(dtypes[0]))
    return replace(port, shape=shape, shape_text=text, logical_shape=port.shape, logical_text=port.shape_text)


def _stored_text(port: Port, shape: Sequence[Expr], block: int) -> tuple[str, ...]:
    *leading, c, h, w = port.shape_text
    height, width = (text if text.isalnum() else f"({text})" for text in (h, w))
    blocks = f"({c} + {block - 1}) // {block}"
    axes = [*leading, blocks, h, w, ""]
    if port.format == "FRACTAL_Z":
        axes = [
            f"{blocks} * {height} * {width}",
            f"({leading[0]} + {FRACTAL_ROWS - 1}) // {FRACTAL_ROWS}",
            "",
            "",
        ]
    pairs = zip(shape, axes, strict=True)
    return tuple(str(size.value) if isinstance(size, Const) else spelt for size, spelt in pairs)


def carried_attrs(
    sizes: Collection[str], formulas: Mapping[str, Formula], inputs: Sequence[Port]
) -> tuple[Attr, ...]:
    """The `sizes` that the declared shapes of the inputs would give, and their stored shapes do not."""
    required = [port for port in inputs if port.default is None]
    if all(port.logical_shape is None for port in required):
        return ()
    ports = {port.name: port for port in required}
    carried: dict[str, Attr] = {}
    for size in try_solving(sizes, formulas, list(map(_as_declared, required)))[0]:
        _, unknown = try_solving([name for name in sizes if name not in carried], formulas, required)
        if isinstance(size, SolvedSize) and size.name in unknown:
            port = ports[size.input]
            doc = f"A size of `{port.name}` that cannot be read from its stored {port.format} shape."
            carried[size.name] = Attr(Var(size.name), None, doc=doc)
    return tuple(carried.values())


def carried_names(signature: Signature) -> tuple[str, ...]:
    """The required attrs that size a blocked input."""
    axes = (axis for port in signature.inputs if port.default is None for axis in port.logical_shape or ())
    used = {var for axis in axes for var in free_vars(axis)}
    return tuple(attr.var.name for attr in signature.attrs if attr.default is None and attr.var in used)


def declared_signature(signature: Signature, given: Collection[str] = ()) -> Signature:
    """As a graph sees it: every port has its declared shape, from which sizes are solved.

    So are the attrs that size blocked inputs, unless they are `given`. They are sizes in the result.
    """
    if all(port.logical_shape is None for port in _ports(signature)):
        return signature
    inputs = tuple(map(_as_declared, signature.inputs))
    formulas = {}
    for entry in signature.bindings:
        if isinstance(entry, DerivedSize):
            formulas[entry.name] = Formula(entry, entry.value, signature.location)
        elif isinstance(entry, Attr) and entry.default is not None:
            formulas[entry.var.name] = Formula(entry, entry.default, signature.location)
    sizes = [entry.name for entry in signature.bindings if isinstance(entry, SolvedSize)]
    required = [port for port in inputs if port.default is None]
    carried = [name for name in carried_names(signature) if name not in given]
    _, unknown = try_solving([*sizes, *carried], formulas, required)
    carried = [name for name in carried if name not in unknown]
    return replace(
        signature,
        attrs=tuple(attr for attr in signature.attrs if attr.var.name not in carried),
        inputs=inputs,
        workspaces=tuple(map(_as_declared, signature.workspaces)),
        outputs=tuple(map(_as_declared, signature.outputs)),
        bindings=try_solving([*sizes, *carried], formulas, required)[0],
    )


def size_requirements(signature: Signature) -> Iterator[Requirement]:
    """Rounding up would hide a negative size."""
    solved = {Var(entry.name) for entry in signature.bindings if isinstance(entry, SolvedSize)}
    seen: set[Expr] = set(solved)
    for port in _ports(signature):
        for axis, text in zip(port.logical_shape or (), port.logical_text, strict=True):
            if not isinstance(axis, Const) and axis not in seen:
                seen.add(axis)
                yield Requirement(call("ge", axis, ZERO), Source(f"{text} >= 0", port.location))


def _ports(signature: Signature) -> tuple[Port, ...]:
    return (*signature.inputs, *signature.workspaces, *signature.outputs)


def _as_declared(port: Port) -> Port:
    if port.logical_shape is None:
        return port
    return replace(
        port, shape=port.logical_shape, shape_text=port.logical_text, logical_shape=None, logical_text=()
    )
