"""Finding and rewriting the places where statements touch tensors."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace

from opkiln.ir.expressions import ONE, ZERO, Expr, Let, Load, Range, Reduce, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.statements import Assign, Break, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import (
    free_vars,
    loads,
    map_statement,
    map_steps,
    statement_expressions,
    step_expressions,
    substitute,
    transform,
    walk,
    walk_steps,
)
from opkiln.spec.diagnostics import Location

Statement = Define | Loop

_MAX_COPIED_NODES = 200  # helpers that call helpers would grow without bound


@dataclass(frozen=True)
class Access:
    tensor: str
    indices: tuple[Expr, ...]
    location: Location | None
    is_store: bool = False

    def __str__(self) -> str:
        return f"`{spelling(self.tensor)}` is {'written' if self.is_store else 'read'}"


def reads(expr: Expr) -> Iterator[Access]:
    return (Access(load.tensor, load.indices, load.location) for load in loads(expr))


def step_accesses(steps: Iterable[Step]) -> Iterator[Access]:
    for step in walk_steps(steps):
        if isinstance(step, Store):
            yield Access(step.tensor, step.indices, step.location, is_store=True)
        for expr in step_expressions(step):
            yield from reads(expr)


def accesses(statement: Statement) -> Iterator[Access]:
    if isinstance(statement, Loop):
        yield from step_accesses(statement.body)
    else:
        yield from reads(statement.value)
        yield Access(statement.target, statement.indices, statement.source.location, is_store=True)


def targets(statement: Statement) -> list[str]:
    return [statement.target] if isinstance(statement, Define) else [c.tensor for c in statement.carried]


def spans_whole(span: Range, size: Expr) -> bool:
    return (span.start, span.stop, span.step) == (ZERO, size, ONE)


def transform_steps(steps: Iterable[Step], rewrite: Callable[[Step], Step]) -> tuple[Step, ...]:
    """Rewrites every step, inner ones first."""

    def inside(step: Step) -> Step:
        if isinstance(step, For):
            return For(step.range, transform_steps(step.body, rewrite))
        if isinstance(step, If):
            return If(
                step.condition, *(transform_steps(part, rewrite) for part in (step.then, step.otherwise))
            )
        return step

    return tuple(rewrite(inside(step)) for step in steps)


def map_subscripts(statement: Statement, rewrite: Callable[[Load | Store], tuple[Expr, ...]]) -> Statement:
    """Gives each load and store the subscripts that `rewrite` returns for it."""

    def in_expr(node: Expr) -> Expr:
        return replace(node, indices=rewrite(node)) if isinstance(node, Load) else node

    def in_step(step: Step) -> Step:
        return replace(step, indices=rewrite(step)) if isinstance(step, Store) else step

    statement = map_statement(statement, lambda expr: transform(expr, in_expr))
    if isinstance(statement, Loop):
        return replace(statement, body=transform_steps(statement.body, in_step))
    return statement


def plain_statements(program: Program) -> list[Statement]:
    """The body with its integer locals spelt out, so that `row = keys[n]` does not hide a subscript."""
    plain: list[Statement] = []
    for statement in program.statements:
        assert isinstance(statement, Define | Loop)
        statement = map_statement(statement, lambda expr: transform(expr, _without_let))
        if isinstance(statement, Loop):
            statement = replace(statement, body=_forwarded(statement.body, statement))
        plain.append(statement)
    return plain


def _without_let(node: Expr) -> Expr:
    if isinstance(node, Let) and _can_copy(node.value):
        return substitute(node.body, {node.var: node.value})
    return node


def _can_copy(value: Expr) -> bool:
    nodes = list(walk(value))
    binds = any(isinstance(node, Let | Reduce) for node in nodes)
    return value.dtype.is_integer and len(nodes) <= _MAX_COPIED_NODES and not binds


def _forwarded(steps: tuple[Step, ...], loop: Loop) -> tuple[Step, ...]:
    assignments = Counter(step.var for step in walk_steps(loop.body) if isinstance(step, Assign))
    written = set(targets(loop))

    def is_alias(assign: Assign, later: tuple[Step, ...]) -> bool:
        if assignments[assign.var] > 1 or not _can_copy(assign.value):
            return False
        if free_vars(assign.value) & assignments.keys() or any(
            a.tensor in written for a in reads(assign.value)
        ):
            return False
        return _uses(assign.var, later) >= _uses(assign.var, loop.body)

    done: list[Step] = []
    while steps:
        step, steps = steps[0], steps[1:]
        match step:
            case Assign() if is_alias(step, steps):
                steps = _with_value(steps, step)
            case For(span, body):
                done.append(For(span, _forwarded(body, loop)))
            case If(condition, then, otherwise):
                done.append(If(condition, _forwarded(then, loop), _forwarded(otherwise, loop)))
            case _:
                done.append(step)
    return tuple(done)


def _with_value(steps: tuple[Step, ...], assign: Assign) -> tuple[Step, ...]:
    return map_steps(steps, lambda expr: substitute(expr, {assign.var: assign.value}))


def _uses(var: Var, steps: Iterable[Step]) -> int:
    return sum(node == var for step in walk_steps(steps) for e in step_expressions(step) for node in walk(e))


def what_links_iterations(inner: For, loop: Loop) -> str | None:
    """A `break` or a local through which one iteration of `inner` reaches another, or what follows."""
    index = spelling(inner.range.var.name)
    if _breaks(inner.body):
        return f"`break` ends the loop over `{index}` early"
    assigned = dict.fromkeys(step.var for step in walk_steps(inner.body) if isinstance(step, Assign))
    exposed = _read_before_set(inner.body, set()) | _read_after(inner, loop.body)
    for var in assigned:
        if var in exposed:
            return f"`{spelling(var.name)}` carries a value out of each step of the loop over `{index}`"
    return None


def _read_after(inner: For, steps: tuple[Step, ...]) -> set[Var]:
    """The locals that something may read between the end of `inner` and their next assignment."""
    for position, step in enumerate(steps):
        if inner not in walk_steps([step]):
            continue
        exposed = _read_before_set(steps[position + 1 :], set())
        if isinstance(step, If):
            return exposed | _read_after(inner, step.then) | _read_after(inner, step.otherwise)
        if isinstance(step, For) and step != inner:
            return exposed | _read_after(inner, step.body) | _read_before_set(step.body, set())
        return exposed
    return set()


def _breaks(steps: Iterable[Step]) -> bool:
    return any(
        isinstance(step, Break) or (isinstance(step, If) and _breaks(step.then + step.otherwise))
        for step in steps
    )


def _read_before_set(steps: Iterable[Step], known: set[Var]) -> set[Var]:
    """Adds to `known` the locals that `steps` are sure to set."""
    exposed: set[Var] = set()
    for step in steps:
        exposed |= {var for expr in step_expressions(step) for var in free_vars(expr)} - known
        match step:
            case Assign(var):
                known.add(var)
            case For(_, body):
                exposed |= _read_before_set(body, set(known))
            case If(_, then, otherwise):
                taken, skipped = set(known), set(known)
                exposed |= _read_before_set(then, taken) | _read_before_set(otherwise, skipped)
                known |= taken & skipped
    return exposed


def variables_of(statements: Iterable[Statement], conditions: Iterable[Expr] = ()) -> Set[Var]:
    expressions = [*conditions, *(expr for each in statements for expr in statement_expressions(each))]
    return {node for expr in expressions for node in walk(expr) if isinstance(node, Var)}
