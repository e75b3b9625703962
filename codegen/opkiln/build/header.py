"""The view of an op that `kernels.h` and its functions are laid out from. Its strings are C."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opkiln.emit.names import Identifiers
from opkiln.emit.text import c_comment, c_string
from opkiln.errors import BuildError
from opkiln.ir.expressions import BATCH_SIZE
from opkiln.ir.pairs import unpaired_signature
from opkiln.ir.program import Attr, ChoiceAttr, DerivedSize, Op, Port, Program, Signature, SolvedSize
from opkiln.reference import Scalar, scalar
from opkiln.spec.dtypes import DType

_COMMENT_WIDTH = 104
_ELEMENTS = {
    DType.BOOL: "bool",
    DType.FLOAT16: "opkiln_float16",
    DType.BFLOAT16: "opkiln_bfloat16",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
    DType.COMPLEX64: "opkiln_complex64",
    DType.COMPLEX128: "opkiln_complex128",
}

# The header's own names, those of C++, and macros that a program is likely to have included before it.
_RESERVED = """
    params sizes scratch_bytes device elements
    and and_eq bitand bitor catch class compl concept decltype delete explicit export friend mutable namespace
    new noexcept not not_eq operator or or_eq private protected public requires template this throw try typeid
    typename using virtual xor xor_eq errno stdin stdout stderr complex EOF NAN INFINITY
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Field:
    """Of `NAME_params`. `ok_<taker>` puts it into a request, and takes `rest` as well."""

    name: str
    declaration: str
    doc: str
    taker: str
    slot: int
    rest: str = ""
    default: str = ""


@dataclass(frozen=True)
class Figure:
    """Of `NAME_sizes`."""

    name: str
    slot: int
    doc: str = ""


@dataclass(frozen=True)
class ArrayParameter:
    name: str
    declaration: str
    doc: str


@dataclass(frozen=True)
class Variant:
    """One combination of dtypes. `arrays` has None for each output that is written into an input."""

    name: str
    kernel: int
    arrays: tuple[ArrayParameter | None, ...]


@dataclass(frozen=True)
class OpView:
    name: str
    position: int
    doc: tuple[str, ...]
    fields: tuple[Field, ...]
    derived: tuple[Figure, ...]
    results: tuple[Figure, ...]
    variants: tuple[Variant, ...]
    has_final_sizes: bool


def op_views(ops: Sequence[Op]) -> list[OpView]:
    """`ops` are in the order of the library's table."""
    views = [_view(op, position) for position, op in enumerate(ops) if not op.is_internal]
    for name, uses in Counter(variant.name for view in views for variant in view.variants).items():
        if uses > 1:
            raise BuildError(f"two ops would both have the C function {name}_run: rename one of them")
    return views


def _view(op: Op, position: int) -> OpView:
    signature = op.signature
    names = Identifiers()
    for word in _RESERVED:
        names.unused(word)
    for port in signature.inputs + signature.outputs:
        names.declare(port.name, port.name)
    derived = [size for size in signature.bindings if isinstance(size, DerivedSize)]
    choices = math.prod(len(choice.choices) for choice in signature.choices)
    kernels = range(0, len(op.programs), choices)
    return OpView(
        name=signature.name,
        position=position,
        doc=tuple(_wrapped(signature.doc)),
        fields=tuple(_fields(signature, names)),
        derived=tuple(_figure(size, signature, names) for size in derived),
        results=tuple(
            Figure(names[port.name], slot)
            for slot, port in enumerate(signature.outputs, len(signature.inputs))
        ),
        variants=tuple(_variant(op.programs[kernel], kernel, names) for kernel in kernels),
        has_final_sizes=any(size.at_most for size in derived),
    )


