"""Where a sliding window lies: what convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import loops
from opkiln.onnx.sizes import Dim, Size, ceil_div, maximum, minimum

# For each number of spatial axes: their sizes, the windows' indices, and the indices within a window.
_NAMES = {1: ("W", "i", "p"), 2: ("HW", "ij", "pq"), 3: ("DHW", "ijk", "pqr")}


@dataclass(frozen=True)
class Window:
    """One spatial axis. `before` and `after` are its padding, in terms of the op's own name for its size."""

    size: str
    index: str
    tap: str
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    is_same: bool = False

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def source(self) -> str:
        """The position that a tap reads."""
        return str(Size.named(self.index) * self.stride + Size.named(self.tap) * self.dilation - self.before)

    def count(self, round_up: bool = False) -> Dim:
        length = Size.named(self.size)
        if self.is_same:
            return ceil_div(length, self.stride)
        room = length + self.before + self.after - self.extent
        if not round_up:
            return room // self.stride + 1
        # The extra window may not start in the padding.
        return minimum(ceil_div(room, self.stride) + 1, ceil_div(length + self.before, self.stride))


@dataclass(frozen=True)
class Windows:
    axes: tuple[Window, ...]

    def listed(self, pattern: str) -> str:
        """`pattern` for each axis, such as `"O{0.size}"`, with commas between."""
        return ", ".join(pattern.format(window) for window in self.axes)

    def dims(self, round_up: bool = False) -> dict[str, Dim]:
        return {f"O{window.size}": window.count(round_up) for window in self.axes}

    @property
    def taps(self) -> str:
        return loops((window.tap, window.kernel) for window in self.axes)

    def guard(self, round_up: bool = False) -> str:
        """The clause that leaves out the taps in the padding."""
        padded = (w for w in self.axes if w.before != 0 or w.after != 0 or round_up)
        tests = " and ".join(f"0 <= {window.source} < {window.size}" for window in padded)
        return f"if {tests}" if tests else ""

    def square(self) -> Window | None:
        """One axis, if there are two with the same stride and dilation, and the same padding all round."""
        forms = {(w.stride, w.dilation, pad) for w in self.axes for pad in (w.before, w.after)}
        first = self.axes[0]
        is_square = len(self.axes) == 2 and len(forms) == 1
        return first if is_square and isinstance(first.before, int) and first.before >= 0 else None


def spatial_names(rank: int) -> list[tuple[str, str, str]]:
    if rank not in _NAMES:
        raise Unsupported(f"{rank} spatial axes are not supported")
    return list(zip(*_NAMES[rank], strict=True))


def per_axis(values: Sequence[int] | None, count: int, default: int, attribute: str) -> Sequence[int]:
    if values and (len(values) != count or min(values) < default):
        raise Unsupported(f"{attribute} must be {count} numbers of at least {default}")
    return values or [default] * count


def split_padding(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def sliding(
    lengths: Sequence[Dim],
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Windows:
    """All but `lengths` are ONNX's attributes, which a mapping passes on as `**window`."""
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"auto_pad={auto_pad} is not supported")
    rank = len(lengths)
    kernel = per_axis(kernel_shape, rank, 1, "kernel_shape")
    pads = per_axis(pads if auto_pad == "NOTSET" else None, 2 * rank, 0, "pads")
    strides, dilations = per_axis(strides, rank, 1, "strides"), per_axis(dilations, rank, 1, "dilations")
    axes = []
    for n, (size, index, tap) in enumerate(spatial_names(rank)):
        padding: tuple[Dim, Dim] = pads[n], pads[rank + n]
        if is_same := auto_pad.startswith("SAME"):
            length = lengths[n] if isinstance(lengths[n], int) else Size.named(size)
            reach = (ceil_div(length, strides[n]) - 1) * strides[n] + (kernel[n] - 1) * dilations[n] + 1
            padding = split_padding(maximum(reach - length, 0), auto_pad)
        axes.append(Window(size, index, tap, kernel[n], strides[n], dilations[n], *padding, is_same))
    return Windows(tuple(axes))


def reduction(function: str, *clauses: str) -> str:
    """A generator, laid out with one clause on each line."""
    return f"{function}(\n" + "".join(f"    {clause}\n" for clause in clauses if clause) + ")"
