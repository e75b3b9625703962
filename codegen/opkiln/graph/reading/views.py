"""The views: `reshape`, `broadcast`, `transpose`, `slice` and `concat`. Their checks and their shapes."""

from dataclasses import replace
from typing import NoReturn

from opkiln.frontend.mistakes import each
from opkiln.graph.formats import BLOCKED_FORMATS
from opkiln.graph.model import Value
from opkiln.graph.reading.draft import Draft, Operand, Shape, Site
from opkiln.graph.reading.movement import Mover
from opkiln.graph.reading.settings import AXIS, Settings
from opkiln.graph.reading.shapes import fixed_integer, how_to_match, is_batched, named_axes, position_of
from opkiln.graph.reading.wiring import WiredNode, output_key
from opkiln.ir.construct import call, ceil_divide, integer, maximum, minimum, minus, plus, product
from opkiln.ir.expressions import BATCH_SIZE, ONE, ZERO, Const, Expr, Select
from opkiln.ir.text import spell, spell_shape
from opkiln.spec.diagnostics import Location

_MINUS_ONE = integer(-1)
_BEYOND_ANY_SIZE = 2**60  # exporters write the largest int64 for "to the end"


def add_view(node: WiredNode, settings: Settings, draft: Draft) -> None:
    view = _View(node, settings, draft)
    builders = {
        "reshape": view.reshape,
        "broadcast": view.broadcast,
        "transpose": view.transpose,
        "slice": view.slice,
        "concat": view.concat,
    }
    draft.by_key[output_key(node.name, "y")] = builders[str(node.spec.op)]().tensor.name
    draft.ends[node.name] = (node.name,)


