"""Convolutions, and the operators that scatter windows back."""

from dataclasses import replace
from functools import partial
from typing import Any

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.library import takes
from opkiln.onnx.operators.axes import loops
from opkiln.onnx.operators.dequantized import integer_product, rescaled
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.windows import Window, Windows, per_axis, reduction, sliding, split_padding
from opkiln.onnx.sizes import Dim, Size, bracketed, product


def _windows_of(
    g: Builder, x: Tensor, weight: Tensor, kernel_shape: list[int] | None = None, **window: Any
) -> Windows:
    kernel = [g.fixed(size, "the kernel") for size in weight.shape[2:]]
    if weight.rank != x.rank or (kernel_shape and kernel_shape != kernel):
        raise Unsupported("the weights do not fit the input and kernel_shape")
    return sliding(x.shape[2:], kernel, **window)


@maps("Conv")
def convolve(
    g: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int, **window: Any
) -> Tensor:
    windows = _windows_of(g, x, weight, **window)
    g.same(x.shape[1], weight.shape[1] * group)
    g.same(weight.shape[0] % group, 0)
    in_integers = partial(convolve, g, group=group, **window)
    if found := integer_product(g, x, weight, 0, product(weight.shape[1:]), in_integers):
        return rescaled(g, *found, bias, axis=1)
    if (square := windows.square()) and takes("conv2d", x.dtype):
        attrs: dict[str, Any] = {"stride": square.stride, "pad": square.before}
        if group == 1 and square.dilation == 1:
            return g.library("conv2d", attrs, x=x, weight=weight, bias=bias)
        attrs["dilation"] = square.dilation
        if weight.shape[:2] == (group, 1):
            return g.library("depthwise_conv2d", attrs, x=x, weight=weight, bias=bias)
        return g.library("grouped_conv2d", attrs | {"groups": group}, x=x, weight=weight, bias=bias)

    channel, channels = ("c", "C") if group == 1 else (f"m // (M // {group}) * GroupIn + c", "GroupIn")
    term = f"x[n, {channel}, {windows.listed('{0.source}')}] * weight[m, c, {windows.listed('{0.tap}')}]"
    total = reduction("sum", term, f"for c in range({channels}) {windows.taps}", windows.guard())
    return g.generate(
        f"conv{len(windows.axes)}d",
        "A convolution." if group == 1 else f"A convolution in {group} groups.",
        {
            "x": (x, f"N, C, {windows.listed('{0.size}')}"),
            "weight": (weight, f"M, {channels}, {windows.listed('{0.kernel}')}"),
            "bias": (bias, "M"),
        },
        {"y": (x.dtype, f"N, M, {windows.listed('O{0.size}')}")},
        f"y[n, m, {windows.listed('{0.index}')}] = {'bias[m] + ' if bias else ''}{total}",
        dims=windows.dims(),
    )[0]


def _covering(windows: Windows) -> tuple[list[str], str]:
    """Which window has its tap at each position of the result, and the clause that says that one has."""
    sources, tests = [], []
    for w in windows.axes:
        offset = Size.named(w.index) + w.before - Size.named(w.tap) * w.dilation
        sources.append(str(offset) if w.stride == 1 else f"{bracketed(offset)} // {w.stride}")
        tests += [f"{bracketed(offset)} % {w.stride} == 0"] * (w.stride > 1)
        tests.append(f"0 <= {sources[-1]} < {w.size}")
    return sources, "if " + " and ".join(tests)


@maps("ConvTranspose")
def convolve_transposed(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **window: Any,
) -> Tensor:
    windows = _windows_of(g, x, weight, **window)
    rank, auto_pad = len(windows.axes), window["auto_pad"]
    extra = per_axis(output_padding, rank, 0, "output_padding")
    axes, dims = [], dict[str, Dim]()
    for n, w in enumerate(windows.axes):
        length = Size.named(w.size)
        full = (length - 1) * w.stride + extra[n] + w.extent
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[n - rank] if output_shape else length * w.stride
            total = full - wanted
            if output_shape:
                total = (g.fixed(x.shape[2 + n], "with output_shape, an axis") - 1) * w.stride
                total += extra[n] + w.extent - wanted
            # A result that is longer than the windows reach grows at its end.
            before = split_padding(max(g.fixed(total, "the padding"), 0), auto_pad)[0]
            w, dims[f"O{w.size}"] = replace(w, before=before), wanted
        else:
            dims[f"O{w.size}"] = full - w.before - w.after
        axes.append(w)
    windows = Windows(tuple(axes))
    if group == 1:
        return _product_then_col2im(g, x, weight, bias, windows, dims)

    g.same(x.shape[1] % group, 0)
    sources, guard = _covering(windows)
    channel, channels, filter_ = f"m // M * (C // {group}) + c", f"C // {group}", "m % M"
    term = (
        f"x[n, {channel}, {', '.join(sources)}] * weight[{channel}, {filter_}, {windows.listed('{0.tap}')}]"
    )
    value = reduction("sum", term, f"for c in range({channels}) {windows.taps}", guard)
    outputs = str(Size.named("M") * group)
    return g.generate(
        f"conv_transpose{rank}d",
        f"A transposed convolution in {group} groups.",
        {
            "x": (x, f"N, C, {windows.listed('{0.size}')}"),
            "weight": (weight, f"C, M, {windows.listed('{0.kernel}')}"),
            "bias": (bias, outputs),
        },
        {"y": (x.dtype, f"N, {outputs}, {windows.listed('O{0.size}')}")},
        f"y[n, m, {windows.listed('{0.index}')}] = {'bias[m] + ' if bias else ''}{value}",
        dims=dims,
    )[0]


