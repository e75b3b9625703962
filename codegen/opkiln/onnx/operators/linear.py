"""Matrix products."""

from functools import partial, reduce

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.library import takes
from opkiln.onnx.operators.axes import loops, subscript
from opkiln.onnx.operators.dequantized import integer_product, rescaled
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.weights import narrow_product
from opkiln.onnx.sizes import Dim
from opkiln.spec.dtypes import DType


def _unrounded(g: Builder, weights: Tensor) -> Tensor | None:
    """The result of a 16-bit softmax, perhaps masked since, as it was before it was rounded."""
    node = weights.node
    if node is None or not weights.dtype.is_half:
        return None
    if node.op == "softmax" and node.spec is None:
        return g.library("softmax", x=g.cast(node.operands[0], DType.FLOAT32))
    if node.op != "where":
        return None
    condition, *branches = node.operands
    wide = [_unrounded(g, each) for each in branches]
    if not any(wide):
        return None
    a, b = (exact or g.cast(each, DType.FLOAT32) for exact, each in zip(wide, branches, strict=True))
    return apply("Where", g, condition, a, b)


@maps("MatMul")
def matmul(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    # Attention that is spelt out keeps its weights in float32, as the operator and ONNX Runtime do.
    if weights := _unrounded(g, a):
        return g.cast(matmul(g, weights, g.cast(b, DType.FLOAT32)), a.dtype)
    if b.rank > 1 and (found := integer_product(g, a, b, -1, b.shape[-2], partial(matmul, g))):
        return rescaled(g, *found, None)
    if direct := narrow_product(g, a, b):
        return direct
    left = g.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    right = g.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    if takes("matmul", a.dtype):
        y = g.library("matmul", a=left, b=right)
    else:
        ports = {"a": (left, "..., M, K"), "b": (right, "..., K, N")}
        body = "y[..., m, n] = sum(a[..., m, k] * b[..., k, n] for k in range(K))"
        (y,) = g.generate("matmul", "A matrix product.", ports, {"y": (a.dtype, "..., M, N")}, body)
    *batch, rows, columns = y.shape
    return g.reshape(y, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


@maps("Gemm", since=7)
def gemm(
    g: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor | None:
    if a.rank != 2 or b.rank != 2:
        return None
    c = c if beta != 0 else None

    def multiply(x: Tensor, w: Tensor) -> Tensor:
        return matmul(g, g.transpose(x, (1, 0)) if transA else x, g.transpose(w, (1, 0)) if transB else w)

    if alpha == beta == 1 and (found := integer_product(g, a, b, 1 - transB, b.shape[transB], multiply)):
        return rescaled(g, *found, c)
    a = g.transpose(a, (1, 0)) if transA else a
    right = g.transpose(b, (1, 0)) if transB else b
    if direct := narrow_product(g, g.cast(a, DType.FLOAT32) if a.dtype.is_half else a, right):
        return g.cast(_scaled_sum(g, direct, c and g.cast(c, direct.dtype), alpha, beta), a.dtype)
    has_bias = c is None or (beta == 1 and c.shape == b.shape[:1])
    if transB and alpha == 1 and has_bias and takes("fully_connected", a.dtype):
        return g.library("fully_connected", x=a, weight=b, bias=c)
    if not a.dtype.is_float and not (alpha.is_integer() and beta.is_integer()):
        raise Unsupported("a fractional alpha or beta is not supported for integers")

    if a.dtype.is_half and (alpha != 1 or c):
        return _scaled_product(g, a, right, c, alpha, beta)
    return _scaled_sum(g, matmul(g, a, right), c, alpha, beta)


def _scaled_sum(g: Builder, y: Tensor, c: Tensor | None, alpha: float, beta: float) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else apply("Mul", g, x, constant(factor, x.dtype))

    return scaled(y, alpha) if c is None else apply("Add", g, scaled(y, alpha), scaled(c, beta))


def _scaled_product(g: Builder, a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float) -> Tensor:
    """In one op, since the product alone may not fit a 16-bit float."""
    return g.generate(
        "gemm",
        "A scaled matrix product.",
        {"a": (a, "M, K"), "b": (b, "K, N"), "c": (c and g.broadcast(c, (a.shape[0], b.shape[1])), "M, N")},
        {"y": (a.dtype, "M, N")},
        "y[m, n] = alpha * sum(a[m, k] * b[k, n] for k in range(K))" + " + beta * c[m, n]" * bool(c),
        attrs={"alpha": alpha} | ({"beta": beta} if c else {}),
    )[0]


@maps("Einsum")
def einsum(g: Builder, *operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    letters = left.replace(",", "").replace("...", "")
    if len(terms) != len(operands) or not all(letter.isascii() and letter.isalpha() for letter in letters):
        raise Unsupported(f"the equation {equation!r} does not fit the inputs")
    if not arrow:
        right = "..." * ("..." in left) + "".join(sorted(c for c in letters if letters.count(c) == 1))

    # The axes of `...` become indices too, counted from the right so that they broadcast.
    spans = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    indices = [_indices(term, span) for term, span in zip(terms, spans, strict=True)]
    result = _indices(right, max(spans))
    lengths: dict[str, list[Dim]] = {}
    for x, names in zip(operands, indices, strict=True):
        for name, size in zip(names, x.shape, strict=True):
            lengths.setdefault(name, []).append(size)
    if not set(result) <= set(lengths) or len(set(result)) < len(result):
        raise Unsupported(f"the equation {equation!r} does not fit the inputs")
    full = {name: reduce(g.same, [s for s in sizes if s != 1] or [1]) for name, sizes in lengths.items()}

    ports, factors = {}, []
    for n, (x, names) in enumerate(zip(operands, indices, strict=True)):
        stretched = [size == 1 and full[name] != 1 for name, size in zip(names, x.shape, strict=True)]
        axes = list(zip(names, stretched, strict=True))
        ports[f"input{n}"] = (x, ", ".join("1" if is_one else name.upper() for name, is_one in axes))
        factors.append(f"input{n}[{subscript('0' if is_one else name for name, is_one in axes)}]")
    value = " * ".join(factors)
    if summed := [name for name in full if name not in result]:
        value = f"sum({value} {loops((name, name.upper()) for name in summed)})"
    output = {"output": (operands[0].dtype, ", ".join(result).upper())}
    doc = f"The Einstein sum {left}->{right}."
    return g.generate("einsum", doc, ports, output, f"output[{subscript(result)}] = {value}")[0]


def _indices(term: str, span: int) -> list[str]:
    """An index in lower case for each axis of a term."""
    before, dots, after = term.partition("...")
    batch = [f"batch{n}" for n in reversed(range(span))] if dots else []
    plain = [[c if c.islower() else f"{c.lower()}_big" for c in part] for part in (before, after)]
    return [*plain[0], *batch, *plain[1]]
