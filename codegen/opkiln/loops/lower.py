"""Lowering, from one statement to steps: reductions become loops, and tests become explicit.

    y[i] = sum(x[rows[k], i] for k in range(K))
becomes
    for i:
        total = empty_sum()
        for k: index = rows[k]; check(0 <= index < N); accumulate(total, x[index, i])
        y[i] = total
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from opkiln.ir import dependence
from opkiln.ir import statements as ir
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Asserted, Checked, Error, Failure, Guard
from opkiln.ir.construct import (
    COMBINERS,
    all_of,
    call,
    ceil_divide,
    conjuncts,
    constant,
    identity,
    integer,
    less,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import (
    BATCH_INDEX,
    COMPOSITE,
    ONE,
    TINY_TRIP,
    TRUE,
    ZERO,
    Apply,
    Cast,
    Const,
    Expr,
    Let,
    Load,
    Range,
    Reduce,
    Select,
    Var,
)
from opkiln.ir.facts import Facts
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Tensor
from opkiln.ir.traverse import bound_vars_in, children, free_vars, loads, map_children, reductions, walk
from opkiln.loops.composite import expanded
from opkiln.loops.locals import declared_in
from opkiln.loops.steps import (
    BATCH_ORIGIN,
    BATCH_RUN,
    Accumulate,
    Argument,
    Assign,
    Begin,
    Block,
    Break,
    Call,
    Check,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    Store,
)
from opkiln.passes.live_ranges import Span
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.target.dots import DOTS

PREFETCH_DISTANCE = 20  # rows: enough to cover a miss to memory while the rows before are summed


@dataclass
class Lowering:
    """Collects the steps of one block.

    `facts` know the enclosing ranges but no conditions: they say which loads are safe on any branch.
    `values` maps what is already computed, in the statement's terms, to the steps' expressions for it.
    `spans` cut the ranges of some indices to the part that a tile needs.
    """

    tensors: Mapping[str, Tensor]
    facts: Facts
    fresh: NameSupply
    hint: str = "value"
    batch: Expr = BATCH_INDEX  # the position within this run of `...`
    values: ChainMap[Expr, Expr] = field(default_factory=ChainMap)
    steps: list[Step] = field(default_factory=list)
    location: Location | None = None
    spans: Mapping[Var, Span] = field(default_factory=dict)
    totals: Mapping[int, tuple[Var, Expr]] = field(default_factory=dict)  # by the `id` of an update

    def statement(self, statement: ir.Define | ir.Loop | Guard) -> Block:
        self.location = None if isinstance(statement, Guard) else statement.source.location
        match statement:
            case ir.Define(target, indices, value):
                ranges = map(whole_axis, indices, self.tensors[target].shape)
                inner = replace(self._inner(), hint=spelling(target))
                inner.clauses(list(ranges), lambda body: body.store(target, indices, value))
            case ir.Loop(_, body):
                inner = self._inner()
                inner._block(body)
            case Guard(condition, failure, spans):
                inner = self._inner()
                inner.clauses(list(spans), lambda body: body._check(condition, failure))
        return tuple(inner.steps)

    def store(self, tensor: str, indices: Iterable[Expr], value: Expr) -> None:
        lowered = self.expr(value)
        self.steps.append(Store(tensor, self._subscripts(tensor, tuple(indices)), lowered))

    def clauses(self, clauses: list[Range | Expr], innermost: Callable[[Lowering], None]) -> None:
        """Loops and filters around whatever `innermost` adds."""
        if not clauses:
            innermost(self)
        elif isinstance(first := clauses[0], Range):
            self._loop(first, lambda body: body.clauses(clauses[1:], innermost))
        else:
            self._branch(first, lambda body: body.clauses(clauses[1:], innermost))

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Var | Checked | Reduce) and expr in self.values:
            return self.values[expr]
        match expr:
            case Var() if expr == BATCH_INDEX:
                return plus(BATCH_ORIGIN, self.batch)
            case Load(tensor, indices):
                return replace(expr, indices=self._subscripts(tensor, indices))
            case Let(var, value, body):
                # The same `Let` can stand in several places, with other values.
                scope = replace(
                    self, values=self.values.new_child({var: self._named(var.name, self.expr(value))})
                )
                return scope.expr(body)
            case Asserted(_, (condition,), message):
                self._check(condition, Failure(Error.VALUE, message))
                return TRUE
            case Checked(_, (index, limit), message, place):
                position, size = self._named("index", self.expr(index), copy=False), self.expr(limit)
                inside = all_of([less(-1, position), less(position, size)])
                self.steps.append(Check(inside, Failure(Error.INDEX, message + place, (position, size))))
                return self.values.setdefault(expr, position)
            case Apply(function) if function in COMPOSITE or function in DOTS:
                return self.expr(expanded(expr, self.fresh))
            case Reduce():
                return self.values.setdefault(expr, self._reduce(expr))
            case Select(_, then, otherwise) if not (self._is_harmless(then) and self._is_harmless(otherwise)):
                return self._guarded(expr)
        return map_children(expr, self.expr)

    def _inner(self) -> Lowering:
        return replace(self, values=self.values.new_child(), steps=[])

    def _named(self, hint: str, value: Expr, copy: bool = True) -> Expr:
        """Without `copy`, arithmetic on indices stays visible, for the vectoriser to see its stride."""
        if isinstance(value, Const) or not (copy or any(isinstance(node, Load) for node in walk(value))):
            return value
        var = self.fresh.var(hint, value.dtype)
        self.steps.append(Declare(var, value))
        return var

    def _is_harmless(self, expr: Expr) -> bool:
        return not any(reductions(expr)) and self.facts.makes_safe(expr, self.tensors)

    def _guarded(self, select: Select) -> Expr:
        result = self.fresh.var("chosen", select.dtype)

        def assign(value: Expr) -> Callable[[Lowering], None]:
            return lambda branch: branch.steps.append(Assign(result, branch.expr(value)))

        if not any(loads(select.otherwise)) and self._is_harmless(select.otherwise):
            self.steps.append(Declare(result, self.expr(select.otherwise)))
            self._branch(select.condition, assign(select.then))
        else:
            self.steps.append(Declare(result, constant(0, select.dtype)))
            self._branch(select.condition, assign(select.then), assign(select.otherwise))
        return result

    def _branch(
        self,
        condition: Expr,
        then: Callable[[Lowering], None],
        otherwise: Callable[[Lowering], None] | None = None,
    ) -> None:
        lowered = self.expr(condition)
        taken, skipped = self._inner(), self._inner()
        then(taken)
        if otherwise:
            otherwise(skipped)
        block = tuple(taken.steps)
        if skipped.steps:
            self.steps.append(If(lowered, block, tuple(skipped.steps)))
        elif any(isinstance(step, Break) for step in block) or not self.facts.is_static(condition):
            self.steps.append(If(lowered, block))
        else:
            # One test each, so that those which do not vary can leave the loop or stay scalar.
            for part in reversed(list(conjuncts(lowered))):
                block = (If(part, block),)
            self.steps.extend(block)

    def _loop(self, span: Range, fill: Callable[[Lowering], None], written: ir.For | None = None) -> None:
        """Every loop counts up by one; the statement's index is an expression of the counter."""
        body = replace(self._inner(), facts=self.facts.within(span))
        if span.var == BATCH_INDEX:
            fill(body)
            first, last = self.spans.get(BATCH_INDEX, (ZERO, BATCH_RUN))
            self._add_loop(Loop(BATCH_INDEX, first, last, tuple(body.steps)), written)
            return
        start, stop, step = (
            self._named(hint, self.expr(bound), copy=not self.facts.is_static(bound))
            for hint, bound in (("start", span.start), ("stop", span.stop), ("step", span.step))
        )
        if part := self.spans.get(span.var):
            is_inside = self.facts.is_symbolic(span.start) and self.facts.is_symbolic(span.stop)
            start, stop = part if is_inside else part.meet(Span(start, stop))
        counter = self.fresh.var(span.var.name)
        if step == ONE:
            body.values[span.var] = counter
        else:
            body.values[span.var] = plus(start, product([counter, step]))
            start, stop = ZERO, self._trip_count(start, stop, step, span)
        fill(body)
        self._add_loop(Loop(counter, start, stop, tuple(body.steps)), written)

    def _add_loop(self, loop: Loop, written: ir.For | None) -> None:
        if written:
            is_known = written.is_independent and loop.var != BATCH_INDEX
            loop = replace(
                loop, private=written.private, is_known_independent=is_known, keeps_apart=written.keeps_apart
            )
        self.steps.append(replace(loop, location=self.location))

    def _trip_count(self, start: Expr, stop: Expr, step: Expr, span: Range) -> Expr:
        upwards, downwards = (
            ceil_divide(minus(stop, start), step),
            ceil_divide(minus(start, stop), minus(0, step)),
        )
        if self.facts.proves(Polynomial.of(span.step) - 1):
            return upwards
        if self.facts.proves(-Polynomial.of(span.step) - 1):
            return downwards
        failure = Failure(Error.VALUE, f"the step of the range of {spelling(span.var.name)} must not be 0")
        self.steps.append(Check(call("ne", step, ZERO), failure))
        return Select(less(0, step), upwards, downwards)

    def _reduce(self, reduction: Reduce) -> Var:
        result = self.fresh.var(f"{self.hint}_{reduction.reducer}", reduction.dtype)
        term = identity(reduction.reducer, reduction.value.dtype)
        self.steps.append(Begin(result, reduction.reducer, term, _reuses_operands(reduction)))

        def accumulate(body: Lowering) -> None:
            position = body.expr(reduction.ranges[0].var) if reduction.reducer.finds_index else None
            body.steps.append(Accumulate(result, body.expr(reduction.value), position))

        self.clauses(list(reduction.clauses), accumulate)
        return result

    def _check(self, condition: Expr, failure: Failure) -> None:
        lowered = self.expr(condition)
        self.steps.append(Check(lowered, replace(failure, values=tuple(map(self.expr, failure.values)))))

    def _subscripts(self, name: str, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        tensor = self.tensors[name]
        lowered: list[Expr] = [self.batch] if tensor.batched else []
        lowered += (integer(self.expr(index)) for index in indices[tensor.batched :])
        if len(indices) >= 2 and (ahead := self._later_row(indices[-2])):
            prefetch = Prefetch(name, (*lowered[:-2], ahead, ZERO), tensor.shape[-1])
            if prefetch not in self.steps:
                self.steps.append(prefetch)
        return tuple(lowered)

    def _later_row(self, index: Expr) -> Expr | None:
        """For `rows[k]`, the row that will be wanted a few steps of `k` from now."""
        while isinstance(index, Checked | Cast):
            index = children(index)[0]
        if not isinstance(index, Load) or not index.dtype.is_integer or len(index.indices) == 0:
            return None
        rows = self.tensors[index.tensor]
        if len(index.indices) == rows.batched:
            return None
        *outer, last = self._subscripts(index.tensor, index.indices)
        later = minimum(plus(last, PREFETCH_DISTANCE), minus(rows.shape[-1], 1))
        return Cast(replace(index, indices=(*outer, later)), DType.INT64)

    def _block(self, steps: tuple[ir.Step, ...]) -> None:
        declarations = declared_in(steps, already=self.values.keys())
        for position, step in enumerate(steps):
            for var in declarations.get(position, ()):
                self.values[var] = self.fresh.var(var.name, var.dtype)
                if not (isinstance(step, ir.Assign) and step.var == var):
                    self.steps.append(Declare(self._local(var), constant(0, var.dtype)))
            # A step can change what the ones before it computed, so nothing is remembered across steps.
            replace(self, values=self.values.new_child())._step(step, declarations.get(position, []))

    def _local(self, var: Var) -> Var:
        local = self.values[var]
        assert isinstance(local, Var)
        return local

    def _step(self, step: ir.Step, declared: list[Var]) -> None:
        match step:
            case ir.Assign() | ir.Store() if id(step) in self.totals:
                total, term = self.totals[id(step)]
                self.steps.append(Accumulate(total, self.expr(term)))
            case ir.Assign(var, value):
                lowered = replace(self, hint=spelling(var.name)).expr(value)
                self.steps.append((Declare if var in declared else Assign)(self._local(var), lowered))
            case ir.Store(tensor, indices, value):
                self.store(tensor, indices, value)
            case ir.For():
                self._for(step)
            case ir.If(condition, then, otherwise):
                self._branch(
                    condition,
                    lambda inner: inner._forget_results()._block(then),
                    lambda inner: inner._forget_results()._block(otherwise),
                )
            case ir.Call(callee, inputs, outputs, indices, can_fail):
                for port, part in enumerate(inputs + outputs):
                    start, shape = tuple(map(self.expr, part.indices)), self.tensors[part.tensor].shape
                    self.steps.append(
                        Argument(port, part.tensor, start, shape[len(start) :], port >= len(inputs))
                    )
                self.steps.append(Call(callee, tuple(map(self.expr, indices)), can_fail))
            case ir.Break():
                self.steps.append(Break())

    def _for(self, loop: ir.For) -> None:
        """A total that the loop only updates becomes a reduction: accurate, and free to be vectorised."""
        totals, finish = dict(self.totals), []
        for step, (reducer, term) in self._reducible_updates(loop):
            element = dependence.element_of(step)
            partial = self.fresh.var(element.name if isinstance(element, Var) else element.tensor, term.dtype)
            self.steps.append(Begin(partial, reducer, identity(reducer, term.dtype)))
            totals[id(step)] = partial, term
            finish.append(replace(step, value=call(COMBINERS[reducer], element, partial)))
        replace(self, totals=totals, location=loop.location or self.location)._loop(
            loop.range, lambda inner: inner._forget_results()._block(loop.body), loop
        )
        for step in finish:
            self._step(step, [])

    def _reducible_updates(self, loop: ir.For) -> Iterator[tuple[ir.Assign | ir.Store, dependence.Update]]:
        length = (Polynomial.of(loop.range.stop) - loop.range.start).constant
        if length is not None and length <= TINY_TRIP:
            return
        totals = dependence.accumulators(loop.body)
        changing = dependence.writes(loop.body) | set(bound_vars_in([loop]))
        for step in dependence.assignments(loop.body):
            if dependence.target_of(step) not in totals or id(step) in self.totals:
                continue
            element = dependence.element_of(step)
            is_fixed = isinstance(element, Var) or (
                not dependence.reads(*element.indices) & changing and self._is_harmless(element)
            )
            if is_fixed and (update := dependence.update_of(step)):
                yield step, update

    def _forget_results(self) -> Lowering:
        kept: dict[Expr, Expr] = {key: value for key, value in self.values.items() if isinstance(key, Var)}
        return replace(self, values=ChainMap(kept))


def _reuses_operands(reduction: Reduce) -> bool:
    """Whether the terms combine operands that run over different indices, as a product of matrices does."""
    summed = {span.var for span in reduction.ranges}
    operands = [frozenset(free_vars(load)) for load in _operands(reduction.value)]
    return len({indices for indices in operands if indices & summed}) > 1


def _operands(expr: Expr) -> list[Load]:
    return (
        [expr] if isinstance(expr, Load) else [load for child in children(expr) for load in _operands(child)]
    )
