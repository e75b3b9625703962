"""A graph's `constants`: their types, and their arrays from the spec or from files."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opkiln.frontend.declarations import Declarations, lower_size
from opkiln.frontend.lowering import Lowerer
from opkiln.frontend.mistakes import Abandoned, Mistake, Reporter, attempt, counted, each
from opkiln.frontend.ports import NO_FORMAT, parse_type, resolve_dtype
from opkiln.graph.formats import BLOCKED_FORMATS
from opkiln.graph.model import Constant
from opkiln.graph.reading.draft import Draft, Shape, new_value
from opkiln.graph.reading.weights import WeightsFile, open_weights
from opkiln.ir.algebra import Polynomial
from opkiln.ir.conversion import fits
from opkiln.ir.expressions import Const
from opkiln.ir.text import spell
from opkiln.reference import Array, as_pairs, storage_dtype
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.graph_model import ConstantSpec, GraphSpec
from opkiln.spec.model import Text
from opkiln.spec.suggest import listing, spelling_fix

_MAX_FILLED = 1 << 26  # elements that one number stands for
_MAX_LISTED_KEYS = 6


class Constants:
    """Reads each file once, and makes each array once for all the variants that agree on its type."""

    def __init__(self, spec: GraphSpec, declared: Declarations) -> None:
        self._spec, self._declared = spec, declared
        self._folder = Path(spec.location.file).parent
        self._files: dict[str, WeightsFile | None] = {}
        self._types: dict[str, tuple[DType | str, Shape]] = {}
        self._made: dict[tuple[str, DType, tuple[int, ...]], Constant] = {}

    @property
    def files(self) -> list[Path]:
        return [file.path for file in self._files.values() if file]

    def add_to(self, draft: Draft) -> None:
        for constant in self._spec.constants:
            attempt(self._add, constant, draft)

    def _add(self, spec: ConstantSpec, draft: Draft) -> None:
        if spec.type is None:
            return
        written, axes = self._type(spec.type)
        dtype = written if isinstance(written, DType) else draft.types[written]
        shape, format = tuple(map(draft.sizes.fold, axes)), spec.format.value if spec.format else "ND"
        if format not in BLOCKED_FORMATS and not all(isinstance(size, Const) for size in shape):
            self._fix_sizes(spec, spec.type, shape, draft)
        for size in shape:
            if not isinstance(size, Const) or size.value < 0:
                message = f"the shape of `{spec.name}` must be known at build time, but holds `{spell(size)}`"
                fix = "write the number; a `broadcast` node repeats a constant along a size"
                draft.reporter.fail(spec.type.location, message, fix)
        if spec.format and format != "ND" and dtype.is_complex:
            draft.reporter.fail(spec.format.location, *NO_FORMAT)
        if spec.format and format != "ND" and len(shape) != 4:
            message = f"`{format}` has 4 axes, but `{spec.name}` has {counted(len(shape), 'axis', 'axes')}"
            draft.reporter.fail(spec.format.location, message, "correct the shape, or leave `format` out")

        # Sizes, attrs and outputs share a program's names with its tensors.
        name = spec.name.value + (":constant" if spec.name.value in self._declared.names else "")
        value = new_value(name, dtype, shape, format)
        stored = tuple(int(size.value) for size in value.tensor.shape if isinstance(size, Const))
        if (name, dtype, stored) not in self._made:
            if spec.file:
                made = self._from_file(
                    spec, spec.file, dtype, stored, draft.reporter, casts=written is not dtype
                )
            else:
                made = _from_value(spec, dtype, stored, draft.reporter)
            self._made[name, dtype, stored] = (
                replace(made, array=as_pairs(made.array)) if dtype.is_complex else made
            )
        draft.constants[name] = self._made[name, dtype, stored]
        draft.by_key[spec.name.value] = draft.add_value(value).tensor.name

    def _fix_sizes(self, spec: ConstantSpec, text: Text, shape: Shape, draft: Draft) -> None:
        """The data decides those of the graph's sizes that the type names, from the next draft on."""
        if spec.file:
            file = self._open(spec.file)
            with _reported_at((spec.key or spec.file).location, draft.reporter):
                held = file.read(_key_in(file, spec) or "").shape
        else:
            held = np.array(spec.value.value if spec.value else 0, dtype=object).shape
        if len(held) == len(shape):
            for size, length in zip(shape, held, strict=True):
                number = Polynomial.of(length).expr
                draft.sizes.equate(size, number, spec.name.value, f"it is {text}", text.location)

    def _type(self, text: Text) -> tuple[DType | str, Shape]:
        if text.value not in self._types:
            session = replace(self._declared.session, nodes=0)
            written = parse_type(text, session.reporter)
            if written.batched:
                session.reporter.fail(text.location, "a constant cannot have `...`", "write each axis out")
            names = self._declared.names
            axes = each(
                lambda axis: lower_size(Lowerer(session, axis.snippet, names), axis.node), written.axes
            )
            dtype = resolve_dtype(written.dtype, self._spec, session.reporter)
            if not isinstance(dtype, DType) and dtype not in self._declared.signature.types:
                raise Abandoned
            self._types[text.value] = dtype, tuple(axes)
        return self._types[text.value]

    def _open(self, path: Text) -> WeightsFile:
        """A file's mistake is reported once, however many constants name it."""
        if path.value not in self._files:
            self._files[path.value] = None
            with _reported_at(path.location, self._declared.session.reporter):
                self._files[path.value] = open_weights(Path(os.path.join(self._folder, path.value)))
        if (file := self._files[path.value]) is None:
            raise Abandoned
        return file

    def _from_file(
        self,
        spec: ConstantSpec,
        path: Text,
        dtype: DType,
        shape: tuple[int, ...],
        reporter: Reporter,
        *,
        casts: bool,
    ) -> Constant:
        """With a type variable, one file serves all of its dtypes."""
        file = self._open(path)
        with _reported_at((spec.key or path).location, reporter):
            key = _key_in(file, spec)
            array = file.read(key or "")
        own = next((each for each in DType if storage_dtype(each) == array.dtype), None)
        is_convertible = casts and own is not None and _family(own) == _family(dtype)
        assert spec.type is not None
        if array.shape != shape or (own != dtype and not is_convertible):
            held = f"{own or array.dtype.name}{list(array.shape)}"
            place = f"`{key}` in `{path}`" if key else f"`{path}`"
            message = f"`{spec.name}` must be {dtype}{list(shape)}, but {place} is {held}"
            reporter.fail(spec.type.location, message, "correct the type, or name another tensor")
        if own == dtype:
            return Constant(array, file.path, key)
        with _reported_at(spec.type.location, reporter):
            return Constant(_converted(array, dtype, spec.name))


