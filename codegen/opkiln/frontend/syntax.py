"""Parsing expressions and bodies with Python's parser, and mapping its positions back to the file."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from opkiln.frontend.control import plain_control
from opkiln.frontend.limits import MAX_CHAIN, MAX_NESTING, MAX_SYNTAX_ERRORS, MAX_TEXT
from opkiln.frontend.mistakes import Reporter
from opkiln.ir.statements import Source
from opkiln.spec.diagnostics import Diagnostic, Location
from opkiln.spec.text import LINE_END, Text

Node = ast.expr | ast.stmt | ast.arg | ast.keyword

TOO_DEEP = f"this is nested more than {MAX_NESTING} levels deep"
TOO_LONG = f"this joins more than {MAX_CHAIN} operands"
_UNPARSABLE = "this is too long, or nested too deeply, to parse"
SPLIT_IT = "split it into several statements, with locals or workspaces for the parts"

_STARTS_STATEMENT = re.compile(r"(?!else\b|elif\b)[^\s#)\]]")
_MAX_CONTINUATIONS = 20  # unindented lines inside one statement's brackets, when recovering
_SYNTAX_FIXES = {
    "invalid character": "type it again in ASCII: pasted text often holds curly quotes and long dashes",
    "non-printable": "delete this invisible character, or replace it with a plain space",
    "never closed": "add the closing bracket",
    "unmatched": "remove this bracket, or add the one that opens it",
    "does not match": "close each bracket with one of its own kind",
    "expected ':'": "end the line with `:`",
    "indent": "indent the lines of a block by the same number of spaces, and no other lines",
    "'=='": "compare with `==`; `=` assigns to a name or an element",
    "expected 'else'": "write `a if condition else b`",
    "enerator": "give the generator a call of its own: `sum(x[k] for k in range(K))`",
}


class Snippet:
    """A piece of code, which knows where each of its nodes stands."""

    def __init__(self, text: Text) -> None:
        self.text = text
        # The parser counts columns in UTF-8 bytes.
        self._lines = [line.encode(errors="replace") for line in LINE_END.split(text.value)]
        self._locations: dict[Node, Location] = {}

    def locate(self, node: Node) -> Location:
        if node not in self._locations:
            column = len(self._lines[node.lineno - 1][: node.col_offset].decode(errors="replace"))
            width = len(self.spell(node).partition("\n")[0])
            self._locations[node] = self.text.locate(node.lineno, column, width)
        return self._locations[node]

    def spell(self, node: Node) -> str:
        lines = self._lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return b"\n".join(lines).decode(errors="replace")

    def quote(self, node: Node) -> str:
        """The node as a message shows it."""
        text = " ".join(self.spell(node).split())
        return f"`{text}`" if len(text) <= 40 else f"`{text[:37]}...`"

    def source(self, node: Node) -> Source:
        return Source(self.spell(node), self.locate(node))


@dataclass(frozen=True)
class Expression:
    snippet: Snippet
    node: ast.expr


@dataclass(frozen=True)
class Unparsed:
    """A statement that could not be read. It may have given a meaning to any of `names`."""

    names: frozenset[str]


@dataclass(frozen=True)
class Body:
    snippet: Snippet
    statements: tuple[ast.stmt | Unparsed, ...]


def identifiers(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W\d]\w*", text))


def value_names(node: ast.expr) -> list[ast.Name]:
    """The names in `node`, left to right, without those that are called."""
    called = {child.func for child in ast.walk(node) if isinstance(child, ast.Call)}
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name) and child not in called)
    return sorted(names, key=lambda name: (name.lineno, name.col_offset))


def subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def is_ellipsis(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


def is_inert(statement: ast.stmt) -> bool:
    """`pass`, or a docstring."""
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant(value=str())):
            return True
    return False


def number(node: ast.expr) -> bool | int | float | None:
    """The value of a literal, which may have a minus sign."""
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value) | float(value))):
            return -value
    return None


def operator_chain(node: ast.BinOp) -> tuple[ast.expr, list[ast.BinOp]]:
    """For `a * b + c`, the first operand `a`, and then the nodes that bring in `b` and `c`."""
    links = [node]
    while isinstance(first := links[-1].left, ast.BinOp) and not isinstance(first.op, ast.MatMult):
        links.append(first)
    return first, links[::-1]


def parse_expression(text: Text, reporter: Reporter) -> Expression:
    _check_length(text, reporter)
    # Brackets let the text be indented and span lines. A node that starts on their line has used them up.
    tree = _parse(f"(\n{text.value}\n)", "eval", first_line=0)
    if not isinstance(tree, ast.Expression) or tree.body.lineno == 0:
        tree = _parse(text.value, "eval", first_line=1)
    if isinstance(tree, SyntaxError):
        problem = _explain(tree, text, "write an expression in Python's syntax, such as `(N + 1) // 2`")
        reporter.fail(problem.location, problem.message, problem.fix)
    assert isinstance(tree, ast.Expression)
    if excess := _excess(tree):
        reporter.fail(text.location, excess, "name its parts under `dims`")
    return Expression(Snippet(text), tree.body)


def parse_body(text: Text, reporter: Reporter) -> Body:
    _check_length(text, reporter)
    snippet = Snippet(text)
    tree = _parse(text.value, "exec", first_line=1)
    statements: list[ast.stmt | Unparsed] = []
    for statement in tree.body if isinstance(tree, ast.Module) else _recover(text, reporter):
        if isinstance(statement, Unparsed):
            statements.append(statement)
        elif excess := _excess(statement) or _excess(plain := plain_control(statement)):
            reporter.report(snippet.locate(statement), excess, SPLIT_IT)
            statements.append(Unparsed(identifiers(snippet.spell(statement))))
        else:
            statements.append(plain)
    return Body(snippet, tuple(statements))


def _check_length(text: Text, reporter: Reporter) -> None:
    if len(text.value) > MAX_TEXT:
        reporter.fail(text.location, f"this is longer than {MAX_TEXT} characters", "split the op in two")


def _parse(code: str, mode: str, first_line: int) -> ast.AST | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.increment_lineno(ast.parse(code, mode=mode), first_line - 1)
    except SyntaxError as caught:
        error = caught
    except (RecursionError, MemoryError):  # The parser's own stack is full.
        error = SyntaxError(_UNPARSABLE)
    except ValueError:
        error = SyntaxError("the text holds a character that is not allowed")
    if error.end_lineno != error.lineno:
        error.end_offset = None
    error.lineno = (error.lineno or 1) + first_line - 1
    return error


def _recover(text: Text, reporter: Reporter) -> Iterator[ast.stmt | Unparsed]:
    """Parses one top-level statement at a time, so that a syntax error hides nothing beyond its own."""
    lines = LINE_END.split(text.value)
    starts = [0, *(n for n, line in enumerate(lines) if n and _STARTS_STATEMENT.match(line)), len(lines)]
    position = errors = 0
    while position < len(starts) - 1 and errors < MAX_SYNTAX_ERRORS:
        first = starts[position]
        ends = starts[position + 1 : position + 1 + _MAX_CONTINUATIONS]
        result, used = _parse_statement(lines, first, ends)
        position += used
        if isinstance(result, SyntaxError):
            errors += 1
            reporter.add(_explain(result, text, "write Python's syntax, as in `y[i] = x[i] + 1`"))
            yield Unparsed(identifiers("\n".join(lines[first : starts[position]])))
        else:
            yield from result.body
    yield Unparsed(identifiers("\n".join(lines[starts[position] :])))


def _parse_statement(lines: list[str], first: int, ends: list[int]) -> tuple[ast.Module | SyntaxError, int]:
    """The statement that starts at line `first`, and how many of its possible `ends` it reaches."""
    errors = []
    for used, end in enumerate(ends, start=1):
        tree = _parse("\n".join(lines[first:end]) + "\n", "exec", first_line=first + 1)
        if isinstance(tree, ast.Module):
            return tree, used
        assert isinstance(tree, SyntaxError)
        errors.append(tree)
        if "never closed" not in tree.msg and "EOF" not in tree.msg:
            break
    return errors[0], 1


def _explain(error: SyntaxError, text: Text, general_fix: str) -> Diagnostic:
    column = max(error.offset or 1, 1)
    location = text.locate(error.lineno or 1, column - 1, (error.end_offset or column) - column)
    if error.msg == _UNPARSABLE or "too many" in error.msg:
        return Diagnostic(location, _UNPARSABLE if error.msg == _UNPARSABLE else TOO_DEEP, SPLIT_IT)
    if "integer string conversion" in error.msg:
        return Diagnostic(location, "this integer does not fit in 64 bits", "write a float, such as `1e30`")
    # The parser's line numbers count from the start of the text, not of the file.
    reason = re.sub(r" on line \d+| \(detected at line \d+\)", "", error.msg)
    fix = next((fix for clue, fix in _SYNTAX_FIXES.items() if clue in reason), general_fix)
    return Diagnostic(location, reason if "syntax" in reason else f"invalid syntax: {reason}", fix)


def _excess(root: ast.AST) -> str | None:
    """The limit that it passes. A chain of operators is one level, however the parser nests it."""
    level = [root]
    for _ in range(MAX_NESTING):
        parents, level = level, []
        for node in parents:
            if not isinstance(node, ast.BinOp):
                level += ast.iter_child_nodes(node)
                continue
            first, links = operator_chain(node)
            if len(links) >= MAX_CHAIN:
                return TOO_LONG
            level += (first, *(link.right for link in links))
        if not level:
            return None
    return TOO_DEEP
