"""What is known about integers at one place in a program, and what follows from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import conjuncts, negation
from opkiln.ir.expressions import (
    ENDLESS,
    ONE,
    ZERO,
    Apply,
    Cast,
    Const,
    Expr,
    Load,
    Range,
    Reduce,
    Select,
    Var,
)
from opkiln.ir.program import DerivedSize, Program, Tensor
from opkiln.ir.traverse import children, free_vars, loads, substitute, walk
from opkiln.spec.dtypes import DType

# The variables that a proof did arithmetic on. It holds as long as that arithmetic does not overflow.
Proof = frozenset[Var]

# Proofs assume that arithmetic does not overflow, so the attrs that they rely on are limited.
ATTR_LIMIT = 2**31

_MAX_STEPS = 400
_SHRINKING = frozenset({"floordiv", "mod", "min", "max"})


@dataclass(frozen=True)
class Facts:
    """`known` are polynomials that are at least 0. They mention only `order`: symbols, then indices."""

    order: Mapping[Var, int]
    symbols: frozenset[Var]
    attrs: frozenset[Var]
    known: tuple[Polynomial, ...] = ()

    @staticmethod
    def of(program: Program) -> Facts:
        signature = program.signature
        sizes = [Var(name) for name in signature.sizes]
        symbols = [attr.var for attr in signature.attrs] + sizes
        ranks = {var: rank for rank, var in enumerate(symbols)}
        facts = Facts(
            ranks, frozenset(symbols), frozenset(symbols) - set(sizes), tuple(map(Polynomial.of, sizes))
        )
        for size in signature.bindings:
            if isinstance(size, DerivedSize):
                facts = facts.assuming(Apply("eq", (Var(size.name), size.value)))
        chosen = {
            Var(name): Const(n, DType.INT64) for name, n in program.choices.items() if isinstance(n, int)
        }
        for requirement in signature.requirements:
            facts = facts.assuming(substitute(requirement.condition, chosen))
        return facts

    @cached_property
    def next_rank(self) -> int:
        return max(self.order.values(), default=-1) + 1

    def with_symbols(self, *symbols: Var) -> Facts:
        order = {var: rank for rank, var in enumerate(dict.fromkeys([*self.order, *symbols]))}
        return replace(self, order=order, symbols=self.symbols.union(symbols))

    def is_static(self, expr: Expr) -> bool:
        """Whether sizes, attrs and indices decide it, and data does not."""
        has_data = any(isinstance(node, Load | Reduce) for node in walk(expr))
        return not has_data and free_vars(expr) <= self.order.keys()

    def is_symbolic(self, expr: Expr) -> bool:
        """Whether it has one value for the whole call, known before any tensor is read."""
        return self.is_static(expr) and free_vars(expr) <= self.symbols

    def is_counted(self, span: Range) -> bool:
        """Whether it goes up by one between ends that sizes and attrs decide."""
        return (
            span.step == ONE and span.stop != ENDLESS and all(map(self.is_symbolic, (span.start, span.stop)))
        )

    def is_exact(self, value: Polynomial) -> bool:
        """Whether int64 arithmetic gives its true value, so that comparing or dividing it means what it says.

        Sizes and indices, and products of them, count real elements. Attrs in proofs are limited.
        """
        for atoms, factor in value.terms:
            counts = [atom for atom in atoms if self._is_count(atom)]
            reach = abs(factor) * (ATTR_LIMIT if counts else 1)
            for atom in atoms:
                reach *= 1 if atom in counts else ATTR_LIMIT if atom in self.attrs else _reach(atom)
            if reach > 2**62:
                return value.atoms == (value.expr,) or value.constant is not None
        return True

    def is_count(self, expr: Expr) -> bool:
        """Whether it is a size or an index, or a small constant, or their sum."""
        value = Polynomial.of(expr)
        variables = Polynomial.of(expr) - value.offset
        is_plain = variables.expr == ZERO or self._is_count(variables.expr)
        return is_plain and abs(value.offset) < ATTR_LIMIT

    def _is_count(self, atom: Expr) -> bool:
        if isinstance(atom, Var):
            return atom in self.order and atom not in self.attrs
        if not isinstance(atom, Apply | Select) or (
            isinstance(atom, Apply) and atom.function not in _SHRINKING
        ):
            return False
        parts = atom.operands if isinstance(atom, Apply) else (atom.then, atom.otherwise)
        return self.is_static(atom) and all(
            self.is_exact(Polynomial.of(part)) and _has_small_terms(part) for part in parts
        )

    def within(self, *spans: Range) -> Facts:
        facts = self
        for span in spans:
            facts = facts._within(span)
        return facts

    def assuming(self, *conditions: Expr) -> Facts:
        parts = (part for condition in conditions for part in implied(condition))
        return self._with(slack for part in parts for slack in slacks(part))

    def denying(self, condition: Expr) -> Facts:
        # A `!=` says nothing by itself, but beside a bound it is strict: `i != 0` means `i >= 1`.
        facts = self.assuming(negation(condition))
        match condition:
            case Apply("or", (a, b)):
                return self.denying(a).denying(b)
            case Apply("eq", (a, b)) if a.dtype is DType.INT64:
                gaps = (Polynomial.of(a) - b, Polynomial.of(b) - a)
                return facts._with(gap - 1 for gap in gaps if self.proves(gap))
        return facts

    def proves(self, claim: Polynomial) -> bool:
        return self.prove(claim) is not None

    def prove(self, claim: Polynomial) -> Proof | None:
        """Tries to show that `claim >= 0`."""
        if claim not in self._proofs:
            self._proofs[claim] = _Search().prove(self, claim)
        return self._proofs[claim]

    @cached_property
    def _proofs(self) -> dict[Polynomial, Proof | None]:
        return {}

    def proves_inside(self, index: Expr, size: Expr) -> bool:
        return self.proves(Polynomial.of(index)) and self.proves(Polynomial.of(size) - index - 1)

    def makes_safe(self, expr: Expr, tensors: Mapping[str, Tensor]) -> bool:
        """Whether evaluating `expr` here cannot fail or read outside a tensor."""
        return not has_checks(expr) and all(
            all(map(self.proves_inside, load.indices, tensors[load.tensor].shape)) for load in loads(expr)
        )

    def rank(self, atom: Expr) -> tuple[int, int]:
        """Inner indices outrank outer ones, and an expression outranks its parts."""
        latest = max((self.order.get(var, self.next_rank) for var in free_vars(atom)), default=-1)
        return latest, sum(1 for _ in walk(atom))

    def bounds_on(self, atom: Expr) -> Iterator[Polynomial]:
        """The facts in which `atom` is the latest thing, newest first."""
        for fact in reversed(self.known):
            if atom in fact.atoms and max(map(self.rank, fact.atoms)) == self.rank(atom):
                yield fact

    def _within(self, span: Range) -> Facts:
        if not self.is_static(span.start) or not self.is_static(span.stop):
            return self
        var, start, stop = (Polynomial.of(part) for part in (span.var, span.start, span.stop))
        if self.proves(Polynomial.of(span.step)):
            bounds = [var - start, stop - var - 1, stop - start - 1]
        elif self.proves(-Polynomial.of(span.step)):
            bounds = [start - var, var - stop - 1, start - stop - 1]
        else:
            return self
        return replace(self, order={**self.order, span.var: self.next_rank})._with(bounds)

    def _with(self, facts: Iterable[Polynomial]) -> Facts:
        static = (fact for fact in facts if fact.atoms and all(map(self.is_static, fact.atoms)))
        useful = filter(self.is_exact, static)
        return replace(self, known=(*self.known, *useful))


def slacks(condition: Expr) -> tuple[Polynomial, ...]:
    """An int64 comparison as polynomials that are at least 0 exactly when it holds."""
    match condition:
        case Apply(function, (a, b)) if a.dtype is DType.INT64 and condition.dtype is DType.BOOL:
            gap = Polynomial.of(b) - a
            by_function = {
                "lt": (gap - 1,),
                "le": (gap,),
                "gt": (-gap - 1,),
                "ge": (-gap,),
                "eq": (gap, -gap),
            }
            return by_function.get(function, ())
    return ()


def _reach(atom: Expr) -> int:
    is_narrow = isinstance(atom, Cast) and not atom.value.dtype.is_float
    return 1 << (atom.value.dtype.bits if isinstance(atom, Cast) and is_narrow else 63)


def _has_small_terms(expr: Expr) -> bool:
    """Unlike a huge constant, or a shift or a power that stands alone."""
    large = (node for node in walk(expr) if isinstance(node, Const) and abs(node.value) > ATTR_LIMIT)
    growing = (node for node in walk(expr) if isinstance(node, Apply) and node.function in ("shl", "pow"))
    return not any(large) and not any(growing)


def implied(condition: Expr) -> Iterator[Expr]:
    """The conditions that all hold exactly when it does."""
    for part in conjuncts(condition):
        match part:
            case Select(first, second, Const(False)):
                yield from (*implied(first), *implied(second))
            case Apply("not", (Apply("not" | "or" | "lt" | "le" | "gt" | "ge" | "ne") as inner,)):
                yield from conjuncts(negation(inner))
            case _:
                yield part


class _Search:
    """Eliminates the latest atom of a claim with one of its bounds, until a constant is left."""

    def __init__(self) -> None:
        self._steps = 0

    def prove(self, facts: Facts, claim: Polynomial) -> Proof | None:
        if claim.constant is not None:
            return frozenset() if claim.constant >= 0 else None
        self._steps += 1
        claim = claim.reduced
        atom = max(claim.atoms, key=facts.rank)
        parts = claim.split(atom)
        if self._steps > _MAX_STEPS:
            return None
        if parts is None:  # a square
            each_atom = [(facts, Polynomial.of(each)) for each in claim.atoms]
            return self._prove_all(each_atom) if claim == claim.positive_terms else None
        used = frozenset(atom for atom in claim.atoms if isinstance(atom, Var))
        for obligations in self._routes(facts, claim, atom, factor=parts[0]):
            if (proof := self._prove_all(obligations)) is not None:
                return used | proof
        return None

    def _prove_all(self, obligations: list[tuple[Facts, Polynomial]]) -> Proof | None:
        used: Proof = frozenset()
        for facts, claim in obligations:
            if (proof := self.prove(facts, claim)) is None:
                return None
            used |= proof
        return used

    def _routes(
        self, facts: Facts, claim: Polynomial, atom: Expr, factor: Polynomial
    ) -> Iterator[list[tuple[Facts, Polynomial]]]:
        """Lists of simpler claims, any one of which implies `claim`."""
        known: list[tuple[Polynomial, list[Polynomial]]] = [(fact, []) for fact in facts.bounds_on(atom)]
        is_exact = all(facts.is_exact(Polynomial.of(p)) for p in children(atom) if p.dtype is DType.INT64)
        # Only the sign and the size of a remainder hold whatever its dividend is.
        is_understood = is_exact or (
            isinstance(atom, Apply)
            and atom.function == "mod"
            and facts.is_exact(Polynomial.of(atom.operands[1]))
        )
        for bound, provisos in known + (_meaning(atom) if is_understood else []):
            parts = bound.split(atom)
            if parts is None or not all(part == atom or facts.is_static(part) for part in bound.atoms):
                continue
            weight = parts[0]
            if _may_wrap(claim, bound):
                continue
            if weight == factor:
                rest = [claim - bound]
            elif weight.constant is not None:
                multiplier = factor if weight.constant > 0 else -factor
                scale = abs(weight.constant)
                # The claim is a whole number, so its multiple need only be above `-scale`.
                rest = [multiplier, claim * scale + (scale - 1) - bound * multiplier]
            else:
                continue
            yield [(facts, obligation) for obligation in rest + provisos]
        cases = _cases(facts, atom) if is_exact else []
        if cases and not any(_may_wrap(claim, Polynomial.of(value)) for _, value in cases):
            yield [(where, claim.replace({atom: Polynomial.of(value)})) for where, value in cases]


def _may_wrap(claim: Polynomial, other: Polynomial) -> bool:
    """Factors wrap as int64 does, so multiples of these two could add up to a claim that does not follow."""
    a, b = (sum(abs(factor) for _, factor in each.terms) for each in (claim, other))
    x, y = (sum(abs(factor) for atoms, factor in each.terms if atoms) for each in (claim, other))
    return a * max(y, 1) + b * x + y >= 2**63


def _meaning(atom: Expr) -> list[tuple[Polynomial, list[Polynomial]]]:
    """Bounds that hold because of what `atom` is, each with the claims that it needs."""
    value = Polynomial.of(atom)
    match atom:
        case Apply("floordiv", (a, b)):
            remainder, positive = Polynomial.of(a) - value * b, Polynomial.of(b) - 1
            natural = [Polynomial.of(a), Polynomial.of(b)]
            return [(value, natural), (remainder, [positive]), (positive - remainder, [positive])]
        case Apply("mod", (_, b)):
            positive = Polynomial.of(b) - 1
            return [(value, [Polynomial.of(b)]), (positive - value, [positive])]
        case Apply("min", operands):
            return [(Polynomial.of(operand) - value, []) for operand in operands]
        case Apply("max", operands):
            return [(value - operand, []) for operand in operands]
        case Cast(inner) if not inner.dtype.is_float and inner.dtype.bytes < 8:
            return [(value - int(inner.dtype.lowest), []), (-value + int(inner.dtype.highest), [])]
    return []


def _cases(facts: Facts, atom: Expr) -> list[tuple[Facts, Expr]]:
    match atom:
        case Apply("min" | "max", operands):
            return [(facts, operand) for operand in operands]
        case Select(condition, then, otherwise):
            return [(facts.assuming(condition), then), (facts.denying(condition), otherwise)]
    return []
