"""Pooling over regions of interest."""

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor
from opkiln.onnx.operators.axes import chosen
from opkiln.onnx.operators.registry import maps
from opkiln.spec.dtypes import DType

# Axis 0 of a box's corner is x, and axis 1 is y. A sample more than a pixel outside the image is 0.
_HELPERS = """
    def place(r, axis, cell, step):
        return start[r, axis] + (cell + (step + 0.5) / steps[r, axis]) * pitch[r, axis]

    def pixel(at, length, side):
        return min(max(int64(at), 0) + side, length - 1)

    def weight(at, length, side):
        part = min(max(at, 0), length - 1) - pixel(at, length, 0)
        return (part if side == 1 else 1 - part) if -1 <= at <= length else 0

    def corner(r, c, row, column, down, right):
        value = x[image[r], c, pixel(row, H, down), pixel(column, W, right)]
        return weight(row, H, down) * weight(column, W, right) * value
"""
_TERMS = (
    "corner(r, c, place(r, 1, i, u), place(r, 0, j, v), down, right) "
    "for u in range(steps[r, 1]) for v in range(steps[r, 0]) for down in range(2) for right in range(2)"
)
# As ONNX defines it, `max` is that of the weighted corners, and not of the samples.
_POOLS = {"avg": f"sum({_TERMS}) / (steps[r, 0] * steps[r, 1])", "max": f"max({_TERMS})"}


@maps("RoiAlign", widens=True)
def align_regions(
    g: Builder,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    is_centred = chosen(
        "coordinate_transformation_mode",
        coordinate_transformation_mode,
        {"half_pixel": True, "output_half_pixel": False},
    )
    shift = " - 0.5" * is_centred
    extent = f"box[r, a + 2] * scale{shift} - start[r, a]"
    body = f"""
        start[r, a] = box[r, a] * scale{shift}
        pitch[r, a] = {f"({extent})" if is_centred else f"max({extent}, 1)"} / (width if a == 0 else height)
        steps[r, a] = {sampling_ratio if sampling_ratio > 0 else "ceil(pitch[r, a])"}
        y[r, c, i, j] = 0 if min(steps[r, 0], steps[r, 1]) < 1 else {chosen("mode", mode, _POOLS)}
    """
    return g.generate(
        "roi_align",
        "Cuts each box into cells, and pools a grid of bilinear samples in each.",
        {"x": (x, "N, C, H, W"), "box": (boxes, "R, 4"), "image": (images, "R")},
        {"y": (x.dtype, "R, C, height, width")},
        [_HELPERS, body],
        attrs={"height": output_height, "width": output_width, "scale": spatial_scale},
        workspaces={"start": (x.dtype, "R, 2"), "pitch": (x.dtype, "R, 2"), "steps": (DType.INT64, "R, 2")},
    )[0]
