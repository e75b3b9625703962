"""Recognises sums of products whose two operands are both reused: matrix products, in any disguise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import all_of, call, conjuncts, constant, whole_axis
from opkiln.ir.construct import product as size_product
from opkiln.ir.expressions import ONE, Apply, Expr, Let, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import (
    children,
    free_vars,
    loads,
    reductions,
    replace_all,
    tensors_read,
    unconditional,
    walk,
)
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.target.dots import DOTS, Dot

_MAX_EXPANDED_NODES = 400
RESIDENT_BYTES = 16 << 10  # a matrix that stays in the L1 cache needs no tiles
_ONLY_ROW = whole_axis(Var("row.0"), ONE)  # of a vector, which only the micro-kernels multiply with panels


@dataclass(frozen=True)
class Side:
    """An operand, which is zero where a filter drops the term, and the output axes that only it has."""

    axes: tuple[Range, ...]
    value: Expr


@dataclass(frozen=True)
class Groups:
    """The terms use `quotient`, which is `axis // size`: each run of `size` rows is a product of its own."""

    axis: Var
    size: Expr
    quotient: Expr
    var: Var


@dataclass(frozen=True)
class Product:
    """`reduction` is as written. The sides' values run over the `terms`."""

    reduction: Reduce
    terms: tuple[Range, ...]
    shared: tuple[Range, ...]
    rows: Side
    columns: Side
    groups: Groups | None = None

    @property
    def is_swapped(self) -> bool:
        """Whether a `Dot` whose operands differ has its first one on the right."""
        if not (dot := dot_of(self.reduction)) or dot.ranges[0] == dot.ranges[1]:
            return False
        return any(axis.var in free_vars(children(self.reduction.value)[0]) for axis in self.columns.axes)

    @property
    def needs_repair(self) -> bool:
        """Whether a term can be zero although its plain product is NaN: by a filter, or by the chain rule."""
        return self.reduction.dtype.is_float and (
            bool(self.reduction.filters) or uses_chain_rule(self.reduction)
        )


def find_product(define: Define, context: Context) -> Product | None:
    if not any(reductions(define.value)) or define.target in context.untiled | tensors_read(define):
        return None
    axes = tuple(map(whole_axis, define.indices, context.tensors[define.target].shape))
    always = list(unconditional(define.value))
    for node in reductions(define.value):
        if not _is_plain_sum(node, define, context):
            continue
        # Even where half of the elements do not want it, as under a causal mask, a tiled product is faster.
        if node in always or is_safe(node, context.facts.within(*axes), context.tensors):
            for groups in (None, *_groupings(node, axes, context)):
                if product := _factorise(node, axes, groups, context):
                    return None if _is_resident(product, context) else product
    return None


def dot_of(reduction: Reduce) -> Dot | None:
    """Its instruction, if `pack_terms` made it."""
    return DOTS.get(reduction.value.function) if isinstance(reduction.value, Apply) else None


def reads_panels(reduction: Reduce, context: Context) -> bool:
    """Whether its weights are a graph's, stored in the order in which the micro-kernel reads them."""
    packed = (at for at in loads(reduction) if context.tensors[at.tensor].is_packed)
    return any(
        isinstance(at.indices[-1], Apply) and at.indices[-1].function == "mod" for at in packed if at.indices
    )


def is_contraction(reduction: Reduce) -> bool:
    """Whether it sums over operands that each have an index which the other lacks, tiled or not."""
    summed = {span.var for span in reduction.ranges}
    axes = [free_vars(load) - summed for load in loads(reduction.value) if free_vars(load) & summed]
    return reduction.reducer is Reducer.SUM and any(a - b and b - a for a, b in combinations(axes, 2))


def separate_products(define: Define, context: Context) -> Iterator[Define]:
    """One product for each statement: all but the last get a workspace."""
    while product := find_product(define, context):
        target = context.tensors[define.target]
        placeholder = constant(0, product.reduction.dtype)
        if not find_product(
            replace(define, value=replace_all(define.value, product.reduction, placeholder)), context
        ):
            break
        tensor = context.new_tensor("product", placeholder.dtype, target.shape)
        yield replace(define, target=tensor.name, value=product.reduction)
        stored = Load(tensor.name, define.indices, tensor.dtype)
        define = replace(define, value=replace_all(define.value, product.reduction, stored))
    yield define


