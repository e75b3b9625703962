"""Implicit convolution: the micro-kernels read each window where it lies, in a copy that holds its padding.

    y[m, j] = sum(x[c, j + q - 1] * w[m, c, q] for c in range(C) for q in range(3) if 0 <= j + q - 1 < W)
becomes
    padded[c, u] = x[c, u - 1] if 0 <= u - 1 < W else 0
    packed[panel, q, c, lane] = w[16 * panel + lane, c, q]
    y[m, j] = sum(padded[c, j + q] * packed[m // 16, q, c, m % 16] for q in range(3) for c in range(C))
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opkiln.backends.cpu.choose.tiling import convolution_is_wasteful
from opkiln.backends.cpu.choose.windows import runs_along_axis
from opkiln.backends.cpu.schedule.panels import PANEL, PANELS_AT_ONCE, panel_subscripts
from opkiln.backends.cpu.schedule.tiles import length_of, size_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import (
    all_of,
    ceil_divide,
    constant,
    integer,
    less,
    maximum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import BATCH_INDEX, TRUE, ZERO, Expr, Load, Range, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, map_children, substitute, transform
from opkiln.loops.context import PlanContext
from opkiln.passes.contractions import Product, Side
from opkiln.passes.indices import with_simple_indices
from opkiln.passes.inline import define_over
from opkiln.passes.simplify import copy_of
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Convolution:
    """`product` reads the `copies`. Where it `is_wasteful`, they cost more than they save."""

    product: Product
    copies: tuple[Define, Define]
    is_wasteful: Expr


@dataclass(frozen=True)
class _Window:
    """The data depends on a `position` and a `tap` only through `place`, which runs up to `extent`."""

    position: Range
    tap: Range
    place: Polynomial
    extent: Expr
    var: Var

    def applied(self, expr: Expr) -> Expr:
        """In terms of `var`, which stands for `place`."""
        if expr.dtype is DType.INT64 and (parts := Polynomial.of(expr).split(self.position.var)):
            own = self.place.split(self.position.var)
            for sign in (sign for sign in (1, -1) if own and parts[0] == own[0] * sign):
                expr = (Polynomial.of(expr) + (Polynomial.of(self.var) - self.place) * sign).expr
        return map_children(expr, self.applied)


def find_convolution(define: Define, found: Product, context: PlanContext) -> Convolution | None:
    if found.groups or has_checks(found.reduction):
        return None
    # From here on, every range starts at 0.
    terms = [whole_axis(context.fresh.like(span.var), length_of(span)) for span in found.terms]
    shifted = {old.var: plus(new.var, old.start) for old, new in zip(found.terms, terms, strict=True)}
    sides = [replace(s, value=copy_of(s.value, shifted, context.fresh)) for s in (found.rows, found.columns)]
    for data, weights in (sides, sides[::-1]):
        windows = list(_windows(data, terms, context))
        value = data.value
        for window in windows:
            value = window.applied(value)
        paired = [axis.var for window in windows for axis in (window.position, window.tap)]
        if not windows or len(set(paired)) < len(paired) or not free_vars(value).isdisjoint(paired):
            continue
        if weights.axes[1:] or weights.axes[0].var == BATCH_INDEX or not _is_plain(weights):
            continue
        taps = size_of([window.tap for window in windows])
        is_wasteful = convolution_is_wasteful(size_of(data.axes), length_of(weights.axes[0]), taps)
        if is_wasteful != TRUE and context.wants("implicit", define.target):
            return _Builder(define, found, terms, context).build(
                data.axes, value, windows, weights, is_wasteful
            )
    return None


def _is_plain(side: Side) -> bool:
    """Neither a window itself, nor packed by a graph at build time."""
    indices = (Polynomial.of(at) for load in loads(side.value) for at in load.indices)
    own = {axis.var for axis in side.axes}
    return all(at.expr in own or not at.variables & own for at in indices)


def _windows(data: Side, terms: Sequence[Range], context: PlanContext) -> Iterator[_Window]:
    facts, seen = context.facts, set[Var]()
    for index in (index for load in loads(data.value) for index in load.indices):
        value = Polynomial.of(index)
        positions, taps = ([a for a in axes if a.var in value.variables] for axes in (data.axes, terms))
        if len(positions) != 1 or len(taps) != 1 or positions[0].var in seen | {BATCH_INDEX}:
            continue
        place, last = Polynomial(), Polynomial()
        for axis in (*positions, *taps):
            if not (parts := value.linear_in(axis.var)) or not facts.is_symbolic(parts[0].expr):
                break
            is_backward = (parts[0].constant or 0) < 0
            step = -parts[0] if is_backward else parts[0]
            if not facts.proves(step):
                break
            place += step * (Polynomial.of(axis.stop) - 1 - axis.var if is_backward else axis.var)
            last += step * minus(axis.stop, 1)
        else:
            seen.add(positions[0].var)
            extent = Select(all_of(less(0, axis.stop) for axis in (*positions, *taps)), plus(last, 1), ZERO)
            yield _Window(positions[0], taps[0], place, extent, context.fresh.var(positions[0].var.name))


@dataclass(frozen=True)
class _Builder:
    define: Define
    found: Product
    terms: Sequence[Range]
    context: PlanContext

    def build(
        self,
        positions: tuple[Range, ...],
        value: Expr,
        windows: list[_Window],
        weights: Side,
        is_wasteful: Expr,
    ) -> Convolution:
        paired = {axis for window in windows for axis in (window.position, window.tap)}
        outer = [
            axis
            for axis in (*self.found.shared, *positions)
            if axis not in paired and axis.var in free_vars(value)
        ]
        channels = [axis for axis in self.terms if axis not in paired]
        places = [whole_axis(w.var, self.context.derive("padded", maximum(w.extent, 0))) for w in windows]
        taps = [window.tap for window in windows]
        load, last = next(at for at in loads(value) if windows[-1].var in free_vars(at)), windows[-1]
        subscripts = list(map(free_vars, load.indices))

        def position(axis: Range) -> int:
            found = (n for n, used in enumerate(subscripts) if axis.var in used)
            return -2 if axis.var == BATCH_INDEX else max(found, default=-1)

        layout = sorted((*outer, *channels, *places), key=position)
        # The terms must end in a long run: the channels, or in a filter's gradient the taps.
        size = self.context.tensors[load.tensor].shape[position(places[-1])]
        has_long_taps = runs_along_axis(last.tap.stop, last.position.stop, size, self.context)
        terms = [*channels, *taps] if has_long_taps else [*taps, *channels]
        padded = self._copy("padded", layout, self._guarded(value))
        at = {window.var: window.place.expr for window in windows}
        left = Load(padded.target, tuple(at.get(axis.var, axis.var) for axis in layout), value.dtype)
        packed, right = self._packed(weights, terms)
        sides = Side(positions, left), Side(weights.axes, right)
        implicit = replace(self.found, rows=sides[0], columns=sides[1], terms=tuple(terms))
        return Convolution(implicit, (padded, packed), is_wasteful)

    def _packed(self, weights: Side, terms: list[Range]) -> tuple[Define, Load]:
        (column,), fresh = weights.axes, self.context.fresh
        shared = [axis for axis in self.found.shared if axis.var in free_vars(weights.value)]
        count = product([ceil_divide(column.stop, PANEL * PANELS_AT_ONCE), PANELS_AT_ONCE])
        panel, lane = whole_axis(fresh.var("panel"), count), whole_axis(fresh.var("lane"), integer(PANEL))
        position = plus(product([panel.var, PANEL]), lane.var)
        value = substitute(weights.value, {column.var: position})
        value = Select(less(position, column.stop), value, constant(0, value.dtype))
        packed = self._copy("packed", [*shared, panel, *terms, lane], value)
        indices = (*(axis.var for axis in shared), *panel_subscripts(column.var, tuple(a.var for a in terms)))
        return packed, Load(packed.target, indices, value.dtype)

    def _guarded(self, value: Expr) -> Expr:
        """A stride can leave places that no window covers, and of which nothing was proved."""

        def guard(node: Expr) -> Expr:
            if not isinstance(node, Load):
                return node
            sizes = zip(node.indices, self.context.tensors[node.tensor].shape, strict=True)
            inside = [
                test
                for at, size in sizes
                if not isinstance(at, Var)
                for test in (less(-1, at), less(at, size))
            ]
            return (
                Select(all_of(inside), node, convert(constant(0, node.dtype.computed_as), node.dtype))
                if inside
                else node
            )

        return transform(value, guard)

    def _copy(self, hint: str, axes: Sequence[Range], value: Expr) -> Define:
        simple = with_simple_indices(
            define_over(hint, axes, value, self.define.source, self.context), self.context
        )
        assert isinstance(simple, Define)
        return simple
