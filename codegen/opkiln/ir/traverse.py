"""Walking and rewriting expressions and statements."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from itertools import islice
from operator import attrgetter, is_
from typing import Any, TypeVar

from opkiln.ir.expressions import Apply, Cast, Expr, Let, Load, Range, Reduce, Select, Var
from opkiln.ir.statements import Assign, Break, Call, Define, For, If, Loop, Step, Store

Rewrite = Callable[[Expr], Expr]
Node = TypeVar("Node")
Result = TypeVar("Result")


_CHILDREN: dict[type, Callable[[Any], tuple[Expr, ...]]] = {
    Load: attrgetter("indices"),
    Cast: lambda cast: (cast.value,),
    Select: attrgetter("condition", "then", "otherwise"),
    Let: attrgetter("value", "body"),
    Reduce: lambda expr: (*(part for clause in expr.clauses for part in clause_parts(clause)), expr.value),
}


def children(expr: Expr) -> tuple[Expr, ...]:
    # Every pass spends its time here, and a table is several times faster than `match`.
    if isinstance(expr, Apply):
        return expr.operands
    found = _CHILDREN.get(type(expr))
    return found(expr) if found else ()


def remembered(function: Callable[[Node], Result]) -> Callable[[Node], Result]:
    """Keeps the result on the expression or the step, which never changes."""
    key = function.__qualname__

    @wraps(function)
    def recall(expr: Node) -> Result:
        known: dict[str, Result] = expr.__dict__
        if key not in known:
            known[key] = function(expr)
        return known[key]

    return recall


def clause_parts(clause: Range | Expr) -> tuple[Expr, ...]:
    return (clause.start, clause.stop, clause.step) if isinstance(clause, Range) else (clause,)


def map_range(span: Range, rewrite: Rewrite) -> Range:
    return Range(span.var, rewrite(span.start), rewrite(span.stop), rewrite(span.step))


def map_children(expr: Expr, rewrite: Rewrite) -> Expr:
    """An expression whose children stay the same stays itself, and so keeps what is remembered of it."""
    old = children(expr)
    new = tuple(map(rewrite, old))
    if all(map(is_, old, new)):
        return expr
    match expr:
        case Load():
            return Load(expr.tensor, new, expr.dtype, expr.location)
        case Apply():
            return expr.with_operands(new)
        case Cast():
            return Cast(new[0], expr.dtype)
        case Select():
            return Select(*new)
        case Let():
            return Let(expr.var, *new)
    assert isinstance(expr, Reduce)
    parts = iter(new)
    clauses = (Range(c.var, *islice(parts, 3)) if isinstance(c, Range) else next(parts) for c in expr.clauses)
    return Reduce(expr.reducer, tuple(clauses), new[-1])


def transform(expr: Expr, rewrite: Rewrite) -> Expr:
    """Rewrites every subexpression, children first."""
    return rewrite(map_children(expr, lambda child: transform(child, rewrite)))


def replace_all(expr: Expr, old: Expr, new: Expr) -> Expr:
    return new if expr == old else map_children(expr, lambda child: replace_all(child, old, new))


def walk(expr: Expr) -> Iterator[Expr]:
    """Every subexpression, parents first."""
    return iter((expr, *_descendants(expr)))


@remembered
def _descendants(expr: Expr) -> tuple[Expr, ...]:
    found, pending = [], list(children(expr)[::-1])
    while pending:
        found.append(node := pending.pop())
        pending += children(node)[::-1]
    return tuple(found)


def depth(expr: Expr) -> int:
    level, levels = [expr], 0
    while level:
        level, levels = [child for node in level for child in children(node)], levels + 1
    return levels


def loads(expr: Expr) -> Iterator[Load]:
    return iter(_loads(expr))


@remembered
def _loads(expr: Expr) -> list[Load]:
    return [node for node in walk(expr) if type(node) is Load]


def reductions(expr: Expr) -> Iterator[Reduce]:
    return iter([node for node in walk(expr) if type(node) is Reduce])


def unconditional(expr: Expr) -> Iterator[Expr]:
    """The subexpressions that are evaluated exactly once whenever `expr` is."""
    yield expr
    if isinstance(expr, Select):
        yield from unconditional(expr.condition)
    elif not isinstance(expr, Reduce):
        for child in children(expr):
            yield from unconditional(child)


def free_vars(expr: Expr) -> set[Var]:
    return {expr} if isinstance(expr, Var) else set(_free_vars(expr))


@remembered
def _free_vars(expr: Expr) -> set[Var]:
    return {node for node in walk(expr) if isinstance(node, Var)}.difference(inner_vars(expr))


def inner_vars(expr: Expr) -> Iterator[Var]:
    """Those that the expression itself binds."""
    for node in walk(expr):
        if isinstance(node, Let):
            yield node.var
        elif isinstance(node, Reduce):
            yield from (span.var for span in node.ranges)


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Names are unique within a program, so nothing is captured."""
    if isinstance(expr, Var):
        return values.get(expr, expr)
    return map_children(expr, lambda child: substitute(child, values))


def step_expressions(step: Step) -> tuple[Expr, ...]:
    """Those of the step itself, without those of the steps inside it."""
    match step:
        case Assign():
            return (step.value,)
        case Store():
            return (*step.indices, step.value)
        case For():
            return clause_parts(step.range)
        case If():
            return (step.condition,)
        case Call():
            return (*step.inputs, *step.outputs, *step.indices)
        case Break():
            return ()


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, For):
            yield from walk_steps(step.body)
        elif isinstance(step, If):
            yield from walk_steps(step.then + step.otherwise)


def map_steps(steps: Iterable[Step], rewrite: Rewrite) -> tuple[Step, ...]:
    def mapped(step: Step) -> Step:
        match step:
            case Assign():
                return Assign(step.var, rewrite(step.value))
            case Store():
                return replace(step, indices=tuple(map(rewrite, step.indices)), value=rewrite(step.value))
            case For():
                return replace(step, range=map_range(step.range, rewrite), body=map_steps(step.body, rewrite))
            case If():
                branches = map_steps(step.then, rewrite), map_steps(step.otherwise, rewrite)
                return If(rewrite(step.condition), *branches)
            case _:
                return step

    return tuple(map(mapped, steps))


def statement_expressions(statement: Define | Loop) -> list[Expr]:
    if isinstance(statement, Define):
        return [statement.value]
    return [expr for step in walk_steps(statement.body) for expr in step_expressions(step)]


def bound_vars(statement: Define | Loop) -> Iterator[Var]:
    """Its indices and its locals."""
    return iter(statement.indices) if isinstance(statement, Define) else bound_vars_in(statement.body)


def bound_vars_in(steps: Iterable[Step]) -> Iterator[Var]:
    for step in walk_steps(steps):
        if isinstance(step, Assign | For):
            yield step.var if isinstance(step, Assign) else step.range.var


def map_statement(statement: Define | Loop, rewrite: Rewrite) -> Define | Loop:
    if isinstance(statement, Define):
        return replace(statement, value=rewrite(statement.value))
    return replace(statement, body=map_steps(statement.body, rewrite))


def tensors_read(statement: Define | Loop) -> set[str]:
    read = {load.tensor for expr in statement_expressions(statement) for load in loads(expr)}
    if isinstance(statement, Loop):
        read.update(carried.initial for carried in statement.carried if carried.initial)
    return read


def tensors_written(statement: Define | Loop) -> list[str]:
    return [statement.target] if isinstance(statement, Define) else [c.tensor for c in statement.carried]
