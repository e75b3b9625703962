"""Works out what has become known once a graph has filled in sizes and attrs.

Every rewrite is exact. Float arithmetic on constants is left to the C compiler.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Checked
from opkiln.ir.construct import integer, negation, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import COMPARISONS, FALSE, TRUE, Apply, Cast, Const, Expr, Range, Reduce, Select
from opkiln.ir.facts import Facts, slacks
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define, For, If, Loop, Step
from opkiln.ir.traverse import map_children, map_range, map_steps, transform, walk
from opkiln.spec.dtypes import DType

_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}
_DIVISIONS = ("floordiv", "mod")


def fold_constants(expr: Expr) -> Expr:
    return transform(expr, _fold)


def fold_indices(statement: Define | Loop, tensors: Mapping[str, Tensor], facts: Facts) -> Define | Loop:
    """Drops the tests and divisions that the ranges of the indices decide."""
    if isinstance(statement, Loop):
        return replace(statement, body=_narrow_steps(statement.body, facts))
    if not any(map(_may_narrow, walk(statement.value))):
        return statement
    axes = map(whole_axis, statement.indices, tensors[statement.target].shape)
    return replace(statement, value=_narrow(statement.value, facts.within(*axes)))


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
    return node.function in (*_DIVISIONS, "checked") or node.function in COMPARISONS


def _narrow_steps(steps: tuple[Step, ...], facts: Facts) -> tuple[Step, ...]:
    def narrowed(step: Step) -> tuple[Step, ...]:
        if isinstance(step, For):
            return (replace(step, body=_narrow_steps(step.body, facts.within(step.range))),)
        if not isinstance(step, If):
            return map_steps([step], lambda expr: _narrow(expr, facts))
        condition = _narrow(step.condition, facts)
        if isinstance(condition, Const):
            return _narrow_steps(step.then if condition.value else step.otherwise, facts)
        return (If(condition, _narrow_steps(step.then, facts), _narrow_steps(step.otherwise, facts)),)

    return tuple(new for step in steps for new in narrowed(step))


def _narrow(expr: Expr, facts: Facts) -> Expr:
    if isinstance(expr, Reduce):
        clauses: list[Range | Expr] = []
        for clause in expr.clauses:
            if isinstance(clause, Range):
                clauses.append(map_range(clause, partial(_narrow, facts=facts)))
                facts = facts.within(clause)
            else:
                clauses.append(_narrow(clause, facts))
        return _fold(Reduce(expr.reducer, tuple(clauses), _narrow(expr.value, facts)))
    expr = _fold(map_children(expr, lambda child: _narrow(child, facts)))
    if not isinstance(expr, Apply) or expr.operands[0].dtype is not DType.INT64 or not facts.is_static(expr):
        return expr
    # Attrs can be anything, and a proof holds only where nothing overflows.
    sides = [Polynomial.of(operand) for operand in expr.operands]
    if any(side.variables & facts.attrs or not facts.is_exact(side) for side in sides):
        return expr
    if isinstance(expr, Checked):
        return expr.operands[0] if facts.proves_inside(*expr.operands) else expr
    if expr.function in _DIVISIONS:
        parts = _divide(sides[0], sides[1], facts)
        return parts[expr.function == "mod"].expr if parts else expr
    if expr.function in ("add", "sub", "mul"):
        return _rejoined(Polynomial.of(expr), facts).expr
    claims = slacks(expr)
    if claims and all(map(facts.proves, claims)):
        return TRUE
    return FALSE if any(facts.proves(-claim - 1) for claim in claims) else expr


def _divide(dividend: Polynomial, divisor: Polynomial, facts: Facts) -> tuple[Polynomial, Polynomial] | None:
    """The quotient and the remainder, if they can be put more simply."""
    whole, rest = split_multiples(dividend, divisor)
    if facts.proves(rest) and facts.proves(divisor - rest - 1):
        return whole, rest
    size = divisor.constant
    if size is None or size < 2:
        return None
    # Terms that stay below a common factor of the others do not affect the quotient.
    for factor in sorted({math.gcd(n, size) for _, n in rest.terms} - {1, size}, reverse=True):
        high, low = split_multiples(rest, Polynomial.of(factor))
        if facts.proves(low) and facts.proves(-low + (factor - 1)):
            quotient, remainder = _divide(high, Polynomial.of(size // factor), facts) or _plainly(
                high, size // factor
            )
            return whole + quotient, remainder * factor + low
    quotient, remainder = _plainly(rest, size)
    return (whole + quotient, remainder) if whole.atoms else None


def _plainly(dividend: Polynomial, size: int) -> tuple[Polynomial, Polynomial]:
    quotient, remainder = (_fold(Apply(function, (dividend.expr, integer(size)))) for function in _DIVISIONS)
    return Polynomial.of(quotient), Polynomial.of(remainder)


def split_multiples(value: Polynomial, unit: Polynomial) -> tuple[Polynomial, Polynomial]:
    """`(whole, rest)` with `value == whole * unit + rest`. `whole` takes each term that `unit` divides."""
    whole = Polynomial()
    if len(unit.terms) != 1:
        return whole, value
    unit_atoms, unit_factor = unit.terms[0]
    for atoms, factor in value.terms:
        if factor % unit_factor == 0 and all(atoms.count(a) >= unit_atoms.count(a) for a in unit_atoms):
            left = list(atoms)
            for atom in unit_atoms:
                left.remove(atom)
            whole += Polynomial(((tuple(left), factor // unit_factor),))
    return whole, value - whole * unit


def _rejoined(value: Polynomial, facts: Facts) -> Polynomial:
    """`a // n * n + a % n` is `a`: a reshape of a reshape leaves such sums."""
    for atom in value.atoms:
        if isinstance(atom, Apply) and atom.function == "mod" and atom in value.atoms:
            dividend, size = atom.operands
            quotient = Apply("floordiv", atom.operands)
            if quotient in value.atoms and facts.proves(Polynomial.of(size) - 1):
                joined = value.replace({atom: Polynomial.of(dividend) - Polynomial.of(quotient) * size})
                value = value if quotient in joined.atoms else joined
    return value