class _View:
    def __init__(self, node: WiredNode, settings: Settings, draft: Draft) -> None:
        self.name, self.site, self.settings = node.name, Site.of(node), settings
        self.draft, self.sizes = draft, draft.sizes
        self.mover = Mover(draft, self.site, draft.after(node))
        operands = each(draft.operand, node.inputs.values())
        self.operands = [draft.in_format(x, "ND", self.site, f"x{n}") for n, x in enumerate(operands)]
        self.x = self.operands[0]

    def reshape(self) -> Value:
        x, shape = self.x, self._shape(unknowns=1)
        cannot = f"{x.described} cannot be reshaped to {spell_shape(shape)}"
        if is_batched(x.shape) != is_batched(shape):
            fix = "start `shape` with `...`, or name these axes in the graph's inputs"
            self._fail("shape", f"{cannot}: only one has `...`", fix if is_batched(x.shape) else "remove it")
        # Axes that both have cancel first, which is all that most reshapes need.
        old, new = list(x.shape), []
        for size in shape:
            if size in old and size != ZERO:
                old.remove(size)
            elif size != _MINUS_ONE:
                new.append(size)
        before, after = self.sizes.fold(product(old)), self.sizes.fold(product(new))
        why = self.name, f"{spell_shape(x.shape)} is reshaped to {spell_shape(shape)}", self._where("shape")
        if _MINUS_ONE in shape:
            rest = self.sizes.divide(before, after, *why)
            if rest is None:
                self._fail("shape", f"{cannot}: no size for -1 gives as many elements", "correct `shape`")
            shape = tuple(self.mover.small(rest, n) if s == _MINUS_ONE else s for n, s in enumerate(shape))
        elif not self.sizes.equate(before, after, *why):
            counts = [self.sizes.fold(product(each[is_batched(each) :])) for each in (x.shape, shape)]
            message = f"{cannot}: {spell(counts[0])} elements are not {spell(counts[1])}"
            self._fail("shape", message, how_to_match(before, after, self.draft))
        return self.mover.reshape(x.value, shape)

    def broadcast(self) -> Value:
        x, shape = self.x, self._shape(unknowns=0)
        cannot = f"{x.described} cannot be broadcast to {spell_shape(shape)}"
        if is_batched(shape) and not any(port.batched for port in self.sizes.signature.inputs):
            self._fail("shape", "no input of this graph has `...`", "name the axes")
        if is_batched(x.shape) and (not is_batched(shape) or len(shape) != len(x.shape)):
            fix = "keep `...` and the number of axes after it; add axes of size 1 with `reshape` first"
            self._fail("shape", cannot, fix)
        if named_axes(x.shape) > named_axes(shape):
            self._fail("shape", f"{cannot}, which has fewer axes", "drop axes of size 1 with `reshape` first")
        why = self.name, f"{spell_shape(x.shape)} is broadcast to {spell_shape(shape)}", self._where("shape")
        for own, size in zip(reversed(x.shape), reversed(shape), strict=False):
            if own != ONE and not self.sizes.equate(own, size, *why):
                message = f"{cannot}: {spell(own)} is neither 1 nor {spell(size)}"
                self._fail("shape", message, how_to_match(own, size, self.draft))
        return self.mover.broadcast(x.value, shape)

    def transpose(self) -> Value:
        x, written = self.x, self.settings.lists.get("axes")
        first = int(is_batched(x.shape))
        if written is None and first:
            message = f"{x.described} starts with `...`, whose axes cannot be reversed"
            self._fail("axes", message, "give `axes`, counted from the end, such as `[..., -1, -2]`")
        if written is None:
            return self.mover.transpose(x.value, range(len(x.shape))[::-1])
        named = [self._position(axis, "axes") for axis in written if axis is not None]
        # A leading `...` stands for the axes that stay in front.
        kept = len(x.shape) - len(named) if None in written else first
        order = [*range(kept), *named]
        if sorted(order) != list(range(len(x.shape))):
            fix = "list each axis once, in its new place; a leading `...` keeps the first axes as they are"
            self._fail("axes", f"`axes` is not an order of the axes of {x.described}", fix)
        return self.mover.transpose(x.value, order)

    def slice(self) -> Value:
        axis = self._position(self.settings.scalars.get(AXIS, ZERO), AXIS)
        size, fold = self.x.shape[axis], self.sizes.fold
        step = self._clamped(self.settings.scalars.get("step", ONE))
        if not self.sizes.require(call("ne", step, ZERO), self.name, "a step", self._where("step")):
            self._fail("step", "the step of a slice cannot be 0", "leave it out, or use -1 to go backwards")
        is_forward = fold(call("gt", step, ZERO))

        # Each bound is clamped only on the side where it would leave the axis. On the other, nothing is left.
        first, last = self._bound("start", size, ZERO, None), self._bound("stop", size, None, size)
        forward = ceil_divide(minus(last or size, first or ZERO), step)
        end = minus(size, 1)
        top, bottom = self._bound("start", size, None, end), self._bound("stop", size, _MINUS_ONE, None)
        backward = ceil_divide(minus(top or end, bottom or _MINUS_ONE), minus(0, step))

        start = fold(Select(is_forward, first or ZERO, top or end))
        length = fold(call("max", Select(is_forward, forward, backward), ZERO))
        return self.mover.slice(self.x.value, axis, start, step, self.mover.small(length, axis))

    def concat(self) -> Value:
        formats = [x.value.format for x in self.operands if x.value.format not in ("ND", *BLOCKED_FORMATS)]
        format = formats[0] if formats else "ND"
        parts = [self.draft.in_format(x, format, self.site, f"x{n}") for n, x in enumerate(self.operands)]
        axis = self._position(self.settings.scalars.get(AXIS, ZERO), AXIS)
        each(lambda part: self._check_part(part, parts[0], axis), parts[1:])
        return self.mover.concat([part.value for part in parts], axis, format)

    def _check_part(self, part: Operand, first: Operand, axis: int) -> None:
        fail, location = self.draft.reporter.fail, part.text.location
        cannot = f"`{self.name}` cannot join {part.described} to {first.described}"
        if part.dtype != first.dtype:
            message = f"{cannot}: one is {part.dtype}, and the other {first.dtype}"
            fail(location, message, "convert one of them with a `cast` node")
        if len(part.shape) != len(first.shape) or is_batched(part.shape) != is_batched(first.shape):
            fail(location, f"{cannot}: their ranks differ", "give them the same rank with `reshape`")
        for position, (own, size) in enumerate(zip(part.shape, first.shape, strict=True)):
            if position != axis and not self.sizes.equate(own, size, self.name, "concat", location):
                message = f"{cannot}: {spell(own)} is not {spell(size)}, and only `axis` may differ"
                fail(location, message, how_to_match(own, size, self.draft))

    def _where(self, attr: str) -> Location:
        return self.settings.locations.get(attr, self.site.location)

    def _fail(self, attr: str, message: str, fix: str) -> NoReturn:
        self.draft.reporter.fail(self._where(attr), message, fix)

    def _position(self, axis: Expr, attr: str) -> int:
        number = fixed_integer(axis, attr, self._where(attr), self.draft)
        return position_of(number, self.x.shape, self.x.described, self._where(attr), self.draft)

    def _shape(self, *, unknowns: int) -> Shape:
        written = self.settings.lists["shape"]
        shape = tuple(BATCH_SIZE if size is None else self.sizes.fold_written(size) for size in written)
        if shape.count(_MINUS_ONE) > 1 and unknowns:
            self._fail("shape", "`shape` has more than one -1", "write all sizes but one out")
        for size in shape:
            why = self.name, "a size in its shape", self._where("shape")
            if not (unknowns and size == _MINUS_ONE) and not self.sizes.require(call("ge", size, ZERO), *why):
                fix = "write sizes, with -1 for at most one" if unknowns else "write every size out"
                self._fail("shape", f"`shape` holds the negative size {spell(size)}", fix)
        return shape

    def _clamped(self, written: Expr) -> Expr:
        value = self.sizes.fold_written(written)
        if isinstance(value, Const):
            return replace(value, value=max(-_BEYOND_ANY_SIZE, min(value.value, _BEYOND_ANY_SIZE)))
        return value

    def _bound(self, attr: str, size: Expr, least: Expr | None, most: Expr | None) -> Expr | None:
        """A bound as a position on the axis, or None if it is left out."""
        if attr not in self.settings.scalars:
            return None
        value = self._clamped(self.settings.scalars[attr])
        if isinstance(value, Const) and abs(value.value) == _BEYOND_ANY_SIZE:
            return (most or size) if value.value > 0 else (least or _MINUS_ONE)
        from_end = plus(value, size) if least is None else maximum(plus(value, size), least)
        from_start = value if most is None else minimum(value, most)
        return self.sizes.fold(Select(call("lt", value, ZERO), from_end, from_start))
