"""Evaluating expressions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opkiln.ir.checks import Asserted
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Load, Range, Reduce, Select, Var
from opkiln.ir.traverse import free_vars
from opkiln.reference.casts import cast, rounded
from opkiln.reference.floats import Precision, apply_float
from opkiln.reference.frames import Frame, Trips
from opkiln.reference.integers import apply_integer
from opkiln.reference.reductions import Runs, identity, reduce_runs
from opkiln.reference.values import Array, Value, all_exact, distance, total_error, working_dtype
from opkiln.spec.dtypes import DType

Place = tuple[Array, ...] | tuple[slice, ...]


class Undecidable(Exception):
    """Whether the call fails, or how large an output is, hangs on a near-tie."""


class OverBudget(Exception):
    pass


@dataclass(frozen=True)
class Budget:
    """`terms` counts elements, reduced terms and iterations; `steps`, the interpreter's own operations."""

    terms: float = math.inf
    steps: float = math.inf


class Machine:
    """The tensors made so far, and what has been spent on them. Inputs keep the dtypes that they came in."""

    def __init__(self, budget: Budget | None = None, slack: float = 1.0) -> None:
        self.tensors: dict[str, Value] = {}
        self.unfinished: dict[str, Array] = {}  # of a recurrence: the elements that may not be read yet
        self.doubted = False  # a near-tie has decided a branch, a range or a subscript
        self.terms = 0.0
        self.steps = 0
        self._budget = budget or Budget()
        self._precisions = {
            DType.FLOAT32: Precision.of(np.float32, slack),
            DType.FLOAT64: Precision.of(np.float64, slack),
        }

    def spend(self, terms: float) -> None:
        self.terms += terms
        if self.terms > self._budget.terms or self.steps > self._budget.steps:
            raise OverBudget

    def value(self, expr: Expr, frame: Frame) -> Value:
        """`frame` has at least one lane."""
        self.steps += 1
        match expr:
            case Var():
                return frame[expr.name]
            case Const():
                return Value.constant(expr.value, expr.dtype)
            case Asserted(_, (condition,), message):
                holds = self.value(condition, frame)
                self.doubts([holds])
                if not holds.data.all():
                    raise ValueError(message.format())
                return Value(holds.data)
            case Apply():
                operands = [self.value(operand, frame) for operand in expr.operands]
                if (dtype := expr.operands[0].dtype).is_float:
                    return apply_float(expr.function, operands, self._precisions[dtype.computed_as])
                return apply_integer(expr.function, operands)
            case Load():
                return self._load(expr, frame)
            case Cast():
                return cast(self.value(expr.value, frame), expr.value.dtype, expr.dtype)
            case Select():
                return self._select(expr, frame)
            case Let():
                return self.value(expr.body, frame.binding(expr.var.name, self.value(expr.value, frame)))
            case Reduce():
                return self._reduce(expr, frame)

    def allocate(self, name: str, dtype: DType, shape: tuple[int, ...]) -> None:
        self.tensors[name] = Value(np.zeros(shape, working_dtype(dtype)), np.zeros(shape))

    def store(self, name: str, place: Place, value: Value, dtype: DType) -> None:
        """Lanes that store together have different places."""
        tensor, value = self.tensors[name], rounded(value, dtype)
        tensor.data[place] = value.data if place else value.data[0]
        tensor.bound[place] = value.bound if place else value.bound[0]

    def locate(self, name: str, indices: Sequence[Expr], frame: Frame) -> tuple[tuple[Array, ...], Array]:
        """Checked subscripts, and the lanes in which they hang on a near-tie."""
        subscripts = [self.value(index, frame) for index in indices]
        doubtful = self.doubts(subscripts)
        for axis, (subscript, size) in enumerate(zip(subscripts, self.tensors[name].data.shape, strict=True)):
            outside = subscript.data.view(np.uint64) >= size  # as is a negative one, read as unsigned
            if np.count_nonzero(outside):
                index = subscript.data[outside][0]
                raise IndexError(f"index {index} is outside axis {axis} of {name}, which has size {size}")
        return tuple(subscript.data for subscript in subscripts), doubtful

    def doubts(self, deciders: Sequence[Value]) -> Array:
        """The lanes in which a kernel could decide otherwise."""
        if all_exact(deciders):
            return np.zeros(1, bool)
        doubtful = total_error(deciders) > 0
        self.doubted |= bool(doubtful.any())
        return doubtful

    def trips(self, span: Range, frame: Frame) -> Trips:
        parts = [self.value(part, frame).spread(frame.lanes) for part in (span.start, span.stop, span.step)]
        doubtful = np.broadcast_to(self.doubts(parts), frame.lanes)
        start, stop, step = (part.data for part in parts)
        if not step.all():
            raise ValueError(f"the range of {span.var.name} has a step of 0")
        count = np.maximum(-((start - stop) // step), 0)
        return Trips(start, step, count, doubtful)

    def _load(self, load: Load, frame: Frame) -> Value:
        place, doubtful = self.locate(load.tensor, load.indices, frame)
        if load.tensor in self.unfinished and self.unfinished[load.tensor][place].any():
            raise IndexError(f"the recurrence of {load.tensor} reads an element that is not earlier")
        tensor = self.tensors[load.tensor]
        value = Value(np.atleast_1d(tensor.data[place]).astype(working_dtype(load.dtype), copy=False))
        if tensor.error is not None:
            value = Value.within(value.data, np.atleast_1d(tensor.error[place]))
        return value.unknown_where(doubtful) if np.count_nonzero(doubtful) else value

    def _select(self, select: Select, frame: Frame) -> Value:
        condition = self.value(select.condition, frame)
        if condition.error is None and len(condition.data) == 1:
            return self.value(select.then if condition.data[0] else select.otherwise, frame)

        condition = condition.spread(frame.lanes)
        doubtful = self.doubts([condition])
        data, error = np.zeros(frame.lanes, working_dtype(select.dtype)), np.zeros(frame.lanes)
        sides = (
            (condition.data, select.then, select.otherwise),
            (~condition.data, select.otherwise, select.then),
        )
        for taken, branch, other in sides:
            if len(lanes := np.flatnonzero(taken)):
                value = self.value(branch, frame.pick(lanes))
                data[lanes], error[lanes] = value.data, value.bound
            if len(lanes := np.flatnonzero(taken & doubtful)):
                error[lanes] = np.maximum(error[lanes], self._reach(other, frame.pick(lanes), data[lanes]))
        return Value.within(data, error)

    def _reach(self, branch: Expr, frame: Frame, taken: Array) -> Array:
        """How far from `taken` a kernel lands if it takes `branch` instead."""
        try:
            value = self.value(branch, frame)
        except (IndexError, ValueError):
            return np.full(frame.lanes, np.inf)
        reach: Array = distance(value.data, taken) + value.bound
        return reach

    def _reduce(self, reduce: Reduce, frame: Frame) -> Value:
        if frame.lanes > 1 and all(len(frame[var.name].data) == 1 for var in free_vars(reduce)):
            frame = frame.pick(np.zeros(1, np.int64))
        data = np.full(frame.lanes, identity(reduce.reducer, reduce.dtype), working_dtype(reduce.dtype))
        error, doubtful = np.zeros(frame.lanes), np.zeros(frame.lanes, bool)
        precision = self._precisions.get(reduce.value.dtype.computed_as)

        def pieces() -> Iterator[Runs]:
            for inner, owner in self._expand(reduce.clauses, frame, np.arange(frame.lanes), doubtful):
                position = inner[reduce.ranges[0].var.name].spread(inner.lanes).data
                yield Runs(owner, position, self.value(reduce.value, inner).spread(inner.lanes))

        for runs in _whole_runs(pieces()):
            value = reduce_runs(reduce.reducer, runs, precision)
            owners = runs.owner[runs.starts]
            data[owners], error[owners] = value.data, value.bound
        return Value.within(data, np.where(doubtful, np.inf, error))

    def _expand(
        self, clauses: Sequence[Range | Expr], frame: Frame, owner: Array, doubtful: Array
    ) -> Iterator[tuple[Frame, Array]]:
        """A lane for each term, with the result that it belongs to. Marks the results in doubt."""
        if not clauses:
            yield frame, owner
        elif isinstance(clause := clauses[0], Range):
            trips = self.trips(clause, frame)
            self.spend(float(trips.count.sum(dtype=np.float64)))
            doubtful[owner[trips.doubtful]] = True
            for lanes, position in trips.chunks():
                inner = frame.pick(lanes).binding(clause.var.name, Value(position))
                yield from self._expand(clauses[1:], inner, owner[lanes], doubtful)
        else:
            keep = self.value(clause, frame).spread(frame.lanes)
            doubtful[owner[np.flatnonzero(self.doubts([keep]))]] = True
            if len(lanes := np.flatnonzero(keep.data)):
                yield from self._expand(clauses[1:], frame.pick(lanes), owner[lanes], doubtful)


def _whole_runs(pieces: Iterable[Runs]) -> Iterator[Runs]:
    """Cuts the pieces anew, so that no run is split between two."""
    pending: list[Runs] = []
    for piece in pieces:
        last_run = int(piece.starts[-1])
        if last_run:
            pending.append(_cut(piece, slice(last_run)))
        if pending and pending[-1].owner[-1] != piece.owner[-1]:
            yield _joined(pending)
            pending = []
        pending.append(_cut(piece, slice(last_run, None)))
    if pending:
        yield _joined(pending)


def _cut(runs: Runs, part: slice) -> Runs:
    return Runs(runs.owner[part], runs.position[part], Value(runs.terms.data[part], runs.terms.bound[part]))


def _joined(pieces: Sequence[Runs]) -> Runs:
    columns = zip(*((p.owner, p.position, p.terms.data, p.terms.bound) for p in pieces), strict=True)
    owner, position, data, error = map(np.concatenate, columns)
    return Runs(owner, position, Value.within(data, error))
