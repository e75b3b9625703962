"""Resizing, and sampling at given points."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import Axes, axis_of, chosen
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.windows import spatial_names
from opkiln.onnx.scaling import Real, in_proportion, reals, scaled
from opkiln.onnx.sizes import Dim, ceil_div, maximum
from opkiln.spec.dtypes import DType

# Where position `i` of the result lies in the input. `{scale}` is the ratio of their lengths.
# `{unscaled}` divides by it with one rounding.
_SOURCES = {
    "half_pixel": "(i + 0.5) {unscaled} - 0.5",
    "half_pixel_symmetric": "I / 2 * (1 - length / ({scale} * I)) + (i + 0.5) {unscaled} - 0.5",
    "pytorch_half_pixel": "(i + 0.5) {unscaled} - 0.5 if length > 1 else 0.0",
    "align_corners": "i * (I - 1) / (length - 1) if length > 1 else 0.0",
    "asymmetric": "i {unscaled}",
    "tf_half_pixel_for_nn": "(i + 0.5) {unscaled}",
    "tf_crop_and_resize": "(I - 1) * (low + (high - low) * (i / (length - 1) if length > 1 else 0.5))",
}
# The same with each step rounded to float32 as in ONNX Runtime, or some lengths would pick other pixels.
_SINGLE = "def single(value):\n    return float64(float32(value))\n"
_ROUNDED_SOURCES = {
    "half_pixel": "single(single((i + 0.5) / {scale}) - 0.5)",
    "half_pixel_symmetric": "single(single(I / 2 * single(1 - single(length / single({scale} * I))))"
    " + (i + 0.5) / {scale} - 0.5)",
    "pytorch_half_pixel": "single(single((i + 0.5) / {scale}) - 0.5) if length > 1 else 0.0",
    "align_corners": "single(single(i * (I - 1)) / (length - 1)) if length > 1 else 0.0",
    "asymmetric": "single(i / {scale})",
    "tf_half_pixel_for_nn": "single((i + 0.5) / {scale})",
    "tf_crop_and_resize": "single(single(low * (I - 1)) + single(single(single(i * single(high - low))"
    " * (I - 1)) / (length - 1)) if length > 1 else single(low + high) / 2 * (I - 1))",
}
# ONNX Runtime takes whatever is within 1e-6 of a tie for one.
_NEAREST = {
    "round_prefer_floor": "ceil(source(i) - 0.500001)",
    "round_prefer_ceil": "floor(source(i) + 0.500001)",
    "floor": "floor(source(i))",
    "ceil": "ceil(source(i))",
}
_LINEAR = "def kernel(d):\n    return max(1 - abs(d), 0)\n"
_CUBIC = """def kernel(offset):
    d = abs(offset)
    if d <= 1:
        return ((a + 2) * d - (a + 3)) * d * d + 1
    return ((d - 5) * d + 8) * d * a - 4 * a if d < 2 else 0
