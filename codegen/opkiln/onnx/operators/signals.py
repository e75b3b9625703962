"""Spectrograms."""

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.registry import maps

# The DFT basis is a matrix, whose size grows with the square of this.
_LONGEST_FRAME = 4096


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
    """A product of the frames with a windowed DFT basis. Frames are short, so it needs no fast transform."""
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
            return 2 * pi * (n * k % Length) / Length

        y[n, j] = window[n] * (cos(angle(n, j // 2)) if j % 2 == 0 else -sin(angle(n, j // 2)))
    """
    (basis,) = g.generate(
        "windowed_dft_basis",
        "The real and the imaginary part of each frequency, side by side.",
        {"window": (window or g.broadcast(constant(1, signal.dtype), [length]), "Length")},
        {"y": (signal.dtype, "Length, 2 * bins")},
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
