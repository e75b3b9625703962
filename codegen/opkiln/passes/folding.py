"""Constant folding, and the folding of subscripts and sizes by the rules of `ir/sizes.py`.

    y[i, j] = x[(4 * i + j) // 4] if j < 2 * 2 else 0     # y has 4 columns
becomes
    y[i, j] = x[i]

Every rewrite is exact. In statements, float arithmetic on constants is left to the C compiler.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Checked
from opkiln.ir.construct import constant, integer, negation, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import (
    COMPARISONS,
    FALSE,
    TRUE,
    Apply,
    Cast,
    Const,
    Expr,
    Range,
    Reduce,
    Select,
    Var,
)
from opkiln.ir.facts import Facts
from opkiln.ir.program import Tensor
from opkiln.ir.sizes import DIVISIONS, SizeRules
from opkiln.ir.statements import Define, For, If, Loop, Step
from opkiln.ir.traverse import map_children, map_range, map_steps, transform, walk
from opkiln.reference import scalar
from opkiln.spec.dtypes import DType

_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


def fold_constants(expr: Expr) -> Expr:
    return transform(expr, _fold)


def fold_indices(statement: Define | Loop, tensors: Mapping[str, Tensor], facts: Facts) -> Define | Loop:
    """Drops the tests and divisions that the ranges of the indices decide."""
    if isinstance(statement, Loop):
        return replace(statement, body=_narrow_steps(statement.body, facts))
    if not any(map(_may_narrow, walk(statement.value))):
        return statement
    axes = map(whole_axis, statement.indices, tensors[statement.target].shape)
    return replace(statement, value=fold_decided(statement.value, facts.within(*axes)))


@dataclass(frozen=True)
class SizeFolder:
    """Puts expressions of sizes and attrs in normal form, by which shapes are compared.

    `known` are the variables that stand for something else.
    """

    rules: SizeRules
    known: Mapping[Var, Expr]
    _folded: dict[Expr, Expr] = field(default_factory=dict, init=False, repr=False)

    def fold(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return self.known.get(expr, expr)
        folded = self._folded.get(expr)
        if folded is None:
            folded = self._folded[expr] = self._rewrite(map_children(expr, self.fold))
        return folded

    def _rewrite(self, expr: Expr) -> Expr:
        match expr := _fold(expr):
            case Select(_, then, otherwise) if then == otherwise:
                return then
            case Select(condition, then, otherwise) if (then, otherwise) == (TRUE, FALSE):
                return condition
            case Apply(_, operands) if all(map(_is_wide_constant, operands)):
                return constant(scalar(expr, {}), expr.dtype)
            case Apply(_, (first, *_)) if first.dtype is DType.INT64:
                return self.rules.normal_form(expr)
            case Apply("not", (Apply(function, (first, _)) as test,)):
                if function in COMPARISONS and first.dtype is DType.INT64:
                    return self.fold(negation(test))
        return expr


def _is_wide_constant(expr: Expr) -> bool:
    """Narrower types are left to the kernel, which rounds them."""
    return isinstance(expr, Const) and expr.dtype in (DType.BOOL, DType.INT64, DType.FLOAT64)


def _fold(expr: Expr) -> Expr:
    match expr:
        case Checked():
            return expr
        case Cast(Const() as value, dtype) if not value.dtype.is_half:
            return convert(value, dtype)
        case Cast(Cast(Const() as value, half), DType.FLOAT32) if half.is_half:
            return value if convert(value, half) == expr.value else expr
        case Select(Const(taken), then, otherwise):
            return then if taken else otherwise
        case Apply(function, (Const(a), Const(b))) if function in COMPARISONS:
            return Const(getattr(operator, function)(a, b), DType.BOOL)
        case Apply("not", (Const() as value,)) if value.dtype is DType.BOOL:
            return negation(value)
        case Apply("and" | "or" as function, (a, b)) if expr.dtype is DType.BOOL:
            return _fold_logic(function, a, b) or expr
        case Apply() if expr.dtype is DType.INT64:
            return _fold_integer(expr)
        case Reduce(clauses=clauses) if TRUE in clauses:
            return replace(expr, clauses=tuple(clause for clause in clauses if clause != TRUE))
    return expr


def _fold_logic(function: str, a: Expr, b: Expr) -> Expr | None:
    neutral = TRUE if function == "and" else FALSE
    for known, other in ((a, b), (b, a)):
        if known == neutral:
            return other
        if isinstance(known, Const) and not any(isinstance(node, Checked) for node in walk(other)):
            return known
    return None


def _fold_integer(expr: Apply) -> Expr:
    match expr:
        case Apply(function, (Const(a), Const(b))) if function in _ON_INTEGERS:
            return integer(_ON_INTEGERS[function](int(a), int(b)))
        case Apply("floordiv", (a, Const(1))):
            return a
        case Apply("add" | "sub" | "mul" | "neg", operands) if all(isinstance(a, Const) for a in operands):
            return integer(expr)
    return expr


def _may_narrow(node: Expr) -> bool:
    if not isinstance(node, Apply) or node.operands[0].dtype is not DType.INT64:
        return False
    return node.function in (*DIVISIONS, "checked") or node.function in COMPARISONS


def _narrow_steps(steps: tuple[Step, ...], facts: Facts) -> tuple[Step, ...]:
    def narrowed(step: Step) -> tuple[Step, ...]:
        if isinstance(step, For):
            return (replace(step, body=_narrow_steps(step.body, facts.within(step.range))),)
        if not isinstance(step, If):
            return map_steps([step], lambda expr: fold_decided(expr, facts))
        condition = fold_decided(step.condition, facts)
        if isinstance(condition, Const):
            return _narrow_steps(step.then if condition.value else step.otherwise, facts)
        return (If(condition, _narrow_steps(step.then, facts), _narrow_steps(step.otherwise, facts)),)

    return tuple(new for step in steps for new in narrowed(step))


def fold_decided(expr: Expr, facts: Facts) -> Expr:
    """Folds the tests and divisions that `facts` decide."""
    if isinstance(expr, Reduce):
        clauses: list[Range | Expr] = []
        for clause in expr.clauses:
            if isinstance(clause, Range):
                clauses.append(map_range(clause, partial(fold_decided, facts=facts)))
                facts = facts.within(clause)
            else:
                clauses.append(fold_decided(clause, facts))
        return _fold(Reduce(expr.reducer, tuple(clauses), fold_decided(expr.value, facts)))
    expr = _fold(map_children(expr, lambda child: fold_decided(child, facts)))
    if not isinstance(expr, Apply) or expr.operands[0].dtype is not DType.INT64 or not facts.is_static(expr):
        return expr
    # Attrs can be anything, and a proof holds only where nothing overflows.
    sides = [Polynomial.of(operand) for operand in expr.operands]
    if any(side.variables & facts.attrs or not facts.is_exact(side) for side in sides):
        return expr
    if isinstance(expr, Checked):
        return expr.operands[0] if facts.proves_inside(*expr.operands) else expr
    rules = SizeRules(facts)
    if expr.function in DIVISIONS:
        parts = rules.divide(*sides)
        return parts[expr.function == "mod"].expr if parts else expr
    if expr.function in ("add", "sub", "mul"):
        return rules.recombined(Polynomial.of(expr)).expr
    value = rules.decide(expr) if expr.function in COMPARISONS else None
    return expr if value is None else Const(value, DType.BOOL)
