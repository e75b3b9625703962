"""Splits complex values into their parts. A tensor gets a last axis of 2, and a local becomes two.

    y[i] = x[i] * w
becomes
    y[i, part] = x[i, 0] * w[0] - x[i, 1] * w[1] if part == 0 else x[i, 0] * w[1] + x[i, 1] * w[0]

What both parts need is named ahead of the selection, so that it is computed once for each element.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

from opkiln.frontend.complex.formulas import FUNCTIONS, MEASURES, OPERATORS, Complex
from opkiln.frontend.lifting import Invocation, lifted
from opkiln.frontend.limits import MAX_DEPTH
from opkiln.frontend.lowering import is_repeatable
from opkiln.ir.construct import call, constant, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import (
    ONE,
    ZERO,
    Apply,
    Cast,
    Const,
    Expr,
    Let,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.pairs import paired_signature, paired_tensor
from opkiln.ir.program import Program, Tensor
from opkiln.ir.renaming import Copy, Renaming
from opkiln.ir.statements import Assign, Carried, Define, For, Loop, Step, Store
from opkiln.ir.terms import Term
from opkiln.ir.traverse import (
    children,
    depth,
    free_vars,
    loads,
    map_children,
    map_range,
    map_steps,
    reductions,
    remembered,
    statement_expressions,
    step_expressions,
    transform,
    walk,
)

Result = TypeVar("Result")


def in_parts(program: Program, names: NameSupply) -> Program:
    """`program` may have complex tensors and values, and the result has none."""
    splitter = _Splitter(names, program.tensors)
    return replace(
        program,
        signature=paired_signature(program.signature, program.types),
        tensors={name: paired_tensor(tensor) for name, tensor in program.tensors.items()},
        requirements=tuple(replace(r, condition=splitter.closed(r.condition)) for r in program.requirements),
        statements=tuple(map(splitter.statement, program.computed)),
    )


def has_complex_product(expr: Expr) -> bool:
    """A reduction has one real total, so this takes a loop."""
    return any(map(_is_complex_product, reductions(expr)))


@dataclass
class _Splitter(Renaming):
    """`bindings` are the named terms, in order, that the expression in hand may evaluate unconditionally."""

    names: NameSupply
    tensors: Mapping[str, Tensor]
    bindings: list[Assign] = field(default_factory=list)
    variables: dict[Var, Complex] = field(default_factory=dict)

    def statement(self, statement: Define | Loop) -> Define | Loop:
        if not any(node.dtype.is_complex for e in statement_expressions(statement) for node in walk(e)):
            return statement
        if isinstance(statement, Define):
            if not has_complex_product(statement.value):
                define = self._define(statement)
                if depth(define.value) <= MAX_DEPTH:
                    return define
            statement = self._as_loop(statement)
        body = lifted(
            map_steps(statement.body, lambda expr: transform(expr, _marked_for_lifting)), self.names
        )
        return replace(statement, body=self.steps(body))

    def _define(self, define: Define) -> Define:
        if not define.value.dtype.is_complex:
            return replace(define, value=self.closed(define.value))
        part = Var(self.names.written("part"))

        def value() -> Expr:
            z = self.pair(define.value)
            merged = _merged(z.real.expr, z.imag.expr, part)
            return merged or Select(call("eq", part, ZERO), *(each.expr for each in z.parts))

        return replace(define, indices=(*define.indices, part), value=_within(*self._apart(value)))

    def _as_loop(self, define: Define) -> Loop:
        step: Step = Store(define.target, define.indices, define.value, define.source.location)
        for axis in reversed(list(map(whole_axis, define.indices, self.tensors[define.target].shape))):
            step = For(axis, (step,))
        return Loop((Carried(define.target, None),), (step,), define.source)

    # ---- Steps ----

    def step(self, step: Step) -> tuple[Step, ...]:
        bindings, steps = self._apart(lambda: self._own_steps(step))
        return (*_needed(bindings, (e for each in steps for e in step_expressions(each))), *steps)

    def _own_steps(self, step: Step) -> tuple[Step, ...]:
        """The real part is written first, so an imaginary part that reads it is worked out before."""
        match step:
            case Assign(var, value) if var.dtype.is_complex:
                first, second = (part.expr for part in self._local(var).parts)
                assert isinstance(first, Var) and isinstance(second, Var)
                z = self.pair(value)
                imag = self._bound(z.imag.expr) if first in free_vars(z.imag.expr) else z.imag.expr
                return Assign(first, z.real.expr), Assign(second, imag)
            case Store(tensor, indices, value) if value.dtype.is_complex:
                z, place = self.pair(value), self._place(indices)
                overwritten = (load for load in loads(z.imag.expr) if load.indices[-1:] == (ZERO,))
                imag = (
                    self._bound(z.imag.expr) if any(e.tensor == tensor for e in overwritten) else z.imag.expr
                )
                if any(load.tensor == tensor for index in place for load in loads(index)):
                    place = tuple(map(self._bound, place))
                return (
                    replace(step, indices=(*place, ZERO), value=z.real.expr),
                    replace(step, indices=(*place, ONE), value=imag),
                )
        return super().step(step)

    # ---- Real expressions, which may have complex ones inside ----

    def expr(self, expr: Expr) -> Expr:
        if not _has_complex(expr):
            return expr
        match expr:
            case Let(var, value, body):
                self._define_variable(var, value)
                return self.expr(body)
            case Select(condition, then, otherwise):
                return Select(self.expr(condition), self.closed(then), self.closed(otherwise))
            case Reduce(reducer, clauses, value):
                return Reduce(reducer, self._clauses(clauses), self.closed(value))
            case Cast(value) if value.dtype.is_complex:  # to bool
                z = self.pair(value)
                return MEASURES["ne"](z, z.of(0)).expr
            case Apply(function, operands) if operands[0].dtype.is_complex:
                return MEASURES[function](*map(self.pair, operands)).expr
        return map_children(expr, self.expr)

    def closed(self, expr: Expr) -> Expr:
        """With its named terms inside it."""
        return _within(*self._apart(lambda: self.expr(expr)))

    def _clauses(self, clauses: Sequence[Range | Expr]) -> tuple[Range | Expr, ...]:
        return tuple(map_range(c, self.closed) if isinstance(c, Range) else self.closed(c) for c in clauses)

    # ---- Complex expressions ----

    def pair(self, expr: Expr) -> Complex:
        dtype = expr.dtype.part
        match expr:
            case Const(value):
                return self._complex(constant(value, dtype))
            case Var():
                return self._local(expr)
            case Load(tensor, indices):
                place = self._place(indices)
                return self._complex(*(Load(tensor, (*place, n), dtype, expr.location) for n in (ZERO, ONE)))
            case Cast(value) if value.dtype.is_complex:
                z = self.pair(value)
                return self._complex(convert(z.real.expr, dtype), convert(z.imag.expr, dtype))
            case Cast(value):
                return self._complex(convert(self.expr(value), dtype))
            case Let(var, value, body):
                self._define_variable(var, value)
                return self.pair(body)
            case Select():
                return self._selection(expr)
            case Reduce():
                return self._sum(expr)
            case Apply("complex", parts):
                return self._complex(*map(self.expr, parts))
        return (OPERATORS.get(expr.function) or FUNCTIONS[expr.function])(*map(self.pair, expr.operands))

    def _selection(self, select: Select) -> Complex:
        condition = self._repeatable(self.expr(select.condition))
        (a, b), (c, d) = self._branch(select.then), self._branch(select.otherwise)
        return self._complex(
            *(p if p == q and isinstance(p, Const) else Select(condition, p, q) for p, q in ((a, c), (b, d)))
        )

    def _branch(self, expr: Expr) -> tuple[Expr, Expr]:
        """Terms that read no tensor are safe under any condition. Each part has its own copy of others."""
        bindings, z = self._apart(lambda: self.pair(expr))
        if not any(isinstance(node, Load | Reduce) for each in bindings for node in walk(each.value)):
            self.bindings += bindings
            bindings = []
        return _within(bindings, z.real.expr), self._copy(_within(bindings, z.imag.expr))

    def _sum(self, reduction: Reduce) -> Complex:
        """A contraction is four real ones, each of which can be tiled."""
        clauses = self._clauses(reduction.clauses)
        bindings, z = self._apart(lambda: self.pair(reduction.value))

        def total(term: Expr) -> Expr:
            match term:
                case Apply("add" | "sub", (Apply("mul"), Apply("mul"))) if _is_contraction(reduction):
                    return map_children(term, total)
            return self._copy(Reduce(Reducer.SUM, clauses, _within(bindings, term)))

        return self._complex(self._bound(total(z.real.expr)), self._bound(total(z.imag.expr)))

    # ---- Names ----

    def _complex(self, real: Expr, imag: Expr | None = None) -> Complex:
        return Complex(Term(real), Term(imag or constant(0, real.dtype)), self._let)

    def _local(self, var: Var) -> Complex:
        if var not in self.variables:
            names = (self.names.written(f"{spelling(var.name)}_{part}") for part in ("real", "imag"))
            self.variables[var] = self._complex(*(Var(name, var.dtype.part) for name in names))
        return self.variables[var]

    def _define_variable(self, var: Var, value: Expr) -> None:
        if var.dtype.is_complex:
            self.variables[var] = self.pair(value).named()
        else:
            self.bindings.append(Assign(var, self.expr(value)))

    def _let(self, term: Term) -> Term:
        return term if _is_atom(term.expr) else Term(self._bound(term.expr))

    def _bound(self, expr: Expr) -> Var:
        var = Var(self.names.written("term"), expr.dtype)
        self.bindings.append(Assign(var, expr))
        return var

    def _repeatable(self, expr: Expr) -> Expr:
        """A subscript or a condition stays in place if it can, where proofs of bounds see it."""
        return expr if is_repeatable(expr) else self._bound(expr)

    def _place(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(self._repeatable(self.expr(index)) for index in indices)

    def _copy(self, expr: Expr) -> Expr:
        return Copy(fresh=self.names).expr(expr)

    def _apart(self, make: Callable[[], Result]) -> tuple[list[Assign], Result]:
        """What `make` gives, after the terms that it has named."""
        outer, self.bindings = self.bindings, []
        result = make()
        own, self.bindings = self.bindings, outer
        return own, result


@remembered
def _has_complex(expr: Expr) -> bool:
    return expr.dtype.is_complex or any(map(_has_complex, children(expr)))


def _is_complex_product(expr: Expr) -> bool:
    return isinstance(expr, Reduce) and expr.reducer is Reducer.PROD and expr.dtype.is_complex


def _is_contraction(reduction: Reduce) -> bool:
    """Whether each factor has an index that the other lacks, along which it is reused."""
    match reduction.value:
        case Apply("mul", (a, b)):
            return bool(free_vars(a) - free_vars(b) and free_vars(b) - free_vars(a))
    return False


def _marked_for_lifting(expr: Expr) -> Expr:
    """A reduction whose term has steps becomes a loop, and so does one whose term has none."""
    if isinstance(expr, Reduce) and _is_complex_product(expr):
        return replace(expr, value=Invocation("invocation", (expr.value,), ()))
    return expr


def _merged(real: Expr, imag: Expr, part: Var) -> Expr | None:
    """One formula for both parts, if they differ only in which part they read, as those of a sum do."""
    if real == imag:
        return real
    if isinstance(real, Load):
        is_pair = real.indices[-1:] == (ZERO,) and imag == replace(real, indices=(*real.indices[:-1], ONE))
        return replace(real, indices=(*real.indices[:-1], part)) if is_pair else None
    theirs = iter(children(imag))
    if len(children(real)) != len(children(imag)) or map_children(real, lambda _: next(theirs)) != imag:
        return None
    merged = [_merged(a, b, part) for a, b in zip(children(real), children(imag), strict=True)]
    found = filter(None, merged)
    return None if None in merged else map_children(real, lambda _: next(found))


def _is_atom(expr: Expr) -> bool:
    if isinstance(expr, Apply) and expr.function == "neg":
        return _is_atom(expr.operands[0])
    return isinstance(expr, Const | Var | Load)


def _needed(bindings: Sequence[Assign], users: Iterable[Expr]) -> list[Assign]:
    wanted, kept = {var for expr in users for var in free_vars(expr)}, []
    for binding in reversed(bindings):
        if binding.var in wanted:
            kept.append(binding)
            wanted |= free_vars(binding.value)
    return kept[::-1]


def _within(bindings: Sequence[Assign], body: Expr) -> Expr:
    return reduce(lambda inner, b: Let(b.var, b.value, inner), reversed(_needed(bindings, [body])), body)