def _overlapping_taps(w: Window) -> tuple[str, str, int, list[str]]:
    """The taps that may reach a position: each one's number and window, their count, and their tests."""
    if w.stride == 1 or w.dilation > 1:
        (source,), guard = _covering(Windows((w,)))
        return w.tap, source, w.kernel, [guard.removeprefix("if ")]
    # Only every `stride`th tap can.
    position = bracketed(Size.named(w.index) + w.before)
    tap, source = f"{w.stride} * {w.tap} + {position} % {w.stride}", f"{position} // {w.stride} - {w.tap}"
    tests = [f"{tap} < {w.kernel}"] * bool(w.kernel % w.stride) + [f"0 <= {source} < {w.size}"]
    return tap, source, -(-w.kernel // w.stride), tests


def _product_then_col2im(
    g: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, windows: Windows, dims: dict[str, Dim]
) -> Tensor:
    """A transposed convolution in two steps, so that its sum over channels is a plain matrix product."""
    taps = product(w.kernel for w in windows.axes)
    image, at = windows.listed("{0.size}"), windows.listed("{0.index}")
    tap, sources, ranges, tests = "m", [], [], []
    for w in windows.axes:
        own_tap, source, count, conditions = _overlapping_taps(w)
        tap = f"{tap if tap == 'm' else f'({tap})'} * {w.kernel} + {own_tap}"
        sources.append(source)
        ranges.append((w.tap, count))
        tests += conditions
    term = f"columns[n, {tap}, {', '.join(sources)}]"
    total = reduction("sum", term, loops(ranges), "if " + " and ".join(tests))
    return g.generate(
        f"conv_transpose{len(windows.axes)}d",
        "A transposed convolution: a matrix product over the channels, and then col2im.",
        {
            "x": (x, f"N, C, {image}"),
            "weight": (
                g.reshape(weight, (weight.shape[0], product(weight.shape[1:]))),
                f"C, {taps} * filters",
            ),
            "bias": (bias, "filters"),
        },
        {"y": (x.dtype, f"N, filters, {windows.listed('O{0.size}')}")},
        [
            f"columns[n, t, {at}] = sum(x[n, c, {at}] * weight[c, t] for c in range(C))",
            f"y[n, m, {at}] = {'bias[m] + ' if bias else ''}{total}",
        ],
        attrs={"filters": weight.shape[1]},
        dims=dims,
        workspaces={"columns": (x.dtype, f"N, {taps} * filters, {image}")},
    )[0]


@maps("Col2Im")
def columns_to_image(
    g: Builder, x: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any
) -> Tensor:
    image, block = g.sizes(image_shape, "image_shape"), g.numbers(block_shape, "block_shape")
    windows = sliding(image, block, **window)
    pairs = zip(image, windows.axes, strict=True)
    counts = [(length + w.before + w.after - w.extent) // w.stride + 1 for length, w in pairs]
    columns = g.reshape(x, (x.shape[0], x.shape[1] // product(block), *block, *counts))
    lengths = {f"length_{w.index}": length for length, w in zip(image, windows.axes, strict=True)}
    sources, guard = _covering(windows)
    total = reduction(
        "sum", f"x[n, c, {windows.listed('{0.tap}')}, {', '.join(sources)}]", windows.taps, guard
    )
    return g.generate(
        "columns_to_image",
        "Adds up blocks at their places in an image.",
        {"x": (columns, f"N, C, {windows.listed('{0.kernel}')}, {windows.listed('{0.size}')}")},
        {"y": (x.dtype, f"N, C, {', '.join(lengths)}")},
        f"y[n, c, {windows.listed('{0.index}')}] = {total}",
        attrs=lengths,
    )[0]
