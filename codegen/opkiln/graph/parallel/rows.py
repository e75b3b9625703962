"""Whether the positions along one axis are independent, so that any slice of them can run by itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.graph.parallel.accesses import Access, Statement, accesses, described, what_links_iterations
from opkiln.graph.parallel.model import IllegalScheme
from opkiln.ir import dependence
from opkiln.ir.construct import plus, whole_axis
from opkiln.ir.expressions import FALSE, Apply, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Requirement, Tensor
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Define, For, Loop, Store
from opkiln.ir.traverse import (
    loads,
    reductions,
    walk_steps,
)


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
        stores = (access for access in accesses(statement) if isinstance(access, Store))
        return {span.var for span in self._along(spans, list(stores))}

    def tested_indices(self, condition: Expr) -> set[Var]:
        """The own indices of a condition that holds for the whole if it holds for each piece."""
        match condition:
            case Apply("and", (first, second)):
                return self.tested_indices(first) | self.tested_indices(second)
            case Select(first, second, otherwise) if otherwise == FALSE:
                return self.tested_indices(first) | self.tested_indices(second)
            case Reduce(Reducer.ALL):
                own = [span.var for span in self._along(condition.ranges, list(loads(condition)))]
                return set(own[:1]) or self.tested_indices(condition.value)
        return set()

    def _along(self, spans: Iterable[Range], touched: Sequence[Access]) -> Iterator[Range]:
        subscripts = {a.indices[self.axes[a.tensor]] for a in touched if a.tensor in self.axes}
        return (
            span for span in spans if span.var in subscripts and span == whole_axis(span.var, self.extent)
        )

    def propagated(self, statements: Sequence[Statement], tensors: Mapping[str, Tensor]) -> "Rows":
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
        return self if axes == self.axes else replace(self, axes=axes).propagated(statements, tensors)

    def check(self, statements: Sequence[Statement], requirements: Sequence[Requirement]) -> None:
        for statement in statements:
            own = self.own_indices(statement)
            self._check_accesses(accesses(statement), own)
            if isinstance(statement, Loop):
                self._check_loop(statement, own)
            elif any(span.var in own for each in reductions(statement.value) for span in each.ranges):
                raise IllegalScheme(f"`{spelling(statement.target)}` reduces over every {self.noun}")
        for requirement in requirements:
            try:
                self._check_accesses(loads(requirement.condition), self.tested_indices(requirement.condition))
            except IllegalScheme:
                reason = f"`requires: {requirement.source.text}` looks at more than one {self.noun} at once"
                raise IllegalScheme(reason, requirement.source.location) from None

    def _check_accesses(self, touched: Iterable[Access], own: Set[Var]) -> None:
        for access in sorted(touched, key=lambda access: isinstance(access, Load)):  # a store says more
            if access.tensor in self.axes and access.indices[self.axes[access.tensor]] not in own:
                where = (
                    f"at another {self.noun} than the one being computed" if own else f"at any {self.noun}"
                )
                raise IllegalScheme(
                    f"{described(access)} {where}, so no piece can stand alone", access.location
                )

    def _check_loop(self, loop: Loop, own: Set[Var]) -> None:
        location = loop.source.location
        for carried in loop.carried:
            axis = self.axes.get(carried.initial or "")
            if axis is not None and axis != self.axes.get(carried.tensor):
                raise IllegalScheme(f"`{spelling(carried.tensor)}` starts from every {self.noun}", location)
        for step in walk_steps(loop.body):
            if not isinstance(step, For) or step.range.var not in own:
                continue
            self._check_accesses(dependence.accesses(step.body), {step.range.var})
            for access in dependence.accesses(step.body):
                if isinstance(access, Store) and access.tensor not in self.axes:
                    raise IllegalScheme(f"{described(access)} by more than one {self.noun}", access.location)
            if link := what_links_iterations(step, loop):
                raise IllegalScheme(link, location)

    def in_piece(self, statement: Statement, size: Var, origin: Var, others: Mapping[Var, Expr]) -> Statement:
        """Own indices run up to `size`, and count from `origin` wherever they do not subscript a cut axis."""
        return _Piece(self.axes, self.own_indices(statement), size, origin, others).statement(statement)

    def tested_in_piece(
        self, requirement: Requirement, size: Var, origin: Var, others: Mapping[Var, Expr]
    ) -> Requirement:
        piece = _Piece(self.axes, self.tested_indices(requirement.condition), size, origin, others)
        return replace(requirement, condition=piece.expr(requirement.condition))


@dataclass(frozen=True)
class _Piece(Renaming):
    axes: Mapping[str, int]
    own: Set[Var]
    size: Var
    origin: Var
    others: Mapping[Var, Expr]

    def variable(self, var: Var) -> Expr:
        return plus(var, self.origin) if var in self.own else self.others.get(var, var)

    def bound(self, var: Var) -> Var:
        return var

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        cut = self.axes.get(tensor)
        return tuple(index if axis == cut else self.expr(index) for axis, index in enumerate(indices))

    def ranges(self, span: Range) -> tuple[Range, ...]:
        return (replace(span, stop=self.size),) if span.var in self.own else super().ranges(span)
