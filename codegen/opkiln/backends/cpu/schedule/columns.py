"""Column sums in the pass that makes the rows, so that those need not be stored and read again.

    e[i, j] = exp(x[i, j])
    y[j] = sum(e[i, j] for i in range(N))
becomes
    for i: for j: partial[i // 32, j] += exp(x[i, j])
    y[j] = sum(partial[run, j] for run in range(runs))

The terms first become a statement of their own, which the fuser joins to the rows.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.ir.construct import call, ceil_divide, constant, floor_divide, integer, whole_axis
from opkiln.ir.expressions import ONE, ZERO, Expr, Load, Range, Reduce, Reducer, Select
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, reductions, replace_all, tensors_read, unconditional
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Loop, Step, Store, rename_buffers, transform_block
from opkiln.passes.contractions import find_product
from opkiln.passes.inline import Statement
from opkiln.passes.simplify import copy_of

_RUN = 32  # rows that are added one after another; the runs' sums are added as any long sum is


@dataclass(frozen=True)
class ColumnSum:
    partials: str
    target: str


def separate_column_sums(
    statements: Sequence[Statement], tiled: Set[str], context: PlanContext
) -> tuple[list[Statement], dict[str, ColumnSum]]:
    """Beside the statements, the sum that each new tensor of terms is for."""
    result: list[Statement] = []
    sums: dict[str, ColumnSum] = {}
    for statement in statements:
        is_free = isinstance(statement, Define) and statement.target not in tiled
        reduction = (
            _column_sum(statement, result, context) if isinstance(statement, Define) and is_free else None
        )
        if isinstance(statement, Define) and reduction and context.wants("sum-with-rows", statement.target):
            (rows,), shape = reduction.ranges, context.tensors[statement.target].shape
            terms = context.new_tensor("terms", reduction.dtype, (rows.stop, *shape))
            runs = context.derive("runs", ceil_divide(rows.stop, _RUN))
            partials = context.new_tensor("partial_sum", reduction.dtype, (runs, *shape))
            row, run = context.fresh.var(rows.var.name), context.fresh.var("run")
            term = copy_of(reduction.value, {rows.var: row}, context.fresh)
            result.append(Define(terms.name, (row, *statement.indices), term, statement.source))
            sums[terms.name] = ColumnSum(partials.name, statement.target)
            # Until after fusion it reads the partial sums by the terms' name, and so stays behind them.
            partial = Load(terms.name, (run, *statement.indices), terms.dtype)
            total = Reduce(Reducer.SUM, (whole_axis(run, runs),), partial)
            statement = replace(statement, value=replace_all(statement.value, reduction, total))
        result.append(statement)
    return result, sums


def join_column_sums(
    stages: Sequence[Stage], sums: Mapping[str, ColumnSum], context: PlanContext
) -> list[Stage]:
    def add_up(step: Step) -> list[Step]:
        if not (isinstance(step, Store) and step.buffer in sums):
            return [step]
        row, dtype = step.indices[0], step.value.dtype
        partial = Load(sums[step.buffer].partials, (floor_divide(row, _RUN), *step.indices[1:]), dtype)
        before = Select(call("eq", call("mod", row, integer(_RUN)), ZERO), constant(0, dtype), partial)
        return [Store(partial.tensor, partial.indices, call("add", before, step.value))]

    joined = []
    for stage in stages:
        if not sums.keys().isdisjoint(effects(stage.block).stores):
            (rows,) = transform_block(stage.block, add_up)
            assert isinstance(rows, Loop)
            stage = replace(stage, block=(replace(rows, granule=_RUN),))
        joined.append(stage)
    renamed = {terms: column_sum.partials for terms, column_sum in sums.items()}
    return (
        [replace(stage, block=rename_buffers(stage.block, renamed)) for stage in joined] if sums else joined
    )


def _column_sum(define: Define, earlier: Sequence[Statement], context: PlanContext) -> Reduce | None:
    if not define.indices or context.tensors[define.target].batched or define.target in tensors_read(define):
        return None
    for node in unconditional(define.value):
        match node:
            case Reduce(Reducer.SUM, (Range(var, start, stop, step),), term) if node.dtype.is_float:
                is_closed = free_vars(node) <= context.facts.symbols | set(define.indices)
                if (
                    any(reductions(term))
                    or (start, step) != (ZERO, ONE)
                    or not is_closed
                    or not context.facts.is_symbolic(stop)
                ):
                    continue
                by_row = {
                    load.tensor for load in loads(term) if load.indices[:1] == (var,) and load.indices[1:]
                }
                if any(_is_row_pass(other, by_row, stop, context) for other in earlier):
                    return None if find_product(define, context) else node
    return None


def _is_row_pass(statement: Statement, tensors: set[str], rows: Expr, context: PlanContext) -> bool:
    """Whether it goes through one of `tensors` row by row."""
    if not isinstance(statement, Define) or context.tensors[statement.target].shape[:1] != (rows,):
        return False
    by_row = {load.tensor for load in loads(statement.value) if load.indices[:1] == statement.indices[:1]}
    return not tensors.isdisjoint({statement.target, *by_row}) and not find_product(statement, context)
