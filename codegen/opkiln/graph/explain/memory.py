"""Arenas, weights and workspaces."""

from collections.abc import Sequence
from functools import reduce

from opkiln.graph.explain.formulas import Sizes, axes, number
from opkiln.graph.explain.wiring import Entry
from opkiln.graph.plan import Buffer, GraphPlan, Home
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import maximum, product
from opkiln.ir.expressions import Expr
from opkiln.ir.text import spell
from opkiln.ir.traverse import free_vars


def memory(plan: GraphPlan, workspaces: Sequence[Entry], sizes: Sizes) -> Entry:
    """`bytes` leave out alignment. They are None where they depend on a size that no example gives."""
    slot_sizes = [_largest([_bytes(plan.buffers[name]) for name in slot.buffers]) for slot in plan.slots]
    arenas = []
    for device in dict.fromkeys(slot.device for slot in plan.slots):
        own = [position for position, slot in enumerate(plan.slots) if slot.device == device]
        slots = [
            {"slot": at, "buffers": list(plan.slots[at].buffers), **_amount(slot_sizes[at], sizes)}
            for at in own
        ]
        total = sum((Polynomial.of(slot_sizes[at]) for at in own), Polynomial())
        arenas.append({"device": str(device), **_amount(total.expr, sizes), "slots": slots})

    weights = [
        {
            "name": buffer.name,
            "device": str(buffer.device),
            "dtype": str(buffer.dtype),
            "shape": axes(buffer.shape),
            "bytes": number(_bytes(buffer), {}),
        }
        for buffer in plan.buffers.values()
        if buffer.home is Home.WEIGHTS and not buffer.is_splat
    ]
    used = {var.name for size in slot_sizes for var in free_vars(size)}
    return {
        "example_sizes": {name: value for name, value in sizes.items() if name in used},
        "arenas": arenas,
        "weights": weights,
        "weights_bytes": sum(number(_bytes(plan.buffers[str(entry["name"])]), {}) or 0 for entry in weights),
        "workspaces": list(workspaces),
    }


def _bytes(buffer: Buffer) -> Expr:
    return product([buffer.dtype.bytes, *buffer.shape])


def _largest(amounts: Sequence[Expr]) -> Expr:
    """Sizes are not negative, so of two multiples of one product of them, only the larger counts."""
    multiples: dict[object, tuple[int, Expr]] = {}
    for amount in amounts:
        terms = Polynomial.of(amount).terms
        atoms, factor = terms[0] if len(terms) == 1 else (amount, 1)
        if atoms not in multiples or factor > multiples[atoms][0]:
            multiples[atoms] = factor, amount
    return reduce(maximum, (amount for _, amount in multiples.values()))


def _amount(amount: Expr, sizes: Sizes) -> Entry:
    return {"formula": spell(amount), "bytes": number(amount, sizes)}
