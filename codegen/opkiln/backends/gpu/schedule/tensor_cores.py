"""Which instruction of the tensor cores, if any, multiplies two operands without losing their digits.

    sum(float32(a[m, k]) * gelu(b[k, n]) for k in range(K))     # a is bfloat16
becomes, with each part rounded to bfloat16,
    high = gelu(b[k, n]); low = gelu(b[k, n]) - high
    sum(a[m, k] * high + a[m, k] * low for k in range(K))
"""

from dataclasses import dataclass

from opkiln.emit.printer import HALF_NAMES
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Select, Var
from opkiln.ir.intervals import Intervals
from opkiln.ir.traverse import walk
from opkiln.passes.context import Context
from opkiln.passes.contractions import Product, dot_of, factors
from opkiln.spec.dtypes import DType

_ANY = frozenset(HALF_NAMES.values())
_EXACT_INTEGERS = 256  # in either half


@dataclass(frozen=True)
class Cores:
    """`instruction` names an `ok_mma` function. Each operand is the sum of so many `parts`."""

    instruction: str
    parts: tuple[int, int] = (1, 1)


def cores_for(found: Product, context: Context) -> Cores | None:
    if dot := dot_of(found.reduction):
        signs = ["s8" if values.start < 0 else "u8" for values in dot.ranges]
        return Cores("".join(signs[:: -1 if found.is_swapped else 1])) if dot.bits == 8 else None
    sides = (found.rows.value, found.columns.value)
    if found.reduction.dtype is not DType.FLOAT32:
        return None
    if any(_is_marked(factor) for side in sides for factor in factors(side)):
        return Cores("tf32")
    left, right = map(exact_in, sides)
    if not any(node.dtype.is_half for side in sides for node in walk(side)) or not (left or right):
        return None
    if common := left & right:
        return Cores(min(common))
    # A float16 is too short in range to hold parts of any float32, but is itself a whole tf32.
    instruction, parts = (
        ("bf16", parts_of_float(context)) if "bf16" in left | right and not (left and right) else ("tf32", 2)
    )
    return Cores(instruction, (1 if left else parts, 1 if right else parts))


def parts_of_float(context: Context) -> int:
    """In bfloat16. Three are exact, and two are 256 times finer than results that have 16 bits."""
    results = (context.tensors[name].dtype for name in context.results)
    return 2 if all(dtype.is_half or not dtype.is_float for dtype in results) else 3


def exact_in(value: Expr, known: dict[Var, frozenset[str]] | None = None) -> frozenset[str]:
    """The 16-bit formats that hold every value of it."""
    known = known or {}
    match value:
        case Cast(narrow) if narrow.dtype.is_half:
            return frozenset({HALF_NAMES[narrow.dtype]})
        case Cast(whole) if not whole.dtype.is_float and Intervals()(whole).magnitude <= _EXACT_INTEGERS:
            return _ANY
        case Const(number) if abs(number) <= _EXACT_INTEGERS and number == int(number):
            return _ANY
        case Var():
            return known.get(value, frozenset())
        case Let(var, bound, body):
            return exact_in(body, {**known, var: exact_in(bound, known)})
        case Select(_, a, b) | Apply("min" | "max", (a, b)):
            return exact_in(a, known) & exact_in(b, known)
        case Apply("neg" | "abs", (operand,)):
            return exact_in(operand, known)
    return frozenset()


def _is_marked(value: Expr) -> bool:
    match value:
        case Select(_, then, otherwise):
            branches = (each for each in (then, otherwise) if not exact_in(each))
            return all(any(map(_is_marked, factors(each))) for each in branches) and not exact_in(value)
        case Let(_, _, body):
            return _is_marked(body)
    return isinstance(value, Apply) and value.function == "tf32"
