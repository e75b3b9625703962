"""Folds constant scales and shifts after a layer, such as a batch norm, into its weights and bias."""

from dataclasses import replace
from typing import Any

import numpy

from opkiln.graph.planning.constants import evaluated
from opkiln.graph.planning.layers import Layer
from opkiln.graph.planning.region import Region
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call
from opkiln.ir.expressions import Apply, Expr, Load
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, reductions, replace_all, unconditional


def fold_scales(layer: Layer, region: Region) -> list[Define] | None:
    if not layer.reduction.dtype.is_float or layer.weights.dtype.is_half:
        return None
    with numpy.errstate(all="ignore"):
        forms = ((node, _affine(node, layer, region)) for node in unconditional(layer.define.value))
        whole, (scale, shift) = next((node, form) for node, form in forms if form)
        # One scale for all columns saves nothing, and dividing by it may be exact where the weights are not.
        if numpy.all(scale == numpy.ravel(scale)[0]):
            return None
        old, dtype = region.constants[layer.weights.tensor], layer.reduction.dtype
        axis = layer.weights.indices.index(layer.column)
        along = [-1 if n == axis else 1 for n in range(old.ndim)]
        scaled = (old * numpy.reshape(scale, along)).astype(old.dtype)
        bias = numpy.broadcast_to(shift, old.shape[axis]).astype(old.dtype)
    # A weight that overflows or underflows would change more than the rounding.
    tiny = numpy.finfo(old.dtype).tiny
    loses_digits = numpy.abs(scaled).max() < tiny / numpy.finfo(old.dtype).eps
    if loses_digits or not (numpy.isfinite(scaled).all() and numpy.isfinite(bias).all()):
        return None

    weights = replace(layer.weights, tensor=region.new_constant("weight", dtype, scaled).name)
    total = replace(layer.reduction, value=layer.product.with_operands((layer.data, weights)))
    shifted = call("add", total, Load(region.new_constant("bias", dtype, bias).name, (layer.column,), dtype))
    region.note(
        layer.define.target, "constant scales and shifts after the sum are folded into the weights and a bias"
    )
    return [replace(layer.define, value=replace_all(layer.define.value, whole, shifted))]


def _affine(expr: Expr, layer: Layer, region: Region) -> tuple[Any, Any] | None:
    """`(scale, shift)` by column, if `expr` is the layer's sum times the one plus the other."""
    if expr == layer.reduction:
        return numpy.float64(1), numpy.float64(0)
    if not isinstance(expr, Apply) or expr.function not in ("add", "sub", "mul", "div"):
        return None
    for position, operand in enumerate(expr.operands):
        other = expr.operands[1 - position]
        if not _is_constant(other, layer, region) or not (inner := _affine(operand, layer, region)):
            continue
        (scale, shift), value = inner, _by_column(other, layer, region)
        match expr.function, position:
            case "add", _:
                return scale, shift + value
            case "sub", _:
                return (-scale, value - shift) if position else (scale, shift - value)
            case "mul", _:
                return scale * value, shift * value
            case "div", 0:
                return scale / value, shift / value
    return None


def _is_constant(expr: Expr, layer: Layer, region: Region) -> bool:
    is_plain = not has_checks(expr) and not any(reductions(expr)) and free_vars(expr) <= {layer.column}
    return is_plain and all(load.tensor in region.constants for load in loads(expr))


def _by_column(expr: Expr, layer: Layer, region: Region) -> Any:
    define, target = layer.define, region.tensors[layer.define.target]
    row = replace(target, dtype=expr.dtype, shape=(target.shape[define.indices.index(layer.column)],))
    return evaluated(replace(define, indices=(layer.column,), value=expr), row, region).astype(numpy.float64)
