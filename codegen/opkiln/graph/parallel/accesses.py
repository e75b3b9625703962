"""Where statements touch tensors, and what links the iterations of a loop."""

from collections.abc import Iterable, Set

from opkiln.ir import dependence
from opkiln.ir.expressions import Expr, Let, Load, Reduce, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.renaming import Substitution
from opkiln.ir.statements import Assign, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import (
    loads,
    map_statement,
    statement_expressions,
    substitute,
    transform,
    walk,
    walk_steps,
)

Statement = Define | Loop
Access = Load | Store

_MAX_COPIED_NODES = 200  # helpers that call helpers would grow without bound


def accesses(statement: Statement) -> list[Access]:
    if isinstance(statement, Loop):
        return dependence.accesses(statement.body)
    store = Store(statement.target, statement.indices, statement.value, statement.source.location)
    return [*loads(statement.value), store]


def described(access: Access) -> str:
    return f"`{spelling(access.tensor)}` is {'written' if isinstance(access, Store) else 'read'}"


def plain_statements(program: Program) -> list[Statement]:
    """The body with its integer locals spelt out, so that `row = keys[n]` does not hide a subscript."""
    plain: list[Statement] = []
    for statement in program.computed:
        statement = map_statement(statement, lambda expr: transform(expr, _without_let))
        plain.append(_forwarded(statement) if isinstance(statement, Loop) else statement)
    return plain


def _without_let(node: Expr) -> Expr:
    if isinstance(node, Let) and _can_copy(node.value):
        return substitute(node.body, {node.var: node.value})
    return node


def _can_copy(value: Expr) -> bool:
    nodes = list(walk(value))
    binds = any(isinstance(node, Let | Reduce) for node in nodes)
    return value.dtype.is_integer and len(nodes) <= _MAX_COPIED_NODES and not binds


def _forwarded(loop: Loop) -> Statement:
    temporaries, written = dependence.temporaries(loop.body), dependence.writes(loop.body)
    values: dict[Var, Expr] = {}
    for step in dependence.assignments(loop.body):
        if isinstance(step, Assign) and step.var in temporaries:
            value = substitute(step.value, values)
            if _can_copy(value) and dependence.reads(value).isdisjoint(written):
                values[step.var] = value
    return _Forwarding(values).statement(loop)


class _Forwarding(Substitution):
    def step(self, step: Step) -> tuple[Step, ...]:
        return () if isinstance(step, Assign) and step.var in self.variables else super().step(step)


def what_links_iterations(inner: For, loop: Loop) -> str | None:
    """A `break` or a local through which one iteration of `inner` reaches another, or what follows."""
    index = spelling(inner.range.var.name)
    if dependence.breaks_out(inner.body):
        return f"`break` ends the loop over `{index}` early"
    assigned = dict.fromkeys(step.var for step in walk_steps(inner.body) if isinstance(step, Assign))
    exposed = dependence.exposed_reads(inner.body) | _read_after(inner, loop.body)
    for var in assigned:
        if var in exposed:
            return f"`{spelling(var.name)}` carries a value out of each step of the loop over `{index}`"
    return None


def _read_after(inner: For, steps: tuple[Step, ...]) -> set[Var]:
    """The locals that something may read between the end of `inner` and their next assignment."""
    for position, step in enumerate(steps):
        if inner not in walk_steps([step]):
            continue
        exposed = dependence.exposed_reads(steps[position + 1 :])
        if isinstance(step, If):
            return exposed | _read_after(inner, step.then) | _read_after(inner, step.otherwise)
        if isinstance(step, For) and step != inner:
            return exposed | _read_after(inner, step.body) | dependence.exposed_reads(step.body)
        return exposed
    return set()


def variables_of(statements: Iterable[Statement], conditions: Iterable[Expr] = ()) -> Set[Var]:
    expressions = [*conditions, *(expr for each in statements for expr in statement_expressions(each))]
    return {node for expr in expressions for node in walk(expr) if isinstance(node, Var)}
