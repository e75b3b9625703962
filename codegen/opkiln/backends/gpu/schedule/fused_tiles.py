"""Lowers a pass over a pairwise tensor: its products, the code for each element, and its sums.

Tensor cores take it if all operands are 16-bit floats of one kind, once the scales that do not change along
their features are moved onto the pairwise elements.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from opkiln.backends.gpu.schedule.access import accesses
from opkiln.backends.gpu.schedule.model import (
    MAX_SHARED_BYTES,
    Axis,
    FusedTiles,
    Launch,
    Operand,
    PairProduct,
    PairSum,
    Space,
)
from opkiln.backends.gpu.schedule.pair_algebra import Scale, peeled, scaled
from opkiln.backends.gpu.schedule.pair_passes import PairPass, Sum
from opkiln.backends.gpu.schedule.stages import FormStage, assigning, space_of
from opkiln.backends.gpu.schedule.tensor_cores import exact_in, parts_of_float
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    COMBINERS,
    all_of,
    any_of,
    ceil_divide,
    identity,
    integer,
    less,
    maximum,
    negation,
)
from opkiln.ir.expressions import FALSE, ZERO, Expr, Load, Range, Reduce, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, reductions, replace_all, substitute, walk
from opkiln.loops.context import PlanContext
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Origin
from opkiln.loops.steps import Assign, Block, Declare, Store
from opkiln.passes.live_ranges import Span
from opkiln.spec.dtypes import DType

_FEW_FEATURES, _USUAL_FEATURES = 64, 128
_HELD_FEATURES = 256  # of all of a pass's sums together, for tensor cores
_TILE_ROOM = 4096  # columns times features: wider tiles would spill registers
_FEW_ROWS, _FEW_BLOCKS, _LONG_ROW = 8, 64, 1024


class FusedStage(FormStage[FusedTiles]):
    pass


def fused_stage(
    own: PairPass,
    sources: tuple[Origin, ...],
    maps: Mapping[str, Define],
    may_use_cores: bool,
    context: PlanContext,
) -> FusedStage:
    """`maps` are the definitions that an operand may be a scaled copy of."""
    name, form = sources[0].name, None
    if may_use_cores and all(each.term.dtype is DType.FLOAT32 for each in own.sums.values()):
        form = _Builder(own, maps, context).for_tensor_cores(name)
    return FusedStage.of(form or _Builder(own, {}, context).plain(), sources, context)


def fused_launches(stage: FusedStage, context: PlanContext) -> Iterator[Launch]:
    """On tensor cores, one with room for many features and a faster one for few, where a call decides."""
    form, name = stage.form(context), stage.sources[0].name
    lengths, held = _feature_counts(form), _held(form)
    if not form.instruction:
        yield _launch(stage, form, context)
        return
    options = [count for count in (32, 64, 128, 256) if count * held <= _HELD_FEATURES]
    room = context.decide("features", name, options, form.features)
    are_few = all_of(less(length, _FEW_FEATURES + 1) for length in lengths) if room > _FEW_FEATURES else FALSE
    columns = context.decide("tile-columns", name, (0, 16, 32, 64), 0)
    for features, condition in ((_FEW_FEATURES, are_few), (room, negation(are_few))):
        if condition != FALSE:
            shape = 128, columns or max(min(_TILE_ROOM // (held * features), 64), 16)
            launch = _launch(stage, replace(form, shape=shape, features=features), context)
            yield replace(launch, condition=condition, spills=all_of([condition, launch.spills]))


def _launch(stage: FusedStage, form: FusedTiles, context: PlanContext) -> Launch:
    tiles = [Axis(context.fresh.var("row_tile"), ZERO, ceil_divide(form.row.extent, form.shape[0]))]
    lengths = _feature_counts(form)
    if not form.instruction:
        widest = reduce(maximum, lengths, integer(1))
        tiles.append(Axis(context.fresh.var("feature_tile"), ZERO, ceil_divide(widest, form.features)))
    grid = Space((*form.shared.axes, *tiles))
    # In each of these cases the tensors are better stored.
    unfit = [less(form.features, length) for length in lengths]
    unfit += [
        less(form.row.extent, _FEW_ROWS),
        all_of([less(grid.chunks, _FEW_BLOCKS), less(_LONG_ROW, form.column.extent)]),
    ]
    unfit += [less(MAX_SHARED_BYTES, form.shared_bytes)] if form.instruction else []
    return Launch(grid, form, stage.block, stage.sources, spills=any_of(unfit))


def _held(form: FusedTiles) -> int:
    """How many tiles of sums are in registers at once."""
    return max(sum(each.operand is not None for each in form.sums), len(form.products), 1)


def _feature_counts(form: FusedTiles) -> list[Expr]:
    """Those for which there is only so much room."""
    spaces = [each.features for each in form.sums if each.operand is not None]
    spaces += (each.depth for each in form.row_operands if form.instruction)
    return list(dict.fromkeys(space.chunks for space in spaces))


@dataclass
class _Builder:
    own: PairPass
    maps: Mapping[str, Define]
    context: PlanContext
    operands: dict[tuple[Range, tuple[Range, ...], Expr], Operand] = field(default_factory=dict)
    depths: dict[tuple[tuple[Expr, Expr], ...], tuple[Range, ...]] = field(default_factory=dict)
    products: list[PairProduct] = field(default_factory=list)
    values: dict[Expr, Expr] = field(default_factory=dict)  # of each product

    def plain(self) -> FusedTiles:
        form = self._form()
        room = _room(_feature_counts(form))
        return replace(
            form, shape=(64, 256 // form.sums[0].total.dtype.bytes), features=min(room, _USUAL_FEATURES)
        )

    def for_tensor_cores(self, name: str) -> FusedTiles | None:
        form, context = self._form(), self.context
        values = [value for _, _, value in self.operands]
        kinds = frozenset.intersection(*map(exact_in, values))
        has_halves = any(node.dtype.is_half for value in values for node in walk(value))
        is_plain = all(len(depth) == 1 and depth[0].start == ZERO for _, depth, _ in self.operands)
        if not (kinds and has_halves and is_plain and len(form.products) <= 2):
            return None
        form = replace(form, instruction=(instruction := min(kinds)))
        room = _room(_feature_counts(form))
        if room * _held(form) > _HELD_FEATURES or not context.wants("tensor-cores", name):
            return None
        # Parts in float16 are scaled into its range, and two of them have 22 bits.
        parts = parts_of_float(context) if instruction == "bf16" else 2
        written = (
            each for name, each in self.own.sums.items() if not (self.own.top and name == self.own.top.tensor)
        )
        counts = (
            1 if instruction in exact_in(self._term(each), self._known()) else parts for each in written
        )
        sums = tuple(replace(each, parts=count) for each, count in zip(form.sums, counts, strict=True))
        return replace(form, sums=sums, features=room)

    def _form(self) -> FusedTiles:
        own, context = self.own, self.context
        sums = {name: self._sum(each) for name, each in own.sums.items()}
        terms = {each.term: self._term(own.sums[name]) for name, each in sums.items()}
        given: dict[Expr, Expr] = {}
        top = sums.pop(own.top.tensor) if own.top else None
        scores = self._elements({top.term: terms.pop(top.term)}, {}) if top else ()
        if top and own.top:
            highest = own.sums[own.top.tensor]
            given[own.top] = top.total
            given.update([] if highest.filters else [(highest.term, top.term)])
        elements = self._elements(terms, given)

        live = context.fresh.var("first_column"), context.fresh.var("stop_column")
        whole = Span(own.column.start, own.column.stop)
        ends = whole if whole in own.spans else reduce(Span.hull, dict.fromkeys(own.spans))
        span = (
            step
            for var, end in zip(live, ends, strict=True)
            for step in assigning(var, end, own.leading[:-1], context)
        )
        *outer, row = space_of(own.leading, context).axes
        rows, columns = (
            tuple(operand for (axis, _, _), operand in self.operands.items() if axis == wanted)
            for wanted in (own.leading[-1], own.column)
        )
        (column,) = space_of([own.column], context).axes
        return FusedTiles(
            Space(tuple(outer)),
            row,
            column,
            live,
            tuple(span),
            rows,
            columns,
            tuple(self.products),
            top,
            scores,
            tuple(sums.values()),
            elements,
            (0, 0),
            0,
        )

    def _sum(self, own: Sum) -> PairSum:
        fresh, dtype = self.context.fresh, own.term.dtype
        term, total = fresh.var("term", dtype), fresh.var("total", dtype)
        store = (Store(own.fused.tensor, own.fused.indices, total),)
        made = PairSum(
            term, total, COMBINERS[own.reducer], identity(own.reducer, dtype), store, is_scaled=own.is_scaled
        )
        if not (own.operand and own.feature):
            return made
        number = self._operand(
            self.own.column, (own.feature,), self._narrowed(own.operand, (own.feature,))[0]
        )
        return replace(made, operand=number, features=space_of([own.feature], self.context))

    def _term(self, own: Sum) -> Expr:
        scales = self._narrowed(own.operand, (own.feature,))[1] if own.operand and own.feature else []
        return replace(own, term=scaled(own.term, scales)).filtered

    def _known(self) -> dict[Var, frozenset[str]]:
        known: dict[Var, frozenset[str]] = {}
        for var, value in self.own.locals.items():
            known[var] = exact_in(value, known)
        return known

    def _elements(self, terms: Mapping[Var, Expr], given: Mapping[Expr, Expr]) -> Block:
        """Assigns the terms, after the locals that they need. `given` are at hand already."""

        def at_hand(expr: Expr) -> Expr:
            for old, new in given.items():
                expr = replace_all(expr, old, new)
            for total in dict.fromkeys(reductions(expr)):
                expr = replace_all(expr, total, self._product(total))
            return expr

        values, needed = {var: at_hand(term) for var, term in terms.items()}, dict[Var, Expr]()
        for var, value in reversed(self.own.locals.items()):
            if any(var in free_vars(reader) for reader in (*values.values(), *needed.values())):
                needed[var] = at_hand(value)
        context = self.context
        lowering = Lowering(
            context.tensors, context.facts.within(*self.own.leading, self.own.column), context.fresh
        )
        for var, value in reversed(needed.items()):
            lowered = lowering.expr(value)
            lowering.values[var] = own = context.fresh.like(var)
            lowering.steps.append(Declare(own, lowered))
        for var, value in values.items():
            lowered = lowering.expr(value)
            lowering.steps.append(Assign(var, lowered))
        return tuple(lowering.steps)

    def _product(self, total: Reduce) -> Expr:
        if total not in self.values:
            (left, left_scales), (right, right_scales) = (
                self._narrowed(side, total.ranges) for side in self.own.sides(total)
            )
            numbers = (
                self._operand(self.own.leading[-1], total.ranges, left),
                self._operand(self.own.column, total.ranges, right),
            )
            self.products.append(PairProduct(var := self.context.fresh.var("product", total.dtype), *numbers))
            self.values[total] = scaled(var, left_scales + right_scales)
        return self.values[total]

    def _narrowed(self, operand: Expr, depth: Sequence[Range]) -> tuple[Expr, list[Scale]]:
        """As a 16-bit float with scales, if it is one."""

        def definition(part: Expr) -> Expr | None:
            if not (isinstance(part, Load) and (define := self.maps.get(part.tensor))):
                return None
            return substitute(define.value, dict(zip(define.indices, part.indices, strict=True)))

        if exact_in(operand) or not self.maps:
            return operand, []
        core, scales = peeled(
            operand, lambda part: free_vars(part).isdisjoint(span.var for span in depth), definition
        )
        return (core, scales) if exact_in(core) else (operand, [])

    def _operand(self, axis: Range, ranges: tuple[Range, ...], value: Expr) -> int:
        """Its number among those of its axis. Equal ones are staged once."""
        context = self.context
        depth = self.depths.setdefault(
            tuple((span.start, span.stop) for span in ranges),
            tuple(replace(s, var=context.fresh.like(s.var)) for s in ranges),
        )
        key = (
            axis,
            depth,
            substitute(value, {old.var: new.var for old, new in zip(ranges, depth, strict=True)}),
        )
        if key not in self.operands:
            var = context.fresh.var("value", value.dtype)
            block = assigning(var, key[2], (*self.own.leading[:-1], axis, *depth), context)
            is_along_depth = any(access.runs_along(depth[-1].var) for access in accesses(block))
            self.operands[key] = Operand(
                space_of([axis], context), space_of(depth, context), var, block, is_along_depth
            )
        return [each for each in self.operands if each[0] == axis].index(key)


def _room(counts: Sequence[Expr]) -> int:
    """A power of two for the most of these features, or the usual one for those that a call decides."""
    most = max((Polynomial.of(count).constant or _USUAL_FEATURES for count in counts), default=0)
    return max(1 << (most - 1).bit_length(), 32)
