"""What to say about the parts of Python that the spec language leaves out."""

import ast

from opkiln.frontend.mistakes import Mistake

_REDUCTION = "`sum(x[k] for k in range(K))`"

# Functions that people bring from other libraries, and their spelling here.
FOREIGN_FUNCTIONS = {
    "int": "cast with `int32(x)` or `int64(x)`",
    "float": "cast with `float32(x)` or `float64(x)`",
    "pow": "write `a ** b`",
    "where": "write `a if condition else b`",
    "clip": "write `min(max(x, low), high)`",
    "clamp": "write `min(max(x, low), high)`",
    "relu": "write `max(x, 0)`",
    "maximum": "write `max(a, b)`",
    "minimum": "write `min(a, b)`",
    "mean": "write `sum(x[k] for k in range(K)) / K`",
    "ln": "write `log(x)`",
    "fabs": "write `abs(x)`",
    "rint": "write `round(x)`",
    "expit": "write `sigmoid(x)`",
    "exp10": "write `10.0 ** x`",
    "sinc": "write `sin(pi * x) / (pi * x) if x != 0 else 1`",
    "erfcx": "write `exp(x * x) * erfc(x)`",
    "gamma": "write `exp(lgamma(x))`, for a positive `x`",
    "gammaln": "write `lgamma(x)`",
    "ndtri": "write `sqrt(2) * erfinv(2 * p - 1)`",
    **dict.fromkeys(("bit_count", "bitwise_count"), "write `popcount(x)`"),
    **dict.fromkeys(("rand", "uniform"), "write `random(seed, counter)`"),
    **dict.fromkeys(("randn", "normal"), "write `random_normal(seed, counter)`"),
    **{name: f"write `z.{name}`" for name in ("real", "imag")},
    **dict.fromkeys(("phase", "arg"), "write `angle(z)`"),
    "conjugate": "write `conj(z)`",
    "rect": "write `r * exp(1j * phi)`",
    "logit": "write `log(x / (1 - x))`",
    "cumsum": "write a recurrence: `y[i] = x[i] + (y[i - 1] if i > 0 else 0)`",
    "cumprod": "write a recurrence: `y[i] = x[i] * (y[i - 1] if i > 0 else 1)`",
    **{
        f"arc{name}": f"write `a{name}(...)`"
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
}


def unsupported_expression(node: ast.expr) -> Mistake:
    match node:
        case ast.Constant(value=str()):
            return Mistake("text is not a value", 'quotes are only for testing a choice: `mode == "a"`')
        case ast.Constant(value=value) if value is Ellipsis:
            return Mistake("`...` is not a value", "use it as a first subscript, or write `index(...)`")
        case ast.Constant(value=complex()):
            return Mistake(
                "sizes and attrs are not complex", "pass a complex number as an input: `complex128[]`"
            )
        case ast.Constant():
            return Mistake("this literal is not supported", "write an integer, a float, `True` or `False`")
        case ast.BinOp():
            return Mistake("`@` is not supported", "write `sum(a[i, k] * b[k, j] for k in range(K))`")
        case ast.Attribute(attr="shape" | "size"):
            return Mistake("a shape is not a value", "write `x.shape[0]`, or the name of the size")
        case ast.Attribute():
            return Mistake("`.` is not supported", "call functions by their bare names, such as `exp(x)`")
        case ast.Slice():
            return Mistake("slices are not supported", f"name an index, or reduce over one: {_REDUCTION}")
        case ast.GeneratorExp() | ast.ListComp():
            return Mistake("a generator must be the only argument of a reduction", f"write {_REDUCTION}")
        case ast.Tuple() | ast.List():
            return Mistake("one value is needed here, not several", "give each value a statement of its own")
        case ast.Lambda():
            return Mistake("`lambda` is not supported", "define a helper with `def`")
    return Mistake("this kind of expression is not supported", "use arithmetic, subscripts and calls")


def unsupported_statement(node: ast.stmt) -> Mistake:
    match node:
        case ast.Break() | ast.Continue():
            return Mistake(
                f"`{ast.unparse(node)}` is outside a loop", "remove it, or indent it under its loop"
            )
        case ast.Return():
            return Mistake("`return` is outside a helper", "assign the result to an output: `y[i] = ...`")
        case ast.FunctionDef():
            return Mistake("a helper must be defined at the top level", "move it before this statement")
        case ast.Expr():
            return Mistake("this value is not used", "assign it: `y[i] = ...`")
        case ast.AnnAssign():
            return Mistake(
                "annotations are not supported", "fix a local's type with a cast: `x = float32(0)`"
            )
        case ast.Import() | ast.ImportFrom():
            return Mistake("`import` is not supported", "remove it: `exp`, `sqrt` and the rest are built in")
        case ast.Raise():
            return Mistake("`raise` is not supported", 'write `assert condition, "message"`')
    return Mistake("this kind of statement is not supported", "use assignments, loops, `if` and `def`")