@contextmanager
def _reported_at(location: Location, reporter: Reporter) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        reporter.fail(location, mistake.message, mistake.fix)


def _family(dtype: DType) -> tuple[bool, ...]:
    return dtype.is_complex, dtype.is_float, dtype.is_integer


def _key_in(file: WeightsFile, spec: ConstantSpec) -> str | None:
    if file.keys is None:
        if spec.key:
            raise Mistake("an .npy file holds one tensor, so it has no keys", "remove `key`")
        return None
    key = (spec.key or spec.name).value
    if key in file.keys:
        return key
    if spec.key is None and len(file.keys) == 1:
        return file.keys[0]
    more = " and more" if len(file.keys) > _MAX_LISTED_KEYS else ""
    held = (
        ", ".join(f"`{each}`" for each in file.keys[:_MAX_LISTED_KEYS]) + more
        if more
        else listing(file.keys, "and")
    )
    fix = spelling_fix(key, file.keys, f"pick one with `key`: it holds {held or 'nothing'}")
    raise Mistake(f"`{spec.file}` has no tensor `{key}`", fix)


def _from_value(spec: ConstantSpec, dtype: DType, shape: tuple[int, ...], reporter: Reporter) -> Constant:
    assert spec.value is not None
    written = np.array(spec.value.value, dtype=object)
    is_filled = not written.shape
    # Nested lists cannot show the axes that follow an empty one.
    is_empty = not written.size and written.shape == shape[: written.ndim]
    with _reported_at(spec.value.location, reporter):
        if is_filled and math.prod(shape) > _MAX_FILLED:
            message = f"`{spec.name}` has {math.prod(shape):,} elements, "
            message += f"and one number fills at most {_MAX_FILLED:,}"
            raise Mistake(message, "make it a scalar, and repeat it with a `broadcast` node")
        if written.shape != shape and not (is_filled or is_empty):
            message = (
                f"`{spec.name}` must have the shape {list(shape)}, but its value has {list(written.shape)}"
            )
            raise Mistake(message, "correct the type or the value")
        array = _converted(written, dtype, spec.name)
    return Constant(np.full(shape, array) if is_filled else array.reshape(shape))


def _holds_complex(array: Array) -> bool:
    return array.dtype == object and any(isinstance(each, complex) for each in array.flat)


def _converted(array: Array, dtype: DType, name: Text) -> Array:
    misfit: Any
    if dtype.is_complex or (dtype.is_float and not _holds_complex(array)):
        wide = array.astype(np.complex128 if dtype.is_complex else np.float64)
        with np.errstate(over="ignore"):
            result = wide.astype(storage_dtype(dtype))
        misfit = next(iter(array[np.isfinite(wide) & ~np.isfinite(result)]), None)
    else:
        misfit = next((each for each in set(array.ravel().tolist()) if not fits(each, dtype)), None)
        result = array.astype(storage_dtype(dtype)) if misfit is None else array
    if misfit is not None:
        raise Mistake(
            f"`{name}` holds `{misfit}`, which does not fit {dtype}", "change the value, or the dtype"
        )
    return result
