"""Loop distribution and reduction recognition: turns a nest whose order is free into definitions.

    for n in range(N):
        total = 0.0
        for d in range(D):
            y[n, d] = exp(x[n, d])
            total += y[n, d]
        for d in range(D):
            y[n, d] /= total
becomes
    y1[n, d] = exp(x[n, d])
    y[n, d] = y1[n, d] / sum(y1[n, k] for k in range(D))

The nest is executed symbolically. Locals become expressions, never tensors; `hoist_reductions` then finds
what is worth storing. A loop stays as it is if it carries anything but totals, can fail, or stores few of a
tensor's elements.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import can_fail
from opkiln.ir.construct import COMBINERS, all_of, call, constant, less, minus, negation, whole_axis
from opkiln.ir.conversion import convert, widened
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import (
    BATCH_INDEX,
    ONE,
    TRUE,
    ZERO,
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
from opkiln.ir.facts import Facts
from opkiln.ir.statements import Assign, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import (
    clause_parts,
    free_vars,
    map_range,
    reductions,
    substitute,
    transform,
    walk,
)
from opkiln.passes.context import Context
from opkiln.passes.searches import Search, searches_of
from opkiln.passes.simplify import copy_of

_MAX_NODES = 4000  # a local is written out in each definition that needs it


class _Sequential(Exception):
    """The loop must stay a loop."""


def loops_to_definitions(statements: Sequence[Define | Loop], context: Context) -> Iterator[Define | Loop]:
    copies: dict[str, str] = {}
    for statement in statements:
        defines = as_definitions(statement, context, copies) if isinstance(statement, Loop) else []
        converted: Sequence[Define | Loop] = defines or (statement,)
        for each in converted:
            if (
                isinstance(each, Define)
                and isinstance(each.value, Load)
                and each.value.indices == each.indices
            ):
                copies[each.target] = each.value.tensor
        yield from converted


def as_definitions(loop: Loop, context: Context, copies: Mapping[str, str] | None = None) -> list[Define]:
    """None, if it must stay a loop. With `copies`, the source of each copy, also if it is cheaper as one."""
    if not can_fail(loop) and not dependence.has_break(loop.body):
        with suppress(_Sequential):
            trial = replace(context, tensors=dict(context.tensors))
            defines = _Executor(loop, trial).run(copies)
            context.tensors |= trial.tensors
            return defines
    return []


@dataclass
class _Scope:
    """A loop or a branch, and the values that are named in it. `unordered` tensors need not be its own."""

    clause: Range | Expr
    totals: Mapping[Place, Reducer] = field(default_factory=dict)
    unordered: frozenset[Place] = frozenset()
    lets: dict[Var, Expr] = field(default_factory=dict)

    def close(self, expr: Expr) -> Expr:
        for var, value in reversed(self.lets.items()):
            if var in free_vars(expr):
                expr = Let(var, value, expr)
        return expr


@dataclass(frozen=True)
class _Image:
    """The elements that a store writes: the iteration of each, and when there is one."""

    iteration: Mapping[Var, Expr]
    bounds: Mapping[Var, Expr]


class _Executor:
    def __init__(self, loop: Loop, context: Context) -> None:
        self.loop, self.context = loop, context
        self.scopes = [_Scope(TRUE)]
        self.locals = {place for place in dependence.writes(loop.body) if isinstance(place, Var)}
        self.values: dict[Var, Expr] = {}
        self.terms: dict[Var, tuple[int, list[Expr]]] = {}  # of each open total, after its loop's depth
        self.versions = {carried.tensor: carried.initial for carried in loop.carried}
        self.stores_left = Counter(map(dependence.target_of, dependence.assignments(loop.body)))
        self.axes = {name: self._new_axes(name) for name in self.versions}
        self.images: dict[str, list[_Image]] = {name: [] for name in self.versions}
        self.defines: list[Define] = []
        self.is_partial = False

    def run(self, copies: Mapping[str, str] | None) -> list[Define]:
        self._block(self.loop.body)
        if copies is None:
            return self.defines
        has_reduction = any(any(reductions(define.value)) for define in self.defines)
        copied = {copies[name] for name in copies.keys() & dependence.all_reads(self.loop.body)}
        # A map of some elements is cheaper in place than as a pass over them all, unless that saves a copy.
        if self.is_partial and not has_reduction and any(c.initial not in copied for c in self.loop.carried):
            raise _Sequential
        return self.defines

    def _new_axes(self, name: str) -> tuple[Range, ...]:
        tensor = self.context.tensors[name]
        stores = (
            s for s in dependence.assignments(self.loop.body) if isinstance(s, Store) and s.tensor == name
        )
        if not (store := next(stores, None)):
            raise _Sequential
        hints = [min((var.name for var in free_vars(index)), default="i") for index in store.indices]
        indices = [self.context.fresh.var(hint) for hint in hints]
        return tuple(
            map(whole_axis, [BATCH_INDEX] * tensor.batched + indices[tensor.batched :], tensor.shape)
        )

    def _block(self, steps: Block) -> None:
        for step in steps:
            self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Assign(var) if var in self.terms and (update := dependence.update_of(step)):
                depth, terms = self.terms[var]
                terms.append(self._reduced(update.reducer, self._now(update.term), self.scopes[depth:]))
            case Assign(var, value):
                self.values[var] = self._named(var, self._now(value))
            case Store():
                self._store(step)
            case If():
                self._branch(step)
            case For():
                self._for(step)

    def _now(self, expr: Expr) -> Expr:
        """In terms of the values that locals and tensors have at this point."""
        if not free_vars(expr) & self.locals <= self.values.keys():
            raise _Sequential  # it reads what an earlier iteration left

        def current(node: Expr) -> Expr:
            if isinstance(node, Load) and node.tensor in self.versions:
                return self._element(node.tensor, node.indices)
            return self.values.get(node, node) if isinstance(node, Var) else node

        return transform(expr, current)

    def _element(self, name: str, indices: tuple[Expr, ...]) -> Expr:
        tensor, version = self.context.tensors[name], self.versions[name]
        if version is None:
            return convert(constant(0, tensor.dtype.computed_as), tensor.dtype)
        if self.context.tensors[version].shape != tensor.shape:
            raise _Sequential
        return Load(version, indices, tensor.dtype)

    def _named(self, like: Var, value: Expr) -> Expr:
        if isinstance(value, Var | Const):
            return value
        var = self.context.fresh.var(like.name, value.dtype)
        self.scopes[-1].lets[var] = value
        return var

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[_Scope]:
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()

    def _branch(self, branch: If) -> None:
        condition, before, sides = self._now(branch.condition), self.values, []
        for clause, steps in ((condition, branch.then), (negation(condition), branch.otherwise)):
            self.values = dict(before)
            with self._inside(_Scope(clause)) as scope:
                self._block(steps)
            sides.append({var: scope.close(value) for var, value in self.values.items()})
        then, otherwise = sides
        self.values = {
            var: value
            if value == otherwise[var]
            else self._named(var, Select(condition, value, otherwise[var]))
            for var, value in then.items()
            if var in otherwise
        }

    def _for(self, loop: For) -> None:
        span, totals = map_range(loop.range, self._now), dependence.accumulators(loop.body)
        searches = searches_of(loop, self.context.facts)
        carried = dependence.carried_by(loop)
        unordered = frozenset(carried - self.locals - totals.keys())
        if unordered & dependence.all_reads(loop.body):
            raise _Sequential
        before = {var: self.values.pop(var) for var in list(self.values) if var in carried}
        own = {var: list[Expr]() for var in before if var in totals}
        self.terms |= {var: (len(self.scopes), terms) for var, terms in own.items()}

        found: list[tuple[Search, Expr]] = []
        with self._inside(_Scope(span, totals, unordered)) as scope:
            for step in loop.body:
                if (search := searches.get(id(step))) and set(search.locals) <= before.keys():
                    found.append((search, self._now(search.term)))
                else:
                    self._step(step)
        self.values = {var: value for var, value in self.values.items() if var not in carried}
        for var, terms in own.items():
            del self.terms[var]
            total = before[var]
            for term in terms:
                total = call(COMBINERS[totals[var]], total, term)
            self.values[var] = self._named(var, total)
        for search, term in found:
            self.values |= search.results(span, scope.close(term), before, self._named, self.context.fresh)

    def _reduced(self, reducer: Reducer, term: Expr, scopes: Sequence[_Scope]) -> Expr:
        """Over the loops of `scopes`, the first of which is one, and under their conditions."""

        def closed(expr: Expr) -> Expr:
            for scope in reversed(scopes):
                expr = scope.close(expr)
            return expr

        clauses = (
            map_range(s.clause, closed) if isinstance(s.clause, Range) else closed(s.clause) for s in scopes
        )
        return Reduce(reducer, tuple(clause for clause in clauses if clause != TRUE), closed(term))

    def _store(self, store: Store) -> None:
        name, axes = store.tensor, self.axes[store.tensor]
        image = self._image(tuple(map(self._now, store.indices)), axes)
        self._check_order(name, image)
        # The loops that name an element become conditions on it. The others make a reduction.
        scopes = [
            replace(s, clause=image.bounds.get(s.clause.var, s.clause)) if isinstance(s.clause, Range) else s
            for s in self.scopes
        ]
        summed = [depth for depth, scope in enumerate(scopes) if isinstance(scope.clause, Range)]
        old = self._element(name, tuple(axis.var for axis in axes))
        if not summed:
            value = self._now(store.value)
        elif all(name in scopes[depth].totals for depth in summed) and (
            update := dependence.update_of(store)
        ):
            total = self._reduced(update.reducer, self._now(update.term), scopes[summed[0] :])
            value, scopes = call(COMBINERS[update.reducer], old, total), scopes[: summed[0]]
        else:
            raise _Sequential
        value, old = widened(value), widened(old)
        for scope in reversed(scopes):
            assert not isinstance(scope.clause, Range)
            value = (
                scope.close(value) if scope.clause == TRUE else Select(scope.clause, scope.close(value), old)
            )
            self.is_partial |= scope.clause != TRUE
        self._define(name, substitute(value, image.iteration))

    def _define(self, name: str, value: Expr) -> None:
        if sum(1 for _ in walk(value)) > _MAX_NODES:
            raise _Sequential
        tensor, fresh = self.context.tensors[name], self.context.fresh
        self.stores_left[name] -= 1
        if self.stores_left[name]:
            tensor = self.context.new_tensor(name, tensor.dtype, tensor.shape)
        own = {axis.var: fresh.like(axis.var) for axis in self.axes[name]}
        value = copy_of(convert(value, tensor.dtype), own, fresh)
        self.defines.append(Define(tensor.name, tuple(own.values()), value, self.loop.source))
        self.versions[name] = tensor.name

    def _image(self, indices: tuple[Expr, ...], axes: tuple[Range, ...]) -> _Image:
        """Each subscript must be one loop's index plus an offset, and that loop must cover its axis."""
        facts = self.context.facts
        spans = {s.clause.var: s.clause for s in self.scopes if isinstance(s.clause, Range)}
        iteration: dict[Var, Expr] = {}
        for index, axis in zip(indices, axes, strict=True):
            var = next((var for var in spans if var in free_vars(index)), None)
            if var is None or var in iteration or not facts.is_symbolic(offset := minus(index, var)):
                raise _Sequential
            if (var == BATCH_INDEX) != (axis.var == BATCH_INDEX) or spans[var].step != ONE:
                raise _Sequential
            iteration[var] = minus(axis.var, offset)

        bounds, inside, static = {}, facts.within(*axes), facts.with_symbols(*spans)
        for var, position in iteration.items():
            span, axis = spans[var], next(axis for axis in axes if axis.var in free_vars(position))
            margins = [minus(span.start, substitute(position, {axis.var: ZERO}))]
            margins.append(minus(substitute(position, {axis.var: axis.stop}), span.stop))
            varying = [margin for margin in margins if Polynomial.of(margin).constant is None]
            # A triangle is dense enough, but a band is not.
            is_triangle = len(varying) == 1 and free_vars(varying[0]) & spans.keys()
            if (varying and not is_triangle) or not all(map(static.is_static, margins)):
                raise _Sequential
            start, stop = (substitute(bound, iteration) for bound in clause_parts(span)[:2])
            claims = (Polynomial.of(position) - start, Polynomial.of(stop) - position - 1)
            bounds[var] = all_of(less(-1, claim) for claim in claims if not inside.proves(claim))
        return _Image(iteration, bounds)

    def _check_order(self, name: str, image: _Image) -> None:
        """Where two stores write one element, the later store must be in no earlier iteration."""
        shared = [s.clause.var for s in self.scopes if isinstance(s.clause, Range) and name in s.unordered]
        for earlier in self.images[name] if shared else ():
            both: Facts = self.context.facts.within(*self.axes[name])
            both = both.assuming(*earlier.bounds.values(), *image.bounds.values())
            for var in earlier.iteration.keys() & image.iteration.keys():
                if not both.proves(Polynomial.of(image.iteration[var]) - earlier.iteration[var]):
                    raise _Sequential
        if shared and not set(shared) <= image.iteration.keys():
            raise _Sequential
        self.images[name].append(image)
