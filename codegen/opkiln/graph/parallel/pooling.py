"""`shard`, for tables that are only read.

Where every row goes into a reduction over keys, each shard reduces its own rows, and a second program
combines the partial results and does the rest. Otherwise the rows themselves are fetched.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from opkiln.graph.parallel.accesses import Access, Statement, accesses
from opkiln.graph.parallel.derived import derived, needed, tested_tensors, unused_name
from opkiln.graph.parallel.model import Lookup, Pooling
from opkiln.graph.parallel.tables import RowMapping, Tables
from opkiln.ir.construct import identity, whole_axis
from opkiln.ir.expressions import BATCH_INDEX, Const, Expr, Let, Load, Range, Reduce, Select, Var
from opkiln.ir.program import Tensor
from opkiln.ir.renaming import Substitution
from opkiln.ir.statements import Define
from opkiln.ir.traverse import (
    clause_parts,
    free_vars,
    inner_vars,
    loads,
    map_children,
    reductions,
    replace_all,
    tensors_read,
    tensors_written,
    unconditional,
    walk,
)
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_CORE_RANK

# Puts an expression under the conditions and locals around it, given its value where it is skipped.
_Setting = Callable[[Expr, Expr], Expr]


class _NotPooled(Exception):
    pass


def shard_for_reading(tables: Tables) -> Pooling | Lookup:
    try:
        return _Pooler(tables).pooling()
    except _NotPooled:
        return _lookup(tables)


def _lookup(tables: Tables) -> Lookup:
    program = tables.program
    slot, fetched = unused_name("slot", program), Var(unused_name("Fetched", program))

    def fetched_row(row: Expr, table: str) -> Expr:
        return tables.tested(Load(slot, tables.position(row), DType.INT64), table)

    statements = list(map(RowMapping(tables.names, fetched_row).statement, tables.statements))
    tensors = {
        **tables.with_rows(fetched),
        slot: Tensor(slot, DType.INT64, program.tensors[tables.key].shape),
    }
    inputs = [port.name for port in program.signature.inputs]
    if tables.key not in tested_tensors(program).union(*map(tensors_read, statements)):
        inputs.remove(tables.key)
    rest = derived(program, tensors, statements, program.requirements, [fetched], [*inputs, slot])
    return Lookup(tables.key, tables.ports, slot, fetched, rest)


@dataclass
class _Pooler:
    """`later` are the tensors that depend on a table, and so do not exist while the shards run."""

    tables: Tables
    later: set[str] = field(default_factory=set)
    partials: dict[str, Tensor] = field(default_factory=dict)
    identities: dict[str, Const] = field(default_factory=dict)
    definitions: list[Define] = field(default_factory=list)
    owned: list[tuple[Access, Expr | None]] = field(default_factory=list)

    def pooling(self) -> Pooling:
        tables, program = self.tables, self.tables.program
        sizes, inputs = tables.sizes, [port.name for port in program.signature.inputs]
        rest = [self._without_tables(statement) for statement in tables.statements]

        statements, read = needed([*tables.statements, *self.definitions], self.partials)
        before = [statement for statement in statements if statement not in self.definitions]
        self.owned += ((access, None) for statement in before for access in accesses(statement))
        given = [name for name in inputs if name in read | tested_tensors(program)]
        shard = derived(
            program,
            {**tables.with_rows(sizes.rows), **self.partials},
            [tables.in_shard(statement) for statement in statements],
            program.requirements,
            (sizes.rows, sizes.part, sizes.parts),
            given,
            self.partials,
        )

        outputs = program.signature.outputs
        statements, read = needed(rest, (port.name for port in outputs))
        read.update(port.updates for port in outputs if port.updates)
        stacked = {name: self._stacked(tensor) for name, tensor in self.partials.items()}
        kept = [*(name for name in inputs if name in read), *stacked]
        combine = derived(program, {**program.tensors, **stacked}, statements, (), [sizes.parts], kept)
        return Pooling(
            tables.key,
            tables.ports,
            sizes,
            shard,
            tables.per_key(self.owned, given),
            combine,
            self.identities,
        )

    def _stacked(self, tensor: Tensor) -> Tensor:
        batch, axes = tensor.shape[: tensor.batched], tensor.shape[tensor.batched :]
        if len(axes) == MAX_CORE_RANK:
            raise _NotPooled
        return replace(tensor, shape=(*batch, self.tables.sizes.parts, *axes))

    def _without_tables(self, statement: Statement) -> Statement:
        read = tensors_read(statement)
        if read & {*self.later, *self.tables.names}:
            self.later.update(tensors_written(statement))
        if not read.intersection(self.tables.names):
            return statement
        if not isinstance(statement, Define):
            raise _NotPooled
        return replace(statement, value=self._combined(statement.value, statement, lambda value, _: value))

    def _combined(self, expr: Expr, define: Define, setting: _Setting) -> Expr:
        """`expr` with each reduction of rows replaced by that of the shards' results."""

        def part(child: Expr, around: _Setting = lambda value, _: value) -> Expr:
            return self._combined(
                child, define, lambda value, skipped: setting(around(value, skipped), skipped)
            )

        if not self.tables.keys_in(loads(expr)):
            return expr
        match expr:
            case Load(tensor) if tensor in self.tables.names:
                raise _NotPooled
            case Reduce():
                return self._pooled(expr, define, setting)
            case Select(condition, then, otherwise):
                taken = part(then, lambda value, skipped: Select(condition, value, skipped))
                passed = part(otherwise, lambda value, skipped: Select(condition, skipped, value))
                return Select(part(condition), taken, passed)
            case Let(var, held, body):
                inner = part(
                    body, lambda value, _: Let(var, held, value) if var in free_vars(value) else value
                )
                return Let(var, part(held), inner)
        return map_children(expr, part)

    def _pooled(self, reduction: Reduce, define: Define, setting: _Setting) -> Expr:
        tables, program = self.tables, self.tables.program
        row, *others = tables.keys_in(loads(reduction))
        inner = {node.var for node in walk(reduction) if isinstance(node, Let)}
        inner.update(span.var for each in list(reductions(reduction))[1:] for span in each.ranges)
        clauses, varying = reduction.clauses, free_vars(row)
        binders = [
            n for n, clause in enumerate(clauses) if isinstance(clause, Range) and clause.var in varying
        ]
        if others or reduction.reducer.finds_index or not binders or varying & inner:
            raise _NotPooled
        head, tail = clauses[: binders[-1] + 1], clauses[binders[-1] + 1 :]
        is_own = tables.is_own(row, tables.is_first, not tail and row in unconditional(reduction.value))
        nothing = identity(reduction.reducer, reduction.dtype)
        masked = replace(reduction, clauses=(*head, is_own, *tail))
        value = setting(masked, nothing)

        inside = [reduction.value, *(part for clause in tail for part in clause_parts(clause))]
        shared = list(loads(replace_all(value, masked, replace(reduction, clauses=head, value=nothing))))
        if tables.keys_in(shared) or any(access.tensor in self.later for access in loads(value)):
            raise _NotPooled
        self.owned += ((access, None) for access in shared)
        self.owned += ((access, row) for expr in inside for access in loads(expr))

        name = unused_name("partial", program, self.partials)
        tensor = self.partials[name] = Tensor(name, reduction.dtype, program.tensors[define.target].shape)
        self.identities[name] = nothing
        self.definitions.append(_renamed(Define(name, define.indices, value, define.source), name))
        part = Var(f"part.{name}")
        batch, indices = define.indices[: tensor.batched], define.indices[tensor.batched :]
        term = Load(name, (*batch, part, *indices), tensor.dtype)
        return Reduce(reduction.reducer, (whole_axis(part, tables.sizes.parts),), term)


def _renamed(define: Define, suffix: str) -> Define:
    """Two reductions of one statement become two statements, whose names must differ."""
    bound = (var for var in (*define.indices, *inner_vars(define.value)) if var != BATCH_INDEX)
    renaming = Substitution({var: Var(f"{var.name}.{suffix}", var.dtype) for var in bound})
    return replace(
        define, indices=tuple(map(renaming.bound, define.indices)), value=renaming.expr(define.value)
    )
