"""Where the value of each local ends up, directly or through other locals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opkiln.ir.expressions import BITWISE, RANDOM, SHIFTS, Apply, Expr, Load, Reduce, Select, Var
from opkiln.ir.statements import Assign, Define, For, Loop, Store
from opkiln.ir.traverse import children, clause_parts, statement_expressions, walk, walk_steps
from opkiln.spec.dtypes import DType

_ON_INTEGERS = BITWISE | SHIFTS | {RANDOM, "popcount", "floordiv", "mod"}


@dataclass(frozen=True)
class Uses:
    """The dtypes of the tensors that a value goes into, and whether something needs it as an integer."""

    stored_as: frozenset[DType] = frozenset()
    is_integer: bool = False

    def __or__(self, other: "Uses") -> "Uses":
        return Uses(self.stored_as | other.stored_as, self.is_integer or other.is_integer)


def uses_of_locals(drafts: Sequence[Define | Loop]) -> defaultdict[str, Uses]:
    uses: defaultdict[str, Uses] = defaultdict(Uses)
    steps = [step for draft in drafts if isinstance(draft, Loop) for step in walk_steps(draft.body)]
    assignments = [step for step in steps if isinstance(step, Assign)]
    if not assignments:
        return uses

    for store in (each for each in (*drafts, *steps) if isinstance(each, Define | Store)):
        dtype = store.value.dtype.part
        for name in _sources(store.value):
            uses[name] |= Uses(frozenset({dtype}), not dtype.is_float)
    integers = [part for draft in drafts for e in statement_expressions(draft) for part in _integer_uses(e)]
    integers += (index for step in steps if isinstance(step, Store) for index in step.indices)
    integers += (bound for step in steps if isinstance(step, For) for bound in clause_parts(step.range))
    for name in (name for expr in integers for name in _sources(expr)):
        uses[name] |= Uses(is_integer=True)

    flows = [(source, step.var.name) for step in assignments for source in _sources(step.value)]
    while growing := [(a, b) for a, b in flows if uses[a] | uses[b] != uses[a]]:
        for source, target in reversed(growing):
            uses[source] |= uses[target]
    return uses


def _sources(expr: Expr) -> Iterator[str]:
    """The variables that the value is computed from. Conditions and subscripts only pick among values."""
    match expr:
        case Var(name):
            yield name
        case Select(_, then, otherwise):
            yield from (*_sources(then), *_sources(otherwise))
        case Reduce(reducer, _, value) if not reducer.finds_index:
            yield from _sources(value)
        case _ if not isinstance(expr, Load | Reduce) and expr.dtype is not DType.BOOL:
            yield from (name for child in children(expr) for name in _sources(child))


def _integer_uses(expr: Expr) -> Iterator[Expr]:
    for node in walk(expr):
        if isinstance(node, Load) or (isinstance(node, Apply) and node.function in _ON_INTEGERS):
            yield from children(node)
        elif isinstance(node, Reduce):
            yield from (bound for span in node.ranges for bound in clause_parts(span))
