"""`split_by_length`: pieces of whole segments, each with the keys that belong to it.

The body is restated as if each key's data belonged to its segment. That is possible if every key is read
within its segment, and its position is used for nothing else. What remains is a split along the segments.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from opkiln.graph.parallel.accesses import Access, Statement, described, plain_statements, variables_of
from opkiln.graph.parallel.batches import cut_of, in_parts, sizes_anything_else
from opkiln.graph.parallel.model import IllegalScheme, LengthSplit
from opkiln.graph.parallel.offsets import LENGTH, START, Offsets
from opkiln.graph.parallel.rows import Rows
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import minus, plus, whole_axis
from opkiln.ir.expressions import COMPARISONS, ZERO, Apply, Expr, Load, Range, Reduce, Select, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import spelling
from opkiln.ir.program import Program, Requirement
from opkiln.ir.statements import Assign, Define, For, If, Step, Store
from opkiln.ir.traverse import free_vars, map_children, map_range, walk
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType

_ORIGIN, _PIECE = Var("segment.origin"), Var("segment.count")


def split_by_length(program: Program, key: str, length: str) -> LengthSplit:
    segments, keys = _size_of(length, program), _size_of(key, program)
    if segments == keys or len(program.tensors[length].shape) != 1:
        raise IllegalScheme(f"`{length}` is not a list of lengths, one for each segment of `{key}`")
    offsets = Offsets(length)
    statements = [s for s in plain_statements(program) if not (isinstance(s, Define) and offsets.learn(s))]
    by_segment, by_key = _axes_of(segments, program), _axes_of(keys, program)
    for port in program.signature.outputs:
        if port.name in offsets.shifts or (port.name in by_segment) == (port.name in by_key):
            reason = f"the output `{port.name}` does not belong to single segments or keys"
            raise IllegalScheme(reason, port.location)

    rewriter = _SegmentRewriter(program, offsets, segments, keys, by_key)
    statements = [rewriter.statement(statement) for statement in statements]
    tested = (each for each in program.requirements if not rewriter.is_balance(each.condition))
    requirements = [rewriter.requirement(requirement) for requirement in tested]
    rows = Rows(segments, {**by_segment, **by_key}, "segment")
    rows.check(statements, requirements)

    for statement in statements:
        used = variables_of([rows.in_piece(statement, _PIECE, _ORIGIN, {})])
        _refuse_counting(used & {_ORIGIN, segments, keys}, statement.source.location)
    for requirement in requirements:
        used = free_vars(rows.tested_in_piece(requirement, _PIECE, _ORIGIN, {}).condition)
        _refuse_counting(used & {_ORIGIN, segments, keys}, requirement.source.location)
    others = replace(program, tensors={n: t for n, t in program.tensors.items() if n not in offsets.shifts})
    for size, axes in ((segments, by_segment), (keys, by_key)):
        if sizes_anything_else(size, others, axes) or by_segment.keys() & by_key.keys():
            raise IllegalScheme(f"`{size.name}` decides other sizes, which a piece would get wrong")

    piece = in_parts(program, rows.axes, [segments, keys])
    return LengthSplit(piece, length, cut_of(program, segments, by_segment), cut_of(program, keys, by_key))


def _size_of(port: str, program: Program) -> Var:
    tensor = program.tensors[port]
    if tensor.batched or not tensor.shape or not isinstance(tensor.shape[0], Var):
        raise IllegalScheme(f"the first axis of `{port}` is not a size of its own, such as `L`")
    return tensor.shape[0]


def _axes_of(size: Var, program: Program) -> dict[str, int]:
    return {name: t.shape.index(size) for name, t in program.tensors.items() if size in t.shape}


def _refuse_counting(used: Set[Var], location: Location) -> None:
    if used:
        raise IllegalScheme(
            "it uses the number of a segment, or of all segments or keys, as a value", location
        )


@dataclass(frozen=True)
class _Place:
    """`segment` is the index of the segment at hand, and `any_key` one that runs over all the keys.

    The index of a range that starts at `START` is `shifted`: it counts from there.
    """

    facts: Facts
    location: Location
    segment: Var | None = None
    any_key: Var | None = None
    shifted: tuple[Var, ...] = ()

    def where(self, condition: Expr, holds: bool = True) -> "_Place":
        return replace(self, facts=self.facts.assuming(condition) if holds else self.facts.denying(condition))


@dataclass(frozen=True)
class _SegmentRewriter:
    program: Program
    offsets: Offsets
    segments: Var
    keys: Var
    by_key: Mapping[str, int]

    def is_balance(self, condition: Expr) -> bool:
        """Whether it says that the lengths add up to the keys, which is how pieces are made."""
        match condition:
            case Apply("eq", (a, b)):
                sides = ((a, b), (b, a))
                return any(
                    self.offsets.segments_summed(x) == self.segments and y == self.keys for x, y in sides
                )
            case Select(first, second, _) | Apply("and", (first, second)):
                return self.is_balance(first) and self.is_balance(second)
        return False

    def requirement(self, requirement: Requirement) -> Requirement:
        place = self._outermost(requirement.source.location)
        return replace(requirement, condition=self._expr(requirement.condition, place))

    def statement(self, statement: Statement) -> Statement:
        place = self._outermost(statement.source.location)
        if not isinstance(statement, Define):
            return replace(statement, body=self._steps(statement.body, place))
        for index, size in zip(statement.indices, self.program.tensors[statement.target].shape, strict=True):
            _, place = self._enter(whole_axis(index, size), place)
        return replace(statement, value=self._expr(statement.value, place))

    def _outermost(self, location: Location) -> _Place:
        return _Place(Facts.of(self.program).with_symbols(LENGTH), location)

    def _enter(self, span: Range, place: _Place) -> tuple[Range, _Place]:
        if place.segment is None and place.any_key is None:
            if span == whole_axis(span.var, self.segments):
                return span, replace(place, segment=span.var)
            if span == whole_axis(span.var, self.keys):
                return replace(span, stop=self.segments), replace(place, any_key=span.var)
        relative = map_range(span, lambda bound: self._relative(bound, place))
        if START in free_vars(relative.start):
            relative = replace(relative, start=minus(relative.start, START), stop=minus(relative.stop, START))
            place = replace(place, shifted=(*place.shifted, span.var))
        restated = map_range(relative, lambda bound: self._restated(bound, place))
        return restated, replace(place, facts=place.facts.within(relative))

    def _steps(self, steps: tuple[Step, ...], place: _Place) -> tuple[Step, ...]:
        return tuple(self._step(step, place) for step in steps)

    def _step(self, step: Step, place: _Place) -> Step:
        match step:
            case Assign(var, value):
                return Assign(var, self._expr(value, place))
            case Store(tensor, indices, value, location):
                relative = tuple(self._relative(index, place) for index in indices)
                indices = self._subscripts(replace(step, indices=relative), place)
                return Store(tensor, indices, self._expr(value, place), location)
            case For(span, body):
                span, inside = self._enter(span, place)
                return For(span, self._steps(body, inside))
            case If(condition, then, otherwise):
                condition = self._relative(condition, place)
                taken = self._steps(then, place.where(condition))
                skipped = self._steps(otherwise, place.where(condition, holds=False))
                return If(self._restated(condition, place), taken, skipped)
        return step

    def _expr(self, expr: Expr, place: _Place) -> Expr:
        return self._restated(self._relative(expr, place), place)

    def _relative(self, expr: Expr, place: _Place) -> Expr:
        """In terms of the segment at hand. Reductions are left for `_restated`, which enters their ranges."""
        if place.segment is None:
            return expr
        return _shifted(self.offsets.within(expr, place.segment), place.shifted)

    def _restated(self, expr: Expr, place: _Place) -> Expr:
        match expr:
            case Var() if expr == START:
                raise IllegalScheme(
                    "it uses the position of a key among all the keys as a value", place.location
                )
            case Var() if expr == LENGTH and place.segment:
                return Load(self.offsets.length, (place.segment,), DType.INT64)
            case Load():
                return replace(expr, indices=self._subscripts(expr, place))
            case Select(condition, then, otherwise):
                taken = self._restated(then, place.where(condition))
                skipped = self._restated(otherwise, place.where(condition, holds=False))
                return Select(self._restated(condition, place), taken, skipped)
            case Reduce():
                return self._reduction(expr, place)
        return map_children(expr, lambda child: self._restated(child, place))

    def _reduction(self, reduction: Reduce, place: _Place) -> Reduce:
        clauses: list[Range | Expr] = []
        for clause in reduction.clauses:
            if isinstance(clause, Range):
                span, place = self._enter(clause, place)
                clauses.append(span)
                if reduction.reducer.finds_index and span.var in place.shifted:
                    self._restated(START, place)
            else:
                condition = self._relative(clause, place)
                clauses.append(self._restated(condition, place))
                place = place.where(condition)
        return Reduce(reduction.reducer, tuple(clauses), self._expr(reduction.value, place))

    def _subscripts(self, access: Access, place: _Place) -> tuple[Expr, ...]:
        if access.tensor in self.offsets.shifts:
            raise IllegalScheme(
                f"{described(access)} for another segment than the one being computed", access.location
            )
        if place.any_key in access.indices and self.segments in self.program.tensors[access.tensor].shape:
            raise IllegalScheme(f"{described(access)} at the position of a key", access.location)
        return tuple(
            self._owner(index, access, place)
            if axis == self.by_key.get(access.tensor)
            else self._restated(index, place)
            for axis, index in enumerate(access.indices)
        )

    def _owner(self, index: Expr, access: Access, place: _Place) -> Var:
        if place.any_key and index == place.any_key:
            return place.any_key
        offset = minus(index, START)
        if place.segment and START not in free_vars(offset) and place.facts.proves_inside(offset, LENGTH):
            return place.segment
        length = spelling(self.offsets.length)
        raise IllegalScheme(
            f"{described(access)} where it may be outside the segment that `{length}` gives", access.location
        )


def _shifted(expr: Expr, indices: tuple[Var, ...]) -> Expr:
    """Counts `indices` from `START`, and cancels that in differences and comparisons."""
    if isinstance(expr, Reduce):
        return expr
    if isinstance(expr, Var):
        return plus(expr, START) if expr in indices else expr
    expr = map_children(expr, lambda child: _shifted(child, indices))
    if not isinstance(expr, Apply) or not expr.operands[0].dtype.is_integer or START not in walk(expr):
        return expr
    if expr.function in COMPARISONS:
        return Apply(expr.function, (minus(*expr.operands), ZERO))
    return Polynomial.of(expr).expr
