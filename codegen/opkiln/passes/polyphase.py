"""Polyphase decomposition: a transposed convolution becomes a plain one, with filters for each phase.

    y[c, h] = sum(g[m, (h - p) // s] * w[m, c, p] for m in range(M) for p in range(K) if (h - p) % s == 0)
becomes
    filters[r * C + c, m, t] = w[m, c, r + s * t]
    phases[f, u] = sum(g[m, u - t] * filters[f, m, t] for m in range(M) for t in range(ceil(K / s)))
    y[c, h] = phases[h % s * C + c, h // s]

As written, all but one in `s` of its terms are zero. The gradient of a strided convolution is such a sum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import (
    all_of,
    call,
    canonical,
    ceil_divide,
    conjuncts,
    constant,
    floor_divide,
    less,
    maximum,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import ZERO, Apply, Expr, Load, Range, Reduce, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, replace_all, substitute
from opkiln.passes.context import Context
from opkiln.passes.contractions import Side, factors, find_product
from opkiln.passes.inline import define_over


@dataclass(frozen=True)
class _Stride:
    """Only the terms count in which `step` divides `position + shift - tap`."""

    position: Range
    tap: Range
    shift: Expr
    step: Expr
    test: Expr

    @property
    def quotient(self) -> Expr:
        return call("floordiv", minus(plus(self.position.var, self.shift), self.tap.var), self.step)


def decompose(define: Define, context: Context) -> Iterator[Define]:
    found = find_product(define, context)
    if found and not found.groups and not has_checks(found.reduction):
        total = canonical(found.reduction)
        assert isinstance(total, Reduce)
        for data, weights in ((found.rows, found.columns), (found.columns, found.rows)):
            strides = list(_strides(total, data, context))
            if (
                strides
                and _is_separable(total, strides, weights)
                and context.wants("polyphase", define.target)
            ):
                filters, phases, value = _decomposed(total, strides, weights.axes[0], define, context)
                yield from (filters, phases)
                define = replace(define, value=replace_all(define.value, found.reduction, value))
                break
    yield define


def _strides(total: Reduce, data: Side, context: Context) -> Iterator[_Stride]:
    for test in _tests(total):
        match test:
            case Apply("eq", (Apply("mod", (dividend, step)), remainder)) if remainder == ZERO:
                used = free_vars(dividend)
                positions, taps = ([a for a in axes if a.var in used] for axes in (data.axes, total.ranges))
                if len(positions) == len(taps) == 1 and taps[0].start == ZERO:
                    shift = plus(minus(dividend, positions[0].var), taps[0].var)
                    facts = context.facts
                    if (
                        facts.is_symbolic(shift)
                        and facts.is_symbolic(step)
                        and facts.proves(Polynomial.of(step) - 1)
                    ):
                        yield _Stride(positions[0], taps[0], shift, step, test)


def _tests(total: Reduce) -> list[Expr]:
    return [test for each in total.filters for test in conjuncts(each)]


def _is_separable(total: Reduce, strides: list[_Stride], weights: Side) -> bool:
    """Whether the weights are one plain load, and the data has positions and taps only in the quotients."""
    moving = {axis.var for stride in strides for axis in (stride.position, stride.tap)}
    own, parts = weights.axes[0].var, list(factors(total.value))
    rest = [
        *(p for p in parts if own not in free_vars(p)),
        *(t for t in _tests(total) if all(t != s.test for s in strides)),
    ]
    for stride in strides:
        rest = [replace_all(each, stride.quotient, ZERO) for each in rest]
    reads = [read for part in parts if own in free_vars(part) for read in loads(part)]
    return (
        len(moving) == 2 * len(strides)
        and len(weights.axes) == len(reads) == len(parts) - 1 == 1
        and all(isinstance(index, Var) for index in reads[0].indices)
        and all(free_vars(each).isdisjoint({*moving, own}) for each in rest)
    )


def _decomposed(
    total: Reduce, strides: list[_Stride], filters: Range, define: Define, context: Context
) -> tuple[Define, Define, Expr]:
    fresh = context.fresh
    axes = list(map(whole_axis, define.indices, context.tensors[define.target].shape))
    counts = [context.derive("phases", maximum(minimum(s.step, s.tap.stop), 1)) for s in strides]
    wide = whole_axis(fresh.like(filters.var), context.derive("filters", product([filters.stop, *counts])))
    reads: dict[Var, Expr] = {filters.var: filters.var}
    weight_at: dict[Var, Expr] = {filters.var: call("mod", wide.var, maximum(filters.stop, 1))}
    changed = {filters.var: wide}
    inside, is_phase, size = list[Expr](), list[Expr](), filters.stop
    weight = next(part for part in factors(total.value) if filters.var in free_vars(part))
    term, tests = total.value, [t for t in _tests(total) if all(t != s.test for s in strides)]
    for stride, count in zip(strides, counts, strict=True):
        step, first = stride.step, floor_divide(stride.shift, stride.step)
        length = plus(minus(floor_divide(plus(stride.position.stop, minus(stride.shift, 1)), step), first), 1)
        place = whole_axis(fresh.like(stride.position.var), context.derive("places", maximum(length, 0)))
        tap = whole_axis(
            fresh.like(stride.tap.var), context.derive("taps", maximum(ceil_divide(stride.tap.stop, step), 0))
        )
        changed |= {stride.position.var: place, stride.tap.var: tap}
        phase = call("mod", floor_divide(wide.var, maximum(size, 1)), count)
        weight_at[stride.tap.var] = plus(phase, product([step, tap.var]))
        inside.append(less(weight_at[stride.tap.var], stride.tap.stop))
        quotient = plus(minus(place.var, tap.var), first)
        term, *tests = (canonical(replace_all(each, stride.quotient, quotient)) for each in (term, *tests))

        shifted = plus(stride.position.var, stride.shift)
        reads[stride.position.var] = minus(floor_divide(shifted, step), first)
        reads[filters.var] = plus(reads[filters.var], product([call("mod", shifted, step), size]))
        is_phase.append(less(call("mod", shifted, step), count))
        size = product([size, count])

    zero = constant(0, weight.dtype)
    own = [changed.get(a.var, a) for a in (*axes, *total.ranges) if a.var in free_vars(weight)]
    value = Select(all_of(inside), substitute(weight, weight_at), zero)
    weights = define_over("filters", own, value, define.source, context)
    term = replace_all(term, weight, Load(weights.target, tuple(a.var for a in own), weight.dtype))
    plain = Reduce(total.reducer, (*(changed.get(r.var, r) for r in total.ranges), *tests, *inside), term)
    phases = define_over("phases", [changed.get(a.var, a) for a in axes], plain, define.source, context)
    element = Load(phases.target, tuple(reads.get(a.var, a.var) for a in axes), total.dtype)
    return weights, phases, Select(all_of(is_phase), element, constant(0, total.dtype))
