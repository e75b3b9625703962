"""The gradient of a parallel nest in sequential code, as gathers, which are parallel too.

    for i in range(1, N - 1): b[i] = a[i - 1] + a[i + 1]
becomes
    for j in range(N): d_a[j] += (d_b[j + 1] if j < N - 2 else 0) + (d_b[j - 1] if j > 1 else 0)
    for j in range(N): d_b[j] = 0 if 1 <= j < N - 1 else d_b[j]

The nest becomes definitions over views of its tensors, such as `x[t, :]`, and those are differentiated.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import combinations

from opkiln.autodiff.defines import reverse_define
from opkiln.autodiff.draft import Draft, Gradient
from opkiln.autodiff.views import View, nest
from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, constant, whole_axis
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import TINY_TRIP, TRUE, Expr, Load, Var
from opkiln.ir.facts import Facts
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Assign, Carried, Define, For, If, Loop, Source, Step, Store
from opkiln.ir.traverse import bound_vars_in, inner_vars, loads, reductions, unconditional, walk_steps
from opkiln.passes.context import Context
from opkiln.passes.loops_to_definitions import as_definitions


@dataclass(frozen=True)
class ReversedNest:
    """`steps` need the values that the `written` views had before the nest, and fill `scratch`."""

    written: tuple[View, ...]
    steps: Block
    scratch: tuple[str, ...]


def reverse_nest(
    loop: For,
    totals: Mapping[str, Gradient],
    local_totals: Mapping[Var, Var],
    facts: Facts,
    source: Source,
    draft: Draft,
) -> ReversedNest | None:
    """None if its iterations can add to the `totals` as they are. Its locals must be its own."""
    written = dependence.writes([loop])
    own = (var for expr in dependence.all_expressions([loop]) for var in inner_vars(expr))
    varying = {*written, *bound_vars_in([loop]), *own}
    if not _scatters(loop, varying, totals):
        return None
    inward = _Inward(varying, local_totals, draft)
    body = inward.steps([loop])
    views = {name: view for view, name in inward.views.items()}
    changed = [name for name, view in views.items() if view.tensor.name in written]
    if not (_are_apart(inward.views, written) and _all_exist(inward.views, loop, facts)):
        return None

    olds = {
        name: draft.new_tensor(name, views[name].tensor.dtype, views[name].shape).name for name in changed
    }
    statement = Loop(tuple(Carried(*pair) for pair in olds.items()), body, source)
    context = Context(draft.program, facts, draft.names, draft.tensors)
    if not (defines := as_definitions(statement, context)) or len(list(_long_sums(defines))) > 1:
        return None  # Several sums would each repeat the work that they share.

    outward = _Outward({olds.get(name, name): view for name, view in views.items()}, inward.locals)
    active = {name: view for name, view in views.items() if view.tensor.name in totals}
    targets = {name: replace(view, tensor=totals[view.tensor.name].tensor) for name, view in active.items()}
    part = draft.fork({*(olds.get(name, name) for name in active), *inward.locals}, facts)
    for define in defines:
        part.add_forward(define)
    for name in (name for name in changed if name in targets and name in part.active):
        outward.views[(seed := draft.new_gradient(name)).name] = targets[name]
        part.add_term(name, part.element(name, seed))
    for define in reversed(defines):
        reverse_define(define, part)

    results = {
        name: part.finish(olds.get(name, name), source.location) for name in (*targets, *inward.locals)
    }
    for name in (name for name in changed if name in targets):
        if (result := results[name]) and result.tensor.name in outward.views:
            # The total that it stands for may be set first.
            results[name] = Gradient(copy := part.new_gradient(name))
            indices = tuple(axis.var for axis in part.axes(name))
            part.add(Define(copy.name, indices, result.at(indices), source))
    statements = part.needed(result.tensor.name for result in results.values() if result)
    steps = [step for statement in statements for step in _lowered(statement, draft)]
    for name, result in sorted(results.items(), key=lambda item: item[0] in olds):
        if name in targets:
            steps += _joined(result, targets[name], name in olds, facts, draft)
        elif result:
            total = local_totals[inward.locals[name]]
            steps.append(Assign(total, call("add", total, result.at(()))))
    scratch = sorted(
        place for place in dependence.writes(steps) if isinstance(place, str) and place in part.producers
    )
    return ReversedNest(tuple(views[name] for name in changed), outward.steps(steps), tuple(scratch))


def _scatters(loop: For, inner: Set[Place], totals: Mapping[str, Gradient]) -> bool:
    """Whether two iterations may read one element of a tensor that has a gradient, other than a scalar."""
    reads = [
        at
        for at in dependence.all_loads(loop.body)
        if at.tensor in totals and dependence.reads(*at.indices) & inner
    ]

    def is_owned(name: str) -> bool:
        places = [at.indices for at in reads if at.tensor == name]
        return (
            dependence.owned_axis(places, loop.range.var, lambda at: bool(dependence.reads(at) & inner))
            is not None
        )

    length = (Polynomial.of(loop.range.stop) - loop.range.start).constant
    return (length is None or length > TINY_TRIP) and not all(is_owned(at.tensor) for at in reads)


def _are_apart(views: Iterable[View], written: Set[Place]) -> bool:
    return all(
        any(x and y and (Polynomial.of(x) - y).constant for x, y in zip(a.fixed, b.fixed, strict=True))
        for a, b in combinations(views, 2)
        if a.tensor == b.tensor and a.tensor.name in written
    )


def _all_exist(views: Iterable[View], loop: For, facts: Facts) -> bool:
    """Or else the nest fails, as it does if it reads one that is out of range under no condition."""
    doubtful = {view.tensor.name for view in views if view.exists(facts) != TRUE}
    if not doubtful:
        return True
    is_plain = doubtful.isdisjoint(dependence.writes([loop])) and not any(
        isinstance(s, If) for s in walk_steps([loop])
    )
    return is_plain and all(
        read in unconditional(expr)
        for expr in dependence.all_expressions([loop])
        for read in loads(expr)
        if read.tensor in doubtful
    )


def _long_sums(defines: Sequence[Define]) -> Iterator[Expr]:
    for total in {each: None for define in defines for each in reductions(define.value)}:
        lengths = ((Polynomial.of(span.stop) - span.start).constant for span in total.ranges)
        yield from [total] if any(length is None or length > TINY_TRIP for length in lengths) else ()


def _lowered(statement: Define | Loop, draft: Draft) -> Iterator[Step]:
    if isinstance(statement, Define):
        axes = list(map(whole_axis, statement.indices, draft.tensors[statement.target].shape))
        yield from nest(axes, Store(statement.target, statement.indices, statement.value))
        return
    for carried in statement.carried:
        tensor = draft.tensors[carried.tensor]
        indices = tuple(draft.names.var("i") for _ in tensor.shape)
        start = Load(carried.initial, indices, tensor.dtype) if carried.initial else constant(0, tensor.dtype)
        yield from _lowered(Define(tensor.name, indices, start, statement.source), draft)
    yield from statement.body


def _joined(result: Gradient | None, total: View, replaces: bool, facts: Facts, draft: Draft) -> Block:
    def store(indices: tuple[Expr, ...]) -> Step:
        element, value = total.at(indices), result.at(indices) if result else constant(0, total.tensor.dtype)
        return Store(element.tensor, element.indices, value if replaces else call("add", element, value))

    return total.each(store, draft.names, facts) if result or replaces else ()


@dataclass
class _Inward(Renaming):
    """To a tensor for each view, and for each local from outside that has a gradient."""

    varying: Set[Place]
    active: Mapping[Var, Var]
    draft: Draft
    views: dict[View, str] = field(default_factory=dict)
    locals: dict[str, Var] = field(default_factory=dict)

    def variable(self, var: Var) -> Expr:
        if var in self.varying or var not in self.active:
            return var
        name = next((name for name, known in self.locals.items() if known == var), None)
        self.locals[name := name or self.draft.new_tensor(var.name, var.dtype, ()).name] = var
        return Load(name, (), var.dtype)

    def expr(self, expr: Expr) -> Expr:
        return self._element(expr.tensor, expr.indices) if isinstance(expr, Load) else super().expr(expr)

    def step(self, step: Step) -> tuple[Step, ...]:
        if not isinstance(step, Store):
            return super().step(step)
        element = self._element(step.tensor, step.indices)
        return (Store(element.tensor, element.indices, self.expr(step.value)),)

    def _element(self, name: str, indices: tuple[Expr, ...]) -> Load:
        tensor = self.draft.tensors[name]
        view = View(tensor, tuple(None if dependence.reads(at) & self.varying else at for at in indices))
        if view not in self.views:
            self.views[view] = self.draft.new_tensor(name, tensor.dtype, view.shape).name
        return Load(
            self.views[view],
            tuple(self.expr(at) for at in indices if dependence.reads(at) & self.varying),
            tensor.dtype,
        )


@dataclass
class _Outward(Renaming):
    views: dict[str, View]
    locals: Mapping[str, Var]

    def expr(self, expr: Expr) -> Expr:
        is_local = isinstance(expr, Load) and expr.tensor in self.locals
        return self.locals[expr.tensor] if isinstance(expr, Load) and is_local else super().expr(expr)

    def tensor(self, name: str) -> str:
        return self.views[name].tensor.name if name in self.views else name

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        own = tuple(map(self.expr, indices))
        return self.views[tensor].at(own).indices if tensor in self.views else own
