"""What the docstrings of the tensor IR and the loop IR promise, to be checked after every pass."""

from opkiln.ir.checks import Checked
from opkiln.ir.expressions import (
    BATCH_INDEX,
    BITWISE,
    FLOAT_ARITHMETIC,
    FLOAT_TESTS,
    SHIFTS,
    TRANSCENDENTAL,
    Apply,
    Cast,
    Const,
    Let,
    Load,
    Range,
    Reduce,
    Select,
    Var,
)
from opkiln.ir.program import Program
from opkiln.ir.statements import Assign, Define, For, If, Store
from opkiln.ir.traverse import children, free_vars, walk
from opkiln.loops import steps
from opkiln.loops.effects import effects
from opkiln.loops.stage import Stage
from opkiln.spec.dtypes import DType


def check_program(program):
    Checker(program).check()


def check_ir(name, state):
    """An observer of the passes."""
    if isinstance(state, Program):
        Checker(state, is_as_written=False).check()
        return
    for part in state:
        if isinstance(part, Stage):
            check_block(part.block)
    if isinstance(state, tuple):
        check_block(state)


def check_block(block):
    """Types agree, nothing is left to lower, and a variable is read only where it is declared."""
    _check_scope(block, effects(block).declared, set())


def _check_scope(block, own, scope):
    scope = set(scope)
    for step in block:
        for expr in steps.own_expressions(step):
            assert not any(isinstance(node, Let | Reduce | Checked) for node in walk(expr))
            assert free_vars(expr) & own <= scope, f"{free_vars(expr) & own - scope} in {step}"
        if isinstance(step, steps.Declare | steps.Assign):
            assert step.var.dtype == step.value.dtype
        if isinstance(step, steps.Declare | steps.Begin):
            scope.add(step.var)
        inner = set()
        if isinstance(step, steps.Loop):
            partials = step.vector.partials if step.vector else ()
            inner = {step.var, step.first, step.span, *(partial.var for partial in partials)}
        for part in steps.blocks(step):
            _check_scope(part, own, scope | inner)


class Checker:
    """Once passes have run, one expression may stand in two places, and so bind its names twice."""

    def __init__(self, program, is_as_written=True):
        self.program, self.is_as_written = program, is_as_written
        signature = program.signature
        self.globals = {Var(name) for name in signature.sizes} | {attr.var for attr in signature.attrs}
        self.names = {var.name for var in self.globals}
        self.made = {port.name for port in signature.inputs}

    def check(self):
        for requirement in self.program.requirements:
            assert self.expr(requirement.condition, self.globals) == DType.BOOL
        for statement in self.program.statements:
            if isinstance(statement, Define):
                self.make(statement.target)
                scope = self.globals.union(map(self.bind, statement.indices))
                self.element(statement.target, statement.indices, self.expr(statement.value, scope), scope)
            else:
                assert all(entry.initial in (None, *self.made) for entry in statement.carried)
                self.carried = {self.make(entry.tensor) for entry in statement.carried}
                self.locals = set()
                self.steps(statement.body, self.globals)
        if self.program.statements:
            assert {port.name for port in self.program.signature.outputs} <= self.made

    def make(self, tensor):
        assert tensor not in self.made
        self.made.add(tensor)
        return tensor

    def bind(self, var):
        assert var == BATCH_INDEX or var.name not in self.names or not self.is_as_written
        assert not var.dtype.is_half
        self.names.add(var.name)
        return var

    def element(self, name, indices, dtype, scope):
        tensor = self.program.tensors[name]
        assert name in self.made
        assert (dtype, len(indices)) == (tensor.dtype, len(tensor.shape))
        assert all(self.expr(index, scope) == DType.INT64 for index in indices)

    def range(self, span, scope):
        assert all(self.expr(bound, scope) == DType.INT64 for bound in (span.start, span.stop, span.step))
        return scope | {self.bind(span.var)}

    def steps(self, body, scope):
        """The variables that are set afterwards, or None after `break`."""
        for step in body:
            assert scope is not None
            if isinstance(step, Assign):
                assert self.expr(step.value, scope) == step.var.dtype
                self.locals.add(step.var if step.var in self.locals else self.bind(step.var))
                scope = scope | {step.var}
            elif isinstance(step, Store):
                assert step.tensor in self.carried
                self.element(step.tensor, step.indices, self.expr(step.value, scope), scope)
            elif isinstance(step, For):
                self.steps(step.body, self.range(step.range, scope))
            elif isinstance(step, If):
                assert self.expr(step.condition, scope) == DType.BOOL
                ends = [end for side in (step.then, step.otherwise) if (end := self.steps(side, scope))]
                scope = set.intersection(*ends) if ends else None
            else:
                scope = None
        return scope

    def expr(self, expr, scope):
        assert isinstance(expr, Cast) or not any(child.dtype.is_half for child in children(expr))
        match expr:
            case Const():
                wanted = float if expr.dtype.is_float else int if expr.dtype.is_integer else bool
                assert type(expr.value) is wanted and not expr.dtype.is_half
            case Var():
                assert expr in scope
            case Load():
                self.element(expr.tensor, expr.indices, expr.dtype, scope)
            case Apply(function):
                (dtype,) = {self.expr(operand, scope) for operand in expr.operands}
                assert dtype != DType.BOOL or function in BITWISE | {"eq", "ne", "asserted"}
                assert dtype.is_float or function not in FLOAT_ARITHMETIC | FLOAT_TESTS | TRANSCENDENTAL
                assert not dtype.is_float or function not in BITWISE | SHIFTS
            case Cast():
                assert self.expr(expr.value, scope) != expr.dtype
            case Select():
                assert self.expr(expr.condition, scope) == DType.BOOL
                assert self.expr(expr.then, scope) == self.expr(expr.otherwise, scope)
            case Let():
                assert self.expr(expr.value, scope) == expr.var.dtype
                self.expr(expr.body, scope | {self.bind(expr.var)})
            case Reduce():
                for clause in expr.clauses:
                    if isinstance(clause, Range):
                        scope = self.range(clause, scope)
                    else:
                        assert self.expr(clause, scope) == DType.BOOL
                assert (self.expr(expr.value, scope) == DType.BOOL) == (expr.reducer in ("any", "all"))
        return expr.dtype
