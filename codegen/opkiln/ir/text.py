"""Tensor IR as text, close to how a spec would write it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from opkiln.ir.expressions import (
    BATCH_SIZE,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Cast,
    Const,
    Expr,
    Let,
    Load,
    Range,
    Reduce,
    Select,
    Var,
)
from opkiln.ir.statements import Assign, Break, Call, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import children

_NAME = re.compile(r"\b[A-Za-z_]\w*(?:\.\w+'?)*")
_CONDITIONAL, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(9)
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "mod": ("%", _PRODUCT),
    "lt": ("<", _COMPARISON),
    "le": ("<=", _COMPARISON),
    "gt": (">", _COMPARISON),
    "ge": (">=", _COMPARISON),
    "eq": ("==", _COMPARISON),
    "ne": ("!=", _COMPARISON),
}


def spell(expr: Expr) -> str:
    return _within(expr, _CONDITIONAL)


def spell_shape(shape: Iterable[Expr]) -> str:
    return f"[{', '.join('...' if size == BATCH_SIZE else spell(size) for size in shape)}]"


def spell_statements(statements: Iterable[Define | Loop]) -> str:
    return numbered("\n".join(line for statement in statements for line in _statement(statement)))


def spell_element(tensor: str, indices: Iterable[Expr]) -> str:
    return f"{tensor}[{', '.join(map(spell, indices)) or '()'}]"


def spell_range(span: Range) -> str:
    bounds = [span.start, span.stop, span.step]
    shown = bounds if span.step != ONE else bounds[span.start == ZERO : 2]
    return f"for {span.var.name} in range({', '.join(map(spell, shown))})"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def numbered(text: str) -> str:
    """With `d`, `d2`, `d3` for the names whose suffixes make them unique, so that counters do not show."""
    plain = {word for word in _NAME.findall(text) if "." not in word}
    names: dict[str, str] = {}
    counts = Counter(plain)

    def short(match: re.Match[str]) -> str:
        stem, _, suffix = match[0].partition(".")
        if suffix and match[0] not in names:
            counts[stem] += 1
            names[match[0]] = stem if counts[stem] == 1 else f"{stem}{counts[stem]}"
        return names.get(match[0], match[0])

    return _NAME.sub(short, text)


def _statement(statement: Define | Loop) -> Iterator[str]:
    if isinstance(statement, Define):
        yield f"{spell_element(statement.target, statement.indices)} = {spell(statement.value)}"
    else:
        yield from (f"{each.tensor} = {each.initial}" for each in statement.carried if each.initial)
        yield from _steps(statement.body)


def _steps(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        match step:
            case Assign(var, value):
                yield f"{var.name} = {spell(value)}"
            case Store(tensor, indices, value):
                yield f"{spell_element(tensor, indices)} = {spell(value)}"
            case For(span, body):
                yield from (f"{spell_range(span)}:", *indented(_steps(body)))
            case If(condition, then, otherwise):
                yield from (f"if {spell(condition)}:", *indented(_steps(then)))
                yield from ("else:", *indented(_steps(otherwise))) if otherwise else ()
            case Call(callee, inputs, outputs, indices):
                tensors = (spell(each) if each.indices else each.tensor for each in inputs + outputs)
                yield f"call_{callee}({', '.join([*map(spell, indices), *tensors])})"
            case Break():
                yield "break"


def _within(expr: Expr, least: int) -> str:
    text, precedence = _spelt(expr)
    return text if precedence >= least else f"({text})"


def _spelt(expr: Expr) -> tuple[str, int]:
    match expr:
        case Const(value):
            return repr(value), _SIGN if value < 0 else _ATOM
        case Var(name):
            return name, _ATOM
        case Load(tensor, indices):
            return spell_element(tensor, indices), _ATOM
        case Let(var, value, body):
            return f"let {var.name} = {_within(value, _OR)} in {spell(body)}", _CONDITIONAL
        case Reduce(reducer, clauses, value):
            parts = (spell_range(c) if isinstance(c, Range) else f"if {_within(c, _OR)}" for c in clauses)
            return f"{reducer}({_within(value, _OR)} {' '.join(parts)})", _ATOM
        case Apply(function, (left, right)) if function in _INFIX:
            symbol, precedence = _INFIX[function]
            return f"{_within(left, precedence)} {symbol} {_within(right, precedence + 1)}", precedence
        case Apply("and" | "or" as word, (left, right)) if expr.dtype == TRUE.dtype:
            precedence = _AND if word == "and" else _OR
            return f"{_within(left, precedence)} {word} {_within(right, precedence)}", precedence
        case Apply("neg", (operand,)):
            return f"-{_within(operand, _ATOM)}", _SIGN
        case Apply("not", (operand,)) if expr.dtype == TRUE.dtype:
            return f"not {_within(operand, _NOT)}", _NOT
        case Select(first, second, otherwise) if otherwise == FALSE:
            return f"{_within(first, _AND)} and {_within(second, _AND)}", _AND
        case Select(first, then, second) if then == TRUE:
            return f"{_within(first, _OR)} or {_within(second, _OR)}", _OR
        case Select(condition, then, otherwise):
            return f"{_within(then, _OR)} if {_within(condition, _OR)} else {spell(otherwise)}", _CONDITIONAL
    assert isinstance(expr, Apply | Cast)
    name = expr.function if isinstance(expr, Apply) else expr.dtype
    return f"{name}({', '.join(map(spell, children(expr)))})", _ATOM
