"""The lengths of an op's results as Python, for a framework that traces with symbolic sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

from opkiln.ir.expressions import BATCH_SIZE, ONE, ZERO, Apply, Cast, Const, Expr, Let, Select, Var
from opkiln.ir.program import Attr, DerivedSize, Signature, SolvedSize
from opkiln.ir.traverse import substitute
from opkiln.package.interface import formulas_of, name_of, names_behind, names_in, results
from opkiln.package.python_text import literal
from opkiln.spec.dtypes import DType

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_LOGIC = {"and": "and", "or": "or", "xor": "!="}
_DIVISIONS = {"floordiv": "//", "mod": "%"}
_FUNCTIONS = {"min", "max", "abs", "floor", "ceil", "trunc"}  # of `runtime/python/torch_sizes.py`


class _Unspellable(Exception):
    pass


@dataclass(frozen=True)
class Lengths:
    """A function of `_sizes`, each input's shape and each attr. It gives the results' axes after `...`."""

    parameters: list[str]
    statements: list[str]
    result: str


def result_lengths(signature: Signature) -> Lengths | None:
    """None if a formula is beyond what symbolic sizes can do. Its sizes must then be known."""
    axes = [length for port in results(signature) for length in port.shape]
    needed = names_behind(signature, *axes)
    if BATCH_SIZE.name in needed:
        return None

    open_names = _decided_by_data(signature)
    open_axes = dict.fromkeys(length for length in axes if names_in(length) & open_names)
    final = {length: f"_final_{number}" for number, length in enumerate(open_axes)}
    try:
        statements = [_binding(signature, each) for each in signature.bindings if name_of(each) in needed]
        for length, name in final.items():
            capacity = "None" if signature.is_late(length) else _python(length)
            statements.append(f"{name} = _sizes.at_most({capacity})")
        shapes = [_shape(port.shape, final) for port in results(signature)]
    except _Unspellable:
        return None
    parameters = [port.name for port in signature.inputs]
    parameters += [attr.var.name for attr in signature.attrs] + [each.name for each in signature.choices]
    return Lengths(parameters, statements, f"[{', '.join(shapes)}]")


def _decided_by_data(signature: Signature) -> set[str]:
    names: set[str] = set()
    for binding in signature.bindings:
        if (isinstance(binding, DerivedSize) and binding.at_most) or names_in(*formulas_of(binding)) & names:
            names.add(name_of(binding))
    return names


def _shape(shape: tuple[Expr, ...], final: Mapping[Expr, str]) -> str:
    return f"[{', '.join(final.get(length) or _python(length) for length in shape)}]"


def _binding(signature: Signature, binding: SolvedSize | DerivedSize | Attr) -> str:
    name = name_of(binding)
    match binding:
        case SolvedSize():
            port = next(port for port in signature.inputs if port.name == binding.input)
            value = f"{port.name}[{binding.axis - len(port.shape)}]"
            if binding.offset != ZERO:
                value = f"({value} - {_operand(binding.offset)})"
            if binding.factor != ONE:
                value = f"{value} // {_operand(binding.factor)}"
        case DerivedSize():
            value = _python(binding.value)
        case Attr():
            assert binding.default is not None
            value = f"{_operand(binding.default)} if {name} is None else {name}"
    return f"{name} = {value}"


def _operand(expr: Expr) -> str:
    text = _python(expr)
    return text if isinstance(expr, Var | Const) else f"({text})"


def _python(expr: Expr) -> str:
    if expr.dtype not in (DType.BOOL, DType.INT64, DType.FLOAT64):
        raise _Unspellable
    match expr:
        case Const():
            return literal(expr.value)
        case Var():
            return expr.name
        case Let():
            return _python(substitute(expr.body, {expr.var: expr.value}))
        case Select():
            return f"{_operand(expr.then)} if {_operand(expr.condition)} else {_operand(expr.otherwise)}"
        case Cast(dtype=DType.BOOL):
            return f"{_operand(expr.value)} != 0"
        case Cast() if expr.value.dtype is DType.BOOL:
            return f"1 if {_operand(expr.value)} else 0"
        case Cast():
            return f"_sizes.{'real' if expr.dtype.is_float else 'whole'}({_python(expr.value)})"
        case Apply():
            return _applied(expr)
    raise _Unspellable


def _applied(expr: Apply) -> str:
    function, last = expr.function, expr.operands[-1]
    operators = _OPERATORS | (_LOGIC if expr.dtype is DType.BOOL else {})
    if function in _DIVISIONS and isinstance(last, Const) and last.value:
        operators |= _DIVISIONS
    if function in operators:
        return f" {operators[function]} ".join(map(_operand, expr.operands))
    if function == "neg":
        return f"-{_operand(last)}"
    if function == "not" and expr.dtype is DType.BOOL:
        return f"not {_operand(last)}"
    if function in _FUNCTIONS or function in _DIVISIONS:
        return f"_sizes.{function}({', '.join(map(_python, expr.operands))})"
    raise _Unspellable
