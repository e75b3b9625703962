"""Rematerialisation: a product that is summed along both of its axes is computed twice, and never stored.

    p[i, j] = exp(sum(q[i, d] * k[j, d] for d) - top[i])
    dq[i, d] = sum(p[i, j] * k[j, d] for j)
    dk[j, d] = sum(p[i, j] * q[i, d] for i)
becomes
    p1[i, j] = exp(sum(q[i, d] * k[j, d] for d) - top[i]); dq[i, d] = sum(p1[i, j] * k[j, d] for j)
    p2[j, i] = exp(sum(q[i, d] * k[j, d] for d) - top[i]); dk[j, d] = sum(p2[j, i] * q[i, d] for i)

Each line is a *phase*, which needs only one row of its copy at a time, and so can be a tile group.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from opkiln.ir.checks import Guard, can_fail
from opkiln.ir.construct import all_of, constant, whole_axis
from opkiln.ir.expressions import BATCH_INDEX, Apply, Expr, Load, Range, Reduce, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.schedule import Schedule
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import (
    free_vars,
    loads,
    reductions,
    replace_all,
    substitute,
    tensors_read,
    tensors_written,
    transform,
)
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product
from opkiln.passes.hoist_reductions import structure
from opkiln.passes.inline import Statement, define_over, inline, inline_workspaces
from opkiln.passes.pairwise import Pairwise, find_pairwise
from opkiln.passes.simplify import simplify_expr
from opkiln.passes.tile_groups import Phase


class _MustBeStored(Exception):
    pass


# Whether a back end gains from the rewritten statements and their phases.
Policy = Callable[[Sequence[Define | Loop], Sequence[Phase], Context], bool]


def _has_several(statements: Sequence[Define | Loop], phases: Sequence[Phase], context: Context) -> bool:
    """With one phase, the CPU gains nothing over the tile group that the statements make as they are."""
    return len(phases) > 1


def rematerialise(
    statements: Sequence[Statement], context: Context, gains: Policy = _has_several
) -> tuple[list[Statement], list[Phase]]:
    guards = [each for each in statements if isinstance(each, Guard)]
    body = [each for each in statements if not isinstance(each, Guard)]
    if guards != list(statements[: len(guards)]):
        return list(statements), []
    phases: list[Phase] = []
    seen: set[str] = set()
    while pairwise := find_pairwise(body, seen, context):
        seen.update(pairwise)
        trial = replace(context, tensors=dict(context.tensors))
        try:
            rewritten, found = _Rewriter(pairwise, trial).run(body)
        except _MustBeStored:
            continue
        if gains(rewritten, found, trial) and context.wants("rematerialise", next(iter(pairwise))):
            context.tensors |= trial.tensors
            context.reasons |= dict.fromkeys(pairwise, "each pass over it computes its tiles again")
            body, phases = rewritten, phases + found
            seen.update(name for phase in found for name in phase.names)
    return [*guards, *body], phases


@dataclass(frozen=True)
class _Read:
    """A reader's `subscripts` of the pairwise tensors. It takes all `columns` for each place of `leading`."""

    subscripts: tuple[Expr, ...]
    leading: tuple[Range, ...]
    columns: Range

    @property
    def axes(self) -> tuple[Range, ...]:
        return (*self.leading, self.columns)

    @property
    def key(self) -> Hashable:
        numbers: dict[Var, Hashable] = {axis.var: n for n, axis in enumerate(self.axes)}
        return tuple(axis.stop for axis in self.axes), *(structure(at, numbers) for at in self.subscripts)


@dataclass
class _Phase:
    """`copies` has the member for each pairwise tensor. The statements `after` need the members' results."""

    key: Hashable = None
    shape: tuple[Expr, ...] = ()
    members: dict[str, Define] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)
    after: list[Define | Loop] = field(default_factory=list)


