"""Whether the positions along one axis are independent, so that any stretch of them can run by itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.graph.parallel.accesses import (
    Access,
    Statement,
    accesses,
    map_subscripts,
    reads,
    spans_whole,
    step_accesses,
    transform_steps,
    what_links_iterations,
)
from opkiln.graph.parallel.model import Obstacle
from opkiln.ir.construct import plus
from opkiln.ir.expressions import FALSE, Apply, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Requirement, Tensor
from opkiln.ir.statements import Define, For, Loop, Step, Store
from opkiln.ir.traverse import map_statement, reductions, substitute, transform, walk_steps


@dataclass(frozen=True)
class Rows:
    """`axes` has the axis of each tensor that is cut; all those have the length `extent`.

    The index that runs along that axis in a statement is its *own*. A `noun` names one position, in messages.
    """

    extent: Expr
    axes: Mapping[str, int]
    noun: str = "position"

    def own_indices(self, statement: Statement) -> set[Var]:
        if isinstance(statement, Define):
            axis = self.axes.get(statement.target)
            return set() if axis is None else {statement.indices[axis]}
        spans = (step.range for step in walk_steps(statement.body) if isinstance(step, For))
        stores = (access for access in accesses(statement) if access.is_store)
        return {span.var for span in self._along(spans, list(stores))}

    def tested_indices(self, condition: Expr) -> set[Var]:
        """The own indices of a condition that holds for the whole if it holds for each piece."""
        match condition:
            case Apply("and", (first, second)):
                return self.tested_indices(first) | self.tested_indices(second)
            case Select(first, second, otherwise) if otherwise == FALSE:
                return self.tested_indices(first) | self.tested_indices(second)
            case Reduce(Reducer.ALL):
                own = [span.var for span in self._along(condition.ranges, list(reads(condition)))]
                return set(own[:1]) or self.tested_indices(condition.value)
        return set()

    def _along(self, spans: Iterable[Range], touched: Sequence[Access]) -> Iterator[Range]:
        subscripts = {a.indices[self.axes[a.tensor]] for a in touched if a.tensor in self.axes}
        return (span for span in spans if span.var in subscripts and spans_whole(span, self.extent))

    def spread(self, statements: Sequence[Statement], tensors: Mapping[str, Tensor]) -> "Rows":
        """Also cuts whatever is subscripted by an own index, and what a loop starts a cut tensor from."""
        axes = dict(self.axes)
        for statement in reversed(statements):
            own = self.own_indices(statement)
            for access in accesses(statement):
                for axis, index in enumerate(access.indices):
                    if index in own and tensors[access.tensor].shape[axis] == self.extent:
                        axes.setdefault(access.tensor, axis)
            for carried in statement.carried if isinstance(statement, Loop) else ():
                if carried.initial and carried.tensor in axes and tensors[carried.initial].shape:
                    axes.setdefault(carried.initial, axes[carried.tensor])
        return self if axes == self.axes else replace(self, axes=axes).spread(statements, tensors)

    def check(self, statements: Sequence[Statement], requirements: Sequence[Requirement]) -> None:
        for statement in statements:
            own = self.own_indices(statement)
            self._check_accesses(accesses(statement), own)
            if isinstance(statement, Loop):
                self._check_loop(statement, own)
            elif any(span.var in own for each in reductions(statement.value) for span in each.ranges):
                raise Obstacle(f"`{spelling(statement.target)}` reduces over every {self.noun}")
        for requirement in requirements:
            try:
                self._check_accesses(reads(requirement.condition), self.tested_indices(requirement.condition))
            except Obstacle:
                reason = f"`requires: {requirement.source.text}` looks at more than one {self.noun} at once"
                raise Obstacle(reason, requirement.source.location) from None

    def _check_accesses(self, touched: Iterable[Access], own: Set[Var]) -> None:
        for access in touched:
            if access.tensor in self.axes and access.indices[self.axes[access.tensor]] not in own:
                where = (
                    f"at another {self.noun} than the one being computed" if own else f"at any {self.noun}"
                )
                raise Obstacle(f"{access} {where}, so no piece can stand alone", access.location)

    def _check_loop(self, loop: Loop, own: Set[Var]) -> None:
        location = loop.source.location
        for carried in loop.carried:
            axis = self.axes.get(carried.initial or "")
            if axis is not None and axis != self.axes.get(carried.tensor):
                raise Obstacle(f"`{spelling(carried.tensor)}` starts from every {self.noun}", location)
        for step in walk_steps(loop.body):
            if not isinstance(step, For) or step.range.var not in own:
                continue
            self._check_accesses(step_accesses(step.body), {step.range.var})
            for access in step_accesses(step.body):
                if access.is_store and access.tensor not in self.axes:
                    raise Obstacle(f"{access} by more than one {self.noun}", access.location)
            if link := what_links_iterations(step, loop):
                raise Obstacle(link, location)

    def in_piece(self, statement: Statement, size: Var, origin: Var, others: Mapping[Var, Expr]) -> Statement:
        """Own indices run up to `size`, and count from `origin` wherever they do not subscript a cut axis."""
        return self._moved(statement, self.own_indices(statement), size, origin, others)

    def tested_in_piece(
        self, requirement: Requirement, size: Var, origin: Var, others: Mapping[Var, Expr]
    ) -> Requirement:
        holder = Define("", (), requirement.condition, requirement.source)
        moved = self._moved(holder, self.tested_indices(requirement.condition), size, origin, others)
        assert isinstance(moved, Define)
        return replace(requirement, condition=moved.value)

    def _moved(
        self, statement: Statement, own: Set[Var], size: Var, origin: Var, others: Mapping[Var, Expr]
    ) -> Statement:
        absolute = {var: plus(var, origin) for var in own}
        relative: dict[Expr, Expr] = {value: var for var, value in absolute.items()}

        def subscripts(access: Load | Store) -> tuple[Expr, ...]:
            cut = self.axes.get(access.tensor)
            return tuple(
                relative[index] if axis == cut else index for axis, index in enumerate(access.indices)
            )

        def shortened(span: Range) -> Range:
            return replace(span, stop=size) if span.var in own else span

        def in_expr(node: Expr) -> Expr:
            if isinstance(node, Reduce):
                clauses = (shortened(c) if isinstance(c, Range) else c for c in node.clauses)
                return replace(node, clauses=tuple(clauses))
            return node

        def in_step(step: Step) -> Step:
            return For(shortened(step.range), step.body) if isinstance(step, For) else step

        values = {**others, **absolute}
        statement = map_statement(statement, lambda expr: transform(substitute(expr, values), in_expr))
        statement = map_subscripts(statement, subscripts)
        if isinstance(statement, Loop):
            return replace(statement, body=transform_steps(statement.body, in_step))
        return statement
