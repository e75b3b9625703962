"""Walking and rewriting expressions."""

from collections.abc import Callable, Iterator, Mapping

from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Load, Range, Reduce, Select, Var

Rewrite = Callable[[Expr], Expr]


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Const() | Var():
            return ()
        case Load():
            return expr.indices
        case Apply():
            return expr.operands
        case Cast():
            return (expr.value,)
        case Select():
            return (expr.condition, expr.then, expr.otherwise)
        case Let():
            return (expr.value, expr.body)
        case Reduce():
            return (*(part for clause in expr.clauses for part in clause_parts(clause)), expr.value)


def clause_parts(clause: Range | Expr) -> tuple[Expr, ...]:
    return (clause.start, clause.stop, clause.step) if isinstance(clause, Range) else (clause,)


def map_range(span: Range, rewrite: Rewrite) -> Range:
    return Range(span.var, rewrite(span.start), rewrite(span.stop), rewrite(span.step))


def map_children(expr: Expr, rewrite: Rewrite) -> Expr:
    match expr:
        case Const() | Var():
            return expr
        case Load():
            return Load(expr.tensor, tuple(map(rewrite, expr.indices)), expr.dtype, expr.location)
        case Apply():
            return Apply(expr.function, tuple(map(rewrite, expr.operands)))
        case Cast():
            return Cast(rewrite(expr.value), expr.dtype)
        case Select():
            return Select(rewrite(expr.condition), rewrite(expr.then), rewrite(expr.otherwise))
        case Let():
            return Let(expr.var, rewrite(expr.value), rewrite(expr.body))
        case Reduce():
            clauses = (map_range(c, rewrite) if isinstance(c, Range) else rewrite(c) for c in expr.clauses)
            return Reduce(expr.reducer, tuple(clauses), rewrite(expr.value))


def walk(expr: Expr) -> Iterator[Expr]:
    """Every subexpression, parents first."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(children(node)))


def loads(expr: Expr) -> Iterator[Load]:
    return (node for node in walk(expr) if isinstance(node, Load))


def free_vars(expr: Expr) -> set[Var]:
    used: set[Var] = set()
    bound: set[Var] = set()
    for node in walk(expr):
        if isinstance(node, Var):
            used.add(node)
        elif isinstance(node, Let):
            bound.add(node.var)
        elif isinstance(node, Reduce):
            bound.update(span.var for span in node.ranges)
    return used - bound


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Names are unique within a program, so nothing is captured."""
    if isinstance(expr, Var):
        return values.get(expr, expr)
    return map_children(expr, lambda child: substitute(child, values))
