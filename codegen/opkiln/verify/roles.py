"""What a body uses its integer inputs for, and so which values they may hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opkiln.ir.expressions import Apply, Cast, Expr, Let, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.program import Program
from opkiln.ir.statements import Assign, Define, For, Loop, Store
from opkiln.ir.traverse import children, clause_parts, free_vars, loads, step_expressions, walk, walk_steps
from opkiln.spec.dtypes import DType


@dataclass
class Role:
    """`limits` are the axes that the values index; `total` is what `requires` has them add up to."""

    limits: list[Expr] = field(default_factory=list)
    bounds_a_range: bool = False
    total: Expr | None = None

    @property
    def steers(self) -> bool:
        return bool(self.limits) or self.bounds_a_range or self.total is not None


def input_roles(program: Program) -> dict[str, Role]:
    roles = {port.name: Role() for port in program.signature.inputs}
    uses = _Uses(program)

    def integer_inputs(expr: Expr) -> Iterator[Role]:
        sources = uses.sources(expr)
        return (r for name, r in roles.items() if name in sources and program.tensors[name].dtype.is_integer)

    for tensor, indices in uses.accesses:
        for index, axis in zip(indices, program.tensors[tensor].shape, strict=True):
            for role in integer_inputs(index):
                role.limits.append(axis)
    for span in uses.ranges:
        for role in (role for part in clause_parts(span) for role in integer_inputs(part)):
            role.bounds_a_range = True

    sizes = {Var(name) for name in program.signature.sizes} | {a.var for a in program.signature.attrs}
    for function, data, size in _comparisons_with_sizes(program, sizes):
        for role in integer_inputs(data):
            if any(isinstance(node, Reduce) and node.reducer is Reducer.SUM for node in walk(data)):
                role.total = size if function in ("eq", "le") else role.total
            elif function != "gt" and free_vars(size):
                role.limits.append(size)
    # An open size has no value until the inputs have theirs.
    is_late = program.signature.is_late
    for role in roles.values():
        role.bounds_a_range |= is_late(*role.limits)
        role.limits = [limit for limit in role.limits if not is_late(limit)]
        role.total = None if role.total is None or is_late(role.total) else role.total
    return roles


def _comparisons_with_sizes(program: Program, sizes: set[Var]) -> Iterator[tuple[str, Expr, Expr]]:
    """Each `data < size` and the like in `requires`, turned so that the size is on the right."""
    mirrored = {"eq": "eq", "lt": "gt", "le": "gt", "gt": "lt", "ge": "le"}
    for requirement in program.requirements:
        for node in walk(requirement.condition):
            if isinstance(node, Apply) and node.function in mirrored:
                left, right = node.operands
                forwards = "gt" if node.function == "ge" else node.function
                for function, data, size in ((forwards, left, right), (mirrored[node.function], right, left)):
                    if size.dtype.is_integer and free_vars(size) <= sizes and not any(loads(size)):
                        yield function, data, size


class _Uses:
    """A program's subscripts and ranges, and which names feed which."""

    def __init__(self, program: Program) -> None:
        self.accesses: list[tuple[str, Sequence[Expr]]] = []
        self.ranges: list[Range] = []
        self._feeds: defaultdict[str, set[str]] = defaultdict(set)
        for statement in program.statements:
            if isinstance(statement, Define):
                self._feed(statement.target, statement.value)
                self._scan(statement.value)
            elif isinstance(statement, Loop):
                self._scan_loop(statement)

    def sources(self, expr: Expr) -> set[str]:
        found: set[str] = set()
        pending = set(_operands(expr))
        while pending:
            found |= pending
            pending = {source for name in pending for source in self._feeds[name]} - found
        return found

    def _feed(self, name: str, value: Expr) -> None:
        self._feeds[name].update(_operands(value))

    def _scan_range(self, span: Range) -> None:
        self.ranges.append(span)
        for part in clause_parts(span):
            self._feed(span.var.name, part)

    def _scan(self, expr: Expr) -> None:
        for node in walk(expr):
            if isinstance(node, Load):
                self.accesses.append((node.tensor, node.indices))
            elif isinstance(node, Let):
                self._feed(node.var.name, node.value)
            elif isinstance(node, Reduce):
                for span in node.ranges:
                    self._scan_range(span)

    def _scan_loop(self, loop: Loop) -> None:
        for carried in loop.carried:
            self._feeds[carried.tensor].update([carried.initial] if carried.initial else [])
        for step in walk_steps(loop.body):
            if isinstance(step, Assign):
                self._feed(step.var.name, step.value)
            elif isinstance(step, Store):
                self._feed(step.tensor, step.value)
                self.accesses.append((step.tensor, step.indices))
            elif isinstance(step, For):
                self._scan_range(step.range)
            for expr in step_expressions(step):
                self._scan(expr)


def _operands(expr: Expr) -> Iterator[str]:
    """The names whose magnitude reaches the value; not those in subscripts or conditions."""
    match expr:
        case Var():
            yield expr.name
        case Load():
            yield expr.tensor
        case Select():
            yield from _operands(expr.then)
            yield from _operands(expr.otherwise)
        case Let():
            yield from _operands(expr.body)
        case Reduce():
            yield from _operands(expr.ranges[0].var if expr.reducer.finds_index else expr.value)
        case Apply() | Cast() if expr.dtype is not DType.BOOL:
            for child in children(expr):
                yield from _operands(child)
