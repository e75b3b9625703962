"""An op's rule under torch's autocast: its spec's, or else `lower` if it is mostly a contraction.

Work is counted in loop iterations, with every size that a call decides taken as one nominal length.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from opkiln.graph.model import Graph, GraphOp
from opkiln.ir.construct import minus, whole_axis
from opkiln.ir.expressions import BATCH_SIZE, Apply, Const, Expr, Range, Reduce, Reducer, Select, Var
from opkiln.ir.program import Attr, DerivedSize, Op, Program, Signature, Tensor
from opkiln.ir.statements import Define, For, If, Loop, Step
from opkiln.ir.traverse import children, free_vars, loads, step_expressions
from opkiln.passes.choose import why_store
from opkiln.passes.context import Context
from opkiln.passes.contractions import factors
from opkiln.passes.inline import inline_workspaces
from opkiln.passes.pipeline import normalise
from opkiln.spec.model import Autocast

_LENGTH = 256
_COUNT = 2  # for an int attr without a default, such as a number of heads
_LEAST_REUSE = 8

Sizes = Mapping[Var, int]
# Iterations, and whether they are the terms of a contraction.
Work = Iterator[tuple[int, bool]]


def autocast_rule(op: Op) -> Autocast:
    signature = op.signature
    if signature.gradient_of or op.is_internal:
        return "none"
    if op.autocast:
        return op.autocast
    can_lower = any(len(dtypes) > 1 and any(d.is_half for d in dtypes) for dtypes in signature.types.values())
    return "lower" if can_lower and is_mostly_contraction(op) else "widest"


def is_mostly_contraction(op: Op) -> bool:
    """By its first float kernel, with the default choices."""
    number = max(
        range(len(op.programs)), key=lambda n: sum(d.is_float for d in op.programs[n].types.values())
    )
    sizes = _nominal_sizes(op.signature)
    if isinstance(op, GraphOp):
        work = _graph_work(op.graphs[number], sizes)
    else:
        work = _Body.of(op.programs[number]).work(sizes)
    return sum(count if is_contraction else -count for count, is_contraction in work) > 0


def _nominal_sizes(signature: Signature) -> Sizes:
    sizes: dict[Var, int] = {}
    for attr in signature.attrs:
        if not attr.var.dtype.is_float and (attr.default is None or isinstance(attr.default, Const)):
            sizes[attr.var] = _COUNT if attr.default is None else _value(attr.default, sizes)
    for binding in signature.bindings:
        if isinstance(binding, DerivedSize):
            sizes[Var(binding.name)] = _length(binding.value, sizes)
        elif isinstance(binding, Attr) and binding.default is not None and not binding.var.dtype.is_float:
            sizes[binding.var] = _value(binding.default, sizes)
    return sizes


def _value(expr: Expr, sizes: Sizes) -> int:
    match expr:
        case Const(value) if not expr.dtype.is_float:
            return int(value)
        case Var():
            return sizes.get(expr, _LENGTH)
        case Apply("add" | "sub" | "mul" | "floordiv" | "min" | "max" as function, (left, right)):
            a, b = _value(left, sizes), _value(right, sizes)
            results = {"add": a + b, "sub": a - b, "mul": a * b, "min": min(a, b), "max": max(a, b)}
            return results.get(function, a // (b or 1))
    return _LENGTH


def _length(expr: Expr, sizes: Sizes) -> int:
    """Nominal sizes cancel in a difference, such as an image less a window, where real ones would not."""
    value = _value(expr, sizes)
    return _LENGTH if value <= 1 and len(free_vars(expr)) > 1 else max(value, 1)


def _graph_work(graph: Graph, sizes: Sizes) -> Work:
    bodies: dict[int, _Body] = {}
    for call in (node.call for node in graph.nodes):
        if id(call.program) not in bodies:
            bodies[id(call.program)] = _Body.of(call.program)
        own = {var: _value(value, sizes) for var, value in call.arguments.items()}
        own[BATCH_SIZE] = prod(_length(length, sizes) for length in call.batch)
        yield from bodies[id(call.program)].work(own)


@dataclass(frozen=True)
class _Body:
    """Normal statements, in which equivalent spellings of a product are one."""

    statements: Sequence[Define | Loop]
    tensors: Mapping[str, Tensor]

    @staticmethod
    def of(program: Program) -> "_Body":
        if not program.statements:
            return _Body((), {})
        context = Context.of(program := normalise(program))
        statements = inline_workspaces(program.computed, context, why_store)
        return _Body([each for each in statements if isinstance(each, Define | Loop)], context.tensors)

    def work(self, sizes: Sizes) -> Work:
        outside = _Nest(self.tensors, sizes, {})
        for statement in self.statements:
            if isinstance(statement, Loop):
                yield from outside.steps(statement.body)
                continue
            nest = outside.within(*map(whole_axis, statement.indices, self.tensors[statement.target].shape))
            yield nest.iterations, False
            yield from nest.reductions(statement.value)


@dataclass(frozen=True)
class _Nest:
    """`trips` has the length of each loop around a place in a body."""

    tensors: Mapping[str, Tensor]
    sizes: Sizes
    trips: Sizes

    @property
    def iterations(self) -> int:
        return prod(self.trips.values())

    def within(self, *spans: Range) -> "_Nest":
        def trips(span: Range) -> int:
            is_backward = _value(span.step, self.sizes) < 0
            return _length(
                minus(span.start, span.stop) if is_backward else minus(span.stop, span.start), self.sizes
            )

        return replace(self, trips={**self.trips, **{span.var: trips(span) for span in spans}})

    def steps(self, steps: Sequence[Step]) -> Work:
        for step in steps:
            for expr in step_expressions(step):
                yield from self.reductions(expr)
            if isinstance(step, For):
                yield from self.within(step.range).steps(step.body)
            elif isinstance(step, If):
                yield from self.steps((*step.then, *step.otherwise))
            else:
                yield self.iterations, False

    def reductions(self, expr: Expr) -> Work:
        nest = self
        if isinstance(expr, Reduce):
            nest = self.within(*expr.ranges)
            is_sum = expr.reducer is Reducer.SUM and expr.dtype.is_float
            is_sparse = any(any(loads(minus(span.stop, span.start))) for span in expr.ranges)
            yield nest.iterations, is_sum and not is_sparse and nest.multiplies_reused(expr.value)
        for child in children(expr):
            yield from nest.reductions(child)

    def multiplies_reused(self, term: Expr) -> bool:
        match term:
            case Select(_, Const(), kept) | Select(_, kept, Const()):
                return self.multiplies_reused(kept)
            case Apply("add" | "sub" | "neg", terms):
                return any(map(self.multiplies_reused, terms))
            case Apply("div", (dividend, divisor)):
                return self.multiplies_reused(Apply("mul", (dividend, divisor)))
        operands = [factor for factor in factors(term) if any(loads(factor))]
        # Operands with the same indices, as in a window's sum of squares, are one operand.
        return len({frozenset(free_vars(operand) & self.trips.keys()) for operand in operands}) > 1 and all(
            self._distinct_values(operand) * _LEAST_REUSE <= self.iterations for operand in operands
        )

    def _distinct_values(self, operand: Expr) -> int:
        """Windows and groups read an element many times, although their subscripts use every index."""
        count = prod(self.trips.get(var, 1) for var in free_vars(operand))
        first, *others = set(loads(operand))
        shape = self.tensors[first.tensor].shape
        return count if others else min(count, prod(_length(length, self.sizes) for length in shape))
