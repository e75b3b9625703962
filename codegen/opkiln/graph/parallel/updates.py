"""`shard`, for loops that write rows: each shard runs the loop, and skips the keys that are not its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opkiln.graph.parallel.accesses import Access, Statement, accesses, described, what_links_iterations
from opkiln.graph.parallel.derived import checked_statements, derived
from opkiln.graph.parallel.model import IllegalScheme, RowUpdate
from opkiln.graph.parallel.tables import Tables
from opkiln.ir import dependence
from opkiln.ir.checks import Checked
from opkiln.ir.expressions import TRUE, Expr
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.statements import For, If, Loop, Step
from opkiln.ir.traverse import (
    bound_vars_in,
    free_vars,
    inner_vars,
    loads,
    step_expressions,
    tensors_written,
    walk,
    walk_steps,
)


def shard_for_writing(tables: Tables) -> RowUpdate:
    program, sizes = tables.program, tables.sizes
    for port in program.signature.outputs:
        if port.name not in tables.names:
            raise IllegalScheme(
                f"it writes rows of a table, and also the output `{port.name}`", port.location
            )
    masker = _Masker(tables)
    statements = [tables.in_shard(masker.statement(statement)) for statement in tables.statements]
    new_sizes = (sizes.rows, sizes.part, sizes.parts)
    shard = derived(program, tables.with_rows(sizes.rows), statements, program.requirements, new_sizes)
    shard = _failing_together(shard, tables)
    per_key = tables.per_key(masker.owned, (port.name for port in program.signature.inputs))
    return RowUpdate(tables.key, tables.ports, sizes, shard, per_key)


@dataclass
class _Masker:
    tables: Tables
    owned: list[tuple[Access, Expr | None]] = field(default_factory=list)

    def statement(self, statement: Statement) -> Statement:
        touched = accesses(statement)
        if not isinstance(statement, Loop) or not self.tables.keys_in(touched):
            self._shared(touched)
            return statement
        for name in tensors_written(statement):
            if name not in self.tables.names:
                reason = f"the loop that touches rows of a table also writes `{spelling(name)}`"
                raise IllegalScheme(reason, statement.source.location)
        return replace(statement, body=self._steps(statement.body, statement))

    def _shared(self, touched: list[Access]) -> None:
        """These happen on every shard."""
        for access in touched:
            if access.tensor in self.tables.names:
                raise IllegalScheme(
                    f"{described(access)} outside a loop that takes one key at a time", access.location
                )
            self.owned.append((access, None))

    def _steps(self, steps: tuple[Step, ...], loop: Loop) -> tuple[Step, ...]:
        return tuple(self._step(step, loop) for step in steps)

    def _step(self, step: Step, loop: Loop) -> Step:
        if not isinstance(step, For | If):
            self._shared(dependence.accesses((step,)))
            return step
        self._shared([access for expr in step_expressions(step) for access in loads(expr)])
        if isinstance(step, If):
            return If(step.condition, self._steps(step.then, loop), self._steps(step.otherwise, loop))
        rows = self.tables.keys_in(dependence.accesses(step.body))
        if len(rows) != 1 or not _is_invariant(rows[0], step):
            return For(step.range, self._steps(step.body, loop))
        if link := what_links_iterations(step, loop):
            raise IllegalScheme(link, loop.source.location)
        self.owned += ((access, rows[0]) for access in dependence.accesses(step.body))
        return For(step.range, (If(self.tables.is_own(rows[0], TRUE, is_always_read=False), step.body),))


def _is_invariant(row: Expr, loop: For) -> bool:
    """Whether `row` has one value throughout an iteration."""
    inner = {*bound_vars_in(loop.body)}.union(*map(inner_vars, dependence.all_expressions(loop.body)))
    return not free_vars(row) & inner


def _failing_together(shard: Program, tables: Tables) -> Program:
    """A test that only a row's owner makes could fail after the other shards have written theirs.

    So every shard makes the whole's tests on sizes first, and any other such test is refused.
    """
    whole, whole_checker = checked_statements(tables.program)
    tested_by_data = {
        access.location
        for statement in whole
        for access in accesses(statement)
        if any(isinstance(index, Checked) for index in access.indices[access.tensor in tables.names :])
    }
    statements, checker = checked_statements(shard)
    for statement in statements:
        for access in _tested_by_owner(statement, tables) if isinstance(statement, Loop) else ():
            if access.location in tested_by_data:
                where = "at a subscript that may be out of range, as only one shard would notice"
                raise IllegalScheme(f"{described(access)} {where}", access.location)
    if not whole_checker.entry_guards():
        return shard
    requirements = tuple(replace(r, condition=checker.condition(r.condition)) for r in shard.requirements)
    guards = tuple(dict.fromkeys((*whole_checker.entry_guards(), *checker.entry_guards())))
    return replace(shard, statements=tuple(statements), requirements=requirements, guards=guards)


def _tested_by_owner(loop: Loop, tables: Tables) -> Iterator[Access]:
    for step in walk_steps(loop.body):
        if not isinstance(step, If) or tables.sizes.part not in free_vars(step.condition):
            continue
        touched = dependence.accesses(step.then)
        # A key that is not there is every shard's, and so is whatever else has its position and length.
        common = {
            node.operands
            for row in tables.keys_in(touched)
            for node in walk(row)
            if isinstance(node, Checked)
        }
        for access in touched:
            indices = access.indices[access.tensor in tables.names :]
            if any(isinstance(index, Checked) and index.operands not in common for index in indices):
                yield access
