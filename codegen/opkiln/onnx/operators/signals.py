"""Fourier transforms, as products with a basis."""

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.linear import matmul
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import Dim, at_most, minimum
from opkiln.spec.dtypes import DType

# The DFT basis is a matrix, whose size grows with the square of this.
_LONGEST_FRAME = 4096


@maps("DFT")
def transform(
    g: Builder,
    x: Tensor,
    dft_length: Tensor | None = None,
    along: Tensor | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Tensor:
    """In float64, since a plain sum loses more than a fast transform does. The last axis has the parts."""
    axis = axis_of(g.numbers(along, "the axis")[0] if along else axis, x.rank)
    parts, to_real = g.fixed(x.shape[-1], "the last axis"), bool(inverse and onesided)
    if parts not in (1, 2) or axis == x.rank - 1:
        raise Unsupported("the last axis must hold the real part, and perhaps the imaginary one")
    length = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    length = g.sizes(dft_length, "dft_length")[0] if dft_length else length
    if at_most(_LONGEST_FRAME + 1, length) or at_most(length, 0):
        raise Unsupported(f"the length must be from 1 to {_LONGEST_FRAME}")
    g.draft.require_at_most(length, _LONGEST_FRAME)
    terms = minimum(x.shape[axis], length // 2 + 1 if to_real else length)
    results = length // 2 + 1 if onesided and not inverse else length

    others = [n for n in range(x.rank - 1) if n != axis]
    rows = g.transpose(g.slice(x, axis, 0, terms), [*others, axis, x.rank - 1])
    leading = rows.shape[:-2]
    rows = g.cast(g.reshape(rows, (*leading, terms * parts)), DType.FLOAT64)
    y = matmul(g, rows, _basis(g, length, (terms, parts, results, 1 if to_real else 2), bool(inverse)))
    y = g.reshape(g.cast(y, x.dtype), (*leading, results, 1 if to_real else 2))
    return g.transpose(y, [*range(axis), x.rank - 2, *range(axis, x.rank - 2), x.rank - 1])


def _basis(g: Builder, length: Dim, shape: tuple[Dim, int, Dim, int], is_inverse: bool) -> Tensor:
    """A matrix from the terms and their parts to the results and theirs."""
    terms, parts, results, result_parts = shape
    sign, factor = ("", " / length") if is_inverse else ("-", "")
    if result_parts == 1:
        factor += " * (1 if n == 0 or 2 * n == length else 2)"  # a term stands for its conjugate too
    body = f"""
        def angle(n, k):
            return {sign}2 * pi * float64(n * k % length) / length

        y[n, p, k, q] = (cos(angle(n, k)) if p == q else (q - p) * sin(angle(n, k))){factor}
    """
    (basis,) = g.generate(
        "dft_basis",
        "What each part of each term adds to each part of each result.",
        {},
        {"y": (DType.FLOAT64, f"terms, {parts}, results, {result_parts}")},
        body,
        attrs={"length": length, "terms": terms, "results": results},
    )
    return g.reshape(basis, (terms * parts, results * result_parts))


@maps("STFT", widens=True)
def short_time_transform(
    g: Builder,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    """A product of the frames with a windowed DFT basis. Frames are short, so it needs no fast transform.

    It is summed in float64: in float32 a faint bin may cancel to exactly 0, and its phase is then 0 / 0.
    """
    # torch leaves out the last axis of a real signal.
    batch, samples, parts = signal.shape if signal.rank == 3 else (*signal.shape, 1)
    if g.fixed(parts, "the last axis") != 1:
        raise Unsupported("a complex signal is not supported")
    size = (
        g.sizes(frame_length, "frame_length")[0] if frame_length else window.shape[0] if window else samples
    )
    length, (step,) = g.fixed(size, "the frame"), g.numbers(frame_step, "frame_step")
    if not 1 <= length <= _LONGEST_FRAME or step < 1:
        raise Unsupported(f"frames must have 1 to {_LONGEST_FRAME} samples, and a positive step")
    bins = length // 2 + 1 if onesided else length
    body = """
        def angle(n, k):
            return 2 * pi * float64(n * k % Length) / Length

        def sine(n, k):
            return 0 if 2 * n * k % Length == 0 else sin(angle(n, k))

        y[n, j] = window[n] * (cos(angle(n, j // 2)) if j % 2 == 0 else -sine(n, j // 2))
    """
    (basis,) = g.generate(
        "windowed_dft_basis",
        "The real and the imaginary part of each frequency, side by side.",
        {"window": (window or g.broadcast(constant(1, signal.dtype), [length]), "Length")},
        {"y": (DType.FLOAT64, "Length, 2 * bins")},
        body,
        attrs={"bins": bins},
    )
    g.same(basis.shape[0], length)
    (y,) = g.generate(
        "correlate_frames",
        "The product of each frame with the basis.",
        {"x": (g.reshape(signal, (batch, samples)), "N, Samples"), "basis": (basis, "Length, J")},
        {"y": (signal.dtype, "N, Frames, J")},
        f"y[b, f, j] = sum(x[b, {step} * f + n] * basis[n, j] for n in range(Length))",
        dims={"Frames": f"(Samples - Length) // {step} + 1"},
    )
    return g.reshape(y, (*y.shape[:2], bins, 2))