"""


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: str
    nearest: str
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside: float = 0.0


def _resized_axis(
    g: Builder, x: Tensor, axis: int, length: Dim, scale: Real | None, region: list[Real], method: _Method
) -> Tensor:
    """Without a `scale`, it is the ratio of the lengths."""
    names = Axes(x.rank, axis)
    attrs: dict[str, Dim | Real] = {"length": length}
    source = chosen("coordinate_transformation_mode", method.coordinates, _SOURCES)
    ratio, unscaled = ("(length / I)", "* I / length") if scale is None else ("scale", "/ scale")
    if method.mode == "nearest":
        source, ratio = (
            _ROUNDED_SOURCES[method.coordinates],
            "single(length / I)" if scale is None else "scale",
        )
    if scale is not None:
        attrs["scale"] = scale
    lines = [f"def source(i):\n    return {source.format(scale=ratio, unscaled=unscaled)}\n"]
    workspaces: dict[str, tuple[DType, str]] = {}
    if method.mode == "nearest":
        nearest = chosen("nearest_mode", method.nearest, _NEAREST)
        lines = [_SINGLE, *lines, f"place[i] = {nearest}"]
        workspaces["place"] = (DType.INT64, "length")
        value = f"x[{names.at({axis: 'min(max(place[i], 0), I - 1)'})}]"
    else:
        radius, kernel = chosen("mode", method.mode, {"linear": (1, _LINEAR), "cubic": (2, _CUBIC)})
        if not x.dtype.is_float:
            raise Unsupported(f"mode={method.mode} is not supported for {x.dtype}")
        if method.mode == "cubic":
            attrs["a"] = method.cubic_a
        squeeze: float | str = 1
        reach: int | str = radius
        if method.antialias:
            squeeze, most = _antialiased(x.shape[axis], length, scale, radius)
            reach = most if isinstance(most, int) else "reach"
            attrs |= {} if isinstance(most, int) else {"reach": most}
        back, span = (reach - 1, 2 * reach) if isinstance(reach, int) else ("(reach - 1)", "2 * reach")
        distance = "tap(i, t) - source(i)"
        weight = f"kernel({distance})" if squeeze == 1 else f"kernel(({distance}) * {squeeze})"
        weight += " if 0 <= tap(i, t) < I else 0" * method.exclude_outside
        lines += [kernel, f"def tap(i, t):\n    return int64(floor(source(i))) + t - {back}\n"]
        lines += [f"weight[i, t] = {weight}", "first[i] = tap(i, 0)"]
        workspaces["first"] = (DType.INT64, "length")
        workspaces["weight"] = (x.dtype, f"length, {span}")
        taps = f"for t in range({span})"
        value = f"sum(weight[i, t] * x[{names.at({axis: 'min(max(first[i] + t, 0), I - 1)'})}] {taps})"
        value += f" / sum(weight[i, t] {taps})" * (squeeze != 1 or method.exclude_outside)
    if region:
        attrs |= {"low": region[0], "high": region[1], "outside": method.outside}
        value += " if 0 <= source(i) <= I - 1 else outside"
    # ONNX Runtime copies an axis that keeps its length. Interpolating would spread an infinity along it.
    if isinstance(scale, Tensor) or (scale is None and g.draft.is_late(length)):
        is_kept = ("scale == 1" if scale else "length == I") + " and low == 0 and high == 1" * bool(region)
        value = f"x[{names.at({axis: 'min(i, I - 1)'})}] if {is_kept} else {value}"
    given = {
        name: (g.cast(each, DType.FLOAT64), "") for name, each in attrs.items() if isinstance(each, Tensor)
    }
    return g.generate(
        f"resize_{method.mode}",
        f"Resizes the axis I by {method.mode} interpolation, in {method.coordinates} coordinates.",
        {"x": (x, names.shape()), **given},
        {"y": (x.dtype, names.shape({axis: "length"}))},
        "\n".join([*lines, f"y[{names.at()}] = {value}"]),
        attrs={name: each for name, each in attrs.items() if name not in given},
        workspaces=workspaces,
    )[0]


def _antialiased(old: Dim, new: Dim, scale: Real | None, radius: int) -> tuple[float | str, Dim]:
    """The factor on distances that widens the kernel, and enough taps for each side of it."""
    if scale is None and isinstance(old, int) and isinstance(new, int):
        scale = new / old
    if isinstance(scale, float):
        return min(scale, 1), math.ceil(radius / min(scale, 1))
    reach = maximum(ceil_div(radius * old, maximum(new, 1)), radius)
    return "min(scale, 1)" if scale else "min(length / I, 1)", reach


@maps("Resize", since=11, widens=True)
def resize(
    g: Builder,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    coordinates = coordinate_transformation_mode
    options = cubic_coeff_a, bool(antialias), bool(exclude_outside), extrapolation_value
    method = _Method(mode, coordinates, nearest_mode, *options)
    axes = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    old = [x.shape[axis] for axis in axes]
    factors: Sequence[Real | None]
    if sizes and sizes.shape != (0,):
        if keep_aspect_ratio_policy == "stretch":
            lengths, factors = g.lengths(sizes, "sizes", "Length"), [None] * len(axes)
        else:
            lengths, factor = in_proportion(g, old, sizes, keep_aspect_ratio_policy)
            factors = [factor] * len(axes)
    elif scales:
        factors = given = reals(g, scales, "scales")
        lengths = [scaled(g, length, scale) for length, scale in zip(old, given, strict=True)]
    else:
        raise Unsupported("it needs scales or sizes")
    bounds: list[Real] = []
    if coordinates == "tf_crop_and_resize":
        bounds = reals(g, roi, "roi") if roi else [bound for bound in (0.0, 1.0) for _ in axes]
    # Later axes cost most for each element, and models mostly enlarge, so those go first.
    for n, (axis, length, scale) in reversed(list(enumerate(zip(axes, lengths, factors, strict=True)))):
        region = bounds[n :: len(axes)]
        if length != x.shape[axis] or scale not in (None, 1) or region not in ([], [0, 1]):
            x = _resized_axis(g, x, axis, length, scale, region, method)
    return x


@maps("Upsample", since=9, widens=True)
def upsample(g: Builder, x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    for axis, scale in zip(range(x.rank), reals(g, scales, "scales"), strict=True):
        if scale != 1:
            method = _Method(mode, "asymmetric", "floor")
            x = _resized_axis(g, x, axis, scaled(g, x.shape[axis], scale), scale, [], method)
    return x


@maps("GridSample")
def grid_sample(
    g: Builder, x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    mode = mode.removeprefix("bi") if g.version < 20 else mode
    reach = chosen("mode", mode, {"nearest": 0, "linear": 1, "cubic": 2})
    if reach and not x.dtype.is_float:
        raise Unsupported(f"mode={mode} is not supported for {x.dtype}")
    sizes, indices, taps = zip(*spatial_names(x.rank - 2), strict=True)
    at = ", ".join(indices)
    # Reflection is about the centres of the corner pixels, or about their outer edges.
    if align_corners:
        span, mirror = (
            "(length - 1)",
            "length - 1 - abs(u % (2 * length - 2) - (length - 1)) if length > 1 else 0",
        )
    else:
        span, mirror = "length", "length - 0.5 - abs((u + 0.5) % (2 * length) - length)"
    folds = {"zeros": "", "border": "min(max(u, 0), length - 1)", "reflection": mirror}
    fold = chosen("padding_mode", padding_mode, folds)
    pixel = f"(u + 1) / 2 * {span}" + " - 0.5" * (not align_corners)
    lines = [f"def pixel(u, length):\n    return {pixel}\n"]
    lines += [f"def fold(u, length):\n    return {fold}\n"] * bool(fold)
    points = []
    for n, size in enumerate(sizes):
        point = f"pixel(grid[n, {at}, {len(sizes) - 1 - n}], {size})"
        points.append(f"fold({point}, {size})" if fold and mode != "cubic" else point)

    def element(positions: list[str]) -> str:
        pairs = list(zip(positions, sizes, strict=True))
        if fold:
            inside = (f"min(max(int64(round(fold({p}, {size}))), 0), {size} - 1)" for p, size in pairs)
            return f"x[n, c, {', '.join(inside)}]"
        is_inside = " and ".join(f"0 <= {p} < {size}" for p, size in pairs)
        return f"x[n, c, {', '.join(positions)}] if {is_inside} else 0"

    lines.append(f"def element(n, c, {', '.join(taps)}):\n    return {element(list(taps))}\n")
    names = [f"at_{size.lower()}" for size in sizes]
    lines += [f"{name}[n, {at}] = {point}" for name, point in zip(names, points, strict=True)]
    places = [f"{name}[n, {at}]" for name in names]
    if mode == "nearest":
        value = f"element(n, c, {', '.join(f'int64(round({place}))' for place in places)})"
    else:
        lines.insert(0, _LINEAR if mode == "linear" else _CUBIC)
        pairs = list(zip(places, taps, strict=True))
        weights = (f"kernel(floor({place}) + {tap} - {place})" for place, tap in pairs)
        read = f"element(n, c, {', '.join(f'int64(floor({place})) + {tap}' for place, tap in pairs)})"
        over = " ".join(f"for {tap} in range({1 - reach}, {reach + 1})" for tap in taps)
        value = "sum(\n    " + "\n    * ".join(itertools.chain(weights, [read])) + f"\n    {over}\n)"
    out = ", ".join(f"O{size}" for size in sizes)
    return g.generate(
        f"grid_sample_{mode}",
        f"Samples x at the grid's points, with {padding_mode} padding.",
        {"x": (x, f"N, C, {', '.join(sizes)}"), "grid": (grid, f"N, {out}, {len(sizes)}")},
        {"y": (x.dtype, f"N, C, {out}")},
        "\n".join([*lines, f"y[n, c, {at}] = {value}"]),
        attrs={"a": -0.75} if mode == "cubic" else None,
        workspaces=dict.fromkeys(names, (grid.dtype, f"N, {out}")),
    )[0]


@maps("AffineGrid")
def affine_grid(g: Builder, theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    """The schema's function body takes no symbolic batch."""
    batch, _, *lengths = g.sizes(size, "size")
    g.same(theta.shape[0], batch)
    sizes, indices, _ = zip(*spatial_names(len(lengths)), strict=True)
    names, rank = [f"length_{each.lower()}" for each in sizes], len(lengths)
    centre = "2 * i / max(length - 1, 1) - 1" if align_corners else "(2 * i + 1) / length - 1"
    backwards = enumerate(zip(indices[::-1], names[::-1], strict=True))
    terms = [f"theta[n, a, {axis}] * centre({index}, {name})" for axis, (index, name) in backwards]
    return g.generate(
        "affine_grid",
        "Where each pixel's centre lands, from -1 to 1 along each axis.",
        {"theta": (theta, f"N, {rank}, {rank + 1}")},
        {"y": (theta.dtype, f"N, {', '.join(names)}, {rank}")},
        f"def centre(i, length):\n    return {centre}\n\n"
        f"y[n, {', '.join(indices)}, a] = {' + '.join(terms)} + theta[n, a, {rank}]",
        attrs=dict(zip(names, lengths, strict=True)),
    )[0]
