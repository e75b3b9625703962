"""Works out at build time what reads only constants, such as the scales inside a batch norm."""

import math
from typing import Any

from opkiln.graph.planning.region import Region
from opkiln.graph.synthetic import synthetic_call
from opkiln.ir.checks import has_checks
from opkiln.ir.expressions import Const, Expr
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, reductions, tensors_read
from opkiln.reference import compute


def fold_workspaces(region: Region) -> None:
    """Whole nodes are folded before this, so what is left is small, and is no sum."""
    kept, remaining = region.kept, []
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
    is_plain = not has_checks(define.value) and not any(reductions(define.value))
    is_small = math.prod(shape) <= max(region.constants[name].size for name in reads)
    return is_plain and is_small and free_vars(define.value) <= set(define.indices)