def _fields(signature: Signature, names: Identifiers) -> Iterator[Field]:
    free = [BATCH_SIZE.name] * any(port.batched for port in signature.inputs)
    free += (size.name for size in signature.bindings if isinstance(size, SolvedSize))
    for size in free:
        name = names.unused(size)
        yield Field(name, f"int64_t {name}", "", "give_size", signature.sizes.index(size))
    for slot, attr in enumerate(signature.attrs):
        if not attr.is_hidden:
            yield _attr_field(attr, names.unused(attr.var.name), slot, attr in signature.bindings)
    for slot, choice in enumerate(signature.choices):
        yield _choice_field(choice, names.unused(choice.name), slot)


def _attr_field(attr: Attr, name: str, slot: int, is_automatic: bool) -> Field:
    dtype = attr.var.dtype
    c_type = _element(DType.INT64 if is_automatic and dtype is DType.BOOL else dtype)
    if attr.default is None:
        default, note = "", "required"
    elif is_automatic:
        default, note = (
            f"({c_type})OPKILN_AUTOMATIC",
            f"OPKILN_AUTOMATIC, the default, is {attr.default_text}",
        )
    else:
        value = scalar(attr.default, {})
        default, note = _literal(value), f"default {attr.default_text or value}"
    taker = "give_real" if dtype.is_float else "give_integer"
    return Field(name, f"{c_type} {name}", _doc(note, attr.doc), taker, slot, _literal(is_automatic), default)


def _choice_field(choice: ChoiceAttr, name: str, slot: int) -> Field:
    numbers = [value for value in choice.choices if not isinstance(value, str)]
    if len(numbers) == len(choice.choices):
        c_type, taker, spellings = "double ", "choose_number", list(map(_literal, numbers))
    else:
        c_type, taker = "const char *", "choose_name"
        spellings = [c_string(str(value)) for value in choice.choices]
    doc = _doc(" or ".join([f"{spellings[0]} (the default)", *spellings[1:]]), choice.doc)
    table = f"({c_type}const[]){{{', '.join(spellings)}}}"
    return Field(name, f"{c_type}{name}", doc, taker, slot, table, spellings[0])


def _figure(size: DerivedSize, signature: Signature, names: Identifiers) -> Figure:
    return Figure(names.unused(size.name), signature.sizes.index(size.name), c_comment(size.meaning))


def _variant(program: Program, kernel: int, names: Identifiers) -> Variant:
    signature = unpaired_signature(program.signature)
    updated = {port.updates for port in signature.outputs}

    def array(port: Port) -> ArrayParameter:
        is_output = port in signature.outputs
        role = "output" if is_output else "updated in place" if port.name in updated else ""
        optional = f"NULL reads as {port.default}" if port.default is not None and not role else ""
        axes = ", ".join([BATCH_SIZE.name] * port.batched + list(port.shape_text))
        notes = ", ".join(filter(None, [f"[{axes}]", port.format * (port.format != "ND"), role, optional]))
        element = _element(program.declared_dtypes[port.name])
        name = names[port.name]
        if signature.is_late(*port.shape):
            notes += ", which the run allocates and the caller must free"
            return ArrayParameter(name, f"{element} **{name}", _doc(notes, port.doc))
        return ArrayParameter(name, f"{'' if role else 'const '}{element} *{name}", _doc(notes, port.doc))

    suffixes = [str(program.types[name]) for name, dtypes in signature.types.items() if len(dtypes) > 1]
    arrays = (None if port.updates else array(port) for port in signature.inputs + signature.outputs)
    return Variant("_".join([signature.name, *suffixes]), kernel, tuple(arrays))


def _element(dtype: DType) -> str:
    return _ELEMENTS.get(dtype, f"{dtype}_t")


def _wrapped(text: str) -> Iterator[str]:
    for paragraph in text.strip().splitlines():
        yield from map(c_comment, textwrap.wrap(paragraph, _COMMENT_WIDTH) or [""])


def _doc(note: str, doc: str) -> str:
    return c_comment(f"{note}: {' '.join(doc.split())}" if doc else note)


def _literal(value: Scalar) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else str(value)
    if math.isfinite(value):
        return repr(value)
    return '__builtin_nan("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inf()"
