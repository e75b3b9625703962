"""Works out at build time what reads only constants, such as the scales inside a batch norm."""

import math
from typing import Any

from opkiln.graph.planning.region import Region
from opkiln.graph.synthetic import synthetic_call
from opkiln.ir.checks import has_checks
from opkiln.ir.expressions import ZERO, Const, Expr
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, reductions, tensors_read
from opkiln.passes.contractions import RESIDENT_BYTES
from opkiln.reference import compute


def fold_workspaces(region: Region, keeps_narrow: bool = False) -> None:
    """Whole nodes are folded before this. With `keeps_narrow`, large integer weights do not become floats."""
    kept, remaining = region.kept, []
    kept |= {
        each.target
        for each in region.statements
        if keeps_narrow and isinstance(each, Define) and _dequantises(each, region)
    }
    for statement in region.statements:
        if isinstance(statement, Define) and statement.target not in kept and _is_foldable(statement, region):
            region.constants[statement.target] = evaluated(
                statement, region.tensors[statement.target], region
            )
        else:
            remaining.append(statement)
    region.statements = remaining


def evaluated(define: Define, target: Tensor, region: Region) -> Any:
    """`define` reads only constants, and no size or attr."""
    signature, reads = region.context.program.signature, sorted(tensors_read(define))
    tensors = [target, *(region.tensors[name] for name in reads)]
    ports = {name: name for name in reads}, {target.name: target.name}
    call = synthetic_call("constant", signature.location, signature, *ports, tensors, [define])
    return compute(call.program, {name: region.constants[name] for name in reads})[target.name]


def lengths(shape: tuple[Expr, ...]) -> list[int] | None:
    known = [int(size.value) for size in shape if isinstance(size, Const)]
    return known if len(known) == len(shape) else None


def _is_foldable(define: Define, region: Region) -> bool:
    reads, shape = tensors_read(define), lengths(region.tensors[define.target].shape)
    if shape is None or not reads or not reads <= region.constants.keys():
        return False
    spans = [span for total in reductions(define.value) for span in total.ranges if span.start == ZERO]
    terms = lengths(tuple(span.stop for span in spans))
    if terms is None or len(spans) < sum(len(total.ranges) for total in reductions(define.value)):
        return False
    is_plain = not has_checks(define.value) and (not spans or define.value.dtype.is_integer)
    is_small = math.prod(shape) * math.prod(terms) <= max(region.constants[name].size for name in reads)
    return is_plain and is_small and free_vars(define.value) <= set(define.indices)


def _dequantises(define: Define, region: Region) -> bool:
    arrays = (region.constants.get(read.tensor) for read in loads(define.value) if read.dtype.is_integer)
    return define.value.dtype.is_float and any(
        array is not None and array.nbytes > RESIDENT_BYTES for array in arrays
    )