def _is_resident(product: Product, context: Context) -> bool:
    """Each row can then be multiplied by itself, in a loop that fuses with those around it."""
    right, summed = product.columns.value, product.reduction.ranges
    if (
        dot_of(product.reduction)
        or not isinstance(right, Load)
        or not (tensor := context.tensors[right.tensor]).is_packed
    ):
        return False
    elements = Polynomial.of(size_product(tensor.shape)).constant
    is_plain = (
        right.indices == (*(span.var for span in summed), product.columns.axes[0].var) and len(summed) == 1
    )
    return is_plain and elements is not None and elements * tensor.dtype.bytes <= RESIDENT_BYTES


def _is_plain_sum(reduction: Reduce, define: Define, context: Context) -> bool:
    symbolic = context.facts.is_symbolic
    return (
        reduction.reducer is Reducer.SUM
        and (reduction.dtype.is_float or dot_of(reduction) is not None)
        and all(
            span.step == ONE and symbolic(span.start) and symbolic(span.stop) for span in reduction.ranges
        )
        and free_vars(reduction) <= context.facts.symbols | set(define.indices)
        and len(list(reductions(reduction))) == 1
    )


def _groupings(reduction: Reduce, axes: tuple[Range, ...], context: Context) -> Iterator[Groups]:
    own = {axis.var for axis in axes}
    for node in dict.fromkeys(walk(reduction)):
        match node:
            case Apply("floordiv", (Var() as axis, size)) if axis in own and context.facts.is_symbolic(size):
                if context.facts.proves(Polynomial.of(size)):
                    yield Groups(axis, size, node, Var(f"group.{axis.name}"))


def factors(expr: Expr) -> Iterator[Expr]:
    match expr:
        case Apply("mul" | "chain_mul", operands):
            for operand in operands:
                yield from factors(operand)
        case Let(var, value, body) if len(list(walk(expr))) < _MAX_EXPANDED_NODES:
            # Each factor keeps the locals that it needs.
            for factor in factors(body):
                yield Let(var, value, factor) if var in free_vars(factor) or has_checks(value) else factor
        case _:
            yield expr


def multiplied(parts: Iterable[Expr]) -> Expr:
    """The product of one or more `factors`."""
    return reduce(lambda a, b: call("mul", a, b), parts)


def uses_chain_rule(expr: Expr) -> bool:
    """Whether zero times anything is zero somewhere in it, which its `factors` no longer show."""
    return any(isinstance(node, Apply) and node.function == "chain_mul" for node in walk(expr))


def _factorise(
    reduction: Reduce, axes: tuple[Range, ...], groups: Groups | None, context: Context
) -> Product | None:
    def grouped(expr: Expr) -> Expr:
        return replace_all(expr, groups.quotient, groups.var) if groups else expr

    def used(exprs: list[Expr]) -> set[Var]:
        return {axis.var for axis in axes} & {var for expr in exprs for var in free_vars(grouped(expr))}

    parts = list(children(reduction.value) if dot_of(reduction) else factors(reduction.value))
    filters = [part for keep in reduction.filters for part in _filter_parts(keep)]
    for axis in reversed(axes):
        right = [factor for factor in parts if axis.var in used([factor])]
        left = [factor for factor in parts if factor not in right]
        only_left, only_right = used(left) - used(right), used(right) - used(left)
        if not (left and only_right and (only_left or reads_panels(reduction, context))):
            continue
        if any(used([f]) & only_left and used([f]) & only_right for f in filters):
            continue
        if groups and {groups.axis} not in (only_left, only_right):
            continue
        sides = []
        for own, others, operand in ((only_left, only_right, left), (only_right, only_left, right)):
            kept = [keep for keep in filters if not used([keep]) & others]
            value = multiplied(operand)
            on_indices = all_of(keep for keep in kept if not any(loads(keep)))
            for keep in reversed([on_indices, *(keep for keep in kept if any(loads(keep)))] if kept else []):
                value = Select(keep, value, constant(0, value.dtype))
            # The other side's filters no longer keep this side from being read.
            facts = context.facts.within(*axes, *reduction.ranges)
            if kept != filters and not is_safe(value, facts, context.tensors):
                break
            sides.append(Side(tuple(a for a in axes if a.var in own) or (_ONLY_ROW,), grouped(value)))
        else:
            shared = tuple(a for a in axes if a.var not in only_left | only_right)
            return Product(reduction, reduction.ranges, shared, sides[0], sides[1], groups)
    return None


def _filter_parts(keep: Expr) -> Iterator[Expr]:
    for part in conjuncts(keep):
        if isinstance(part, Select) and part.otherwise == constant(0, part.dtype):
            yield from (*_filter_parts(part.condition), *_filter_parts(part.then))
        else:
            yield part
