"""From the syntax of an expression to a typed value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from typing import NoReturn

from opkiln.frontend import operators
from opkiln.frontend.calls import lower_call
from opkiln.frontend.choices import choice_test, decide, how_to_test
from opkiln.frontend.complex.rules import imaginary_literal, part_of
from opkiln.frontend.elements import lower_element
from opkiln.frontend.functions import BUILT_INS, CONSTANTS
from opkiln.frontend.lifting import Invocation
from opkiln.frontend.limits import MAX_DEPTH, MAX_NESTING, MAX_NODES, MAX_OPERANDS
from opkiln.frontend.mistakes import Abandoned, Mistake, Reporter, TooLarge, each
from opkiln.frontend.promotion import Typing, Value, as_int64, literal
from opkiln.frontend.scope import (
    BATCH,
    Binding,
    Broken,
    ChoiceName,
    Helper,
    Refused,
    TensorName,
    TypeName,
)
from opkiln.frontend.syntax import SPLIT_IT, TOO_DEEP, Node, Snippet, number, operator_chain
from opkiln.frontend.unsupported import unsupported_expression
from opkiln.ir.conversion import convert, widened
from opkiln.ir.expressions import Const, Expr, Let, Load, Reduce, Var
from opkiln.ir.intervals import Intervals
from opkiln.ir.names import NameSupply
from opkiln.ir.traverse import children, walk
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import spelling_fix

_BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "shr",
}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_MAX_LINKS = 40  # operators of a chain between two named partial results
_MAX_REPEATED = 32  # nodes of an expression that is written out twice sooner than named


@dataclass
class Session:
    """What all the expressions of one program, or of one signature, share.

    `doubtful` names may have been declared by something unreadable, so they are not reported as unknown.
    """

    reporter: Reporter
    name_supply: NameSupply
    doubtful: set[str]
    in_signature: bool = False
    nodes: int = 0
    depth: int = 0
    data_reads: int = 0
    inlined: set[ast.FunctionDef] = field(default_factory=set)
    scope: Mapping[str, Binding] = field(default_factory=dict)  # the top level's, which helpers see
    intervals: Intervals = field(default_factory=Intervals)
    skipped: bool = False  # whether a statement was left out, perhaps for a mistake outside the body

    @property
    def is_sound(self) -> bool:
        return not self.skipped and not self.reporter.found


@dataclass(frozen=True)
class Lowerer:
    """Lowers the expressions of one place. `inner` holds its indices, and hides `outer`."""

    session: Session
    snippet: Snippet
    outer: Mapping[str, Binding]
    inner: Mapping[str, Binding] = field(default_factory=dict)
    helpers: Mapping[str, Helper | Broken] = field(default_factory=dict)
    target_float: DType = DType.FLOAT64
    in_subscript: bool = False
    axis: str | None = None  # the size of the axis whose subscript this is

    @property
    def typing(self) -> Typing:
        return Typing(self.target_float, self.session.intervals)

    def writing(self, dtype: DType) -> Lowerer:
        """For a value that is stored as `dtype`."""
        return replace(self, target_float=dtype.part.computed_as if dtype.part.is_float else DType.FLOAT64)

    def within(self, bindings: Mapping[str, Binding]) -> Lowerer:
        return replace(self, inner={**self.inner, **bindings})

    def find(self, name: str) -> Binding | None:
        return self.inner.get(name) or self.outer.get(name)

    def fresh(self, name: str, dtype: DType = DType.INT64) -> Var:
        return Var(self.session.name_supply.written(name), dtype)

    def fail(self, node: Node, message: str, fix: str) -> NoReturn:
        self.session.reporter.fail(self.snippet.locate(node), message, fix)

    def fail_once(self, node: Node, message: str, fix: str) -> NoReturn:
        self.session.reporter.fail_once(self.snippet.locate(node), message, fix)

    @contextmanager
    def blaming(self, node: Node) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            self.fail(node, mistake.message, mistake.fix)

    def value(self, node: ast.expr) -> Value:
        session = self.session
        session.nodes += 1
        if session.nodes > MAX_NODES:
            message = f"with its helpers inlined, the op has more than {MAX_NODES} operations"
            raise TooLarge(self.snippet.text.locate(1, 0), message, "use a loop, or split the op in two")
        if session.depth >= MAX_NESTING:
            raise TooLarge(self.snippet.locate(node), f"with helpers inlined, {TOO_DEEP}", SPLIT_IT)
        session.depth += 1
        try:
            value = self._lower(node)
        except Mistake as mistake:
            self.fail(node, mistake.message, mistake.fix)
        finally:
            session.depth -= 1
        session.data_reads += not value.weak
        return as_int64(value) if self.in_subscript else value

    def condition(self, node: ast.expr) -> Expr:
        return operators.truth(self.value(node)).expr

    def position(self, node: ast.expr, role: str) -> Expr:
        """As `integer`, with all of its arithmetic in int64."""
        return replace(self, target_float=DType.FLOAT64, in_subscript=True).integer(node, role)

    def integer(self, node: ast.expr, role: str) -> Expr:
        """An int64. `role` names it in messages: "a subscript"."""
        value = self.value(node)
        if not value.dtype.is_integer:
            fix = "divide with `//`, or cast with `int64(...)`"
            self.fail(
                node,
                f"{role} must be an integer, but {self.snippet.quote(node)} is {value.dtype}",
                fix if value.dtype.is_float else "cast it with `int64(...)`",
            )
        return convert(value.expr, DType.INT64)

    def bounded(self, expr: Expr, node: Node) -> Expr:
        """`expr`, if later passes can walk it."""
        level, nodes = [expr], 0
        for _ in range(MAX_DEPTH):
            nodes += len(level)
            level = [child for parent in level for child in children(parent)]
            if not level:
                return expr
            if nodes > 4 * MAX_NODES:
                break
        raise TooLarge(self.snippet.locate(node), "this expression is too large", SPLIT_IT)

    def resolve(self, node: ast.Name) -> Value | TensorName | ChoiceName | TypeName:
        binding = self.find(node.id)
        if binding is None and node.id in CONSTANTS:
            return literal(CONSTANTS[node.id])
        if binding is None:
            self.unknown(node)
        if isinstance(binding, Refused):
            self.fail_once(node, binding.message, binding.fix)
        if isinstance(binding, Broken):
            raise Abandoned
        return binding

    def unknown(self, node: ast.Name) -> NoReturn:
        name = node.id
        if name in self.session.doubtful:
            raise Abandoned
        if name in self.helpers or name in BUILT_INS:
            self.fail(node, f"`{name}` is a function, not a value", f"call it: `{name}(...)`")
        advice = "declare it as a tensor or an attr, assign it first, or bind it with `for`"
        if self.session.in_signature:
            self.session.doubtful.add(name)
            advice = "use it in an input's shape, or declare it under `dims` or `attrs`"
        candidates = {*self.inner, *self.outer, *CONSTANTS, "True", "False"} - {BATCH}
        if self.axis is not None:
            # `n` in a subscript is an index that nothing binds, not a misspelling of `N`.
            candidates = {each for each in candidates if len(name) > 2 and each.lower() != name.lower()}
            advice = f"bind it with `for {name} in range({self.axis})`, or make it a subscript of the target"
        self.fail_once(node, f"unknown name `{name}`", spelling_fix(name, candidates, advice))

    def batch_index(self, node: ast.expr) -> Expr:
        binding = self.outer[BATCH]
        if isinstance(binding, Refused):
            self.fail(node, binding.message, binding.fix)
        if not isinstance(binding, Value):
            raise Abandoned
        return binding.expr

    def named(self, name: str, value: Value) -> tuple[Value, Callable[[Value], Value]]:
        """A variable for `value`, and the function that wraps an expression in its definition."""
        if isinstance(value.expr, Const | Var) or (value.real and is_repeatable(value.expr)):
            return value, lambda body: body
        var = self.fresh(name, value.dtype.computed_as)
        definition = widened(value.expr)
        self.session.intervals.define(var, definition)

        def define(body: Value) -> Value:
            real = body.real and Let(var, definition, body.real)
            return replace(body, expr=Let(var, definition, widened(body.expr)), real=real)

        return Value(var, value.weak, value.origin), define

    def share(self, value: Value, use: Callable[[Value], Value]) -> Value:
        if self.session.in_signature or is_repeatable(value.expr):
            return use(value)
        stand_in, define = self.named("compared", value)
        return define(use(stand_in))

    def operate(self, op: ast.operator, left: Value, right: Value, right_node: ast.expr) -> Value:
        if isinstance(op, ast.Pow):
            negated = isinstance(right_node, ast.UnaryOp) and isinstance(right_node.op, ast.USub)
            return operators.power(left, right, self.typing, negated=negated)
        if isinstance(op, ast.MatMult):
            raise Mistake("`@` is not supported", "write `sum(a[i, k] * b[k, j] for k in range(K))`")
        return operators.binary(_BINARY[type(op)], left, right, self.typing)

    def _lower(self, node: ast.expr) -> Value:
        if (constant := number(node)) is not None:
            if abs(constant) == CONSTANTS["inf"]:
                raise Mistake("this number is too large for float64", "write `inf` for infinity")
            return literal(constant)
        match node:
            case ast.Name():
                return self._name(node)
            case ast.Constant(value=complex() as imaginary) if not self.session.in_signature:
                return imaginary_literal(imaginary)
            case ast.Attribute(owner, "real" | "imag" as part):
                return part_of(self.value(owner), part)
            case ast.Subscript():
                return lower_element(self, node)
            case ast.Call():
                return lower_call(self, node)
            case ast.BinOp() if not isinstance(node.op, ast.MatMult):
                return self._arithmetic(node)
            case ast.UnaryOp():
                return self._unary(node.op, self.value(node.operand))
            case ast.BoolOp():
                return self._connective(node)
            case ast.Compare():
                return choice_test(self, node) or self._comparison(node)
            case ast.IfExp():
                if (taken := decide(self, node.test)) is not None:
                    return self.value(node.body if taken else node.orelse)
                condition, then, otherwise = each(self.value, (node.test, node.body, node.orelse))
                return operators.select(condition, then, otherwise, self.typing)
        raise unsupported_expression(node)

    def _name(self, node: ast.Name) -> Value:
        binding = self.resolve(node)
        match binding:
            case Value():
                return binding
            case TensorName(tensor) if not tensor.shape:
                return Value(Load(tensor.name, (), tensor.dtype, self.snippet.locate(node)), binding.weak)
            case TensorName():
                message = f"`{node.id}` is a tensor, and an expression works on one element"
                raise Mistake(message, f"subscript it: `{binding.element}`")
            case ChoiceName() if binding.is_named:
                raise Mistake(f"`{node.id}` is one of several names, not a number", how_to_test(binding))
            case ChoiceName(chosen=chosen):
                return Value(binding.var if chosen is None else binding.encode(chosen), weak=True)
        raise Mistake(f"`{node.id}` is a type, not a value", f"cast with it: `{node.id}(x)`")

    def _arithmetic(self, node: ast.BinOp) -> Value:
        """`a + b - c ...`, left to right. A long chain names its partial results, to stay shallow."""
        first, links = operator_chain(node)
        result, *operands = each(self.value, [first, *(link.right for link in links)])
        definitions = []
        for count, (link, operand) in enumerate(zip(links, operands, strict=True)):
            if count and count % _MAX_LINKS == 0 and not self.session.in_signature:
                result, define = self.named("partial", result)
                definitions.append(define)
            with self.blaming(link):
                result = self.operate(link.op, result, operand, link.right)
            result = as_int64(result) if self.in_subscript else result
        return reduce(lambda body, define: define(body), reversed(definitions), result)

    def _unary(self, op: ast.unaryop, value: Value) -> Value:
        match op:
            case ast.USub() if value.weak and isinstance(value.expr, Const):
                return literal(-value.expr.value)
            case ast.USub():
                return operators.negative(value, self.typing)
            case ast.Invert():
                return operators.inverted(value, self.typing)
            case ast.Not():
                return operators.inverted(operators.truth(value), self.typing)
        return value

    def _connective(self, node: ast.BoolOp) -> Value:
        if (outcome := decide(self, node)) is not None:
            return literal(outcome)
        values = each(self.value, [operand for operand in node.values if decide(self, operand) is None])
        return operators.all_of(values) if isinstance(node.op, ast.And) else operators.any_of(values)

    def _comparison(self, node: ast.Compare) -> Value:
        nodes = [node.left, *node.comparators]
        if not all(type(op) in _COMPARISONS for op in node.ops):
            self.value(node.left)  # A misspelt choice is the likelier mistake.
            raise Mistake("`in` and `is` are not supported here", "compare with `==`, `<` and the like")
        if len(nodes) > MAX_OPERANDS:
            raise Mistake(f"this chain has more than {MAX_OPERANDS} operands", "join its parts with `and`")
        if any(isinstance(operand, ast.Constant) and isinstance(operand.value, str) for operand in nodes):
            # Text is right beside a choice, so if the other side has a mistake, that is the only one.
            each(self.value, [operand for operand in nodes if not isinstance(operand, ast.Constant)])
        return self._chain([_COMPARISONS[type(op)] for op in node.ops], each(self.value, nodes))

    def _chain(self, functions: Sequence[str], values: Sequence[Value]) -> Value:
        def link(right: Value) -> Value:
            return operators.compare(functions[0], values[0], right, self.typing, self.share)

        def links(middle: Value) -> Value:
            return operators.all_of([link(middle), self._chain(functions[1:], [middle, *values[2:]])])

        return link(values[1]) if len(functions) == 1 else self.share(values[1], links)


def is_repeatable(expr: Expr) -> bool:
    """Whether `expr` is small and binds no variable, so that it can stand in two places."""
    nodes = list(islice(walk(expr), _MAX_REPEATED + 1))
    return len(nodes) <= _MAX_REPEATED and not any(
        isinstance(node, Let | Reduce | Invocation) for node in nodes
    )
