"""Calls: of helpers, casts and built-in functions."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

from opkiln.frontend.elements import lower_length
from opkiln.frontend.functions import (
    BUILT_INS,
    DTYPES,
    ONLY_IN_KERNELS,
    REDUCERS,
    SCALAR_FUNCTIONS,
    call_function,
    check_count,
)
from opkiln.frontend.helpers import BY_POSITION, inline
from opkiln.frontend.limits import MAX_OPERANDS
from opkiln.frontend.mistakes import Abandoned, Mistake, attempt, each
from opkiln.frontend.promotion import Value, converted
from opkiln.frontend.random_numbers import DISTRIBUTIONS
from opkiln.frontend.reductions import lower_reduction
from opkiln.frontend.scope import Broken, Helper, TensorName, TypeName
from opkiln.frontend.syntax import is_ellipsis
from opkiln.frontend.unsupported import FOREIGN_FUNCTIONS, unsupported_expression
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import is_one_slip_from, spelling_fix

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer


def lower_call(lowerer: Lowerer, node: ast.Call) -> Value:
    if not isinstance(node.func, ast.Name):
        if isinstance(node.func, ast.Attribute):
            _refuse_qualified(lowerer, node.func)
        raise Mistake("only a function can be called", "to multiply, write `*`")
    if node.keywords:
        lowerer.fail(node.keywords[0], *BY_POSITION)
    if len(node.args) > MAX_OPERANDS:
        raise Mistake(f"this call has more than {MAX_OPERANDS} arguments", "split it into several calls")

    name = node.func.id
    if isinstance(helper := lowerer.helpers.get(name), Helper):
        return inline(lowerer, helper, node)
    binding = lowerer.outer.get(name)
    if helper is not None or not (name in BUILT_INS or isinstance(binding, TypeName)):
        _refuse(lowerer, node, node.func)

    has_generator = any(isinstance(argument, ast.GeneratorExp | ast.ListComp) for argument in node.args)
    if lowerer.session.in_signature and (has_generator or name in ONLY_IN_KERNELS):
        raise Mistake(
            f"`{name}` cannot be used outside `compute` and `requires`", "use arithmetic on sizes and attrs"
        )
    if dtype := _dtype_named(lowerer, name):
        arguments = each(replace(lowerer, in_subscript=False).value, node.args)
        if dtype.is_complex and len(arguments) == 2:
            raise Mistake(f"`{name}` is a cast, and takes one number", f"write `{name}(complex(re, im))`")
        check_count(name, 1, len(arguments))
        return Value(converted(arguments[0], dtype))
    if isinstance(binding, TypeName):
        raise Mistake(f"sizes and defaults cannot depend on the type `{name}`", "cast with `int64(...)`")

    if name in SCALAR_FUNCTIONS and not (name in REDUCERS and has_generator):
        # Widening to int64 would give a negative number more ones.
        inner = replace(lowerer, in_subscript=False) if name == "popcount" else lowerer
        return call_function(name, each(inner.value, node.args), lowerer.typing)
    if name in REDUCERS:
        return lower_reduction(lowerer, REDUCERS[name], node)
    if name in DISTRIBUTIONS:
        return _random(lowerer, name, node.args)
    if name == "len":
        check_count(name, 1, len(node.args))
        return lower_length(lowerer, node.args[0], 0)
    if name == "index":
        if len(node.args) != 1 or not is_ellipsis(node.args[0]):
            raise Mistake("`index` takes only `...`", "write `index(...)`; a named index is a value already")
        return Value(lowerer.batch_index(node), weak=True)
    raise Mistake("`range` is not a value", "use it after `in`: `for k in range(K)`")


def _dtype_named(lowerer: Lowerer, name: str) -> DType | None:
    binding = lowerer.outer.get(name)
    return binding.dtype if isinstance(binding, TypeName) else DTYPES.get(name)


def _random(lowerer: Lowerer, name: str, arguments: list[ast.expr]) -> Value:
    if len(arguments) not in (2, 3):
        raise Mistake(f"`{name}` takes a seed and a counter", f"write `{name}(seed, index(...))`")
    seed, counter = each(lambda node: lowerer.integer(node, f"an argument of `{name}`"), arguments[:2])
    dtype: DType | None = DType.FLOAT32
    for node in arguments[2:]:
        dtype = _dtype_named(lowerer, node.id) if isinstance(node, ast.Name) else None
    if dtype is None or not dtype.is_float:
        message = f"the third argument of `{name}` is a float type"
        lowerer.fail(arguments[2], message, f"write `{name}(seed, counter, float64)`")
    return Value(DISTRIBUTIONS[name](seed, counter, dtype.computed_as, lowerer.session.name_supply))


def _refuse_qualified(lowerer: Lowerer, function: ast.Attribute) -> NoReturn:
    owner = function.value
    if isinstance(owner, ast.Name) and lowerer.find(owner.id) is None:  # a module, such as `np`
        fix = (
            f"write `{function.attr}(...)`" if function.attr in BUILT_INS else "call functions by bare names"
        )
        lowerer.fail_once(
            function, f"`{owner.id}.` is not supported", FOREIGN_FUNCTIONS.get(function.attr, fix)
        )
    if function.attr in ("conj", "conjugate"):
        raise Mistake("a number has no methods", "write `conj(z)`")
    raise unsupported_expression(function)


def _refuse(lowerer: Lowerer, call: ast.Call, function: ast.Name) -> NoReturn:
    name = function.id
    binding = lowerer.find(name)
    for argument in call.args:
        # A generator or `...` is right for some functions, and so is a whole tensor in other libraries.
        if not isinstance(argument, ast.GeneratorExp | ast.Name) and not is_ellipsis(argument):
            attempt(lowerer.value, argument)
    if name in lowerer.helpers or name in lowerer.session.doubtful or isinstance(binding, Broken):
        raise Abandoned
    if isinstance(binding, TensorName):
        lowerer.fail(function, f"`{name}` is a tensor, not a function", f"write `{binding.element}`")
    if binding is not None:
        lowerer.fail(function, f"`{name}` is not a function", "to multiply, write `*`")
    advice = "define it with `def` before it is used; a helper cannot call itself"
    # Functions have short names, so one that only resembles ours, such as `sinpi`, is another function.
    alike = [*(known for known in BUILT_INS if is_one_slip_from(name, known)), *lowerer.helpers]
    fix = FOREIGN_FUNCTIONS.get(name) or spelling_fix(name, alike, advice)
    lowerer.fail_once(function, f"unknown function `{name}`", fix)
