"""Rough costs, in cycles: enough to rank ways of vectorising, and to know when threads pay."""

from collections.abc import Mapping

from opkiln.backends.cpu.schedule.lanes import Access, Lanes, Pattern
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, conjuncts, constant, floor_divide, maximum, minus, plus
from opkiln.ir.expressions import ENDLESS, ONE, TRANSCENDENTAL, Apply, Cast, Const, Expr, Load, Select, Var
from opkiln.ir.traverse import children, free_vars, loads, substitute
from opkiln.loops.buffers import Buffer, Buffers
from opkiln.loops.context import PlanContext, Variant
from opkiln.loops.steps import (
    Block,
    Call,
    If,
    Loop,
    Step,
    Store,
    known_length,
    loops_in,
    own_expressions,
    own_loads,
    walk_block,
)
from opkiln.passes.live_ranges import Span
from opkiln.passes.specialise import SHORT, hinted
from opkiln.spec.dtypes import DType

LONG_TRIP = 64.0
SHORT_TRIP = 3.0
_RAGGED_TRIP = 32.0
_LONG_LATENCY = 20
HEAVY_BODY = 60  # unrolled, it would no longer fit the registers
_CALL = 400

_WEIGHTS = {"div": 4, "chain_div": 4, "sqrt": 5, "rsqrt": 9, "pow": 45, "random": 45} | dict.fromkeys(
    TRANSCENDENTAL, 22
)
_AROUND_WINDOWS = frozenset({"floordiv", "mod", "min", "max", "and"})
_DIVISIONS = frozenset({"floordiv", "mod", "fmod"})


def trips(loop: Loop, known: Mapping[Var, float]) -> float:
    """A guess at how often a loop runs."""
    if loop.var in known:
        return known[loop.var]
    length = known_length(loop)
    return LONG_TRIP if length is None else float(max(length, 1))


def hinted_trips(block: Block, context: PlanContext) -> dict[Var, float]:
    """The general plan must suit any sizes, and so believes only in long loops."""
    signature, least = context.program.signature, 0 if context.variant is Variant.SPECIAL else SHORT
    loops = loops_in(block) if signature.hints else []
    lengths = {loop.var: hinted(minus(loop.stop, loop.start), signature) for loop in loops}
    return {var: length for var, length in lengths.items() if length and length > least}


def window_trips(block: Block) -> dict[Var, float]:
    """A loop whose index is added to an outer one in a subscript slides a window, and windows are short."""
    loops = {step.var: step for step in walk_block(block) if isinstance(step, Loop)}
    short = {}
    for step in walk_block(block):
        for index in (index for load in own_loads(step) for index in load.indices):
            summands = _summands(index)
            used = [var for var in loops if var in summands]
            if len(used) > 1 and _may_be_window(loops[used[-1]]):
                short[used[-1]] = SHORT_TRIP
    return short


def _summands(index: Expr) -> set[Expr]:
    """With those under a clamp, a rolling buffer's mask, or the division of a strided window's inverse."""
    atoms = set(Polynomial.of(index).atoms)
    inner = [atom.operands for atom in atoms if isinstance(atom, Apply) and atom.function in _AROUND_WINDOWS]
    return atoms.union(*(_summands(operand) for operands in inner for operand in operands))


def _may_be_window(loop: Loop) -> bool:
    is_reduction = not any(isinstance(step, Store) for step in walk_block(loop.body))
    return is_reduction and bool(free_vars(loop.stop)) and not loop.is_long


def scalar_cost(step: Step) -> float:
    """Of the step's own expressions."""
    if isinstance(step, If) and all(
        node.dtype in (DType.INT64, DType.BOOL) for node in _computed(step.condition)
    ):
        return 1  # well predicted, or known on a vector loop's fast path
    if isinstance(step, Call):
        return _CALL
    return 1 + sum(_weight(node) for expr in own_expressions(step) for node in _computed(expr))


def is_slow(node: Expr) -> bool:
    """Whether it waits on its own results for about as long as a CPU can look ahead."""
    return _weight(node) > _LONG_LATENCY


def is_long_chain(loop: Loop) -> bool:
    """Whether it is an innermost loop with a slow function."""
    return not loops_in(loop.body) and _slow_functions(loop) > 0


def has_several_chains(loop: Loop) -> bool:
    """Whether it is, or holds, an innermost loop with slow functions that is too long to unroll."""

    def is_too_long(inner: Loop) -> bool:
        is_heavy = sum(map(scalar_cost, walk_block(inner.body))) > HEAVY_BODY
        return _slow_functions(inner) > (0 if is_heavy else 2)

    return any(not loops_in(inner.body) and is_too_long(inner) for inner in loops_in([loop]))


