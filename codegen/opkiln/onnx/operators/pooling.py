"""Pools."""

from typing import Any

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.library import takes
from opkiln.onnx.operators.reductions import reduced
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.windows import Windows, reduction, sliding
from opkiln.onnx.sizes import Size, product
from opkiln.spec.dtypes import DType


def _library_attrs(op: str, x: Tensor, windows: Windows, ceil_mode: int) -> dict[str, Any] | None:
    window = windows.square()
    if not window or ceil_mode or window.dilation != 1 or not takes(op, x.dtype):
        return None
    if windows.axes[1].kernel != window.kernel or window.before not in range(window.kernel // 2 + 1):
        return None
    return {"kernel": window.kernel, "stride": window.stride, "pad": window.before}


def _pool(
    g: Builder, kind: str, x: Tensor, windows: Windows, ceil_mode: int, value: str, dtype: DType | None = None
) -> Tensor:
    return g.generate(
        f"{kind.replace(' ', '_')}_pool{len(windows.axes)}d",
        f"The {kind} of each window.",
        {"x": (x, f"N, C, {windows.listed('{0.size}')}")},
        {"y": (dtype or x.dtype, f"N, C, {windows.listed('O{0.size}')}")},
        f"y[n, c, {windows.listed('{0.index}')}] = {value}",
        dims=windows.dims(bool(ceil_mode)),
    )[0]


def _element(windows: Windows) -> str:
    return f"x[n, c, {windows.listed('{0.source}')}]"


@maps("MaxPool")
def max_pool(
    g: Builder, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> list[Tensor]:
    windows = sliding(x.shape[2:], **window)
    if attrs := _library_attrs("max_pool2d", x, windows, ceil_mode):
        y = g.library("max_pool2d", attrs, x=x)
    else:
        value = reduction("max", _element(windows), windows.taps, windows.guard(bool(ceil_mode)))
        y = _pool(g, "max", x, windows, ceil_mode, value)
    return [y] if g.output_count == 1 else [y, _maximum_indices(g, x, y, windows, storage_order)]


def _maximum_indices(g: Builder, x: Tensor, y: Tensor, windows: Windows, storage_order: int) -> Tensor:
    """The first place in each window that holds its maximum."""
    sizes = [window.size for window in windows.axes]
    place = windows.axes[0].source
    for window in windows.axes[1:]:
        place = f"({place}) * {window.size} + {window.source}"
    at, element = f"n, c, {windows.listed('{0.index}')}", _element(windows)
    is_best = f"{windows.guard(True)} and ({element} == top[{at}] or {element} != {element})"
    offset = f"first[{at}]"
    if storage_order:
        strides = [product(map(Size.named, sizes[n + 1 :])) for n in range(len(sizes))]
        offset = " + ".join(
            f"first[{at}] // ({stride}) % {size} * {product(map(Size.named, sizes[:n]))}"
            for n, (size, stride) in enumerate(zip(sizes, strides, strict=True))
        )
    pooled = f"N, C, {windows.listed('O{0.size}')}"
    return g.generate(
        "max_pool_indices",
        "Where in x each window's maximum is.",
        {"x": (x, f"N, C, {', '.join(sizes)}"), "top": (y, pooled)},
        {"y": (DType.INT64, pooled)},
        [
            f"first[{at}] = {reduction('min', place, windows.taps, is_best)}",
            f"y[{at}] = (n * C + c) * {' * '.join(sizes)} + {offset}",
        ],
        workspaces={"first": (DType.INT64, pooled)},
    )[0]


@maps("AveragePool")
def average_pool(
    g: Builder, x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Tensor:
    windows = sliding(x.shape[2:], **window)
    if attrs := _library_attrs("average_pool2d", x, windows, ceil_mode):
        return g.library("average_pool2d", attrs | {"count_include_pad": bool(count_include_pad)}, x=x)
    guard = counted = windows.guard(bool(ceil_mode))
    if count_include_pad:
        # Taps beyond the padding do not count. With dilations, ONNX's tests and its Runtime disagree.
        if ceil_mode and any(w.dilation > 1 for w in windows.axes):
            raise Unsupported("ceil_mode with both count_include_pad and dilations is not supported")
        tests = (f"{w.source} < {Size.named(w.size) + w.after}" for w in windows.axes)
        counted = f"if {' and '.join(tests)}" if ceil_mode else ""
    count = (
        reduction("sum", "1", windows.taps, counted) if counted else product(w.kernel for w in windows.axes)
    )
    value = f"{reduction('sum', _element(windows), windows.taps, guard)} / {count}"
    return _pool(g, "average", x, windows, ceil_mode, value)


@maps("LpPool", since=2)
def norm_pool(g: Builder, x: Tensor, *, p: int, ceil_mode: int = 0, **window: Any) -> Tensor:
    windows = sliding(x.shape[2:], **window)
    total = reduction("sum", f"abs({_element(windows)}) ** {p}", windows.taps, windows.guard(bool(ceil_mode)))
    return _pool(g, "norm", x, windows, ceil_mode, f"{total} ** (1 / {p})")


@maps("GlobalAveragePool")
def global_average_pool(g: Builder, x: Tensor) -> Tensor:
    if x.rank == 4 and takes("global_average_pool", x.dtype):
        return g.reshape(g.library("global_average_pool", x=x), (*x.shape[:2], 1, 1))
    return reduced(g, "mean", x, range(2, x.rank), keep=True)


@maps("GlobalMaxPool")
def global_max_pool(g: Builder, x: Tensor) -> Tensor:
    return reduced(g, "max", x, range(2, x.rank), keep=True)


@maps("GlobalLpPool", since=2)
def global_norm_pool(g: Builder, x: Tensor, *, p: int) -> Tensor:
    powers = g.map("absolute_power", f"abs(x) ** {p}", {"x": x}, x.dtype.computed_as)
    total = reduced(g, "sum", powers, range(2, x.rank), keep=True)
    return g.map("root", f"x ** (1 / {p})", {"x": total}, x.dtype)


@maps("MaxUnpool")
def max_unpool(
    g: Builder, x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **window: Any
) -> Tensor:
    windows = sliding(x.shape[2:], **window)
    pairs = zip(x.shape[2:], windows.axes, strict=True)
    shape = [*x.shape[:2], *((size - 1) * w.stride + w.kernel - w.before - w.after for size, w in pairs)]
    shape = g.sizes(output_shape, "output_shape") if output_shape else shape
    flat = [product(x.shape)]
    (y,) = g.generate(
        "max_unpool",
        "Puts each value at its place among zeros.",
        {"x": (g.reshape(x, flat), "N"), "indices": (g.reshape(indices, flat), "N")},
        {"y": (x.dtype, "count")},
        "for n in range(N):\n    y[indices[n]] = x[n]",
        attrs={"count": product(shape)},
    )
    return g.reshape(y, shape)