class _Rewriter:
    def __init__(self, pairwise: Pairwise, context: Context) -> None:
        self.pairwise, self.context = pairwise, context
        self.phases = [_Phase()]  # the first holds only what needs no copy
        self.numbers: dict[str, int] = {}  # of the last phase that each tensor depends on

    def run(self, statements: Iterable[Define | Loop]) -> tuple[list[Define | Loop], list[Phase]]:
        for statement in statements:
            if not isinstance(statement, Define):
                if not tensors_read(statement).isdisjoint(self.pairwise):
                    raise _MustBeStored
                self._place(statement)
            elif statement.target in self.context.results and self._is_map(statement):
                self._result(statement)
            elif statement.target not in self.pairwise:
                self._reader(statement)
        members = [self._inlined(phase) for phase in self.phases]
        ordered = [s for own, phase in zip(members, self.phases, strict=True) for s in (*own, *phase.after)]
        return ordered, [
            Phase(tuple(each.target for each in own), len(phase.shape) - 1, frozenset(phase.copies.values()))
            for own, phase in zip(members[1:], self.phases[1:], strict=True)
        ]

    def _is_map(self, define: Define) -> bool:
        reads = self._reads(define.value)
        return define.target in self.pairwise or (
            bool(reads) and all(at.indices == define.indices for at in reads)
        )

    def _result(self, define: Define) -> None:
        """Such as the gradient of a mask. It has a phase to itself, which calls that omit it can skip."""
        if define.target not in self.context.program.signature.skippable:
            raise _MustBeStored
        *leading, columns = self._axes(define)
        read = _Read(define.indices, tuple(leading), columns)
        self.phases.append(phase := _Phase(shape=tuple(axis.stop for axis in leading)))
        self._add(replace(define, value=self._on_copies(define.value, read, phase)), phase)

    def _reader(self, define: Define) -> None:
        while reduction := next((r for r in reductions(define.value) if self._reads(r)), None):
            if not (value := self._summed(reduction, define)):
                return
            define = replace(define, value=replace_all(define.value, reduction, value))
        # Single elements, such as the logit of a label, are computed where they are read.
        for producer in reversed(self.pairwise.values()):
            if producer.target in tensors_read(define):
                if len(define.indices) >= len(producer.indices):
                    raise _MustBeStored
                inlined = inline(producer, define, self.context)
                assert isinstance(inlined, Define)
                define = inlined
        self._place(define)

    def _summed(self, reduction: Reduce, define: Define) -> Expr | None:
        """Gives the sum along the columns to a phase. None if that is all there is to the definition."""
        context, read = self.context, self._read(reduction, define)
        outside = tuple(span for span in reduction.ranges if span in read.leading)
        own = [span for span in self._axes(define) if span not in read.leading]
        axes = (*read.leading, *(span for span in own if span.var in free_vars(reduction)))
        along = replace(
            reduction, clauses=(*(r for r in reduction.ranges if r not in outside), *reduction.filters)
        )
        facts = context.facts.within(*axes)
        is_closed = free_vars(along) <= facts.order.keys() and is_safe(along, facts, context.tensors)
        if not is_closed or (outside and reduction.reducer.finds_index) or len(list(reductions(along))) > 1:
            raise _MustBeStored

        phase = self._phase_for(along, read)
        value = self._on_copies(along, read, phase)
        assert isinstance(value, Reduce)
        value = self._with_masked_operand(value, read, phase, define)
        if define.value == reduction and axes == self._axes(define):
            self._add(replace(define, value=value), phase)
            return None
        hint = f"{spelling(define.target)}_{reduction.reducer}"
        self._add(partial := define_over(hint, axes, value, define.source, context), phase)
        total = Load(partial.target, tuple(axis.var for axis in axes), reduction.dtype)
        return Reduce(reduction.reducer, outside, total) if outside else total

    def _read(self, reduction: Reduce, define: Define) -> _Read:
        first, *others = self._reads(reduction)
        *outer, row, column = first.indices
        sizes = dict(zip(first.indices, self.context.tensors[first.tensor].shape, strict=True))
        summed = {span.var for span in reduction.ranges}
        row, column = (row, column) if column in summed else (column, row)
        spans: dict[Expr, Range] = {span.var: span for span in (*self._axes(define), *reduction.ranges)}
        used = list(dict.fromkeys(var for at in outer for var in spans if var in free_vars(at)))
        if column not in summed or row not in spans or len({*used, row, column}) < len(used) + 2:
            raise _MustBeStored
        assert isinstance(column, Var)
        read = _Read(
            first.indices, tuple(spans[var] for var in (*used, row)), whole_axis(column, sizes[column])
        )
        facts = self.context.facts
        is_box = all(a == whole_axis(a.var, a.stop) and facts.is_symbolic(a.stop) for a in read.leading)
        is_alike = all(other.indices == first.indices for other in others) and row != BATCH_INDEX
        if not (is_box and is_alike and is_safe(first, facts.within(*read.axes), self.context.tensors)):
            raise _MustBeStored
        return read

    def _phase_for(self, reduction: Reduce, read: _Read) -> _Phase:
        """The latest with such copies, if all that it needs is ready there, a row at a time."""
        needs = [at for at in self._operands(reduction, read) if at.tensor not in self.pairwise]
        rows = tuple(axis.var for axis in read.leading)
        for number, phase in reversed(list(enumerate(self.phases))):
            if phase.key == read.key and all(self._is_ready(at, rows, number) for at in needs):
                return phase
        self.phases.append(_Phase(read.key, tuple(axis.stop for axis in read.leading)))
        return self.phases[-1]

    def _operands(self, expr: Expr, read: _Read) -> list[Load]:
        """Those of the pairwise tensors that it needs, too."""
        found, needed = list(loads(expr)), {at.tensor for at in loads(expr)}
        for name, define in reversed(self.pairwise.items()):
            if name in needed:
                found += loads(
                    substitute(define.value, dict(zip(define.indices, read.subscripts, strict=True)))
                )
                needed |= tensors_read(define)
        return found

    def _is_ready(self, load: Load, rows: tuple[Expr, ...], number: int) -> bool:
        if load.tensor in self.phases[number].members:
            return load.indices[: len(rows)] == rows
        return self.numbers.get(load.tensor, 0) < number

    def _on_copies(self, expr: Expr, read: _Read, phase: _Phase) -> Expr:
        indices = tuple(axis.var for axis in read.axes)

        def copied(node: Expr) -> Expr:
            is_pairwise = isinstance(node, Load) and node.tensor in self.pairwise
            return (
                Load(phase.copies[node.tensor], indices, node.dtype)
                if isinstance(node, Load) and is_pairwise
                else node
            )

        needed = {at.tensor for at in self._operands(expr, read)} - phase.copies.keys()
        for name, define in (item for item in self.pairwise.items() if item[0] in needed):
            value = substitute(define.value, dict(zip(define.indices, read.subscripts, strict=True)))
            copy = define_over(name, read.axes, transform(value, copied), define.source, self.context)
            phase.copies[name] = copy.target
            self._add(copy, phase)
        return transform(expr, copied)

    def _with_masked_operand(self, total: Reduce, read: _Read, phase: _Phase, define: Define) -> Reduce:
        """By the chain rule a factor of zero drops a term, so the product can do without its filter."""
        match total.value:
            case Apply("chain_mul", operands) if total.filters:
                facts = self.context.facts.within(*read.axes)
                operand = next(
                    (at for at in operands if isinstance(at, Load) and at.tensor in phase.copies.values()),
                    None,
                )
                if not operand:
                    return total
                masked = Select(all_of(total.filters), operand, constant(0, operand.dtype))
                plain, tensors = replace(total, clauses=total.ranges), self.context.tensors
                if not (free_vars(masked) <= facts.order.keys() and is_safe(masked, facts, tensors)):
                    return total
                if not is_safe(
                    plain,
                    self.context.facts.within(*dict.fromkeys((*read.leading, *self._axes(define)))),
                    tensors,
                ):
                    return total
                copy = define_over(operand.tensor, read.axes, masked, define.source, self.context)
                phase.copies[copy.target] = copy.target
                self._add(copy, phase)
                return replace(
                    plain, value=replace_all(total.value, operand, replace(operand, tensor=copy.target))
                )
        return total

    def _place(self, statement: Define | Loop) -> None:
        """In the last phase that it depends on, if it takes only its own row of that, and else after it."""
        number = max((self.numbers.get(name, 0) for name in tensors_read(statement)), default=0)
        phase = self.phases[number]
        if number and isinstance(statement, Define) and self._is_row_of(statement, number):
            self._add(statement, phase)
        else:
            phase.after.append(statement)
            self.numbers |= dict.fromkeys(tensors_written(statement), number)

    def _is_row_of(self, define: Define, number: int) -> bool:
        shape = self.phases[number].shape
        rows, reads = define.indices[: len(shape)], list(loads(define.value))
        return (
            self.context.tensors[define.target].shape[: len(shape)] == shape
            and all(at.tensor != define.target and self._is_ready(at, rows, number) for at in reads)
            and not (can_fail(define) or find_product(define, self.context))
        )

    def _add(self, define: Define, phase: _Phase) -> None:
        phase.members[define.target] = define
        self.numbers[define.target] = next(n for n, each in enumerate(self.phases) if each is phase)

    def _inlined(self, phase: _Phase) -> list[Define]:
        """Maps join the map that reads them. Products read and write their tiles in place."""
        copies = set(phase.copies.values())

        def why_store(producer: Define, readers: Sequence[Define | Loop], _: Context) -> str | None:
            is_map = producer.target in copies and not any(reductions(producer.value))
            match readers:
                case [Define(target)] if is_map and target in copies:
                    return None
            return "it is computed for one tile at a time"

        # These are no choices of a schedule, which may not want the phases at all.
        unscheduled = replace(self.context, schedule=Schedule(), choices={}, reasons={})
        found = inline_workspaces(list(phase.members.values()), unscheduled, why_store)
        defines = (each for each in found if isinstance(each, Define))
        return [replace(each, value=simplify_expr(each.value, self.context.fresh)) for each in defines]

    def _reads(self, expr: Expr) -> list[Load]:
        return [at for at in loads(expr) if at.tensor in self.pairwise]

    def _axes(self, define: Define) -> tuple[Range, ...]:
        return tuple(map(whole_axis, define.indices, self.context.tensors[define.target].shape))