def _slow_functions(loop: Loop) -> int:
    exprs = (expr for step in walk_block(loop.body) for expr in own_expressions(step))
    return sum(is_slow(node) for expr in exprs for node in _computed(expr))


def _computed(expr: Expr) -> list[Expr]:
    """Without subscript arithmetic, which compilers turn into pointer steps."""
    if isinstance(expr, Load):
        return [expr, *(load for index in expr.indices for load in loads(index))]
    return [expr, *(node for child in children(expr) for node in _computed(child))]


def _weight(node: Expr) -> float:
    if isinstance(node, Apply):
        return 12 if node.function in _DIVISIONS else _WEIGHTS.get(node.function, 1)
    return 1 if isinstance(node, Load | Cast | Select) else 0


def vector_cost(
    step: Step, lanes: Lanes, width: int, amortised: Mapping[Load, float], buffers: Buffers
) -> float:
    """Of the step's own expressions, for one vector. `amortised` loads are gathered once for many uses."""
    if isinstance(step, If) and all(map(lanes.compares_indices, conjuncts(step.condition))):
        return 1
    total = scalar_cost(step) + (3 if isinstance(step, If) and lanes.varies(step.condition) else 0)
    if isinstance(step, Store):
        total += _access_cost(lanes.access(step.buffer, step.indices), width, buffers[step.buffer])
    for node in (node for expr in own_expressions(step) for node in _computed(expr)):
        if isinstance(node, Load):
            access = lanes.access(node.tensor, node.indices)
            total += _access_cost(access, width, buffers[node.tensor]) / amortised.get(node, 1)
        elif isinstance(node, Apply) and node.function in _DIVISIONS and lanes.varies(node):
            total += _weight(node) * width
    return total


def _access_cost(access: Access, width: int, buffer: Buffer) -> float:
    by_lane = width * (3.0 if width <= 8 else 4.0)  # more lanes take more shuffles to reach
    if access.pattern is not Pattern.STRIDED:
        return by_lane + width + 4 if access.pattern is Pattern.SCATTERED else 0
    if access.steps_by_pairs(buffer):
        return 3
    # A step that an attr decides, such as a convolution's stride, is mostly 1 or 2.
    is_along_row = not any(step.terms for step in access.steps[:-1])
    return 3 if is_along_row and access.steps[-1].constant in (None, 2) else by_lane


def work(
    block: Block,
    context: PlanContext,
    once: set[Var],
    speedup: float,
    middles: Mapping[Var, Expr] | None = None,
) -> Expr:
    """A float64 expression of the sizes. The loops of `once` count as one iteration.

    A range that follows outer indices is taken at their `middles`.
    """
    fixed, middles = 0.0, middles or {}
    terms: list[Expr] = []
    for step in block:
        fixed += scalar_cost(step) / speedup
        if isinstance(step, If) and not step.is_rare:
            terms.append(work(step.then + step.otherwise, context, once, speedup, middles))
        elif isinstance(step, Loop) and step.var in once:
            fixed -= scalar_cost(step) / speedup
            terms.append(work(step.body, context, once, speedup, middles))
        elif isinstance(step, Loop):
            middle = floor_divide(substitute(plus(step.start, step.stop), middles), 2)
            is_known = context.facts.is_symbolic(middle) and step.stop != ENDLESS and step.step == ONE
            inner = work(
                step.body, context, once, speedup, {**middles, step.var: middle} if is_known else middles
            )
            terms.append(_times(_length(step, context, middles), inner))
    fixed += sum(float(term.value) for term in terms if isinstance(term, Const))
    total: Expr = constant(round(fixed, 2), DType.FLOAT64)
    for term in terms:
        if not isinstance(term, Const):
            total = term if total == constant(0, DType.FLOAT64) else call("add", total, term)
    return total


def _times(a: Expr, b: Expr) -> Expr:
    if isinstance(a, Const) and isinstance(b, Const):
        return constant(a.value * b.value, DType.FLOAT64)
    return call("mul", a, b)


def _length(loop: Loop, context: PlanContext, middles: Mapping[Var, Expr]) -> Expr:
    """Of the ways in which a `min` can come out, one that sizes decide."""
    stops = [
        loop.stop,
        *(children(loop.stop) if isinstance(loop.stop, Apply) and loop.stop.function == "min" else ()),
    ]
    lengths = [minus(stop, loop.start) for stop in stops]
    length = next(
        filter(context.facts.is_symbolic, lengths), context.lengths.get(Span(loop.start, loop.stop))
    )
    if length is None and context.facts.is_symbolic(usual := substitute(lengths[0], middles)):
        length = usual
    if length is None or loop.stop == ENDLESS:
        return constant(_RAGGED_TRIP, DType.FLOAT64)
    return Cast(length if isinstance(length, Var) else maximum(length, 0), DType.FLOAT64)
